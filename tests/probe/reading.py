"""Runs trainers beside a copy of the probe, and reads their logs."""

import itertools
import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.messages import Event
from tfwatchd import probe
from tfwatchd.formats.tfevents.records import checksum


class Beat(NamedTuple):
    wall_time: float
    step: int
    values: dict


def records(path):
    """Each must be whole, and have the right checksums."""
    with path.open("rb") as file:
        while length := file.read(8):
            assert file.read(4) == struct.pack("<I", checksum(length))
            data = file.read(*struct.unpack("<Q", length))
            assert file.read(4) == struct.pack("<I", checksum(data))
            yield data


def events(logdir):
    return [Event.FromString(data) for path in sorted(logdir.glob("*.tfwatchd")) for data in records(path)]


def beats(logdir):
    return [
        Beat(each.wall_time, each.step, {v.tag.removeprefix("tfwatchd/"): v.simple_value for v in each.summary.value})
        for each in events(logdir)
        if each.HasField("summary")
    ]


def series(logdir, tag):
    return [beat.values[tag] for beat in beats(logdir) if tag in beat.values]


def copy_probe(destination):
    shutil.copytree(probe.__path__[0], destination, dirs_exist_ok=True)


def run(folder, script, *arguments, python=sys.executable, probe_name="probe"):
    copy_probe(folder / probe_name)
    (folder / "trainer.py").write_text(script)
    done = subprocess.run(
        [python, "trainer.py", *arguments], cwd=folder, capture_output=True, text=True, timeout=400, check=False
    )
    assert done.returncode == 0, done.stderr[-5000:]
    return done


def plant(kind, folder, python=sys.executable):
    run(folder, Path(__file__).with_name("planted.py").read_text(), kind, folder, python=python)
    return json.loads((folder / "seen.json").read_text())


def assert_wait_is_as_seen(folder, seen, case):
    """Over the same steps on both sides, without the beats that hold the start."""
    counted = [beat for beat in beats(folder / case) if "steps_per_second" in beat.values]
    assert counted[-1].step == len(seen[case])
    counted = [beat for beat in counted if beat.step > 3]
    true_wait = true_seconds = wait = seconds = 0
    for before, beat in itertools.pairwise(counted):
        if "input_wait_ratio" in beat.values:
            steps = seen[case][before.step : beat.step]
            true_wait += sum(each[0] for each in steps)
            true_seconds += sum(each[1] for each in steps)
            length = (beat.step - before.step) / beat.values["steps_per_second"]
            wait, seconds = wait + length * beat.values["input_wait_ratio"], seconds + length
    print(f"{case}: planted {true_wait / true_seconds:.1%}, reported {wait / seconds:.1%}")
    assert abs(wait / seconds - true_wait / true_seconds) < 0.05, case
    assert abs(seconds / true_seconds - 1) < 0.15, case
