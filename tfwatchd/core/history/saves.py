"""A run's checkpoints. The files of one save count as one."""

import math
from itertools import pairwise
from statistics import median

from tfwatchd.core.frame import Checkpoint

MAX_SAVES = 16
SAME_SAVE_SECONDS = 3
MIN_GAPS = 3
REGULAR_RATIO = 1.5


def merge(saves: tuple[Checkpoint, ...], files: tuple[Checkpoint, ...], looked: bool = False) -> tuple[Checkpoint, ...]:
    """A save whose files are gone is remembered for the rhythm, but loses its path, so that nothing can name it.

    No files means that all are gone only if they were `looked` for.
    """
    if not (files or looked):
        return saves
    found = _grouped(files)
    paths = {file.path for file in files}
    # One that was renamed, or missed by one listing, is known by its time and size.
    moved = {(save.wall_time, save.size_bytes): save.path for save in found}
    merged = tuple(
        save if save.path in paths else save._replace(path=moved.get((save.wall_time, save.size_bytes), ""))
        for save in _extended(saves, found)
    )
    return saves if merged == saves else merged


def _grouped(files: tuple[Checkpoint, ...]) -> list[Checkpoint]:
    found: list[Checkpoint] = []
    for file in files:
        if found and file.wall_time - found[-1].wall_time < SAME_SAVE_SECONDS:
            earlier = found.pop()
            largest = max(earlier, file, key=lambda part: part.size_bytes)
            size_bytes = earlier.size_bytes + file.size_bytes
            found.append(Checkpoint(file.wall_time, largest.path, size_bytes, earlier.unscaled or file.unscaled))
        else:
            found.append(file)
    return found


def _extended(saves: tuple[Checkpoint, ...], found: list[Checkpoint]) -> tuple[Checkpoint, ...]:
    if not saves:
        return tuple(found[-MAX_SAVES:])
    newer = [save for save in found if save.wall_time > saves[-1].wall_time]
    if not newer:
        return saves
    last = saves[-1]
    first = newer[0]
    grew = first.path == last.path and first.size_bytes > 1.1 * last.size_bytes  # it was still being written
    same = grew or first.wall_time - last.wall_time < SAME_SAVE_SECONDS
    older = saves[:-1] if same else saves
    return (*older, *newer)[-MAX_SAVES:]


def regular_gap_seconds(saves: tuple[Checkpoint, ...], after_wall_time: float) -> float | None:
    """None unless the last few came evenly."""
    times = [save.wall_time for save in saves if save.wall_time >= after_wall_time]
    gaps = [later - earlier for earlier, later in pairwise(times)][-2 * MIN_GAPS :]
    return median(gaps) if len(gaps) >= MIN_GAPS and max(gaps) <= REGULAR_RATIO * min(gaps) else None


def newest(saves: tuple[Checkpoint, ...]) -> Checkpoint | None:
    """The last that still exists."""
    return last_before(saves, math.inf)


def last_before(saves: tuple[Checkpoint, ...], wall_time: float) -> Checkpoint | None:
    """The last that still exists, and that a later save has not overwritten."""
    overwritten = {save.path for save in saves if save.wall_time >= wall_time}
    return next((save for save in reversed(saves) if save.path and save.path not in overwritten), None)
