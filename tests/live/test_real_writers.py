"""The checks that make test runs on kept files, on what the installed frameworks write now."""

import json
import os
import shutil
import sys

import pytest
from tensorboard.compat.proto import config_pb2, event_pb2, graph_pb2

from tests.formats import test_tables, test_trainer_state, test_wandb
from tests.formats.tfevents import test_real_events
from tests.samples import files
from tests.support import messages
from tests.support.rig import get
from tests.traces import test_real_traces


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return files.write("logs", tmp_path_factory.mktemp("logs"))


def test_every_writers_log_is_read(logs, tmp_path):
    test_real_events.test_we_read_what_tensorflow_reads_from_each_writer(logs)
    test_tables.test_what_lightning_and_keras_really_write_is_read(logs, tmp_path)
    test_trainer_state.test_a_real_trainer_shows_its_nan_in_the_gradient_norm_and_hides_it_in_the_loss(logs)
    test_wandb.test_a_real_offline_run_gives_its_history_and_exit_and_no_secret(logs)


@pytest.mark.tf1
def test_the_traces_of_sessions_show_their_planted_faults(tmp_path):
    sessions = files.write("sessions", tmp_path / "sessions", os.environ.get("TF1_PYTHON") or sys.executable)

    test_real_traces.test_planted_faults_in_sessions_come_first_with_tensorflows_own_times(sessions, tmp_path)


def test_the_profiles_of_tensorflow_2_and_pytorch_show_their_planted_faults(tmp_path):
    profiles = files.write("profiles", tmp_path / "profiles")

    test_real_traces.test_planted_faults_in_tensorflow_2_come_first(profiles, tmp_path)
    test_real_traces.test_pytorchs_own_times_and_its_loaders_wait_are_found(profiles, tmp_path)


def test_the_finished_runs_of_each_writer_raise_nothing(logs, rig):
    shutil.copytree(logs / "events", rig.logs, dirs_exist_ok=True)
    events = sum(read["events"] for read in json.loads((logs / "events.json").read_text()).values())

    rig.start_daemon()

    rig.wait(lambda: rig.metric("tfwatchd_events_read_total") == events)
    rig.watch(8)
    assert [rig.run(name)["step"] for name in ("tf2", "keras", "pytorch_lightning/lightning_logs/version_0")] == [
        5,
        12,
        7,
    ]
    assert {"train/epoch_loss", "validation/epoch_loss"} <= rig.run("keras")["scalars"].keys()
    assert {run["state"] for run in rig.status()["runs"]} == {"ended"}
    assert rig.receiver.story == []
    assert b"tfwatchd_damaged_records_total 0.0" in get(f"{rig.url}/metrics")


def on_the_wire(field):
    kind = field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.type
    return field.number, kind, field.is_repeated, field.is_packed, field.has_presence


def assert_same_fields(ours, theirs):
    for field in ours.fields:
        real = theirs.fields_by_name[field.name]
        if theirs.GetOptions().map_entry:
            assert (field.number, field.type) == (real.number, real.type)
        else:
            assert on_the_wire(field) == on_the_wire(real), real.full_name
        if field.message_type:
            assert_same_fields(field.message_type, real.message_type)


@pytest.mark.parametrize("real", [event_pb2.Event, graph_pb2.GraphDef, config_pb2.RunMetadata])
def test_the_messages_that_tests_write_by_hand_are_tensorboards(real):
    assert_same_fields(getattr(messages, real.__name__).DESCRIPTOR, real.DESCRIPTOR)
