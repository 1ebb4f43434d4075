"""The document of `tfwatchd stacks` as text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from tfwatchd.views.text import Block, Styled, count

MAX_LISTED = 8


def lines(document: Mapping[str, Any]) -> Iterator[Block]:
    groups = document["groups"]
    processes = sum(len(group["pids"]) for group in groups)
    counts = f"{count(processes, 'process', 'es')} at {count(len(groups), 'place')}"
    yield Styled(f"{document['name']} (pid {document['pid']}): {counts}", "bold")
    for position, group in enumerate(groups):
        yield ""
        yield Styled(f"{_who(group)}: {_state(group)}", "warning" if position == 0 and len(groups) > 1 else "bold")
        if group["activity"] != "idle":
            yield from _frames(group["frames"])


def _listed(noun: str, numbers: Sequence[int]) -> str:
    plural = "s" if len(numbers) > 1 else ""
    more = ", ..." if len(numbers) > MAX_LISTED else ""
    return f"{noun}{plural} {', '.join(map(str, numbers[:MAX_LISTED]))}{more}"


def _who(group: Mapping[str, Any]) -> str:
    roles = []
    if group["workers"]:
        roles.append(count(group["workers"], "worker"))
    if group["ranks"]:
        roles.append(_listed("rank", group["ranks"]))
    pids = _listed("pid", group["pids"])
    return f"{' of '.join(roles)} ({pids})" if roles else pids


def _state(group: Mapping[str, Any]) -> str:
    other = f"see process {group['other_pid']}" if group["other_pid"] else ""
    moving = "still moving" if group["frames"] and not group["steady"] else ""
    return "; ".join(
        filter(None, [group["activity"].replace("_", " "), group["waits_for"], other, moving, group["problem"]])
    )


def _frames(frames: Sequence[Mapping[str, Any]]) -> Iterator[Block]:
    """The job's own frames, and the ends of each stretch of a library's."""
    for is_own, group in groupby(frames, lambda frame: frame["own"]):
        texts = [f"    {frame['function']} ({_short(frame['file'])}:{frame['line']})" for frame in group]
        if not is_own and len(texts) > 4:
            texts[2:-1] = [f"    ... {len(texts) - 3} more"]
        yield from (Styled(text, "" if is_own else "dim") for text in texts)


def _short(file: str) -> str:
    return re.sub(r".*/((site|dist)-packages|lib/python3[\d.]*)/", "", file)
