"""What an event file's name and folder say."""

import os
import re
from typing import NamedTuple

from tfwatchd.core.frame import Framework

_NAME = re.compile(r"tfevents\.(\d{1,12})\.(.*)", re.DOTALL)
# After the host: the pid, the writer's counter, and any suffix.
_PID = re.compile(r"\.(\d{1,7})\.\d")
_FOLDED = ("train", "validation")


class Origin(NamedTuple):
    wall_time: float | None
    local: bool
    pid: int | None


def is_event_file(name: str) -> bool:
    # rsync and sync agents download to a hidden name first.
    return "tfevents" in name and not name.startswith(".") and not name.endswith(".profile-empty")


def origin(name: str, hostname: str) -> Origin:
    """When a file was opened, whether on this host, and if so by which process."""
    match = _NAME.search(name)
    if not match:
        return Origin(None, False, None)
    rest = match[2]
    local = f"{rest}.".startswith(f"{hostname}.")
    writer = _PID.match(rest, len(hostname)) if local else None
    return Origin(float(match[1]), local, int(writer[1]) if writer else None)


def framework(name: str) -> Framework:
    """TF1 and tensorboardX name their files alike."""
    if name.endswith(".v2"):
        return Framework.TENSORFLOW
    return Framework.PYTORCH if re.search(r"tfevents\.\d+\..*[a-zA-Z].*\.\d+\.\d+$", name) else Framework.UNKNOWN


def run_of(path: str, root: str) -> tuple[str, str]:
    """A file's run, and the prefix of its tags: Keras's train/ and validation/ fold into their parent."""
    folder = os.path.dirname(path)
    parent, name = os.path.split(folder)
    return (parent, f"{name}/") if name in _FOLDED and folder != root else (folder, "")
