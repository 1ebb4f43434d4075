"""A recording is shared, so nothing in it may confirm a guess at a secret in a job's command."""

import gzip
import os
from dataclasses import replace

from tests.support.story import Story
from tfwatchd.core import engine
from tfwatchd.core.frame import Owner
from tfwatchd.daemon import digests
from tfwatchd.daemon.journal import Journal
from tfwatchd.daemon.settings import Settings
from tfwatchd.daemon.watch import Watch
from tfwatchd.sources.jobs.identities import command_digest
from tfwatchd.store import recordings

PLAIN = command_digest(["python", "train.py", "--pin=1234"], [], "/a")


class Filmed(Story):
    def __init__(self):
        super().__init__(job_fields=(("command_digest", PLAIN), ("owner", Owner("ada"))))
        self.frames = []

    def _step(self, frame):
        self.frames.append(frame)
        return engine.step(self.state, frame, self.thresholds)


def watched(folder, frames, is_guest=False):
    settings = Settings(state_dir=str(folder), discover=False, gpu_jobs=False, below=os.getpid())
    watch = Watch(settings, Journal(settings, "", is_guest), lambda: None)
    for frame in frames:
        watch.tick(lambda _, frame=frame: frame)
    watch.close()
    return watch


def digest_in(watch):
    return watch.snapshot.frame.jobs[0].command_digest


def test_a_recording_holds_neither_the_plain_digest_nor_the_key(tmp_path):
    watch = watched(tmp_path, Filmed().trains(minutes=2).rests(minutes=1).frames)
    (record,) = watch.journal.writer.history(1)
    text = gzip.decompress(b"".join(recordings.gather(str(tmp_path), record.chunks))).decode()
    assert f'"command_digest":"{digest_in(watch)}"' in text
    assert PLAIN not in text
    assert watch.journal.writer.digest_key not in text


def test_a_command_keeps_its_digest_only_among_those_who_share_a_state_directory(tmp_path):
    frames = Filmed().trains(seconds=3).frames
    by_exec = digest_in(watched(tmp_path / "here", frames, is_guest=True))
    assert digest_in(watched(tmp_path / "here", frames)) == by_exec
    assert digest_in(watched(tmp_path / "elsewhere", frames)) != by_exec


def test_commands_and_users_stay_apart_and_no_digest_stays_none():
    frame = Filmed().trains(seconds=3).snapshot.frame
    (job,) = frame.jobs
    jobs = (
        job,
        replace(job, command_digest="other"),
        replace(job, owner=Owner("bob")),
        replace(job, command_digest=""),
    )
    *keyed, unknown = (job.command_digest for job in digests.keyed(replace(frame, jobs=jobs), "key").jobs)
    assert (len(set(keyed)), unknown) == (3, "")
