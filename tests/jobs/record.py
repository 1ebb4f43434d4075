"""Plays scenes of scenes.py beside a real daemon with short windows, and keeps its frames in recordings/.

    python -m tests.jobs.record NAME...

It needs the live suite's packages and a quiet machine.
"""

import gzip
import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from tests.jobs import scenes
from tests.jobs.replay import RECORDINGS, SETTINGS
from tests.support import nvml
from tests.support.rig import REPOSITORY, Rig

RECORDING_DAEMON = REPOSITORY / "tests/lab/recording_daemon.py"


class Stage:
    """One host. `facts` holds what a test must know and no frame says, such as when a fault was planted."""

    def __init__(self, name, folder, facts):
        self.name = name
        self.rig = Rig(folder)
        self.facts = facts
        self._other_hosts = []

    def start_daemon(self, settings="", discover=False, py_spy=None):
        """`py_spy` is a shell script that runs in its place."""
        program = [sys.executable, RECORDING_DAEMON]
        if py_spy:
            script = self.rig.folder / "py-spy"
            script.write_text(f"#!/bin/sh\n{py_spy}\n")
            script.chmod(0o755)
            self.rig.folder.chmod(0o755)
            swap = f"from tfwatchd.sources.stacks import py_spy; py_spy.program = lambda: {str(script)!r}"
            program = [sys.executable, "-c", f"{swap}; import runpy; runpy.run_path({str(RECORDING_DAEMON)!r})"]
        self.rig.start_daemon(settings + SETTINGS, program=program, discover=discover)

    def add_gpus(self, count):
        driver = nvml.Driver(nvml.build(self.rig.folder), self.rig.folder / "driver")
        driver.set("driver", count=count)
        self.rig.environment |= driver.environment

    def add_host(self, name):
        folder = self.rig.folder / name
        folder.mkdir()
        host = Stage(f"{self.name}.{name}", folder, self.facts)
        host.add_gpus(1)
        self.rig.on_close(host.rig.close)
        self._other_hosts.append(host)
        return host

    def mark(self, name):
        self.facts[name] = time.time()

    def keep(self):
        self.rig.stop_daemon()
        lines = gzip.decompress((self.rig.folder / "frames.tfwatchd").read_bytes()).decode()
        lines = without_this_machine(lines, self.rig.folder)
        (RECORDINGS / f"{self.name}.tfwatchd").write_bytes(gzip.compress(lines.encode(), mtime=0))
        print(self.name, self.rig.receiver.story)
        for host in self._other_hosts:
            host.keep()


def without_this_machine(lines, folder):
    lines = lines.replace(str(folder), "/scene").replace(str(REPOSITORY), "/tfwatchd")
    lines = re.sub(rf'(?<=[".]){re.escape(os.uname().nodename)}(?=[".])', "host", lines)
    lines = re.sub(r'("boot_id":")[^"]*', r"\1boot", lines)
    return re.sub(r'("cgroup":\{"path":"/)[^"]*', r"\1", lines)


def record(name):
    with tempfile.TemporaryDirectory(prefix="scene-") as folder:
        stage = Stage(name, Path(folder), {})
        try:
            getattr(scenes, name)(stage)
            stage.keep()
        finally:
            stage.rig.close()
    if stage.facts:
        (RECORDINGS / f"{name}.json").write_text(json.dumps(stage.facts) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        record(name)
