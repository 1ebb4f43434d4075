"""What a job flushes as it ends is read by the file's name, since its descriptor has gone."""

import os

import pytest

from tfwatchd.core.frame import Role
from tfwatchd.sources.linux import processes
from tfwatchd.sources.runs.files import Found
from tfwatchd.sources.runs.logdirs import LogDirs


def lines(first, last):
    return "".join(f"step {step} loss 1.5\n" for step in range(first, last + 1))


def flushes(path):
    with path.open("a") as file:
        file.write(lines(542, 555))


def starts_the_next_trial(path):
    with path.open("a") as file:
        file.write(lines(1, 30))


def is_replaced(path):
    path.with_suffix(".new").write_text(lines(1, 900))
    path.with_suffix(".new").replace(path)


@pytest.mark.parametrize("is_claimed", [False, True])
@pytest.mark.parametrize(("then", "steps"), [(flushes, [555]), (starts_the_next_trial, []), (is_replaced, [])])
def test_only_the_jobs_own_last_steps_are_read_and_only_once(tmp_path, then, steps, is_claimed):
    path = tmp_path / "out.log"
    logs = LogDirs([], "host", 60, lambda: None)
    with path.open("w") as file:
        print(lines(1, 541), end="", file=file, flush=True)
        through = f"/proc/{os.getpid()}/fd/{os.dup2(file.fileno(), 700)}"
    found = [Found(through, str(path), "console", (processes.read_stat(os.getpid()),))]
    assert logs.poll(frozenset(), found).files[0].shows_training
    os.close(700)
    then(path)

    gained = [series for file in logs.poll(frozenset(), found * is_claimed).files for series in file.series]

    assert [series.last.step for series in gained if series.meaning.role is Role.STEP] == steps
    assert logs.poll(frozenset(), found * is_claimed).files == ()
