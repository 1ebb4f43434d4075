"""The settings of receivers and silences, and the secrets that they name. No error quotes a secret."""

import datetime
import difflib
import math
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlsplit

from tfwatchd.core.frame import Reason
from tfwatchd.core.incidents import Alert
from tfwatchd.daemon import values
from tfwatchd.notify import kinds, pagerduty, relay
from tfwatchd.notify.receiver import Caution, Match, Receiver

T = TypeVar("T")
MAX_SECRET_BYTES = 8192
# By key, the label that it matches.
_FILTERS = {"severities": "severity", "alerts": "alertname", "causes": "cause", "runs": "run", "users": "user"}
_FILTERS |= {"reasons": "reason"}
_CAUTION: dict[str, Callable[[object], Any]] = {
    "delay_seconds": values.seconds_or_zero,
    "cooldown_seconds": values.seconds_or_zero,
    "max_runs": values.count,
    "first_host_only": values.switch,
    "dry_run": values.switch,
}
RECEIVER_KEYS = (
    "name",
    "kind",
    "url",
    "token",
    "command",
    "timeout_seconds",
    "remind_seconds",
    "send_resolved",
    "accounts",
    *_CAUTION,
    *_FILTERS,
)
SILENCE_KEYS = ("until", *_FILTERS)


def reveal(value: object, folder: str, environment: Mapping[str, str]) -> object:
    """Reads what { file = ... }, { env = ... } or { credential = ... } names. Anything else is its own value."""
    if isinstance(value, list):
        return [reveal(each, folder, environment) for each in value]
    if not isinstance(value, dict):
        return value
    if len(value) != 1 or not value.keys() <= {"file", "env", "credential"}:
        raise ValueError('expected text, { file = "PATH" }, { env = "NAME" } or { credential = "NAME" }')
    ((source, name),) = value.items()
    if isinstance(name, str) and "://" in name:  # it is the secret itself, so no error may quote it
        raise ValueError(f"{source} takes a name, not a URL; write the URL in quotes, without the braces")
    if source == "env":
        if not environment.get(values.text(name)):
            raise ValueError(f"the variable {name} is not set")
        return environment[name].strip()
    path = os.path.join(folder, values.path(name))
    if source == "credential":
        loaded = os.path.join(environment.get("CREDENTIALS_DIRECTORY", os.devnull), values.name(name))
        path = loaded if os.path.exists(loaded) else os.path.join(folder, "credentials", name)
    try:
        with open(path, "rb") as file:
            return file.read(MAX_SECRET_BYTES).decode("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None


def _nearest(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f"did you mean {str(nearest[0])!r}?" if nearest else f"expected one of {', '.join(known)}"


def _tables(value: object, name: str, keys: Sequence[str], make: Callable[[dict[str, Any]], T]) -> tuple[T, ...]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError(f"expected tables: write [[{name}]] above each")
    found = []
    for number, table in enumerate(value, 1):
        try:
            for key in (key for key in table if key not in keys):
                raise ValueError(f"unknown key {key!r}; {_nearest(key, keys)}")
            found.append(make(table))
        except ValueError as error:
            raise ValueError(f"number {number}: {error}") from None
    return tuple(found)


def _checked(table: Mapping[str, Any], key: str, check: Callable[[Any], Any], default: Any) -> Any:
    try:
        return check(table[key]) if key in table else default
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _values_of(label: str) -> Sequence[str]:
    """Empty if it can have any."""
    from tfwatchd.core import causes

    known: dict[str, Sequence[str]] = {
        "severity": ("critical", "warning"),
        "alertname": list(Alert),
        "cause": causes.NAMES,
        "reason": list(Reason),
    }
    return known.get(label, ())


def _match(table: Mapping[str, Any]) -> Match:
    patterns = {}
    for key, label in _FILTERS.items():
        if key in table:
            known = _values_of(label)
            patterns[label] = _checked(table, key, values.several(values.pattern if key == "runs" else values.text), ())
            for each in patterns[label]:
                if known and each not in known:
                    raise ValueError(f"{key}: there is no {each!r}; {_nearest(each, known)}")
    return Match(patterns)


def _until(value: object) -> float:
    if not isinstance(value, datetime.date):
        raise ValueError("expected a date or a time without quotes, such as 2027-01-31T08:00:00")
    moment = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
    return moment.timestamp()


def silences(value: object) -> tuple[Match, ...]:
    return _tables(value, "silences", SILENCE_KEYS, _silence)


def _silence(table: Mapping[str, Any]) -> Match:
    if not table:
        raise ValueError('an empty one would silence everything for ever; if that is meant, write runs = "*"')
    return replace(_match(table), until_wall_time=_checked(table, "until", _until, math.inf))


def _command(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not value or not all(isinstance(each, str) for each in value):
        raise ValueError('expected a program and its arguments, such as ["/usr/local/bin/requeue", "--now"]')
    if shutil.which(program := values.path(value[0])) is None:
        raise ValueError(f"there is no program {program!r}")
    return program, *value[1:]


def of_table(table: Mapping[str, Any]) -> Receiver:
    url, token = _checked(table, "url", values.receiver_url, ""), _checked(table, "token", values.token, "")
    kind = table.get("kind") or ("command" if "command" in table else kinds.of_url(url) if url else "")
    if not kind or ("command" in table) != (kind == "command") or ("command" in table and url):
        raise ValueError("expected either a url or a command")
    if not isinstance(kind, str) or kind not in kinds.KINDS:
        raise ValueError(f"kind: there is no {kind!r}; {_nearest(str(kind), kinds.KINDS)}")
    if kind == "pagerduty":
        url, token = _pagerduty(url or pagerduty.URL, token)
    if kind == "apprise" and not relay.knows(url):
        raise ValueError("expected a URL that starts with http:// or https://, or a whole one that Apprise knows")
    if kind not in ("apprise", "command"):
        values.url(url)
    for key in (key for key in _CAUTION if key in table and kind != "command"):
        raise ValueError(f"{key} is only for a command")
    if (accounts := _checked(table, "accounts", values.switch, False)) and kind in ("pagerduty", "alertmanager"):
        raise ValueError(f"accounts: {kind} takes only alerts")
    return Receiver(
        kind,
        _checked(table, "name", values.name, ""),
        is_named="name" in table,
        url=url,
        token=token,
        command=_checked(table, "command", _command, ()),
        timeout_seconds=_checked(table, "timeout_seconds", values.seconds, 30 if kind == "command" else 10),
        remind_seconds=_checked(table, "remind_seconds", values.seconds_or_never, kinds.KINDS[kind].remind_seconds),
        send_resolved=_checked(table, "send_resolved", values.switch, kind != "command"),
        match=_match(table),
        caution=Caution(**{key: _checked(table, key, check, None) for key, check in _CAUTION.items() if key in table}),
        accounts=accounts,
    )


def _pagerduty(url: str, token: str) -> tuple[str, str]:
    """Its console gives a URL with the key in it."""
    parts = urlsplit(url)
    if inside := re.fullmatch(r"/integration/(\w+)/enqueue/?", parts.path):
        parts, token = parts._replace(path="/v2/enqueue"), inside[1]
    if not (token := token or parse_qs(parts.query).get("routing_key", [""])[0]):
        raise ValueError("PagerDuty needs its integration key: as token, or in the URL as ?routing_key=KEY")
    return parts._replace(query="").geturl(), token


def of_tables(value: object, reveal_one: Callable[[object], object]) -> tuple[Receiver, ...]:
    def make(table: dict[str, Any]) -> Receiver:
        return of_table(table | {key: _checked(table, key, reveal_one, "") for key in ("url", "token") if key in table})

    return _tables(value, "receivers", RECEIVER_KEYS, make)


def named(receivers: Iterable[Receiver]) -> tuple[Receiver, ...]:
    """One with no name goes by its kind, since even a URL's host can be a secret."""
    receivers = list(receivers)
    taken = Counter(each.name for each in receivers if each.is_named)
    for name in (name for name, count in taken.items() if count > 1 or name == "heartbeat"):
        raise ValueError(f"the name {name!r} is taken")
    found: dict[str, Receiver] = {}
    for each in receivers:
        names = (each.kind if number == 1 else f"{each.kind}-{number}" for number in range(1, len(receivers) + 2))
        name = each.name or next(name for name in names if name not in taken)
        taken[name] += 1
        copy = sum(other.target == each.target and not other.is_named for other in found.values())
        found.setdefault(each.key_with_filter, replace(each, name=name, copy=copy))
    return tuple(found.values())
