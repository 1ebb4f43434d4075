"""All that the rules may look at for one job, or for one run whose job is not visible."""

import math
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from operator import attrgetter

from tfwatchd.core import tuning
from tfwatchd.core.frame import ChildExit, Exit, Frame, Framework, JobReading, Purpose, Role
from tfwatchd.core.frame.missing import UNREAD, known
from tfwatchd.core.frame.stacks import Dump, Profile
from tfwatchd.core.history import activity, exits, probe_state
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.jobs import Job, has_finished
from tfwatchd.core.history.probe_state import Signal
from tfwatchd.core.history.progress import Segment, seconds_of
from tfwatchd.core.history.runs import Run
from tfwatchd.core.judge import check, ranks, wait_chain
from tfwatchd.core.judge.check import Checks
from tfwatchd.core.judge.usage import Usage
from tfwatchd.core.judge.verdict import IDLE, Timeout, Verdict
from tfwatchd.core.judge.wait_chain import Chain
from tfwatchd.core.thresholds import Thresholds

LOST_WORKER_SECONDS = 30


def title(job: JobReading, run: str) -> str:
    """What alerts call a job. Its name alone does not tell the trials of a sweep apart."""
    if run:
        return f"{job.name} ({run})" if job.name else run
    return f"{job.name or job.program} (pid {job.pid})"


@dataclass
class Case:
    """A cached figure may depend on `last_verdict` but never on `verdict`, so it is the same whenever it is read."""

    subject: str
    run: Run
    job: Job | None
    frame: Frame
    thresholds: Thresholds
    silence_seconds: float  # since the last step in any of the job's runs
    last_verdict: Verdict  # the last tick's
    verdict: Verdict  # the same, until `with_verdict` gives this tick's
    kind: Purpose = Purpose.TRAINER
    beside_a_trainer: bool = False
    shares_run: bool = False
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
    def name(self) -> str:
        return title(self.job.reading, self.run.path) if self.job else self.run.path

    @property
    def has_log(self) -> bool:
        return self.job is None or self.job.has_log

    @property
    def trains(self) -> bool:
        """Not once it has closed its logs or made its last step, nor if it has none and may not be inspected."""
        if self.job and (self.job.reading.open_runs or self.job.reading.has_steps):
            return not has_finished(self.job, self.run)
        return self.job is None or not (self.has_log or self.job.reading.hidden)

    @property
    def holds_a_gpu(self) -> bool:
        return self.job is not None and bool(self.job.idle_seconds_by_gpu)

    @property
    def is_idle(self) -> bool:
        return self.usage is not None and not self.has_just_stepped and self.usage.is_quiet

    @property
    def quiet_seconds(self) -> float:
        """Since its last sample with any work in it."""
        assert self.job
        if self.verdict.idle_seconds:
            return self.verdict.idle_seconds
        samples = (Usage(self.job.reading, [sample], self.usual) for sample in reversed(self.job.samples))
        return sum(quiet.now.seconds for quiet in takewhile(attrgetter("is_quiet"), samples))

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

    def stall_timeout(self, factor: float = 1, why: str = "") -> Timeout:
        setting = "stall_seconds" if factor == 1 else f"{factor:g} times stall_seconds"
        reason = f"{setting}, since {why}" if why else setting
        return Timeout(factor * self.thresholds.stall_seconds, reason)

    def wait_timeout(self, waits_for: str) -> Timeout:
        return Timeout(self.thresholds.wait_seconds, "wait_seconds", waits_for, f"it may be waiting for {waits_for}")

    def note_the_last_step(self) -> None:
        silence = self.silence_seconds if math.isfinite(self.silence_seconds) else UNREAD
        self.checks.test(check.LAST_STEP, silence, self.overdue_seconds, self.run.wait_seconds)

    @property
    def window(self) -> Activity:
        assert self.usage
        return self.usage.now

    @property
    def started_wall_time(self) -> float:
        """What was logged before this is an earlier job's."""
        return self.job.reading.started_wall_time if self.job else -math.inf

    @property
    def news_wall_time(self) -> float:
        """A late flush must not raise a past trouble again."""
        if self.last_verdict.alert:
            return self.started_wall_time
        age = self.frame.monotonic_seconds - self.last_verdict.changed_monotonic_seconds
        return max(self.started_wall_time, self.frame.wall_time - age)

    @property
    def watched_seconds(self) -> float:
        now = self.frame.monotonic_seconds
        job = self.job
        if job is None:
            return now - self.run.found_monotonic_seconds
        # A stalled job is seldom read, but its timer is on every screen.
        if self.verdict.alert and self.verdict.idle_seconds and not job.is_fresh:
            return job.watched_seconds + (now - job.reading.monotonic_seconds)
        return job.watched_seconds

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
        pace = self.run.progress.pace
        lead = self.run.progress.lead
        wait = known(self.run.wait_seconds)
        if pace is None or lead is None or not self.run.readable or pace.last.wall_time < self.started_wall_time:
            return math.inf
        if wait is None:
            longest = tuning.OVERDUE_GAPS * self.run.longest_wait_seconds
            return max(tuning.BUFFERED_SECONDS, tuning.BUFFERED_GAPS * lead.gap_seconds, longest)
        kept = known(self.run.pace_ratio(self.slow_segments[1:])) or 1
        return max(self.shortest_seconds, tuning.OVERDUE_GAPS * wait / kept)

    @property
    def is_overdue(self) -> bool:
        return self.silence_seconds > self.overdue_seconds

    @property
    def held_seconds(self) -> float:
        """For how long its writer holds a step back. Part of each wait for the log was our own."""
        lead = self.run.progress.lead
        job = self.job
        own = job.tick_seconds / job.reading.ticks if job else 0
        return max(self.overdue_seconds / tuning.OVERDUE_GAPS - own, lead.gap_seconds) if lead else math.inf

    def may_be_stepping(self, usage: Usage) -> bool:
        """If its load came from steps, the log would come as much later as the load is lower."""
        load = min(1, known(usage.load) or 1) if self.run.arrival_gaps_seconds[1:] else 1
        return not self.is_overdue or self.silence_seconds <= tuning.OVERDUE_GAPS * self.held_seconds / load

    @property
    def has_just_stepped(self) -> bool:
        return self.silence_seconds < self.shortest_seconds

    @property
    def has_just_stepped_well(self) -> bool:
        pace = self.run.progress.pace
        is_recent = (
            pace and pace.segments and self.frame.wall_time - pace.segments[-1].end_wall_time < self.shortest_seconds
        )
        return bool(is_recent and not self.slow_segments and self.run.baseline.rates[1:])

    @property
    def logs_other_work(self) -> bool:
        """Other tags, bars or runs go on without the one that gives its step."""
        lead = self.run.progress.lead
        behind = self.frame.wall_time - self.silence_seconds - lead.advanced_wall_time if lead else 0
        return lead is not None and behind > max(2 * self.shortest_seconds, lead.gap_seconds) and not self.is_overdue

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
    def usage(self) -> Usage | None:
        if self.rank or self.job is None or not self.job.samples:
            return self.rank
        samples = activity.latest(self.job.samples, self.window_seconds)
        return Usage(self.job.reading, samples, self.usual, self.checks)

    @property
    def now(self) -> Activity | None:
        return self.usage.now if self.usage else None

    @property
    def usual(self) -> Activity | None:
        """Until its log has shown how the job works when well, the time that it kept its GPU busy does."""
        if self.rank:
            return self.rank.usual
        stand_in = self.job.gpu_level if self.job else None
        return self.run.baseline.level or stand_in

    @cached_property
    def ranks(self) -> list[Usage]:
        job = self.job
        if job is None or self.rank:
            return []
        found = []
        for part in job.reading.ranks:
            if samples := job.rank_samples.get(part.pid):
                usual = activity.share_of(self.usual, samples[-1], len(job.reading.ranks))
                reading = replace(part, neighbours=job.reading.neighbours)
                found.append(Usage(reading, activity.latest(samples, self.window_seconds), usual))
        return found

    @cached_property
    def focus(self) -> "Case":
        """Of the rank that the others wait for, if one stands out."""
        if len(self.ranks) < 2:
            return self
        seen = self.chain.top.pid if self.chain and self.chain.has_odd_rank and not self.is_suspended else None
        rank = next((rank for rank in self.ranks if rank.reading.pid == seen), None)
        rank = rank or next(ranks.awaited(self.ranks), None)
        return replace(self, rank=Usage(rank.reading, rank.samples, rank.usual, self.checks)) if rank else self

    @cached_property
    def fruitless(self) -> Usage | None:
        """Half of a loop's allowance, if it was busy all that time with no step, data, GPU work or change of memory."""
        seconds = tuning.LOOP_FACTOR / 2 * self.thresholds.stall_seconds
        job = self.job
        usage = self.usage
        if not (job and usage and self.has_log and min(self.silence_seconds, job.watched_seconds) >= seconds):
            return None
        samples = job.rank_samples[usage.reading.pid] if self.rank else job.samples
        long = Usage(usage.reading, activity.latest(samples, seconds), usage.usual)
        if usage.is_quiet or not (usage.has_no_io_or_gpu and long.has_no_io_or_gpu):
            return None
        is_flat = self.checks.test(check.MEMORY, long.now.memory_change_bytes_per_second, tuning.LOOP_BYTES_PER_SECOND)
        return long if is_flat else None

    @property
    def loops(self) -> bool:
        """It does no work, yet it is neither quiet nor on a spinning GPU."""
        return self.verdict.phase in IDLE and self.focus.fruitless is not None

    @property
    def is_suspended(self) -> bool:
        return self.job is not None and self.job.is_stopped

    def dump_of_pause(self, verdict: Verdict) -> Dump | None:
        """One from the pause that the verdict has timed."""
        dump = self.job.stacks.dump if self.job else None
        return dump if dump and verdict.idle_seconds and self.is_within(dump, verdict.idle_seconds) else None

    @cached_property
    def chain(self) -> Chain | None:
        dump = self.dump_of_pause(self.last_verdict)
        if self.usage is None or dump is None:
            return None
        pid = self.usage.reading.pid
        return wait_chain.follow([place for place in dump.places if not self.rank or place.top == pid], pid)

    @property
    def profile(self) -> Profile | None:
        """One from the job's present slowdown, or from since its last step."""
        profile = self.job.stacks.profile if self.job else None
        seconds = max(self.verdict.slow_seconds, self.silence_seconds + seconds_of(self.slow_segments))
        is_its_own = profile and self.usage and profile.shares and profile.pid == self.usage.reading.pid
        return profile if profile and is_its_own and self.is_within(profile, seconds) else None

    def is_within(self, answer: Dump | Profile, seconds: float) -> bool:
        assert self.job
        return self.frame.monotonic_seconds - answer.monotonic_seconds <= seconds + self.job.tick_seconds

    @property
    def declared(self) -> Signal | None:
        """The pause that a probe has announced."""
        return self.run.declared(self.frame, self.started_wall_time, self.thresholds) if self.run.signals else None

    def raised(self, role: Role) -> list[Signal]:
        return probe_state.raised(self.run.signals, role, self.started_wall_time)

    @property
    def wait_status(self) -> int | None:
        return known(self.exit.wait_status) if self.exit else None

    @property
    def lost_worker(self) -> ChildExit | None:
        """One that failed around the time of the last step. The others' batches keep a job going for a while."""
        if self.job is None:
            return None
        stopped = self.frame.monotonic_seconds
        if self.exit is None:
            stopped -= self.verdict.idle_seconds
        is_recent = self.job.exits.worker_monotonic_seconds >= stopped - LOST_WORKER_SECONDS
        return self.job.exits.worker if is_recent else None

    def got_signal(self, signal: int) -> bool:
        """Whether that signal ended it, or its lost worker."""
        statuses = [self.wait_status]
        if worker := self.lost_worker:
            statuses.append(worker.wait_status)
        return any(status and exits.signal_of(status) == signal for status in statuses)

    def fitting(self, otherwise: str, *, tf1: str = "", tensorflow: str = "", pytorch: str = "") -> str:
        """The wording for the framework in use."""
        if self.run.progress.graph or self.run.progress.with_role(Role.QUEUE_FILL):
            return tf1 or otherwise
        if self.run.framework is Framework.PYTORCH or (self.job and self.job.reading.loader_pids):
            return pytorch or otherwise
        return tensorflow if tensorflow and self.run.framework is Framework.TENSORFLOW else otherwise
