"""With no daemon: the user's jobs under `exec` and `wait`, as one daemon would show them."""

import os
import sqlite3
import time
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

from tfwatchd.core.accounts.account import Account
from tfwatchd.core.accounts.ledger import SHOWN_SECONDS
from tfwatchd.core.errors import Failed
from tfwatchd.core.incidents import Incident
from tfwatchd.core.snapshot import Outputs, Snapshot
from tfwatchd.core.text import clean
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.jobs.identities import user_name
from tfwatchd.sources.sampler import NO_SNAPSHOT
from tfwatchd.store import codec, database
from tfwatchd.views import incidents, status
from tfwatchd.wrapper import sights
from tfwatchd.wrapper.sights import Sight

T = TypeVar("T")


def find(loaded: Settings) -> list[Sight]:
    """Raises Failed if there are none."""
    found = [*sights.ask_all(), *lately_ended(loaded)]
    if not found:
        remedy = "start your job with tfwatchd exec -- COMMAND, or start tfwatchd run, or pass its --listen or --config"
        raise Failed(f"no daemon answers on {loaded.listen}, and you have no job under exec; {remedy}")
    return found


def lately_ended(loaded: Settings) -> list[Sight]:
    """Their watchers have ended too, but have stored their accounts."""
    try:
        accounts = list(codec.readable(Account, database.accounts(loaded.state_dir, time.time() - SHOWN_SECONDS)))
    except (sqlite3.Error, codec.Unreadable):  # there is none yet, or it is the service's
        return []
    ended = tuple(filter(_is_shown, accounts))
    return [Sight(NO_SNAPSHOT, Outputs(ended=ended))] if ended else []


def _is_shown(account: Account) -> bool:
    return bool(account.ended) and account.kept_by_exec and account.user == user_name(os.geteuid())


def _once(parts: Iterable[Iterable[T]], key: Callable[[T], Hashable]) -> tuple[T, ...]:
    """Several may watch one job. The first counts."""
    found: dict[Hashable, T] = {}
    for item in chain.from_iterable(parts):
        found.setdefault(key(item), item)
    return tuple(found.values())


def snapshot_of(seen: Sequence[Sight]) -> Snapshot:
    def each(name: str) -> Iterable[Any]:
        return map(attrgetter(f"snapshot.{name}"), seen)

    newest = max(each("frame"), key=attrgetter("wall_time"))
    sources = _once(each("frame.sources"), attrgetter("name", "problem"))
    # One job may go on in the run that another has left.
    live_first = sorted(chain.from_iterable(each("runs")), key=lambda run: run.job_key is None)
    return Snapshot(
        replace(newest, wall_time=time.time(), hostname=clean(os.uname().nodename), sources=sources),
        _once([live_first], attrgetter("path")),
        _once(each("jobs"), attrgetter("reading.key")),
        _once(each("incidents"), attrgetter("finding.alert", "finding.subject")),
        _once(each("advice"), attrgetter("name", "run", "job_key")),
        run_verdicts=ChainMap(*each("run_verdicts")),
    )


def status_of(seen: Sequence[Sight], outputs: Outputs) -> dict[str, Any]:
    """`outputs` say where jobs are looked for."""

    def each(name: str) -> Iterable[Any]:
        return map(attrgetter(name), seen)

    details = ChainMap(*each("details"))
    actions = ChainMap(*each("actions"))

    def describe(incident: Incident) -> dict[str, Any]:
        return incidents.document(incident, details[incident.id], actions.get(incident.id, ()))

    outputs = replace(
        outputs,
        receivers=_once(each("outputs.receivers"), attrgetter("name", "problem")),
        state_problem=max(each("outputs.state_problem")),
        silences=_once(each("outputs.silences"), attrgetter("key")),
        ended=tuple(sorted(_once(each("outputs.ended"), attrgetter("id")), key=attrgetter("seen"))),
    )
    return status.document(snapshot_of(seen), (), outputs, describe)


def explanation_of(seen: Sequence[Sight]) -> dict[str, Any]:
    jobs = _once(map(codec.parse, map(attrgetter("explained"), seen)), lambda job: (job["job_key"], job["run"]))
    return {"time": time.time(), "jobs": list(jobs)}
