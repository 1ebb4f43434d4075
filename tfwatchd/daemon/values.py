"""Checks one setting's value, as TOML, a variable or a flag gives it. Each raises ValueError with what it expected."""

import difflib
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from tfwatchd.core.errors import BadSettings
from tfwatchd.formats.console.line import GROUPS

Check = Callable[[Any], Any]
_UNITS = {"": 1, "s": 1, "ms": 0.001, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def reachable(self, any_host: str = "localhost") -> "Address":
        return self._replace(host=any_host) if self.host in ("0.0.0.0", "::") else self


@contextmanager
def at(place: str) -> Iterator[None]:
    """Makes a mistake a BadSettings, with its place before its message."""
    try:
        yield
    except (ValueError, BadSettings) as error:
        raise BadSettings(f"{place}: {error}") from None


def table(given: object, checks: Mapping[str, Check], heading: str = "") -> dict[str, Any]:
    """A mistake is named by its key's path: tomllib keeps no line numbers, and one key can stand in many tables."""
    if not isinstance(given, dict):
        raise ValueError(f"{heading} must be a table: write [{heading}] on a line of its own")
    found = {}
    for key, value in given.items():
        path = f"{heading}.{key}" if heading else key
        if key not in checks:
            raise ValueError(f"unknown key {path!r}{suggestion(key, checks)}")
        with at(path):
            found[key] = checks[key](value)
    return found


def suggestion(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A prefix that names share would make any two look alike."""
    by_short_name = {other.removeprefix(prefix).lower(): str(other) for other in known}
    nearest = difflib.get_close_matches(name.removeprefix(prefix).lower(), by_short_name, n=1)
    return f"; did you mean {by_short_name[nearest[0]]!r}?" if nearest else ""


def one_of(known: Collection[str], value: object) -> str:
    word = text(value)
    if word not in known:
        hint = suggestion(word, known) or f"; expected one of {', '.join(known)}"
        raise ValueError(f"there is no {word!r}{hint}")
    return word


def any_case(*known: str) -> Check:
    return lambda value: _match(f"(?ai){'|'.join(known)}", value, f"one of {', '.join(known)}")[0].lower()


def _match(form: str, value: object, expected: str) -> re.Match[str]:
    """Not for a secret, since the error quotes the value."""
    if match := re.fullmatch(form, str(value).strip()):
        return match
    raise ValueError(f"expected {expected}, not {value!r}")


def seconds(value: object) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([a-z]*)", str(value).strip())
    found = float(match[1]) * _UNITS.get(match[2], 0) if match else 0
    if not 0 < found < math.inf:
        raise ValueError(f"expected a time above zero, such as 30, '30s' or '5m', not {value!r}")
    return found


def seconds_or_never(value: object) -> float:
    return math.inf if value == "never" else seconds(value)


def seconds_or_zero(value: object) -> float:
    return 0 if str(value).strip() == "0" else seconds(value)


def count(value: object) -> int:
    return int(_match(r"[1-9][0-9]{0,2}", value, "a whole number from 1 to 999")[0])


def price(value: object) -> float:
    return float(_match(r"[0-9]{1,9}(\.[0-9]*)?", value, "a number with no currency sign, such as 2.5")[0])


def size(value: object) -> float:
    amount, unit = _match(r"(\d{1,15}\.?\d*) ?(?:([KMG])i?)?B?", value, "a size, such as '256MiB'").groups(" ")
    return float(amount) * (1 << 10 * " KMG".index(unit))


def interval(value: object) -> float:
    if not 0.05 <= (found := seconds(value)) <= 60:
        raise ValueError(f"expected 0.05 to 60 seconds, not {value!r}")
    return found


def ratio(value: object) -> float:
    return float(_match(r"0?\.\d*[1-9]\d*", value, "a share between 0 and 1, such as 0.3")[0])


def address(value: object) -> Address:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):(\d{1,5})", str(value).strip(), re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"expected HOST:PORT, such as '127.0.0.1:9606', not {value!r}")
    return Address(match[1] or match[2] or "0.0.0.0", int(match[3]))


def text(value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError(f"expected text in quotes, not {value!r}")
    return value


def _secret(form: str, value: object, expected: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(form, value) or not value.isprintable():
        raise ValueError(f"expected {expected}")
    return value


def token(value: object) -> str:
    return _secret(r"[!-~]+", value, "text with no spaces")


def user_and_password(value: object) -> str:
    return _secret(r"[^:]+:.+", value, "USER:PASSWORD")


def name(value: object) -> str:
    return _match(r"[\w.-]{1,64}", text(value), "letters, digits, dots and dashes")[0]


def pattern(value: object) -> str:
    if not text(value).startswith(("/", "~", "*")):
        raise ValueError(f"the pattern {value!r} can match no run, since it must match a whole path")
    return os.path.expanduser(text(value))


def path(value: object) -> str:
    if re.match(r"[a-z][a-z0-9]+://", text(value)):
        raise ValueError(f"expected a local or mounted path, not the URL {value!r}")
    found = os.path.expanduser(text(value))
    try:
        os.fsencode(found)
    except UnicodeEncodeError:  # an ASCII locale, where the name on disk is UTF-8 all the same
        return os.fsdecode(found.encode(errors="surrogateescape"))
    return found


def url(value: object) -> str:
    found = str(value).strip()
    try:
        parts = urlsplit(found)
        valid = parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    # The value is left out, since the URL is often the secret.
    if not valid or not re.fullmatch(r"(?ai)https?://[!-~]+", found):
        raise ValueError("expected a URL that starts with http:// or https://, with spaces and non-ASCII %-encoded")
    return found


def receiver_url(value: object) -> str:
    """Any other scheme is Apprise's to judge."""
    found = str(value).strip()
    return found if re.fullmatch(r"(?!https?:)[a-z][a-z0-9]+://\S+", found, re.IGNORECASE) else url(value)


def switch(value: object) -> bool:
    return _match("(?ai)true|false|1|0", value, "true or false")[0].lower() in ("true", "1")


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def several(check: Check) -> Check:
    """One value or a list, without repeats."""
    return lambda value: tuple(dict.fromkeys(map(check, _as_list(value))))


def progress_pattern(value: object) -> re.Pattern[str]:
    try:
        pattern = re.compile(text(value))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"it is no regular expression: {error}") from None
    if "step" not in pattern.groupindex or pattern.groupindex.keys() - set(GROUPS):
        raise ValueError(f"it needs a group such as (?P<step>\\d+), and may also name {', '.join(GROUPS[1:])}")
    return pattern
