"""One run of one program, with one fault or none, beside a daemon on default settings that is given no log folder."""

import contextlib
import fcntl
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from tests.lab.stage import BUILD
from tests.support.rig import REPOSITORY, Rig, free_port

HOME = BUILD / "trial"
WELL_SECONDS = 40  # of training before a fault
FAULT_SECONDS = 150  # a later alert is a miss
LOADING_SECONDS = 15  # for a program that holds its output back
LONGER = 100  # than its length, so that no run ends by itself
PIPE_BYTES = 4096  # the usual 64 KiB would take a bar a minute to fill


class DataServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Rows)
        self.seconds, self.answers = 0.03, threading.Event()
        self.answers.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def slow_down(self, factor):
        self.seconds *= factor


class Rows(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.answers.wait()
        time.sleep(self.server.seconds)
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(os.urandom(32 * 32))

    def log_message(self, *_):
        pass


class Take:
    def __init__(self, trial, program, fault):
        self.trial, self.program, self.fault = trial, program, fault
        self.folder = HOME / trial / "runs" / f"{program.name}-{'fault' if fault else 'healthy'}"
        self.work = self.folder / program.name

    def result(self):
        path = self.folder / "result.json"
        return json.loads(path.read_text()) if path.exists() else None

    @contextlib.contextmanager
    def _running(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(HOME / self.trial / "data", self.work, symlinks=True)
        self.rig, self.server = Rig(self.folder), DataServer()
        try:
            self.rig.isolate()
            self._start_daemon()
            yield
        finally:
            self.rig.close()
            self.server.shutdown()

    def play_fault(self, free_core):
        """Calls `free_core` once the program no longer needs one."""
        with self._running():
            self._start_job()
            self._wait_for_training()
            if self.program.is_served:
                free_core()
            self._trains_for(WELL_SECONDS)
            false, onset, hit = self._alerts(), time.monotonic(), None
            self.fault.plant(self)
            if not self.fault.needs_core:
                free_core()
            while not hit and time.monotonic() < onset + FAULT_SECONDS:
                time.sleep(0.5)
                if self.job.poll() is not None:
                    free_core()
                caused = self._alerts()[len(false) :]
                hit = next((each for each in caused if each["labels"]["alertname"] in self.fault.alerts), None)
            other = [each for each in caused if each is not hit]
            self._keep(seconds=time.monotonic() - onset, hit=hit, other=other, false=false)

    def play_healthy(self, minutes, together):
        """All runs start and end at the barrier `together`, so that each keeps its share of the CPU."""
        with self._running():
            together.wait(600)
            self._start_job()
            until, watched = time.monotonic() + minutes * 60, 0
            while (before := time.monotonic()) < until:
                self._trains_for(5)
                if self.rig.status()["jobs"]:  # a job that is not seen can raise no false alarm
                    watched += time.monotonic() - before
            self._keep(seconds=watched, false=self._alerts())

    def _keep(self, **result):
        (self.folder / "status.json").write_text(json.dumps(self.rig.status(), indent=1))
        (self.folder / "result.json").write_text(json.dumps(result, indent=1))

    def trainer(self):
        return psutil.Process(self.job.pid).children()[0]  # nsenter forks

    def tee(self):
        return psutil.Process(self.reader.pid).children()[0]

    def signal_worker(self, number):
        """The youngest, since multiprocessing starts its own helpers first."""
        max(self.trainer().children(recursive=True), key=lambda each: (each.create_time(), each.pid)).send_signal(
            number
        )

    def _start_daemon(self):
        recording = [sys.executable, REPOSITORY / "tests" / "lab" / "recording_daemon.py"]
        self.rig.start_daemon("", program=recording, seconds=120, discover=True)

    def _start_job(self):
        rig, program = self.rig, self.program
        environment = {name: value for name, value in rig.environment.items() if not name.startswith("PYTHON")} | {
            "PATH": f"{HOME / self.trial / 'venv' / 'bin'}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "no_proxy": "127.0.0.1",
            "DATA_URL": f"http://127.0.0.1:{self.server.server_port}",
        }
        shutil.copy(Path(__file__).parent / self.trial / "train.py", self.work)
        command = program.command.format(n=program.length * LONGER, port=free_port())
        if self.fault and self.fault.has_small_disk:
            mount = ["mount", "--mkdir", "-t", "tmpfs", "-o", "size=256m", "disk", self.work / "out"]
            assert rig.spawn("mount", mount).wait() == 0, rig.output("mount")
        pipe = {}
        if self.fault and self.fault.is_piped:
            self.reader = rig.spawn("tee", ["tee", "job.log"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
            fcntl.fcntl(self.reader.stdin, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
            pipe = {"stdout": self.reader.stdin, "stderr": self.reader.stdin}
        command = ["env", f"--chdir={self.work}", *shlex.split(command)]
        self.job = rig.spawn("job", command, env=environment, stdin=subprocess.DEVNULL, **pipe)

    def _wait_for_training(self):
        if begins := self.program.begins:
            self.rig.wait(lambda: re.search(begins, self.rig.output("job")) or self._trains_for(0.5), 300)
        else:
            self._trains_for(LOADING_SECONDS)

    def _trains_for(self, seconds):
        time.sleep(seconds)
        assert self.job.poll() is None, f"it ended early; see {self.folder}/job.log"

    def _alerts(self):
        return [each for each in self.rig.receiver.alerts if each["status"] == "firing"]
