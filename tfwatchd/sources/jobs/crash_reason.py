"""Why a job failed, and which rank failed first, by the end of its output."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from tfwatchd.core.frame import Reason
from tfwatchd.core.text import clean
from tfwatchd.formats.console import shapes
from tfwatchd.sources.jobs import tracebacks
from tfwatchd.sources.jobs.redaction import without_secrets

MAX_LENGTH = 300
MAX_LINE = 2000
# An error with more of the same rank's lines after it was caught, and the job went on.
MAX_LINES_AFTER = 100
# What srun --label and torchrun --tee put before a line, and then PyTorch itself.
_PREFIX = re.compile(r"(?: *\d+: )?(?:\[(?!rank)[a-z]+\d+\]:)?(?:\[rank(\d{1,6})\]: ?)?")
ERROR = re.compile(r"^(\[rank\d+\]: *)?[\w.]*(Error|Exception)\b|^F\d{4} |\b(FATAL|Fatal|[Ee]rror):|terminate called")
# Threads and finalizers often fail in the wake of the error that ended the job.
_ASIDE = ("Exception ignored", "Exception in thread")
# A launcher raises this after its child's traceback, but a job can also raise it by itself.
_OF_A_CHILD = "CalledProcessError"
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
# A launcher's report on its ranks follows the error that matters.
_LAUNCHER = re.compile(r"ChildFailedError|ProcessRaisedException|ProcessExitedException|api\.SignalException|^srun: ")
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
# What libraries and launchers print after an error, and the further lines of PyTorch's own.
_AFTERMATH = re.compile(
    r"^(\s|$|wandb: |srun: |slurmstepd|\[?[WE]\d{4} |Original Traceback|CUDA kernel errors|For debugging|Compile with)"
    r"|Warning\b|it/s|s/it"
)
# A bar is drawn once more as it closes.
MAX_STEPS_AFTER = 2


class CrashReason(NamedTuple):
    reason: Reason
    line: str  # without what looks like a secret
    rank: int | None
    follows: bool  # it failed because another rank did
    where: str = ""  # the exception's type and place, with none of its text
    is_outermost: bool = False  # it went up through the whole script
    is_last: bool = False  # nothing follows that the script would print
    is_recent: bool = True  # no more steps follow: a script can catch an error, and a log can hold an earlier job's

    @property
    def may_be_fatal(self) -> bool:
        return self.is_outermost and self.is_recent


class Crash(NamedTuple):
    """What a message may say of a failure, and no frame may hold."""

    error: CrashReason | None
    log_path: str


def read(lines: Sequence[str]) -> list[CrashReason]:
    """For each rank that failed, in the order of their errors."""
    by_rank: dict[int | None, list[tuple[int, str]]] = {}
    for position, line in enumerate(lines):
        prefix = _PREFIX.match(line)
        assert prefix
        text = tracebacks.without_colour(line[prefix.end() : MAX_LINE])
        by_rank.setdefault(int(prefix[1]) if prefix[1] else None, []).append((position, text))
    found = sorted((placed for rank, own in by_rank.items() for placed in _of_a_rank(own, rank)), key=itemgetter(0))
    said = [error._replace(is_recent=not _has_steps(lines[position + 1 :])) for position, error in found]
    return [error for error in said if error.rank is not None] or said


def _has_steps(lines: Sequence[str]) -> bool:
    steps = (line for line in lines if shapes.parse(line[:MAX_LINE]).is_progress)
    return any(islice(steps, MAX_STEPS_AFTER, None))


def _of_a_rank(lines: Sequence[tuple[int, str]], rank: int | None) -> Iterator[tuple[int, CrashReason]]:
    ending = _ending(lines)
    texts = [line for _, line in ending]
    raised = [traceback for traceback in tracebacks.find(texts) if traceback.exception != "KeyboardInterrupt"]
    errors = sorted({at for at, line in enumerate(texts) if ERROR.search(line)} | {one.end for one in raised})
    if found := _decisive(texts, errors):
        at, reason = found
        traceback = next((one for one in reversed(raised) if one.end <= at), None)
        where = f"{traceback.exception} in {traceback.place}" if traceback else ""
        follows = reason is Reason.COLLECTIVE_TIMEOUT or (reason is Reason.EXCEPTION and _FOLLOWS.search(texts[at]))
        is_outermost = bool(raised) and raised[-1].is_outermost
        after = texts[raised[-1].end + 1 :] if raised else texts
        is_last = all(_AFTERMATH.search(line) or ERROR.search(line) for line in after)
        yield ending[at][0], CrashReason(reason, _shown(texts[at]), rank, bool(follows), where, is_outermost, is_last)


def _decisive(lines: Sequence[str], errors: Sequence[int]) -> tuple[int, Reason] | None:
    """The position of the line that says most about the failure."""
    # Warnings quote the same words.
    first = next((at for at, line in enumerate(lines) if at in errors or line.startswith("[E")), len(lines))
    for reason, sign in _SIGNS:
        for at in range(first, len(lines)):
            if re.search(sign, lines[at]):
                return at, reason
    return next(((at, Reason.EXCEPTION) for at in reversed(errors) if not _LAUNCHER.search(lines[at])), None)


def _ending(lines: Sequence[tuple[int, str]]) -> Sequence[tuple[int, str]]:
    """From the last traceback of the job's own, with those that led to it; with none, its last lines."""
    starts = [at for at, (_, line) in enumerate(lines) if tracebacks.is_heading(line)]

    def error_after(start: int) -> int:
        return next((at for at in range(start, len(lines)) if ERROR.search(lines[at][1])), start)

    while starts:
        error = lines[error_after(starts[-1])][1]
        if starts[1:] and lines[starts[-1] - 1][1].startswith(_ASIDE):
            lines = lines[: starts.pop() - 1]
        elif _LAUNCHER.search(error) or (starts[1:] and _OF_A_CHILD in error):
            lines = lines[: starts.pop()]
        else:
            break
    if not starts or len(lines) - error_after(starts[-1]) > MAX_LINES_AFTER:
        return lines[-MAX_LINES_AFTER:]
    while starts[1:] and any(line.startswith(_CHAINED) for _, line in lines[starts[-1] - 2 : starts[-1]]):
        starts.pop()
    return lines[starts[-1] :]


def _shown(line: str) -> str:
    return clean(without_secrets(line.strip()), MAX_LENGTH)
