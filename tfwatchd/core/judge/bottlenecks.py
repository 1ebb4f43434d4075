"""What holds a job back. The judge counts these as symptoms, and the causes put them into words."""

import math

from tfwatchd.core import tuning
from tfwatchd.core.frame import GpuProcess, GpuReading, Wait
from tfwatchd.core.frame.missing import (
    at_least,
    at_most,
    first_known,
    known,
    known_or,
)
from tfwatchd.core.judge import check
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.usage import Usage


def swaps(usage: Usage) -> bool:
    """Mapped files fault too, the swap-in may be a neighbour's, and occupied swap costs nothing."""
    now = usage.now
    least = max(tuning.SWAP_IN_BYTES_PER_SECOND, tuning.BYTES_PER_FAULT * known_or(now.major_faults_per_second, 0))
    return (
        at_least(usage.reading.swap_bytes, tuning.SWAPPED_BYTES)
        and usage.checks.test(check.FAULTS, now.major_faults_per_second, tuning.SWAP_FAULTS_PER_SECOND)
        and at_least(now.swap_in_bytes_per_second, least)
    )


def waits_for_storage(usage: Usage) -> bool:
    """With no bytes moving the storage has hung, and with more written than read it is a checkpoint."""
    now = usage.now
    limit = tuning.OWN_STORAGE_RATIO if at_least(now.io_pressure_ratio, tuning.STORAGE_RATIO) else tuning.STORAGE_RATIO
    is_reading = now.any_read_bytes_per_second > known_or(now.written_bytes_per_second, 0)
    return usage.checks.test(check.STORAGE, now.storage_wait_ratio, limit) and is_reading


def storage_is_stuck(usage: Usage) -> bool:
    waits = any(thread.wait is Wait.STORAGE for thread in usage.reading.threads)
    return (
        waits and usage.checks.test(check.STORAGE, usage.now.storage_wait_ratio, tuning.STUCK_RATIO) and usage.is_quiet
    )


def shm_is_full(case: Case) -> bool:
    job = case.job.reading
    space = known(job.shared_memory)
    return len(job.pids) > 1 and space is not None and space.free_bytes <= tuning.FULL_SHM_RATIO * space.total_bytes


def is_throttled(usage: Usage) -> bool:
    return at_least(usage.now.throttled_ratio, tuning.THROTTLED_RATIO)


def neighbour_cores(case: Case) -> float:
    """What other programs use."""
    return known_or(case.usage.now.neighbour_cpu_ratio, 0) * known_or(case.frame.known_host.cpu_count, 0)


def cpu_shortfall(case: Case) -> float:
    """How many times more CPU time it asks for than it gets; 1 unless other programs take half of it."""
    now = case.usage.now
    cores = known_or(now.cpu_cores, 0)
    queued = known_or(now.run_queue_cores, 0)
    others = neighbour_cores(case)
    is_taken = queued >= max(tuning.QUEUED_CORES, cores) and others >= max(tuning.NEIGHBOUR_CORES, cores)
    return (cores + queued) / cores if is_taken and cores and not at_least(now.throttled_ratio, 0.3) else 1


def is_crowded_out(case: Case) -> bool:
    """That shortfall explains more of the lost pace than would be left with free cores."""
    usage = case.usage
    kept = first_known(case.run.pace_ratio(case.slow_segments), usage.load, usage.gpu_ratio)
    return cpu_shortfall(case) * math.sqrt(min(1, known_or(kept, 1))) > 1


def loading_cores(case: Case) -> float:
    """What its loaders use if they are flat out, or else 0. One that is ready to run counts, if it also gets to."""
    usage = case.usage
    now = usage.now
    cores = known_or(usage.now.cpu_cores, 0)
    training = 0.0
    # Loading may share its thread with the step, which takes at most the rest of the time.
    waited = sampled.value if (sampled := case.checks.met(check.SAMPLED_WAIT)) else None
    if waited and not usage.reading.loader_pids and cores - (1 - waited) >= waited / 2:
        return cores - (1 - waited)
    # Without a GPU, training takes its own share of the cores, and that shrinks with the rate.
    if usage.reading.loader_pids:
        training = cores - known_or(now.child_cpu_cores, 0)
    elif usage.has_usual and not (usage.works_on_a_gpu or now.busiest_gpu_ratio):
        training = known_or(usage.usual.cpu_cores, 0) * min(0.5, known_or(usage.load, 0))
    elif not usage.has_usual and not now.gpu_utilization_ratio:
        training = sum(used for used in now.thread_cpu_cores.values() if used < tuning.FLAT_OUT_CORES / 3)
    loading = cores - training
    runs = loading * cpu_shortfall(case) >= tuning.FLAT_OUT_CORES / 2
    return loading if runs and loading * (1 + known_or(now.run_queue_cores, 0) / cores) >= tuning.FLAT_OUT_CORES else 0


def slowed_gpu(case: Case) -> GpuReading | None:
    """An idle GPU lowers its clock too, so a reason must show."""
    usage = case.usage
    for gpu in case.frame.known_gpus:
        usual = usage.usual.gpu_clock_hertz.get(gpu.index, 0)
        is_hot = usage.now.gpu_held_down_ratio.get(gpu.index, 0) >= 0.5
        limit = tuning.HOT_CLOCK_RATIO if is_hot else tuning.CAPPED_CLOCK_RATIO * any(gpu.throttled.values())
        if 0 < usage.now.gpu_clock_hertz.get(gpu.index, 0) <= limit * usual:
            return gpu
    return None


def taken_gpu(case: Case) -> GpuReading | None:
    """By a newcomer. A job that was always there only takes what a starved job leaves."""
    usage = case.usage
    for gpu in case.frame.known_gpus:
        usual = usage.usual.gpu_foreign_ratio.get(gpu.index, 0) if usage.has_usual else 1
        is_full = at_least(gpu.utilization_ratio, tuning.FULL_GPU_RATIO)
        has_grown = usage.now.gpu_foreign_ratio.get(gpu.index, 0) >= max(tuning.FOREIGN_GPU_RATIO, 2 * usual)
        if is_full and has_grown and rivals(case, gpu):
            return gpu
    return None


def rivals(case: Case, gpu: GpuReading) -> list[GpuProcess]:
    """Other jobs' processes that may be computing on that GPU."""
    others = gpu.processes_but(case.job.reading.pids)
    return [process for process in others if not at_most(process.utilization_ratio, 0)]


def waits_for_a_host(usage: Usage) -> bool:
    is_low = at_most(usage.power_ratio, tuning.WAITING_POWER_RATIO)
    return bool(usage.reading.owner.group) and is_low and usage.now.idlest_gpu_ratio >= tuning.SPIN_RATIO


def is_refused_cpu(case: Case) -> bool:
    return is_throttled(case.usage) or is_crowded_out(case)


def hampers_the_gpu(case: Case) -> bool:
    return bool(case.rank or slowed_gpu(case) or taken_gpu(case) or waits_for_a_host(case.usage))


def any_slows(case: Case) -> bool:
    usage = case.usage
    starves = swaps(usage) or waits_for_storage(usage) or loading_cores(case) > 0
    return starves or is_refused_cpu(case) or hampers_the_gpu(case)


def any_stops(case: Case) -> bool:
    """A fault on this host, which no habit and no other host excuses."""
    usage = case.usage
    return case.job.is_stopped or swaps(usage) or storage_is_stuck(usage) or shm_is_full(case) or bool(case.lost_worker)
