"""Opens a path that another user controls."""

import errno
import os
import stat
from typing import IO

from tfwatchd.formats import symlinks


def open_plain(path: str) -> int:
    """A descriptor, for a plain file only: merely opening a device can reboot a host or rewind a tape."""
    handle = os.open(path, os.O_PATH)
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise FileNotFoundError(errno.ENOENT, "it is not a plain file", path)
        # Without O_NONBLOCK, a lease on the file would hold us up.
        return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(handle)


def open_for(uid: int, path: str) -> IO[bytes]:
    """A plain file that a job has named, if its user may read it too."""
    file = open(open_plain(path), "rb")  # noqa: SIM115
    try:
        symlinks.check(path, os.fstat(file.fileno()), uid)
    except OSError:
        file.close()
        raise
    return file
