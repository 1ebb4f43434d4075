"""What a process's main thread is waiting for, beyond its being asleep."""

import contextlib
import os
import re
import signal
import termios
from collections.abc import Callable

from tfwatchd.core.frame import MainWait
from tfwatchd.sources.linux import kernel, owners
from tfwatchd.sources.linux.access import Access
from tfwatchd.sources.linux.guarded import Attempts
from tfwatchd.sources.linux.processes import READ, SELECTS, Stat

_NETWORK_CHANNEL = re.compile(r"epoll|ep_poll|accept|sk_wait|skb_wait|wait_woken|unix_stream")
_attempts = Attempts()


def awaited(stat: Stat, access: Access) -> MainWait:
    channel = kernel.read_or_empty(f"/proc/{stat.pid}/wchan") if stat.state == "S" else ""
    if "futex" in channel:
        return MainWait.LOCK
    is_on_terminal = channel and kernel.link(f"/proc/{stat.pid}/fd/0").startswith(("/dev/pts/", "/dev/tty"))
    if is_on_terminal and _reads_its_terminal(stat, channel, access):
        return MainWait.TERMINAL
    return MainWait.NETWORK if _NETWORK_CHANNEL.search(channel) else MainWait.OTHER


def _reads_its_terminal(stat: Stat, channel: str, access: Access) -> bool:
    # This needs the right to attach, which Yama keeps from an ordinary user. A socket's read has the same channel.
    call = access.system_call(f"/proc/{stat.pid}")
    if len(call) > 1 and READ:
        if call[:2] == [READ, "0x0"] or (call[0] in SELECTS and call[1] == "0x1"):
            return True
    elif re.search("tty_read|wait_woken", channel):
        return _ask_its_terminal(stat, _has_a_reader)
    is_polling = bool(re.search("poll|select", channel))
    return stat.in_foreground and is_polling and _ask_its_terminal(stat, _is_editing_a_line)


def _ask_its_terminal(stat: Stat, question: Callable[[int], bool]) -> bool:
    def ask() -> bool:
        with contextlib.suppress(OSError, termios.error), contextlib.ExitStack() as closing:
            fd = os.open(f"/proc/{stat.pid}/fd/0", os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            closing.callback(os.close, fd)
            return os.isatty(fd) and question(fd)
        return False

    # In a container, any file can have a terminal's name.
    return bool(_attempts.run(stat.key, owners.of_process(stat.pid), ask))


def _has_a_reader(fd: int) -> bool:
    """A terminal serves one read at a time. A read of no bytes takes no key from it, and fails if another waits."""
    # If it is our own terminal and we are in the background, the read then fails too instead of stopping us.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
    try:
        os.read(fd, 0)
    except OSError:
        return True
    return False


def _is_editing_a_line(fd: int) -> bool:
    """readline and prompt_toolkit turn the terminal's own editing off for as long as they wait."""
    return not termios.tcgetattr(fd)[3] & termios.ICANON


def is_outside_its_event_loop(stat: Stat) -> bool:
    """Between its cells, a Jupyter kernel sleeps in epoll. Where the kernel does not say, that is assumed."""
    channel = kernel.read_or_empty(f"/proc/{stat.pid}/wchan")
    return stat.state != "S" or not re.search("^0?$|epoll|ep_poll", channel)
