"""Starts the jobs of tests/trainers/stuck_jobs.py, and knows the lines that they hang on."""

import socket
import sys

from tests.support.rig import REPOSITORY, Trainer

SCRIPT = REPOSITORY / "tests" / "trainers" / "stuck_jobs.py"


def line_of(case):
    lines = SCRIPT.read_text().splitlines()
    return next(f"(stuck_jobs.py:{number})" for number, line in enumerate(lines, 1) if line.endswith(f"  # {case}"))


def silent_server():
    return socket.create_server(("127.0.0.1", 0))


def start(rig, case, python=(sys.executable,), options=None, **plan):
    folder = rig.logs / case
    folder.mkdir()
    job = Trainer(rig.folder / f"{case}.json", folder, {"case": case, **plan})
    job.process = rig.spawn(case, [*python, SCRIPT, job.plan_file], cwd=folder, **options or {})
    return job
