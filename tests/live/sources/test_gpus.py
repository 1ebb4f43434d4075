"""What takes a real daemon or real time: a stand-in GPU driver that fails or hangs, or none."""

import ctypes.util
import time

import psutil
import pytest

from tests.sources.test_gpus import gpus, keeps_busy  # noqa: F401
from tests.support import nvml
from tests.support.waiting import wait_for
from tfwatchd.sources.gpus import supervisor as source
from tfwatchd.sources.linux import processes


@pytest.mark.skipif(bool(ctypes.util.find_library("nvidia-ml")), reason="this machine has a driver")
def test_without_a_driver_the_daemon_says_so_and_shows_no_gpu(rig):
    rig.start_daemon()
    rig.wait(lambda: "no NVIDIA driver is installed" in rig.output())
    assert (rig.metric("tfwatchd_source_up", source="nvml"), rig.metric("tfwatchd_gpu_utilization_ratio")) == (0, None)


def test_a_hung_driver_is_blindness_not_an_idle_gpu_and_its_child_dies_with_the_daemon(rig, driver):
    rig.start_daemon()
    rig.wait(lambda: rig.metric("tfwatchd_gpu_utilization_ratio") == 0)
    (reader,) = psutil.Process(rig.daemon.pid).children()
    driver.set("driver", init_error=nvml.HANG)

    assert rig.wait_for_alerts(1)["labels"].items() >= {"alertname": "WatcherBlind", "source": "nvml"}.items()
    assert rig.metric("tfwatchd_gpu_utilization_ratio") is None
    assert rig.metric("tfwatchd_source_up", source="host") == 1
    rig.daemon.kill()
    wait_for(lambda: (stat := processes.read_stat(reader.pid)) is None or stat.ended)


def test_a_fatal_xid_reaches_the_webhook(rig, driver):
    rig.start_daemon()
    driver.set("xid0", xid=79)
    alert = rig.wait_for_alerts(1)
    assert (alert["labels"]["alertname"], alert["labels"]["gpu"]) == ("GpuFault", "0")
    assert "Xid 79: fallen off the bus" in alert["annotations"]["evidence"]


def test_a_gpu_that_hangs_is_tried_again_without_holding_up_the_others(driver, gpus, monkeypatch):  # noqa: F811
    monkeypatch.setattr(source, "REOPEN_SECONDS", 0)
    monkeypatch.setattr(source, "START_SECONDS", 0.3)
    driver.set("driver", count=2)
    gpus.poll()
    driver.set("gpu0", power_limit_error=nvml.HANG)
    gpus._child.patience_seconds = 1
    assert gpus.poll().problem == "an NVML call hangs on GPU 0"
    scouts = set()
    while len(scouts - {None}) < 2:
        (hung, other), problem = gpus.poll()
        assert (hung.answered, hung.fault, other.power_watts, problem) == (False, "", 60, "GPU 0: it does not answer")
        scouts.add(gpus._scout)
        time.sleep(0.05)

    driver.set("gpu0")
    monkeypatch.setattr(source, "START_SECONDS", 5)
    wait_for(lambda: gpus.poll().problem == "")


def test_on_an_idle_host_a_gpu_that_hung_is_back_before_the_next_visit(driver, gpus, monkeypatch):  # noqa: F811
    monkeypatch.setattr(source, "REOPEN_SECONDS", 0)
    monkeypatch.setattr(source, "START_SECONDS", 2)
    gpus.poll()
    driver.set("gpu0", power_limit_error=nvml.HANG)
    gpus._child.patience_seconds = 1
    gpus.poll()
    monkeypatch.setattr(source, "IDLE_SECONDS", 0)
    monkeypatch.setattr(source, "MIN_VISIT_SECONDS", source.MAX_VISIT_SECONDS)
    assert gpus.poll().problem == "GPU 0: it does not answer"

    driver.set("gpu0")
    wait_for(lambda: gpus.poll().problem == "", source.MAX_VISIT_SECONDS / 4)


def test_a_burst_between_two_looks_counts_in_the_means(driver, gpus):  # noqa: F811
    gpus.poll()
    began = time.monotonic()
    keeps_busy(driver, (0, 0.3, 1))
    time.sleep(1.1)  # the power is a mean only over a second or more
    (gpu,), _ = gpus.poll()
    share = 0.3 / (time.monotonic() - began)
    assert gpu.utilization_ratio == pytest.approx(share, abs=0.05)
    assert gpu.power_watts == pytest.approx(60 + 330 * share, abs=20)
