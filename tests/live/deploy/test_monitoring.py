"""Real daemons and jobs, through a real Prometheus and Alertmanager, on the settings that ship."""

import itertools
import json
import os
import pwd
import re
import signal
import time

import pytest

from tests.support import layouts
from tests.support.monitoring import Monitoring, scrape_of, serve, snapshots, target
from tests.support.nvml import Driver
from tests.support.rig import QUICK, REPOSITORY, Rig, free_port


@pytest.fixture
def other_rig(rig):
    def make(name):
        (rig.folder / name).mkdir()
        other = Rig(rig.folder / name)
        rig.on_close(other.close)
        return other

    return make


def dashboard_queries():
    for path in sorted((REPOSITORY / "deploy/grafana/dashboards").iterdir()):
        board = json.loads(path.read_text())
        yield from (each["expr"] for panel in board["panels"] for each in panel["targets"])
        yield from (each["expr"] for each in board.get("annotations", {}).get("list", ()))
        for variable in board["templating"]["list"]:
            if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                yield f"count by ({match[2]}) ({match[1]}) unless on ({match[2]}) vector(1)"


def test_a_job_that_hangs_on_two_hosts_is_one_message_and_every_dashboard_query_has_data(rig, other_rig, nvml_library):
    hosts, port, jobs = {name: other_rig(name) for name in ("near", "far")}, free_port(), {}
    for index, (name, host) in enumerate(hosts.items()):
        host.isolate(name)
        driver = Driver(nvml_library, host.folder / "driver")
        driver.set("gpu0", gpm=1)
        host.environment |= driver.environment
        host.start_daemon(QUICK + "wait_seconds = 25", discover=True)
        jobs[name] = host.start_trainer("torch_ddp", python=layouts.torchrun_on(index, port), data_time=True)
    hosts["near"].wait_for_baseline()
    targets = [target(host.url, instance=name) for name, host in hosts.items()]
    recorded = [scrape_of(each) for each in snapshots("swapping-1")]
    tape = itertools.chain(recorded[:1] * 3, itertools.cycle(recorded[::2]))
    monitoring = Monitoring(rig, [*targets, target(serve(rig, lambda _: next(tape)), instance="recorded")])
    rig.wait(lambda: monitoring.values("sum(up)") == [3], 60)
    hosts["near"].watch(6)

    def messages():
        return [each for each in rig.receiver.messages if "group" in each["groupLabels"]]

    jobs["far"].do(step="hang")
    (message,) = rig.wait(messages, 60)
    (alert,) = message["alerts"]
    job = {"group": f"127.0.0.1:{port}", "user": pwd.getpwuid(os.getuid()).pw_name}
    assert alert["labels"] == {"alertname": "TrainingJobHung", "severity": "critical", **job}
    assert alert["annotations"]["summary"].endswith("The first to stop was far.")
    rig.wait(lambda: len(monitoring.values('ALERTS{alertname="TrainingStalled"}')) == 2, 60)
    rig.wait(lambda: monitoring.values("sum(user_cause:tfwatchd_gpu_lost_hours:1d) > 0"))
    hosts["near"].watch(4)
    assert len(messages()) == 1

    os.killpg(hosts["far"].daemon.pid, signal.SIGKILL)
    rig.wait(lambda: monitoring.values("up == 0"))
    (swapped,) = {run.path for each in snapshots("swapping-1") for run in each.runs}
    runs = {"near": str(jobs["near"].logdir), "recorded": swapped}

    def has_data(query, instance):
        values = {"$instance": instance, "$run": runs[instance], "$__rate_interval": "10s", "$__range": "5m"}
        for name, value in values.items():
            query = query.replace(name, value)
        query = query.removesuffix(" or vector(0)")
        return monitoring.api("query_range", query=query, start=time.time() - 200, end=time.time(), step=1)["result"]

    queries = list(dashboard_queries())
    assert len(queries) > 30
    assert [query for query in queries if not any(has_data(query, instance) for instance in runs)] == []
