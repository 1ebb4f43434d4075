"""Two unprivileged users beside a daemon that may read everything. Each test is one way from Bob to Ada.

Most share one daemon, and each has folders of its own.
"""

import contextlib
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time

import pytest

from tests.support.rig import BRISK, REPOSITORY, Rig, get, patched

ADA, BOB = 61001, 61002
HANG = "select.select([0], [], [])"
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start other users' jobs")


class Tenant:
    def __init__(self, rig, uid, folder, kind="events", **environment):
        self._rig, self._name, self.folder = rig, f"{uid}-{time.monotonic_ns()}", rig.logs / folder
        command = [sys.executable, REPOSITORY / "tests/trainers/tenant.py", str(uid), self.folder, kind]
        environment = rig.environment | environment | {"PYTHONPATH": str(REPOSITORY)}
        self.process = rig.spawn(self._name, command, stdin=subprocess.PIPE, bufsize=0, env=environment)
        rig.wait(lambda: "ready" in rig.output(self._name))

    def run(self, line):
        done = self._rig.output(self._name).count("done")
        self.process.stdin.write(f"{line}\n".encode())
        self._rig.wait(lambda: line == HANG or self._rig.output(self._name).count("done") > done)


def served(rig, **headers):
    return b"".join(get(rig.url + path, **headers) for path in ("/metrics", "/api/v1/status", "/api/v1/incidents"))


@contextlib.contextmanager
def open_rig():
    """In a folder that they may enter."""
    rig = Rig(pathlib.Path(tempfile.mkdtemp()))
    rig.folder.chmod(0o755)
    rig.logs.chmod(0o1777)
    try:
        yield rig
    finally:
        rig.close()
        output = rig.output()
        shutil.rmtree(rig.folder)
    assert "Traceback" not in output


@pytest.fixture
def rig():
    with open_rig() as rig:
        yield rig


@pytest.fixture(scope="module")
def host():
    looks_often = ("logdirs.SURROUNDINGS_SECONDS = 0", "roots.MIN_REST_SECONDS = 0", "roots.REST_FACTOR = 0")
    with open_rig() as rig:
        program = patched(*(f"t.sources.runs.{constant}" for constant in looks_often))
        rig.start_daemon("scalars = ['*']" + BRISK, program=program)
        yield rig


def told(rig, alertname, **labels):
    wanted = {"alertname": alertname, **labels}.items()
    return [alert for alert in rig.receiver.alerts if wanted <= alert["labels"].items()]


def test_bobs_log_neither_hides_adas_hang_nor_raises_an_alert_for_her(rig):
    """He names his log after her process, and keeps it in his own folder, beside her log or beside her table."""
    rig.start_daemon(BRISK)
    ways = {"apart": ("bob-apart", "events"), "beside": ("beside", "events"), "table": ("table", "table")}
    adas = {name: Tenant(rig, ADA, name, kind) for name, (_, kind) in ways.items()}
    for name, ada in adas.items():
        ada.run("os.chmod(folder, 0o1777)")
        rig.wait_for_baseline(name)
        bob = Tenant(rig, BOB, ways[name][0], "none")
        log = f"events.out.tfevents.{int(time.time()) + 1}.{socket.gethostname()}.{ada.process.pid}.1"
        bob.run(f"name, loss, kind = {log!r}, float('nan'), 'events'")
    rig.wait(lambda: len(told(rig, "LossNotFinite")) == len(ways))
    assert not any("user" in alert["labels"] for alert in told(rig, "LossNotFinite"))
    for ada in adas.values():
        ada.run(HANG)

    for ada in adas.values():
        rig.wait(lambda ada=ada: told(rig, "TrainingStalled", user=str(ADA), run=str(ada.folder)))
    hers = [alert["labels"]["alertname"] for alert in rig.receiver.alerts if alert["labels"].get("user") == str(ADA)]
    assert hers == ["TrainingStalled"] * len(ways)


def test_bobs_links_lead_only_to_what_he_may_read(host):
    ada = Tenant(host, ADA, "owns-files", "none")
    for folder, mode in (("private", 0o700), ("public", 0o755)):
        (host.folder / folder).mkdir(mode)
        os.chown(host.folder / folder, ADA, ADA)
        ada.run(f"append('{host.folder / folder}', scalars(1, {folder}_tag=1), name='events.out.tfevents.1.a')")
    ada.run(f"open('{host.folder}/private/private-step-7.pt', 'w').write('x')")
    bob = Tenant(host, BOB, "links")
    bob.run(f"[os.symlink('{host.folder}/' + name, f'{{folder}}/{{name}}-run') for name in ('private', 'public')]")
    bob.run(f"os.symlink('{host.folder}/private', f'{{folder}}/checkpoints')")
    host.wait(lambda: b"public_tag" in served(host) and host.metric("tfwatchd_dropped_total", what="unreadable_files"))

    bob.run(f"os.chdir(folder); os.symlink('{host.folder}/private', '.next'); os.replace('.next', 'public-run')")
    host.wait(lambda: host.run("links").get("job_key"))
    host.ticks(4)
    bob.run("loss = float('nan')")
    host.wait(lambda: told(host, "LossNotFinite", user=str(BOB), run=str(bob.folder)))
    assert b"private_tag" not in served(host)
    assert b"private-step" not in served(host)


def test_ada_is_never_told_to_resume_from_bobs_checkpoint(host):
    ada = Tenant(host, ADA, "saves")
    ada.run("os.chmod(folder, 0o1777); open(f'{folder}/ada-1.pt', 'w').write('x')")
    host.wait_for_baseline("saves")
    Tenant(host, BOB, "saves", "none").run("open(f'{folder}/bob-2.pt', 'w').write('xx')")
    host.ticks(4)
    ada.run("loss = float('nan')")
    (alert,) = host.wait(lambda: told(host, "LossNotFinite", run=str(ada.folder)))
    assert "ada-1.pt" in alert["annotations"]["advice"]


def test_bobs_busy_connection_is_no_excuse_for_adas_hang(host):
    ada = Tenant(host, ADA, "serves")
    bob = Tenant(host, BOB, "connects", "none")
    ada.run("server = socket.create_server(('127.0.0.1', 0)); os.mkdir(f'{folder}/port{server.getsockname()[1]}')")
    bob.run(f"client = socket.socket(); client.connect(('127.0.0.1', {next(ada.folder.glob('port*')).name[4:]}))")
    ada.run("accepted = server.accept()")
    host.wait_for_baseline("serves")
    bob.run("threading.Thread(target=lambda: [sum(range(10**5)) for _ in iter(int, 1)]).start()")
    ada.run(HANG)
    try:
        host.wait(lambda: told(host, "TrainingStalled", run=str(ada.folder)))
    finally:
        bob.process.kill()


def test_a_slurm_job_that_bob_names_himself_is_marked_and_his_lines_are_not_shown_to_others(host):
    bob = Tenant(host, BOB, "slurm", SLURM_JOB_ID="77")
    host.wait_for_baseline("slurm")
    bob.run(HANG)
    (alert,) = host.wait(lambda: told(host, "TrainingStalled", run=str(bob.folder)))
    assert {"slurm_job": "77", "unverified": "slurm_job", "user": str(BOB)}.items() <= alert["labels"].items()
    assert "tenant.py:" not in str(alert)
    assert b"tenant.py:" not in served(host, Forwarded="for=somebody")


def test_bob_may_silence_only_his_own_job(host):
    ada = Tenant(host, ADA, "loud")
    bob = Tenant(host, BOB, "quiet")
    host.wait(lambda: host.run("loud").get("job_key") and host.run("quiet").get("job_key"))
    code = (
        f"import tfwatchd.cli.silence, tfwatchd.cli.main as m, os; m.parser.build(); os.setuid({BOB}); exit(m.main())"
    )

    def as_bob(*words):
        command = [sys.executable, "-c", code, "silence", *map(str, words), "--listen", host.address]
        return subprocess.run(command, env=host.environment, capture_output=True, text=True, check=False)

    assert "only its owner or root may silence it" in as_bob(ada.process.pid).stderr
    assert as_bob(bob.folder).returncode == 0
    assert [(silence["user"], silence["by"]) for silence in host.status()["silences"]] == [(str(BOB), str(BOB))]


def test_bobs_many_runs_and_jobs_leave_room_for_adas(rig):
    caps = ("runs.logdirs.MAX_FILES = 6", "jobs.tracker.MAX_JOBS = 3", "linux.exits.MAX_WATCHED = 2")
    rig.start_daemon(BRISK, program=patched(*(f"t.sources.{cap}" for cap in caps)))
    bobs = [Tenant(rig, BOB, f"bob{number}") for number in range(3)]
    rig.wait(lambda: len(rig.status()["jobs"]) == 3)
    bobs[0].run("[append(f'{folder}/{n}', scalars(1, time.time() + 9999, loss=1), name=name) for n in range(3)]")
    ada = Tenant(rig, ADA, "ada")
    rig.wait_for_baseline("ada")
    rig.wait(lambda: rig.run("ada").get("job_key"))
    rig.ticks(3)
    ada.process.kill()
    ada.process.wait()
    rig.wait(lambda: told(rig, "TrainingDied", user=str(ADA)))
    assert all(rig.metric("tfwatchd_dropped_total", what=what) for what in ("files", "jobs"))
