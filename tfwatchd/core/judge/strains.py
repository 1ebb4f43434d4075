"""What holds a job back. The judge counts these as symptoms, and the causes put them into words."""

import math

from tfwatchd.core import tuning
from tfwatchd.core.frame import GpuReading, Wait
from tfwatchd.core.frame.missing import at_least, at_most, known
from tfwatchd.core.judge import check, ranks
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.vitals import Vitals


def swaps(vitals: Vitals) -> bool:
    """Mapped files fault too, the swap-in may be a neighbour's, and occupied swap costs nothing."""
    faults = known(vitals.now.major_faults_per_second) or 0
    return (
        at_least(vitals.reading.swap_bytes, tuning.SWAPPED_BYTES)
        and vitals.checks.test(check.FAULTS, faults, tuning.SWAP_FAULTS_PER_SECOND)
        and at_least(vitals.now.swap_in_bytes_per_second, max(tuning.SWAP_IN_BYTES_PER_SECOND, 1024 * faults))
    )


def waits_for_storage(vitals: Vitals) -> bool:
    """With no bytes moving the storage has hung, and with more written than read it is a checkpoint."""
    now = vitals.now
    limit = tuning.OWN_STORAGE_RATIO if at_least(now.io_pressure_ratio, tuning.STORAGE_RATIO) else tuning.STORAGE_RATIO
    is_reading = now.any_read_bytes_per_second > (known(now.written_bytes_per_second) or 0)
    return vitals.checks.test(check.STORAGE, now.storage_wait_ratio, limit) and is_reading


def storage_is_stuck(vitals: Vitals) -> bool:
    waits = any(thread.wait is Wait.STORAGE for thread in vitals.reading.threads)
    return (
        waits
        and vitals.checks.test(check.STORAGE, vitals.now.storage_wait_ratio, tuning.STUCK_RATIO)
        and vitals.is_quiet
    )


def shm_is_full(case: Case) -> bool:
    space = known(case.job.reading.shared_memory) if case.job and case.job.reading.pids[1:] else None
    return space is not None and space.free_bytes <= tuning.FULL_SHM_RATIO * space.total_bytes


def is_throttled(vitals: Vitals) -> bool:
    return at_least(vitals.now.throttled_ratio, tuning.THROTTLED_RATIO)


def cpu_shortfall(case: Case, vitals: Vitals) -> float:
    """How many times more CPU time it asks for than it gets; 1 unless other programs take half of it."""
    now, host = vitals.now, known(case.frame.host)
    cores, queued = known(now.cpu_cores) or 0, known(now.run_queue_cores) or 0
    others = (known(now.neighbour_cpu_ratio) or 0) * ((known(host.cpu_count) or 0) if host else 0)
    is_taken = queued >= max(tuning.QUEUED_CORES, cores) and others >= max(tuning.NEIGHBOUR_CORES, cores)
    return (cores + queued) / cores if is_taken and cores and not at_least(now.throttled_ratio, 0.3) else 1


def is_crowded_out(case: Case, vitals: Vitals) -> bool:
    """That shortfall explains more of the lost pace than would be left with free cores."""
    shortfall = cpu_shortfall(case, vitals)
    kept = known(case.run.pace_ratio(case.slow_segments)) or known(vitals.load) or vitals.gpu_ratio or 1
    return shortfall > 1 and shortfall >= 1 / math.sqrt(kept)


def loading_cores(case: Case, vitals: Vitals) -> float:
    """What its loaders use if they are flat out, or else 0. One that is ready to run counts, if it also gets to."""
    now, cores, training = vitals.now, known(vitals.now.cpu_cores) or 0, 0.0
    # Loading may share its thread with the step, which takes at most the rest of the time.
    waited = sampled.value if (sampled := case.checks.met(check.SAMPLED_WAIT)) else None
    if waited and not vitals.reading.loader_pids and cores - (1 - waited) >= waited / 2:
        return cores - (1 - waited)
    # Without a GPU, training takes its own share of the cores, and that shrinks with the rate.
    if vitals.reading.loader_pids:
        training = cores - (known(now.child_cpu_cores) or 0)
    elif vitals.usual and vitals.gpu_load is None and not vitals.gpu_ratio:
        training = (known(vitals.usual.cpu_cores) or 0) * min(0.5, known(vitals.load) or 0)
    elif not vitals.usual and not now.gpu_utilization_ratio:
        training = sum(each for each in now.thread_cpu_cores.values() if each < tuning.FLAT_OUT_CORES / 3)
    loading = cores - training
    runs = loading * cpu_shortfall(case, vitals) >= tuning.FLAT_OUT_CORES / 2
    return loading if runs and loading * (1 + (known(now.run_queue_cores) or 0) / cores) >= tuning.FLAT_OUT_CORES else 0


def slowed_gpu(case: Case, vitals: Vitals) -> GpuReading | None:
    """An idle GPU lowers its clock too, so a reason must show."""
    for gpu in known(case.frame.gpus) or () if vitals.usual else ():
        usual = vitals.usual.gpu_clock_hertz.get(gpu.index, 0) if vitals.usual else 0
        is_hot = vitals.now.gpu_held_down_ratio.get(gpu.index, 0) >= 0.5
        limit = tuning.HOT_CLOCK_RATIO if is_hot else tuning.CAPPED_CLOCK_RATIO * any(gpu.throttled.values())
        if 0 < vitals.now.gpu_clock_hertz.get(gpu.index, 0) <= limit * usual:
            return gpu
    return None


def taken_gpu(case: Case, vitals: Vitals) -> GpuReading | None:
    """By a newcomer. A job that was always there only takes what a starved job leaves."""
    for gpu in known(case.frame.gpus) or ():
        usual = vitals.usual.gpu_foreign_ratio.get(gpu.index, 0) if vitals.usual else 1
        is_full = at_least(gpu.utilization_ratio, tuning.FULL_GPU_RATIO)
        if is_full and vitals.now.gpu_foreign_ratio.get(gpu.index, 0) >= max(tuning.FOREIGN_GPU_RATIO, 2 * usual):
            own = case.job.reading.pids if case.job else ()
            if any(not (each.pid in own or at_most(each.utilization_ratio, 0)) for each in known(gpu.processes) or ()):
                return gpu
    return None


def waits_for_a_host(vitals: Vitals) -> bool:
    power, shares = ranks.power_ratio(vitals), vitals.now.gpu_utilization_ratio.values()
    is_low = power is not None and power <= tuning.WAITING_POWER_RATIO
    return bool(vitals.reading.owner.group) and is_low and min(shares, default=0) >= tuning.SPIN_RATIO


def is_refused_cpu(case: Case, vitals: Vitals) -> bool:
    return is_throttled(vitals) or is_crowded_out(case, vitals)


def hampers_the_gpu(case: Case, vitals: Vitals) -> bool:
    return bool(case.rank or slowed_gpu(case, vitals) or taken_gpu(case, vitals) or waits_for_a_host(vitals))


def any_slows(case: Case, vitals: Vitals) -> bool:
    starves = swaps(vitals) or waits_for_storage(vitals) or loading_cores(case, vitals) > 0
    return starves or is_refused_cpu(case, vitals) or hampers_the_gpu(case, vitals)


def any_stops(case: Case, vitals: Vitals) -> bool:
    """A fault on this host, which no habit and no other host excuses."""
    return case.is_suspended or swaps(vitals) or storage_is_stuck(vitals) or shm_is_full(case) or bool(case.lost_worker)
