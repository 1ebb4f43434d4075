"""Watches a process that is not ours, and the jobs below it, until it ends. It only reads."""

import time
from dataclasses import replace

from tfwatchd.core.frame import Exit, JobReading
from tfwatchd.core.frame.missing import UNREAD
from tfwatchd.daemon.journal import Journal
from tfwatchd.daemon.settings import Settings
from tfwatchd.daemon.watch import Watch
from tfwatchd.formats.endings.crash_reason import Crash
from tfwatchd.sources.linux.processes import is_alive
from tfwatchd.wrapper import guest
from tfwatchd.wrapper.guest import LAST_LOOKS, Command, Guest

POLL_SECONDS = 0.2


class Waiter:
    def __init__(self, job: JobReading, settings: Settings) -> None:
        settings = guest.set_up(replace(settings, below=job.pid))
        # A daemon or an `exec` may have seen all of the job, and we see only the rest.
        journal = Journal(settings, "", is_guest=True, stores_accounts=False)
        self._watch = Watch(settings, journal, lambda: None, awaited=[job])
        command = Command(job.pid, job.key, job.shown_name, job.owner.user)
        self.guest = Guest(self._watch, command, job.started_wall_time)
        self._job = job
        self._ended: tuple[Exit, Crash] | None = None

    def until(self, deadline: float) -> bool:
        """Whether it has ended by that monotonic time."""
        while is_alive(self._job) or self._job.key in self._watch.state.jobs:  # its other ranks may take a while
            if time.monotonic() >= deadline:
                return False
            due = min(deadline, time.monotonic() + self._watch.settings.interval)
            self._tick()
            time.sleep(POLL_SECONDS)
            while time.monotonic() < due and is_alive(self._job):
                time.sleep(POLL_SECONDS)
        for _ in range(LAST_LOOKS):
            self._tick()
        self.guest.end(*self._ended or (Exit(self._job.key, UNREAD), Crash(None, "")))
        return True

    def _tick(self) -> None:
        snapshot = self.guest.tick()
        for ended in snapshot.frame.exits if snapshot else ():
            if ended.job_key == self._job.key:
                self._ended = ended, self._watch.sampler.crashes[ended.pid]
