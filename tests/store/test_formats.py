"""Every format that was ever written still opens. To add a format's files, run this file."""

import copy
import dataclasses
import gzip
import json
import shutil
import typing
import zlib
from enum import Enum

import pytest

from tests.store.test_recordings import FORMATS, Recorded
from tests.support.story import GIB, RUN, Story
from tfwatchd.cli.main import main
from tfwatchd.core.frame import Frame, Owner
from tfwatchd.notify import notice
from tfwatchd.notify.outbox import Delivery
from tfwatchd.store import codec, database, recordings, states
from tfwatchd.store.writer import StateWriter

VERSIONS = range(1, states.FORMAT + 1)
SCHEMA = FORMATS / f"schema-{states.FORMAT}.txt"


def opened(version, folder):
    shutil.copytree(FORMATS / f"state-{version}", folder / "state")
    return StateWriter(str(folder / "state"), GIB)


def replayed(capsys, path, *flags):
    assert main(["replay", str(path), "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_state_directory_of_each_format_opens_whole(tmp_path, version):
    writer = opened(version, tmp_path)
    state = states.unpack(writer.kept.state)
    assert state.runs[RUN].baseline.steps_per_second == pytest.approx(6)
    assert [each[:3] for each in state.lost_gpu_seconds][-1] == ("TrainingStalled", "empty_queue", "ada")
    assert [each.incident for each in writer.kept.open_records] == [
        dataclasses.replace(each, latest=None) for each in state.incidents.values()
    ]
    assert [codec.decode(Delivery, body).notice.labels["user"] for *_, body in writer.kept.outbox] == ["ada"]
    assert [each.incident.finding.cause for each in writer.history(9)] == ["empty_queue", "swapping"]


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, (*path, key))
    else:
        yield path, value


def test_each_field_of_format_1_has_its_value_in_todays_state(tmp_path):
    data = opened(1, tmp_path).kept.state
    old, state = json.loads(zlib.decompress(data)), states.unpack(data)
    ((key, job),), verdict = old["jobs"].items(), state.verdicts["100-0"]
    streaks = {name: job.pop(name) for name in ("still", "calm", "spin", "lull", "choked")}
    trouble, baseline = old.pop("troubles")[key], old["runs"][RUN]["baseline"]

    assert (verdict.phase, verdict.seconds) == ("blocked", streaks["still"]["seconds"])
    assert (verdict.silent_seconds, state.jobs[key].is_stopped) == (
        job.pop("silent_seconds"),
        job.pop("stopped_seconds") > 0,
    )
    assert (verdict.changed_monotonic_seconds, verdict.load_fell) == (
        trouble["changed_monotonic_seconds"],
        trouble["was_idle"],
    )
    assert state.incidents[f"{verdict.alert}/{key}"].finding.evidence == trouble["finding"]["evidence"]
    assert [list(each) for each in state.runs[RUN].slower_than(0.6)] == baseline.pop("slow")
    assert state.runs[RUN].progress.pace.segments[-1].end_wall_time == baseline.pop("healthy_wall_time")
    job["exits"] = job.pop("mishaps")
    del job["busy_seconds"]
    kept, new = (dict(leaves(json.loads(codec.encode(each)))) for each in (old, state))
    assert len(kept) == 4641
    assert {path: new.get(path, "lost") for path in kept} == kept


def format_2(tmp_path):
    old = json.loads(zlib.decompress(opened(2, tmp_path).kept.state))["state"]
    return old, old["jobs"]["100-0"], old["runs"][RUN]


def test_each_field_of_format_2_has_its_value_in_todays_state(tmp_path):
    old, job, _ = format_2(tmp_path)
    state = states.of_format(2, copy.deepcopy(old))
    assert state.jobs["100-0"].log == state.runs[RUN]
    del job["busy_seconds"], job["has_stepped"]
    kept, new = (dict(leaves(json.loads(codec.encode(each)))) for each in (old, state))
    assert {path: new.get(path, "lost") for path in kept} == kept


def test_a_console_of_format_2_moves_into_its_job(tmp_path):
    old, job, run = format_2(tmp_path)
    old["runs"] = {"100-0": run | {"path": ""}}
    job.update(run="", has_stepped=True)
    job["reading"].update(open_runs=[], has_steps=True)
    state = states.of_format(2, old)
    assert (state.runs, state.jobs["100-0"].has_log) == ({}, True)
    assert state.jobs["100-0"].log.baseline.steps_per_second == pytest.approx(6)


def test_a_trainers_part_of_a_shared_run_of_format_2_moves_into_its_job(tmp_path):
    old, _, run = format_2(tmp_path)
    old["runs"][f"100-0:{RUN}"] = run | {"baseline": run["baseline"] | {"steps_per_second": 2}}
    state = states.of_format(2, old)
    job = state.jobs["100-0"]
    assert (job.shares_run, job.log.baseline.steps_per_second) == (True, 2)
    assert {path: run.baseline.steps_per_second for path, run in state.runs.items()} == {RUN: pytest.approx(6)}


def test_a_habit_of_format_1_is_kept_and_decays(tmp_path):
    old = json.loads(zlib.decompress(opened(1, tmp_path).kept.state))
    old["jobs"]["100-0"]["calm"]["longest_seconds"] = 600
    (pause,) = states.of_format(1, old).verdicts["100-0"].pauses
    assert (pause.seconds, pause.habit_until_monotonic_seconds - pause.ended_monotonic_seconds) == (600, 3600)


def test_an_alert_of_format_1_goes_on_and_resolves_under_its_id(tmp_path):
    story = told_story(Story)
    story.state, story.told = states.unpack(opened(1, tmp_path).kept.state), []
    (incident,) = story.state.incidents.values()
    story.rests(1).trains(1)
    assert [(told.incident.id, told.incident.status) for told in story.told] == [(incident.id, "resolved")]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_recording_of_each_format_replays(capsys, version):
    found = replayed(capsys, FORMATS / f"recording-{version}.gz", "--explain")
    assert [each["cause"] for each in found["incidents"]] == ["empty_queue", "swapping"]
    assert [each["phase"] for each in found["changes"] if each["alert"]][::2] == ["input_bound", "training"]


def test_hugging_face_with_a_loader_that_stays_slow_stays_starved(capsys):
    (incident,) = replayed(capsys, FORMATS / "recording-1-hugging-face.gz")["incidents"]
    assert (incident["alert"], incident["ended"]) == ("InputStarved", None)


def test_frames_play_though_the_state_before_them_is_unknown(tmp_path, capsys):
    lines = gzip.decompress((FORMATS / "recording-1.gz").read_bytes()).replace(b'"troubles":{', b'"troubles":{"a":7,')
    (tmp_path / "file").write_bytes(gzip.compress(lines.replace(b'"a":7,}', b'"a":7}'), 1))
    assert len(replayed(capsys, tmp_path / "file")["incidents"]) == 2


def schema():
    """Each stored name, position and value that the top records reach."""
    found, waiting = (
        set(),
        [("header", recordings.Header), ("frame", Frame), ("record", database.Record), ("delivery", Delivery)],
    )
    seen = {}
    for path, kind in waiting:
        if typing.get_args(kind):
            waiting += [(path, each) for each in typing.get_args(kind)]
        elif isinstance(kind, type) and seen.setdefault(kind, path) == path:
            hints = typing.get_type_hints(kind)
            if issubclass(kind, Enum):
                found |= {f"{path} = {each.value}" for each in kind}
            elif dataclasses.is_dataclass(kind):
                parts = [(f"{path}.{name}", hints[own]) for name, own, _ in codec.stored_fields(kind)]
                found, waiting[len(waiting) :] = found | {name for name, _ in parts}, parts
            elif issubclass(kind, tuple):
                names = [codec.stored_name(kind, name) for name in hints]
                parts = [(f"{path}[{at}: {names[at]}]", hint) for at, hint in enumerate(hints.values())]
                found, waiting[len(waiting) :] = found | {name for name, _ in parts}, parts
    return found


def test_nothing_that_is_stored_changes_its_name_or_its_place_within_a_format():
    assert set(SCHEMA.read_text().splitlines()) - schema() == set()


def test_each_format_has_its_migration_of_the_database():
    assert len(database.MIGRATIONS) == states.FORMAT


def told_story(kind, *arguments):
    story = kind(*arguments, ranks=2, queue=0.9, save_every=300, job_fields=(("owner", Owner("ada", "77")),))
    story.trains(minutes=1).crawls(0.2, 1, faults=200, swap_in=GIB, swapped=GIB)
    return story.trains(minutes=1).rests(seconds=36)


if __name__ == "__main__":
    folder = FORMATS / f"state-{states.FORMAT}"
    assert not folder.exists(), "a format's files are written once"
    story = told_story(Recorded, folder)
    story.writer.put("outbox", "1", ("chat", codec.encode(Delivery(notice.of(story.told[-1].incident, "")))))
    story.writer.settle()
    (FORMATS / f"recording-{states.FORMAT}.gz").write_bytes(story.recording())
    SCHEMA.write_text("".join(f"{line}\n" for line in sorted(schema())))
    shutil.rmtree(folder / "recordings")
