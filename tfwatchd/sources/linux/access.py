"""How the things are read that take the right to attach to a job."""

from collections.abc import Callable
from typing import NamedTuple

from tfwatchd.sources.linux import kernel


class Access(NamedTuple):
    read_file: Callable[[str], str]
    profile_samples: int  # in one burst of py-spy

    def system_call(self, folder: str) -> list[str]:
        """Its number and arguments, for a thread's folder in /proc."""
        return self.read_file(f"{folder}/syscall").split()


# Where Yama forbids this, `exec` reads through the job's ancestor instead.
DIRECT = Access(kernel.read_or_empty, profile_samples=300)
