"""Two unprivileged users beside a daemon that may read everything. Each test is one way from Bob to Ada."""

import os
import pathlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time

import pytest

from tests.support.rig import QUICK, REPOSITORY, Rig, get, patched

ADA, BOB = 61001, 61002
HANG = "select.select([0], [], [])"
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start other users' jobs")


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


def told(rig):
    return [(each["labels"]["alertname"], each["labels"].get("user")) for each in rig.receiver.alerts]


def served(rig):
    return b"".join(get(rig.url + path) for path in ("/metrics", "/api/v1/status", "/api/v1/incidents"))


@pytest.mark.parametrize("way", ["her pid", "her folder", "her table"])
def test_bobs_log_neither_hides_adas_hang_nor_raises_an_alert_for_her(rig, way):
    rig.start_daemon()
    ada = Tenant(rig, ADA, "ada", "table" if way == "her table" else "events")
    ada.run("os.chmod(folder, 0o1777)")
    rig.wait_for_baseline("ada")
    bob = Tenant(rig, BOB, "bob" if way == "her pid" else "ada", "none")
    name = f"events.out.tfevents.{int(time.time()) + 1}.{socket.gethostname()}.{ada.process.pid}.1"
    bob.run(f"name, loss, kind = {name!r}, float('nan'), 'events'")
    rig.wait(lambda: ("LossNotFinite", None) in told(rig))
    ada.run(HANG)
    rig.wait(lambda: ("TrainingStalled", str(ADA)) in told(rig))
    assert [each for each in told(rig) if each[1] == str(ADA)] == [("TrainingStalled", str(ADA))]
    assert rig.receiver.alerts[-1]["labels"]["run"] == str(ada.folder)


def test_bobs_links_lead_only_to_what_he_may_read(rig):
    rig.start_daemon("scalars = ['*']" + QUICK)
    ada = Tenant(rig, ADA, "ada", "none")
    for folder, mode in (("private", 0o700), ("public", 0o755)):
        (rig.folder / folder).mkdir(mode)
        os.chown(rig.folder / folder, ADA, ADA)
        ada.run(f"append('{rig.folder / folder}', scalars(1, {folder}_tag=1), name='events.out.tfevents.1.a')")
    ada.run(f"open('{rig.folder}/private/private-step-7.pt', 'w').write('x')")
    bob = Tenant(rig, BOB, "bob")
    bob.run(f"[os.symlink('{rig.folder}/' + each, f'{{folder}}/{{each}}-run') for each in ('private', 'public')]")
    bob.run(f"os.symlink('{rig.folder}/private', f'{{folder}}/checkpoints')")
    rig.wait(lambda: b"public_tag" in served(rig) and rig.metric("tfwatchd_dropped_total", what="unreadable_files"))

    bob.run(f"os.chdir(folder); os.symlink('{rig.folder}/private', '.next'); os.replace('.next', 'public-run')")
    rig.watch(6)
    bob.run("loss = float('nan')")
    assert rig.wait_for_alerts(1)["labels"]["user"] == str(BOB)
    assert b"private_tag" not in served(rig)
    assert b"private-step" not in served(rig)


def test_ada_is_never_told_to_resume_from_bobs_checkpoint(rig):
    rig.start_daemon()
    ada = Tenant(rig, ADA, "ada")
    ada.run("os.chmod(folder, 0o1777); open(f'{folder}/ada-1.pt', 'w').write('x')")
    rig.watch(4)
    Tenant(rig, BOB, "ada", "none").run("open(f'{folder}/bob-2.pt', 'w').write('xx')")
    rig.watch(6)
    ada.run("loss = float('nan')")
    assert "ada-1.pt" in rig.wait_for_alerts(1)["annotations"]["advice"]


def test_bobs_busy_connection_is_no_excuse_for_adas_hang(rig):
    rig.start_daemon()
    ada, bob = Tenant(rig, ADA, "ada"), Tenant(rig, BOB, "bob", "none")
    ada.run("server = socket.create_server(('127.0.0.1', 0)); os.mkdir(f'{folder}/port{server.getsockname()[1]}')")
    bob.run(f"client = socket.socket(); client.connect(('127.0.0.1', {next(ada.folder.glob('port*')).name[4:]}))")
    ada.run("accepted = server.accept()")
    rig.wait_for_baseline("ada")
    bob.run("threading.Thread(target=lambda: [sum(range(10**5)) for _ in iter(int, 1)]).start()")
    ada.run(HANG)
    assert rig.wait_for_alerts(1)["labels"]["alertname"] == "TrainingStalled"


def test_a_slurm_job_that_bob_names_himself_is_marked_and_his_lines_are_not_shown(rig):
    rig.start_daemon()
    bob = Tenant(rig, BOB, "bob", SLURM_JOB_ID="77")
    rig.wait_for_baseline("bob")
    bob.run(HANG)
    labels = rig.wait_for_alerts(1)["labels"]
    assert (labels["slurm_job"], labels["unverified"], labels["user"]) == ("77", "slurm_job", str(BOB))
    assert b"tenant.py:" not in served(rig)


def test_bobs_many_runs_and_jobs_leave_room_for_adas(rig):
    caps = ("runs.logdirs.MAX_FILES = 6", "jobs.tracker.MAX_JOBS = 3", "linux.exits.MAX_WATCHED = 2")
    rig.start_daemon(program=patched(*(f"t.sources.{cap}" for cap in caps)))
    bobs = [Tenant(rig, BOB, f"bob{number}") for number in range(3)]
    rig.wait(lambda: len(rig.status()["jobs"]) == 3)
    bobs[0].run("[append(f'{folder}/{n}', scalars(1, time.time() + 9999, loss=1), name=name) for n in range(3)]")
    ada = Tenant(rig, ADA, "ada")
    rig.wait_for_baseline("ada")
    rig.wait(lambda: rig.run("ada").get("job_key"))
    rig.watch(1)
    ada.process.kill()
    ada.process.wait()
    rig.wait(lambda: ("TrainingDied", str(ADA)) in told(rig))
    assert all(rig.metric("tfwatchd_dropped_total", what=what) for what in ("files", "jobs"))


def test_bob_may_silence_only_his_own_job(rig):
    rig.start_daemon()
    ada, bob = Tenant(rig, ADA, "ada"), Tenant(rig, BOB, "bob")
    rig.wait(lambda: len(rig.status()["jobs"]) == 2)
    code = (
        f"import tfwatchd.cli.silence, tfwatchd.cli.main as m, os; m.parser.build(); os.setuid({BOB}); exit(m.main())"
    )

    def as_bob(*words):
        command = [sys.executable, "-c", code, "silence", *map(str, words), "--listen", rig.url.removeprefix("http://")]
        return subprocess.run(command, env=rig.environment, capture_output=True, text=True, check=False)

    assert "only its owner or root may silence it" in as_bob(ada.process.pid).stderr
    assert as_bob(bob.folder).returncode == 0
    assert [(each["user"], each["by"]) for each in rig.status()["silences"]] == [(str(BOB), str(BOB))]
