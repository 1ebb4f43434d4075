"""`tfwatchd top`: what the daemon sees, live. With no daemon it watches by itself."""

import contextlib
import os
import re
import select
import signal
import sys
import termios
import time
import tty
from argparse import Namespace
from collections.abc import Iterator
from urllib.parse import urlencode

from tfwatchd.cli.status import NoDaemon, fetch
from tfwatchd.core import containment, engine
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.snapshot import Outputs, Snapshot
from tfwatchd.daemon import details, settings
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.sampler import Sampler
from tfwatchd.views import cells, screen, status
from tfwatchd.views.history import History
from tfwatchd.views.screen import Seen

# Terminals differ in what Home and End send.
_MOVES = {"k": -1, "A": -1, "j": 1, "B": 1, "5~": -10, "6~": 10}
_MOVES |= dict.fromkeys(("g", "H", "1~", "7~"), -(10**6)) | dict.fromkeys(("G", "F", "4~", "8~"), 10**6)
_KEY = re.compile(r"\x1b[\[O]([\d;]*[A-Z~])|(.)", re.DOTALL)


class _Remote:
    def __init__(self, loaded: Settings) -> None:
        self._settings, self.note = loaded, (f"From the daemon on {loaded.listen}.", "over")
        self.seen = Seen(fetch(loaded), {}, {})

    def refresh(self) -> None:
        try:
            rates = fetch(self._settings, f"/api/v1/history?points={screen.SPARK_CELLS}")["steps_per_second"]
            self.seen = self.seen._replace(status=fetch(self._settings), rates=rates)
            self.note = (f"From the daemon on {self._settings.listen}.", "over")
        except Failed as failure:
            since = time.strftime("%H:%M:%S %Z", time.localtime(self.seen.status["time"]))
            why = "The daemon does not answer" if isinstance(failure, NoDaemon) else f"Not updated: {failure}"
            self.note = (f"Data from {since}. {why}.", "critical")

    def choose(self, key: str) -> None:
        if self.note[1] != "critical":
            with contextlib.suppress(Failed):
                path = f"/api/v1/history?{urlencode({'key': key, 'points': 300})}"
                self.seen = self.seen._replace(history=fetch(self._settings, path))


class _Local:
    note = ("Running without a daemon: no alert is sent or stored.", "over")

    def __init__(self, loaded: Settings, stack: contextlib.ExitStack) -> None:
        self._settings, self._state, self._history = loaded, engine.State(), History()
        self._sampler = Sampler(loaded)
        self._snapshot: Snapshot | None = None
        self._places: dict[str, str] = {}
        stack.callback(self._sampler.close)
        self.refresh()

    def refresh(self) -> None:
        frame = self._sampler.sample(self._snapshot)
        self._state, snapshot, transitions = containment.step(self._state, frame, self._settings.thresholds)
        places = self._places | details.of(transitions, self._sampler.words, self._sampler.crashes, self._settings)
        self._snapshot, self._places = snapshot, {each.id: places.get(each.id, "") for each in snapshot.incidents}
        self._history.add(snapshot)
        logdirs, missing = self._settings.logdirs, self._sampler.missing_logdirs
        outputs = Outputs(logdirs=logdirs, missing_logdirs=missing, discovers=self._settings.discover)
        document = status.document(snapshot, (), outputs, self._places)
        self.seen = Seen(document, self._history.rates(screen.SPARK_CELLS), {})

    def choose(self, key: str) -> None:
        self.seen = self.seen._replace(history=self._history.of(key))


def main(options: Namespace) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise BadSettings("top needs a terminal; tfwatchd status prints the same once")
    loaded = settings.load(options.config, os.environ, vars(options), secrets=settings.CREDENTIALS)
    settings.check_logdirs(loaded.logdirs if options.logdirs else ())
    with contextlib.ExitStack() as stack:
        try:
            source: _Remote | _Local = _Local(loaded, stack) if options.logdirs else _Remote(loaded)
        except NoDaemon:
            if options.listen:
                raise
            source = _Local(loaded, stack)
        _show(source, loaded.interval, stack.enter_context(_terminal()))


@contextlib.contextmanager
def _terminal() -> Iterator[int]:
    """Yields a descriptor that a signal makes readable."""
    saved, (woken, waker) = termios.tcgetattr(0), os.pipe2(os.O_NONBLOCK)

    def enter(*_: object) -> None:
        tty.setcbreak(0)
        print("\x1b[?1049h\x1b[?25l\x1b[?7l", end="", flush=True)  # another screen, no cursor, no wrapping

    def leave() -> None:
        with contextlib.suppress(OSError, termios.error):  # it may have been hung up
            print("\x1b[?7h\x1b[?25h\x1b[?1049l", end="", flush=True)
            termios.tcsetattr(0, termios.TCSADRAIN, saved)

    def suspend(*_: object) -> None:
        leave()
        os.kill(os.getpid(), signal.SIGSTOP)
        enter()

    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGWINCH, lambda *_: None)
    signal.signal(signal.SIGTSTP, suspend)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    enter()
    try:
        yield woken
    finally:
        leave()


def _show(source: _Remote | _Local, seconds: float, woken: int) -> None:
    picked, due, coloured = "", 0.0, cells.wants_colour(sys.stdout)
    while True:
        if time.monotonic() >= due:
            due = time.monotonic() + seconds
            source.refresh()
        keys = [each["key"] for each in source.seen.status["verdicts"]]
        chosen = picked if picked in keys else next(iter(keys), "")  # the worst, until one is picked
        source.choose(chosen)
        lines = screen.draw(source.seen, chosen, source.note, *os.get_terminal_size())
        drawn = ("".join(cells.paint(text, style if coloured else "") for text, style in line) for line in lines)
        print("\x1b[H\x1b[K" + "\r\n\x1b[K".join(drawn) + "\x1b[J", end="", flush=True)
        for fd in select.select([0, woken], [], [], max(0, due - time.monotonic()))[0]:
            if not (typed := os.read(fd, 1024).decode(errors="replace")):
                return
            for key in ("".join(each) for each in _KEY.findall(typed) if fd == 0):
                if key == "q":
                    return
                if key in _MOVES and keys:
                    picked = chosen = keys[max(0, min(len(keys) - 1, keys.index(chosen) + _MOVES[key]))]
