"""`inspect`, on logs whose story is known."""

import contextlib
import json
import math
import os
import tracemalloc

import pytest

from tests.support.commands import tfwatchd
from tests.support.messages import Event
from tests.support.records import append, record, scalars
from tfwatchd.cli.main import main
from tfwatchd.core.incidents import Alert, Finding, Incident
from tfwatchd.store import codec, database

START, QUEUE = 1.8e9, "batch/fraction_of_32_full"


class Log:
    def __init__(self, folder, time=START, step=0):
        self.folder, self.time, self.step, self.name = folder, time, step, f"events.out.tfevents.{time:.0f}.host"

    def trains(self, seconds, rate=10, every=10, **values):
        records = []
        for _ in range(round(seconds * rate / every)):
            self.time, self.step = self.time + every / rate, self.step + every
            records.append(scalars(self.step, self.time, **{"loss": 1 / self.step, **values}))
        self.path = append(self.folder, *records, name=self.name)
        return self

    def pauses(self, seconds):
        self.time += seconds
        return self


@pytest.fixture
def inspect(capsys):
    def run(*arguments, status=0):
        assert main(["inspect", *map(str, arguments)]) == status
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


def bad_night(folder):
    full, drained = {QUEUE: 1}, {QUEUE: 0}
    log = Log(folder).trains(3600, **full).pauses(900).trains(1800, **full).trains(1200, rate=2, **drained)
    log.trains(1800, **full)
    (folder / "model-70000.pt").write_bytes(b"x")
    return Log(folder, log.time + 300, log.step - 4000).trains(1000, **full).trains(100, loss=math.nan, **full)


def test_a_bad_night_is_told_with_what_each_trouble_cost(tmp_path, inspect):
    bad_night(tmp_path)
    report = inspect(tmp_path, "--json")
    (run,) = report["runs"]
    ((gap,), (slow,), (restart,), (dip,)) = (run[name] for name in ("gaps", "slowdowns", "restarts", "queue_dips"))
    assert (run["first_step"], run["last_step"], run["usual_steps_per_second"]) == (10, 81400, pytest.approx(10))
    assert (gap["step"], gap["lost_seconds"]) == (36000, pytest.approx(900))
    assert (slow["steps_per_second"], slow["lost_seconds"]) == (
        pytest.approx(2, rel=0.05),
        pytest.approx(960, rel=0.03),
    )
    assert (restart["repeated_steps"], restart["lost_seconds"]) == (3990, pytest.approx(700))
    assert dip["seconds"] == pytest.approx(1200, abs=5)
    assert run["first_not_finite"] == {"tag": "loss", "time": START + 10601, "step": 80410, "value": "NaN"}
    assert (run["scalars"]["loss"], report["advice"]) == ({"count": 8540, "last": "NaN"}, [])
    text = inspect(tmp_path)
    for words in ("but loss ends as NaN", "1 gap, costing 15 min", "2.0 steps/s for 20 min", "model-70000.pt"):
        assert words in text


def test_a_steady_run_with_sparse_logs_and_two_step_axes_lost_nothing(tmp_path, inspect):
    log = Log(tmp_path / "train")
    for epoch in range(50):
        log.trains(1000, rate=1, every=100)
        append(log.folder, scalars(epoch, log.time, epoch_loss=1), name=log.name)
        append(tmp_path / "validation", scalars(epoch, log.time, epoch_loss=epoch))
    (run,) = inspect(tmp_path, "--json")["runs"]
    assert (run["run"], run["step_tag"], run["lost_seconds"], run["events"]) == (str(tmp_path), "train/loss", 0, 600)
    assert run["scalars"]["validation/epoch_loss"] == {"count": 50, "last": 49}


def test_slow_steps_in_a_sparse_log_are_one_slowdown_and_no_gaps(tmp_path, inspect):
    Log(tmp_path).trains(6000, rate=1, every=60).trains(6000, rate=0.1, every=60).trains(600, rate=1, every=60)
    (run,) = inspect(tmp_path, "--json")["runs"]
    assert (run["gaps"], [each["lost_seconds"] for each in run["slowdowns"]]) == ([], [pytest.approx(5400)])


def test_a_test_after_the_training_is_no_restart(tmp_path, inspect):
    append(tmp_path, scalars(0, Log(tmp_path).trains(600).time + 40, hp_metric=-1, test_loss=1), name="tfevents.2")
    (run,) = inspect(tmp_path, "--json")["runs"]
    assert (run["restarts"], run["step_tag"]) == ([], "loss")


def images(folder):
    picture = {"value": [{"tag": "input", "image": {"encoded_image_string": bytes(4 << 20)}}]}
    append(
        folder, *(record(Event(wall_time=START + n, step=n, summary=picture).SerializeToString()) for n in range(30))
    )


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda folder: [Log(folder, START + later).trains(600) for later in (0, 10)], "mixed_runs"),
        (lambda folder: [Log(folder, START + later).trains(600) for later in (0, 9000)], "mixed_runs"),
        (lambda folder: Log(folder).trains(20, rate=500, every=1), "frequent_summaries"),
        (
            lambda folder: Log(folder).trains(60, **{QUEUE: 0.2, "input_producer/fraction_of_32_full": 0}),
            "queue_never_full",
        ),
        (images, "large_summaries"),
    ],
)
def test_advice(tmp_path, inspect, write, name):
    write(tmp_path)
    assert [each["name"] for each in inspect(tmp_path, "--json")["advice"]] == [name]


def test_damage_costs_only_its_records_and_odd_times_cost_nothing(tmp_path, inspect):
    path = Log(tmp_path).trains(100).path
    append(tmp_path, scalars(2**62, 1e29, loss=1), scalars(-5, -1e29, loss=1), b"\x40\0\0", name=os.path.basename(path))
    with open(path, "r+b") as file:
        file.seek(1000)
        file.write(b"\xff\xff")
    (run,) = inspect(path, "--json")["runs"]
    assert (run["events"], run["damaged_records"], run["unfinished_bytes"]) == (101, 1, 3)
    assert "Damaged in 1 place" in inspect(path)


def test_a_wrong_path_gets_one_line(tmp_path, inspect):
    assert "there are no event files under" in inspect(tmp_path, status=1)
    assert "No such file" in inspect(tmp_path / "nowhere", status=2)
    (tmp_path / "notes.txt").write_text("not a log at all")
    assert "is not an event file" in inspect(tmp_path / "notes.txt", status=1)


def test_its_memory_does_not_grow_with_a_files_size(tmp_path, inspect):
    peaks = []
    for count in (10_000, 30_000):
        Log(tmp_path / str(count)).trains(count, **{QUEUE: 1})
        tracemalloc.start()
        inspect(tmp_path / str(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 20_000 < 24  # bytes a record: less than one float takes


@pytest.mark.parametrize("times", [(5e-324, 1e-323, 2e-323), (-1.7e308, 1.7e308, 1.79e308), (1.8e18, 1.9e18, 2e18)])
def test_times_that_no_clock_shows_give_no_infinite_figure(tmp_path, inspect, times):
    append(tmp_path, *(scalars(10**step, at, loss=1.0) for step, at in enumerate(times)))

    assert "events with" in inspect(tmp_path)
    assert "Inf" not in json.dumps(inspect(tmp_path, "--json")["runs"])


@pytest.mark.parametrize(("last_wait", "gaps"), [(600, [(1000, 600)]), (0, [])])
def test_a_probes_wait_that_never_ends_is_a_gap(tmp_path, inspect, last_wait, gaps):
    log, waits = Log(tmp_path).trains(100), [(300, 300), (600, last_wait)]
    beats = (scalars(log.step, log.time + at, **{"tfwatchd/input_wait_seconds": wait}) for at, wait in waits)
    append(tmp_path, *beats, name=log.name)

    (run,) = inspect(tmp_path, "--json")["runs"]

    assert [(gap["step"], gap["lost_seconds"]) for gap in run["gaps"]] == gaps


def test_a_run_that_starts_over_days_later_has_lost_nothing_and_has_its_own_pace(tmp_path, inspect):
    Log(tmp_path).trains(600, rate=50)
    Log(tmp_path, START + 5 * 86400).trains(601)
    (run,) = inspect(tmp_path, "--json")["runs"]

    assert (run["lost_seconds"], run["usual_steps_per_second"]) == (0, pytest.approx(10))
    assert "Holds 2 separate runs. The last one went from step 10 to 6,010 in 10 min.\n" in inspect(tmp_path)


def test_a_metric_that_is_nan_beside_a_finite_loss_does_not_lead(tmp_path, inspect):
    Log(tmp_path).trains(61, loss=2, total_loss=3, **{"IoU-yew": math.nan})
    text = inspect(tmp_path)

    assert "to 610 in 60 s.\n" in text and "total_loss ends as 3." in text and "IoU-yew was first NaN" in text


def test_a_loss_that_ends_as_nan_leads_though_another_was_nan_first(tmp_path, inspect):
    Log(tmp_path).trains(10, loss_mask=math.nan).trains(10, loss_mask=1, loss=math.nan)

    assert "but loss ends as NaN" in inspect(tmp_path)


@pytest.mark.parametrize(("seconds", "hang_seconds"), [(120, 0), (20, 0), (120, 300)])
def test_an_evaluation_that_the_log_times_is_not_lost(tmp_path, inspect, seconds, hang_seconds):
    log = Log(tmp_path)
    for _ in range(6):
        log.trains(5).pauses(seconds)
        append(tmp_path, scalars(log.step, log.time, **{"eval/runtime": seconds}), name=log.name)
    log.pauses(hang_seconds).trains(60)
    (run,) = inspect(tmp_path, "--json")["runs"]

    assert (run["evaluation_seconds"], run["lost_seconds"]) == (6 * seconds, pytest.approx(hang_seconds))


def test_an_evaluation_that_the_output_times_is_not_lost(tmp_path, inspect):
    lines = []
    for step in range(1, 201):
        at = step + 120 * (step > 100)
        lines.append(f"{step // 2}%|#| {step}/200 [{at // 60:02}:{at % 60:02}<00:10,  1.00it/s]")
        lines += ["{'loss': 0.5, 'epoch': 1.0}"] * (step % 10 == 0)
        lines += ["{'eval_loss': 0.6, 'eval_runtime': 120.0, 'epoch': 1.0}"] * (step == 100)
    (tmp_path / "slurm-1.out").write_text("\n".join(lines) + "\n")
    (run,) = inspect(tmp_path, "--json")["runs"]

    assert (run["evaluation_seconds"], run["lost_seconds"]) == (120, 0)


@pytest.mark.parametrize(
    ("alert", "after_seconds", "ending"),
    [
        (Alert.STALLED, 91, ", and then stalled."),
        (Alert.DIED, 62, ", and then died."),
        (Alert.STALLED, 30, ", with 1 incident."),
        (Alert.STALLED, -3600, "."),
    ],
)
def test_a_stored_incident_says_how_a_run_ended(tmp_path, inspect, alert, after_seconds, ending):
    folder = Log(tmp_path / "run").trains(61).folder
    with contextlib.closing(database.open_to_write(str(tmp_path))) as connection:
        for name in (folder, tmp_path / "another"):
            incident = Incident(
                name.name, Finding(alert, "job", "unknown", str(name), "", "", ""), "host", START + after_seconds
            )
            database.apply(connection, {("incidents", incident.id): (1, codec.encode(database.Record(incident)))})

    assert f"to 610 in 60 s{ending}\n" in inspect(folder, "--state-dir", tmp_path)


@pytest.mark.parametrize(
    ("cause", "labels", "is_certain", "after_seconds", "ending"),
    [
        ("oom_kill", (), True, 62, ("died", "host_oom")),
        ("crash", (("reason", "gpu_oom"),), True, 62, ("died", "gpu_oom")),
        ("crash", (), True, 62, ("died", "exception")),
        ("crash", (), False, 62, ("unknown", None)),
        ("crash", (), True, 30, ("unknown", None)),
    ],
)
def test_a_certain_death_after_the_last_step_is_the_ending(
    tmp_path, inspect, cause, labels, is_certain, after_seconds, ending
):
    folder = Log(tmp_path / "run").trains(61).folder
    finding = Finding(Alert.DIED, "job", cause, str(folder), "", "", "", labels, is_certain=is_certain)
    stored = database.Record(Incident("a", finding, "host", START + after_seconds))
    with contextlib.closing(database.open_to_write(str(tmp_path))) as connection:
        database.apply(connection, {("incidents", "a"): (1, codec.encode(stored))})

    (run,) = inspect(folder, "--state-dir", tmp_path, "--json")["runs"]
    assert (run["ending"]["how"], run["ending"]["reason"]) == ending


def test_a_damaged_state_does_not_cost_the_report(tmp_path, inspect, monkeypatch):
    Log(tmp_path).trains(10)
    (tmp_path / database.NAME).write_text("not a database" * 100)
    monkeypatch.setenv("TFWATCHD_STATE_DIR", str(tmp_path))

    assert "Not read: the stored incidents" in inspect(tmp_path)


@pytest.mark.parametrize("name", ["events.out.tfevents.1.host", "metrics.csv", "run-a1.wandb", "model.tflite"])
def test_a_git_lfs_pointer_is_named_as_one(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")
    asked = [("profile", tmp_path / name), ("inspect", tmp_path / name)]

    for command, path in asked if name == "model.tflite" else [*asked, ("inspect", tmp_path)]:
        status, _, errors = tfwatchd(command, path)
        assert status == 1 and "is only a Git LFS pointer; run git lfs pull" in errors


def test_keras_epochs_are_not_called_steps(tmp_path, inspect):
    append(tmp_path, *(scalars(epoch, START + 10 * epoch, epoch_loss=1) for epoch in range(9)))
    text = inspect(tmp_path)

    assert "Went from epoch 0 to 8 in 80 s." in text and "epochs/s" in text and "steps/s" not in text


def test_a_log_with_no_step_has_a_page(tmp_path):
    append(tmp_path, record(Event(wall_time=START, file_version="brain.Event:2").SerializeToString()))
    status, out, _ = tfwatchd("inspect", tmp_path, "--html", tmp_path / "report.html")
    assert (status, "Logged no step." in out) == (0, True)
    assert "Logged no step." in (tmp_path / "report.html").read_text()
