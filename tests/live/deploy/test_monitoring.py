"""Real daemons and jobs, through a real Prometheus and Alertmanager, on the settings that ship."""

import itertools
import json
import os
import pwd
import re
import signal
import subprocess
import time

import pytest

from tests.core.test_time_left import printed
from tests.support import layouts
from tests.support.certificates import certify
from tests.support.logs import AWKWARD, AWKWARD_SHOWN
from tests.support.monitoring import Monitoring, scrape_of, serve, snapshots, target
from tests.support.nvml import Driver
from tests.support.printing import Printing
from tests.support.records import append, scalars
from tests.support.rig import QUICK, REPOSITORY, TFWATCHD, Rig, free_port, get
from tests.support.story import PID
from tests.support.waiting import wait_for

SETTINGS = QUICK.replace("stall_seconds = 6", "stall_seconds = 4")
DASHBOARDS = REPOSITORY / "deploy/grafana/dashboards"


@pytest.fixture
def other_rig(rig):
    def make(name):
        (rig.folder / name).mkdir()
        other = Rig(rig.folder / name)
        rig.on_close(other.close)
        return other

    return make


def dashboard_queries():
    for path in sorted(DASHBOARDS.iterdir()):
        board = json.loads(path.read_text())
        yield from (each["expr"] for panel in board["panels"] for each in panel["targets"])
        yield from (each["expr"] for each in board.get("annotations", {}).get("list", ()))
        for variable in board["templating"]["list"]:
            if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                yield f"count by ({match[2]}) ({match[1]}) unless on ({match[2]}) vector(1)"
            elif match := re.fullmatch(r"query_result\((.*)\)", variable["query"]):
                yield match[1]


def filled_in(query, instance, run):
    """As Grafana would."""
    for name, value in {"$instance": instance, "$run": run, "$__rate_interval": "10s", "$__range": "5m"}.items():
        query = query.replace(name, value)
    return query


def test_the_dashboards_show_how_far_a_job_that_only_prints_is(rig):
    end = time.time() + 600  # a story has a clock of its own
    scrape = scrape_of(Printing(printed()).trains(1).snapshot)
    scrape = re.sub(rb"(?m)^(tfwatchd_run_expected_end.*) .*", rb"\1 %d" % end, scrape)
    monitoring = Monitoring(rig, [target(serve(rig, lambda _: scrape), instance="a")])
    rig.wait(lambda: monitoring.values("up") == [1], 60)
    boards = {name: json.loads((DASHBOARDS / f"{name}.json").read_text()) for name in ("fleet", "run")}

    def drawn(board, title):
        (panel,) = (panel for panel in boards[board]["panels"] if panel["title"] == title)
        results = [monitoring.api("query", query=filled_in(each["expr"], "a", str(PID))) for each in panel["targets"]]
        return [(one["metric"].get("run"), float(one["value"][1])) for (one,) in (each["result"] for each in results)]

    left = end - time.time()
    expected = [pytest.approx(300, abs=1), 1000, pytest.approx(0.3, abs=0.01), pytest.approx(left, abs=20)]
    assert drawn("fleet", "How far each job is") == [(str(PID), value) for value in expected]
    figures = [value for title in ("Progress", "Done", "Time left") for _, value in drawn("run", title)]
    assert figures == expected
    (choices,) = (query for query in dashboard_queries() if query.startswith("count by (run)"))
    assert [each["metric"] for each in monitoring.api("query", query=filled_in(choices, "a", ""))["result"]] == [
        {"run": str(PID)}
    ]


def test_a_job_that_hangs_on_two_hosts_is_one_message_and_every_dashboard_query_has_data(rig, other_rig, nvml_library):
    hosts, port, jobs = {name: other_rig(name) for name in ("near", "far")}, free_port(), {}
    for index, (name, host) in enumerate(hosts.items()):
        host.isolate(name)
        driver = Driver(nvml_library, host.folder / "driver")
        driver.set("gpu0", gpm=1)
        host.environment |= driver.environment
        jobs[name] = host.start_trainer("torch_ddp", python=layouts.torchrun_on(index, port), data_time=True)
        host.start_daemon(SETTINGS, discover=True)
    targets = [target(host.url, instance=name) for name, host in hosts.items()]
    swapping = list(snapshots("swapping-1"))
    recorded = [scrape_of(each) for each in swapping]
    tape = itertools.chain(recorded[:1] * 3, itertools.cycle(recorded[::4]))
    printing = scrape_of(Printing(printed()).trains(1).snapshot)
    targets.append(target(serve(rig, lambda _: next(tape)), instance="recorded"))
    targets.append(target(serve(rig, lambda _: printing), instance="printing"))
    monitoring = Monitoring(rig, targets)
    rig.wait(lambda: monitoring.values("sum(up)") == [4], 60)
    hosts["near"].wait_for_baseline()
    hosts["near"].ticks(6)
    rig.wait(lambda: monitoring.values('tfwatchd_run_steps_per_second{instance="near"} > 0'))
    rig.wait(lambda: monitoring.values('tfwatchd_gpu_utilization_ratio{instance="near"} > 0.3'))

    def messages():
        return [each for each in rig.receiver.messages if "group" in each["groupLabels"]]

    jobs["far"].do(step="hang")
    (message,) = rig.wait(messages, 60)
    (alert,) = message["alerts"]
    job = {"group": f"127.0.0.1:{port}", "user": pwd.getpwuid(os.getuid()).pw_name}
    assert alert["labels"] == {"alertname": "TrainingJobHung", "severity": "critical", **job}
    assert alert["annotations"]["summary"].endswith("The first to stop was far.")

    for host in hosts.values():
        host.reload(SETTINGS + "wait_seconds = 1")
    rig.wait(lambda: len(monitoring.states("TrainingStalled")) == 2, 60)
    rig.wait(lambda: monitoring.states("TrainingStalled")["near"] == "suppressed")
    rig.wait(lambda: monitoring.values("sum(user_cause:tfwatchd_gpu_lost_hours:1d) > 0"))
    (active,) = monitoring.api("query", query='tfwatchd_alert_active{instance="near"}')["result"]
    assert (active["metric"]["alert"], active["metric"]["run"]) == ("TrainingStalled", str(jobs["near"].logdir))
    scrape = get(f"{hosts['near'].url}/metrics")
    check = subprocess.run(["promtool", "check", "metrics"], input=scrape, capture_output=True, check=False)
    assert (check.returncode, check.stdout, check.stderr) == (0, b"", b"")
    assert len(messages()) == 1

    os.killpg(hosts["far"].daemon.pid, signal.SIGKILL)
    rig.wait(lambda: monitoring.values("up == 0"))
    (swapped,) = {run.path for each in swapping for run in each.runs}
    runs = {"near": str(jobs["near"].logdir), "recorded": swapped, "printing": str(PID)}

    def has_data(query, instance):
        query = filled_in(query, instance, runs[instance]).removesuffix(" or vector(0)")
        return monitoring.api("query_range", query=query, start=time.time() - 200, end=time.time(), step=1)["result"]

    queries = list(dashboard_queries())
    assert len(queries) > 30
    for query in queries:  # the recording plays on, a frame for each scrape
        wait_for(lambda query=query: any(has_data(query, instance) for instance in runs), 90, lambda query=query: query)


def guarded(rig, setting, credentials):
    """Starts a daemon with TLS and this setting. Returns what Prometheus needs to scrape it."""
    certify(rig.folder)
    (rig.folder / "credentials").mkdir()
    (rig.folder / "credentials/secret").write_text("ada:s3cret\n")
    text = f'tls_cert = "cert.pem"\ntls_key = "key.pem"\n{setting} = {{ credential = "secret" }}'
    (rig.folder / "tfwatchd.toml").write_text(text)
    append(rig.logs / AWKWARD, scalars(1, **{"loss": float("nan"), "batch/fraction_of_8_full": 0.5}))
    rig.spawn("daemon", [TFWATCHD, "run", rig.logs, "--config=tfwatchd.toml", "--listen=127.0.0.1:0"])
    rig.url = rig.wait(lambda: re.search(r"listening on (\S+) ", rig.output()))[1]
    trust = {"scheme": "https", "tls_config": {"ca_file": str(rig.folder / "ca.pem")}}
    return {"job_name": setting, "file_sd_configs": [], "static_configs": [target(rig.url)], **trust, **credentials}


def test_prometheus_and_status_get_in_over_tls_and_an_awkward_name_arrives_as_text(rig, other_rig):
    credentials = {
        "bearer_token": {"authorization": {"credentials": "ada:s3cret"}},
        "basic_auth": {"basic_auth": {"username": "ada", "password": "s3cret"}},
    }
    hosts = {setting: other_rig(setting) for setting in credentials}
    scrapes = [guarded(host, setting, credentials[setting]) for setting, host in hosts.items()]
    monitoring = Monitoring(rig, [], more_scrapes=scrapes)
    rig.wait(lambda: monitoring.values("tfwatchd_run_queue_fill_ratio") == [0.5, 0.5], 60)

    series = monitoring.api("query", query="tfwatchd_run_queue_fill_ratio")["result"]
    assert {found["metric"]["run"] for found in series} == {f"{host.logs}/{AWKWARD_SHOWN}" for host in hosts.values()}
    for host in hosts.values():
        shown = host.tfwatchd("status", "--config", host.folder / "tfwatchd.toml", "--listen", host.address)
        assert "1 job is running" in shown.stdout
        assert "s3cret" not in host.output()
