"""Text on its way to a terminal or a log: no escapes, no credentials, and small wording helpers."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

Tone = Literal["", "heading", "dim", "good", "warn", "bad", "accent"]

_UNSAFE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
# Apart, each starts with a literal, which is many times quicker to search a large document for.
_USER_IN_URL = re.compile(r"://[^/\s]+@")
_BEARER_TOKEN = re.compile(r"Bearer [\w.~+/=-]{8,}")
_SHORTEST_SECRET = 8
_secrets: set[str] = set()


class Line(NamedTuple):
    """Plain text and how to colour it. The commands and the screens draw the same lines."""

    text: str
    tone: Tone = ""


BLANK = Line("")


def keep_secret(value: str) -> None:
    """From now on `redact` and `clean` hide this value."""
    if len(value) >= _SHORTEST_SECRET:
        _secrets.add(value)


def redact(text: str) -> str:
    for secret in tuple(_secrets):
        text = text.replace(secret, "***")
    return _BEARER_TOKEN.sub("Bearer ***", _USER_IN_URL.sub("://***@", text))


def clean(text: str) -> str:
    """Make any text safe to print. Newlines stay; control and bidi characters become U+FFFD."""
    text = redact(text)
    if text.isprintable():
        return text
    return "".join(
        "\ufffd" if char != "\n" and unicodedata.category(char) in _UNSAFE_CATEGORIES else char
        for char in text.replace("\r\n", "\n").expandtabs(4)
    )


def clean_line(text: str) -> str:
    return clean(text).replace("\n", " ")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[str], most: int = 4) -> str:
    """A list that stays short: `a, b, c and 7 more`."""
    listed = list(names)
    if len(listed) <= most:
        return ", ".join(listed)
    return f"{', '.join(listed[: most - 1])} and {len(listed) - most + 1:,} more"


def nodes_text(names: Sequence[str]) -> str:
    return some(names) + (f" ({plural(len(names), 'node')})" if len(names) > 4 else "")


def did_you_mean(word: str, choices: Collection[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    return f"Did you mean {by_lower[matches[0]]}? " if matches else ""


def age(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"


def columns(rows: Iterable[Iterable[str]], indent: str = "") -> list[str]:
    """Align cells as plain text."""
    table = [[clean_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
