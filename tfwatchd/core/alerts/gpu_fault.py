"""A GPU fell off the bus or has a fatal error."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tfwatchd.core.frame import Frame, GpuReading
from tfwatchd.core.frame.missing import UNREAD, Missing, Reading, at_least, growth
from tfwatchd.core.history.activity import gpus_of
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.thresholds import Thresholds

# Most other Xids are an application's own bug, or cost one job, which then crashes.
FATAL_XIDS = {
    48: "a double-bit ECC error",
    64: "a failure to remap bad memory",
    74: "an NVLink error",
    79: "fallen off the bus",
    95: "an uncontained memory error",
    119: "a timeout of its firmware",
    120: "an error in its firmware",
    140: "an unrecovered ECC error",
}


@dataclass(frozen=True, slots=True)
class GpuHealth:
    run: str = ""  # a lost GPU no longer lists its processes
    ecc_errors_total: Reading = UNREAD
    finding: Finding | None = None
    held_until_monotonic_seconds: float = 0


def judge(
    before: Mapping[str, GpuHealth], jobs: Iterable[Job], frame: Frame, thresholds: Thresholds
) -> Mapping[str, GpuHealth]:
    if isinstance(frame.gpus, Missing):
        return before
    runs = {gpu.uuid: job.run for job in jobs for gpu in gpus_of(job.reading, frame.gpus)}
    now, after = frame.monotonic_seconds, {}
    for gpu in frame.gpus:
        health = before.get(gpu.uuid, GpuHealth())
        run = runs.get(gpu.uuid, health.run)
        if error := _error(gpu, health):
            # An error is an event, and nothing says when the GPU is sound again, so it is held for a while.
            held_until = now + thresholds.hold_seconds
            health = replace(health, finding=_finding(gpu, run, error), held_until_monotonic_seconds=held_until)
        elif gpu.fault:
            health = replace(health, finding=_finding(gpu, run, f"NVML reports: {gpu.fault}"))
        elif gpu.answered and now >= health.held_until_monotonic_seconds:
            health = replace(health, finding=None)
        if not isinstance(gpu.uncorrected_ecc_errors_total, Missing):
            health = replace(health, ecc_errors_total=gpu.uncorrected_ecc_errors_total)
        after[gpu.uuid] = health if isinstance(gpu.processes, Missing) else replace(health, run=runs.get(gpu.uuid, ""))
    return after


def _error(gpu: GpuReading, health: GpuHealth) -> str:
    for xid in gpu.xids:
        if xid in FATAL_XIDS:
            return f"Xid {xid}: {FATAL_XIDS[xid]}"
    new_errors = growth(health.ecc_errors_total, gpu.uncorrected_ecc_errors_total)
    return f"{new_errors:.0f} new uncorrected ECC errors" if at_least(new_errors, 1) else ""


def _finding(gpu: GpuReading, run: str, evidence: str) -> Finding:
    return Finding(
        Alert.GPU_FAULT,
        gpu.uuid,
        "unknown",
        run,
        summary=f"GPU {gpu.index} has failed" + (f" under {run}." if run else "."),
        evidence=f"{evidence} ({', '.join(filter(None, [gpu.name, gpu.uuid]))}).",
        remedy="Move its jobs elsewhere, read the Xid lines in journalctl -k, then reset the GPU or reboot the host.",
        labels=(("gpu", str(gpu.index)), ("uuid", gpu.uuid)),
    )
