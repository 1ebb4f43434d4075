"""One tick: a frame from the sources, through the rules, to the journal. The daemon and `exec` share it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tfwatchd import bugs
from tfwatchd.core import containment
from tfwatchd.core.frame import Frame, JobReading
from tfwatchd.daemon import details, digests
from tfwatchd.daemon.journal import Journal, Tick
from tfwatchd.daemon.settings import Settings
from tfwatchd.formats.endings.crash_reason import Crash
from tfwatchd.notify.receiver import Receiver
from tfwatchd.sources.linux.access import DIRECT, Access
from tfwatchd.sources.sampler import NO_SNAPSHOT, Sampler


class Watch:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        wake: Callable[[], None],
        access: Access = DIRECT,
        awaited: Sequence[JobReading] = (),
    ) -> None:
        """The frames tell how the `awaited` processes end, even if they are no jobs."""
        self.settings = settings
        self.journal = journal
        self.state = journal.state
        self.snapshot = NO_SNAPSHOT
        self.crashes: dict[int | None, Crash] = {}  # that no job had; under None, since their findings have no pid
        self.sampler = Sampler(settings, wake, [*awaited, *(job.reading for job in self.state.jobs.values())], access)

    def tick(self, amend: Callable[[Frame], Frame] = lambda frame: frame) -> Tick:
        before = self.state
        frame = digests.keyed(amend(self.sampler.sample(self.snapshot)), self.journal.writer.digest_key)
        exits = (
            replace(ended, asked_to_stop=True) if self.journal.has_ended(ended) else ended for ended in frame.exits
        )
        frame = replace(frame, exits=tuple(exits))
        self.state, self.snapshot, transitions = containment.step(before, frame, self.settings.thresholds)
        if self.snapshot.exception:
            bugs.note("the rules", self.snapshot.exception)
        new_details = details.of(
            transitions, self.sampler.words, {**self.crashes, **self.sampler.crashes}, self.settings
        )
        new_details |= details.of_ends(self.snapshot, self.sampler.crashes, self.settings)
        tick = Tick(before, self.state, self.snapshot, transitions, self.settings, new_details)
        self.journal.add(tick)
        return tick

    def close(self) -> list[Receiver]:
        """Returns the receivers that are owed nothing."""
        self.sampler.close()
        return self.journal.close()
