"""Why a job failed, and which rank failed first, by the end of its output."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import product, takewhile
from operator import attrgetter
from typing import NamedTuple

from tfwatchd.core.frame import Reason
from tfwatchd.core.text import clean
from tfwatchd.formats.endings import tracebacks
from tfwatchd.formats.endings.aftermath import CHAINED, ERROR, MAX_LINE, NOISE, has_steps, is_aftermath, own_lines
from tfwatchd.formats.endings.redaction import without_secrets

MAX_LENGTH = 300
# An error with more of the same rank's lines after it was caught, and the job went on.
MAX_LINES_AFTER = 100
# Threads that fail together mix their first lines.
ASIDE_LINES = 5
# Its first lines tell the kind of an error.
TEXT_LINES = 5
# What srun --label and torchrun --tee put before a line, and then PyTorch itself.
_PREFIX = re.compile(r"(?: *\d+: )?(?:\[(?!rank)[a-z]+\d+\]:)?(?:\[rank(\d{1,6})\]: ?)?")
# A metric such as "TestError: 0.25" is no exception.
_NAMED = re.compile(r"((?:[A-Za-z_][\w.]{0,99}Error|[\w.]{0,99}Exception))(?::(?!\s*-?\d*\.\d)|\(|\s*$)")
_REPEATED = re.compile(r"^(\w+?)\1+$")  # by ranks that print at once
_WARNING = re.compile(r"(?i)\bwarn(ing)?\b.*error")
_RAISED = re.compile(rf"^{_NAMED.pattern}|^F\d{{4}} |terminate called|\.py: error: ")
_LOGGED = re.compile(r"^\[E")  # by PyTorch's native code
_FURTHER = re.compile(r"\s|$")  # a further line of an error's text
# Threads and finalizers often fail in the wake of the error that ended the job.
_ASIDE = re.compile(r"^(Exception ignored|Exception in thread|Error in atexit|--- Logging error)", re.M)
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
        r"|RESOURCE_EXHAUSTED: Out of memory|cudaErrorMemoryAllocation|out of memory in memory space hbm",
    ),
    (
        Reason.CUDA_ERROR,
        r"(CUDA|HIP|cuDNN) error|CUDA_ERROR_|CU(BLAS|DNN|SPARSE|SOLVER)_STATUS_|device-side assert"
        r"|illegal memory access|unhandled cuda error",
    ),
    (Reason.COLLECTIVE_TIMEOUT, _TIMEOUT),
)
# Notes and source lines have these words too, so they count only in an error's own text.
_SIGNS_OF_ERRORS = (
    (
        Reason.DISK_FULL,
        r"^(?!.*(shm|shared memory|</torch_)).*(No space left on device|(Disk q|Q)uota exceeded(?! for))"
        r"|PytorchStreamWriter failed writing file",  # torch.save hides the system's own words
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
# Gloo, NCCL, PyTorch's store and torchrun say this after another rank has gone, and no other library does.
_LOST_A_PEER = re.compile(
    rf"{_TIMEOUT}|(gloo|pair\.cc).{{0,300}}(Connection (closed|reset)|Broken pipe|Socket (unexpectedly )?closed)"
    r"|remote process exited|ncclRemoteError|Connection closed by remote peer"
    r"|Dist(Network|Store)Error: .{0,300}(Connection (reset|was likely closed)|Broken pipe|to recv|[Tt]ime(d )?out)"
    r"|Rendezvous(Connection|Closed|Timeout)Error"
)
_FOLLOWS = re.compile(rf"{_LOST_A_PEER.pattern}|Connection (closed|reset) by peer|Socket closed")
_ECHO = re.compile(f"{_NCCL}|{_FOLLOWS.pattern}")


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
    lost_a_peer: bool = False  # it follows beyond doubt: a data server can reset a connection too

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
    return of_ranks(by_rank(lines))


def of_ranks(ranked: Iterable[tuple[int | None, str]]) -> list[CrashReason]:
    """The same, from what `by_rank` gave."""
    ranks: dict[int | None, list[int]] = {}
    texts = []
    for position, (rank, text) in enumerate(ranked):
        ranks.setdefault(rank, []).append(position)
        texts.append(text)
    found = (_of_a_rank(rank, positions, texts) for rank, positions in ranks.items())
    said = sorted(filter(None, found), key=attrgetter("position"))
    # Ranks that failed in an earlier start do not hide a later error that names no rank.
    return [error for error in said if error.rank is not None and error.is_recent] or said


def _of_a_rank(rank: int | None, positions: Sequence[int], output: Sequence[str]) -> CrashReason | None:
    own = [output[position] for position in positions]
    start, end = _span(own)
    lines = own[start:end]
    raised = {one.end: one for one in tracebacks.find(lines) if one.exception != "KeyboardInterrupt"}
    if not (found := _decisive(lines, raised.keys())):
        return None
    at, reason = found
    position = positions[start + at]
    is_aside = _ASIDE.search("\n".join(own[max(0, start - ASIDE_LINES) : start]))
    is_definite = raised or reason.label is not Reason.EXCEPTION or _RAISED.search(lines[at])
    error = CrashReason(
        reason,
        clean(without_secrets(lines[at].strip()), MAX_LENGTH),
        rank,
        follows=bool(_FOLLOWS.search(lines[at])),
        lost_a_peer=bool(_LOST_A_PEER.search(" ".join(lines[at : at + TEXT_LINES]))),
        position=position,
        is_raised=bool(is_definite and not is_aside),
        is_last=not own_lines(lines[max(raised, default=-1) + 1 :]),
        is_recent=not has_steps(output[position + 1 :]),
    )
    if not raised:
        named = _NAMED.match(lines[at])
        return error._replace(exception=_REPEATED.sub(r"\1", named[1])) if named else error
    # The type is the traceback's: a later line of its message may look like one, and must not be shown.
    exception, place, _, _ = raised[max((end for end in raised if end <= at), default=min(raised))]
    is_outermost = raised[max(raised)].is_outermost
    return error._replace(exception=exception, where=f"{exception} in {place}", is_outermost=is_outermost)


def _decisive(lines: Sequence[str], raised: Set[int]) -> tuple[int, Reason] | None:
    """The position of the line that says most about the failure. `raised` are those of the tracebacks' exceptions."""
    errors = sorted(raised | {at for at, line in enumerate(lines) if ERROR.search(line) and not _WARNING.search(line)})
    own = [at for at in errors if not _LAUNCHER.search(lines[at])]
    # Warnings quote the same words, so the search begins at an error.
    rest = {at: lines[at] for at in range(min([*errors, _first(_LOGGED, lines, 0, len(lines))]), len(lines))}
    texts = {at: " ".join([lines[at], *takewhile(_FURTHER.match, lines[at + 1 : at + TEXT_LINES])]) for at in own}
    for signs, places in ((_SIGNS, rest), (_SIGNS_OF_ERRORS, texts)):
        for (reason, sign), (at, text) in product(signs, places.items()):
            if re.search(sign, text):
                return at, reason
    definite = [at for at in own if at in raised or _RAISED.search(lines[at])]
    return (max(definite or own), Reason.EXCEPTION) if own else None


def _span(lines: Sequence[str]) -> tuple[int, int]:
    """From the last traceback of the job's own, with those that led to it; with none, its last lines."""
    starts = [at for at, line in enumerate(lines) if tracebacks.is_heading(line)]
    while starts and _is_secondary(lines, starts):
        lines = lines[: starts.pop()]
        if _ASIDE.match("".join(lines[-1:])):  # the line that announced it
            lines = lines[:-1]
    end = len(lines)
    if not starts or _was_caught(lines, error := _error_of(lines, starts[-1])):
        return max(0, end - MAX_LINES_AFTER), end
    echo = _first(_ECHO, lines, error, end)
    if echo > error and is_aftermath(lines[error + 1 : echo]):
        end = echo
    while starts[1:] and CHAINED.search("\n".join(lines[starts[-1] - 2 : starts[-1]])):
        starts.pop()
    return starts[-1], end


def _is_secondary(lines: Sequence[str], starts: Sequence[int]) -> bool:
    """Whether the last traceback only came of an earlier failure."""
    error = lines[_error_of(lines, starts[-1])]
    if _LAUNCHER.search(error):
        return True
    if not starts[1:]:
        return False
    if _ASIDE.match(lines[starts[-1] - 1]):
        return True
    earlier = _error_of(lines, starts[-2])
    if _OF_A_CHILD in error:
        return _OF_A_CHILD not in lines[earlier]
    return bool(_ECHO.search(error)) and is_aftermath(lines[earlier + 1 : starts[-1]])


def _was_caught(lines: Sequence[str], error: int) -> bool:
    """An error's own text can run over hundreds of lines too."""
    return len(lines) - error > MAX_LINES_AFTER and not is_aftermath(lines[error + 1 :])


def _error_of(lines: Sequence[str], heading: int) -> int:
    return _first(ERROR, lines, heading, default=heading)


def _first(pattern: re.Pattern[str], lines: Sequence[str], start: int, default: int) -> int:
    return next((at for at in range(start, len(lines)) if pattern.search(lines[at])), default)
