"""Traces that the real frameworks wrote."""

import gzip
import json

import pytest

from tests.support.commands import advice, profile, tfwatchd


def micros(document):
    return {op["name"]: round(op["seconds"] * 1e6) for op in document["ops"]}


def seen_ratio(times, steps):
    return sum(times[step][0] for step in steps) / sum(times[step][1] for step in steps)


def test_planted_faults_in_sessions_come_first_with_tensorflows_own_times(real_sessions, tmp_path):
    planted = {"slow_op": "head/planted", "transpose": "to_nchw", "empty_queue": "starved"}

    for case, name in planted.items():
        logged, timeline = profile(real_sessions / case, "--step", 3), real_sessions / f"{case}.timeline.json"
        assert profile(real_sessions / case)["ops"][0]["name"] == logged["ops"][0]["name"] == name
        assert micros(profile(timeline)) == micros(logged)
        events = json.loads(timeline.read_text())["traceEvents"]
        theirs = {each["args"]["name"]: each["dur"] for each in events if each.get("cat") == "Op"}
        assert micros(logged).items() <= theirs.items()
        tfprof, after_kernel = json.loads((real_sessions / f"{case}.tfprof").read_text())
        # tfprof ends an op with its kernel, and the timeline once its outputs are handed on.
        assert micros(logged)[name] == tfprof[name] + after_kernel[name]

    slow, starved = profile(real_sessions / "slow_op"), profile(real_sessions / "empty_queue")
    assert (slow["types"][0]["type"], slow["scopes"][0]["scope"]) == ("MatrixInverse", "head")
    assert next(op["bytes"] for op in slow["ops"] if op["type"] == "RandomStandardNormal") == 500 * 500 * 4
    assert (slow["input_wait_ratio"], slow["advice"]) == (None, [])
    assert "to_nchw" in advice(profile(real_sessions / "transpose"))["transposes"]
    assert starved["input_wait_ratio"] > 0.9
    assert "in starved. Give its queue more threads" in advice(starved)["input_wait"]
    assert "4.0 MiB a step, most of it to images" in advice(profile(real_sessions / "fed"))["feed_dict"]

    status, out, _ = tfwatchd("profile", real_sessions / "slow_op", "--chrome-trace", tmp_path / "out.json")
    assert status == 0 and "The slowest op is head/planted (MatrixInverse)" in out
    written = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert sum(each["name"] == "head/planted" for each in written) == 4

    changes = profile(real_sessions / "transpose", "--against", real_sessions / "empty_queue")["changes"]
    assert changes["types"][0]["type"] == "QueueDequeueManyV2" and changes["types"][0]["seconds"] == 0


def test_planted_faults_in_tensorflow_2_come_first(real_profiles, tmp_path):
    slow, transpose, starved = (profile(real_profiles / case) for case in ("slow_op", "transpose", "starved"))

    assert (slow["kind"], slow["ops"][0]["name"], slow["ops"][0]["calls"]) == ("xplane", "head/planted", 1)
    assert slow["steps"][0] == slow["warm_up_steps"] >= 1
    assert transpose["ops"][0]["name"] == "to_nchw" and "to_nchw" in advice(transpose)["transposes"]
    assert starved["ops"][0]["type"] == "IteratorGetNext"
    times = json.loads((real_profiles / "starved.seen").read_text())
    assert starved["input_wait_ratio"] == pytest.approx(seen_ratio(times, starved["steps"]), abs=0.1)
    assert "The pipeline's slowest part is Generator" in advice(starved)["input_wait"]

    (whole,) = (real_profiles / "slow_op").rglob("*.xplane.pb")
    (cut := tmp_path / "cut.xplane.pb").write_bytes(whole.read_bytes()[:-200])
    assert tfwatchd("profile", cut) == (1, "", f"tfwatchd: {cut} is cut off or damaged\n")
    (renamed := tmp_path / "trace.pb").write_bytes(whole.read_bytes())
    assert profile(renamed)["ops"] == slow["ops"]


def test_pytorchs_own_times_and_its_loaders_wait_are_found(real_profiles, tmp_path):
    seen = json.loads((real_profiles / "pytorch.seen").read_text())
    found = profile(real_profiles / "pytorch.json")

    assert found["ops"][0]["type"] == "DataLoader" and "Raise num_workers" in advice(found)["input_wait"]
    assert found["input_wait_ratio"] == pytest.approx(seen_ratio(seen["times"], found["steps"]), abs=0.1)
    assert found["scopes"][0]["scope"] == "head"
    steps = [profile(real_profiles / "pytorch.json", "--step", step) for step in range(1, 6)]
    for name in ("aten::mm", "aten::tanh"):
        assert sum(micros(each)[name] for each in steps) / 5 == pytest.approx(seen["micros"][name], rel=0.01, abs=2)
    assert next(op["bytes"] for op in found["ops"] if op["name"] == "aten::mm") == 500 * 500 * 4

    (packed := tmp_path / "packed.gz").write_bytes(gzip.compress((real_profiles / "pytorch.json").read_bytes()))
    assert profile(packed)["ops"] == found["ops"]
