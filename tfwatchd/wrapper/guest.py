"""What `exec` and `wait` share: the daemon's rules and receivers for one command, with no port."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfwatchd import bugs
from tfwatchd.core.accounts import ends
from tfwatchd.core.accounts.account import Account, Outcome, Share
from tfwatchd.core.accounts.ends import End
from tfwatchd.core.frame import Exit, FailedCommand, Frame
from tfwatchd.core.frame.missing import known
from tfwatchd.core.incidents import Alert, Incident, Resolution
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.daemon import details, logs, memory, privacy
from tfwatchd.daemon.settings import Settings
from tfwatchd.daemon.watch import Watch
from tfwatchd.formats.endings import last_steps
from tfwatchd.formats.endings.crash_reason import Crash
from tfwatchd.notify.kinds import KINDS
from tfwatchd.sources.linux import kernel
from tfwatchd.views import incidents, terminal
from tfwatchd.wrapper import sights

log = logging.getLogger(__name__)

# A job's end takes the tracker up to three looks.
LAST_LOOKS = 4
LOOK_SECONDS = 0.05
# As timeout(1) has it.
TIMEOUT_STATUS = 124


def say(*lines: str) -> None:
    log.warning("%s", lines[0], extra={"lines": lines})


def set_up(settings: Settings) -> Settings:
    """Prepares this process, and returns the settings to watch with."""
    logs.set_up("debug" if settings.log_level == "debug" else "warning", in_a_job=True)
    memory.keep_small()
    receivers = tuple(
        replace(receiver, accounts=KINDS[receiver.kind].is_for_people) if receiver.accounts is None else receiver
        for receiver in settings.receivers
    )
    return replace(settings, logdirs=(), discover=True, gpu_jobs=True, heartbeat="", receivers=receivers)


class Command(NamedTuple):
    """The process whose descendants are watched."""

    pid: int
    key: str
    name: str
    user: str


def _by_its_steps(ended: Exit, texts: Sequence[Sequence[str]]) -> End | None:
    """Of a job that was over before it was found."""
    for counter, losses in filter(None, map(last_steps.reached, texts)):
        end = ends.of_exit(replace(ended, made_last_step=last_steps.is_complete(counter)))
        end = end._replace(step=counter.step, total_steps=counter.total_steps)
        for step, loss in losses:
            if math.isfinite(loss):
                end = end._replace(loss=loss, not_finite_step=None)
            elif end.not_finite_step is None:
                end = end._replace(loss=None, not_finite_step=step)
        return ends.unless_diverged(end)
    return None


class Guest:
    def __init__(
        self, watch: Watch, command: Command, began: float, amend: Callable[[Frame], Frame] = lambda frame: frame
    ) -> None:
        self.watch = watch
        self._command = command
        self._amend = amend
        self._failures: tuple[FailedCommand, ...] = ()  # for the next frame
        self.begin(began)
        sights.serve(watch)

    def begin(self, wall_time: float) -> None:
        """An attempt."""
        self.began = wall_time
        self.death: Incident | None = None
        self.outcome: Outcome | None = None  # of the job that ended last, or of the command
        self.detail = ""  # its error and its log

    def tick(self) -> Snapshot | None:
        with bugs.contained("the watcher"):
            failures = self._failures
            self._failures = ()
            tick = self.watch.tick(lambda frame: replace(self._amend(frame), failed_commands=failures))
            for incident in tick.transitions:
                alert = incidents.document(incident, tick.details.get(incident.id, ""))
                if incident.status == "firing":
                    say(*terminal.alert_lines(alert["alert"], alert))
                elif incident.resolution is Resolution.RECOVERED:
                    say(f"{alert['alert']} is over.")
            for key, end in tick.snapshot.ends.items():
                self.outcome = end.outcome
                self.detail = tick.details.get(key, "")
            self.death = next(filter(self._is_this_attempts_death, tick.snapshot.incidents), None)
            return tick.snapshot
        return None

    def end(self, ended: Exit, crash: Crash, texts: Sequence[Sequence[str]] = ()) -> None:
        """Says of the command what no job's end has said. It may have failed before it trained, or afterwards."""
        command = self._command
        end = ends.of_exit(ended)
        is_news = self.outcome is Outcome.FINISHED and end.outcome in (Outcome.DIED, Outcome.STOPPED)
        now = time.time()
        if self.outcome is None:
            end = _by_its_steps(ended, texts) or end
        if self.outcome is None or is_news:
            self.outcome = end.outcome
            self.detail = details.of_an_end(ended, end, crash, self.watch.settings)
            key = f"{kernel.boot_id()[:8]}-{command.key}-{self.began:.2f}"
            account = Account(key, command.name, "", command.user, command.pid, self.began, now, now, **end._asdict())
            account = replace(account, seconds_by_share={Share.UNKNOWN.value: round(now - self.began, 1)})
            self.watch.journal.add_account(account, privacy.for_sending(self.detail, command.user, self.watch.settings))
        status = known(ended.wait_status)
        if status and end.outcome is Outcome.DIED and self.death is None:
            self.watch.crashes[None] = crash
            self._failures = (FailedCommand(*command, status, ended.reason, now - self.began),)
            self.tick()

    def _is_this_attempts_death(self, incident: Incident) -> bool:
        """One that is in doubt does not count, since the command's status may yet tell."""
        finding = incident.finding
        if finding.alert is not Alert.DIED or not finding.is_certain:
            return False
        return self.watch.state.deaths[finding.subject].wall_time >= self.began
