"""The one kind of error that is shown to an operator without a traceback."""


class GputuiError(Exception):
    """What went wrong, and the next step."""

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message}\n{self.fix}" if self.fix else self.message
