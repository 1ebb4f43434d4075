"""A real daemon, a receiver and real jobs, each in a process of its own."""

import contextlib
import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil

from tests.support.receiver import Receiver
from tests.support.waiting import wait_for

REPOSITORY = Path(__file__).parents[2]
TFWATCHD = Path(sys.executable).with_name("tfwatchd")
MAX_OUTPUT_BYTES = 1 << 26  # a flooded console has gigabytes
QUICK = """
interval = 0.5
[thresholds]
stall_seconds = 6
slow_seconds = 8
recover_seconds = 3
not_finite_seconds = 2
blind_seconds = 2
"""
# For jobs with no framework, which step twenty times a second. A busy machine does not make them slow.
BRISK = """
interval = 0.2
group_seconds = 0
[thresholds]
stall_seconds = 2
slow_seconds = 6
slow_ratio = 0.01
recover_seconds = 0.5
not_finite_seconds = 0.4
blind_seconds = 0.6
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=10) as reply:
        return reply.read()


def patched(*statements):
    """The daemon, with other constants."""
    code = [
        "import sys, tfwatchd.cli.main as cli, tfwatchd.daemon.loop, tfwatchd as t",
        *statements,
        "sys.exit(cli.main())",
    ]
    return sys.executable, "-c", "\n".join(code)


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.logs = folder / "logs"
        self.logs.mkdir()
        self.receiver = Receiver()
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("TFWATCHD_")}
        self.environment["XDG_STATE_HOME"] = str(folder / "state")
        self.daemon = self.url = None
        self._children, self._enter, self._closing = [], [], contextlib.ExitStack()
        self.on_close = self._closing.callback

    def isolate(self, hostname="host"):
        """From now on processes start on a host of their own, where a daemon finds no other test's jobs."""
        user = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
        flags = [*user, "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]
        init = f"import os, socket; socket.sethostname({hostname!r}); print('ready', flush=True); os.system('sleep 1d')"
        holder = self.spawn("init", ["unshare", *flags, sys.executable, "-S", "-c", init])
        self.wait(lambda: "ready" in self.output("init"))
        target = psutil.Process(holder.pid).children()[0].pid
        flags = [*(["--user", "--preserve-credentials"] if user else []), "--pid", "--mount", "--uts"]
        self._enter = ["nsenter", f"--target={target}", *flags, "env", f"--chdir={self.folder}"]

    def spawn(self, name, command, **options):
        with (self.folder / f"{name}.log").open("wb") as output:
            options = {"stdout": output, "stderr": output, "env": self.environment, "cwd": self.folder} | options
            self._children.append(subprocess.Popen([*self._enter, *command], start_new_session=True, **options))
        return self._children[-1]

    def output(self, name="daemon"):
        with (self.folder / f"{name}.log").open(errors="replace") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - MAX_OUTPUT_BYTES))
            return file.read()

    def start_daemon(
        self, settings=QUICK, logdir=None, program=(TFWATCHD,), seconds=30, discover=False, name="daemon", **options
    ):
        (self.folder / "tfwatchd.toml").write_text(settings)
        flags = ["--config", self.folder / "tfwatchd.toml", "--listen", "127.0.0.1:0", "--webhook", self.receiver.url]
        self.daemon = self.spawn(
            name, [*program, "run", *([] if discover else [logdir or self.logs]), *flags], **options
        )
        self.url = self.wait(lambda: re.search(r"listening on (\S+)", self.output(name)), seconds)[1]

        def ready():
            with contextlib.suppress(OSError):
                return get(f"{self.url}/readyz")
            return None

        self.wait(ready, seconds)

    @property
    def address(self):
        return self.url.partition("//")[2]

    def reload(self, settings, says="reloaded"):
        before = self.output().count(says)
        (self.folder / "tfwatchd.toml").write_text(settings)
        self._signal_daemon(signal.SIGHUP)
        self.wait(lambda: self.output().count(says) > before)

    def tfwatchd(self, *arguments):
        command = [TFWATCHD, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False, timeout=60)

    def stop_daemon(self):
        self._signal_daemon(signal.SIGTERM)
        self.daemon.wait(60)

    def _signal_daemon(self, number):
        top = psutil.Process(self.daemon.pid)
        for process in top.children() if self._enter else [top]:  # nsenter forks
            process.send_signal(number)

    def start_trainer(self, trainer, run="run", prefix=(), python=sys.executable, alias=None, **plan):
        """See tests/trainers/harness.py for what a plan holds. `alias` is another name for the script."""
        job = Trainer(self.folder / f"{run.replace('/', '_')}.json", self.logs / run, plan)
        python = python if isinstance(python, list) else [python]
        script = REPOSITORY / "tests" / "trainers" / f"{trainer}.py"
        if alias:
            (self.folder / alias).symlink_to(script)
        # A job holds its output back as it does for a user, whatever the test was started with.
        environment = {name: value for name, value in self.environment.items() if name != "PYTHONUNBUFFERED"}
        command = [*prefix, *python, alias or script, job.plan_file]
        job.process = self.spawn(job.plan_file.stem, command, env=environment)
        return job

    def wait(self, condition, seconds=30):
        def explain():
            logs = [
                f"--- {log.name}\n{self.output(log.stem)[-3000:]}" for log in self.folder.glob("*.log") if log.exists()
            ]
            with contextlib.suppress(OSError, ValueError):
                logs.append(get(f"{self.url}/", Accept="text/plain").decode())
            return "\n".join([*logs, str(self.receiver.story)])

        return wait_for(condition, seconds, explain)

    def wait_for_alerts(self, count, seconds=60):
        self.wait(lambda: len(self.receiver.alerts) >= count, seconds)
        return self.receiver.alerts[count - 1]

    def watch(self, seconds):
        """Let the daemon look for this long, to show that it stays quiet."""
        until = time.time() + seconds
        self.wait(lambda: self.status()["time"] >= until or time.sleep(0.2), seconds + 30)

    def ticks(self, count):
        """As `watch`, but a busy machine cannot cut it short."""
        seen = set()
        self.wait(lambda: seen.add(self.status()["time"]) or len(seen) > count)

    def incidents(self):
        """Those that are stored, the oldest first."""
        found = json.loads(get(f"{self.url}/api/v1/incidents"))["incidents"]
        return sorted(found, key=lambda incident: incident["started"])

    def status(self):
        return json.loads(get(f"{self.url}/api/v1/status"))

    def metric(self, name, **labels):
        """None if there is no such series."""
        from prometheus_client.parser import text_string_to_metric_families  # slow to import in the guest

        for family in text_string_to_metric_families(get(f"{self.url}/metrics").decode()):
            for sample in family.samples:
                if sample.name == name and labels.items() <= sample.labels.items():
                    return sample.value
        return None

    def run(self, name="run"):
        return next((run for run in self.status()["runs"] if run["run"].endswith(f"/logs/{name}")), {})

    def wait_for_baseline(self, name="run", seconds=120):
        self.wait(lambda: self.run(name).get("usual_steps_per_second") or time.sleep(0.2), seconds)

    def close(self):
        for child in self._children:
            # Launchers and Jupyter give their children sessions of their own.
            with contextlib.suppress(psutil.Error):
                for each in psutil.Process(child.pid).children(recursive=True) if child.poll() is None else ():
                    with contextlib.suppress(psutil.Error):
                        each.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        self._closing.close()
        self.receiver.close()


class Trainer:
    def __init__(self, plan_file, logdir, plan):
        self.plan_file, self.logdir, self.process = plan_file, logdir, None
        self._plan = {"logdir": str(logdir), **plan}
        if plan.get("counter") is True:
            self._plan["counter"] = str(plan_file.with_suffix(".counter"))
        self.do()

    def truth(self):
        """With `counter=True`: the steps done, and the wall time of the last. Zeros before the first."""
        with contextlib.suppress(FileNotFoundError, struct.error):
            step, wall_time = struct.unpack("dd", Path(self._plan["counter"]).read_bytes())
            return int(step), wall_time
        return 0, 0.0

    def do(self, **changes):
        """Changes replace the earlier ones, so `do()` makes it well again."""
        draft = self.plan_file.with_suffix(".draft")
        draft.write_text(json.dumps(self._plan | changes))
        os.replace(draft, self.plan_file)
