"""`doctor` on this host, beside a real daemon and a real job."""

import json
import os
import subprocess

from tests.support import layouts, nvml
from tests.support.logs import INSTANT, Diverging
from tests.support.rig import free_port, patched
from tests.support.story import MIB

HURRIED = patched("import tfwatchd.cli.doctor", "t.cli.doctor.SAMPLE_SECONDS = 0.3")


def doctor(rig, *flags):
    listen = rig.address if rig.url else f"127.0.0.1:{free_port()}"
    command = [*HURRIED, "doctor", rig.logs, "--listen", listen, *flags]
    return subprocess.run(command, env=rig.environment, capture_output=True, text=True, check=False)


def test_a_driver_mismatch_and_a_failing_receiver_are_named_with_their_fixes(driver, rig):
    driver.set("driver", init_error=nvml.VERSION_MISMATCH)
    rig.receiver.answers = [(503, {})] * 1000
    rig.start_daemon(INSTANT.format(""))
    Diverging(rig).diverges()
    rig.wait(lambda: rig.status()["receivers"][0]["problem"])
    done = doctor(rig)
    assert (done.returncode, done.stderr) == (1, "tfwatchd: these do not work: nvml, receivers\n")
    assert "Fix: The driver was upgraded while it was loaded." in done.stdout
    assert "fail  receivers: webhook: 503" in done.stdout


def test_a_real_job_with_too_many_workers_and_a_tiny_shm_gets_advice(rig):
    prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    prefix += layouts.container("--size", str(64 * MIB), "--tmpfs", "/dev/shm")
    job = rig.start_trainer("torch_loader", prefix=prefix, workers=3)
    rig.wait(lambda: any(path.stat().st_size > 1000 for path in job.logdir.glob("*")), 120)
    done = doctor(rig, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, [each["name"] for each in report["advice"]]) == (0, ["too_many_workers", "small_shm"])
    assert {each["name"] for each in report["checks"]} >= {
        "logs",
        "processes",
        "exit statuses",
        "cgroups",
        "nvml",
        "state",
    }
