"""The manifests and the eviction recipe against a real API server. No kubelet runs, so no pod does."""

import json
import subprocess

import pytest
import trustme
import yaml

from tests.support.rig import REPOSITORY, free_port

PROGRAMS, DEPLOY = REPOSITORY / "build/kubernetes/bin", REPOSITORY / "deploy"


@pytest.fixture
def kubectl(rig):
    store, peers, port, authority = free_port(), free_port(), free_port(), trustme.CA()
    authority.cert_pem.write_to_path(rig.folder / "ca.crt")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(rig.folder / "server.pem")
    (rig.folder / "tokens").write_text("admin,admin,1,system:masters\n")
    urls = [f"--{name}-client-urls=http://127.0.0.1:{store}" for name in ("listen", "advertise")]
    rig.spawn("etcd", [PROGRAMS / "etcd", *urls, f"--listen-peer-urls=http://127.0.0.1:{peers}"])
    keys = ("tls-cert-file", "tls-private-key-file", "service-account-key-file", "service-account-signing-key-file")
    flags = [f"--etcd-servers=http://127.0.0.1:{store}", "--bind-address=127.0.0.1", f"--secure-port={port}"]
    flags += ["--token-auth-file=tokens", "--authorization-mode=RBAC", "--service-account-issuer=https://test"]
    flags += ["--allow-privileged", "--advertise-address=192.0.2.1", *(f"--{key}=server.pem" for key in keys)]
    rig.spawn("server", [PROGRAMS / "kube-apiserver", *flags])

    def run(*words, check=True, **options):
        command = [
            "kubectl",
            f"--server={run.url}",
            "--token=admin",
            "--certificate-authority=ca.crt",
            *map(str, words),
        ]
        done = subprocess.run(command, cwd=rig.folder, capture_output=True, text=True, check=False, **options)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    run.url = f"https://127.0.0.1:{port}"
    rig.wait(lambda: run("get", "--raw=/readyz", check=False) == "ok", 120)
    built = yaml.safe_load_all(run("kustomize", DEPLOY / "kubernetes"))
    run.manifests = {each["kind"]: each for each in built if not each["apiVersion"].startswith("monitoring.")}
    run("apply", "-f-", input=yaml.safe_dump_all(run.manifests.values()))
    run("create", "serviceaccount", "default", "-n", "tfwatchd")
    return run


def test_the_manifests_are_admitted_and_the_recipe_evicts_only_a_pod_that_will_be_replaced(rig, kubectl):
    kubectl("apply", "-f", DEPLOY / "recipes/kubernetes-rights.yaml")
    (rig.folder / "token").write_text(kubectl("create", "token", "tfwatchd", "-n", "tfwatchd"))
    # The DaemonSet's own pod, but for what a controller or the GPU Operator would have to provide.
    spec = kubectl.manifests["DaemonSet"]["spec"]["template"]["spec"]
    spec = {key: value for key, value in spec.items() if key not in ("runtimeClassName", "priorityClassName")}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "1"}
    for name, owners in (("owned", [owner]), ("bare", [])):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "ownerReferences": owners}, "spec": spec}
        uid = kubectl("create", "-n", "tfwatchd", "-f-", "-o=jsonpath={.metadata.uid}", input=json.dumps(pod))
        alert = {"labels": {"pod": name, "pod_uid": uid}, "trusted_labels": ["pod", "pod_uid"]}
        command = [DEPLOY / "recipes/kubernetes-evict", kubectl.url, rig.folder]
        assert subprocess.run(command, input=json.dumps(alert), text=True, check=False).returncode == (not owners)
    assert kubectl("get", "pods", "-n", "tfwatchd", "-o=name").split() == ["pod/bare"]
