"""`watch` and `phase` with plain Python loaders, and what a probe must survive."""

import os
import re
import sys

import pytest

from tests.probe.reading import beats, events, run, series
from tfwatchd import probe

PRELUDE = "import os, sys, threading, time, probe\nprobe.log._BEAT_SECONDS = 0.05\n"
LOGGED = """
def logged(text, times=1, logdir="logs"):
    deadline = time.monotonic() + 30
    while not os.path.isdir(logdir) or sum(
        open(each.path, "rb").read().count(text) for each in os.scandir(logdir)
    ) < times:
        assert time.monotonic() < deadline, text
        time.sleep(0.02)
"""
# Time passes at once, and in jumps that dwarf the delays of a busy machine.
JUMPING_CLOCK = """
jumps = []
time.monotonic = lambda real=time.monotonic: real() + sum(jumps)
time.time = lambda real=time.time: real() + sum(jumps)
passes = jumps.append
probe.log._BEAT_SECONDS = 6000
"""


def train(folder, script):
    return run(folder, PRELUDE + LOGGED + script).stderr.splitlines()


@pytest.mark.tf1
def test_a_copy_works_alone_under_any_name_and_starts_nothing_at_import(tmp_path):
    script = """
import os, sys, threading
before = set(os.listdir(".")), set(os.listdir("/proc/self/fd"))
sys.dont_write_bytecode = True
from my_probes import *
assert before == (set(os.listdir(".")), set(os.listdir("/proc/self/fd")))
with phase("with no log"):
    assert threading.active_count() == 1
assert list(watch("abc", "logs")) == ["a", "b", "c"]
assert not {"tfwatchd", "tensorflow", "keras", "torch", "numpy"} & set(sys.modules)
"""
    python = os.path.abspath(os.environ.get("TF1_PYTHON") or sys.executable)
    run(tmp_path, script, python=python, probe_name="my_probes")

    (file,) = (tmp_path / "logs").iterdir()
    assert re.fullmatch(r"events\.out\.tfevents\.\d+\..+\.\d+\.0\.tfwatchd", file.name)
    assert events(tmp_path / "logs")[0].file_version == "brain.Event:2"
    assert beats(tmp_path / "logs")[-1].step == 3
    assert sorted(probe.__all__) == ["KerasCallback", "SessionHook", "phase", "watch"]


def test_the_count_goes_on_across_epochs_and_the_time_between_is_left_out(tmp_path):
    script = """
loader, inside = probe.watch(range(3), "logs", first_step=100), 0
for epoch in (loader, loader, probe.watch(range(3), "logs", first_step=100)):
    began = time.monotonic()
    for _ in epoch:
        passes(50)
    inside += time.monotonic() - began
    ended = time.time()
    passes(300)
print(inside, ended)
"""
    inside, ended = map(float, run(tmp_path, PRELUDE + JUMPING_CLOCK + script).stdout.split())

    (beat,) = beats(tmp_path / "logs")
    assert beat.step == 109
    assert 9 / beat.values["steps_per_second"] == pytest.approx(inside, rel=0.05)
    assert ended - 25 < beat.wall_time <= ended


def test_a_hung_fetch_keeps_beating_and_an_idle_probe_does_not(tmp_path):
    train(
        tmp_path,
        """
def loader():
    yield 1
    logged(b"input_wait_seconds", times=6)
    yield 2
batches = probe.watch(loader(), "logs")
next(batches), next(batches), next(batches, None)
logged(b"steps_per_second", times=2)
time.sleep(0.3)
""",
    )

    *earlier, last = beats(tmp_path / "logs")
    hung = [beat for beat in earlier if beat.step == 1 and "steps_per_second" not in beat.values]
    assert all(list(beat.values) == ["input_wait_seconds"] for beat in hung)
    assert hung[-1].values["input_wait_seconds"] > hung[0].values["input_wait_seconds"] > 0
    assert (last.step, last.values["input_wait_seconds"]) == (2, 0)
    assert last.values["input_wait_ratio"] > 0.5


def test_a_phase_is_written_at_once_and_its_batches_and_time_are_left_out(tmp_path):
    script = r"""
@probe.phase("saving", seconds=0.5)
def save():
    logged(b"phase/saving")

with probe.phase("start", seconds=900):
    loader = probe.watch(range(2), "logs")
    logged(b"phase/start")
began = time.monotonic()
for _ in loader:
    passes(100)
    paused = time.monotonic()
    with probe.phase("evaluation"), probe.phase("evaluation"):
        for _ in loader:
            passes(200)
    began += time.monotonic() - paused
print(time.monotonic() - began, flush=True)
save()
logged(b"phase/saving\x15\0\0\0\0")
os._exit(0)
"""
    done = run(tmp_path, PRELUDE + LOGGED + JUMPING_CLOCK + script)

    logs = tmp_path / "logs"
    assert series(logs, "phase/start") == [900, 0]
    assert series(logs, "phase/saving") == [2, 0]
    assert series(logs, "phase/evaluation").count(0) == 2
    assert beats(logs)[-1].step == 2
    assert sum(1 / rate for rate in series(logs, "steps_per_second")) == pytest.approx(float(done.stdout), rel=0.05)


def test_a_loaders_errors_pass_through_and_it_can_go_on_after_them(tmp_path):
    script = """
import pickle
batches = iter(probe.watch(map(lambda x: 1 / x, [1, 0, 2]), "logs"))
assert next(batches) == 1
try:
    next(batches)
except ZeroDivisionError:
    assert list(batches) == [0.5]
for _ in pickle.loads(pickle.dumps(probe.watch([1, 2], "logs"))):
    break
assert probe.watch(iter([]), "logs") and not probe.watch([], "logs")
"""
    assert not train(tmp_path, script)
    assert beats(tmp_path / "logs")[-1].step == 3


@pytest.mark.parametrize(
    ("trouble", "arguments", "warning"),
    [
        ("open('file', 'w')", "'file/logs'", "cannot write to"),
        ("", "None", "NoneType"),
        ("", r"'a\0b'", "null"),
        ("", "'gs://bucket/logs'", "local or mounted"),
        ("", "'logs', first_step='ten'", "first_step is ignored"),
        ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (150, 150))", "'logs'", "full"),
        ("threading.Thread.start = None", "'logs'", "failed"),
    ],
)
def test_trouble_costs_one_warning_and_no_batch(tmp_path, trouble, arguments, warning):
    script = f"""
{trouble}
for epoch in range(3):
    with probe.phase(object()):
        assert list(probe.watch(range(3), {arguments})) == [0, 1, 2]
"""
    (line,) = train(tmp_path, script)

    assert warning in line
    events(tmp_path / "logs")


def test_a_deleted_logdir_comes_back_only_with_the_next_epoch(tmp_path):
    script = """
import shutil
loader = probe.watch(range(1), "logs")
for _ in loader:
    logged(b"input_wait_seconds", times=2)
    shutil.rmtree("logs")
    while not probe.guard._warned:
        time.sleep(0.02)
    assert not os.path.exists("logs")
list(loader)
"""
    (line,) = train(tmp_path, script)

    assert "cannot write to" in line
    assert beats(tmp_path / "logs")[-1].step == 2


def test_a_hung_disk_holds_up_neither_training_nor_its_exit(tmp_path):
    script = """
probe.log._EXIT_SECONDS = 0.1
os.pwrite = lambda *_: threading.Event().wait()
for _ in probe.watch(range(2000), "logs"):
    with probe.phase("saving"):
        pass
"""
    assert not train(tmp_path, script)


def test_a_forked_child_writes_its_own_file_and_holds_no_other(tmp_path):
    script = """
import warnings
warnings.simplefilter("ignore")
loader = probe.watch(range(3), "logs")
for step in loader:
    logged(b"brain.Event")
    if step == 1 and not os.fork():
        assert not any("tfevents" in os.path.realpath(each.path) for each in os.scandir("/proc/self/fd"))
        with probe.phase("child"):
            pass
        list(probe.watch(range(7), "child"))
        sys.exit()
assert os.wait()[1] == 0
"""
    assert not train(tmp_path, script)

    assert len(list((tmp_path / "logs").iterdir())) == 1
    assert not series(tmp_path / "logs", "phase/child")
    assert (beats(tmp_path / "logs")[-1].step, beats(tmp_path / "child")[-1].step) == (3, 7)


def test_a_sweep_piles_up_no_threads(tmp_path):
    script = """
for trial in range(30):
    list(probe.watch(range(2), f"trial{trial}"))
deadline = time.monotonic() + 30
while threading.active_count() > 9:
    assert time.monotonic() < deadline
    time.sleep(0.02)
"""
    assert not train(tmp_path, script)
    assert all(beats(tmp_path / f"trial{trial}")[-1].step == 2 for trial in range(30))
