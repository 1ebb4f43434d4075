"""Tells what libraries and launchers print around a job's end from what shows that the job went on."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

from tfwatchd.formats.console.line import parse

MAX_LINE = 2000
# An error's message can have several lines, and a batch script prints a few more.
FEW_LINES = 12
# A bar is drawn once more as it closes.
MAX_STEPS_AFTER = 2
ERROR = re.compile(r"^(\[rank\d+\]: *)?[\w.]*(Error|Exception)\b|^F\d{4} |\b(FATAL|Fatal|[Ee]rror):|terminate called")
CHAINED = re.compile(r"^(During handling of the above exception|The above exception was the direct cause)", re.M)
# These come by the hundred: W&B's spinner and summary, native frames, NCCL's notes, and PowerShell's empty lines.
NOISE = re.compile(r"wandb: |frame #\d| +@ +0x|\S+ \[\d+\] NCCL INFO |System\.Management\.Automation\.RemoteException$")
_USUAL = re.compile(
    r"^(\s|$|srun: |slurmstepd|\[?[WE]\d{4} |(Original )?Traceback|CUDA kernel errors|For debugging|Compile with)"
    r"|Warning\b|it/s|s/it"
    r"|torch\.distributed\.|\[launch\.py:|^([=-]{20}|\S+ FAILED|Failures:|Root Cause|\[\d+\]:$)"  # launchers
    rf"|{ERROR.pattern}"
)


def own_lines(lines: Iterable[str]) -> int:
    """How many of them the script itself may have printed."""
    return sum(not _USUAL.search(line) for line in lines)


def is_aftermath(lines: Sequence[str], max_own_lines: int = FEW_LINES) -> bool:
    """Whether a job that had already ended could have left them."""
    return own_lines(lines) <= max_own_lines and not has_steps(lines)


def has_steps(lines: Iterable[str]) -> bool:
    parsed = map(parse, lines)
    return any(islice((line for line in parsed if line.is_progress), MAX_STEPS_AFTER, None))
