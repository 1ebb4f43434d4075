"""The job's parent. It passes output, signals and the exit status through, and outlives a watcher that fails.

It and the watcher exchange short messages. It says "ended" with the job's status. The watcher asks it to "stop" the
job, to "clear" what a dead one left behind, to "start" it again, or to "exit".
"""

import contextlib
import ctypes
import json
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from signal import Signals
from typing import Any

from tfwatchd.core.errors import Failed
from tfwatchd.core.text import OWN_LINE
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.jobs import identities, wrappers
from tfwatchd.sources.linux import kernel, processes
from tfwatchd.sources.linux.processes import Family
from tfwatchd.wrapper import ancestor, relay, signals
from tfwatchd.wrapper.signals import Witness

TERM_SECONDS, KILL_SECONDS = 10, 60
# For the watcher's next word once the job has ended.
ANSWER_SECONDS = 30
_SET_CHILD_SUBREAPER = 36


class Parent:
    def __init__(self, command: Sequence[str], settings: Settings, restarts: int) -> None:
        self._command = command
        self._pid: int | None = None
        self._status, self._was_asked, self._deadline = 0, False, math.inf
        self._stop_note: int | None = None
        self._handled = [each for each in signals.PASSED_ON if signal.getsignal(each) is not signal.SIG_IGN]
        for number in self._handled:
            signal.signal(number, signals.do_nothing)
        name = identities.name_of(command, os.path.basename(command[0]), kernel.link("/proc/self/cwd"))
        self._channel, self._watcher = _start_watcher(replace(settings, below=os.getpid()), restarts, name)
        self._woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in (Signals.SIGCHLD, Signals.SIGWINCH, Signals.SIGCONT):
            signal.signal(number, signals.do_nothing)
        wrappers.take_the_name()
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that no process of the job escapes
        self._receivers = [wrappers.announce(wrappers.RECEIVER, each.mark) for each in settings.receivers]
        self._witness, self._relays = Witness(), relay.for_our_output()

    def run(self) -> int:
        for each in self._relays:
            each.start()
        self._start()
        while self._pid or (self._channel and time.monotonic() < self._deadline):
            sources = [self._woken, self._channel.fileno()] if self._channel else [self._woken]
            ready = select.select(sources, [], [], None if self._pid else 1)[0]
            for number in os.read(self._woken, 256) if self._woken in ready else ():
                self._on_signal(number)
            if self._channel and self._channel.fileno() in ready:
                self._obey()
            self._reap()
        if self._channel:
            os.kill(self._watcher, Signals.SIGKILL)
        return signals.end_as(self._status)

    def _start(self) -> None:
        with open("/proc/self/environ", "rb") as given:  # Python may have added a locale to its own
            environment = dict(each.split(b"=", 1) for each in given.read().split(b"\0") if b"=" in each[1:])
        inlets = {fd: each.inlet for each in self._relays for fd in each.targets}
        try:
            job = subprocess.Popen(
                self._command, stdout=inlets.get(1), stderr=inlets.get(2), env=environment, close_fds=False, cwd="."
            )  # with a cwd it does not use posix_spawn, which would leave two of glibc's signals ignored
            self._pid, job.returncode = job.pid, 0  # it is reaped with the orphans
        except OSError as error:
            failure = Failed(f"cannot run {self._command[0]}: {error.strerror}")
            failure.exit_status = 127 if isinstance(error, FileNotFoundError) else 126
            raise failure from None

    def _on_signal(self, number: int) -> None:
        if number in (Signals.SIGWINCH, Signals.SIGCONT):
            resized = [each.resize() for each in self._relays if each.is_terminal]
            for pid in self._processes() if any(resized) else ():  # they may have asked before we had passed it on
                _send(pid, Signals.SIGWINCH)
        elif number in self._handled:
            if number in signals.STOPPING:
                self._deadline = self._deadline if self._pid or not self._was_asked else 0
                self._was_asked = True
                self._note_a_stop()
            if self._witness.has_seen(number):
                self._witness.close()
                self._witness = Witness()
            elif self._pid:
                _send(self._pid, number)

    def _note_a_stop(self) -> None:
        before, self._stop_note = self._stop_note, wrappers.announce(wrappers.STOPPED, str(int(time.time())))
        if before is not None:
            os.close(before)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] == self._pid:
                    self._pid, self._status = None, found[1]
                    for each in self._relays:
                        each.drain()
                    self._say(ended=self._status, outputs=[each.copy_path for each in self._relays])

    def _say(self, **message: object) -> None:
        self._deadline = time.monotonic() + ANSWER_SECONDS
        with contextlib.suppress(OSError):
            if self._channel:
                self._channel.send(json.dumps(message | {"was_asked": self._was_asked}).encode())

    def _obey(self) -> None:
        assert self._channel
        try:
            order: dict[str, Any] = json.loads(self._channel.recv(4096))
        except (OSError, ValueError):
            order = {"exit": None}
            with contextlib.suppress(OSError):
                os.write(2, f"\n{OWN_LINE}its watcher has failed. The job goes on without it.\n".encode())
        self._deadline = time.monotonic() + ANSWER_SECONDS
        if "exit" in order:
            self._channel, self._status = None, self._status if order["exit"] is None else order["exit"] << 8
            for fd in self._receivers:  # a daemon then sends the alerts
                os.close(fd)
        elif "stop" in order or "clear" in order:
            if "stop" in order:
                self._note_a_stop()
            self._say(survivors=self._end_all())
        elif "start" in order:
            if not self._was_asked:
                self._start()
            self._say(started=self._pid)

    def _processes(self) -> list[int]:
        family = Family()
        ours = {self._watcher, self._witness.process.pid, *family.descendants(self._watcher)}
        stats = map(processes.read_stat, set(family.descendants(os.getpid())) - ours)
        return [stat.pid for stat in stats if stat and not stat.ended]

    def _end_all(self) -> list[int]:
        """Returns those that even SIGKILL does not end."""
        began = time.monotonic()
        for pid in self._processes():
            _send(pid, Signals.SIGTERM)
            _send(pid, Signals.SIGCONT)
        while (left := self._processes()) and (waited := time.monotonic() - began) < TERM_SECONDS + KILL_SECONDS:
            for pid in left if waited >= TERM_SECONDS else ():
                _send(pid, Signals.SIGKILL)
            time.sleep(0.1)
        self._reap()
        return left


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _start_watcher(settings: Settings, restarts: int, name: str) -> tuple[socket.socket | None, int]:
    (ours, theirs), (reads, asks) = (socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in range(2))
    if pid := os.fork():
        theirs.close()
        asks.close()
        threading.Thread(target=ancestor.serve, args=(reads,), daemon=True).start()
        return ours, pid
    try:
        ours.close()
        reads.close()
        for fd in (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
        from tfwatchd.wrapper.watcher import Watcher  # the job does not wait for this

        Watcher(settings, restarts, name, theirs, asks).run()
    except Failed as failure:
        print(f"{OWN_LINE}{failure}", file=sys.stderr)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)
