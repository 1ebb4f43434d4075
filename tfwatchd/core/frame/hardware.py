"""The host and its GPUs."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tfwatchd.core.frame.missing import UNREAD, Missing, Reading, known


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
    part: str = ""  # of a GPU that is split


@dataclass(frozen=True, slots=True)
class GpuWork:
    """What a GPU's own counters measured since the last frame."""

    cores_ratio: Reading = UNREAD
    matrix_ratio: Reading = UNREAD  # of its units for matrix products
    memory_ratio: Reading = UNREAD  # of its memory's bandwidth
    bytes_per_second: Mapping[str, float] = field(default_factory=dict)  # by link and direction, such as "pcie in"


class Blame(StrEnum):
    GPU = "gpu"  # it needs a reset
    JOB = "job"  # a kernel's own bug
    UNKNOWN = "unknown"


class GpuError(NamedTuple):
    text: str
    blame: Blame


@dataclass(frozen=True, slots=True)
class GpuReading:
    index: int
    uuid: str
    name: str = ""
    answered: bool = True
    fault: str = ""  # the driver's word that the GPU is lost or unfit for work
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
    errors: tuple[GpuError, ...] = ()  # since the last frame
    work: Mapping[str, GpuWork] = field(default_factory=dict)  # by part; "" is the whole GPU
    energy_joules_total: Reading = UNREAD
    remapped_rows_total: Mapping[str, float] = field(default_factory=dict)  # by the kind of error
    reset_reason: str = ""  # why it should be reset when convenient; its jobs are not harmed
    has_usual_index: bool = True  # schedulers know it by the same number

    @property
    def known_processes(self) -> tuple[GpuProcess, ...]:
        return known(self.processes) or ()

    def processes_of(self, pids: Container[int]) -> list[GpuProcess]:
        return [process for process in self.known_processes if process.pid in pids]

    def processes_but(self, pids: Container[int]) -> list[GpuProcess]:
        return [process for process in self.known_processes if process.pid not in pids]
