"""All that the rules may look at for one job, or for one run whose job is out of sight."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from tfwatchd.core.frame import ChildExit, Exit, Frame, Framework, JobReading, Role
from tfwatchd.core.frame.missing import Missing, Reading, known
from tfwatchd.core.frame.stacks import Dump, Profile
from tfwatchd.core.history import probe_state
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.jobs import Job, Streak, has_finished
from tfwatchd.core.history.probe_state import Signal
from tfwatchd.core.history.runs import Run
from tfwatchd.core.judge import ranks, rest, wait_chain
from tfwatchd.core.judge.wait_chain import Chain
from tfwatchd.core.thresholds import Thresholds

LOST_WORKER_SECONDS = 30


def title(job: JobReading, run: str) -> str:
    """What alerts call a job. Its name alone does not tell the trials of a sweep apart."""
    if run:
        return f"{job.name} ({run})" if job.name else run
    return f"{job.name or job.program} (pid {job.pid})"


@dataclass(frozen=True)
class Case:
    subject: str
    run: Run
    job: Job | None
    frame: Frame
    thresholds: Thresholds
    advanced_monotonic_seconds: float  # in any of the job's runs
    exit: Exit | None = None  # if the job has just ended
    evaluates: bool = False  # and does not train
    beside_a_trainer: bool = False
    whole: Job | None = None  # if `job` is only one of its ranks

    @property
    def name(self) -> str:
        job = self.whole or self.job
        return title(job.reading, self.run.path) if job else self.run.path

    @property
    def has_log(self) -> bool:
        """Then it is training, whatever its script is called."""
        return bool(self.run.path or (self.job and self.job.has_stepped and not self.job.outlived_log))

    @property
    def trains(self) -> bool:
        """Not once it has closed its logs or made its last step, nor if it has none and may not be inspected."""
        if self.job is None:
            return True
        reading = self.job.reading
        if reading.open_runs or reading.has_steps:
            return not has_finished(self.job, self.run)
        return not (self.has_log or reading.hidden)

    @cached_property
    def awaited_rank(self) -> "Case | None":
        """The rank that the others wait for, as if it were the job."""
        job = self.job
        if job is None or not job.reading.ranks or self.now is None:
            return None
        all_ranks = ranks.recent(job.reading, job.rank_samples, self.now.seconds, self.usual)
        seen = self.chain.top.pid if self.chain and self.chain.has_odd_rank and not job.stopped_seconds else None
        rank = next((each for each in all_ranks if each.reading.pid == seen), None) or ranks.awaited(all_ranks)
        if rank is None:
            return None
        calm = Streak(job.idle_seconds if rest.is_calm(rank.now, rank.usual, rank.reading) else 0)
        reading = replace(rank.reading, neighbours=job.reading.neighbours)
        alone = replace(job, reading=reading, samples=job.rank_samples[reading.pid], rank_samples={}, calm=calm)
        run = replace(self.run, baseline=replace(self.run.baseline, level=rank.usual))
        return replace(self, run=run, job=replace(alone, gpu_level=None), whole=job)

    @property
    def dump(self) -> Dump | None:
        """One from the job's present rest."""
        job = self.whole or self.job
        dump = job.stacks.dump if job and job.idle_seconds else None
        return dump if job and dump and self._age(dump) <= job.idle_seconds + job.tick_seconds else None

    @cached_property
    def chain(self) -> Chain | None:
        """For one rank, its own."""
        if self.job is None or self.dump is None:
            return None
        pid = self.job.reading.pid
        return wait_chain.follow([place for place in self.dump.places if not self.whole or place.top == pid], pid)

    @property
    def slow_seconds(self) -> float:
        job = self.whole or self.job
        return max(self.run.baseline.slow_seconds, *((job.lull.seconds, job.choked.seconds) if job else (0,)))

    @property
    def profile(self) -> Profile | None:
        """One from the job's present slowdown, or from since its last step."""
        job = self.whole or self.job
        profile = job.stacks.profile if job else None
        silence = self.frame.monotonic_seconds - self.advanced_monotonic_seconds
        seconds = max(self.slow_seconds, self.run.baseline.slow_seconds + silence)
        return profile if profile and profile.shares and self._age(profile) <= seconds else None

    def _age(self, answer: Dump | Profile) -> float:
        return self.frame.monotonic_seconds - answer.monotonic_seconds

    @property
    def started_wall_time(self) -> float:
        """What was logged before this is an earlier job's."""
        return self.job.reading.started_wall_time if self.job else -math.inf

    @property
    def phase(self) -> Signal | None:
        return self.run.phase(self.frame, self.started_wall_time, self.thresholds) if self.run.signals else None

    @property
    def pause_seconds(self) -> float:
        """How long its declared phase may take, or 0."""
        phase = self.phase
        return 0 if phase is None else phase.value if phase.value > 1 else self.thresholds.wait_seconds

    @property
    def is_paused(self) -> bool:
        phase = self.phase
        return phase is not None and (
            phase.value <= 0 or self.frame.wall_time - phase.since_wall_time < self.pause_seconds
        )

    def raised(self, role: Role) -> list[Signal]:
        return probe_state.raised(self.run.signals, role, self.started_wall_time)

    @property
    def usual(self) -> Activity | None:
        return self.run.baseline.level or (self.job.gpu_level if self.job else None)

    @cached_property
    def now(self) -> Activity | None:
        """Shorter than any rule's window, so that it lies wholly inside the trouble."""
        seconds = 0.75 * min(self.thresholds.stall_seconds, self.thresholds.slow_seconds)
        return self.job.recent(seconds) if self.job else None

    @cached_property
    def trainer_ratio(self) -> Reading:
        if self.job is None or self.now is None:
            return Missing("the job's processes are out of sight")
        return rest.trainer_ratio(self.now, self.usual, self.job.reading)

    @property
    def wait_status(self) -> int | None:
        return known(self.exit.wait_status) if self.exit else None

    @property
    def lost_worker(self) -> ChildExit | None:
        """One that failed around the time of the last step. The others' batches keep a job going for a while."""
        if self.job is None:
            return None
        stopped = self.frame.monotonic_seconds - (0 if self.exit else self.job.idle_seconds)
        recent = self.job.mishaps.worker_monotonic_seconds >= stopped - LOST_WORKER_SECONDS
        return self.job.mishaps.worker if recent else None

    def fitting(self, otherwise: str, *, tf1: str = "", tensorflow: str = "", pytorch: str = "") -> str:
        """The wording for the framework in use."""
        if self.run.progress.graph or self.run.progress.with_role(Role.QUEUE_FILL):
            return tf1 or otherwise
        if self.run.framework is Framework.PYTORCH or (self.job and self.job.reading.loader_pids):
            return pytorch or otherwise
        return tensorflow if tensorflow and self.run.framework is Framework.TENSORFLOW else otherwise
