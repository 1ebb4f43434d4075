"""Reads the GPUs in a process of its own, because an NVML call can hang for ever.

Run as a script with the path of pynvml.py as its argument, and imports nothing of ours, so that it stays small.
Each line in lists GPU indexes to pass over. Lines out are JSON: the count, then one for each GPU, then the Xids.
"""

import contextlib
import ctypes
import importlib.util
import json
import signal
import sys
from collections.abc import Callable
from typing import Any

# By its path, since the package that was once published as pynvml is a folder, and would win an import.
_spec = importlib.util.spec_from_file_location("pynvml", sys.argv[1])
assert _spec and _spec.loader
pynvml: Any = importlib.util.module_from_spec(_spec)
sys.modules["pynvml"] = pynvml
_spec.loader.exec_module(pynvml)

_PR_SET_PDEATHSIG = 1
_MAX_EVENTS = 64
_FAULTS = {15: "it has fallen off the bus", 16: "it needs a reset"}
_last_sample_times: dict[int, int] = {}


def _say(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def _optional(names: str, *arguments: Any) -> Any:
    """The first of these functions that this driver and GPU support, or None."""
    for name in names.split():
        function: Callable[..., Any] | None = getattr(pynvml, f"nvmlDeviceGet{name}", None)
        try:
            if function:
                return function(*arguments)
        except pynvml.NVMLError as error:
            if error.value in _FAULTS:
                raise
    return None


def _process_utilization(index: int, handle: Any) -> dict[int, int] | None:
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, _last_sample_times.get(index, 0))
    except pynvml.NVMLError as error:
        return {} if error.value == pynvml.NVML_ERROR_NOT_FOUND else None  # no process was busy
    samples.sort(key=lambda sample: sample.timeStamp)
    if samples:
        _last_sample_times[index] = samples[-1].timeStamp
    return {sample.pid: sample.smUtil for sample in samples}


def _read(index: int, handle: Any) -> dict[str, Any]:
    utilization = _optional("UtilizationRates", handle)
    # The first version counts the driver's reserve as used, which nvidia-smi does not.
    memory = _optional("MemoryInfo", handle, pynvml.nvmlMemory_v2) or _optional("MemoryInfo", handle)
    processes = _optional("ComputeRunningProcesses", handle)
    # Each process's share is costly to ask for, and matters only where they share.
    shares = _process_utilization(index, handle) if processes and len(processes) > 1 else None
    return {
        "utilization": utilization and utilization.gpu,
        "memory_utilization": utilization and utilization.memory,
        "memory_used": memory and memory.used,
        "memory_total": memory and memory.total,
        "power": _optional("PowerUsage", handle),
        "power_limit": _optional("EnforcedPowerLimit", handle),
        "temperature": _optional("TemperatureV Temperature", handle, pynvml.NVML_TEMPERATURE_GPU),
        "sm_clock": _optional("ClockInfo", handle, pynvml.NVML_CLOCK_SM),
        "memory_clock": _optional("ClockInfo", handle, pynvml.NVML_CLOCK_MEM),
        "reasons": _optional("CurrentClocksEventReasons CurrentClocksThrottleReasons", handle),
        "ecc": _optional("TotalEccErrors", handle, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC),
        "processes": processes
        and [[each.pid, each.usedGpuMemory, None if shares is None else shares.get(each.pid, 0)] for each in processes],
    }


class _Driver:
    def __init__(self) -> None:
        pynvml.nvmlInit()
        self._gpus: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._events = None
        with contextlib.suppress(pynvml.NVMLError):
            self._events = pynvml.nvmlEventSetCreate()

    def read(self, index: int) -> dict[str, Any]:
        try:
            handle, identity = self._gpus.get(index) or self._open(index)
            readings = _read(index, handle)
        except pynvml.NVMLError as error:
            return {"fault": _FAULTS[error.value]} if error.value in _FAULTS else {"error": str(error)}
        if all(value is None for value in readings.values()):
            return {"error": "every query failed"}
        return identity | readings

    def _open(self, index: int) -> tuple[Any, dict[str, Any]]:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self._gpus[index] = handle, {"uuid": pynvml.nvmlDeviceGetUUID(handle), "name": _optional("Name", handle)}
        if self._events:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
        return self._gpus[index]

    def xids(self) -> list[tuple[str, int]]:
        uuids = {_address(handle): identity["uuid"] for handle, identity in self._gpus.values()}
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
            count, passed_over = pynvml.nvmlDeviceGetCount(), json.loads(line)
            _say(count=count)
            for index in range(count):
                _say(**({"error": "it does not answer"} if index in passed_over else driver.read(index)))
            _say(xids=driver.xids())
    except pynvml.NVMLError as error:
        _say(failed=str(error), code=error.value)


if __name__ == "__main__":
    main()
