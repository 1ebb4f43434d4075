"""Each case runs with exec and without it. They all run at once, since they mostly wait."""

import contextlib
import signal
import socketserver
import subprocess
import sys
import threading
import time

import psutil
import pytest

from tests.support.rig import QUICK, REPOSITORY, TFWATCHD, Rig

# $JOB is the job's command, with or without exec before it.
SAME = {
    "an upload to a slow server": "exec $JOB uploads_to_a_slow_server",
    "an upload that trickles": "exec $JOB uploads_a_trickle",
    "a download that trickles": "exec $JOB downloads_a_trickle",
    "a wait after the last step": "exec $JOB finishes_and_waits_with_its_event_file_open",
    "a crash after the last step": "exec $JOB finishes_and_crashes",
    "a pager": "set -o pipefail; $JOB prints_long_lines | { head -c 200000; sleep 22; cat; }",
    "a child that outlives it": "{ $JOB leaves_an_uploader; touch ended; } 2>&1 | cat",
    "a child that outlives it, in a shared log": "$JOB leaves_an_uploader >>log 2>&1; touch ended",
    "a file of its own": "$JOB syncs_its_output >log",
    "a slow save after SIGTERM, beside another child": "sleep 25 & exec $JOB saves_slowly_when_it_is_stopped",
}
RESTARTED = {
    "heartbeat": "exec $JOB hangs_with_a_heartbeat",
    "hangup": "exec $JOB ignores_a_hangup_and_crashes_once",
    "tee": "exec $JOB crashes_once > >(tee log) 2>&1",
    "bystanders": "sleep 600 & (sleep 2; setsid sleep 602 &) & exec $JOB crashes_once",
}
SHARED = {
    "appended": "for job in trains hangs diverges; do (mkdir $job; cd $job; exec $JOB $job >>../log 2>&1) & done; wait",
    "inherited": "for job in trains hangs diverges; do (mkdir $job; cd $job; exec $JOB $job) & done >log 2>&1; wait",
}


class Server(socketserver.BaseRequestHandler):
    """Takes an upload at 1 MiB a second, or gives a download at 500 bytes a second."""

    def handle(self):
        is_download = self.request.recv(1) == b"d"
        taken = 0
        with contextlib.suppress(OSError):
            while is_download:
                self.request.sendall(bytes(50))
                time.sleep(0.1)
            while data := self.request.recv(1 << 16):
                taken += len(data)
                time.sleep(len(data) / (1 << 20))
            self.request.sendall(b"%d" % taken)


class Case:
    def __init__(self, rig, name, script, prefix):
        self.folder = rig.folder / name.replace(" ", "_").replace(",", "")
        self.folder.mkdir()
        self._rig = rig
        job = f"{prefix} {sys.executable} {REPOSITORY}/tests/trainers/stressed.py"
        environment = rig.environment | {"JOB": job, "PYTHONPATH": str(REPOSITORY)}
        with (self.folder / "stdout").open("w") as output, (self.folder / "stderr").open("w") as errors:
            options = {"stdout": output, "stderr": errors, "cwd": self.folder, "env": environment}
            self._process = rig.spawn("shell", ["bash", "-c", script], **options)

    def status(self):
        return self._process.wait(150)

    def files(self):
        """Without exec's own lines."""
        self.status()
        texts = {path.name: path.read_text() for path in self.folder.iterdir() if path.is_file()}
        return {
            name: [line for line in text.splitlines() if line and not line.startswith("tfwatchd: ")]
            for name, text in texts.items()
        }

    def survivors(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.cwd() == str(self.folder):
                    found.append(process)
        return found

    def lasting_survivors(self):
        """The jobs leave only long sleeps behind."""
        self.status()

        def commands():
            with contextlib.suppress(psutil.Error):
                found = sorted(" ".join(process.cmdline()) for process in self.survivors())
                return [found] if all(command.startswith("sleep 6") for command in found) else None

        return self._rig.wait(commands)[0]

    def alerts(self, job=""):
        self.status()
        name = f"stressed.py in {job or self.folder.name}"
        firing = [alert["labels"] for alert in self._rig.receiver.alerts if alert["status"] == "firing"]
        return [labels["alertname"] for labels in firing if labels["name"] == name and labels["severity"] == "critical"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("cases"))
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Server)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    (rig.folder / "exec.toml").write_text(f"restart_seconds = 2\n{QUICK}".replace("interval = 0.5", "interval = 1"))
    rig.environment |= {"SERVER_PORT": str(server.server_address[1]), "TFWATCHD_WEBHOOK": rig.receiver.url}
    rig.environment.pop("PYTHONUNBUFFERED", None)  # with it, a line and its end are written apart
    wrapper = f"{TFWATCHD} exec --config {rig.folder}/exec.toml --restarts 1 --"
    found = {name: Case(rig, name, script, wrapper) for name, script in (SAME | RESTARTED | SHARED).items()}
    found |= {f"{name} alone": Case(rig, f"{name} alone", script, "") for name, script in SAME.items()}
    yield found
    for case in found.values():
        for process in case.survivors():
            with contextlib.suppress(psutil.Error):
                process.kill()
    rig.close()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", SAME)
def test_the_status_output_files_and_survivors_are_the_same_as_without_exec(cases, name):
    wrapped = cases[name]
    alone = cases[f"{name} alone"]
    assert alone.files()["attempts"] == ["began"]
    assert wrapped.lasting_survivors() == alone.lasting_survivors()
    assert (wrapped.status(), wrapped.files()) == (alone.status(), alone.files())


@pytest.mark.parametrize("name", [name for name in SAME if "load" in name])
def test_a_transfer_is_no_stall(cases, name):
    assert (cases[name].status(), cases[name].alerts()) == (0, [])


def test_a_crash_after_the_last_step_is_still_reported(cases):
    case = cases["a crash after the last step"]
    assert (case.status(), case.alerts()) == (1, ["TrainingDied"])
    assert "exec did not start it again: it has made its last step." in (case.folder / "stderr").read_text()


@pytest.mark.parametrize(("name", "alert"), [("heartbeat", "TrainingStalled"), ("hangup", "TrainingDied")])
def test_neither_a_heartbeat_nor_an_earlier_hangup_hides_a_fault(cases, name, alert):
    case = cases[name]
    assert (case.status(), case.files()["attempts"], case.alerts()) == (0, ["began", "began"], [alert])


def test_a_restart_spares_the_reader_of_its_output(cases):
    case = cases["tee"]
    assert (case.status(), case.lasting_survivors()) == (0, [])
    assert case.files()["log"].count("step 3 loss 1.5") == 2


def test_a_restart_ends_the_jobs_orphan_and_spares_the_shells_children_and_theirs(cases):
    case = cases["bystanders"]
    assert (case.status(), case.lasting_survivors()) == (0, ["sleep 600", "sleep 602"])


@pytest.mark.parametrize("name", SHARED)
def test_jobs_that_share_a_log_are_judged_each_by_its_own_lines(cases, name):
    case = cases[name]
    lines = case.files()["log"]
    attempts = {job: (case.folder / job / "attempts").read_text().count("began") for job in ("trains", "hangs")}
    assert attempts == {"trains": 1, "hangs": 2}
    assert (len(lines), lines.count("step 7 loss nan")) == (700, 1)
    assert (case.folder / "log").read_text().count("tfwatchd: LossNotFinite:") == 1


def test_sigterm_ends_exec_though_nobody_reads_its_output(rig):
    wrapper = rig.spawn("job", [TFWATCHD, "exec", "--", "yes"], stdout=subprocess.PIPE)
    with wrapper.stdout:
        wrapper.stdout.read(1)
        wrapper.terminate()
        assert wrapper.wait(30) == -signal.SIGTERM
