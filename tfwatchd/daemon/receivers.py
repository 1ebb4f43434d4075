"""The settings of receivers and silences, and the secrets that they name. No error quotes a secret."""

import datetime
import math
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeGuard, TypeVar
from urllib.parse import parse_qs, urlsplit

from tfwatchd.core.frame import REASON_LABELS
from tfwatchd.core.incidents import JOB_ENDED, Alert
from tfwatchd.daemon import values
from tfwatchd.daemon.values import Check
from tfwatchd.notify import kinds, pagerduty, relay
from tfwatchd.notify.receiver import Caution, Match, Receiver

T = TypeVar("T")
MAX_SECRET_BYTES = 8192


def _cause(value: object) -> str:
    from tfwatchd.core import causes  # most commands start without it

    return values.one_of(causes.NAMES, value)


def _is_list_of(value: object, kind: type[T]) -> TypeGuard[list[T]]:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _command(value: object) -> tuple[str, ...]:
    if not _is_list_of(value, str) or not value:
        raise ValueError('expected a program and its arguments, such as ["/usr/local/bin/requeue", "--now"]')
    program = values.path(value[0])
    if shutil.which(program) is None:
        raise ValueError(f"there is no program {program!r}")
    return program, *value[1:]


def _until(value: object) -> float:
    if not isinstance(value, datetime.date):
        raise ValueError("expected a date or a time without quotes, such as 2027-01-31T08:00:00")
    return datetime.datetime.fromisoformat(value.isoformat()).timestamp()  # a date alone means its midnight


# By key, the label that it matches. The order is part of `Receiver.mark`.
_LABELS = {
    "severities": "severity",
    "alerts": "alertname",
    "causes": "cause",
    "runs": "run",
    "users": "user",
    "reasons": "reason",
}
_FILTER_KEYS: dict[str, Check] = {
    "severities": values.several(partial(values.one_of, ("critical", "warning"))),
    "alerts": values.several(partial(values.one_of, [*Alert, JOB_ENDED])),
    "causes": values.several(_cause),
    "runs": values.several(values.pattern),
    "users": values.several(values.text),
    "reasons": values.several(partial(values.one_of, REASON_LABELS)),
}
_CAUTION_KEYS: dict[str, Check] = {
    "delay_seconds": values.seconds_or_zero,
    "cooldown_seconds": values.seconds_or_zero,
    "max_runs": values.count,
    "first_host_only": values.switch,
    "dry_run": values.switch,
}
RECEIVER_KEYS: dict[str, Check] = {
    "name": values.name,
    "kind": lambda kind: values.one_of(kinds.KINDS, kind) if kind else "",
    "url": values.receiver_url,
    "token": values.token,
    "command": _command,
    "timeout_seconds": values.seconds,
    "remind_seconds": values.seconds_or_never,
    "send_resolved": values.switch,
    "accounts": values.switch,
    **_CAUTION_KEYS,
    **_FILTER_KEYS,
}
SILENCE_KEYS: dict[str, Check] = {"until": _until, **_FILTER_KEYS}


def reveal(value: object, folder: str, environment: Mapping[str, str]) -> object:
    """Reads what { file = ... }, { env = ... } or { credential = ... } names. Anything else is its own value."""
    if isinstance(value, list):
        return [reveal(item, folder, environment) for item in value]
    if not isinstance(value, dict):
        return value
    if list(value) not in (["file"], ["env"], ["credential"]):
        raise ValueError('expected text, { file = "PATH" }, { env = "NAME" } or { credential = "NAME" }')
    ((source, name),) = value.items()
    if "://" in str(name):  # it is the secret itself, so no error may quote it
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


def _tables(value: object, heading: str, make: Callable[[dict[str, Any]], T]) -> tuple[T, ...]:
    if not _is_list_of(value, dict):
        raise ValueError(f"expected tables: write [[{heading}]] above each")
    found = []
    for number, table in enumerate(value, 1):
        with values.at(f"number {number}"):
            found.append(make(table))
    return tuple(found)


def _pop(given: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: given.pop(key) for key in keys if key in given}


def _pop_patterns(given: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    return {_LABELS[key]: patterns for key, patterns in _pop(given, _LABELS).items()}


def silences(value: object) -> tuple[Match, ...]:
    return _tables(value, "silences", _silence)


def _silence(table: Mapping[str, Any]) -> Match:
    if not table:
        raise ValueError('an empty one would silence everything for ever; if that is meant, write runs = "*"')
    given = values.table(table, SILENCE_KEYS)
    return Match(_pop_patterns(given), given.get("until", math.inf))


def of_urls(value: object) -> list[Receiver]:
    return [of_table({"url": url}) for url in values.several(values.receiver_url)(value)]


def of_tables(value: object, secret: Callable[[Check], Check]) -> tuple[Receiver, ...]:
    """`secret` makes a check take the forms of `reveal` too."""
    checks = RECEIVER_KEYS | {"url": secret(values.receiver_url), "token": secret(values.token)}
    return _tables(value, "receivers", partial(of_table, checks=checks))


def of_table(table: Mapping[str, Any], checks: Mapping[str, Check] = RECEIVER_KEYS) -> Receiver:
    given = values.table(table, checks)
    kind = _kind(given.pop("kind", ""), given)
    match = Match(_pop_patterns(given))
    caution = _pop(given, _CAUTION_KEYS)
    usual = kinds.KINDS[kind]
    given.setdefault("timeout_seconds", usual.timeout_seconds)
    given.setdefault("remind_seconds", usual.remind_seconds)
    given.setdefault("send_resolved", not usual.acts)
    if JOB_ENDED in match.patterns.get("alertname", ()):
        given.setdefault("accounts", True)
    receiver = Receiver(kind, **given, is_named="name" in given, match=match, caution=Caution(**caution))
    if kind == "pagerduty":
        receiver = _with_its_key(receiver)
    if kind == "apprise" and not relay.knows(receiver.url):
        raise ValueError("expected a URL that starts with http:// or https://, or a whole one that Apprise knows")
    if kind not in ("apprise", "command"):
        values.url(receiver.url)
    if caution and kind != "command":
        raise ValueError(f"{min(caution)} is only for a command")
    if receiver.accounts and kind in ("pagerduty", "alertmanager"):
        raise ValueError(f"accounts: {kind} takes only alerts, and no {JOB_ENDED}")
    return receiver


def _kind(kind: str, given: Mapping[str, Any]) -> str:
    implied = kinds.of_url(given["url"]) if "url" in given else "command"
    kind = kind or implied
    if ("command" in given) != (kind == "command") or given.keys() >= {"url", "command"}:
        raise ValueError("expected either a url or a command")
    return kind


def _with_its_key(receiver: Receiver) -> Receiver:
    """PagerDuty's console gives a URL with the key in it."""
    parts = urlsplit(receiver.url or pagerduty.URL)
    token = receiver.token
    if inside := re.fullmatch(r"/integration/(\w+)/enqueue/?", parts.path):
        parts = parts._replace(path="/v2/enqueue")
        token = inside[1]
    token = token or parse_qs(parts.query).get("routing_key", [""])[0]
    if not token:
        raise ValueError("PagerDuty needs its integration key: as token, or in the URL as ?routing_key=KEY")
    return replace(receiver, url=parts._replace(query="").geturl(), token=token)


def named(receivers: Sequence[Receiver]) -> tuple[Receiver, ...]:
    """One with no name goes by its kind, since even a URL's host can be a secret."""
    taken = [receiver.name for receiver in receivers]
    found: dict[str, Receiver] = {}  # by name, or else by what is sent where, so that a repeated one counts once
    for receiver in receivers:
        if receiver.name in (*found, "heartbeat"):
            raise ValueError(f"the name {receiver.name!r} is taken")
        name = receiver.name or _free_name(receiver.kind, taken)
        taken.append(name)
        copy = sum(other.target == receiver.target and not other.is_named for other in found.values())
        found.setdefault(receiver.key_with_filter, replace(receiver, name=name, copy=copy))
    return tuple(found.values())


def _free_name(kind: str, taken: Sequence[str]) -> str:
    name = kind
    number = 1
    while name in taken:
        number += 1
        name = f"{kind}-{number}"
    return name
