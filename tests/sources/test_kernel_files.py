"""Layouts that this machine does not have, as files under a fixture root. The guest tests read real cgroups."""

import os
import time

from tfwatchd.core.frame.missing import Missing
from tfwatchd.sources import host, worker
from tfwatchd.sources.linux.cgroups import Cgroups
from tfwatchd.sources.linux.kernel import PAGE_BYTES
from tfwatchd.sources.worker import Worker

PRESSURE = "some avg10=4.00 avg60=1.00 avg300=0.10 total=2500000\nfull avg10=0 avg60=0 avg300=0 total=7\n"


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root / "proc")


def test_cgroup_v2_takes_the_limits_that_bind_from_its_ancestors(tmp_path):
    proc = lay_out(
        tmp_path,
        {
            "proc/self/mountinfo": f"30 1 0:26 / {tmp_path}/c\\040g rw - cgroup2 cgroup2 rw\n",
            "proc/7/cgroup": "0::/job:1/task\n",
            "c g/job:1/memory.max": "8000\n",
            "c g/job:1/cpu.max": "200000 100000\n",
            "c g/job:1/cpu.stat": "usage_usec 5\nnr_periods 100\nnr_throttled 90\n",
            "c g/job:1/task/memory.max": "max\n",
            "c g/job:1/task/memory.high": "9000\n",
            "c g/job:1/task/memory.current": "7000\n",
            "c g/job:1/task/memory.stat": "anon 1\nworkingset_refault_anon 5\npswpin 10\nzswpin 2\npswpout 3\n",
            "c g/job:1/task/memory.events": "oom 9\noom_kill 1\n",
            "c g/job:1/task/cpu.max": "max 100000\n",
            "c g/job:1/task/cpu.stat": "nr_periods 0\nnr_throttled 0\n",
            "c g/job:1/task/io.pressure": PRESSURE,
            "c g/job:1/task/cgroup.events": "populated 1\nfrozen 1\n",
        },
    )
    found = Cgroups(proc).read(7)
    assert (found.memory_bytes, found.memory_limit_bytes, found.oom_kills_total) == (7000, 8000, 1)
    assert (found.swap_in_bytes_total, found.swap_out_bytes_total) == (12 * PAGE_BYTES, 3 * PAGE_BYTES)
    assert (found.cpu_quota_cores, found.cpu_throttled_periods_total) == (2, 90)
    assert (found.pressure_seconds_total, found.frozen) == ({"io": 2.5}, True)
    assert isinstance(found.swap_bytes, Missing)


def test_a_hybrid_host_is_read_from_its_v1_controllers(tmp_path):
    mounts = [("memory", "cgroup", "rw,memory"), ("cpu", "cgroup", "rw,cpu,cpuacct"), ("unified", "cgroup2", "rw")]
    proc = lay_out(
        tmp_path,
        {
            "proc/self/mountinfo": "".join(
                f"1 1 0:1 / {tmp_path}/{at} rw - {kind} x {how}\n" for at, kind, how in mounts
            ),
            "proc/7/cgroup": "4:memory:/slurm/job_1\n2:cpu,cpuacct:/slurm/job_1\n0::/\n",
            "memory/slurm/job_1/memory.limit_in_bytes": "9223372036854771712\n",
            "memory/slurm/job_1/memory.usage_in_bytes": "7000\n",
            "memory/slurm/job_1/memory.stat": "swap 1\ntotal_swap 4096\ntotal_workingset_refault_anon 5\n",
            "memory/slurm/job_1/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
            "cpu/slurm/cpu.cfs_quota_us": "-1\n",
            "cpu/slurm/cpu.cfs_period_us": "100000\n",
            "cpu/slurm/job_1/cpu.cfs_quota_us": "50000\n",
            "cpu/slurm/job_1/cpu.cfs_period_us": "100000\n",
        },
    )
    found = Cgroups(proc).read(7)
    assert (found.path, found.memory_bytes, found.swap_bytes, found.oom_kills_total) == ("/slurm/job_1", 7000, 4096, 2)
    assert (found.swap_in_bytes_total, found.cpu_quota_cores) == (5 * PAGE_BYTES, 0.5)
    assert isinstance(found.memory_limit_bytes, Missing)
    assert isinstance(Cgroups(proc).read(8), Missing)


def test_host_swap_counts_zswap_and_what_the_kernel_lacks_is_missing(tmp_path):
    files = {"proc/vmstat": "pswpin 10\nzswpin 5\npgmajfault 3\n", "proc/pressure/memory": PRESSURE}
    found = host.read(lay_out(tmp_path, files))
    assert (found.swap_in_bytes_total, found.major_faults_total) == (15 * PAGE_BYTES, 3)
    assert found.pressure_seconds_total == {"memory": 2.5}
    assert all(isinstance(each, Missing) for each in (found.swap_out_bytes_total, found.swap_used_bytes))


def test_the_real_host_is_read():
    found = host.read()
    assert found.memory_total_bytes == os.sysconf("SC_PHYS_PAGES") * PAGE_BYTES
    assert found.cpu_seconds_total["user"] > 0
    assert found.swap_used_bytes <= found.swap_total_bytes


def test_a_stuck_source_is_late_then_down_is_never_doubled_and_loses_no_result(monkeypatch):
    (reading, writing), polls, source = os.pipe(), [], Worker("mount")

    def look():
        source.ask(lambda: polls.append(1) or os.read(reading, 10))
        return source.take(time.monotonic() + 0.01)

    assert isinstance(look(), Missing)
    monkeypatch.setattr(worker, "STUCK_SECONDS", 0)
    assert isinstance(look(), Missing)
    assert source.problem == "the mount source does not answer"
    monkeypatch.undo()
    os.write(writing, b"late")
    assert (source.take(time.monotonic() + 4), polls, source.problem) == (b"late", [1], "")
