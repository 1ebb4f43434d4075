"""What a process's main thread is waiting for, beyond its being asleep."""

import os
import termios

from tfwatchd.core.frame import Awaited
from tfwatchd.sources.linux import kernel, owners
from tfwatchd.sources.linux.guarded import Attempts
from tfwatchd.sources.linux.processes import READ, SELECTS, Stat, system_call

_NETWORK_CHANNELS = ("epoll", "ep_poll", "accept", "sk_wait", "skb_wait", "wait_woken", "unix_stream")
_attempts = Attempts()


def awaited(stat: Stat) -> Awaited:
    channel = kernel.read_or_empty(f"/proc/{stat.pid}/wchan") if stat.state == "S" else ""
    if "futex" in channel:
        return Awaited.LOCK
    if channel and kernel.link(f"/proc/{stat.pid}/fd/0").startswith(("/dev/pts/", "/dev/tty")):  # noqa: SIM102
        if _reads_its_terminal(stat, channel):
            return Awaited.TERMINAL
    return Awaited.NETWORK if any(part in channel for part in _NETWORK_CHANNELS) else Awaited.OTHER


def _reads_its_terminal(stat: Stat, channel: str) -> bool:
    # This needs the right to attach, which Yama keeps from an ordinary user. A socket's read has the same channel.
    call = system_call(f"/proc/{stat.pid}")
    if len(call) > 1 and READ:
        if call[:2] == [READ, "0x0"] or (call[0] in SELECTS and call[1] == "0x1"):
            return True
    elif "tty_read" in channel or "wait_woken" in channel:
        return True
    if not (stat.in_foreground and ("poll" in channel or "select" in channel)):
        return False
    # In a container, any file can have a terminal's name.
    return bool(_attempts.run(stat.key, owners.of_process(stat.pid), lambda: _is_editing_a_line(stat.pid)))


def _is_editing_a_line(pid: int) -> bool:
    """readline and prompt_toolkit turn the terminal's own editing off for as long as they wait."""
    try:
        fd = os.open(f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        return not termios.tcgetattr(fd)[3] & termios.ICANON
    except termios.error:
        return False
    finally:
        os.close(fd)
