"""What an event file's name and folder say."""

import os
import re
from typing import NamedTuple

from tfwatchd.core.frame import Framework

_NAME = re.compile(r"tfevents\.(\d{1,12})\.(.*)", re.DOTALL)
# After the host: the pid, the writer's counter, and any suffix.
_PID = re.compile(r"\.(\d{1,7})\.\d")
_HOST_AND_PID = re.compile(r"(.+?)\.(\d{1,7})\.\d+(?![.\d]*\d$)")
FOLDED = ("train", "validation")
_ULTRALYTICS = re.compile(r"/(detect|segment|classify|pose|obb)/train$")


class Origin(NamedTuple):
    wall_time: float | None
    host: str
    pid: int | None  # as the writer knows itself, which in a container is not as we do


def is_event_file(name: str) -> bool:
    # rsync and sync agents download to a hidden name first.
    return "tfevents" in name and not name.startswith(".") and not name.endswith(".profile-empty")


def origin(name: str, hostname: str) -> Origin:
    """When a file was opened, where and by which process. A host's name can hold dots, so ours is tried first."""
    match = _NAME.search(name)
    if not match:
        return Origin(None, "", None)
    wall_time = float(match[1])
    rest = match[2]
    if f"{rest}.".startswith(f"{hostname}."):
        writer = _PID.match(rest, len(hostname))
        return Origin(wall_time, hostname, int(writer[1]) if writer else None)
    writer = _HOST_AND_PID.match(rest)
    return Origin(wall_time, writer[1], int(writer[2])) if writer else Origin(wall_time, rest, None)


def is_probe(name: str) -> bool:
    return name.endswith(".tfwatchd")


def framework(name: str) -> Framework:
    """TF1 and tensorboardX name their files alike."""
    if name.endswith(".v2"):
        return Framework.TENSORFLOW
    return Framework.PYTORCH if re.search(r"tfevents\.\d+\..*[a-zA-Z].*\.\d+\.\d+$", name) else Framework.UNKNOWN


def run_of(path: str, root: str) -> tuple[str, str]:
    """A file's run, and the prefix of its tags: Keras's train/ and validation/ fold into their parent."""
    folder = os.path.dirname(path)
    parent, name = os.path.split(folder)
    if name not in FOLDED or folder == root:
        return folder, ""
    # Ultralytics calls its first run "train", and keeps its settings there. Other PyTorch jobs split as Keras does.
    is_whole_run = not path.endswith(".v2") and (_ULTRALYTICS.search(folder) or os.path.exists(f"{folder}/args.yaml"))
    return (folder, "") if is_whole_run else (parent, f"{name}/")
