"""A job with no log: its loop's variables are made up, and go through the source and then the rules."""

import os
import random
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.story import Story, once
from tfwatchd.core.frame import RunReading
from tfwatchd.core.frame.missing import known
from tfwatchd.sources.jobs.identities import Identity
from tfwatchd.sources.linux import processes
from tfwatchd.sources.runs.finding.consoles import Console
from tfwatchd.sources.runs.finding.finder import Suspect
from tfwatchd.sources.stacks import loops, py_spy
from tfwatchd.sources.stacks.marks import Call

CODE = """
for attempt in range(9):
    for epoch in range(1, 100):
        for i, (x, y) in enumerate(loader):
            for micro in range(4): pass
            n += 1  # any name
            global_step += 1
            correct += right
        for k in tqdm(range(len(data)), desc="a", leave=False):
        for offset in range(0, len(data), 32):
"""
BACKWARD = Call("/venv/site-packages/torch/_tensor.py", 1, "backward")
FORWARD = Call("/venv/site-packages/torch/autograd/grad_mode.py", 1, "decorate_context")


class Unlogged(Story):
    """`variables` gives them by the true step."""

    def __init__(self, variables, script, **scene):
        super().__init__(gpu=None, **scene)
        self.variables, self.script = variables, script
        self.inside, self.function = BACKWARD, "train"
        self.failing_ratio = self.garbled_ratio = self.dumps = 0
        self.random = random.Random(1)
        self.shown = []

    def numbers(self, _pid):
        self.dumps += 1
        if self.random.random() < self.failing_ratio:
            raise py_spy.Unreadable("py-spy crashed")
        found = self.variables(int(self.step))
        if self.random.random() < self.garbled_ratio:
            found = dict.fromkeys(found, self.random.randrange(10**8))
        return {self.inside: {"i": self.dumps}, Call(self.script, 3, self.function): found}

    def _step(self, frame):
        if self.sampled.due <= self.now:
            self.sampled.sample()
        file = self.sampled.take()
        self.has_steps = file.shows_training
        job = replace(frame.jobs[0], open_runs=(), files=(), other_files=(file.label,), has_steps=True)
        run = RunReading("", (file.label,), file.series, job_key=job.key, has_events=False)
        frame = replace(frame, jobs=(job,), runs=(run,)) if self.has_steps else replace(frame, jobs=(), runs=())
        self.shown += [(series.last.step, int(self.step)) for series in known(file.series) or ()]
        return super()._step(frame)

    @property
    def progress(self):
        return self.snapshot.jobs[0].progress


@pytest.fixture
def unlogged(tmp_path, monkeypatch):
    def make(variables, **scene):
        (tmp_path / "main.py").write_text(CODE)
        story = Unlogged(variables, str(tmp_path / "main.py"), **scene)
        clock = SimpleNamespace(monotonic=lambda: story.now, time=lambda: story.wall_offset + story.now)
        monkeypatch.setattr(loops, "time", clock)
        monkeypatch.setattr(py_spy, "numbers", story.numbers)
        story.sampled = loops.Sampled(processes.read_stat(os.getpid()))
        return story

    return make


def plain(step):
    return {"n": step}


def nested(length):
    return lambda step: {"epoch": 1 + step // length, "i": step % length, "correct": 29 * step}


@pytest.mark.parametrize(
    "variables",
    [
        plain,
        lambda step: {"k": step, "offset": 32 * step, "correct": 29 * step, "attempt": 2},
        lambda step: {"global_step": step, "micro": step * step % 4},
        lambda step: {"n": step, "epoch": step // 70, "i": step % 70},
        lambda step: {"global_step": step, "epoch": step // 500, "i": step % 500},
    ],
)
def test_the_counter_that_never_begins_anew_is_the_step(unlogged, variables):
    story = unlogged(variables).trains(seconds=21)
    assert (story.progress.step_source, story.progress.unit) == ("stack", "step")

    story.trains(4)

    assert all(shown == true for shown, true in story.shown)
    assert story.progress.steps_per_second == pytest.approx(6, rel=0.05)
    assert story.alerts == []


@pytest.mark.parametrize("length", [100, 333, 1000])
def test_batches_are_added_up_over_their_epochs(unlogged, length):
    story = unlogged(nested(length)).trains(12)

    shown, true = story.shown[-1]
    assert 0.93 * true <= shown <= true
    assert all(shown <= true for shown, true in story.shown)
    assert story.alerts == []


def test_an_epoch_with_no_batch_counter_is_shown_as_an_epoch(unlogged):
    story = unlogged(lambda step: {"epoch": step // 60, "correct": 29 * (step % 60)}).trains(2)

    assert (story.progress.unit, story.progress.step) == ("epoch", story.shown[-1][1] // 60)


@pytest.mark.parametrize(
    "variables",
    [
        lambda step: {"attempt": step // 20},
        lambda step: {"correct": 29 * step, "offset": 32 * step},
        lambda step: {"i": step % 7},
        lambda step: {},
    ],
)
def test_what_does_not_count_steps_gives_none(unlogged, variables):
    assert not unlogged(variables).trains(5).has_steps


def test_a_loop_that_is_not_seen_to_train_gives_none_and_is_sampled_ever_less(unlogged):
    story = unlogged(plain)
    story.inside = FORWARD
    before = story.trains(10).dumps

    assert not story.trains(10).has_steps
    assert story.dumps - before <= 20


def test_its_hang_is_reported_within_45_seconds_and_resolves(unlogged):
    story = unlogged(plain).trains(3).mark().rests(2).trains(1)

    assert story.alerts == once("TrainingStalled", "deadlock")
    assert story.told[0].seconds <= 45


@pytest.mark.parametrize("seconds", [24, 27, 30, 33])
def test_the_last_steps_before_a_hang_are_no_slowdown(unlogged, seconds):
    story = unlogged(plain).trains(3).trains(seconds=seconds, rate=3).mark().rests(1)

    assert [alert for _, alert, _ in story.alerts] == ["TrainingStalled"]
    assert story.told[0].seconds <= 36


def test_its_slowdown_is_reported(unlogged):
    story = unlogged(plain).trains(5).trains(2, rate=1)

    assert [alert for _, alert, _ in story.alerts] == ["TrainingSlow"]


@pytest.mark.parametrize("step_seconds", [0.2, 7, 13, 19, 26, 50])
@pytest.mark.parametrize("failing_ratio", [0, 0.7])
def test_sparse_failed_and_garbled_samples_raise_nothing(unlogged, step_seconds, failing_ratio):
    story = unlogged(plain, rate=1 / step_seconds)
    story.failing_ratio, story.garbled_ratio = failing_ratio, 0.2

    story.trains(12)

    assert story.shown
    assert all(shown == true for shown, true in story.shown)
    assert story.alerts == []


def test_samples_that_fail_for_good_are_no_silence(unlogged):
    story = unlogged(plain).trains(3)
    story.failing_ratio = 1

    story.trains(40, sparse=True)

    assert (story.alerts, story.snapshot.jobs[0].verdict.phase) == ([], "training")


def test_a_job_that_rests_after_its_loop_has_finished(unlogged):
    story = unlogged(plain).trains(3)
    story.function = "serve"
    story.inside = Call("/usr/lib/python3.11/socket.py", 1, "accept")

    story.rests(3)

    assert (story.alerts, story.progress.state) == ([], "finished")


def test_a_hang_in_an_evaluation_between_two_epochs_pages(unlogged):
    story = unlogged(plain).trains(3)
    story.function, story.inside = "evaluate", FORWARD

    story.trains(1, rate=0).rests(1)

    assert [(told.alert, told.severity) for told in story.told] == [("TrainingStalled", "critical")]


def test_only_whole_numbers_are_taken_from_a_dump(monkeypatch):
    values = {"n": "12", "token": '"12"', "flag": "True", "rate": "0.5", "freed": "?", "long": "9" * 5000}
    frame = {"filename": "a.py", "line": 1, "name": "f", "locals": [{"name": k, "repr": v} for k, v in values.items()]}
    monkeypatch.setattr(py_spy, "_run", lambda *_: [{"thread_name": None, "frames": [frame]}])

    assert py_spy.numbers(1) == {Call("a.py", 1, "f"): {"n": 12}}


@pytest.mark.parametrize(
    ("allowed", "logs", "is_sampled"), [(None, (), True), (False, (), False), (None, ("a",), False)]
)
def test_no_job_is_sampled_that_has_a_log_or_against_the_setting(monkeypatch, allowed, logs, is_sampled):
    sampled = []
    monkeypatch.setattr(loops.Sampled, "sample", lambda self: sampled.append(self.stat.pid))
    monkeypatch.setattr(loops.unread, "MIN_AGE_SECONDS", 0)
    stat = processes.read_stat(os.getpid())
    job = Story().trains(seconds=3).snapshot.jobs[0].reading
    job = replace(job, pid=stat.pid, pids=(stat.pid,), open_runs=(), files=(), other_files=logs)
    source = loops.Loops(allowed)

    source.ask([Suspect(stat, Identity(), True, Console())], [job])
    source.take(time.monotonic() + 30)
    source.close()

    assert sampled == [stat.pid] * is_sampled


@pytest.mark.parametrize(("name", "is_read"), [("global_step", True), ("n", False)])
def test_a_librarys_counter_is_the_step_only_if_its_name_says_so(unlogged, tmp_path, name, is_read):
    story = unlogged(lambda step: {name: step})
    (tmp_path / "site-packages").mkdir()
    story.script = str((tmp_path / "main.py").rename(tmp_path / "site-packages" / "trainer.py"))

    assert story.trains(2).has_steps == is_read
