"""How far below its own working level a job is. Rest is never zero: background threads tick on through a hang."""

from tfwatchd.core.frame import JobReading
from tfwatchd.core.frame.missing import Missing, Reading, at_least, at_most, known, ratio
from tfwatchd.core.history.activity import Activity

# A main thread that does less than this when well is no witness: the job sleeps a lot, or trains in another thread.
WITNESS_CORES = 0.015
# A main thread that polls a few times a second stays under this, and one that makes a step a second is above it.
POLLING_CORES = 0.0015
# What progress bars, trackers and heartbeats use.
BACKGROUND_CORES = 0.05
WORK_BYTES_PER_SECOND = 256 * 1024
WORK_FAULTS_PER_SECOND = 5
IDLE_GPU_RATIO = 0.03
TIMER_RATIO = 0.7
LULL_RATIO = 0.35
CHOKED_RATIO = 0.85
SPIN_RATIO = 0.95
SPIN_POWER_RATIO = 0.55
SPIN_MEMORY_RATIO = 0.01
# The GIL holds Python to one core, however many threads it has.
FLAT_OUT_CORES = 0.7
# A GPU that is less used than this when well says nothing by falling.
WORKING_GPU_RATIO = 0.2


def main_is_witness(usual: Activity | None) -> bool:
    return usual is not None and at_least(usual.main_cpu_cores, WITNESS_CORES)


def is_calm(now: Activity, usual: Activity | None, job: JobReading) -> bool:
    """Next to no work of any kind. A job that sleeps through most of each step is calm when well, too."""
    if _moves_data(now) or any(
        share > max(IDLE_GPU_RATIO, 0.1 * (usual.gpu_utilization_ratio.get(index, 0) if usual else 0))
        for index, share in now.gpu_utilization_ratio.items()
    ):
        return False
    background = BACKGROUND_CORES * max(1, len(job.ranks))
    if usual is None:
        return at_most(now.cpu_cores, background)
    cores = min(0.25, 0.15 * (known(usual.cpu_cores) or 0))
    if _main_rests(now, usual) or dozes(now, usual) or _only_polls(now, usual, job):
        return at_most(now.cpu_cores, max(cores, background))
    return not main_is_witness(usual) and at_most(now.cpu_cores, max(cores, WITNESS_CORES))


def is_still(now: Activity, usual: Activity | None, job: JobReading) -> bool:
    """Calm, and no step is being made, however slowly. This needs no flush of the log."""
    if not is_calm(now, usual, job):
        return False
    if usual is None:
        return at_most(now.main_cpu_cores, POLLING_CORES / 10)
    if (_main_rests(now, usual) and at_most(now.main_cpu_cores, POLLING_CORES)) or _only_polls(now, usual, job):
        return True
    no_busier = at_most(now.main_cpu_cores, 0.1 * (known(usual.main_cpu_cores) or 0))
    return not main_is_witness(usual) and no_busier and at_most(ratio(now.cpu_cores, usual.cpu_cores), 0.15)


def _main_rests(now: Activity, usual: Activity) -> bool:
    wakes_for_steps = at_least(usual.main_cpu_cores, 2 * POLLING_CORES)
    return wakes_for_steps and at_most(ratio(now.main_cpu_cores, usual.main_cpu_cores), 0.1)


def dozes(now: Activity, usual: Activity) -> bool:
    """The main thread sleeps on a timer, and does much less than it did. It polls, or it makes slow steps."""
    less = at_most(ratio(now.main_cpu_cores, usual.main_cpu_cores), 0.6)
    return less and at_least(now.main_timer_ratio, TIMER_RATIO) and at_most(now.main_cpu_cores, BACKGROUND_CORES)


def _only_polls(now: Activity, usual: Activity, job: JobReading) -> bool:
    """The main thread ticks, but the threads that each step used to wake are asleep."""
    if not at_most(now.main_cpu_cores, BACKGROUND_CORES):
        return False
    helpers = {thread.tid for thread in job.threads} - {job.pid}
    # A log writer alone is no such thread: it sleeps from one summary to the next.
    if sum(usual.thread_cpu_cores.get(tid, 0) for tid in helpers) < 0.2 * (known(usual.cpu_cores) or 0):
        return False
    # A main thread that waits for a loader may just be very starved, so then they must not stir at all.
    return at_most(_threads_ratio(now, usual, helpers), 0.01 if at_least(now.main_timer_ratio, TIMER_RATIO) else 0)


def is_crawling(now: Activity, usual: Activity | None, job: JobReading) -> bool:
    """The trainer idles, yet steps still come, by the main thread's pulse. This too needs no flush of the log."""
    if usual is None or not at_most(trainer_ratio(now, usual, job), LULL_RATIO):
        return False
    if at_least(now.major_faults_per_second, WORK_FAULTS_PER_SECOND):
        return True  # a job that swaps hard may have no pulse left
    if at_most(trainer_ratio(now, usual, job), 0):
        return False  # what trains shows not even a burst, so the main thread polls, or is at other work
    return has_pulse(now, usual) and not is_still(now, usual, job)


def has_pulse(now: Activity, usual: Activity | None) -> bool:
    # None is a shuffle buffer filling. A busy main thread is metrics or rollouts, and heavy writing a checkpoint.
    if usual is None or not main_is_witness(usual):
        return False
    saving = 2 * (known(usual.written_bytes_per_second) or 0) + 4 * WORK_BYTES_PER_SECOND
    return (
        at_least(now.main_cpu_cores, POLLING_CORES)
        and at_most(now.main_cpu_cores, FLAT_OUT_CORES)
        and not at_least(now.written_bytes_per_second, saving)
    )


def spinning_gpus(now: Activity, usual: Activity | None) -> list[int]:
    """Those at full utilization that do no work. None while any other GPU, or the job's I/O, does some."""

    def spins(index: int) -> bool:
        watts, memory = now.gpu_power_watts.get(index), now.gpu_memory_utilization_ratio.get(index)
        if watts is None or now.gpu_utilization_ratio[index] < SPIN_RATIO:
            return False
        if usual is None:
            return memory is not None and memory <= SPIN_MEMORY_RATIO
        # A job that used its GPU lightly drew little power too, but it did move memory.
        moved = usual.gpu_memory_utilization_ratio.get(index, 0) > 0
        return watts <= SPIN_POWER_RATIO * usual.gpu_power_watts.get(index, 0) or (moved and memory == 0)

    busy = [index for index, share in now.gpu_utilization_ratio.items() if share > IDLE_GPU_RATIO]
    return busy if all(map(spins, busy)) and not _moves_data(now) else []


def is_choked(now: Activity, job: JobReading) -> bool:
    """Its loaders never rest, while steps come and the trainer has time to spare. This needs no healthy past."""
    if not at_least(now.loader_demand_ratio, CHOKED_RATIO) or not at_least(now.main_cpu_cores, POLLING_CORES):
        return False
    if now.gpu_utilization_ratio:
        return (min if job.ranks else max)(now.gpu_utilization_ratio.values()) <= 0.5
    return at_most(now.main_cpu_cores, 0.3)


def _moves_data(now: Activity) -> bool:
    # A checkpoint's fsync uses no CPU, and its bytes were counted when they were written: only the host sees it drain.
    draining = at_least(now.host_written_back_bytes_per_second, WORK_BYTES_PER_SECOND)
    return (
        at_least(now.read_bytes_per_second, WORK_BYTES_PER_SECOND)
        or at_least(now.written_bytes_per_second, WORK_BYTES_PER_SECOND)
        or at_least(now.major_faults_per_second, WORK_FAULTS_PER_SECOND)
        or (at_least(now.storage_wait_ratio, 0.5) and (draining or at_least(now.disk_read_bytes_per_second, 1)))
    )


def working_gpus(now: Activity, usual: Activity) -> dict[int, tuple[float, float]]:
    """The usual and present utilization of each GPU that the job works on."""
    return {
        index: (share, now.gpu_utilization_ratio[index])
        for index, share in usual.gpu_utilization_ratio.items()
        if share >= WORKING_GPU_RATIO and index in now.gpu_utilization_ratio
    }


def trainer_ratio(now: Activity, usual: Activity | None, job: JobReading) -> Reading:
    """How busy the hardware that trains is, against its usual: the idlest GPU, or else the threads that train."""
    if usual is None:
        return Missing("no working level yet")
    if gpus := working_gpus(now, usual):
        return min(present / share for share, present in gpus.values())
    if job.opens_gpu and not now.gpu_utilization_ratio:
        return Missing("the job's GPU cannot be read")
    # Loaders can do most of the work, and they rest through an evaluation.
    return _threads_ratio(now, usual, {thread.tid for thread in job.threads if thread.pid not in job.loader_pids})


def _threads_ratio(now: Activity, usual: Activity, tids: set[int]) -> Reading:
    """Each thread against itself, since loaders that go flat out hide the trainer's rest in the total.

    The answer is the median, weighted by who did the work when the job was well.
    """
    threads = sorted(
        (now.thread_cpu_cores.get(tid, 0) / cores, cores)
        for tid, cores in usual.thread_cpu_cores.items()
        if tid in tids
    )
    remaining = sum(cores for _, cores in threads) / 2
    for share, cores in threads:
        remaining -= cores
        if remaining <= 0:
            return share
    return Missing("no thread's CPU time is known")
