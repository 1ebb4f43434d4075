"""What an event file's name and folder say."""

import os
import re
from typing import NamedTuple

_NAME = re.compile(r"tfevents\.(\d{1,12})\.(.*)", re.DOTALL)
# HOST can hold dots and digits, and a user's suffix can follow the writer's counter.
_HOST_AND_PID = re.compile(r"(.+?)\.(\d{1,7})\.\d+(?!\d|\.\d)")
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
    local = rest.startswith(hostname) and not rest[len(hostname) :][:1].isalnum()
    writer = _HOST_AND_PID.match("host" + rest[len(hostname) :]) if local else None
    return Origin(float(match[1]), local, int(writer[2]) if writer else None)


def run_of(path: str, root: str) -> tuple[str, str]:
    """A file's run, and the prefix of its tags: Keras's train/ and validation/ fold into their parent."""
    folder = os.path.dirname(path)
    parent, name = os.path.split(folder)
    return (parent, f"{name}/") if name in _FOLDED and folder != root else (folder, "")
