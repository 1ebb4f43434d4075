"""The document of `tfwatchd stacks` as text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from tfwatchd.views.terminal import count

MAX_LISTED = 8


def lines(document: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    groups = document["groups"]
    processes = sum(len(group["pids"]) for group in groups)
    counts = f"{processes} {'process' if processes == 1 else 'processes'} at {count(len(groups), 'place')}"
    yield f"{document['name']} (pid {document['pid']}): {counts}", "bold"
    for position, group in enumerate(groups):
        yield "", ""
        yield f"{_who(group)}: {_state(group)}", "warning" if position == 0 and len(groups) > 1 else "bold"
        if group["activity"] != "idle":
            yield from _frames(group["frames"])


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers[:MAX_LISTED])) + (", ..." if len(numbers) > MAX_LISTED else "")


def _who(group: Mapping[str, Any]) -> str:
    pids, ranks = group["pids"], group["ranks"]
    parts = [count(group["workers"], "worker")] if group["workers"] else []
    parts += [f"rank{'s' if ranks[1:] else ''} {_listed(ranks)}"] if ranks else []
    named = f"pid{'s' if pids[1:] else ''} {_listed(pids)}"
    return f"{' of '.join(parts)} ({named})" if parts else named


def _state(group: Mapping[str, Any]) -> str:
    other = f"see process {group['other_pid']}" if group["other_pid"] else ""
    moving = "still moving" if group["frames"] and not group["steady"] else ""
    return "; ".join(
        filter(None, [group["activity"].replace("_", " "), group["waits_for"], other, moving, group["problem"]])
    )


def _frames(frames: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """The job's own frames, and the ends of each stretch of a library's."""
    for is_own, group in groupby(frames, lambda frame: frame["own"]):
        texts = [f"    {each['function']} ({_short(each['file'])}:{each['line']})" for each in group]
        if not is_own and len(texts) > 4:
            texts[2:-1] = [f"    ... {len(texts) - 3} more"]
        yield from ((text, "" if is_own else "over") for text in texts)


def _short(file: str) -> str:
    return re.sub(r".*/((site|dist)-packages|lib/python3[\d.]*)/", "", file)
