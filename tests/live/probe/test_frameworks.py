"""The probes in real trainers. Starting a framework is slow, so each test plants several cases in one process."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.config_pb2 import RunMetadata
from tensorboard.compat.proto.graph_pb2 import GraphDef

from tests.probe.reading import assert_wait_is_as_seen, beats, events, plant, series


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """By kind, the folder and what the trainer saw. They import together, and then mostly sleep."""
    pythons = {
        "keras": sys.executable,
        "sessions": os.path.abspath(os.environ.get("TF1_PYTHON") or sys.executable),
        "torch": sys.executable,
    }
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in pythons}
    with ThreadPoolExecutor(len(pythons)) as pool:
        futures = {kind: pool.submit(plant, kind, folders[kind], python) for kind, python in pythons.items()}
    return lambda kind: (folders[kind], futures[kind].result())


def assert_waits(folder, seen, *ways):
    for way in ways:
        for load in ("fed", "starved"):
            assert_wait_is_as_seen(folder, seen, f"{way}_{load}")


def test_watch_measures_the_wait_for_a_data_loader(planted):
    folder, seen = planted("torch")

    assert_waits(folder, seen, "torch")
    assert not seen["warnings"]


def test_tensorboard_reads_all_that_a_probe_wrote(planted):
    folder, _ = planted("torch")
    (file,) = (folder / "torch_fed").iterdir()

    read = [event.SerializeToString() for event in LegacyEventFileLoader(str(file)).Load()]

    assert read == [event.SerializeToString() for event in events(file.parent)]


def test_the_wait_for_tf_data_is_measured_in_a_loop_and_in_fit(planted):
    folder, seen = planted("keras")

    assert_waits(folder, seen, "eager", "keras", "grouped", "weighted")

    unwrapped = beats(folder / "unwrapped")
    assert unwrapped[-1].step == 110
    assert {tag for beat in unwrapped for tag in beat.values} == {"steps_per_second", "phase/evaluation"}
    assert [beat.step for beat in unwrapped if beat.values.get("phase/evaluation") == 0][:2] == [105, 110]

    assert seen["iterations"] == 125, "a plain watch() must not disturb fit"
    bad_logdir, plain_watch = seen["warnings"]
    assert "NoneType" in bad_logdir and "use KerasCallback" in plain_watch

    assert max(series(folder / "blocked", "input_wait_seconds")) > 0.5
    assert series(folder / "blocked", "phase/evaluation")[-1] == 0, "an interrupted fit must end its phase"


@pytest.mark.tf1
def test_the_session_hook_measures_the_wait_and_names_the_empty_queue(planted):
    folder, seen = planted("sessions")

    assert_waits(folder, seen, "queues", "iterator")
    assert max(series(folder / "queues_fed", "queue/batch/fifo_queue/queue_fill")) >= 0.75
    assert min(series(folder / "queues_starved", "queue/batch/fifo_queue/queue_fill")) == 0
    assert {tag: value for beat in beats(folder / "kinds") for tag, value in beat.values.items() if "fill" in tag} == {
        "queue/old/queue_fill": 0.25,
        "queue/padding/queue_fill": 0,
        "queue/priority/queue_fill": 0,
    }

    assert beats(folder / "turns")[-1].step == 340
    assert series(folder / "turns", "input_wait_ratio")[-1] > 0.5

    logged = events(folder / "queues_fed")
    (graph,) = [GraphDef.FromString(each.graph_def) for each in logged if each.graph_def]
    (trace,) = [each.tagged_run_metadata for each in logged if each.HasField("tagged_run_metadata")]
    devices = RunMetadata.FromString(trace.run_metadata).step_stats.dev_stats
    assert "batch" in {node.name for node in graph.node}
    assert trace.tag == "step_21"
    assert "batch" in {node.node_name.split(":")[0] for device in devices for node in device.node_stats}

    troubles = {"never_started": "never started", "died": "all ended", "ran_out": "all ended", "slow": None}
    hangs = [each for each in seen["warnings"] if "empty queue" in each]
    assert len(seen["warnings"]) - len(hangs) == 3, "one for each bad argument"
    for (case, trouble), warning in zip(troubles.items(), hangs, strict=True):
        *waited, ended = series(folder / case, "empty_queue/records")
        assert waited == sorted(waited) and waited[0] >= 0.5 and ended == 0
        assert not series(folder / case, "empty_queue/batch/fifo_queue")
        assert series(folder / case, "stopped_runner/records") == ([1] * len(waited) + [0] if trouble else [])
        assert min(series(folder / case, "queue/records/queue_fill")) == 0
        assert "'records'" in warning and (trouble in warning if trouble else "runner" not in warning)

    if (folder / "estimator").exists():  # TensorFlow 2.16 dropped it
        assert beats(folder / "estimator")[-1].step == 10
