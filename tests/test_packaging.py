import os
import subprocess
import sys

import pytest

from tests.support.records import append, scalars
from tests.support.rig import REPOSITORY


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(rig, driver, source):
    if source == "git" and not (REPOSITORY / ".git").exists():
        pytest.skip("not a git checkout")
    pip, venv = [sys.executable, "-m", "pip", "--quiet"], rig.folder / "venv"
    package = f"git+{REPOSITORY.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", rig.folder, REPOSITORY], check=True)
        package = next(rig.folder.glob("*.whl"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run([*pip, "--python", venv, "install", package], check=True)
    append(rig.logs / "run", scalars(7, loss=1))

    rig.start_daemon(program=[venv / "bin" / "tfwatchd"])

    rig.wait(lambda: (rig.metric("tfwatchd_run_step"), rig.metric("tfwatchd_gpu_power_watts")) == (7, 60))
    demo = subprocess.run([venv / "bin" / "tfwatchd", "demo"], capture_output=True, text=True, check=False, cwd=os.sep)
    assert (demo.returncode, demo.stderr.count("\n")) == (1, 1)
    assert "needs TensorFlow" in demo.stderr
