"""Where a stalled job's main thread is, by py-spy. It reads the job's memory, and does not pause it."""

import json
import os
import re
import shutil
import subprocess
import sys

from tfwatchd.core.text import clean

MAX_LENGTH = 600
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python3[\d.]*/|^<")


def program() -> str | None:
    return shutil.which("py-spy", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")]))


def where(pid: int, seconds: float) -> str:
    """The innermost frame, and the innermost of the job's own code. Raises OSError with py-spy's words."""
    command = [program() or "py-spy", "dump", "--nonblocking", "--json", "--pid", str(pid)]
    try:
        done = subprocess.run(command, capture_output=True, timeout=seconds, stdin=subprocess.DEVNULL, check=False)
        if done.returncode:
            raise OSError(clean(done.stderr.decode(errors="replace").strip().partition("\n")[0]))
        threads = json.loads(done.stdout)
    except (subprocess.TimeoutExpired, ValueError) as error:
        raise OSError(type(error).__name__) from None
    # Without a pause it may not learn the names, but the interpreter lists its oldest thread last.
    named = [each for each in threads if each.get("thread_name") == "MainThread"] or threads
    frames = named[-1]["frames"] if named else []
    own = [frame for frame in frames if not _LIBRARY.search(frame["filename"])]
    places = [f"{frame['name']} ({frame['filename']}:{frame['line']})" for frame in (*frames[:1], *own[:2])]
    return clean(", called from ".join(dict.fromkeys(places)), MAX_LENGTH)
