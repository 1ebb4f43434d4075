"""What holds a job back. The judge counts these as symptoms, and the causes put them into words."""

import math

from tfwatchd.core import tuning
from tfwatchd.core.frame import GpuProcess, GpuReading, Wait
from tfwatchd.core.frame.missing import at_least, at_most, known
from tfwatchd.core.judge import check, ranks
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.usage import Usage


def swaps(usage: Usage) -> bool:
    """Mapped files fault too, the swap-in may be a neighbour's, and occupied swap costs nothing."""
    faults = known(usage.now.major_faults_per_second) or 0
    return (
        at_least(usage.reading.swap_bytes, tuning.SWAPPED_BYTES)
        and usage.checks.test(check.FAULTS, faults, tuning.SWAP_FAULTS_PER_SECOND)
        and at_least(usage.now.swap_in_bytes_per_second, max(tuning.SWAP_IN_BYTES_PER_SECOND, 1024 * faults))
    )


def waits_for_storage(usage: Usage) -> bool:
    """With no bytes moving the storage has hung, and with more written than read it is a checkpoint."""
    now = usage.now
    limit = tuning.OWN_STORAGE_RATIO if at_least(now.io_pressure_ratio, tuning.STORAGE_RATIO) else tuning.STORAGE_RATIO
    is_reading = now.any_read_bytes_per_second > (known(now.written_bytes_per_second) or 0)
    return usage.checks.test(check.STORAGE, now.storage_wait_ratio, limit) and is_reading


def storage_is_stuck(usage: Usage) -> bool:
    waits = any(thread.wait is Wait.STORAGE for thread in usage.reading.threads)
    return (
        waits and usage.checks.test(check.STORAGE, usage.now.storage_wait_ratio, tuning.STUCK_RATIO) and usage.is_quiet
    )


def shm_is_full(case: Case) -> bool:
    if case.job is None or len(case.job.reading.pids) < 2:
        return False
    space = known(case.job.reading.shared_memory)
    return space is not None and space.free_bytes <= tuning.FULL_SHM_RATIO * space.total_bytes


def is_throttled(usage: Usage) -> bool:
    return at_least(usage.now.throttled_ratio, tuning.THROTTLED_RATIO)


def neighbour_cores(case: Case, usage: Usage) -> float:
    """What other programs use."""
    host = known(case.frame.host)
    if host is None:
        return 0
    return (known(usage.now.neighbour_cpu_ratio) or 0) * (known(host.cpu_count) or 0)


def cpu_shortfall(case: Case, usage: Usage) -> float:
    """How many times more CPU time it asks for than it gets; 1 unless other programs take half of it."""
    now = usage.now
    cores = known(now.cpu_cores) or 0
    queued = known(now.run_queue_cores) or 0
    others = neighbour_cores(case, usage)
    is_taken = queued >= max(tuning.QUEUED_CORES, cores) and others >= max(tuning.NEIGHBOUR_CORES, cores)
    return (cores + queued) / cores if is_taken and cores and not at_least(now.throttled_ratio, 0.3) else 1


def is_crowded_out(case: Case, usage: Usage) -> bool:
    """That shortfall explains more of the lost pace than would be left with free cores."""
    shortfall = cpu_shortfall(case, usage)
    kept = known(case.run.pace_ratio(case.slow_segments)) or known(usage.load) or usage.gpu_ratio or 1
    return shortfall > 1 and shortfall >= 1 / math.sqrt(kept)


def loading_cores(case: Case, usage: Usage) -> float:
    """What its loaders use if they are flat out, or else 0. One that is ready to run counts, if it also gets to."""
    now = usage.now
    cores = known(usage.now.cpu_cores) or 0
    training = 0.0
    # Loading may share its thread with the step, which takes at most the rest of the time.
    waited = sampled.value if (sampled := case.checks.met(check.SAMPLED_WAIT)) else None
    if waited and not usage.reading.loader_pids and cores - (1 - waited) >= waited / 2:
        return cores - (1 - waited)
    # Without a GPU, training takes its own share of the cores, and that shrinks with the rate.
    if usage.reading.loader_pids:
        training = cores - (known(now.child_cpu_cores) or 0)
    elif usage.usual and usage.gpu_load is None and not usage.gpu_ratio:
        training = (known(usage.usual.cpu_cores) or 0) * min(0.5, known(usage.load) or 0)
    elif not usage.usual and not now.gpu_utilization_ratio:
        training = sum(used for used in now.thread_cpu_cores.values() if used < tuning.FLAT_OUT_CORES / 3)
    loading = cores - training
    runs = loading * cpu_shortfall(case, usage) >= tuning.FLAT_OUT_CORES / 2
    return loading if runs and loading * (1 + (known(now.run_queue_cores) or 0) / cores) >= tuning.FLAT_OUT_CORES else 0


def slowed_gpu(case: Case, usage: Usage) -> GpuReading | None:
    """An idle GPU lowers its clock too, so a reason must show."""
    if usage.usual is None:
        return None
    for gpu in known(case.frame.gpus) or ():
        usual = usage.usual.gpu_clock_hertz.get(gpu.index, 0)
        is_hot = usage.now.gpu_held_down_ratio.get(gpu.index, 0) >= 0.5
        limit = tuning.HOT_CLOCK_RATIO if is_hot else tuning.CAPPED_CLOCK_RATIO * any(gpu.throttled.values())
        if 0 < usage.now.gpu_clock_hertz.get(gpu.index, 0) <= limit * usual:
            return gpu
    return None


def taken_gpu(case: Case, usage: Usage) -> GpuReading | None:
    """By a newcomer. A job that was always there only takes what a starved job leaves."""
    for gpu in known(case.frame.gpus) or ():
        usual = usage.usual.gpu_foreign_ratio.get(gpu.index, 0) if usage.usual else 1
        is_full = at_least(gpu.utilization_ratio, tuning.FULL_GPU_RATIO)
        has_grown = usage.now.gpu_foreign_ratio.get(gpu.index, 0) >= max(tuning.FOREIGN_GPU_RATIO, 2 * usual)
        if is_full and has_grown and rivals(case, gpu):
            return gpu
    return None


def rivals(case: Case, gpu: GpuReading) -> list[GpuProcess]:
    """Other jobs' processes that may be computing on that GPU."""
    assert case.job
    others = (process for process in known(gpu.processes) or () if process.pid not in case.job.reading.pids)
    return [process for process in others if not at_most(process.utilization_ratio, 0)]


def waits_for_a_host(usage: Usage) -> bool:
    power = ranks.power_ratio(usage)
    shares = usage.now.gpu_utilization_ratio.values()
    is_low = power is not None and power <= tuning.WAITING_POWER_RATIO
    return bool(usage.reading.owner.group) and is_low and min(shares, default=0) >= tuning.SPIN_RATIO


def is_refused_cpu(case: Case, usage: Usage) -> bool:
    return is_throttled(usage) or is_crowded_out(case, usage)


def hampers_the_gpu(case: Case, usage: Usage) -> bool:
    return bool(case.rank or slowed_gpu(case, usage) or taken_gpu(case, usage) or waits_for_a_host(usage))


def any_slows(case: Case, usage: Usage) -> bool:
    starves = swaps(usage) or waits_for_storage(usage) or loading_cores(case, usage) > 0
    return starves or is_refused_cpu(case, usage) or hampers_the_gpu(case, usage)


def any_stops(case: Case, usage: Usage) -> bool:
    """A fault on this host, which no habit and no other host excuses."""
    return case.is_suspended or swaps(usage) or storage_is_stuck(usage) or shm_is_full(case) or bool(case.lost_worker)
