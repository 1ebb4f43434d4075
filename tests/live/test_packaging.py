"""The package as a user installs it."""

import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.logs import INSTANT, Diverging
from tests.support.records import append, scalars
from tests.support.rig import REPOSITORY

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
SOURCES = ["wheel with the lowest versions", *(["git"] if (REPOSITORY / ".git").exists() else [])]


def install(source, folder):
    venv = folder / "venv"
    packages = [f"git+{REPOSITORY.as_uri()}"]
    if source != "git":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, REPOSITORY], check=True)
        floors = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
        # The old pynvml is a folder of the same name as the module that we need.
        packages = [*folder.glob("*.whl"), *(floor.replace(">=", "==") for floor in floors), "pynvml==11.5.3"]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run([*PIP, "--python", venv, "install", "--no-compile", *packages], check=True)
    return venv


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    with ThreadPoolExecutor() as pool:
        return {source: pool.submit(install, source, tmp_path_factory.mktemp("install")) for source in SOURCES}


@pytest.mark.parametrize("source", SOURCES)
def test_it_installs_and_runs_outside_the_checkout(rig, driver, installs, source):
    venv = installs[source].result()
    append(rig.logs / "run", scalars(7, loss=1))

    rig.start_daemon(INSTANT.format(""), program=[venv / "bin" / "tfwatchd"])

    rig.wait(lambda: (rig.metric("tfwatchd_run_step"), rig.metric("tfwatchd_gpu_power_watts")) == (7, 60))
    Diverging(rig, "later").diverges()
    rig.wait_for_alerts(1)
    assert all(source["up"] for source in rig.status()["sources"])
    fast = [venv / "bin/python", "-c", "import google_crc32c as crc; assert crc.implementation == 'c'"]
    for command in (fast, [venv / "bin/tfwatchd", "completion", "bash"]):
        subprocess.run(command, check=True, capture_output=True)
    demo = subprocess.run([venv / "bin" / "tfwatchd", "demo"], capture_output=True, text=True, check=False, cwd=os.sep)
    assert (demo.returncode, demo.stderr.count("\n")) == (1, 1)
    assert "needs TensorFlow" in demo.stderr
