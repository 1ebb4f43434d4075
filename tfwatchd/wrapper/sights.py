"""What the watcher of an `exec` or a `wait` sees, and how its user's other commands ask for that.

Each listens on an abstract socket, which ends with its process, and on which the kernel names the user at each end.
"""

import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tfwatchd.core.errors import Failed
from tfwatchd.core.frame import SourceHealth
from tfwatchd.core.snapshot import Outputs, Snapshot
from tfwatchd.daemon import control
from tfwatchd.daemon.watch import Watch
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.sampler import NO_SNAPSHOT
from tfwatchd.store import codec
from tfwatchd.views import explanations

ANSWER_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Sight:
    snapshot: Snapshot
    outputs: Outputs = field(default_factory=Outputs)
    details: Mapping[str, str] = field(default_factory=dict)  # by incident, as are the actions
    actions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    explained: str = "[]"  # its jobs in the JSON of `explain`, since the codec leaves their checks out


def _prefix() -> str:
    return f"tfwatchd/watcher/{os.geteuid()}/"


def serve(watch: Watch) -> None:
    # Nobody can take the name first, since a part of it is random.
    control.Control(partial(_answer, watch)).serve(f"\0{_prefix()}{os.getpid()}/{os.urandom(8).hex()}")


def _answer(watch: Watch, _request: Mapping[str, Any], _user: str, is_operator: bool) -> dict[str, Any]:
    if not is_operator:
        raise Failed("this job belongs to another user")
    snapshot = replace(watch.snapshot, exception=None)
    journal = watch.journal
    details = {incident.id: journal.detail_of(incident) for incident in snapshot.incidents}
    actions = {incident.id: journal.actions_of(incident) for incident in snapshot.incidents}
    explained = codec.encode(explanations.document(snapshot)["jobs"])
    outputs = replace(journal.report(), ended=tuple(journal.accounts))
    return {"sight": codec.encode(Sight(snapshot, outputs, details, actions, explained))}


def ask_all() -> list[Sight]:
    """Of this user's watchers."""
    sockets = kernel.read_or_empty("/proc/net/unix", to_the_end=True)
    listed = re.findall(rf" @({_prefix()}\d+/\w+)$", sockets, re.MULTILINE | re.ASCII)
    with ThreadPoolExecutor(32) as pool:
        return list(filter(None, pool.map(_ask, sorted(set(listed)))))


def _ask(name: str) -> Sight | None:
    try:
        return codec.decode(Sight, control.ask(f"\0{name}", {}, ANSWER_SECONDS, os.geteuid())["sight"])
    except (ConnectionRefusedError, PermissionError):  # it has just ended, or another user has taken such a name
        return None
    except (OSError, Failed):
        problem = "it does not answer, so it may be suspended"
    except codec.Unreadable:
        problem = "it runs another version of tfwatchd"
    source = SourceHealth(f"the job that process {name.split('/')[3]} watches", problem)
    return Sight(replace(NO_SNAPSHOT, frame=replace(NO_SNAPSHOT.frame, sources=(source,))))
