"""A daemon that may read everything, with users who do not trust each other."""

import json
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from tests.support.rig import QUICK, REPOSITORY, Rig, get

ROOT = 0
ADA = 61001
BOB = 61002
NOBODY = 65534
HANG = "exec(compile('def secret_loss(): select.select([0], [], [])', 'secret_model.py', 'exec')); secret_loss()"
CRASH = "exec(compile('def secret_loss(): {}[\"secret_key\"]', 'secret_model.py', 'exec')); secret_loss()"
# It starts as root, since the user may not be able to run this Python.
CLIENT = """
import encodings.idna, os, sys, urllib.request
os.setuid(int(sys.argv[1]))
for path in ("/", "/metrics", "/api/v1/status", "/api/v1/explain", "/api/v1/incidents", "/api/v1/report"):
    request = urllib.request.Request(sys.argv[2] + path, headers={"Accept": "text/plain"})
    print(urllib.request.urlopen(request).read().decode())
"""
PRINTS_IDS = r"""
import itertools, pathlib, sys, time
pathlib.Path("/proc/self/comm").write_bytes(b'python"\xff\\\n)')
for step in itertools.count():
    ids = ",".join(str(100 + (step + offset) % 900) for offset in range(128))
    sys.stdout.buffer.write(f"batch {ids} loss 1.0\niter {step} loss 1e999 \ud800\n".encode(errors="surrogatepass"))
    sys.stdout.flush()
    sum(range(100_000))
    time.sleep(0.05)
"""
needs_root = pytest.mark.skipif(os.geteuid() != ROOT, reason="only root can start other users' jobs")


@pytest.fixture
def rig():
    """In a folder that they may enter."""
    rig = Rig(pathlib.Path(tempfile.mkdtemp()))
    rig.folder.chmod(0o755)
    rig.logs.chmod(0o1777)
    yield rig
    rig.close()
    output = rig.output()
    shutil.rmtree(rig.folder)
    assert "Traceback" not in output


def start_job(rig, uid, name, kind="events"):
    command = [sys.executable, REPOSITORY / "tests/trainers/tenant.py", str(uid), rig.logs / name, kind]
    environment = rig.environment | {"PYTHONPATH": str(REPOSITORY)}
    job = rig.spawn(name, command, stdin=subprocess.PIPE, bufsize=0, env=environment)
    os.chown(rig.folder / f"{name}.log", uid, uid)
    rig.wait(lambda: "ready" in rig.output(name))
    return job


def tell(job, line):
    job.stdin.write(f"{line}\n".encode())


def served_to(rig, uid):
    return subprocess.check_output([sys.executable, "-c", CLIENT, str(uid), rig.url], text=True)


def alerts(rig):
    return {(alert["labels"]["alertname"], alert["labels"].get("user")) for alert in rig.receiver.alerts}


@needs_root
def test_a_jobs_code_is_shown_to_its_owner_and_root_and_the_webhook_to_no_user(rig):
    settings = "group_seconds = 0" + QUICK
    rig.start_daemon(settings)
    hangs = start_job(rig, ADA, "hangs")
    crashes = start_job(rig, ADA, "crashes")
    roots = start_job(rig, ROOT, "roots")
    for name in ("hangs", "crashes", "roots"):
        rig.wait_for_baseline(name)
    tell(hangs, HANG)
    tell(crashes, CRASH)
    tell(roots, HANG.replace("secret", "private"))
    rig.wait_for_alerts(3)

    assert "private_" not in served_to(rig, BOB) + served_to(rig, ADA)
    assert "secret_" not in served_to(rig, BOB)
    assert "secret_loss (secret_model.py:1)" in served_to(rig, ADA)
    assert "secret_loss (secret_model.py:1)" in served_to(rig, ROOT)
    for sent in (json.dumps(rig.receiver.alerts), rig.output()):
        assert "private_loss (private_model.py:1)" in sent
        assert "secret_" not in sent
    daemon = psutil.Process(rig.daemon.pid)
    assert "--webhook" in daemon.cmdline()
    assert "s3cret" not in " ".join(daemon.cmdline())

    rig.stop_daemon()
    rig.start_daemon("stacks = true\n" + settings)
    shown = served_to(rig, BOB)
    assert "secret_loss (secret_model.py:1)" in shown
    assert "secret_key" not in shown


@needs_root
def test_a_log_of_uid_65534_neither_blames_another_users_job_nor_hides_its_hang(rig):
    rig.start_daemon("group_seconds = 0" + QUICK.replace("stall_seconds = 6", "stall_seconds = 3"))
    adas = start_job(rig, ADA, "ada")
    nobodys = start_job(rig, NOBODY, "nobody", "none")
    rig.wait_for_baseline("ada")
    name = f"events.out.tfevents.{int(time.time()) + 1}.{socket.gethostname()}.{adas.pid}.1"
    tell(nobodys, f"name, loss, kind = {name!r}, float('nan'), 'events'")
    tell(adas, HANG)
    rig.wait_for_alerts(2)
    assert alerts(rig) == {("LossNotFinite", None), ("TrainingStalled", str(ADA))}


def test_a_job_with_odd_lines_and_names_breaks_no_scrape_before_or_after_a_restart(rig):
    folder = rig.logs / os.fsdecode(b'odd "\xff\\\n')
    folder.mkdir()
    (folder / "train.py").write_text(PRINTS_IDS)
    job = rig.spawn("odd", [sys.executable, "train.py"], cwd=folder)
    for _ in range(2):
        rig.start_daemon()
        step = rig.wait(lambda: rig.metric("tfwatchd_run_step", pid=str(job.pid)))
        rig.wait(lambda step=step: step < (rig.metric("tfwatchd_run_step", pid=str(job.pid)) or 0) < 10_000)
        assert "train.py in odd" in get(f"{rig.url}/", Accept="text/plain").decode()
        assert rig.metric("tfwatchd_internal_errors_total") == 0
        rig.stop_daemon()
