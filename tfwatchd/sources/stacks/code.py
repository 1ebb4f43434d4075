"""What the lines of a job's code say of a wait that has no Python frame of its own."""

import contextlib
import os
import re
from collections.abc import Sequence

from tfwatchd.formats.opening import open_for
from tfwatchd.sources.linux import kernel, owners
from tfwatchd.sources.stacks.marks import Call

MAX_SOURCE_BYTES = 1 << 20
LOOP_LINES = 6
MAX_LINE_BYTES = 500
_POLLS = re.compile(rb"\bwhile not .*(exists|is_?file|is_?dir|glob)\(")
_MEETS = re.compile(rb"(?i)store\w*\.(get|wait|add|check)|barrier|bcast|all_?(reduce|gather)|\.wait\(")
_STANDARD = re.compile(r"/lib(64)?/python3[\d.]*t?/(?!(site|dist)-packages/)")


def source_lines(pid: int, file: str) -> list[bytes]:
    path = f"/proc/{pid}/root" + os.path.join(kernel.link(f"/proc/{pid}/cwd"), file)
    with contextlib.suppress(OSError), open_for(owners.of_process(pid), path) as source:
        return source.read(MAX_SOURCE_BYTES).splitlines()
    return []


def awaits_a_rank(pid: int, call: Call) -> bool:
    """The innermost call polls for a file, or asks a store or a collective's handle."""
    if _STANDARD.search(call.file):
        return False
    lines = source_lines(pid, call.file)[: call.line]
    loop = b"\n".join(line[:MAX_LINE_BYTES] for line in lines[-LOOP_LINES:])
    return bool(_POLLS.search(loop) or _MEETS.search(loop.rpartition(b"\n")[2]))


def is_in_own_code(stack: Sequence[Call]) -> bool:
    """The job's code made the call that waits, with at most the standard library between."""
    return next((call.is_own for call in stack if not _STANDARD.search(call.file)), False)
