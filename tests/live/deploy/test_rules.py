"""Every rule, through promtool test rules. Series advance by the minute."""

import copy
import json
import subprocess

import pytest

from deploy import rules
from tests.support.rig import REPOSITORY
from tfwatchd.core.incidents import Alert

RULES = [rule for group in rules.groups() for rule in group["rules"]]
DOCS = "https://git.example.org/docs"
A, UP = 'instance="a"', 'up{job="tfwatchd",instance="a"}'
TICK = f"tfwatchd_last_tick_timestamp_seconds{{{A}}}"


def fires(name, minute, summary=None, anchor=None, severity="warning", **labels):
    """With no summary, it does not."""
    annotations = {"summary": summary, "runbook_url": f"{DOCS}/runbook.md#{anchor or name.lower()}"}
    expected = [{"exp_labels": {"severity": severity, **labels}, "exp_annotations": annotations}] if summary else []
    return "alert_rule_test", {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": expected}


def gives(name, minute, **values):
    samples = [{"labels": name + labels, "value": value} for labels, value in values.items()]
    return "promql_expr_test", {"expr": name, "eval_time": f"{minute}m", "exp_samples": samples}


def host(instance, group, since, in_collective=1, share=0.5):
    labels = f'{{instance="{instance}",group="{group}",run="",pid="1"}}'
    found = {f"tfwatchd_job_group_share_ratio{labels}": f"{share}x9"}
    if since:
        found[f"tfwatchd_job_waiting_since_timestamp_seconds{labels}"] = f"_ _ {since}x7"
        found[f"tfwatchd_job_in_collective{labels}"] = f"_ _ {in_collective}x7"
    return found


def hung(minute, first):
    summary = f"Every host of the job g waits for another. The first to stop was {first}."
    return fires("TrainingJobHung", minute, summary, severity="critical", group="g")


def relayed(alert, summary):
    labels = {"instance": "a", "run": "/r", "cause": "unknown", "gpu": "3", "source": "nvml"}
    series = f'tfwatchd_alert_active{{alert="{alert}",{",".join(f"{k}={json.dumps(v)}" for k, v in labels.items())}}}'
    checks = [fires(alert, 1, f"{summary}.", severity=Alert(alert).severity, **labels), fires(alert, 3)]
    return {series: "1 1 stale", TICK: "0+60x9"}, checks


def watcher(name, series, summary, **labels):
    return {series: "1 0x12 1"}, [fires(name, 9), fires(name, 12, summary, instance="a", **labels), fires(name, 15)]


LOST = 'tfwatchd_gpu_lost_seconds_total{{instance="{}",user="ada",alert="GpuIdle",cause="unknown"}}'
BY_USER = '{user="ada",alert="GpuIdle",cause="unknown"}'
CASES = {
    "a job whose hosts all wait": (
        host("a", "g", 100) | host("b", "g", 97),
        [
            fires("TrainingJobHung", 2),
            hung(4, "b"),
            gives("group:tfwatchd_waiting_share:sum", 4, **{'{group="g"}': 1}),
            gives("group:tfwatchd_stopped_first:bottom1", 4, **{'{group="g",instance="b",pid="1"}': 3697}),
        ],
    ),
    "the host outside the collective led the others": (host("a", "g", 103, 0) | host("b", "g", 97), [hung(4, "a")]),
    "one host works": (host("a", "g", 100) | host("b", "g", None), [fires("TrainingJobHung", 8)]),
    "one host is not scraped": (host("a", "g", 100), [fires("TrainingJobHung", 8)]),
    "a host with jobs dies": (
        {UP: "1 1 0x20", f'tfwatchd_run_state{{{A},state="running"}}': "1 1 stale"},
        [
            gives("instance:tfwatchd_live_runs:sum", 1, **{f"{{{A}}}": 1}),
            gives("state:tfwatchd_runs:sum", 1, **{'{state="running"}': 1}),
            fires("TrainingHostDown", 5, "a had live jobs, and no longer answers.", severity="critical", instance="a"),
            fires("TfwatchdDown", 15),
        ],
    ),
    "a host dies after its job": (
        {
            UP: "1 1 1 0x20",
            f'tfwatchd_run_state{{{A},state="running"}}': "1 stale",
            f"tfwatchd_build_info{{{A}}}": "1 1 1 stale",
        },
        [
            fires("TrainingHostDown", 9),
            fires("TfwatchdDown", 9, "tfwatchd on a does not answer.", instance="a", job="tfwatchd"),
            fires("TfwatchdAbsent", 15),
        ],
    ),
    "nothing is scraped": ({}, [fires("TfwatchdAbsent", 11, "Prometheus has no tfwatchd to scrape.", job="tfwatchd")]),
    "the loop stops": (
        {UP: "1x20", TICK: "0+60x5 300x15"},
        [
            fires("TfwatchdLoopStuck", 5),
            fires("TfwatchdLoopStuck", 12, "tfwatchd on a answers, but with old readings.", instance="a"),
        ],
    ),
    "a receiver fails": watcher(
        "TfwatchdCannotDeliver",
        f'tfwatchd_receiver_up{{{A},receiver="slack"}}',
        "tfwatchd on a cannot reach its receiver slack.",
        receiver="slack",
    ),
    "the disk fails": watcher(
        "TfwatchdCannotKeepState", f"tfwatchd_state_up{{{A}}}", "tfwatchd on a cannot store its state."
    ),
    "a reload fails": watcher(
        "TfwatchdBadSettings",
        f"tfwatchd_config_last_reload_successful{{{A}}}",
        "tfwatchd on a refused its new settings, and would not start with them.",
    ),
    "lost time counts from its start, but not a new target's past": (
        {
            LOST.format("a"): "_ _ 1800+60x30 3600x9",
            f"tfwatchd_build_info{{{A}}}": "1x40",
            LOST.format("b"): "_ _ _ 99999x37",
            'tfwatchd_build_info{instance="b"}': "_ _ _ 1x37",
        },
        [
            gives("user_cause:tfwatchd_gpu_lost_seconds:increase1m", 5, **{BY_USER: 60}),
            gives("user_cause:tfwatchd_gpu_lost_hours:1d", 40, **{BY_USER: 1}),
        ],
    ),
    "an alert outlasts a restart, and links to its cause": (
        {f'tfwatchd_alert_active{{{A},alert="InputStarved",cause="swapping",pid="7"}}': "1 stale", TICK: "0 stale"},
        [
            fires(
                "InputStarved",
                3,
                "process 7 on a is waiting for input (swapping).",
                "swapping",
                instance="a",
                cause="swapping",
                pid="7",
            )
        ],
    ),
    **{
        alert: relayed(alert, summary)
        for alert, summary in {
            "TrainingStalled": "/r on a makes no progress",
            "InputStarved": "/r on a is waiting for input",
            "TrainingSlow": "/r on a has slowed down",
            "TrainingDied": "/r on a has died",
            "LossNotFinite": "/r on a has diverged",
            "LossDiverged": "/r on a has a loss that stays far above its best",
            "OutOfMemorySoon": "/r on a will soon run out of memory",
            "DiskFullSoon": "/r on a will soon fill its disk",
            "TimeLimitSoon": "/r on a is running out of time under Slurm",
            "CheckpointOverdue": "/r on a has stopped saving",
            "GpuFault": "GPU 3 on a has failed",
            "GpuIdle": "/r on a holds a GPU that it does not use",
            "WatcherBlind": "tfwatchd on a cannot see its source nvml",
        }.items()
    },
}


@pytest.mark.parametrize("name", CASES)
def test_promtool_agrees(tmp_path, name):
    agrees(tmp_path, *CASES[name], {"tfwatchd_docs": DOCS})


def test_with_no_address_for_the_docs_an_alert_has_no_runbook_link(tmp_path):
    series, checks = copy.deepcopy(CASES["TrainingStalled"])
    for _, check in checks:
        for alert in check["exp_alerts"]:
            alert["exp_annotations"]["runbook_url"] = ""
    agrees(tmp_path, series, checks, {})


def agrees(tmp_path, series, checks, external_labels):
    case = {"interval": "1m", "input_series": [{"series": key, "values": values} for key, values in series.items()]}
    case["external_labels"] = external_labels
    for kind, check in checks:
        case.setdefault(kind, []).append(check)
    files = [str(REPOSITORY / "deploy/prometheus/rules.yml")]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": files, "evaluation_interval": "1m", "tests": [case]}))
    done = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_rule_is_seen_to_give_something():
    checks = [check for _, checks in CASES.values() for _, check in checks]
    seen = {
        each.get("alertname") or each["expr"] for each in checks if each.get("exp_alerts") or each.get("exp_samples")
    }
    assert seen == {rule.get("alert") or rule["record"] for rule in RULES}
