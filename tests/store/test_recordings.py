"""The recorder and the codec."""

import gzip
import io
import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.lab import keep
from tests.support.story import GIB, Story
from tfwatchd.cli.main import main
from tfwatchd.core import engine, restore
from tfwatchd.core.frame import Frame, Meaning, Point, Series
from tfwatchd.offline import replay
from tfwatchd.store import codec, recordings, states
from tfwatchd.store.recorder import Recorder
from tfwatchd.store.writer import StateWriter

FORMATS = Path(__file__).with_name("formats")


class Recorded(Story):
    def __init__(self, folder, capacity_bytes=GIB, **scene):
        super().__init__(**scene)
        self.writer = StateWriter(str(folder), capacity_bytes)
        self.recorder = Recorder(self.writer)

    def _tick(self, scene):
        before, told = self.state, len(self.told)
        super()._tick(scene)
        transitions = [each.incident for each in self.told[told:]]
        self.recorder.add(before, self.snapshot.frame, self.thresholds, self.state, transitions, {})
        self.writer.settle()

    def recording(self):
        return b"".join(recordings.gather(self.writer.folder, self.writer.history(1)[0].chunks))

    def replayed(self):
        return list(replay.play(recordings.read(io.BytesIO(self.recording()), "it")))


def test_a_recording_holds_ten_minutes_before_an_incident_and_replays_to_the_same_alerts(tmp_path):
    story = (
        Recorded(tmp_path, ranks=2, queue=0.9)
        .trains(minutes=16, sparse=True)
        .trains(minutes=2)
        .rests(minutes=2)
        .trains(minutes=2)
    )
    played = story.replayed()
    fired, resolved = (told.incident for told in story.told)
    assert [each for _, transitions in played for each in transitions] == [fired, resolved]
    assert 600 <= fired.started_wall_time - played[0][0].frame.wall_time <= 900
    assert 0 <= played[-1][0].frame.wall_time - resolved.ended_wall_time <= 60


def test_a_long_incident_keeps_its_beginning_and_its_end_within_the_cap(tmp_path):
    story = Recorded(tmp_path, 400_000).trains(minutes=3).rests(minutes=40, sparse=True).trains(minutes=1)
    played = story.replayed()
    assert [each for _, transitions in played for each in transitions] == [told.incident for told in story.told]
    assert len(story.recording()) < 100_000


def test_the_oldest_recordings_make_room_and_a_quiet_day_stores_none(tmp_path):
    story = Recorded(tmp_path, 100_000).trains(minutes=20, sparse=True)
    assert not (tmp_path / "recordings").exists()
    for _ in range(6):
        story.trains(minutes=4, sparse=True, loss=float("nan")).trains(minutes=1)
    assert 75_000 < sum(path.stat().st_size for path in (tmp_path / "recordings").iterdir()) <= 100_000
    assert len(story.writer.history(100)) == 6
    assert story.replayed()


@pytest.mark.parametrize("name", list(keep.truths())[::20])
def test_real_frames_and_their_states_come_back_as_they_were(name):
    state, thresholds = engine.State(), Story().thresholds
    for frame in keep.load(name):
        assert codec.decode(Frame, codec.encode(frame)) == frame
        state = engine.step(state, frame, thresholds)[0]
    assert states.unpack(states.pack(state)) == state


def test_jobs_that_the_sources_find_late_after_a_restart_keep_their_alerts():
    story = Story().trains(minutes=2).rests(minutes=1)
    story.state = restore.resume(story.state, [], story.now, lambda _: True, lambda _: True)
    story.rests(seconds=30, linked=False, logs=False).rests(seconds=9, logs=False).rests(minutes=2)
    assert len(story.told) == 1
    story.state = restore.resume(story.state, [], story.now, lambda _: True, lambda _: True)
    assert len(story.rests(minutes=2, linked=False, logs=False).told) == 2


def test_a_reboot_resolves_what_was_open():
    story = Story().trains(minutes=2).rests(minutes=1)
    story.state = restore.after_a_reboot(story.state)
    assert [status for status, *_ in story.rests(seconds=3, linked=False).alerts] == ["firing", "resolved"]


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda data: data[:-500], "is cut short or damaged; only the frames before that were played"),
        (lambda data: b"", "holds no frames"),
        (lambda data: b"\x89PNG", "is no recording"),
        (lambda data: gzip.compress(b"{}\n"), "is no recording"),
        (
            lambda data: gzip.compress(b'{"tfwatchd_recording":4,"new":1}\n'),
            "has format 4, and this release reads up to 3",
        ),
        (lambda data: data + gzip.compress(b'{"wall_time":"noon"}\n'), "expected float, not str"),
    ],
)
def test_a_bad_recording_gets_one_clear_line(tmp_path, capsys, change, says):
    (tmp_path / "file").write_bytes(change((FORMATS / "recording-1.gz").read_bytes()))
    assert main(["replay", str(tmp_path / "file")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert says in line


@given(
    st.lists(st.text(alphabet=st.sampled_from(['"', "\\", ",", ":"])) | st.sampled_from(["NaN", ",-Infinity,"])),
    st.floats(),
)
def test_what_is_stored_is_strict_json_whatever_its_text_holds(parts, value):
    series = Series("".join(parts), "NaN", Meaning(), (Point(-math.inf, 1, value),), 0)
    json.loads(text := codec.encode(series), parse_constant=lambda name: 1 / 0)
    assert repr(codec.decode(Series, text)) == repr(series)


def test_a_job_that_was_not_read_again_is_not_recorded_again():
    story = Story().trains(seconds=6)
    frame = story.snapshot.frame
    chunk = recordings.Chunk(recordings.Header(recordings.FORMAT, "", "1", "", story.thresholds, story.state))
    chunk.add(frame)
    chunk.add(replace(frame, jobs=tuple(map(replace, frame.jobs))))  # the sources copy each reading in each tick
    assert gzip.decompress(chunk.so_far()).splitlines()[-1].startswith(b'{"job_keys"')
    _, first, second = recordings.read(io.BytesIO(chunk.so_far()), "it")
    assert first == second
