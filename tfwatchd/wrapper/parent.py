"""The job's parent. It passes output, signals and the exit status through, and outlives a watcher that fails.

It and the watcher exchange short messages. It says "ended" with the job's status, and every message lists the signals
that have asked the job to stop. The watcher asks it to "end" the job, to "clear" what a dead one left behind, to
"start" it again, to "forget" a signal, to "look" whether the output is read, or to "exit".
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
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from signal import Signals
from typing import Any

from tfwatchd.core.errors import Failed
from tfwatchd.core.text import OWN_LINE
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.jobs import identities, receipts, wrappers
from tfwatchd.sources.linux import kernel, processes
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.wrapper import ancestor, bystanders, relay, signals
from tfwatchd.wrapper.relay import Relay
from tfwatchd.wrapper.signals import Witness

TERM_SECONDS = 10
KILL_SECONDS = 60
# For the watcher's next word once the job has ended. It may spend 30 s on a receiver that is down.
ANSWER_SECONDS = 45
_SET_CHILD_SUBREAPER = 36


class Parent:
    def __init__(self, command: Sequence[str], settings: Settings, restarts: int) -> None:
        self._command = command
        self._pid: int | None = None
        self._status = 0
        self._deadline = math.inf
        self._stops: dict[int, float] = {}  # when each signal to stop last came
        self._stop_note: int | None = None
        self._is_hurried = False  # nobody wants to wait for the rest of the job's output
        self._handled = [number for number in signals.PASSED_ON if signal.getsignal(number) is not signal.SIG_IGN]
        for number in (*self._handled, Signals.SIGCHLD):
            signal.signal(number, signals.do_nothing)
        wrappers.take_the_name(wrappers.NAME)  # before any fork, so that a daemon takes none of our processes for a job
        outputs = relay.relayed_outputs()  # likewise, so that none of them seems to share a file with us
        bystanders.leave_behind(self._handled)
        self._receipts = {mark: receipts.create(mark) for mark in {receiver.mark for receiver in settings.receivers}}
        name = identities.name_of(command, os.path.basename(command[0]), kernel.link("/proc/self/cwd"))
        self._channel, self._watcher = _start_watcher(
            replace(settings, below=os.getpid()), restarts, name, self._receipts
        )
        self._woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in (Signals.SIGWINCH, Signals.SIGCONT):
            signal.signal(number, signals.do_nothing)
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that no process of the job escapes
        self._witness = Witness()
        self._relays = [Relay(targets) for targets in outputs]
        unrelayed = [f"/proc/{os.getpid()}/fd/{fd}" for fd in (2, 1) if not any(fd in targets for targets in outputs)]
        self._output_paths = [*(output.copy_path for output in self._relays), *unrelayed]

    def run(self) -> int:
        for output in self._relays:
            output.start()
        self._start()
        while self._pid or (self._channel and time.monotonic() < self._deadline):
            sources = [self._woken, self._channel.fileno()] if self._channel else [self._woken]
            ready = select.select(sources, [], [], None if self._pid else 1)[0]
            self._hear_signals()
            if self._channel and self._channel.fileno() in ready:
                self._obey()
            self._reap()
        if self._channel:
            os.kill(self._watcher, Signals.SIGKILL)
        self._finish_output(Relay.close)
        return signals.end_as(self._status)

    def _start(self) -> None:
        with open("/proc/self/environ", "rb") as given:  # Python may have added a locale to its own
            environment = dict(entry.split(b"=", 1) for entry in given.read().split(b"\0") if b"=" in entry[1:])
        environment.setdefault(b"PYTHONUNBUFFERED", b"1")  # else its steps would reach a file or a pipe in blocks
        inlets = {fd: output.inlet for output in self._relays for fd in output.targets}
        try:
            job = subprocess.Popen(
                self._command, stdout=inlets.get(1), stderr=inlets.get(2), env=environment, close_fds=False, cwd="."
            )  # with a cwd it does not use posix_spawn, which would leave two of glibc's signals ignored
        except OSError as error:
            failure = Failed(f"cannot run {self._command[0]}: {error.strerror}")
            failure.exit_status = 127 if isinstance(error, FileNotFoundError) else 126
            raise failure from None
        job.returncode = 0  # it is reaped with the orphans
        self._pid = job.pid
        self._is_hurried = False

    def _hear_signals(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for number in os.read(self._woken, 256):
                self._on_signal(number)

    def _on_signal(self, number: int) -> None:
        if number in (Signals.SIGWINCH, Signals.SIGCONT):
            resized = [output.resize() for output in self._relays if output.is_terminal]
            if any(resized):  # they may have asked before we had passed it on
                _send(self._processes(), Signals.SIGWINCH)
        elif number in self._handled:
            if number in signals.STOPPING:
                self._on_stop(number)
            self._witness.pass_on(number, self._pid)

    def _on_stop(self, number: int) -> None:
        is_second = bool(self._stops)
        self._stops[number] = time.time()
        self._note_a_stop()
        self._say()
        if self._pid is None:
            self._is_hurried = True
            if is_second:
                self._deadline = 0

    def _note_a_stop(self) -> None:
        before = self._stop_note
        self._stop_note = wrappers.announce(wrappers.STOPPED, str(int(time.time())))
        if before is not None:
            os.close(before)

    def _forget(self, number: int, wall_time: float) -> None:
        if self._stops.get(number) == wall_time:
            del self._stops[number]
        if self._stop_note is not None and not self._stops:
            os.close(self._stop_note)
            self._stop_note = None

    def _reap(self) -> None:
        for pid, status in signals.reaped():
            if pid == self._pid:
                self._hear_signals()  # one that reached the whole group may be why it has ended
                self._pid = None
                self._status = status
                self._is_hurried = os.WIFSIGNALED(status)
                self._finish_output(Relay.drain)
                self._say(ended=status)

    def _finish_output(self, finish: Callable[[Relay], None]) -> None:
        """Waits for a slow reader, as the job would have, until a signal would have ended that wait."""
        for output in self._relays:
            thread = threading.Thread(target=finish, args=(output,), daemon=True)
            thread.start()
            thread.join(2 * relay.DRAIN_SECONDS)
            while thread.is_alive() and not self._is_hurried:
                thread.join(0.1)
                self._hear_signals()

    def _say(self, **message: object) -> None:
        if self._deadline:
            self._deadline = time.monotonic() + ANSWER_SECONDS
        with contextlib.suppress(OSError):
            if self._channel:
                text = json.dumps(message | {"stops": list(self._stops.items()), "outputs": self._output_paths})
                self._channel.send(text.encode(), socket.MSG_DONTWAIT)

    def _obey(self) -> None:
        assert self._channel
        try:
            order: dict[str, Any] = json.loads(self._channel.recv(4096))
        except (OSError, ValueError):
            order = {"exit": None}
            with contextlib.suppress(OSError):
                os.write(2, f"\n{OWN_LINE}its watcher has failed. The job goes on without it.\n".encode())
        if "exit" in order:
            self._channel = None
            if order["exit"] is not None:
                self._status = order["exit"] << 8
            for fd in self._receipts.values():  # a daemon then sends the alerts
                os.close(fd)
        elif "end" in order:
            self._note_a_stop()
            self._say(answer=self._end_all())
        elif "clear" in order:
            self._say(answer=self._end_all())
        elif "start" in order:
            if not self._stops:
                self._start()
            self._say(answer=self._pid)
        elif "forget" in order:
            self._forget(*order["forget"])
            self._say(answer=None)
        elif "look" in order:
            self._say(answer=any(output.waits_for_its_reader for output in self._relays))

    def _processes(self) -> list[int]:
        table = ProcessTable()
        ours = {self._watcher, self._witness.process.pid, *table.descendants(self._watcher)}
        stats = map(processes.read_stat, set(table.descendants(os.getpid())) - ours)
        return [stat.pid for stat in stats if stat and not stat.ended]

    def _end_all(self) -> list[int]:
        """Returns those that even SIGKILL does not end."""
        began = time.monotonic()
        pids = self._processes()
        _send(pids, Signals.SIGTERM)
        _send(pids, Signals.SIGCONT)
        while (left := self._processes()) and (waited := time.monotonic() - began) < TERM_SECONDS + KILL_SECONDS:
            if waited >= TERM_SECONDS:
                _send(left, Signals.SIGKILL)
            time.sleep(0.1)
        self._reap()
        self._hear_signals()
        return left


def _send(pids: Sequence[int], number: int) -> None:
    for pid in pids:
        signals.send(pid, number)


def _start_watcher(
    settings: Settings, restarts: int, name: str, receipt_fds: Mapping[str, int]
) -> tuple[socket.socket | None, int]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    reads, asks = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if pid := os.fork():
        theirs.close()
        asks.close()
        threading.Thread(target=ancestor.serve, args=(reads,), daemon=True).start()
        return ours, pid
    try:
        wrappers.take_the_name(wrappers.WATCHER_NAME)
        ours.close()
        reads.close()
        for fd in (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
        from tfwatchd.wrapper.watcher import Watcher  # the job does not wait for this

        Watcher(settings, restarts, name, theirs, asks, receipt_fds).run()
    except Failed as failure:
        print(f"{OWN_LINE}{failure}", file=sys.stderr)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)
