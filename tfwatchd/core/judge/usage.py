"""The figures of a job or of one rank, now and as usual, and the questions that they answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tfwatchd.core import tuning
from tfwatchd.core.frame import JobReading
from tfwatchd.core.frame.missing import (
    UNREAD,
    Missing,
    Reading,
    all_known,
    at_least,
    at_most,
    first_known,
    known,
    known_or,
    ratio,
    within,
)
from tfwatchd.core.history import activity
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.judge import check
from tfwatchd.core.judge.check import Checks


@dataclass
class Usage:
    reading: JobReading
    samples: Sequence[Activity]  # of the window
    usual: Activity
    checks: Checks = field(default_factory=Checks)

    @cached_property
    def now(self) -> Activity:
        return activity.mean(self.samples)

    @property
    def has_usual(self) -> bool:
        return self.usual.seconds > 0

    def share(self, rate: str) -> Reading:
        return ratio(getattr(self.now, rate), getattr(self.usual, rate))

    @property
    def gpu_ratio(self) -> Reading:
        share = activity.gpu_ratio(self.reading, self.now)
        return UNREAD if share is None else share

    @property
    def gpu_is_busy(self) -> bool:
        return self.now.idlest_gpu_ratio >= tuning.BUSY_GPU_RATIO

    @cached_property
    def gpu_load(self) -> Reading:
        """Of the idlest GPU that it usually works on."""
        usual = self.usual.gpu_utilization_ratio
        now = self.now.gpu_utilization_ratio
        return min(
            (now[gpu] / usual[gpu] for gpu in now if usual.get(gpu, 0) >= tuning.WORKING_GPU_RATIO), default=UNREAD
        )

    @property
    def works_on_a_gpu(self) -> bool:
        """When it is well."""
        return not isinstance(self.gpu_load, Missing)

    @property
    def power_ratio(self) -> Reading:
        """Of the GPU that draws most, against its usual."""
        usual = self.usual.gpu_power_watts
        shares = (ratio(watts, usual.get(gpu, UNREAD)) for gpu, watts in self.now.gpu_power_watts.items())
        return max(all_known(shares), default=UNREAD)

    @cached_property
    def load(self) -> Reading:
        """How busy what trains is, against its usual. Loaders are left out, since they rest through an evaluation."""
        if self.works_on_a_gpu:
            return self.gpu_load
        if self.reading.opens_gpu and not self.now.gpu_utilization_ratio:
            return Missing("the job's GPU cannot be read")
        return self._threads(
            {thread.tid for thread in self.reading.threads if thread.pid not in self.reading.loader_pids}
        )

    @cached_property
    def load_beside_main(self) -> Reading:
        """Of its GPU, or of the threads that each step wakes. A main thread that polls does not stir these."""
        tids = {thread.tid for thread in self.reading.threads} - {self.reading.main_tid}
        return first_known(self.gpu_load, self._threads(tids, tuning.HELPERS_RATIO * known_or(self.usual.cpu_cores, 0)))

    def _threads(self, tids: set[int], at_least_cores: float = 0) -> Reading:
        """Each against itself, since loaders that go flat out hide the trainer in the total. A weighted median."""
        usual = self.usual.thread_cpu_cores
        now = self.now.thread_cpu_cores
        threads = sorted((now.get(tid, 0) / usual[tid], usual[tid]) for tid in tids & usual.keys())
        remaining = sum(cores for _, cores in threads)
        half = remaining / 2
        if remaining >= at_least_cores:
            for share, cores in threads:
                remaining -= cores
                if remaining <= half:
                    return share
        return Missing("no usual level is known for its threads")

    @cached_property
    def has_no_io_or_gpu(self) -> bool:
        """It moves no data and its GPUs are idle, whatever its CPU does."""
        usual = max(self.usual.gpu_utilization_ratio.values(), default=UNREAD)
        limit = max(tuning.IDLE_GPU_RATIO, tuning.STOPPED_RATIO * self.usual.busiest_gpu_ratio)
        shares = self.now.gpu_utilization_ratio
        gpu_is_idle = not shares or self.checks.test(check.GPU, max(shares.values()), limit, usual)
        self.checks.test(check.DATA, self.now.bytes_per_second, tuning.WORK_BYTES_PER_SECOND)
        return gpu_is_idle and not self.now.moves_data

    @cached_property
    def is_quiet(self) -> bool:
        """Next to no work of any kind. A job that sleeps through most of each step is quiet when well, too."""
        usual = self.usual.cpu_cores
        own = min(tuning.MAX_IDLE_CORES, tuning.IDLE_CPU_RATIO * known_or(usual, 0))
        limit = max(own, tuning.BACKGROUND_CORES * len(self.reading.parts))
        return self.checks.test(check.CPU, self.now.cpu_cores, limit, usual) & self.has_no_io_or_gpu

    @property
    def on_a_timer(self) -> bool:
        return at_least(self.now.main_timer_ratio, tuning.MOSTLY_RATIO)

    @cached_property
    def main_sleeps(self) -> bool:
        """It does not wake for steps, however slow."""
        usual = known(self.usual.main_cpu_cores)
        if usual is None:
            limit = 0 if self.on_a_timer else tuning.PULSE_CORES
            return self.checks.test(check.MAIN, self.now.main_cpu_cores, limit)
        limit = min(tuning.PULSE_CORES, tuning.STOPPED_RATIO * usual)
        tells = usual >= 2 * tuning.PULSE_CORES or at_most(self.share("cpu_cores"), tuning.IDLE_CPU_RATIO)
        return self.checks.test(check.MAIN, self.now.main_cpu_cores, limit, usual) and tells

    @property
    def has_pulse(self) -> bool:
        """Not while a shuffle buffer fills, nor while the main thread scores or writes a checkpoint."""
        saving = 2 * known_or(self.usual.written_bytes_per_second, 0) + tuning.SAVING_BYTES_PER_SECOND
        return (
            at_least(self.usual.main_cpu_cores, tuning.STEPPING_CORES)
            and within(self.now.main_cpu_cores, tuning.PULSE_CORES, tuning.FLAT_OUT_CORES)
            and not at_least(self.now.written_bytes_per_second, saving)
        )

    @cached_property
    def spinning_gpus(self) -> list[int]:
        gpus = activity.spinning_gpus(self.now, self.usual)
        if not gpus:
            return []
        first = gpus[0]
        if (work := self.now.gpu_work_ratio.get(first)) is not None:
            self.checks.test(check.WORK, work, tuning.GPU_WORK_RATIO, self.usual.gpu_work_ratio.get(first))
        else:
            power = ratio(self.now.gpu_power_watts[first], self.usual.gpu_power_watts.get(first, 0))
            self.checks.test(check.POWER, power, tuning.SPIN_POWER_RATIO)
        return gpus if all(map(self._draws_flat_power, gpus)) else []

    def _draws_flat_power(self, gpu: int) -> bool:
        mean = self.now.gpu_power_watts[gpu]
        drawn = [sample.gpu_power_watts.get(gpu, mean) for sample in self.samples[1:] or self.samples]
        return max(drawn) - min(drawn) <= tuning.FLAT_POWER_RATIO * max(drawn)

    def loaders_never_rest(self, limit: float) -> bool:
        """While steps come, and the trainer has time to spare. This needs no healthy past."""
        if not self.checks.test(check.LOADERS, self.now.loader_demand_ratio, limit):
            return False
        main = self.now.main_cpu_cores
        has_time = at_most(main, tuning.SPARE_CORES)
        if self.now.gpu_utilization_ratio:
            has_time = at_most(self.gpu_ratio, tuning.UNDERUSED_GPU_RATIO)
        return at_least(main, tuning.PULSE_CORES) and has_time
