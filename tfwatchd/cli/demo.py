"""`tfwatchd demo`: the real daemon beside a real TensorFlow job that runs well, starves, recovers and hangs."""

import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from argparse import Namespace
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from tfwatchd.cli import client
from tfwatchd.core.errors import Failed
from tfwatchd.daemon.settings import PREFIX, Settings
from tfwatchd.daemon.values import Address
from tfwatchd.views import terminal

LIMIT_SECONDS = 170
HEALTHY_SECONDS = 15
# Half the defaults, to keep the demo short.
SETTINGS = (
    "gpu_jobs = false\ninterval = 1.5\n[thresholds]\nstall_seconds = 15\nslow_seconds = 20\nrecover_seconds = 7.5\n"
)


def main(_: Namespace) -> None:
    if not all(importlib.util.find_spec(name) for name in ("tensorflow", "tensorboard")):
        raise Failed("the demo needs TensorFlow: in a clone, run make demo or pip install '.[tensorflow]'")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        _Demo(stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfwatchd-demo-")))).play()


class _Demo:
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._started = time.monotonic()
        self._alerts: list[Any] = []
        self._webhook = stack.enter_context(_receiver(self._alerts))
        self._address = _free_address()
        self._switch = folder / "switch"
        self._switch.write_text("well")
        (folder / "logs").mkdir()
        (folder / "tfwatchd.toml").write_text(SETTINGS)
        daemon = ["-m", "tfwatchd", "run", folder / "logs", "--config", folder / "tfwatchd.toml"]
        daemon += ["--state-dir", folder / "state"]
        daemon += ["--listen", str(self._address), "--webhook", f"http://127.0.0.1:{self._webhook.server_port}/"]
        job = ["-m", "tfwatchd.cli.demo_job", folder / "logs" / "demo", self._switch]
        self._children = {
            log: _python(stack, arguments, log)
            for log, arguments in ((folder / "daemon.log", daemon), (folder / "job.log", job))
        }

    def play(self) -> None:
        self._say(f"Starting a TensorFlow job, and tfwatchd beside it on http://{self._address}.")
        self._say("The daemon's waiting times are halved for this demo, which takes about a minute and a half.")
        while not self._is_training():
            self._pause(0.5, "the job's first steps")
        self._say("The job trains well.")
        self._pause(HEALTHY_SECONDS, "a healthy stretch")
        self._show_status()
        self._set("starve", "Its preprocessing becomes heavy.")
        self._expect("InputStarved", "firing")
        self._set("well", "The preprocessing is light again.")
        self._expect("InputStarved", "resolved")
        self._set("hang", "Its loader waits for an event that never comes.")
        self._expect("TrainingStalled", "firing")
        self._say("Done. For your own jobs: tfwatchd run LOGDIR --webhook URL")

    def _say(self, text: str) -> None:
        print(f"[{time.monotonic() - self._started:3.0f} s] {text}", flush=True)

    def _set(self, mode: str, text: str) -> None:
        self._switch.write_text(mode)
        self._say(text)

    def _is_training(self) -> bool:
        with suppress(Failed):
            return any(run["step"] for run in client.fetch(Settings(listen=self._address))["runs"])
        return False

    def _show_status(self) -> None:
        self._say("tfwatchd status:")
        print("\n" + textwrap.indent(terminal.render(client.fetch(Settings(listen=self._address))), "    "), flush=True)

    def _pause(self, seconds: float, awaited: str) -> None:
        for log, child in self._children.items():
            if child.poll() is not None:
                last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise Failed(f"the demo's {log.stem} ended with status {child.returncode}: {last}")
        if time.monotonic() - self._started > LIMIT_SECONDS:
            raise Failed(f"the demo gave up waiting for {awaited}; is this machine very busy?")
        time.sleep(seconds)

    def _expect(self, name: str, state: str) -> None:
        while True:
            while not self._alerts:
                self._pause(0.2, f"{name} ({state})")
                self._webhook.handle_request()
            alert = self._alerts.pop(0)
            labels = alert["labels"]
            notes = alert["annotations"]
            self._say(f"The webhook receives {labels['alertname']} ({alert['status']}, cause {labels['cause']}).")
            if alert["status"] == "firing":
                lines = terminal.alert_lines(labels["alertname"], notes)
                wrapped = (textwrap.fill(line, 100, initial_indent="    ", subsequent_indent=" " * 8) for line in lines)
                print("", *wrapped, "", sep="\n", flush=True)
            if (labels["alertname"], alert["status"]) == (name, state):
                return


def _free_address() -> Address:
    """The usual one if it is free, so that `tfwatchd status` works meanwhile."""
    usual = Settings().listen
    with suppress(OSError), socket.create_server(usual):
        return usual
    with socket.create_server((usual.host, 0)) as probe:
        return usual._replace(port=probe.getsockname()[1])


def _python(stack: ExitStack, arguments: list[Any], log: Path) -> subprocess.Popen[bytes]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    environment["CUDA_VISIBLE_DEVICES"] = ""  # a demo must not take the memory of a GPU that is in use
    with log.open("wb") as output:
        child = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=output, env=environment)
    stack.enter_context(child)
    stack.callback(child.kill)
    return child


def _receiver(alerts: list[Any]) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            alerts.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(204)
            self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.timeout = 0
    return server
