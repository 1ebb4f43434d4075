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
def worker():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def warm(worker, monkeypatch):
    """One child for all models, since each import of TensorFlow takes seconds."""

    def ask(task):
        if isinstance(answer := worker.submit(child._answer, task).result(), Exception):
            raise answer
        return answer

    monkeypatch.setattr(parent, "_ask", ask)
