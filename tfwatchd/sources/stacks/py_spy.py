"""Runs py-spy, which reads a process's memory and never pauses it. What it parses is the job's, so it is confined."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from tfwatchd.core.text import clean
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.stacks.marks import MAX_DEPTH, Call

# It usually takes 20 ms, but it reads the job's libpython, which may lie on a slow mount.
ANSWER_SECONDS = 10
MEMORY_BYTES = 1 << 30
OUTPUT_BYTES = 4 << 20
CPU_SECONDS = 20
MAX_THREADS = 256
NOBODY = 65534
_WHOLE = re.compile(r"[0-9]{1,9}")  # a string is given in quotes
_NEEDED = {"dac_read_search": 2, "sys_ptrace": 19}
_TO_SWITCH = (6, 7, 8)  # CAP_SETGID, CAP_SETUID and CAP_SETPCAP


class Unreadable(Exception):
    """In words of ours, since py-spy's can quote the job's."""


class Thread(NamedTuple):
    tid: int | None  # as the process knows it; only from Python 3.11
    stack: tuple[Call, ...]


def program() -> str | None:
    return shutil.which("py-spy", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")]))


@cache
def _confinement() -> list[str]:
    limits = ["prlimit", f"--as={MEMORY_BYTES}", f"--fsize={OUTPUT_BYTES}", f"--cpu={CPU_SECONDS}", "--core=0"]
    held = kernel.own_capabilities()
    rights = ["setpriv", "--no-new-privs"]
    kept = ",".join(["-all", *(f"+{name}" for name, bit in _NEEDED.items() if held >> bit & 1)])
    maps = [line.split() for line in kernel.read_or_empty("/proc/self/uid_map").splitlines()]
    has_nobody = any(int(start) <= NOBODY < int(start) + int(count) for start, _, count in maps)
    if held and os.geteuid():
        rights += [f"--inh-caps={kept}", f"--ambient-caps={kept}"]
    elif has_nobody and all(held >> bit & 1 for bit in (*_NEEDED.values(), *_TO_SWITCH)):
        rights += [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        rights += [f"--inh-caps={kept}", f"--ambient-caps={kept}", f"--bounding-set={kept}"]
    return [*limits, *rights]


def _run(arguments: Sequence[str], pid: int, seconds: float) -> Any:
    if (path := program()) is None:
        raise Unreadable("py-spy is not installed")
    # Files, not pipes: their size is limited, and nothing need read them meanwhile.
    with open(os.memfd_create("stacks"), "rb") as answer, open(os.memfd_create("errors"), "rb") as errors:
        output = []
        stdout = answer
        if arguments[0] == "record":
            output = ["--output", f"/proc/self/fd/{answer.fileno()}"]
            stdout = errors
        command = [*_confinement(), path, *arguments, *output, "--nonblocking", "--full-filenames", "--pid", str(pid)]
        try:
            status = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=errors,
                pass_fds=[answer.fileno()],
                env={"PATH": "/usr/bin:/bin"},
                cwd="/",
                timeout=seconds,
                start_new_session=True,
                check=False,
            ).returncode
            if status:
                raise Unreadable(_reason(os.pread(errors.fileno(), 4096, 0).lower(), status))
            return json.loads(os.pread(answer.fileno(), OUTPUT_BYTES, 0))
        except subprocess.TimeoutExpired:
            raise Unreadable("py-spy does not answer") from None
        except OSError as error:
            raise Unreadable(f"cannot start {command[0]}: {error.strerror}") from None


def _reason(errors: bytes, status: int) -> str:
    if re.match(rb"setpriv|prlimit", errors):
        return f"py-spy cannot be confined ({clean(errors.decode(errors='replace').strip(), 100)})"
    if re.search(rb"permission|not permitted", errors):
        scope = kernel.read_or_empty("/proc/sys/kernel/yama/ptrace_scope").strip()
        return "permission is denied" + (
            f", with kernel.yama.ptrace_scope at {scope}" if scope not in ("", "0") else ""
        )
    return "py-spy crashed" if status < 0 else "py-spy does not know this Python, or it has ended"


def _call(file: object, line: object, function: object) -> Call:
    return Call(clean(str(file)), line if isinstance(line, int) else 0, clean(str(function).rpartition(".")[2], 100))


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise Unreadable("py-spy gave no stacks") from None


def _threads(pid: int, *options: str) -> list[Any]:
    # Without a pause it may not learn the names, but the interpreter lists its oldest thread last.
    found = _run(["dump", "--json", *options], pid, ANSWER_SECONDS)[::-1]
    return sorted(found, key=lambda thread: (not _trains_for_ray(thread), thread["thread_name"] != "MainThread"))


def _trains_for_ray(thread: Any) -> bool:
    return any(_call(frame["filename"], 0, frame["name"]).trains_for_ray for frame in thread["frames"])


def dump(pid: int) -> list[Thread]:
    """The main thread comes first."""
    with _parsing():
        return [
            Thread(
                thread["os_thread_id"],
                tuple(_call(frame["filename"], frame["line"], frame["name"]) for frame in thread["frames"][:MAX_DEPTH]),
            )
            for thread in _threads(pid)[:MAX_THREADS]
        ]


def numbers(pid: int) -> dict[Call, dict[str, int]]:
    """The main thread's calls, each with its variables that hold a whole number. Any other value may be a secret."""
    with _parsing():
        return {
            _call(frame["filename"], frame["line"], frame["name"]): {
                local["name"]: int(local["repr"]) for local in frame["locals"] if _WHOLE.fullmatch(local["repr"])
            }
            for frame in _threads(pid, "--locals")[0]["frames"][:MAX_DEPTH]
        }


def record(pid: int, seconds: int, samples: int) -> list[list[tuple[Call, ...]]]:
    """The samples of each thread, busy or not."""
    burst = ["--duration", str(seconds), "--rate", str(samples // seconds), "--idle", "--format", "speedscope"]
    with _parsing():
        found = _run(["record", *burst], pid, seconds + ANSWER_SECONDS)
        calls = [_call(frame["file"], frame["line"], frame["name"]) for frame in found["shared"]["frames"]]
        return [
            [tuple(calls[at] for at in sample[::-1][:MAX_DEPTH]) for sample in thread["samples"]]
            for thread in found["profiles"][:MAX_THREADS]
        ]
