"""The files that ship: that they are current, valid, and agree with each other and the code."""

import re

import yaml

from deploy import build
from tfwatchd.views.catalog import HELP

DEPLOY = build.FOLDER


def test_the_rules_and_dashboards_are_what_make_deploy_writes():
    assert {path: (DEPLOY / path).read_text() for path in build.files()} == build.files()


def test_they_use_only_metrics_that_exist():
    used = {name for text in build.files().values() for name in re.findall(r"(?<![:\w])tfwatchd_(\w+)", text)}
    assert used - {"docs"} <= HELP.keys()


def test_what_compose_mounts_and_builds_is_there():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    mounted = [each.partition(":")[0] for service in services.values() for each in service["volumes"] if each[0] == "."]
    assert mounted
    assert all((DEPLOY / path).is_dir() for path in mounted)
    assert (DEPLOY / services["tfwatchd"]["build"]["context"] / services["tfwatchd"]["build"]["dockerfile"]).is_file()
