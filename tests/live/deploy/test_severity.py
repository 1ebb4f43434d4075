"""The Prometheus rules pass on whether a finding is certain."""

import json
import subprocess

from tests.support.rig import REPOSITORY

RULES = REPOSITORY / "deploy/prometheus/rules.yml"


def test_prometheus_keeps_the_daemons_severity(tmp_path):
    series = 'tfwatchd_alert_active{alert="TrainingDied",severity="warning",cause="unknown",instance="a"}'
    fired = 'ALERTS{alertname="TrainingDied",alertstate="firing",severity="warning",cause="unknown",instance="a"}'
    check = {"expr": 'ALERTS{instance="a"}', "eval_time": "1m", "exp_samples": [{"labels": fired, "value": 1}]}
    case = {"interval": "1m", "input_series": [{"series": series, "values": "1 1"}], "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)
