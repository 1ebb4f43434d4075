"""Reads the GPUs in a process of its own, because an NVML call can hang for ever.

Its arguments are the path of pynvml.py and whether to read GPM. It imports nothing of ours, so that it stays small.
Each line in lists GPU indexes to pass over. Lines out are JSON: the count, then one for each GPU, then the Xids.
"""

import contextlib
import ctypes
import importlib.util
import json
import math
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

# By its path, since the package that was once published as pynvml is a folder, and would win an import.
_spec = importlib.util.spec_from_file_location("pynvml", sys.argv[1])
assert _spec and _spec.loader
pynvml: Any = importlib.util.module_from_spec(_spec)
sys.modules["pynvml"] = pynvml
_spec.loader.exec_module(pynvml)

_READS_GPM = json.loads(sys.argv[2])
_PR_SET_PDEATHSIG = 1
_MAX_EVENTS = 64
_FAULTS = {15: "it has fallen off the bus", 16: "it needs a reset"}
_UTILIZATION_SAMPLES = 1
_MEMORY_SAMPLES = 2
_RECOVERY_ACTION_FIELD = 230
_GPM_METRICS = {"any": 1, "sm": 2, "tensor": 5, "memory": 10}
_GPM_METRICS |= {"pcie out": 20, "pcie in": 21, "nvlink in": 60, "nvlink out": 61}
# The energy counter moves about ten times a second, and GPM's samples must be 100 ms apart.
_MIN_ENERGY_SECONDS = 1
_MIN_GPM_SECONDS = 0.15
_MAX_MIG_INSTANCES = 16


def _say(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def _attempt(name: str, *arguments: Any) -> Any:
    """None unless this pynvml, driver and GPU support it, and we may ask."""
    function: Callable[..., Any] | None = getattr(pynvml, f"nvml{name}", None)
    try:
        return function(*arguments) if function else None
    except pynvml.NVMLError as error:
        if error.value in _FAULTS:
            raise
    return None


def _optional(names: str, *arguments: Any) -> Any:
    """The first of these that answers."""
    for name in names.split():
        if (answer := _attempt(f"DeviceGet{name}", *arguments)) is not None:
            return answer
    return None


def _is_mps_server(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", "rb") as name:
        return name.read().startswith(b"nvidia-cuda-mps")
    return False


class _Counters:
    """GPM for a GPU or one MIG instance. It takes no lock, but may share its counters with DCGM."""

    def __init__(self) -> None:
        self._samples = [_attempt("GpmSampleAlloc"), _attempt("GpmSampleAlloc")]
        self._taken = -math.inf

    def read(self, handle: Any, part: str) -> dict[str, float]:
        """Since the last call."""
        before = self._taken
        now = time.monotonic()
        if now - before < _MIN_GPM_SECONDS:
            return {}
        self._samples.reverse()
        source = ("GpmMigSampleGet", handle, int(part)) if part else ("GpmSampleGet", handle)
        self._taken = now if _attempt(*source, self._samples[1]) else -math.inf
        if -math.inf in (before, self._taken):
            return {}
        query = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_METRICS), *self._samples)
        for metric, number in zip(query.metrics, _GPM_METRICS.values(), strict=False):
            metric.metricId = number
        answers = zip(_GPM_METRICS, query.metrics, strict=False) if _attempt("GpmMetricsGet", query) else ()
        return {name: answer.value for name, answer in answers if not answer.nvmlReturn and 0 <= answer.value < 1e9}


class _Gpu:
    def __init__(self, index: int) -> None:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self.handle = handle
        self.identity = {"uuid": pynvml.nvmlDeviceGetUUID(handle), "name": _optional("Name", handle)}
        self.identity["minor"] = _optional("MinorNumber", handle)
        support = _attempt("GpmQueryDeviceSupport", handle)
        self._has_gpm = _READS_GPM and support and support.isSupportedDevice
        self._counters: dict[str, _Counters] = defaultdict(_Counters)
        self._seen: dict[int | None, int] = {}  # the time of the last sample of each kind; None is the processes'
        self._energy = (0.0, math.inf)  # when it was last read, and its count

    def read(self) -> dict[str, Any]:
        handle = self.handle
        rates = _optional("UtilizationRates", handle)
        instances = self._instances()
        # The first version counts the driver's reserve as used, which nvidia-smi does not.
        memory = _optional("MemoryInfo", handle, pynvml.nvmlMemory_v2) or _optional("MemoryInfo", handle)
        energy = _optional("TotalEnergyConsumption", handle)
        action = _optional("FieldValues", handle, [_RECOVERY_ACTION_FIELD])
        readings = {
            "utilization": rates and self._mean(_UTILIZATION_SAMPLES, rates.gpu),
            "memory_utilization": rates and self._mean(_MEMORY_SAMPLES, rates.memory),
            "memory_used": memory and memory.used,
            "memory_total": memory and memory.total,
            "energy": energy,
            "power": self._mean_power(energy) or _optional("PowerUsage", handle),
            "power_limit": _optional("EnforcedPowerLimit", handle),
            "temperature": _optional("TemperatureV Temperature", handle, pynvml.NVML_TEMPERATURE_GPU),
            "sm_clock": _optional("ClockInfo", handle, pynvml.NVML_CLOCK_SM),
            "memory_clock": _optional("ClockInfo", handle, pynvml.NVML_CLOCK_MEM),
            "reasons": _optional("CurrentClocksEventReasons CurrentClocksThrottleReasons", handle),
            "ecc": _optional(
                "TotalEccErrors", handle, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
            ),
            "rows": _optional("RemappedRows", handle),
            "action": action[0].value.uiVal if action and not action[0].nvmlReturn else None,
            "instances": instances,
            "processes": self._processes(),
        }
        if all(value is None for value in readings.values()):
            return {"error": "every query failed"}
        return self.identity | readings | {"work": self._work(instances)}

    def _mean(self, kind: int, latest: int) -> float:
        """Of the driver's own samples since the last call. One reading covers a second at most."""
        seen = self._seen.get(kind, 0)
        _, samples = _optional("Samples", self.handle, kind, seen) or (0, [])
        new = {sample.timeStamp: sample.sampleValue.uiVal for sample in samples if sample.timeStamp > seen}
        self._seen[kind] = max(new, default=seen)
        return sum(new.values()) / len(new) if seen and new else latest

    def _mean_power(self, energy: int | None) -> float | None:
        if energy is None:
            return None
        then, before = self._energy
        now = time.monotonic()
        self._energy = now, energy
        return (energy - before) / (now - then) if energy > before and now - then >= _MIN_ENERGY_SECONDS else None

    def _instances(self) -> list[int] | None:
        """None unless MIG is on."""
        if not (_optional("MigMode", self.handle) or [0])[0]:
            return None
        count = min(_MAX_MIG_INSTANCES, _optional("MaxMigDeviceCount", self.handle) or 0)
        devices = filter(None, (_optional("MigDeviceHandleByIndex", self.handle, at) for at in range(count)))
        return sorted({_optional("GpuInstanceId", device) for device in devices} - {None})

    def _work(self, instances: list[int] | None) -> dict[str, dict[str, float]]:
        if not self._has_gpm:
            return {}
        found = {}
        for part in map(str, instances) if instances else [""]:
            if work := self._counters[part].read(self.handle, part):
                found[part] = work
        return found

    def _processes(self) -> Any:
        """Each one's pid, memory, utilization and MIG instance. None if they cannot be listed."""
        listed = _optional("ComputeRunningProcesses_v3 ComputeRunningProcesses_v2", self.handle)
        if not listed:
            return listed
        clients = _optional("MPSComputeRunningProcesses_v3", self.handle)
        if clients:  # the driver credits their work to the server, so their own shares are not known
            listed = list(
                {process.pid: process for process in (*listed, *clients) if not _is_mps_server(process.pid)}.values()
            )
        # Each process's share is costly to ask for, and matters only where they share.
        shares = self._shares() if len(listed) > 1 and not clients else None
        # In a container, the samples may have the host's pids while the list has ours.
        if shares and shares.keys().isdisjoint(process.pid for process in listed):
            shares = None
        return [
            [
                process.pid,
                process.usedGpuMemory,
                None if shares is None else shares.get(process.pid, 0),
                process.gpuInstanceId,
            ]
            for process in listed
        ]

    def _shares(self) -> dict[int, int] | None:
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(self.handle, self._seen.get(None, 0))
        except pynvml.NVMLError as error:
            return {} if error.value == pynvml.NVML_ERROR_NOT_FOUND else None  # no process was busy
        shares = {}
        for sample in sorted(samples, key=lambda sample: sample.timeStamp):
            self._seen[None] = sample.timeStamp
            shares[sample.pid] = sample.smUtil
        return shares


def _fit_process_records() -> None:
    """The first drivers of the 535 series have a field more in each record. Their set of functions tells them."""
    names = ("nvmlDeviceGetConfComputeMemSizeInfo", "nvmlDeviceGetRunningProcessDetailList")
    if [hasattr(pynvml.nvmlLib, name) for name in names] == [True, False]:
        record = pynvml.c_nvmlProcessInfo_v2_t
        field = ("usedGpuCcProtectedMemory", ctypes.c_ulonglong)
        pynvml.c_nvmlProcessInfo_t = type("Record", record.__bases__, {"_fields_": [*record._fields_, field]})
        pynvml.c_nvmlProcessInfo_v3_t = pynvml.c_nvmlProcessInfo_t


class _Driver:
    def __init__(self) -> None:
        pynvml.nvmlInit()
        _fit_process_records()
        self._gpus: dict[int, _Gpu] = {}
        self._events = None
        with contextlib.suppress(pynvml.NVMLError):
            self._events = pynvml.nvmlEventSetCreate()

    def read(self, index: int) -> dict[str, Any]:
        try:
            gpu = self._gpus.get(index) or self._open(index)
            return gpu.read()
        except pynvml.NVMLError as error:
            return {"fault": _FAULTS[error.value]} if error.value in _FAULTS else {"error": str(error)}

    def _open(self, index: int) -> _Gpu:
        gpu = _Gpu(index)
        self._gpus[index] = gpu
        if self._events:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlDeviceRegisterEvents(gpu.handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
        return gpu

    def xids(self) -> list[tuple[str, int]]:
        uuids = {_address(gpu.handle): gpu.identity["uuid"] for gpu in self._gpus.values()}
        found: list[tuple[str, int]] = []
        with contextlib.suppress(pynvml.NVMLError):  # a timeout says that there are no more
            while self._events and len(found) < _MAX_EVENTS:
                event = pynvml.nvmlEventSetWait(self._events, 0)
                found.append((uuids.get(_address(event.device), ""), event.eventData))
        return found


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def main() -> None:
    # Inside a call that hangs we would never see our input close.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # the daemon died before that took hold
    try:
        driver = _Driver()
        for line in sys.stdin:
            count = pynvml.nvmlDeviceGetCount()
            passed_over = json.loads(line)
            _say(count=count)
            for index in range(count):
                _say(**({"error": "it does not answer"} if index in passed_over else driver.read(index)))
            _say(xids=driver.xids())
    except pynvml.NVMLError as error:
        _say(failed=str(error), code=error.value)
        sys.exit(1)


main()
