from dataclasses import replace

from tests.support.story import GIB, Story
from tfwatchd.core.frame import Owner

USERS = ("ada", "ada", "bob")


class Neighbours(Story):
    """Three jobs, each with a run of its own on the same disk."""

    def _step(self, frame):
        (run,) = frame.runs
        (job,) = frame.jobs
        runs = []
        jobs = []
        for pid, user in enumerate(USERS, 200):
            path = f"/runs/{pid}"
            runs.append(replace(run, path=path))
            jobs.append(replace(job, key=f"{pid}-0", pid=pid, pids=(pid,), open_runs=(path,), owner=Owner(user)))
        return super()._step(replace(frame, runs=tuple(runs), jobs=tuple(jobs)))


def test_each_user_of_a_full_disk_is_told_once():
    story = Neighbours(gpu=None, rate=2, save_every=140, save_bytes=150 * GIB).trains(seconds=210)
    told = [(alert.alert, dict(alert.labels)["user"]) for alert in story.told]
    assert told == [("DiskFullSoon", "ada"), ("DiskFullSoon", "bob")]
