"""Turns NVIDIA's units, bits and numbers into a frame's facts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tfwatchd.core.frame import Blame, GpuError, GpuProcess, GpuReading, GpuWork
from tfwatchd.core.frame.missing import Missing, Reading
from tfwatchd.core.text import clean

Answer = Mapping[str, Any]

_UNSUPPORTED = Missing("this GPU or driver does not report it")
_REASONS = {
    "power_cap": 0x4,
    "hardware_slowdown": 0x8,
    "software_thermal": 0x20,
    "hardware_thermal": 0x40,
    "power_brake": 0x80,
}
# NVIDIA's catalog asks for a reset after these. For 144 to 150 and 154, the recovery action says whether one is needed.
_OF_THE_GPU = {
    46: "it has stopped processing",
    48: "a double-bit ECC error",
    62: "its microcontroller has halted",
    64: "a failure to remap bad memory",
    74: "an NVLink error",
    79: "fallen off the bus",
    95: "an uncontained memory error",
    110: "a security fault",
    119: "a timeout of its firmware",
    120: "an error in its firmware",
    136: "a link has failed to start",
    140: "an unrecovered ECC error",
    143: "it has failed to start",
    155: "an NVLink error",
    156: "a part of it was retired",
    158: "a fatal timeout",
}
_OF_A_JOB = {
    13: "a kernel raised an exception",
    31: "a kernel used an illegal address",
    43: "a kernel failed, as on a device-side assert",
    68: "a video decoder raised an exception",
}
# Cleaning up after a killed process, and notes on memory and on the recovery action, say nothing of why a job died.
_NO_NEWS = (45, 63, 92, 154)
_UNFIT = {
    1: "it needs a reset",
    2: "the host needs a reboot",
    3: "its traffic with other GPUs must be drained",
    5: "its IMEX domain must be recovered",
    6: "its bus needs a reset",
    7: "the whole system needs a reboot",
}
_DRAIN_AND_RESET = 4
_NO_SPARE_ROWS = "it has failed to remap bad memory, and should be replaced"


def error(xid: int) -> GpuError | None:
    if xid in _NO_NEWS:
        return None
    if xid in _OF_THE_GPU:
        return GpuError(f"Xid {xid}: {_OF_THE_GPU[xid]}", Blame.GPU)
    if xid in _OF_A_JOB:
        return GpuError(f"Xid {xid}: {_OF_A_JOB[xid]}", Blame.JOB)
    return GpuError(f"Xid {xid}", Blame.UNKNOWN)


def needs_a_reset(gpu: GpuReading) -> bool:
    """No reset brings back a GPU's spare rows."""
    return bool(gpu.fault) and gpu.fault != _NO_SPARE_ROWS


def have_usual_indexes(answers: Sequence[Answer]) -> bool:
    """Slurm may count by the device files, and counts each MIG instance as a GPU."""
    minors = [answer["minor"] for answer in answers if answer.get("minor") is not None]
    return minors == sorted(minors) and all(answer.get("instances") is None for answer in answers)


def _scaled(value: float | None, multiplier: float = 1, divisor: float = 1) -> Reading:
    return _UNSUPPORTED if value is None else value * multiplier / divisor


def _work(values: Mapping[str, float]) -> GpuWork:
    cores, matrix, memory = (_scaled(values.get(name), divisor=100) for name in ("sm", "tensor", "memory"))
    return GpuWork(
        cores, matrix, memory, {name: mebibytes * (1 << 20) for name, mebibytes in values.items() if " " in name}
    )


def _processes(answer: Answer, our_pids: Mapping[int, int]) -> tuple[GpuProcess, ...]:
    found = []
    counts = Counter(instance for *_, instance in answer["processes"])
    for pid, used, share, instance in answer["processes"]:
        part = "" if answer["instances"] is None else str(instance)
        # MIG gives no utilization, but the counters of an instance tell that of its only process.
        own = answer["work"].get(part, {}).get("any") if part and counts[instance] == 1 else share
        found.append(GpuProcess(our_pids.get(pid, pid), _scaled(used), _scaled(own, divisor=100), part))
    return tuple(found)


def _fault(action: int | None, has_no_spare_rows: bool) -> str:
    if action and action != _DRAIN_AND_RESET:
        return _UNFIT.get(action, f"it needs NVIDIA's recovery action {action}")
    return _NO_SPARE_ROWS if has_no_spare_rows else ""


def of(index: int, answer: Answer, has_usual_index: bool, our_pids: Mapping[int, int]) -> GpuReading:
    reasons = answer["reasons"]
    action = answer["action"]
    *rows, is_pending, has_failed = answer["rows"] or (False, False)
    due = "the driver asks for that" if action == _DRAIN_AND_RESET else ""
    # A GPU that shares the host's memory, such as a GB10, reads 0 however hard it works.
    memory_utilization = answer["memory_utilization"] if answer["memory_total"] else None
    return GpuReading(
        index=index,
        uuid=answer["uuid"],
        name=clean(answer["name"] or ""),
        fault=_fault(action, has_failed),
        utilization_ratio=_scaled(answer["utilization"], divisor=100),
        memory_utilization_ratio=_scaled(memory_utilization, divisor=100),
        memory_used_bytes=_scaled(answer["memory_used"]),
        memory_total_bytes=_scaled(answer["memory_total"]),
        power_watts=_scaled(answer["power"], divisor=1000),
        power_limit_watts=_scaled(answer["power_limit"], divisor=1000),
        temperature_celsius=_scaled(answer["temperature"]),
        sm_clock_hertz=_scaled(answer["sm_clock"], 1e6),
        memory_clock_hertz=_scaled(answer["memory_clock"], 1e6),
        uncorrected_ecc_errors_total=_scaled(answer["ecc"]),
        throttled={} if reasons is None else {name: bool(reasons & bit) for name, bit in _REASONS.items()},
        processes=_UNSUPPORTED if answer["processes"] is None else _processes(answer, our_pids),
        work={part: _work(values) for part, values in answer["work"].items()},
        energy_joules_total=_scaled(answer["energy"], divisor=1000),
        remapped_rows_total=dict(zip(("correctable", "uncorrectable"), rows, strict=False)),
        reset_reason="bad memory is remapped only at a reset" if is_pending else due,
        has_usual_index=has_usual_index,
    )
