"""TensorFlow stays in a child, which is silent, and dies with its parent."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.waiting import wait_for
from tfwatchd.core.errors import Failed
from tfwatchd.offline.models.parent import measure, requests
from tfwatchd.sources.linux import processes

CALL = """
import json, sys
from tfwatchd.offline.models.parent import measure, requests
(first, second), entries = measure(requests(sys.argv[1:], runs=2))
print(json.dumps([first.document, second.document, entries, sorted({"numpy", "tensorflow"} & set(sys.modules))]))
"""


def command(models):
    return [sys.executable, "-P", "-c", CALL, models / "saved_model", models / "frozen.pb"]


def test_a_comparison_is_silent_and_leaves_the_caller_and_the_files_alone(models, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('imported from the current directory')")
    before = {path: path.stat().st_mtime_ns for path in models.rglob("*")}

    done = subprocess.run(command(models), cwd=tmp_path, capture_output=True, text=True, check=False)

    assert done.stderr == ""
    first, second, (entry,), imported = json.loads(done.stdout)
    assert (first["parameters"], second["parameters"], entry["top1_agreement_ratio"], imported) == (1562, 1562, 1, [])
    assert before == {path: path.stat().st_mtime_ns for path in models.rglob("*")}


def stand_in(tmp_path, monkeypatch, code):
    (tmp_path / "tensorflow.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_a_crash_is_one_line(models, tmp_path, monkeypatch):
    stand_in(tmp_path, monkeypatch, "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()")

    with pytest.raises(Failed, match=r"TensorFlow crashed on .*frozen.pb \(Aborted\)"):
        measure(requests([str(models / "frozen.pb")]))


def test_without_tensorflow_the_extra_is_named(models, tmp_path, monkeypatch):
    stand_in(tmp_path, monkeypatch, "raise ModuleNotFoundError('No module named tensorflow')")

    with pytest.raises(Failed, match="install tfwatchd with its `tensorflow` extra"):
        measure(requests([str(models / "frozen.pb")]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_child_dies_with_its_parent(models, tmp_path, monkeypatch, number):
    stand_in(tmp_path, monkeypatch, f"import time; open({str(tmp_path / 'started')!r}, 'w'); time.sleep(60)")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # A shell's background jobs inherit an ignored SIGINT.
    with psutil.Popen(["env", "--default-signal=INT", *command(models)], stderr=subprocess.DEVNULL) as caller:
        wait_for((tmp_path / "started").exists)
        (child,) = caller.children()

        caller.send_signal(number)
        caller.wait(30)  # well before the child would end by itself

    wait_for(lambda: (stat := processes.read_stat(child.pid)) is None or stat.ended, 20)
