import os
import subprocess
import sys
import tomllib

import pytest

from tests.support.logs import INSTANT, Diverging
from tests.support.records import append, scalars
from tests.support.rig import REPOSITORY


@pytest.mark.parametrize("source", ["wheel with the lowest versions", "git"])
def test_it_installs_and_runs_outside_the_checkout(rig, driver, source):
    if source == "git" and not (REPOSITORY / ".git").exists():
        pytest.skip("not a git checkout")
    pip, venv = [sys.executable, "-m", "pip", "--quiet"], rig.folder / "venv"
    packages = [f"git+{REPOSITORY.as_uri()}"]
    if source != "git":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", rig.folder, REPOSITORY], check=True)
        floors = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
        # The old pynvml is a folder of the same name as the module that we need.
        packages = [*rig.folder.glob("*.whl"), *(each.replace(">=", "==") for each in floors), "pynvml==11.5.3"]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run([*pip, "--python", venv, "install", *packages], check=True)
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
