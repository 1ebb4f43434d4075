"""The settings that the sources take."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    logdirs: tuple[str, ...] = ()
    discover: bool = True  # by default only with no log directory
    gpu_jobs: bool = True
    gpm: bool = True
    ras: bool = True
    stacks: bool | None = None  # by default they are read, but a job's lines are shown only to its owner and root
    retire_seconds: float = 3600
    below: int = 0  # for `exec` and `wait`: only this process and its descendants are watched
    progress_pattern: re.Pattern[str] | None = None
