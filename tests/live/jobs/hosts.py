"""Picks one job out of the many under a daemon. A job's name here is that of its run, or of its working directory."""

import os
import subprocess
import time

from tests.support import nvml
from tests.support.rig import TFWATCHD

# The prefix of a trainer that takes no stand-in GPU.
NO_GPU = ["env", "--unset=NVML_STAND_IN"]


def add_gpus(rig, library, count):
    driver = nvml.Driver(library, rig.folder / "driver")
    driver.set("driver", count=count)
    rig.environment |= driver.environment
    return driver


def _is_named(fields, name):
    return name == (os.path.basename(fields["run"]) or fields.get("name", "").rpartition(" in ")[2])


def wait_for_job(rig, name, condition=bool, seconds=60):
    """Its entry in the status, once that meets the condition."""

    def found():
        jobs = [job for job in rig.status()["jobs"] if _is_named(job, name) and condition(job)]
        return jobs or time.sleep(0.25)

    (job,) = rig.wait(found, seconds)
    return job


def wait_for_pace(rig, name):
    return wait_for_job(rig, name, lambda job: job["usual_steps_per_second"], 180)


def alerts_of(rig, name):
    """Each is its status, labels and annotations in one."""
    alerts = [{"status": alert["status"]} | alert["labels"] | alert["annotations"] for alert in rig.receiver.alerts]
    # No test plants this one. It is the truth about a busy machine.
    return [alert for alert in alerts if _is_named({"run": ""} | alert, name) and alert["cause"] != "cpu_contention"]


def wait_for_alert(rig, name, count=1):
    rig.wait(lambda: len(alerts_of(rig, name)) >= count, 90)
    return alerts_of(rig, name)[count - 1]


def command(rig, *arguments):
    line = [TFWATCHD, *map(str, arguments), "--listen", rig.url.removeprefix("http://")]
    return subprocess.run(line, capture_output=True, text=True, env=rig.environment, check=False)
