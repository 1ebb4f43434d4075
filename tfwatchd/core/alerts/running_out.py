"""A trend meets the limit that binds the job: OutOfMemorySoon and DiskFullSoon."""

from collections.abc import Container, Iterator, Mapping

from tfwatchd.core.causes import disk_full
from tfwatchd.core.frame.missing import (
    known,
)
from tfwatchd.core.history import saves
from tfwatchd.core.history.capacity import Pool
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.trends import Forecast, Trend
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge import kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import duration, number, size

# A cgroup or the host can fill by a neighbour's doing.
MIN_OWN_RATIO = 0.5
# A caching allocator grows in jumps, whenever a larger batch comes, and gives memory back before it fails.
LEAKING_RATIO = 0.5
# While a checkpoint is written, the one that it replaces still takes room.
SETTLE_SECONDS = 60
_NAMES = {
    Pool.CGROUP: "its memory limit",
    Pool.HOST: "the host's memory",
    Pool.SHARED_MEMORY: "its /dev/shm",
    Pool.GPU: "its GPU's memory",
    Pool.DISK: "its disk",
    Pool.INODES: "its disk's inodes",
}


def detect(case: Case, firing: Container[str]) -> Iterator[Finding]:
    job = case.job
    if not job.is_visible or case.kind in kinds.SERVING:
        return
    forecasts = [(pool, trend.forecast) for pool, trend in job.trends.items() if trend.forecast]
    soonest_first = dict(sorted(forecasts, key=lambda pair: pair[1].seconds_left))
    yield from filter(None, [_of_memory(case, job, soonest_first, firing), _of_disk(case, job, soonest_first, firing)])


def _of_memory(case: Case, job: Job, forecasts: Mapping[Pool, Forecast], firing: Container[str]) -> Finding | None:
    was_firing = f"{Alert.MEMORY}/{case.subject}" in firing
    for pool, forecast in forecasts.items():
        if pool is Pool.GPU and (was_firing or _leaks_on_its_gpu(job, forecast)):
            remedy = case.fitting(
                "Look for arrays that stay on the GPU after their step",
                tensorflow="Look for retracing, and for models or variables that are built in a loop",
                pytorch="Look for losses or outputs that are kept without .item() or .detach().cpu()",
            )
            remedy += ". Save a checkpoint."
            return _finding(Alert.MEMORY, case.subject, "unknown", case, pool, forecast, remedy)
        if pool is Pool.SHARED_MEMORY or (pool in (Pool.CGROUP, Pool.HOST) and (was_firing or _is_own(job, forecast))):
            remedy = case.fitting(
                "Look for lists, caches or logged tensors that grow with each step",
                tensorflow="Look for retracing, cache() or models built in a loop (clear_session)",
                pytorch="Look for logged tensors that are not detached, and Python lists in a data set with workers",
            )
            cause = "shm_full" if pool is Pool.SHARED_MEMORY else "unknown"
            remedy += ". Save a checkpoint, and raise the limit until that is fixed."
            return _finding(Alert.MEMORY, case.subject, cause, case, pool, forecast, remedy)
    return None


def _of_disk(case: Case, job: Job, forecasts: Mapping[Pool, Forecast], firing: Container[str]) -> Finding | None:
    if (disk := known(case.run.disk)) is None:
        return None
    # One alert for each user of a file system, however many jobs they have: receivers are routed by user.
    subject = f"device {disk.device} of {job.reading.owner.user}"
    for pool, forecast in forecasts.items():
        if pool in (Pool.DISK, Pool.INODES):
            return _finding(Alert.DISK, subject, "disk_full", case, pool, forecast, disk_full.REMEDY)
    if figures := _no_room_to_save(case, job, disk.free_bytes, f"{Alert.DISK}/{subject}" in firing):
        summary = f"{case.name} has no free space for its next checkpoint."
        return Finding(Alert.DISK, subject, "disk_full", case.run.path, summary, figures, disk_full.REMEDY)
    return None


def _leaks_on_its_gpu(job: Job, forecast: Forecast) -> bool:
    is_steady = job.trends[Pool.GPU].rising_ratio(forecast.seen_seconds) >= LEAKING_RATIO
    return is_steady and _is_own(job, forecast, Pool.OWN_GPU)


def _is_own(job: Job, forecast: Forecast, pool: Pool = Pool.OWN) -> bool:
    own = job.trends.get(pool, Trend())
    grown = forecast.used - forecast.started_from
    return own.growth(forecast.seen_seconds) >= MIN_OWN_RATIO * grown


def _no_room_to_save(case: Case, job: Job, free_bytes: float, was_firing: bool) -> str:
    made = [save for save in case.run.saves if save.wall_time >= case.started_wall_time]
    if len(made) < 2 or made[-1].path == made[-2].path or free_bytes >= made[-1].size_bytes:
        return ""
    if job.unsaved_seconds < SETTLE_SECONDS and not was_firing:
        return ""
    gap = saves.regular_gap_seconds(case.run.saves, case.started_wall_time)
    due = f", and the next is due in {duration(max(0, gap - job.unsaved_seconds))}" if gap else ""
    return f"{size(free_bytes)} is free; the last checkpoint took {size(made[-1].size_bytes)}{due}."


def _finding(
    alert: Alert, subject: str, cause: str, case: Case, pool: Pool, forecast: Forecast, remedy: str
) -> Finding:
    show = number if pool is Pool.INODES else size
    return Finding(
        alert,
        subject,
        cause,
        case.run.path,
        summary=f"{case.name} will use up {_NAMES[pool]} in about {duration(forecast.seconds_left)}.",
        evidence=f"{show(forecast.used)} of {show(forecast.capacity)} is in use, and has grown by"
        f" {show(60 * forecast.per_second)} a minute for {duration(forecast.seen_seconds)}.",
        remedy=remedy,
    )
