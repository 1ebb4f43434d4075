import subprocess
import sys

import pytest


@pytest.fixture
def python(rig):
    """Starts a process that runs each line that it is told."""

    def start(**variables):
        loop = "import os, sys, time, threading\nwhile line := sys.stdin.readline():\n exec(line); print(flush=True)"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = rig.spawn("python", [sys.executable, "-c", loop], env=rig.environment | variables, **pipes)

        def run(line):
            print(line, file=process.stdin, flush=True)
            process.stdout.readline()

        process.run = run
        run("pass")
        return process

    return start
