"""The table of processes that the sources' threads share."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.table import ProcessTable


def test_a_new_process_is_in_the_next_table_and_one_that_is_known_is_not_read_again(rig, monkeypatch):
    shell = rig.spawn("shell", ["sh", "-c", "sleep 60 & echo $!; wait"])
    child = int(rig.wait(lambda: rig.output("shell")))
    first = ProcessTable()
    assert first.descendants(os.getpid()).count(child) == 1
    late = rig.spawn("late", ["sleep", "60"])
    read = []
    read_stat = processes.read_stat
    monkeypatch.setattr(processes, "read_stat", lambda pid: read.append(pid) or read_stat(pid))

    second = first.next_tick()

    assert list(second.children(shell.pid)) == [child]
    assert child not in read
    assert late.pid in second.children(os.getpid())
    assert late.pid not in first.pids


def test_a_thread_that_hangs_in_the_table_holds_up_no_other(rig, monkeypatch):
    child = rig.spawn("child", ["sleep", "60"])
    hangs = threading.Event()
    released = threading.Event()
    read_stat = processes.read_stat

    def hang_once(pid):
        if not hangs.is_set():
            hangs.set()
            assert released.wait(30)
        return read_stat(pid)

    monkeypatch.setattr(processes, "read_stat", hang_once)
    table = ProcessTable()
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(table.children, os.getpid())
        assert hangs.wait(30)
        assert child.pid in table.children(os.getpid())
        assert child.pid in table.next_tick().children(os.getpid())
        released.set()
        assert child.pid in stuck.result()
