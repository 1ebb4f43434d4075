"""A run's checkpoints. The files of one save count as one."""

from itertools import pairwise
from statistics import median

from tfwatchd.core.frame import Checkpoint

MAX_SAVES = 16
SAME_SAVE_SECONDS = 3
MIN_GAPS = 3
REGULAR_RATIO = 1.5


def merge(saves: tuple[Checkpoint, ...], files: tuple[Checkpoint, ...]) -> tuple[Checkpoint, ...]:
    """Remembers saves whose files were since rotated away or overwritten."""
    if not files or (saves and files[-1].wall_time <= saves[-1].wall_time):
        return saves
    found: list[Checkpoint] = []
    for file in files:
        if found and file.wall_time - found[-1].wall_time < SAME_SAVE_SECONDS:
            earlier = found.pop()
            largest = max(earlier, file, key=lambda each: each.size_bytes)
            file = Checkpoint(file.wall_time, largest.path, earlier.size_bytes + file.size_bytes)  # noqa: PLW2901
        found.append(file)
    if not saves:
        return tuple(found[-MAX_SAVES:])
    newer = [each for each in found if each.wall_time > saves[-1].wall_time]
    last, first = saves[-1], newer[0]
    grew = first.path == last.path and first.size_bytes > 1.1 * last.size_bytes  # it was still being written
    same = grew or first.wall_time - last.wall_time < SAME_SAVE_SECONDS
    return (*(saves[:-1] if same else saves), *newer)[-MAX_SAVES:]


def regular_gap_seconds(saves: tuple[Checkpoint, ...], after_wall_time: float) -> float | None:
    """None unless the last few came evenly."""
    times = [save.wall_time for save in saves if save.wall_time >= after_wall_time]
    gaps = [later - earlier for earlier, later in pairwise(times)][-2 * MIN_GAPS :]
    return median(gaps) if len(gaps) >= MIN_GAPS and max(gaps) <= REGULAR_RATIO * min(gaps) else None


def last_before(saves: tuple[Checkpoint, ...], wall_time: float) -> Checkpoint | None:
    """The last that a later save has not overwritten."""
    overwritten = {save.path for save in saves if save.wall_time >= wall_time}
    return next((save for save in reversed(saves) if save.path not in overwritten), None)
