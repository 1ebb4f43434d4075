"""How far a dead job had come, by the end of its output. A console is read through its job, so the rest is news."""

import re
from collections.abc import Iterable, Sequence

from tfwatchd.formats.console.counter import Counter
from tfwatchd.formats.console.progress import Progress
from tfwatchd.formats.console.stream import MAX_LINE_BYTES, Stream
from tfwatchd.formats.format import Column

EARLIER_LINES = 300
MAX_LINES = 1500
# A loop that breaks at its last step leaves its bar a little short.
FULL_RATIO = 0.98
STOPS_EARLY = re.compile(
    r"early stop(?!(ping)?:? ?(count|patience|enabled|disabled|with|is|true|false|\d+ ?/))"
    r"|stopp(ing|ed) (training )?early|signaling trainer to stop",
    re.IGNORECASE,
)


def read(lines: Sequence[str], seen: int) -> tuple[bool | None, int]:
    """Whether it made its last step, if that shows, and how many of the lines are its own.

    It was still alive after the first `seen`. If the count starts again after those, that is a sweep's next trial.
    """
    stream = Stream()
    has_ended = None
    stops_early = False
    reached = (0, 0)
    for position in range(max(0, seen - EARLIER_LINES, len(lines) - MAX_LINES), len(lines)):
        stream.feed(f"{lines[position][:MAX_LINE_BYTES]}\n".encode())
        if (lead := stream.progress.lead) is None:
            continue
        now = (lead.epoch.number if lead.epoch else 0, lead.last.number)
        if position >= seen and now < reached:
            return has_ended, position
        stops_early = (stops_early and now == reached) or bool(STOPS_EARLY.search(lines[position]))
        reached = now
        has_ended = stops_early or is_complete(lead)
    return has_ended, len(lines)


def progress_of(lines: Iterable[str]) -> Progress:
    stream = Stream()
    stream.feed("\n".join([*lines, ""]).encode())
    return stream.progress


def reached(lines: Sequence[str]) -> tuple[Counter, list[tuple[int, float]]] | None:
    """The count of its training steps, and its losses with their steps."""
    progress = progress_of(lines[-MAX_LINES:])
    if progress.lead is None or progress.is_guess:
        return None
    losses = progress.points.take()[-1].scalars.get("loss", Column((), (), ()))
    return progress.lead, list(zip(losses.steps, losses.values, strict=True))


def is_complete(counter: Counter) -> bool | None:
    last = counter.last
    # An exception also wipes a bar that is not to be left on the screen.
    if counter.closed and last.number + 2 * counter.stride < last.total:
        return None
    if not counter.is_due(has_loss=True):
        return True
    # Epochs may count from 0.
    if counter.epoch and counter.epoch.number + 1 < counter.epoch.total:
        return False
    if not counter.is_complete and last.number < FULL_RATIO * last.total:
        return False
    return None
