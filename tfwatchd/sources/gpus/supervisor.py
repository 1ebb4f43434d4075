"""The GPUs, as told by a child process that can be killed when NVML hangs."""

import json
import os
import select
import subprocess
import sys
import time
from dataclasses import replace
from typing import Any, NamedTuple

from tfwatchd.core.frame import GpuProcess, GpuReading
from tfwatchd.core.frame.missing import Missing, Reading
from tfwatchd.core.text import clean

# Without persistence mode, starting NVML wakes each GPU in turn.
START_SECONDS = 30.0
ANSWER_SECONDS = 10.0
RETRY_SECONDS = 15.0
# A GPU that failed is opened anew this often, since a reset leaves the old handles dead.
REOPEN_SECONDS = 60.0
NO_DRIVER_RETRY_SECONDS = 600.0
_LIBRARY_NOT_FOUND = 12
_UNSUPPORTED = Missing("this GPU or driver does not report it")
_REASONS = {
    "power_cap": 0x4,
    "hardware_slowdown": 0x8,
    "software_thermal": 0x20,
    "hardware_thermal": 0x40,
    "power_brake": 0x80,
}


class GpusReport(NamedTuple):
    gpus: tuple[GpuReading, ...] | Missing
    problem: str


class _Failure(Exception):
    def __init__(self, problem: str, retry_seconds: float) -> None:
        self.problem, self.retry_seconds = problem, retry_seconds


class _Child:
    def __init__(self) -> None:
        module = next(
            filter(os.path.isfile, (os.path.join(folder, "pynvml.py") for folder in sys.path if folder)), None
        )
        if module is None:
            raise _Failure("the package nvidia-ml-py is not installed", NO_DRIVER_RETRY_SECONDS)
        script = os.path.join(os.path.dirname(__file__), "nvml_child.py")
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", script, module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is the daemon's to handle
        )
        self.started = time.monotonic()
        self.patience_seconds = START_SECONDS
        self._buffer = b""

    def ask(self, passed_over: set[int]) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write(json.dumps(sorted(passed_over)).encode() + b"\n")
        except BrokenPipeError:
            return  # its last words say why

    def hear(self) -> Any:
        assert self.process.stdout
        waiting = select.poll()
        waiting.register(self.process.stdout, select.POLLIN)
        while b"\n" not in self._buffer:
            if not waiting.poll(self.patience_seconds * 1000):
                raise TimeoutError
            if not (chunk := self.process.stdout.read(1 << 16)):
                raise _Failure("the process that reads NVML has died", RETRY_SECONDS)
            self._buffer += chunk
        line, _, self._buffer = self._buffer.partition(b"\n")
        if not line.startswith(b"{"):
            return self.hear()  # the library's own warning
        message = json.loads(line)
        if message.get("code") == _LIBRARY_NOT_FOUND:
            raise _Failure("no NVIDIA driver is installed", NO_DRIVER_RETRY_SECONDS)
        if "failed" in message:
            raise _Failure(f"NVML reports: {message['failed']}", RETRY_SECONDS)
        return message

    def kill(self) -> bool:
        """False if it survives, stuck in the driver."""
        self.process.kill()
        try:
            self.process.communicate(timeout=1)
        except subprocess.TimeoutExpired:
            return False
        return True


class Gpus:
    def __init__(self) -> None:
        self._child: _Child | None = None
        self._survivor: _Child | None = None
        self._known: dict[str, GpuReading] = {}
        self._hanging: set[int] = set()
        self._problem = ""
        self._retry_at = 0.0
        self._reopen = False

    def poll(self) -> GpusReport:
        if self._survivor and self._survivor.process.poll() is None:
            return self._failed("an NVML call hangs, and its process cannot be killed")
        if time.monotonic() < self._retry_at:
            return self._failed(self._problem)
        if self._child and self._reopen and time.monotonic() - self._child.started >= REOPEN_SECONDS:
            self._hanging.clear()
            self.stop()
        try:
            self._child = self._child or _Child()
            return self._read(self._child)
        except _Failure as failure:
            self.stop()
            self._retry_at = time.monotonic() + failure.retry_seconds
            return self._failed(failure.problem)

    def close(self) -> None:
        if child := self._child:
            child.process.kill()

    def stop(self) -> None:
        child, self._child = self._child, None
        self._survivor = child if child and not child.kill() else None

    def _failed(self, problem: str) -> GpusReport:
        self._problem = problem
        return GpusReport(Missing(problem), problem)

    def _read(self, child: _Child) -> GpusReport:
        child.ask(self._hanging)
        answers: list[dict[str, Any]] = []
        count = 0
        try:
            count = child.hear()["count"]
            while len(answers) < count:
                answers.append(child.hear())
            xids = child.hear()["xids"]
        except TimeoutError:
            if len(answers) == count:
                raise _Failure("an NVML call hangs", RETRY_SECONDS) from None
            self._hanging.add(len(answers))  # the next child passes it over, so that the others are read
            raise _Failure(f"an NVML call hangs on GPU {len(answers)}", 0) from None
        child.patience_seconds = ANSWER_SECONDS

        gpus = {each["uuid"]: _reading(index, each) for index, each in enumerate(answers) if "uuid" in each}
        self._known.update({uuid: GpuReading(gpu.index, uuid, gpu.name) for uuid, gpu in gpus.items()})
        silent = {gpu.index: gpu for uuid, gpu in self._known.items() if uuid not in gpus}
        problems = []
        for index, answer in enumerate(answers):
            if "uuid" not in answer:
                gpu = silent.pop(index, None) or GpuReading(index, f"unknown-{index}")
                gpus[gpu.uuid] = replace(gpu, answered=False, fault=answer.get("fault", ""))
                # One that never answered is not ours to see, as under another job's device cgroup.
                if "error" in answer and (gpu.uuid in self._known or index in self._hanging):
                    problems.append(f"GPU {index}: {answer['error']}")
        for gpu in silent.values():
            gpus[gpu.uuid] = replace(gpu, answered=False, fault="the driver no longer lists it")
        for uuid, xid in xids:
            if uuid in gpus:
                gpus[uuid] = replace(gpus[uuid], xids=(*gpus[uuid].xids, xid))
        self._reopen = bool(problems) or any(gpu.fault for gpu in gpus.values())
        return GpusReport(tuple(sorted(gpus.values(), key=lambda gpu: gpu.index)), "; ".join(problems))


def _scaled(value: float | None, multiplier: float = 1, divisor: float = 1) -> Reading:
    return _UNSUPPORTED if value is None else value * multiplier / divisor


def _reading(index: int, answer: dict[str, Any]) -> GpuReading:
    reasons, listed = answer["reasons"], answer["processes"]
    processes = [GpuProcess(pid, _scaled(used), _scaled(share, divisor=100)) for pid, used, share in listed or ()]
    return GpuReading(
        index=index,
        uuid=answer["uuid"],
        name=clean(answer["name"] or ""),
        utilization_ratio=_scaled(answer["utilization"], divisor=100),
        memory_utilization_ratio=_scaled(answer["memory_utilization"], divisor=100),
        memory_used_bytes=_scaled(answer["memory_used"]),
        memory_total_bytes=_scaled(answer["memory_total"]),
        power_watts=_scaled(answer["power"], divisor=1000),
        power_limit_watts=_scaled(answer["power_limit"], divisor=1000),
        temperature_celsius=_scaled(answer["temperature"]),
        sm_clock_hertz=_scaled(answer["sm_clock"], 1e6),
        memory_clock_hertz=_scaled(answer["memory_clock"], 1e6),
        uncorrected_ecc_errors_total=_scaled(answer["ecc"]),
        throttled={} if reasons is None else {name: bool(reasons & bit) for name, bit in _REASONS.items()},
        processes=_UNSUPPORTED if listed is None else tuple(processes),
    )
