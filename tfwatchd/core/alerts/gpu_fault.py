"""A GPU fell off the bus or has a fatal error."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tfwatchd.core.frame import Blame, Frame, GpuReading
from tfwatchd.core.frame.missing import UNREAD, Missing, Reading, at_least, first_known, growth
from tfwatchd.core.history.activity import gpus_of
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge.case import title
from tfwatchd.core.thresholds import Thresholds

MAX_NAMED = 4


@dataclass(frozen=True, slots=True)
class GpuHealth:
    run: str = ""  # a lost GPU no longer lists its processes
    ecc_errors_total: Reading = UNREAD
    finding: Finding | None = None
    held_until_monotonic_seconds: float = 0
    index: int | None = None
    jobs: tuple[str, ...] = ()  # what alerts call them


def judge(
    before: Mapping[str, GpuHealth], jobs: Iterable[Job], frame: Frame, thresholds: Thresholds
) -> Mapping[str, GpuHealth]:
    if isinstance(frame.gpus, Missing):
        return before
    users: dict[str, list[Job]] = {}
    for job in jobs:
        for gpu in gpus_of(job.reading, frame):
            users.setdefault(gpu.uuid, []).append(job)
    now = frame.monotonic_seconds
    after = {}
    for gpu in frame.gpus:
        health = before.get(gpu.uuid, GpuHealth())
        own = users.get(gpu.uuid, [])
        run = own[-1].run if own else ""
        names = tuple(title(job.reading, job.run) for job in own)
        # The fault may have ended its jobs, and they are still named for as long as it lasts.
        if own or not (health.finding or gpu.errors or gpu.fault or isinstance(gpu.processes, Missing)):
            health = replace(health, run=run, jobs=names)
        if error := _error(gpu, health):
            # An error is an event, and nothing says when the GPU is sound again, so it is held for a while.
            held_until = now + thresholds.hold_seconds
            health = replace(health, finding=_finding(gpu, health, error), held_until_monotonic_seconds=held_until)
        elif gpu.fault:
            health = replace(health, finding=_finding(gpu, health, f"the driver reports: {gpu.fault}"))
        elif gpu.answered and now >= health.held_until_monotonic_seconds:
            health = replace(health, finding=None)
        ecc_errors_total = first_known(gpu.uncorrected_ecc_errors_total, health.ecc_errors_total)
        after[gpu.uuid] = replace(health, index=gpu.index, ecc_errors_total=ecc_errors_total)
    return after


def _error(gpu: GpuReading, health: GpuHealth) -> str:
    for error in gpu.errors:
        if error.blame is Blame.GPU:
            return error.text
    new_errors = growth(health.ecc_errors_total, gpu.uncorrected_ecc_errors_total)
    return f"{new_errors:.0f} new uncorrected ECC errors" if at_least(new_errors, 1) else ""


def _finding(gpu: GpuReading, health: GpuHealth, evidence: str) -> Finding:
    more = [f"{len(health.jobs) - MAX_NAMED} more"] if health.jobs[MAX_NAMED:] else []
    names = " and ".join([*health.jobs[:MAX_NAMED], *more]) or health.run
    used_by = f" It was used by {names}." if names else ""
    return Finding(
        Alert.GPU_FAULT,
        gpu.uuid,
        "unknown",
        health.run,
        summary=f"GPU {gpu.index} has failed.{used_by}",
        evidence=f"{evidence} ({', '.join(filter(None, [gpu.name, gpu.uuid]))}).",
        remedy="Move its jobs elsewhere, and read the driver's lines in journalctl -k. Then reset the GPU, or reboot."
        " If the reset finds the GPU in use, try again, or stop tfwatchd first.",
        labels=(("gpu", str(gpu.index)), ("uuid", gpu.uuid)),
    )
