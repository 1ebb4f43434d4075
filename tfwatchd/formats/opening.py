"""Opens a path that another user controls."""

import errno
import os
import stat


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
