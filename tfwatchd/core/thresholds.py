"""The settings that the rules take."""

from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True, slots=True)
class Thresholds:
    stall_seconds: float = 30
    busy_stall_seconds: float = 1800
    wait_seconds: float = 600
    gpu_idle_seconds: float = 1800
    slow_seconds: float = 40
    recover_seconds: float = 15
    not_finite_seconds: float = 15
    blind_seconds: float = 30
    hold_seconds: float = 900
    horizon_seconds: float = 3600
    slow_ratio: float = 0.3
    queue_low_ratio: float = 0.1
    input_wait_ratio: float = 0.5
    kind: str = ""  # overrules the guess at what kind of job it is
    overrides: tuple[tuple[str, "Thresholds"], ...] = ()  # by a pattern of run paths; the first that matches counts
    job_overrides: tuple[tuple[str, "Thresholds"], ...] = ()  # by a pattern of job names, if none of those does

    def of(self, run: str, name: str = "") -> "Thresholds":
        for text, overrides in ((run, self.overrides), (name, self.job_overrides)):
            for pattern, chosen in overrides:
                if fnmatchcase(text, pattern):
                    return chosen
        return self
