"""What it takes to read a stalled job of 8 ranks and 64 workers, and what that job costs afterwards."""

import socket
import sys
import time

from tests.bench import measure
from tests.bench.measure import verdict
from tests.support.rig import REPOSITORY, Trainer, free_port

SECONDS = 60


def main():
    with measure.rig() as rig, socket.create_server(("127.0.0.1", 0)) as server:
        rig.start_daemon("")
        job = Trainer(
            rig.folder / "job.json", rig.logs, {"case": "ranks", "workers": 8, "port": server.getsockname()[1]}
        )
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=8", f"--master-port={free_port()}"]
        rig.spawn("job", [*torchrun, REPOSITORY / "tests/trainers/stuck_jobs.py", job.plan_file], cwd=rig.logs)
        rig.wait(lambda: rig.metric("tfwatchd_run_usual_steps_per_second") or time.sleep(3), 600)
        job.do(step="stuck")
        alert = rig.wait_for_alerts(1, 300)
        assert (alert["labels"]["cause"], rig.metric("tfwatchd_job_processes")) == ("network_wait", 72)
        yield verdict("seconds to read 72 processes", rig.metric("tfwatchd_source_poll_seconds", source="stacks"), 5)
        (cost,) = measure.footprints({rig.daemon.pid: rig.url}, SECONDS)
        yield verdict("the daemon's CPU afterwards, in percent of a core", 100 * cost.core_ratio, 1)
