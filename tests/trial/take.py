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
AFTER_SECONDS = 45  # in which the end of a healthy run could still be taken for a fault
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
    def __init__(self, program, fault):
        self.program, self.fault = program, fault
        self.folder = HOME / "runs" / f"{program.name}-{'fault' if fault else 'healthy'}"
        self.work = self.folder / program.name

    def result(self):
        path = self.folder / "result.json"
        return json.loads(path.read_text()) if path.exists() else None

    def play(self, free_core):
        """Calls `free_core` once the program no longer needs one."""
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(HOME / "data", self.work)
        self.rig, self.server = Rig(self.folder), DataServer()
        try:
            self._start()
            began = time.monotonic()
            if self.program.is_served:
                free_core()
            result = self._with_fault(free_core) if self.fault else self._healthy(free_core, began)
            (self.folder / "status.json").write_text(json.dumps(self.rig.status(), indent=1))
            (self.folder / "result.json").write_text(json.dumps(result, indent=1))
        finally:
            self.rig.close()
            self.server.shutdown()

    def trainer(self):
        return psutil.Process(self.job.pid).children()[0]  # nsenter forks

    def tee(self):
        return psutil.Process(self.reader.pid).children()[0]

    def signal_worker(self, number):
        """The youngest, since multiprocessing starts its own helpers first."""
        max(self.trainer().children(recursive=True), key=lambda each: (each.create_time(), each.pid)).send_signal(
            number
        )

    def _start(self):
        rig, program = self.rig, self.program
        rig.isolate()
        recording = [sys.executable, REPOSITORY / "tests" / "lab" / "recording_daemon.py"]
        rig.start_daemon("", program=recording, seconds=120, discover=True)
        environment = {name: value for name, value in rig.environment.items() if not name.startswith("PYTHON")} | {
            "PATH": f"{HOME / 'venv' / 'bin'}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "no_proxy": "127.0.0.1",
            "DATA_URL": f"http://127.0.0.1:{self.server.server_port}",
        }
        shutil.copy(Path(__file__).with_name("train.py"), self.work)
        command = program.command.format(n=program.length * (10 if self.fault else 1), port=free_port())
        pipe = {}
        if self.fault and self.fault.is_piped:
            self.reader = rig.spawn("tee", ["tee", "job.log"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
            fcntl.fcntl(self.reader.stdin, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
            pipe = {"stdout": self.reader.stdin, "stderr": self.reader.stdin}
        command = ["env", f"--chdir={self.work}", *shlex.split(command)]
        self.job = rig.spawn("job", command, env=environment, stdin=subprocess.DEVNULL, **pipe)
        rig.wait(lambda: re.search(program.begins, rig.output("job")) or self._trains_for(0.5), 300)

    def _trains_for(self, seconds):
        time.sleep(seconds)
        assert self.job.poll() is None, f"it ended early; see {self.folder}/job.log"

    def _alerts(self):
        return [each for each in self.rig.receiver.alerts if each["status"] == "firing"]

    def _healthy(self, free_core, began):
        is_seen = False
        while self.job.poll() is None:
            is_seen = is_seen or bool(self.rig.status()["jobs"])
            time.sleep(1)
        seconds = time.monotonic() - began
        assert self.job.returncode == 0, f"it failed; see {self.folder}/job.log"
        free_core()
        time.sleep(AFTER_SECONDS)
        return {"seconds": seconds, "seen": is_seen, "false": self._alerts()}

    def _with_fault(self, free_core):
        self._trains_for(WELL_SECONDS)
        false, onset, hit = self._alerts(), time.monotonic(), None
        self.fault.plant(self)
        free_core()
        while not hit and time.monotonic() < onset + FAULT_SECONDS:
            time.sleep(0.5)
            caused = self._alerts()[len(false) :]
            hit = next((each for each in caused if each["labels"]["alertname"] in self.fault.alerts), None)
        other = [each for each in caused if each is not hit]
        return {"seconds": time.monotonic() - onset, "hit": hit, "other": other, "false": false}
