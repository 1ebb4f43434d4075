"""All that the rules may look at for one job."""

import itertools
import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from operator import attrgetter

from tfwatchd.core import tuning
from tfwatchd.core.frame import ChildExit, Exit, Frame, Framework, JobReading, Purpose, Role
from tfwatchd.core.frame.missing import (
    UNREAD,
    Missing,
    Reading,
    at_most,
    known,
    known_or,
)
from tfwatchd.core.frame.stacks import NO_PROFILE, Dump, Profile
from tfwatchd.core.history import activity, exits, probe_state
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.probe_state import Signal
from tfwatchd.core.history.progress import Segment, seconds_of
from tfwatchd.core.history.runs import Run
from tfwatchd.core.judge import check, ranks, wait_chain
from tfwatchd.core.judge.check import Checks
from tfwatchd.core.judge.usage import Usage
from tfwatchd.core.judge.verdict import IDLE, Timeout, Verdict
from tfwatchd.core.judge.wait_chain import Chain
from tfwatchd.core.text import called
from tfwatchd.core.thresholds import Thresholds

LOST_WORKER_SECONDS = 30


def title(job: JobReading, run: str) -> str:
    """What alerts call a job."""
    return run if run and not job.name else called(job.shown_name, run, job.pid)


@dataclass
class Case:
    """A cached figure may depend on `last_verdict` but never on `verdict`, so it is the same whenever it is read."""

    job: Job
    run: Run
    frame: Frame
    thresholds: Thresholds
    silence_seconds: float  # since the last step in any of the job's runs
    last_verdict: Verdict  # the last tick's
    verdict: Verdict  # the same, until `with_verdict` gives this tick's
    kind: Purpose
    beside_a_trainer: bool = False
    exit: Exit | None = None  # if the job has just ended
    rank: Usage | None = None  # if the case is of only one
    checks: Checks = field(default_factory=Checks)

    def with_verdict(self, verdict: Verdict) -> "Case":
        """A copy that keeps the figures which the verdict was reached by."""
        focus = self.focus
        judged = copy(self)
        judged.verdict = verdict
        judged.focus = judged if focus is self else focus.with_verdict(verdict)
        return judged

    @property
    def subject(self) -> str:
        return self.job.reading.key

    @property
    def name(self) -> str:
        return title(self.job.reading, self.run.path)

    @property
    def trains(self) -> bool:
        """Not once it has closed its logs or made its last step, nor if it has none and may not be inspected."""
        return not self.job.has_finished and bool(self.job.open_paths or not self.job.reading.hidden)

    @property
    def holds_a_gpu(self) -> bool:
        return bool(self.job.idle_seconds_by_gpu)

    @property
    def is_idle(self) -> bool:
        return not self.has_just_stepped and self.usage.is_quiet

    @property
    def quiet_seconds(self) -> float:
        """Since its last sample with any work in it."""
        samples = (Usage(self.job.reading, [sample], self.usual) for sample in reversed(self.job.samples))
        return self.verdict.idle_seconds or sum(
            quiet.now.seconds for quiet in takewhile(attrgetter("is_quiet"), samples)
        )

    @property
    def pause(self) -> str:
        """Why its work is known to be no training. Empty if it may be."""
        if not self.trains:
            return "it has finished training"
        declared = self.declared
        if declared and self.frame.wall_time - declared.since_wall_time < declared.allowed_seconds(
            self.thresholds.wait_seconds
        ):
            return f"its probe declared its {declared.name}"
        return "nothing shows that it trains" if self.kind in (Purpose.SERVER, Purpose.OTHER) else ""

    def stall_timeout(self) -> Timeout:
        return Timeout(self.thresholds.stall_seconds, "stall_seconds")

    def longer_timeout(self, factor: float, why: str) -> Timeout:
        return Timeout(factor * self.thresholds.stall_seconds, f"{factor:g} times stall_seconds, since {why}")

    def wait_timeout(self, waits_for: str) -> Timeout:
        return Timeout(self.thresholds.wait_seconds, "wait_seconds", waits_for, f"it may be waiting for {waits_for}")

    def note_the_last_step(self) -> None:
        silence = self.silence_seconds if math.isfinite(self.silence_seconds) else UNREAD
        self.checks.test(check.LAST_STEP, silence, self.overdue_seconds, self.run.wait_seconds)

    @property
    def started_wall_time(self) -> float:
        """What was logged before this is an earlier job's."""
        return self.job.reading.started_wall_time

    @property
    def news_wall_time(self) -> float:
        """A late flush must not raise a past trouble again."""
        if self.last_verdict.alert:
            return self.started_wall_time
        age = self.age_of(self.last_verdict.changed_monotonic_seconds)
        return max(self.started_wall_time, self.frame.wall_time - age)

    @property
    def watched_seconds(self) -> float:
        # A stalled job is seldom read, but its timer is on every screen.
        if self.verdict.alert and self.verdict.idle_seconds and not self.job.is_fresh:
            return self.job.watched_seconds + self.age_of(self.job.reading.monotonic_seconds)
        return self.job.watched_seconds

    def age_of(self, monotonic_seconds: float) -> float:
        return self.frame.monotonic_seconds - monotonic_seconds

    @property
    def slow_limit(self) -> float:
        limit = max(tuning.SLOWED_RATIO, self.thresholds.slow_ratio)
        return limit + (1 - limit) / 4 if self.last_verdict.alert else limit

    @cached_property
    def slow_segments(self) -> list[Segment]:
        return self.run.slower_than(self.slow_limit, self.news_wall_time)

    @cached_property
    def overdue_seconds(self) -> float:
        """For how long its log may be silent while it trains at the pace that the log last showed."""
        lead = self.run.progress.lead
        wait = known(self.run.wait_seconds)
        if lead is None or not self.run.readable or self.run.progress.step_since(self.started_wall_time) is None:
            return math.inf
        if wait is None:
            longest = tuning.OVERDUE_GAPS * self.run.longest_wait_seconds
            return max(tuning.BUFFERED_SECONDS, tuning.BUFFERED_GAPS * lead.gap_seconds, longest)
        kept = known_or(self.run.pace_ratio(self.slow_segments[1:]), 1)
        return max(self.shortest_seconds, tuning.OVERDUE_GAPS * wait / kept)

    @property
    def is_overdue(self) -> bool:
        return self.silence_seconds > self.overdue_seconds

    def is_overdue_at(self, load: Reading) -> bool:
        """If that load came from steps, the log would come as much later as the load is lower."""
        lead = self.run.progress.lead
        if lead is None or not self.is_overdue:
            return False
        if isinstance(self.run.wait_seconds, Missing):
            return True
        # Part of each wait for the log was our own tick, which does not grow.
        own = self.job.tick_seconds / self.job.reading.ticks
        held_seconds = max(self.overdue_seconds / tuning.OVERDUE_GAPS - own, lead.gap_seconds)
        return self.silence_seconds * min(1, known_or(load, 1)) > tuning.OVERDUE_GAPS * held_seconds

    @property
    def has_just_stepped(self) -> bool:
        return self.silence_seconds < self.shortest_seconds

    @property
    def has_just_stepped_well(self) -> bool:
        if self.slow_segments or len(self.run.baseline.rates) < 2:
            return False
        since = self.frame.wall_time - self.shortest_seconds
        return any(segment.end_wall_time > since for segment in self.run.progress.segments[-1:])

    @property
    def logs_other_work(self) -> bool:
        """Other tags, bars or runs go on without the one that gives its step."""
        if (lead := self.run.progress.lead) is None or self.is_overdue:
            return False
        behind = self.frame.wall_time - self.silence_seconds - lead.advanced_wall_time
        return behind > max(2 * self.shortest_seconds, lead.gap_seconds)

    @property
    def shortest_seconds(self) -> float:
        return min(self.thresholds.stall_seconds, self.thresholds.slow_seconds) / 3

    @cached_property
    def window_seconds(self) -> float:
        """It grows with a trouble, so that one burst does not end that, but lies inside it when an alert is due."""
        lasted = self.last_verdict.idle_seconds + self.last_verdict.slow_seconds
        slow_seconds = seconds_of(self.slow_segments) if self.slow_segments[1:] else 0
        return min(2.25 * self.shortest_seconds, max(self.shortest_seconds, lasted + 1, slow_seconds))

    @cached_property
    def usage(self) -> Usage:
        """Every figure is missing until its processes have been read twice, and for ever if they are not visible."""
        samples = activity.latest(self.job.samples, self.window_seconds)
        return self.rank or Usage(self.job.reading, samples, self.usual, self.checks)

    @property
    def samples(self) -> Sequence[Activity]:
        return self.job.rank_samples[self.rank.reading.pid] if self.rank else self.job.samples

    @property
    def usual(self) -> Activity:
        """Until its log has shown how the job works when well, the time that it kept its GPU busy does."""
        return self.run.baseline.level or self.job.gpu_level or activity.UNMEASURED

    @cached_property
    def ranks(self) -> list[Usage]:
        if self.rank:
            return []
        whole = self.job.reading
        found = []
        for part in whole.ranks:
            if samples := self.job.rank_samples.get(part.pid):
                usual = activity.share_of(self.usual, samples[-1], len(whole.ranks))
                reading = replace(part, neighbours=whole.neighbours)
                found.append(Usage(reading, activity.latest(samples, self.window_seconds), usual))
        return found

    @cached_property
    def focus(self) -> "Case":
        """Of the rank that the others wait for, if one stands out."""
        if len(self.ranks) < 2:
            return self
        candidates = ranks.awaited(self.ranks)
        if self.chain.has_odd_rank and not self.job.is_stopped:
            by_stacks = [rank for rank in self.ranks if rank.reading.pid == self.chain.top.pid]
            candidates = itertools.chain(by_stacks, candidates)
        rank = next(candidates, None)
        return replace(self, rank=replace(rank, checks=self.checks)) if rank else self

    @cached_property
    def fruitless(self) -> Usage | None:
        """Half of a loop's timeout, if it was busy all that time with no step, data, GPU work or change of memory."""
        seconds = tuning.LOOP_FACTOR / 2 * self.thresholds.stall_seconds
        usage = self.usage
        is_judged = self.job.has_log or self.job.reading.owner.group
        if not is_judged or min(self.silence_seconds, self.job.watched_seconds) < seconds or usage.is_quiet:
            return None
        long = Usage(usage.reading, activity.latest(self.samples, seconds), usage.usual)
        if not (usage.has_no_io_or_gpu and long.has_no_io_or_gpu):
            return None
        is_flat = self.checks.test(check.MEMORY, long.now.memory_change_bytes_per_second, tuning.LOOP_BYTES_PER_SECOND)
        return long if is_flat else None

    @property
    def loops(self) -> bool:
        """It does no work, yet it is neither quiet nor on a spinning GPU."""
        return self.verdict.phase in IDLE and self.focus.fruitless is not None

    def dump_of_pause(self, verdict: Verdict) -> Dump | None:
        """One from the pause that the verdict has timed."""
        dump = self.job.stacks.dump
        return dump if dump and verdict.idle_seconds and self.is_within(dump, verdict.idle_seconds) else None

    @cached_property
    def chain(self) -> Chain:
        if (dump := self.dump_of_pause(self.last_verdict)) is None:
            return wait_chain.NO_CHAIN
        pid = self.usage.reading.pid
        places = [place for place in dump.places if not self.rank or place.top == pid]
        spinning = {rank.reading.pid for rank in self.ranks if rank.spinning_gpus}
        unused = {rank.reading.pid for rank in self.ranks if at_most(rank.gpu_ratio, tuning.IDLE_GPU_RATIO)}
        return wait_chain.follow(places, pid, spinning, unused)

    @property
    def profile(self) -> Profile:
        """One from the job's present slowdown, or from since its last step."""
        profile = self.job.stacks.last_profile
        seconds = max(self.verdict.slow_seconds, self.silence_seconds + seconds_of(self.slow_segments))
        return profile if profile.pid == self.usage.reading.pid and self.is_within(profile, seconds) else NO_PROFILE

    def is_within(self, answer: Dump | Profile, seconds: float) -> bool:
        return self.age_of(answer.monotonic_seconds) <= seconds + self.job.tick_seconds

    @property
    def declared(self) -> Signal | None:
        """The pause that a probe has announced."""
        return self.run.declared(self.frame, self.started_wall_time, self.thresholds)

    def raised(self, role: Role) -> list[Signal]:
        return probe_state.raised(self.run.signals, role, self.started_wall_time)

    @property
    def wait_status(self) -> int | None:
        return known(self.exit.wait_status) if self.exit else None

    @property
    def exit_signal(self) -> int:
        """0 unless a signal is known to have ended it."""
        return exits.signal_of(self.wait_status or 0)

    @property
    def lost_worker(self) -> ChildExit | None:
        """One that failed around the time of the last step. The others' batches keep a job going for a while."""
        stopped = self.frame.monotonic_seconds
        if self.exit is None:
            stopped -= self.verdict.idle_seconds
        is_recent = self.job.exits.worker_monotonic_seconds >= stopped - LOST_WORKER_SECONDS
        return self.job.exits.worker if is_recent else None

    def got_signal(self, signal: int) -> bool:
        """Whether that signal ended it, or its lost worker."""
        if (worker := self.lost_worker) and exits.signal_of(worker.wait_status) == signal:
            return True
        return self.exit_signal == signal

    def fitting(self, otherwise: str, **by_framework: str) -> str:
        """The wording for the framework in use: `tf1`, `tensorflow` or `pytorch`."""
        framework = self.run.framework.value
        if self.run.progress.graph or self.run.progress.with_role(Role.QUEUE_FILL):
            framework = "tf1"
        elif self.job.reading.loader_pids:
            framework = Framework.PYTORCH.value
        return by_framework.get(framework, otherwise)
