"""A real daemon asks the simulated RAS of a rank that waits for another host."""

import socket
import sys
import time

from tests.live.jobs.hosts import command
from tests.support.rig import REPOSITORY, Trainer

SETTINGS = "interval = 0.5\n[thresholds]\nstall_seconds = 4\nwait_seconds = 30\nslow_ratio = 0.01\n"
NAMED = "NCCL reports that rank 1 of 2 (pid 4242 on 10.0.0.2) is behind"


def test_the_warning_and_explain_name_the_rank_on_the_other_host(rig, driver):
    rig.isolate(socket.gethostname())  # where the daemon finds no other job
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        job = Trainer(rig.folder / "plan.json", rig.logs / "run", {"ras_fd": listener.fileno()})
        place = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        variables = rig.environment | place | {"NCCL_RAS_ADDR": f"localhost:{port}"}
        script = REPOSITORY / "tests" / "trainers" / "waits_in_nccl.py"
        rig.spawn("job", [sys.executable, script, job.plan_file], env=variables, pass_fds=[listener.fileno()])
    rig.start_daemon(SETTINGS, discover=True)
    rig.wait(lambda: any(each["usual_steps_per_second"] for each in rig.status()["jobs"]) or time.sleep(0.25), 120)
    assert rig.metric("tfwatchd_source_poll_seconds", source="ras") is None, "a job that trains is not asked"

    job.do(step="spin")

    def hangs():
        return [alert for alert in rig.receiver.alerts if alert["labels"]["cause"] == "collective_hang"]

    (alert,) = rig.wait(hangs, 120)
    assert (alert["labels"]["severity"], NAMED in alert["annotations"]["summary"]) == ("warning", True)
    assert NAMED in command(rig, "explain").stdout
    assert rig.metric("tfwatchd_source_up", source="ras") == 1
    (incident,) = [each for each in rig.incidents() if each["cause"] == "collective_hang"]
    recording = rig.folder / "recording.tfwatchd"
    rig.stop_daemon()
    assert rig.tfwatchd("incidents", incident["id"], "--export", recording).returncode == 0
    assert NAMED in rig.tfwatchd("replay", recording, "--json").stdout
