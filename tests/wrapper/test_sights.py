"""What a watcher tells its user's other commands."""

import math
import os
import socket
from functools import partial
from types import SimpleNamespace

import pytest

from tests.support.story import Story
from tfwatchd.cli import own_jobs
from tfwatchd.core.errors import Failed
from tfwatchd.core.snapshot import Outputs
from tfwatchd.daemon import control
from tfwatchd.daemon.journal import Journal
from tfwatchd.daemon.settings import Settings
from tfwatchd.views import explanations, status, strict_json
from tfwatchd.wrapper import sights

STORIES = {
    "trains": lambda: Story().trains(minutes=2),
    "hangs": lambda: Story().trains(minutes=2).rests(minutes=2),
    "diverges": lambda: Story().trains(minutes=2).trains(seconds=30, loss=math.nan),
    "dies": lambda: Story().trains(minutes=2).exits(1 << 8),
}


def new_name():
    """No other command looks for this one."""
    return f"tfwatchd/test/0/77/{os.urandom(8).hex()}"


@pytest.fixture
def watcher(tmp_path):
    journal = Journal(Settings(state_dir=str(tmp_path)), "", is_guest=True)

    def serve(story):
        watch = SimpleNamespace(snapshot=story.snapshot, journal=journal)
        control.Control(partial(sights._answer, watch)).serve(f"\0{(name := new_name())}")
        return name

    yield serve
    journal.close()


@pytest.mark.parametrize("story", STORIES)
def test_a_job_that_two_watch_is_shown_once_and_as_a_daemon_would(watcher, monkeypatch, story):
    story = STORIES[story]()
    seen = [sights._ask(watcher(story)) for _ in range(2)]
    frame = story.snapshot.frame
    monkeypatch.setattr(own_jobs, "time", SimpleNamespace(time=lambda: frame.wall_time))
    monkeypatch.setattr(own_jobs, "clean", lambda _: frame.hostname)
    shown = own_jobs.status_of(seen, Outputs()), own_jobs.explanation_of(seen)
    expected = status.document(story.snapshot, (), Outputs()), explanations.document(story.snapshot)
    assert list(map(strict_json.pretty, shown)) == list(map(strict_json.pretty, expected))


def test_another_user_is_neither_told_nor_believed(watcher, monkeypatch):
    name = watcher(STORIES["trains"]())
    monkeypatch.setattr(control, "_peer_uid", lambda _: os.geteuid() + 1)
    with pytest.raises(Failed, match="belongs to another user"):
        control.ask(f"\0{name}", {})
    assert sights._ask(name) is None


def test_a_watcher_that_does_not_answer_is_named_and_hides_no_other(watcher, monkeypatch):
    seen = [sights._ask(watcher(STORIES["trains"]()))]
    monkeypatch.setattr(sights, "ANSWER_SECONDS", 0.05)
    with socket.socket(socket.AF_UNIX) as suspended:
        suspended.bind(f"\0{(name := new_name())}")
        suspended.listen()
        shown = own_jobs.status_of([sights._ask(name), *seen], Outputs())
    assert len(shown["jobs"]) == 1
    assert "process 77 watches: it does not answer" in shown["problems"][0]
