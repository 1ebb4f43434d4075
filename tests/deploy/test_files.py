"""The files that ship: that they are current, valid, and agree with each other and the code."""

import re

import pytest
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


def host_folders():
    """Those that the sources name. The kernel's come with the host's namespaces."""
    source = "".join(path.read_text() for path in (DEPLOY.parent / "tfwatchd/sources").rglob("*.py"))
    found = re.findall(r'"(?:/proc/1/root)?(/(?:var|etc|run|opt|srv|mnt|home)(?:/[\w.-]+)+)', source)
    # The kubelet's files in the first of these are absolute links into the second.
    assert {"/var/log/containers", "/var/log/pods"} <= set(found)
    return found


def compose_mounts():
    volumes = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["tfwatchd"]["volumes"]
    return [tuple(each.split(":")[:2]) for each in volumes if each.endswith(":ro")]


def daemonset_mounts():
    pod = yaml.safe_load((DEPLOY / "kubernetes/daemonset.yaml").read_text())["spec"]["template"]["spec"]
    on_host = {each["name"]: each.get("hostPath", {}).get("path") for each in pod["volumes"]}
    mounts = pod["containers"][0]["volumeMounts"]
    return [(on_host[each["name"]], each["mountPath"]) for each in mounts if each.get("readOnly")]


@pytest.mark.parametrize("mounts", [compose_mounts, daemonset_mounts])
def test_each_folder_of_the_host_that_the_code_reads_is_mounted_read_only_at_its_own_path(mounts):
    assert {(folder, folder) for folder in host_folders()} <= set(mounts())
