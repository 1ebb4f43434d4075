import os
import shutil
import threading
import time

import pytest

from tests.support.records import append, scalars
from tests.support.waiting import wait_for
from tfwatchd.core.frame import Space
from tfwatchd.sources.runs import logdirs, roots
from tfwatchd.sources.runs.grouping import Grouping
from tfwatchd.sources.runs.hints import Hints
from tfwatchd.sources.runs.logdirs import LogDirs


class Watch:
    def __init__(self, root):
        self.root, self.woken, self.steps, self.report = root, threading.Event(), {}, None
        self.open_names = frozenset()
        self.logs = LogDirs([str(root)], "here", 3600, self.woken.set)

    def poll(self):
        """The last step of each run that is followed, by its path under the root."""
        self.report = self.logs.poll(self.open_names)
        runs, _ = Grouping().join([self.report], (), {}, {})
        for run in runs:
            for series in run.series:
                self.steps[run.path] = series.points[-1].step
        return {os.path.relpath(run.path, self.root): self.steps.get(run.path) for run in runs}

    def sees(self, expected):
        wait_for(lambda: self.poll() == expected, 10, lambda: str(self.poll()))


@pytest.fixture(params=["inotify", "polling alone"])
def watch(request, tmp_path, monkeypatch):
    monkeypatch.setattr(roots, "MIN_REST_SECONDS", 0)
    monkeypatch.setattr(roots, "REST_FACTOR", 0)
    if request.param == "polling alone":
        monkeypatch.setattr(Hints, "take", lambda _: set())
    watch = Watch(tmp_path / "logs")
    yield watch
    watch.logs.close()


def test_nested_new_and_growing_runs_are_followed_under_a_root_that_appears_later(watch):
    assert (watch.poll(), watch.report.problem) == ({}, "")
    append(watch.root / "a/b/c", scalars(1, loss=1))
    watch.sees({"a/b/c": 1})
    append(watch.root / "a/b/c", scalars(2, loss=1))
    append(watch.root / "new/train", scalars(7, loss=1))
    append(watch.root / "new/validation", scalars(7, loss=1))
    watch.sees({"a/b/c": 2, "new": 7})


def test_a_replaced_root_is_followed(watch):
    append(watch.root / "run", scalars(900, loss=1))
    watch.sees({"run": 900})
    watch.root.rename(watch.root.with_name("old"))
    append(watch.root / "run", scalars(1, loss=1))
    append(watch.root / "second", scalars(2, loss=1))
    watch.sees({"run": 1, "second": 2})
    shutil.rmtree(watch.root)
    watch.sees({})
    assert watch.report.problem == ""


def test_a_renamed_run_is_followed_under_its_new_name(watch):
    append(watch.root / "before", scalars(5, loss=1))
    watch.sees({"before": 5})
    (watch.root / "before").rename(watch.root / "after")
    watch.sees({"after": 5})


def test_links_are_followed_once_and_loops_and_pipes_are_passed_over(watch, tmp_path):
    append(tmp_path / "outside", scalars(1, loss=1))
    append(watch.root / "real", scalars(2, loss=1))
    for name, target in {"linked": "../outside", "latest": "real", "loop": ".", "self": "self", "nowhere": "x"}.items():
        (watch.root / name).symlink_to(target)
    os.mkfifo(watch.root / "events.out.tfevents.1.pipe")
    (watch.root / "events.out.tfevents.2.zero").symlink_to("/dev/zero")
    watch.sees({"linked": 1, "real": 2})
    append(tmp_path / "outside/more", scalars(3, loss=1))
    watch.sees({"linked": 1, "linked/more": 3, "real": 2})


def test_an_old_file_is_not_read_until_it_grows_or_has_a_writer(watch):
    for name in ("resumed", "held"):
        os.utime(append(watch.root / name, scalars(1, loss=1), name=f"events.out.tfevents.1.{name}"), (1, 1))
    assert (watch.poll(), watch.report.older_files, watch.report.counts["events"]) == ({}, 2, 0)
    append(watch.root / "resumed", scalars(2, loss=1), name="events.out.tfevents.1.resumed")
    watch.open_names = frozenset({"events.out.tfevents.1.held"})
    watch.sees({"resumed": 2, "held": 1})


def test_a_run_retires_an_hour_after_its_last_write(watch, monkeypatch):
    monkeypatch.setattr(logdirs, "GRACE_SECONDS", 0)
    path = append(watch.root / "run", scalars(1, loss=1))
    watch.sees({"run": 1})
    os.utime(path, (time.time() - 3601,) * 2)
    watch.sees({})


def test_a_flood_of_copied_runs_does_not_push_out_a_live_one(watch, monkeypatch):
    monkeypatch.setattr(logdirs, "MAX_FILES", 3)
    for index in range(10):
        append(watch.root / f"copy{index}", scalars(index, 1000 + index, loss=1))
    append(watch.root / "live", scalars(50, loss=1))
    for _ in range(3):
        watch.sees({"copy8": 8, "copy9": 9, "live": 50})
    assert watch.report.counts["files"] == 8


def test_inotify_finds_a_new_run_without_waiting_for_the_next_walk(tmp_path, monkeypatch):
    monkeypatch.setattr(roots, "MIN_REST_SECONDS", 3600)
    watch = Watch(tmp_path)
    assert [watch.poll(), watch.poll()] == [{}, {}]
    append(tmp_path / "a/b", scalars(1, loss=1))
    assert watch.woken.wait(10)
    watch.sees({"a/b": 1})
    watch.logs.close()


def test_a_runs_disk_is_measured_anew_when_its_writer_has_ended(watch, monkeypatch):
    path = append(watch.root / "run", scalars(1, loss=1))
    watch.open_names = frozenset([os.path.basename(path)])
    watch.sees({"run": 1})
    full = Space(1, 1 << 30, 0, 100, 90)
    monkeypatch.setattr(logdirs.kernel, "space", lambda _: full)
    watch.open_names = frozenset()

    watch.poll()

    assert [saved.disk for saved in watch.report.saved.values()] == [full]
