import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tfwatchd.offline.models import child, parent


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    made = subprocess.run(
        [sys.executable, Path(__file__).with_name("make.py"), folder], capture_output=True, text=True, check=False
    )
    assert made.returncode == 0, made.stderr
    return folder


@pytest.fixture(scope="package")
def worker(tmp_path_factory):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("scratch")))
            pool.submit(int).result()  # starts it
        yield pool


@pytest.fixture
def warm(worker, monkeypatch):
    """One child for all models, since each import of TensorFlow takes seconds."""
    monkeypatch.setattr(parent, "_ask", lambda asked, _: worker.submit(child._answer, asked).result())
