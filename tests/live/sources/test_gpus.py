"""The real daemon beside a stand-in GPU driver that fails, or beside none."""

import ctypes.util

import psutil
import pytest

from tests.support import nvml
from tests.support.waiting import wait_for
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
