"""The engine's state as it is stored, in the database and in the headers of recordings."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tfwatchd.core.history.runs import Run
from tfwatchd.core.state import State
from tfwatchd.store import codec, upgrade
from tfwatchd.store.codec import TooNew, Unreadable

FORMAT = len(upgrade.STEPS) + 1


@dataclass(frozen=True, slots=True)
class Saved:
    format: int
    state: State


def pack(state: State) -> bytes:
    packer = zlib.compressobj(1)
    return b"".join(map(packer.compress, codec.pieces(Saved(FORMAT, state)))) + packer.flush()


def unpack(data: bytes) -> State:
    """Raises Unreadable."""
    try:
        saved = codec.parse(zlib.decompress(data))
    except (zlib.error, TypeError) as error:
        raise Unreadable(str(error)) from None
    is_marked = isinstance(saved, dict) and "format" in saved  # format 1 was the bare state
    return of_format(saved["format"], saved.get("state")) if is_marked else of_format(1, saved)


def of_format(version: int, plain: Any) -> State:
    """Raises Unreadable."""
    try:
        if version > FORMAT:
            raise TooNew("the state", version, FORMAT)
        for step in upgrade.STEPS[version - 1 :]:
            plain = step(plain)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise Unreadable(f"it does not hold a state of format {version}: {str(error)[:100]}") from None
    state = codec.build(State, plain)
    jobs = {key: replace(job, runs=_with_real_steps(job.runs)) for key, job in state.jobs.items()}
    return replace(state, runs=_with_real_steps(state.runs), jobs=jobs)


def _with_real_steps(runs: Mapping[str, Run]) -> dict[str, Run]:
    """The rates of any other are nonsense too, and its log teaches them anew."""
    return {
        path: run
        for path, run in runs.items()
        if all(track.last.step < codec.MAX_INTEGER for track in run.progress.tracks.values())
    }
