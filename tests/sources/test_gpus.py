"""The real pynvml, in its child process, against the stand-in driver."""

import ctypes.util
import os
import shutil
import struct
import time
from dataclasses import replace

import psutil
import pytest

from tests.support import nvml
from tests.support.story import Story
from tfwatchd.core.frame import JobReading
from tfwatchd.core.frame.missing import Missing
from tfwatchd.sources.gpus import child, pids
from tfwatchd.sources.gpus import supervisor as source

HOST_PIDS = 5_000_000  # above any real pid


@pytest.fixture
def gpus(monkeypatch):
    for module in (source, child):
        monkeypatch.setattr(module, "RETRY_SECONDS", 0)
    gpus = source.Gpus()
    yield gpus
    gpus.stop()


def test_readings_come_in_base_units(driver, gpus):
    driver.set("driver", count=2)
    driver.set("gpu1", utilization=94, memory=3 << 30, power=251500, temperature=71, clock=1410, reasons=0x44)
    driver.add_process(1, os.getpid())

    (first, second), problem = gpus.poll()

    assert (problem, first.processes, second.index, second.name) == ("", (), 1, "Stand-in GPU")
    assert (second.utilization_ratio, second.memory_used_bytes, second.power_watts) == (0.94, 3 << 30, 251.5)
    assert (second.temperature_celsius, second.sm_clock_hertz) == (71, 1.41e9)
    assert {reason for reason, active in second.throttled.items() if active} == {"power_cap", "hardware_thermal"}
    assert [(each.pid, each.memory_bytes) for each in second.processes] == [(os.getpid(), 1 << 30)]


def test_under_mig_what_is_not_given_is_missing_and_the_rest_works(driver, gpus):
    refused = dict.fromkeys(("memory_error", "processes_error"), nvml.NO_PERMISSION)
    driver.set("gpu0", utilization_error=nvml.NOT_SUPPORTED, events_error=nvml.NOT_SUPPORTED, **refused)
    (gpu,), problem = gpus.poll()
    assert all(isinstance(each, Missing) for each in (gpu.utilization_ratio, gpu.memory_used_bytes, gpu.processes))
    assert (gpu.power_watts, problem) == (60, "")


def test_idle_processes_on_a_shared_gpu_read_zero_and_hidden_memory_is_missing(driver, gpus):
    driver.set("gpu0", process_memory_hidden=1)
    for pid in (os.getpid(), os.getppid()):
        driver.add_process(0, pid)
    (gpu,), _ = gpus.poll()
    assert [(each.utilization_ratio, type(each.memory_bytes)) for each in gpu.processes] == [(0, Missing)] * 2


def test_a_gpu_with_no_memory_of_its_own_has_no_memory_utilization(driver, gpus):
    driver.set("gpu0", utilization=96, memory_error=nvml.NOT_SUPPORTED)
    (gpu,), _ = gpus.poll()
    assert (gpu.utilization_ratio, type(gpu.memory_utilization_ratio)) == (0.96, Missing)

    # A GB10 under load, whose job logs a line every 500 s.
    story = Story(gpu=0.96, log_every=3000, gpu_fields=(("memory_utilization_ratio", gpu.memory_utilization_ratio),))
    assert story.trains(minutes=10, sparse=True).alerts == []


def test_a_lost_gpu_keeps_its_name_and_leaves_the_others_working(driver, gpus):
    driver.set("driver", count=2)
    uuid = gpus.poll().gpus[0].uuid
    driver.set("gpu0", error=nvml.LOST)
    (lost, other), problem = gpus.poll()
    assert (lost.uuid, lost.fault, lost.answered) == (uuid, "it has fallen off the bus", False)
    assert isinstance(lost.utilization_ratio, Missing)
    assert (other.power_watts, problem) == (60, "")


def test_a_gpu_that_is_not_ours_to_see_is_no_problem_until_it_once_was(driver, gpus):
    driver.set("driver", count=2)
    driver.set("gpu0", error=nvml.NO_PERMISSION)
    assert gpus.poll().problem == ""
    driver.set("gpu1", error=nvml.UNKNOWN)
    assert gpus.poll().problem == "GPU 1: every query failed"


def test_an_xid_is_delivered_once_for_its_gpu(driver, gpus):
    driver.set("driver", count=2)
    gpus.poll()
    driver.set("xid1", xid=79)
    found = [[gpu.errors for gpu in gpus.poll().gpus] for _ in range(2)]
    assert found == [[(), (("Xid 79: fallen off the bus", "gpu"),)], [(), ()]]


def keeps_busy(driver, *intervals, pid=None):
    """Each is a start and an end, counted from now, and an effort."""
    packed = (struct.pack("ddd", time.monotonic() + start, time.monotonic() + end, e) for start, end, e in intervals)
    (driver.folder / f"gpu0.{pid or os.getpid()}").write_bytes(b"".join(packed))


@pytest.mark.parametrize("code", [nvml.NOT_SUPPORTED, nvml.NO_PERMISSION])
def test_each_newer_query_may_fail_at_any_time_and_leaves_the_rest_working(driver, gpus, code):
    def look(**values):
        driver.set("gpu0", gpm=1, rows=2, **values)
        time.sleep(0.2)
        (gpu,), problem = gpus.poll()
        assert (gpu.utilization_ratio, gpu.power_watts, len(gpu.processes), problem) == (
            1,
            pytest.approx(390, 0.1),
            1,
            "",
        )
        return gpu

    keeps_busy(driver, (-5, 600, 1))
    assert look().work == {}
    work = look().work[""]
    assert (work.cores_ratio, work.matrix_ratio, work.memory_ratio) == pytest.approx((0.9, 0.4, 0.3))
    assert work.bytes_per_second == pytest.approx({"pcie in": 200 << 20, "pcie out": 10 << 20})
    refused = look(**{f"{name}_error": code for name in ("gpm", "samples", "energy", "rows", "fields", "mig")})
    assert (refused.work, refused.remapped_rows_total, type(refused.energy_joules_total)) == ({}, {}, Missing)
    assert (look().remapped_rows_total, list(look().work)) == ({"correctable": 0, "uncorrectable": 2}, [""])


def test_each_mig_instance_has_its_own_activity_and_no_grant_goes_by_an_index(driver, gpus):
    driver.set("gpu0", gpm=1, instances=2, utilization_error=nvml.NOT_SUPPORTED)
    keeps_busy(driver, (-5, 600, 1))
    keeps_busy(driver, pid=os.getppid())
    driver.set(f"own.{os.getppid()}", instance=2)
    gpus.poll()
    time.sleep(0.2)
    (gpu,), _ = gpus.poll()
    assert {part: round(work.cores_ratio, 2) for part, work in gpu.work.items()} == {"1": 0.9, "2": 0}
    assert {each.pid: round(each.utilization_ratio) for each in gpu.processes} == {os.getpid(): 1, os.getppid(): 0}
    assert not gpu.has_usual_index


@pytest.mark.parametrize(("minors", "is_usual"), [((0, 1), True), ((1, 0), False)])
def test_an_index_is_the_schedulers_only_if_the_device_files_have_the_same_order(driver, gpus, minors, is_usual):
    driver.set("driver", count=2)
    for index, minor in enumerate(minors):
        driver.set(f"gpu{index}", minor=minor)
    assert [gpu.has_usual_index for gpu in gpus.poll().gpus] == [is_usual] * 2


@pytest.mark.parametrize("version", [470, 535])
def test_the_processes_of_an_older_driver_are_read(driver, gpus, tmp_path, monkeypatch, version):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml.build(tmp_path, version)))
    for pid in (users := {os.getpid(), os.getppid()}):
        driver.add_process(0, pid)
    assert {(each.pid, each.memory_bytes) for each in gpus.poll().gpus[0].processes} == {(p, 1 << 30) for p in users}


def test_samples_with_the_pids_of_another_namespace_do_not_read_as_idle(driver, gpus):
    driver.set("driver", sample_pid_offset=HOST_PIDS)
    keeps_busy(driver, (-5, 600, 1))
    driver.add_process(0, os.getppid())
    (gpu,), _ = gpus.poll()
    assert [type(each.utilization_ratio) for each in gpu.processes] == [Missing] * 2


def test_clients_of_mps_do_not_read_as_idle(rig, driver, gpus):
    (rig.folder / "nvidia-cuda-mps-server").symlink_to(shutil.which("sleep"))
    server = rig.spawn("server", ["./nvidia-cuda-mps-server", "60"])
    keeps_busy(driver, (-5, 600, 1), pid=server.pid)
    for pid in (users := {os.getpid(), os.getppid()}):
        driver.add_process(0, pid)
        driver.set(f"own.{pid}", mps=1)
    (gpu,), _ = gpus.poll()
    assert {(each.pid, type(each.utilization_ratio)) for each in gpu.processes} == {(pid, Missing) for pid in users}


@pytest.mark.parametrize(
    ("values", "fault", "due"),
    [
        ({"action": 1}, "needs a reset", ""),
        ({"action": 2}, "needs a reboot", ""),
        ({"action": 4}, "", "the driver asks"),
        ({"action": 5}, "IMEX domain", ""),
        ({"action": 6}, "bus needs a reset", ""),
        ({"action": 7}, "system needs a reboot", ""),
        ({"action": 8}, "recovery action 8", ""),
        ({"action": 0}, "", ""),
        ({"action": 1, "action_error": nvml.NOT_SUPPORTED}, "", ""),
        ({"rows_pending": 1}, "", "bad memory"),
        ({"rows_failed": 1}, "should be replaced", ""),
    ],
)
def test_the_drivers_advice_is_a_fault_only_if_the_gpu_is_unfit(driver, gpus, values, fault, due):
    driver.set("gpu0", **values)
    (gpu,), _ = gpus.poll()
    assert (bool(gpu.fault), bool(gpu.reset_reason)) == (bool(fault), bool(due))
    assert fault in gpu.fault and due in gpu.reset_reason


def holds_the_driver():
    return any(
        "nvml_child.py" in " ".join(each.cmdline()) for each in psutil.Process().children() if each.status() != "zombie"
    )


def test_it_lets_go_of_an_unused_driver_and_takes_it_again_for_a_job(driver, gpus, monkeypatch):
    assert (gpus.poll().problem, holds_the_driver()) == ("", True)
    monkeypatch.setattr(source, "IDLE_SECONDS", 0.01)
    time.sleep(0.02)
    visit = gpus.poll()
    assert (visit.gpus[0].power_watts, holds_the_driver(), gpus.poll()) == (60, False, visit)
    driver.add_process(0, os.getpid())
    assert (len(gpus.poll(is_wanted=True).gpus[0].processes), holds_the_driver()) == (1, True)


def test_it_lets_go_while_a_free_gpu_needs_a_reset_and_still_reads_the_others(driver, gpus, monkeypatch):
    monkeypatch.setattr(source, "BUSY_REST_FACTOR", 0)
    driver.set("driver", count=2)
    driver.add_process(0, os.getpid())
    driver.set("gpu1", action=1)
    for temperature in (60, 70):
        driver.set("gpu0", temperature=temperature)
        assert (gpus.poll(is_wanted=True).gpus[0].temperature_celsius, holds_the_driver()) == (temperature, False)
    driver.set("gpu1")
    assert (gpus.poll().gpus[1].fault, holds_the_driver()) == ("", True)


@pytest.mark.parametrize(
    ("code", "words"), [(nvml.DRIVER_NOT_LOADED, "Not Loaded"), (nvml.VERSION_MISMATCH, "mismatch")]
)
def test_a_driver_that_does_not_start_is_named_and_tried_again(driver, gpus, code, words):
    driver.set("driver", init_error=code)
    assert words in gpus.poll().gpus.reason
    driver.set("driver")
    assert len(gpus.poll().gpus) == 1


@pytest.mark.skipif(bool(ctypes.util.find_library("nvidia-ml")), reason="this machine has a driver")
def test_without_a_driver_no_child_stays(gpus):
    assert gpus.poll().gpus == Missing("no NVIDIA driver is installed")
    assert not holds_the_driver()


def test_gpm_is_not_read_if_it_is_turned_off(driver):
    driver.set("gpu0", gpm=1, gpm_error=nvml.HANG)
    keeps_busy(driver, (-5, 600, 1))
    gpus = source.Gpus(reads_gpm=False)
    (gpu,), problem = gpus.poll()
    gpus.stop()
    assert (gpu.work, gpu.utilization_ratio, problem) == ({}, 1, "")


@pytest.mark.parametrize(
    ("offset", "opened", "has_neighbour", "is_matched"),
    [
        pytest.param(HOST_PIDS, (4, 5, 6), False, True, id="each rank gets its own"),
        pytest.param(HOST_PIDS, (4, 5), True, True, id="a neighbour on another GPU"),
        pytest.param(HOST_PIDS, (4, 5, 6), True, False, id="a neighbour on one that it has open"),
        pytest.param(HOST_PIDS, (), False, False, id="none is open"),
        pytest.param(0, (4, 6), True, True, id="our own pids stand"),
    ],
)
def test_the_hosts_pids_are_matched_by_the_open_device_files(
    driver, gpus, python, tmp_path, monkeypatch, offset, opened, has_neighbour, is_matched
):
    monkeypatch.setattr(pids, "DEVICE", f"{tmp_path}/nvidia{{}}")
    driver.set("driver", count=3, list_pid_offset=offset)
    ranks = [python(), python()]
    for index in range(3):
        driver.set(f"gpu{index}", minor=4 + index)
    for index, rank in enumerate(ranks):
        rank.run(f"held = [open({pids.DEVICE!r}.format(minor), 'w') for minor in {opened}]")
        driver.add_process(index, rank.pid)
    if has_neighbour:
        driver.add_process(2, os.getpid())
    parts = [JobReading("job", rank.pid, "python", 0, 0, (), (), (rank.pid,), (), 0, 0) for rank in ranks]
    found = gpus.poll(jobs=[replace(parts[0], ranks=tuple(parts))]).gpus
    expected = [rank.pid if is_matched else rank.pid + offset for rank in ranks]
    assert [gpu.processes[0].pid for gpu in found[:2]] == expected
