"""Why a job failed, and which rank failed first, by the end of its output."""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from tfwatchd.core.frame import Reason
from tfwatchd.core.text import clean
from tfwatchd.formats.endings import tracebacks
from tfwatchd.formats.endings.aftermath import CHAINED, ERROR, FEW_LINES, MAX_LINE, NOISE, has_steps, own_lines
from tfwatchd.formats.endings.redaction import without_secrets

MAX_LENGTH = 300
# An error with more of the same rank's lines after it was caught, and the job went on.
MAX_LINES_AFTER = 100
# Threads that fail together mix their first lines.
ASIDE_LINES = 5
# What srun --label and torchrun --tee put before a line, and then PyTorch itself.
_PREFIX = re.compile(r"(?: *\d+: )?(?:\[(?!rank)[a-z]+\d+\]:)?(?:\[rank(\d{1,6})\]: ?)?")
# A metric such as "TestError: 0.25" is no exception.
_NAMED = re.compile(r"((?:[A-Za-z_][\w.]{0,99}Error|[\w.]{0,99}Exception))(?::(?!\s*-?\d*\.\d)|\(|\s*$)")
_REPEATED = re.compile(r"^(\w+?)\1+$")  # by ranks that print at once
_WARNING = re.compile(r"(?i)\bwarn(ing)?\b.*error")
_FATAL = re.compile(r"^F\d{4} |terminate called|\.py: error: ")
# Threads and finalizers often fail in the wake of the error that ended the job.
_ASIDE = ("Exception ignored", "Exception in thread", "Error in atexit", "--- Logging error")
# A launcher raises this after its child's traceback, but a job can also raise it by itself.
_OF_A_CHILD = "CalledProcessError"
# A launcher's report on its ranks follows the error that matters.
_LAUNCHER = re.compile(
    r"ChildFailedError|ProcessRaisedException|ProcessExitedException|api\.SignalException|^srun: |`Termination signal`"
)
_TIMEOUT = (
    r"collective operation timeout|ran for \d+ milliseconds before timing out|[Cc]ollective has timed out"
    r"|Timed out waiting \d+ms for (recv|send)|watchdog got stuck|Timed out after \d+ seconds waiting for clients"
    r"|(?i:nccl.{0,200}(operation timed out|abort.{0,40} due to (a )?timeout))"
)
_NCCL = r"NCCL (error|communicator was aborted)|nccl[A-Z]\w+Error"
_SIGNS = (
    (
        Reason.GPU_OOM,
        r"(CUDA|HIP)( error:)? out of memory|OutOfMemoryError: (?!.*\b(CPU|node))"
        r"|CU\w+_(STATUS_ALLOC_FAILED|OUT_OF_MEMORY)|OOM when allocating .*GPU"
        r"|RESOURCE_EXHAUSTED: Out of memory|cudaErrorMemoryAllocation",
    ),
    (
        Reason.CUDA_ERROR,
        r"(CUDA|HIP|cuDNN) error|CUDA_ERROR_|CU(BLAS|DNN|SPARSE|SOLVER)_STATUS_|device-side assert"
        r"|illegal memory access|unhandled cuda error",
    ),
    (Reason.COLLECTIVE_TIMEOUT, _TIMEOUT),
)
# Notes and source lines have these words too, so they count only in an error's own line.
_SIGNS_OF_ERRORS = (
    (
        Reason.DISK_FULL,
        r"^(?!.*(shm|shared memory|</torch_)).*(No space left on device|(Disk q|Q)uota exceeded(?! for))",
    ),
    (
        Reason.HOST_OOM,
        r"^[\w.]*(?<!OutOf)MemoryError\b|(Cannot|can't) allocate memory|CPUAllocator: not enough|bad_alloc"
        r"|ray\.\S*OutOfMemoryError|running low on memory",
    ),
    (Reason.LOADER_DIED, r"DataLoader worker \(pid.* (is killed|exited unexpectedly)"),
    (Reason.NCCL_ERROR, _NCCL),
    (Reason.MISSING_MODULE, r"^ModuleNotFoundError|No module named"),
    (Reason.MISSING_FILE, r"^FileNotFoundError|^(?!ImportError).*No such file or directory"),
)
# A rank says this after another has gone.
_FOLLOWS = re.compile(r"Connection (closed|reset) by peer|remote process exited|ncclRemoteError|Socket closed")
_ECHO = re.compile(f"{_TIMEOUT}|{_NCCL}|{_FOLLOWS.pattern}")


class CrashReason(NamedTuple):
    reason: Reason
    line: str  # without what looks like a secret
    rank: int | None
    follows: bool  # it failed because another rank did
    position: int = 0  # among the lines that `by_rank` keeps
    exception: str = ""  # its type
    is_raised: bool = False  # in the main thread, and not a line that merely has the word "error"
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


def by_rank(lines: Sequence[str]) -> Iterator[tuple[int | None, str]]:
    """Each line that is not noise, with its rank and without its prefixes."""
    ranks = []
    texts = []
    for line in lines:
        prefix = _PREFIX.match(line)
        assert prefix
        text = tracebacks.without_colour(line[prefix.end() : MAX_LINE])
        if not NOISE.match(text) or tracebacks.is_heading(text):
            ranks.append(int(prefix[1]) if prefix[1] else None)
            texts.append(text)
    return zip(ranks, tracebacks.without_margins(texts), strict=True)


def read(lines: Sequence[str]) -> list[CrashReason]:
    """For each rank that failed, in the order of their errors."""
    ranks: dict[int | None, list[tuple[int, str]]] = {}
    texts = []
    for position, (rank, text) in enumerate(by_rank(lines)):
        ranks.setdefault(rank, []).append((position, text))
        texts.append(text)
    found = sorted(filter(None, (_of_a_rank(own, rank) for rank, own in ranks.items())), key=attrgetter("position"))
    said = [error._replace(is_recent=not has_steps(texts[error.position + 1 :])) for error in found]
    # Ranks that failed in an earlier start do not hide a later error that names no rank.
    return [error for error in said if error.rank is not None and error.is_recent] or said


def _of_a_rank(lines: Sequence[tuple[int, str]], rank: int | None) -> CrashReason | None:
    start, end = _span([line for _, line in lines])
    texts = [line for _, line in lines[start:end]]
    raised = [traceback for traceback in tracebacks.find(texts) if traceback.exception != "KeyboardInterrupt"]
    worded = {at for at, line in enumerate(texts) if ERROR.search(line) and not _WARNING.search(line)}
    errors = sorted(worded | {traceback.end for traceback in raised})
    if not (found := _decisive(texts, errors)):
        return None
    at, reason = found
    traceback = next((one for one in reversed(raised) if one.end <= at), None)
    exception = _REPEATED.sub(r"\1", named[1]) if (named := _NAMED.match(texts[at])) else ""
    if traceback:  # a later line of its message may look like a type, and must not be shown
        exception = traceback.exception
    is_plain = reason.label is Reason.EXCEPTION
    is_aside = any(line.startswith(_ASIDE) for _, line in lines[max(0, start - ASIDE_LINES) : start])
    return CrashReason(
        reason,
        _shown(texts[at]),
        rank,
        follows=reason is Reason.COLLECTIVE_TIMEOUT or (is_plain and bool(_FOLLOWS.search(texts[at]))),
        position=lines[start + at][0],
        exception=exception,
        is_raised=not is_aside and bool(exception or not is_plain or _FATAL.search(texts[at])),
        where=f"{exception} in {traceback.place}" if traceback else "",
        is_outermost=bool(raised) and raised[-1].is_outermost,
        is_last=not own_lines(texts[raised[-1].end + 1 :] if raised else texts),
    )


def _decisive(lines: Sequence[str], errors: Sequence[int]) -> tuple[int, Reason] | None:
    """The position of the line that says most about the failure."""
    # Warnings quote the same words.
    first = next((at for at, line in enumerate(lines) if at in errors or line.startswith("[E")), len(lines))
    own = [at for at in errors if not _LAUNCHER.search(lines[at])]
    for signs, positions in ((_SIGNS, range(first, len(lines))), (_SIGNS_OF_ERRORS, own)):
        for reason, sign in signs:
            for at in positions:
                if re.search(sign, lines[at]):
                    return at, reason
    named = [at for at in own if _NAMED.match(lines[at]) or _FATAL.search(lines[at])]
    raised = [traceback.end for traceback in tracebacks.find(lines) if traceback.end in own]
    return (max(named + raised or own), Reason.EXCEPTION) if own else None


def _span(lines: Sequence[str]) -> tuple[int, int]:
    """From the last traceback of the job's own, with those that led to it; with none, its last lines."""
    starts = [at for at, line in enumerate(lines) if tracebacks.is_heading(line)]
    end = len(lines)

    def error_after(start: int) -> int:
        return next((at for at in range(start, end) if ERROR.search(lines[at])), start)

    def is_wake(start: int, at: int) -> bool:
        """Whether that line comes straight after the error of that traceback."""
        between = lines[error_after(start) + 1 : at]
        return own_lines(between) <= FEW_LINES and not has_steps(between)

    def is_secondary() -> bool:
        """Whether the last traceback only came of an earlier failure."""
        error = lines[error_after(starts[-1])]
        if _LAUNCHER.search(error) or not starts[1:]:
            return bool(_LAUNCHER.search(error))
        if _OF_A_CHILD in error:
            return _OF_A_CHILD not in lines[error_after(starts[-2])]
        return bool(_ECHO.search(error)) and is_wake(starts[-2], starts[-1])

    while starts:
        if starts[1:] and lines[starts[-1] - 1].startswith(_ASIDE):
            end = starts.pop() - 1
        elif is_secondary():
            end = starts.pop()
        else:
            break
    if not starts or end - error_after(starts[-1]) > MAX_LINES_AFTER:
        return max(0, end - MAX_LINES_AFTER), end
    echo = next((at for at in range(error_after(starts[-1]), end) if _ECHO.search(lines[at])), end)
    if echo > error_after(starts[-1]) and is_wake(starts[-1], echo):
        end = echo
    while starts[1:] and any(line.startswith(CHAINED) for line in lines[starts[-1] - 2 : starts[-1]]):
        starts.pop()
    return starts[-1], end


def _shown(line: str) -> str:
    return clean(without_secrets(line.strip()), MAX_LENGTH)
