"""The lines of a log that say the most about a failure."""

import re

_WIDTH = 400
_TAIL = 3
_ERROR = re.compile(
    r"^[EF]\d{4} |^E: |(?i:\b(fatal|panic|error|failed|failure|cannot|can't|unable|could not|denied|forbidden|refused"
    r"|not found|no such|timed out|invalid|unsupported|not supported)\b)"
)
# What a program prints on its way out, whatever the cause.
_NOISE = re.compile(
    r"^\s*(goroutine |\S+\.go:\d+ \+0x|[\"{}+])(?!.*\"(msg|message|error)\")"
    r"|(?i:exit (status|code) \d+\W*$|fail.?on.?init.?error)"
    r"|^W\d{4} |level=warn|^(Stopping|Unloading|Unmounting) "
)
_REMARK = re.compile(r"^[IW]\d{4} |level\W{1,3}(debug|info|warn)|^\W*(WARN(ING)?|Warning|INFO)\b")


def is_remark(line: str) -> bool:
    """The program itself has logged it as less than an error."""
    return bool(_REMARK.search(line))


def last_error(log: list[str]) -> str:
    for line in reversed(log):
        if (found := _ERROR.search(line)) and not (_NOISE.search(line) or is_remark(line)):
            return _around(line, found.start())
    return ""


def matching(pattern: str, lines: list[str]) -> str:
    """The last line that matches."""
    for line in reversed(lines):
        if found := re.search(pattern, line):
            return _around(line, found.start())
    return ""


def most_telling(log: list[str]) -> str:
    """The first error is the cause in a build, and the last in most programs. Without any, the log's end."""
    errors = [(line, found) for line in log if (found := _ERROR.search(line)) and not _NOISE.search(line)]
    if not errors:
        return "\n".join(_around(line, 0) for line in log[-_TAIL:])
    # A crash loop repeats one line at different times.
    distinct = {re.sub(r"\d", "", line): _around(line, found.start()) for line, found in (errors[0], errors[-1])}
    return "\n".join(distinct.values())


def ending_of(error: str) -> str:
    """Go wraps errors, so the cause comes last."""
    return _around(error, max(0, len(error) - _WIDTH * 3 // 4))


def _around(line: str, place: int) -> str:
    start = 0 if place < _WIDTH // 2 else place - _WIDTH // 4
    cut = line[start : start + _WIDTH].strip()
    return ("…" if start else "") + cut + ("…" if len(line) > start + _WIDTH else "")
