"""Before Linux 6.8 a socket has 20 KiB for its old and its new filter together."""

import sys

from tests.lab import guest

SCRIPT = """
import subprocess
from tfwatchd.sources.linux.exits import Exits
exits = Exits()
exits.watch(range(100_000, 100_600))
with subprocess.Popen(["sh", "-c", "read line; exit 3"], stdin=subprocess.PIPE) as child:
    exits.watch([child.pid, *range(100_000, 100_599)])
subprocess.run(["true"])
print(open("/proc/sys/net/core/optmem_max").read().strip(), len(exits._connector.drain()))
with subprocess.Popen(["sh", "-c", "read line; exit 3"], stdin=subprocess.PIPE) as child:
    exits.watch([child.pid, *range(100_000, 100_599)])
print(exits.status(child.pid, None))
"""


def test_a_filter_for_600_processes_is_replaced_by_another(tmp_path):
    status, output = guest.run([sys.executable, "-c", SCRIPT], tmp_path)
    assert status == 0, output
    room, heard, wait_status = output.split()
    assert (room, heard, wait_status) == ("20480", "1", str(3 << 8))
