"""Lets the watcher read the job's stacks where Yama allows that only to the job's ancestors.

py-spy is no ancestor, and a job cannot name a reader for the children that it forks. So a seccomp filter hands each of
py-spy's reads to the process that started the job, which is an ancestor of both and copies the bytes from one to the
other. The job has no filter, and is never paused.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import struct
import threading
from collections.abc import Callable

from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.access import DIRECT, Access

# By machine: the kernel's name for it, and the numbers of seccomp and process_vm_readv.
_MACHINES = {"x86_64": (0xC000003E, 317, 310), "aarch64": (0xC00000B7, 277, 270)}
_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_NOTIFY = 0x7FC00000
_NO_NEW_PRIVS = 38
_SET_FILTER = 1
_NEW_LISTENER = 8
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_REQUEST = struct.Struct("=QII16x6Q")
_RESPONSE = struct.Struct("=QqiI")
_PIECE = struct.Struct("=QQ")
_CAP_SYS_PTRACE = 19
MAX_READ_BYTES = 64 << 20
ANSWER_SECONDS = 1
# Each read then takes some 30 microseconds of ours.
SAMPLES = 100
_ONE = ctypes.c_ulong(1)
_NONE = ctypes.c_ulong(0)
_libc = ctypes.CDLL(None, use_errno=True)


def is_needed() -> bool:
    may_attach = kernel.own_capabilities() >> _CAP_SYS_PTRACE & 1
    return kernel.read_or_empty("/proc/sys/kernel/yama/ptrace_scope").strip() == "1" and not may_attach


def hand_over(channel: socket.socket) -> Access:
    """In the watcher. It holds for this thread, and for the threads and processes that it starts from now on."""
    architecture, seccomp, read = _MACHINES.get(os.uname().machine, (0, -1, -1))
    program = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 0, 3, architecture), (_LOAD, 0, 0, 0), (_JUMP_IF_EQUAL, 0, 1, read)]
    program += [(_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    _libc.prctl(_NO_NEW_PRIVS, 1, 0, 0, 0)
    listener = _libc.syscall(
        seccomp, _SET_FILTER, _NEW_LISTENER, struct.pack("HP", len(program), ctypes.addressof(code))
    )
    samples = DIRECT.profile_samples
    if listener >= 0:  # from Linux 5.0
        socket.send_fds(channel, [b"listener"], [listener])
        os.close(listener)
        samples = SAMPLES
    turn = threading.Lock()
    channel.settimeout(ANSWER_SECONDS)

    def read_through(path: str) -> str:
        with turn, contextlib.suppress(OSError):
            channel.send(path.encode())
            while (answer := channel.recv(4096).decode().partition("\n"))[0] not in (path, ""):
                pass  # to an earlier question, which timed out
            return answer[2]
        return ""

    return Access(read_through, samples)


def serve(channel: socket.socket) -> None:
    """In the ancestor, until the watcher ends."""
    with contextlib.suppress(OSError):
        while (message := socket.recv_fds(channel, 4096, 1, socket.MSG_CMSG_CLOEXEC))[0]:
            for listener in message[1]:
                os.set_inheritable(listener, False)
                threading.Thread(target=_copy_memory, args=(listener,), daemon=True).start()
            if not message[1]:
                channel.send(message[0] + b"\n" + kernel.read_or_empty(message[0].decode()).encode())


def _copy_memory(listener: int) -> None:
    while True:
        try:
            fcntl.ioctl(listener, _RECEIVE, request := bytearray(_REQUEST.size))
        except (FileNotFoundError, InterruptedError):  # the reader has gone meanwhile, or the watcher has
            threading.Event().wait(0.05)
            continue
        key, reader, _, target, local, locals_count, remote, remotes_count, _ = _REQUEST.unpack(request)
        try:
            if (locals_count, remotes_count) != (1, 1):
                raise OSError(errno.EINVAL, "py-spy reads one piece at a time")
            (into, room), (start, length) = (_PIECE.unpack(_read(reader, at, _PIECE.size)) for at in (local, remote))
            data = _read(target, start, min(room, length, MAX_READ_BYTES))
            result = _transfer(_libc.process_vm_writev, reader, ctypes.create_string_buffer(data, len(data)), into), 0
        except OSError as error:
            result = 0, -(error.errno or errno.EFAULT)
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(key, *result, 0))


def _read(pid: int, address: int, length: int) -> bytes:
    buffer = ctypes.create_string_buffer(length)
    count = _transfer(_libc.process_vm_readv, pid, buffer, address)
    return buffer.raw[:count]


def _transfer(call: Callable[..., int], pid: int, buffer: ctypes.Array[ctypes.c_char], address: int) -> int:
    ours, theirs = (_PIECE.pack(at, len(buffer)) for at in (ctypes.addressof(buffer), address))
    if (count := call(pid, ours, _ONE, theirs, _ONE, _NONE)) < 0:
        raise OSError(ctypes.get_errno(), "")
    return count
