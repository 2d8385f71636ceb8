"""Label syntax, and selectors as kubectl's `-l` takes them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_NAME = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(?:\.{DNS_LABEL})*"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){DNS_NAME}/)?{_NAME}", re.ASCII)
_VALUE = re.compile(rf"(?:{_NAME})?", re.ASCII)
_TERM = re.compile(r"(!?)\s*([^\s=!(),]+)\s*(?:(==|=|!=)\s*([^\s=!(),]*)|\s(in|notin)\s*\(([^()]*)\))?")


def check_key(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise ValueError(f"{key!r} is not a label key: use an optional DNS prefix, a slash and a short name")
    return key


def check_value(value: str) -> str:
    if not _VALUE.fullmatch(value):
        raise ValueError(f"{value!r} is not a label value: use up to 63 letters, digits, '-', '_' and '.'")
    return value


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except ValueError:
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator} {','.join(self.values)}".rstrip()


def matches(selector: Mapping[str, str], labels: Mapping[str, str]) -> bool:
    return selector.items() <= labels.items()


def format_pairs(pairs: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in pairs.items())


def parse_selector(text: str) -> list[Requirement]:
    """Reads `a=b,c!=d,e,!f,g in (h,i)`."""
    requirements = []
    for term in filter(None, map(str.strip, re.split(r",(?![^(]*\))", text))):
        found = _TERM.fullmatch(term)
        if not found or (found[1] and (found[3] or found[5])):
            raise ValueError(f"{term!r} is not a selector term: use key=value, key!=value, key or !key")
        absent, key, sign, value, word, listed = found.groups()
        if sign:
            requirements.append(Requirement(key, "NotIn" if sign == "!=" else "In", (value,)))
        elif word:
            values = tuple(map(str.strip, listed.split(",")))
            requirements.append(Requirement(key, "In" if word == "in" else "NotIn", values))
        else:
            requirements.append(Requirement(key, "DoesNotExist" if absent else "Exists"))
    return requirements


def parse_equalities(text: str) -> dict[str, str]:
    """Reads a pool's selector, which like a nodeSelector has only `key=value` terms."""
    terms = parse_selector(text) if all(_TERM.fullmatch(term.strip()) for term in text.split(",")) else []
    if not terms or any(term.operator != "In" or len(term.values) != 1 for term in terms):
        raise ValueError("a pool's selector is key=value[,key=value…]")
    return {check_key(term.key): check_value(term.values[0]) for term in terms}
