"""What the events of the profiler of TensorFlow 2 and JAX mean, in its .xplane.pb and in its trace.json alike."""

import re
import zlib
from collections.abc import Mapping
from typing import Any

from tfwatchd.offline.traces.executor import op_of
from tfwatchd.offline.traces.timeline import Kind, Lane, Op, Timeline

STATS = frozenset(
    {"step_num", "tf_op", "annotation", "hlo_op", "hlo_module", "requested_bytes", "kernel_details", "memcpy_details"}
)
_MAX_KERNEL_NAME = 100
_PYTHON = re.compile(r"\$(\S+\.py:\d+ .+)")
_OP = re.compile(r"([\w.][\w./>-]*):([A-Z_]\w*)(?:#.*)?")
_EAGER = re.compile(r"EagerLocalExecute: ([A-Z]\w*)")
_DEVICE = re.compile(r"/device:((?:GPU|TPU):\d+)")
_LAYOUT_KERNEL = re.compile(r"nchwToNhwc|nhwcToNchw|SwapDimension\w*")
# The time of these is only a wait for the threads that they run.
_ASYNCHRONOUS = re.compile(r"Root|Model|Prefetch|Parallel|MapAndBatch|MaxIntraOp|PrivateThread|Options")


def layout_kernel(name: str) -> Op | None:
    """cuDNN and TensorFlow transpose inside a convolution whose layout does not suit the GPU."""
    return Op(match[0], "Transpose") if (match := _LAYOUT_KERNEL.search(name)) else None


def kernel(name: str) -> Op:
    """Many kernels differ only in their template arguments, which can be thousands of characters long."""
    if len(name := name.removeprefix("void ")) > _MAX_KERNEL_NAME:
        name = f"{name[:_MAX_KERNEL_NAME]}... #{zlib.crc32(name.encode(errors='replace')):08x}"
    return Op(name, "kernel")


def _device_op(name: str, stats: Mapping[str, Any]) -> Op:
    if name.startswith(("Memcpy", "Memset")):
        return op_of(name, name)
    named = str(stats.get("tf_op") or stats.get("annotation") or "").partition("#")[0].rpartition("::")[2]
    match = _OP.fullmatch(named)
    op = op_of(match[1], match[2]) if match else kernel(str(stats.get("hlo_op") or name))
    return op if op.type == "Transpose" else layout_kernel(name) or op


def _host_op(name: str, stats: Mapping[str, Any]) -> Op | None:
    if match := _OP.fullmatch(name):
        return op_of(match[1], match[2])
    if name == "IteratorGetNextOp::DoCompute":
        return op_of("IteratorGetNext", "IteratorGetNext")
    if name.startswith("Iterator::"):
        stage = re.sub(r"\[\d+\]", "", name.rpartition("::")[2])
        return Op(stage, "tf.data", Kind.IDLE if _ASYNCHRONOUS.match(stage) else Kind.STAGE)
    if match := _EAGER.fullmatch(name):
        op = op_of(match[1], match[1])
        return op._replace(kind=Kind.WRAPPER) if op.kind is Kind.OP else op
    if "hlo_op" in stats and "kernel_details" not in stats:  # compiled by XLA for the CPU
        return Op(str(stats["hlo_op"]), re.sub(r"\.\d+$", "", str(stats["hlo_op"])))
    return None


def _framework(name: str, stats: Mapping[str, Any]) -> str | None:
    if name.startswith("PjitFunction") or str(stats.get("hlo_module")).startswith(("jit_", "pmap_")):
        return "JAX"
    is_tensorflow = name.startswith(("Eager", "TFE_")) or _OP.fullmatch(str(stats.get("tf_op") or name))
    return "TensorFlow" if is_tensorflow else None


def add(timeline: Timeline, lane: Lane, name: str, stats: Mapping[str, Any], start: float, length: float) -> None:
    if timeline.framework != "JAX":  # which often reads its input with TensorFlow
        timeline.framework = _framework(name, stats) or timeline.framework
    if "step_num" in stats and not lane.runs_kernels and str(stats["step_num"]).isdecimal():
        timeline.add_step(start, start + length, int(str(stats["step_num"])[:18]))
        timeline.steps_adjoin = lane.marks_steps = True
    elif call := _PYTHON.fullmatch(name):
        timeline.add_caller(lane, call[1], "Python", start, length)
    elif lane.runs_kernels:
        timeline.add(lane, _device_op(name, stats), start, length)
    elif op := _host_op(name, stats):
        timeline.add(lane, op, start, length)
    elif name == "MemoryAllocation":
        size = str(stats.get("requested_bytes", 0))[:18]
        # It takes no time. The product keeps a length that is NaN or infinite invalid.
        timeline.add(lane, Op(name, "", Kind.ALLOCATION), start, 0 * length, int(size) if size.isdecimal() else 0)


def settle(timeline: Timeline, lane: Lane, plane: str, name: str) -> bool:
    """False for a line that only repeats the streams' time."""
    lane.name = name
    if device := _DEVICE.search(plane):
        timeline.devices.add(device[1])
        lane.move_to(device[1])
        return name.startswith("Stream") if device[1].startswith("GPU") else name == "XLA Ops"
    return True


def is_pipeline(lane: Lane) -> bool:
    return lane.name.startswith("tf_data") and not lane.name.startswith("tf_data_iterator_get_next")
