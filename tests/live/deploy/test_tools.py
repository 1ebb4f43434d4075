"""The files that ship, as their own tools read them."""

import subprocess
import tomllib

import kubernetes_validate
import pytest
import yaml

from deploy import build
from tfwatchd.daemon import settings

DEPLOY = build.FOLDER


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
