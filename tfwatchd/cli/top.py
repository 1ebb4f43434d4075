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

from rich.console import Group
from rich.control import Control
from rich.screen import Screen

from tfwatchd.cli import hosts, own_jobs
from tfwatchd.cli.client import NoDaemon, fetch, if_there_is_a_daemon
from tfwatchd.cli.output import PlainConsole
from tfwatchd.cli.top_hosts import Hosts
from tfwatchd.core import containment
from tfwatchd.core.accounts.ledger import Ledger
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.snapshot import Outputs
from tfwatchd.core.state import State
from tfwatchd.daemon import details, settings
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.sampler import NO_SNAPSHOT, Sampler
from tfwatchd.views import screen
from tfwatchd.views.history import History
from tfwatchd.views.screen import Seen
from tfwatchd.views.text import Styled, clock
from tfwatchd.wrapper import sights
from tfwatchd.wrapper.sights import Sight

REDRAW_SECONDS = 0.5  # with --host, whose answers come at any time
# Terminals differ in what Home and End send.
_MOVES = {"k": -1, "A": -1, "j": 1, "B": 1, "5~": -10, "6~": 10}
_MOVES |= dict.fromkeys(("g", "H", "1~", "7~"), -(10**6)) | dict.fromkeys(("G", "F", "4~", "8~"), 10**6)
_KEY = re.compile(r"\x1b[\[O]([\d;]*[A-Z~])|(.)", re.DOTALL)


class _Remote:
    def __init__(self, loaded: Settings) -> None:
        self._settings = loaded
        self.note = Styled("", "")
        self.seen = Seen(fetch(loaded), {}, {})

    def refresh(self) -> None:
        try:
            rates = fetch(self._settings, f"/api/v1/history?points={screen.SPARK_CELLS}")["steps_per_second"]
            self.seen = self.seen._replace(status=fetch(self._settings), rates=rates)
            self.note = Styled(f"From the daemon on {self._settings.listen}.", "dim")
        except Failed as failure:
            since = clock(self.seen.status["time"], "%H:%M:%S %Z")
            why = "The daemon does not answer" if isinstance(failure, NoDaemon) else f"Not updated: {failure}"
            self.note = Styled(f"Data from {since}. {why}.", "critical")

    def choose(self, key: str) -> None:
        if self.note.style != "critical":
            with contextlib.suppress(Failed):
                path = f"/api/v1/history?{urlencode({'key': key, 'points': 300})}"
                self.seen = self.seen._replace(history=fetch(self._settings, path))


class _Local:
    note = Styled("Running without a daemon: only exec and wait send or store alerts.", "dim")

    def __init__(self, loaded: Settings, stack: contextlib.ExitStack) -> None:
        self._settings = loaded
        self._state = State()
        self._history = History()
        self._ledger = Ledger()
        self._sampler = Sampler(loaded)
        self._snapshot = NO_SNAPSHOT
        self._places: dict[str, str] = {}
        stack.callback(self._sampler.close)
        self.refresh()

    def refresh(self) -> None:
        frame = self._sampler.sample(self._snapshot)
        self._state, snapshot, transitions = containment.step(self._state, frame, self._settings.thresholds)
        places = self._places | details.of(transitions, self._sampler.words, self._sampler.crashes, self._settings)
        self._snapshot = snapshot
        self._places = {incident.id: places.get(incident.id, "") for incident in snapshot.incidents}
        self._ledger.add(snapshot, 3 * self._settings.interval + 5)
        outputs = Outputs(
            logdirs=self._settings.logdirs,
            missing_logdirs=self._sampler.missing_logdirs,
            discovers=self._settings.discover,
            ended=self._ledger.lately_ended(frame.wall_time),
        )
        seen = [Sight(snapshot, outputs, self._places)]
        if self._settings.discover:
            # A job's own watcher has seen more of it, and so comes first.
            seen = [*sights.ask_all(), *own_jobs.lately_ended(self._settings), *seen]
        self._history.add(own_jobs.snapshot_of(seen))
        document = own_jobs.status_of(seen, outputs)
        self.seen = Seen(document, self._history.rates(screen.SPARK_CELLS), {})

    def choose(self, key: str) -> None:
        self.seen = self.seen._replace(history=self._history.of(key))


def main(options: Namespace) -> None:
    console = PlainConsole(sys.stdout)
    if not (sys.stdin.isatty() and console.is_terminal) or console.is_dumb_terminal:
        raise BadSettings("top needs a terminal; tfwatchd status prints the same once")
    loaded = settings.of_command(options, secrets=settings.CREDENTIALS)
    if options.host:
        several = Hosts(hosts.of_command(options))
        with _terminal() as woken:
            _show(console, several, min(loaded.interval, REDRAW_SECONDS), woken)
        return
    with contextlib.ExitStack() as stack:
        _show(console, _source(options, loaded, stack), loaded.interval, stack.enter_context(_terminal()))


def _source(options: Namespace, loaded: Settings, stack: contextlib.ExitStack) -> _Remote | _Local:
    if options.logdirs:
        settings.check_logdirs(loaded.logdirs)
    else:
        with if_there_is_a_daemon(options):
            return _Remote(loaded)
    return _Local(loaded, stack)


@contextlib.contextmanager
def _terminal() -> Iterator[int]:
    """Yields a descriptor that a signal makes readable."""
    saved = termios.tcgetattr(0)
    woken, waker = os.pipe2(os.O_NONBLOCK)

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


def _show(console: PlainConsole, source: _Remote | _Local | Hosts, seconds: float, woken: int) -> None:
    picked = ""
    due = 0.0
    while True:
        if time.monotonic() >= due:
            due = time.monotonic() + seconds
            source.refresh()
        names = [row["key"] for row in source.seen.status["rows"]] or [""]
        position = names.index(picked) if picked in names else 0  # the worst, until one is picked
        source.choose(names[position])
        console.size = os.get_terminal_size()  # rich would rather believe COLUMNS and LINES
        console.print(Group(Control.home(), Screen(screen.draw(console, source.seen, position, source.note))), end="")
        for key in _keys(woken, max(0, due - time.monotonic())):
            if key == "q":
                return
            if key in _MOVES:
                position = max(0, min(len(names) - 1, position + _MOVES[key]))
                picked = names[position]


def _keys(woken: int, seconds: float) -> list[str]:
    """Waits for a key or a signal, for that long at most."""
    ready, _, _ = select.select([0, woken], [], [], seconds)
    if woken in ready:
        os.read(woken, 1024)
    if 0 not in ready:
        return []
    typed = os.read(0, 1024).decode(errors="replace") or "q"  # nothing is read from a terminal that was hung up
    return list(map("".join, _KEY.findall(typed)))
