"""The host and its GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfwatchd.core.frame.missing import UNREAD, Missing, Reading


@dataclass(frozen=True, slots=True)
class HostReading:
    monotonic_seconds: float
    cpu_count: Reading = UNREAD
    cpu_seconds_total: Mapping[str, float] = field(default_factory=dict)  # by mode
    memory_total_bytes: Reading = UNREAD
    memory_available_bytes: Reading = UNREAD
    swap_total_bytes: Reading = UNREAD
    swap_used_bytes: Reading = UNREAD
    swap_in_bytes_total: Reading = UNREAD
    swap_out_bytes_total: Reading = UNREAD
    major_faults_total: Reading = UNREAD
    written_back_bytes_total: Reading = UNREAD
    oom_kills_total: Reading = UNREAD
    pressure_seconds_total: Mapping[str, float] = field(default_factory=dict)  # by resource
    file_refault_bytes_total: Reading = UNREAD


@dataclass(frozen=True, slots=True)
class GpuProcess:
    pid: int
    memory_bytes: Reading = UNREAD
    utilization_ratio: Reading = UNREAD


@dataclass(frozen=True, slots=True)
class GpuReading:
    index: int
    uuid: str
    name: str = ""
    answered: bool = True
    fault: str = ""  # NVML's word that the GPU is lost or needs a reset
    utilization_ratio: Reading = UNREAD
    memory_utilization_ratio: Reading = UNREAD
    memory_used_bytes: Reading = UNREAD
    memory_total_bytes: Reading = UNREAD
    power_watts: Reading = UNREAD
    power_limit_watts: Reading = UNREAD
    temperature_celsius: Reading = UNREAD
    sm_clock_hertz: Reading = UNREAD
    memory_clock_hertz: Reading = UNREAD
    uncorrected_ecc_errors_total: Reading = UNREAD
    throttled: Mapping[str, bool] = field(default_factory=dict)  # by reason
    processes: tuple[GpuProcess, ...] | Missing = UNREAD
    xids: tuple[int, ...] = ()  # since the last frame
