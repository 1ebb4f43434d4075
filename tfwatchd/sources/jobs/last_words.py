"""Why a job failed, and which rank failed first, by the end of its output."""

import re
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from tfwatchd.core.frame import Reason
from tfwatchd.core.text import clean
from tfwatchd.sources.jobs.redaction import without_secrets

MAX_LENGTH, MAX_LINE = 300, 2000
# An error with more of the same rank's lines after it was caught, and the job went on.
MAX_LINES_AFTER = 100
# What srun --label and torchrun --tee put before a line, and then PyTorch itself.
_PREFIX = re.compile(r"(?: *\d+: )?(?:\[(?!rank)[a-z]+\d+\]:)?(?:\[rank(\d{1,6})\]: ?)?")
ERROR = re.compile(r"^(\[rank\d+\]: *)?[\w.]*(Error|Exception)\b|^F\d{4} |\b(FATAL|Fatal|[Ee]rror):|terminate called")
_TRACEBACK = "Traceback (most recent call last)"
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
# A launcher's report on its ranks follows the error that matters.
_LAUNCHER = re.compile(r"ChildFailedError|ProcessRaisedException|ProcessExitedException|CalledProcessError|^srun: ")
_SIGNS = (
    (
        Reason.GPU_OOM,
        r"(CUDA|HIP)( error:)? out of memory|OutOfMemoryError: (?!.*\bCPU)|CU\w+_(STATUS_ALLOC_FAILED|OUT_OF_MEMORY)"
        r"|OOM when allocating .*GPU|RESOURCE_EXHAUSTED: Out of memory|cudaErrorMemoryAllocation",
    ),
    (
        Reason.CUDA_ERROR,
        r"(CUDA|HIP|cuDNN) error|CUDA_ERROR_|CU(BLAS|DNN|SPARSE|SOLVER)_STATUS_|device-side assert"
        r"|illegal memory access|unhandled cuda error",
    ),
    (
        Reason.COLLECTIVE_TIMEOUT,
        r"collective operation timeout|ran for \d+ milliseconds before timing out|[Cc]ollective has timed out"
        r"|Timed out waiting \d+ms for (recv|send)|watchdog got stuck|Timed out after \d+ seconds waiting for clients",
    ),
)
# A rank says this after another has gone.
_FOLLOWS = re.compile(r"Connection (closed|reset) by peer|remote process exited|ncclRemoteError|Socket closed")


class LastWords(NamedTuple):
    reason: Reason
    line: str  # without what looks like a secret
    rank: int | None
    follows: bool  # it failed because another rank did


def read(lines: Sequence[str]) -> list[LastWords]:
    """For each rank that failed, in the order of their errors."""
    by_rank: dict[int | None, list[tuple[int, str]]] = {}
    for position, line in enumerate(lines):
        prefix = _PREFIX.match(line)
        assert prefix
        by_rank.setdefault(int(prefix[1]) if prefix[1] else None, []).append((position, line[prefix.end() : MAX_LINE]))
    found = sorted((each for rank, own in by_rank.items() for each in _of_a_rank(own, rank)), key=itemgetter(0))
    named = [words for _, words in found if words.rank is not None]
    return named or [words for _, words in found]


def _of_a_rank(lines: Sequence[tuple[int, str]], rank: int | None) -> Iterator[tuple[int, LastWords]]:
    ending = _ending(lines)
    # Warnings quote the same words.
    first = next(
        (at for at, (_, line) in enumerate(ending) if ERROR.search(line) or line.startswith("[E")), len(ending)
    )
    for reason, sign in _SIGNS:
        for position, line in ending[first:]:
            if re.search(sign, line):
                yield position, LastWords(reason, _shown(line), rank, reason is Reason.COLLECTIVE_TIMEOUT)
                return
    errors = [each for each in ending if ERROR.search(each[1]) and not _LAUNCHER.search(each[1])]
    for position, line in errors[-1:]:
        yield position, LastWords(Reason.EXCEPTION, _shown(line), rank, bool(_FOLLOWS.search(line)))


def _ending(lines: Sequence[tuple[int, str]]) -> Sequence[tuple[int, str]]:
    """From the last traceback of the job's own, with those that led to it; with none, its last lines."""
    starts = [at for at, (_, line) in enumerate(lines) if line.startswith(_TRACEBACK)]

    def error_after(start: int) -> int:
        return next((at for at in range(start, len(lines)) if ERROR.search(lines[at][1])), start)

    while starts and _LAUNCHER.search(lines[error_after(starts[-1])][1]):
        lines = lines[: starts.pop()]
    if not starts or len(lines) - error_after(starts[-1]) > MAX_LINES_AFTER:
        return lines[-MAX_LINES_AFTER:]
    while starts[1:] and any(line.startswith(_CHAINED) for _, line in lines[starts[-1] - 2 : starts[-1]]):
        starts.pop()
    return lines[starts[-1] :]


def _shown(line: str) -> str:
    return clean(without_secrets(line.strip()), MAX_LENGTH)
