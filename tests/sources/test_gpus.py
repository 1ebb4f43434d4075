"""The real pynvml, in its child process, against the stand-in driver."""

import ctypes.util
import os
import shutil
import subprocess

import psutil
import pytest

from tests.support import nvml
from tests.support.waiting import wait_for
from tfwatchd.core.frame.missing import Missing
from tfwatchd.sources.gpus import supervisor as source
from tfwatchd.sources.linux import processes


@pytest.fixture
def gpus(monkeypatch):
    monkeypatch.setattr(source, "RETRY_SECONDS", 0)
    monkeypatch.setattr(source, "ANSWER_SECONDS", 2)
    gpus = source.Gpus()
    yield gpus
    gpus.close()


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
    assert [[gpu.xids for gpu in gpus.poll().gpus] for _ in range(2)] == [[(), (79,)], [(), ()]]


def test_a_gpu_whose_calls_never_return_is_passed_over_and_later_tried_again(driver, gpus, monkeypatch):
    driver.set("driver", count=2)
    gpus.poll()
    driver.set("gpu0", power_error=nvml.HANG)
    assert gpus.poll().problem == "an NVML call hangs on GPU 0"
    (hung, other), problem = gpus.poll()
    assert (hung.answered, hung.fault, other.power_watts, problem) == (False, "", 60, "GPU 0: it does not answer")

    driver.set("gpu0")
    monkeypatch.setattr(source, "REOPEN_SECONDS", 0)
    assert gpus.poll().problem == ""


@pytest.mark.parametrize(
    ("code", "words"), [(nvml.DRIVER_NOT_LOADED, "Not Loaded"), (nvml.VERSION_MISMATCH, "mismatch")]
)
def test_a_driver_that_does_not_start_is_named_and_tried_again(driver, gpus, code, words):
    driver.set("driver", init_error=code)
    assert words in gpus.poll().gpus.reason
    driver.set("driver")
    assert len(gpus.poll().gpus) == 1


@pytest.mark.skipif(bool(ctypes.util.find_library("nvidia-ml")), reason="this machine has a driver")
def test_without_a_driver_no_child_stays(rig):
    rig.start_daemon()
    rig.wait(lambda: "no NVIDIA driver is installed" in rig.output())
    assert psutil.Process(rig.daemon.pid).children() == []
    assert (rig.metric("tfwatchd_source_up", source="nvml"), rig.metric("tfwatchd_gpu_utilization_ratio")) == (0, None)


def test_a_hung_driver_is_blindness_not_an_idle_gpu_and_its_child_dies_with_the_daemon(rig, driver):
    rig.start_daemon()
    rig.wait(lambda: rig.metric("tfwatchd_gpu_utilization_ratio") == 0)
    (child,) = psutil.Process(rig.daemon.pid).children()
    driver.set("driver", init_error=nvml.HANG)

    assert rig.wait_for_alerts(1)["labels"].items() >= {"alertname": "WatcherBlind", "source": "nvml"}.items()
    assert rig.metric("tfwatchd_gpu_utilization_ratio") is None
    assert rig.metric("tfwatchd_source_up", source="host") == 1
    rig.daemon.kill()
    wait_for(lambda: (stat := processes.read_stat(child.pid)) is None or stat.ended)


def test_a_fatal_xid_reaches_the_webhook(rig, driver):
    rig.start_daemon()
    driver.set("xid0", xid=79)
    alert = rig.wait_for_alerts(1)
    assert (alert["labels"]["alertname"], alert["labels"]["gpu"]) == ("GpuFault", "0")
    assert "Xid 79: fallen off the bus" in alert["annotations"]["evidence"]


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no NVIDIA GPU")
def test_a_real_gpu_reads_as_in_nvidia_smi(gpus):
    fields = {  # ours, its unit, and how far two looks a moment apart may differ
        "memory.total": ("memory_total_bytes", 1 << 20, 1),
        "memory.used": ("memory_used_bytes", 1 << 20, 256),
        "utilization.gpu": ("utilization_ratio", 0.01, 25),
        "power.draw": ("power_watts", 1, 50),
        "enforced.power.limit": ("power_limit_watts", 1, 1),
        "temperature.gpu": ("temperature_celsius", 1, 3),
    }
    query = ["nvidia-smi", f"--query-gpu=uuid,name,{','.join(fields)}", "--format=csv,noheader,nounits"]
    ours, problem = gpus.poll()
    theirs = [line.split(", ") for line in subprocess.check_output(query, text=True).splitlines()]

    assert (problem, [[gpu.uuid, gpu.name] for gpu in ours]) == ("", [row[:2] for row in theirs])
    for gpu, row in zip(ours, theirs, strict=True):
        for (name, unit, tolerance), shown in zip(fields.values(), row[2:], strict=True):
            if shown.startswith("["):
                assert isinstance(getattr(gpu, name), Missing), name
            else:
                assert getattr(gpu, name) / unit == pytest.approx(float(shown), abs=tolerance), name
