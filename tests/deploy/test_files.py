"""The files that ship: that they are current, valid, and agree with each other and the code."""

import re
import subprocess
import tomllib

import kubernetes_validate
import pytest
import yaml

from deploy import build
from tfwatchd.daemon import settings
from tfwatchd.views.catalog import HELP

DEPLOY = build.FOLDER


def test_the_rules_and_dashboards_are_what_make_deploy_writes():
    assert {path: (DEPLOY / path).read_text() for path in build.files()} == build.files()


def test_they_use_only_metrics_that_exist():
    used = {name for text in build.files().values() for name in re.findall(r"(?<![:\w])tfwatchd_(\w+)", text)}
    assert used - {"docs"} <= HELP.keys()


def test_prometheus_and_alertmanager_accept_their_settings():
    subprocess.run(["promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"], check=True)
    subprocess.run(["amtool", "check-config", DEPLOY / "prometheus/alertmanager.yml"], check=True)


@pytest.mark.parametrize("version", ["1.33", "1.37"])
def test_the_manifests_hold_to_kubernetes_schemas(version):
    built = subprocess.check_output(["kubectl", "kustomize", DEPLOY / "kubernetes"])
    resources = {each["kind"]: each for each in yaml.safe_load_all(built)}
    for kind in ("Namespace", "ResourceQuota", "ConfigMap", "DaemonSet"):
        kubernetes_validate.validate(resources[kind], version, strict=True)
    pod = resources["DaemonSet"]["spec"]["template"]
    assert resources["PodMonitor"]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert pod["spec"]["volumes"][0]["configMap"]["name"] == resources["ConfigMap"]["metadata"]["name"]
    assert tomllib.loads(resources["ConfigMap"]["data"]["tfwatchd.toml"]).keys() <= set(settings.KEYS)


def test_what_compose_mounts_and_builds_is_there():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    mounted = [each.partition(":")[0] for service in services.values() for each in service["volumes"] if each[0] == "."]
    assert mounted
    assert all((DEPLOY / path).is_dir() for path in mounted)
    assert (DEPLOY / services["tfwatchd"]["build"]["context"] / services["tfwatchd"]["build"]["dockerfile"]).is_file()
