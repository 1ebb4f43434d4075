"""`inspect`, on tables, W&B's files and saved output whose story is known."""

import json
import math
import os
from functools import cache

import pytest
from tqdm import tqdm

from tests.formats.test_wandb import Record, history, run_file
from tests.support.commands import tfwatchd
from tests.support.records import append, scalars

START, END = 1.8e9, 1.8e9 + 5000
STEPS, RATE, GAP_STEP, GAP_SECONDS, NAN_STEP = 3000, 4, 1000, 600, 2500
SECRET = "hunter2"


def night(every=10):
    """Step, seconds and loss."""
    for step in range(every, STEPS + 1, every):
        yield step, step / RATE + GAP_SECONDS * (step > GAP_STEP), 1 / step if step < NAN_STEP else math.nan


def bar(step, total, seconds, label=""):
    return "\r" + tqdm.format_meter(step, total, seconds + 1e-3, prefix=label, ncols=80)


@cache
def output(bars=True, dicts=True):
    """As Hugging Face's Trainer prints it, after a longer bar with no label."""
    text = [f"token={SECRET}\n", *(bar(done, 9000, done / 4) * bars for done in range(0, 9001, 4)), "\n"]
    for step, seconds, loss in night(every=1):
        text.append(bar(step, STEPS, seconds) * bars)
        text.append(f"\n{{'loss': {loss}, 'grad_norm': 1.5, 'epoch': 0.5}}\n" * (dicts and step % 100 == 0))
    return "".join(text)


def printed():
    return "".join(f"{SECRET} step {step} | loss {loss:.4f}\n" for step, _, loss in night())


def stamped():
    lines = ((divmod(int(seconds) + 86000, 60), step, loss) for step, seconds, loss in night())
    return "".join(f"{m // 60 % 24:02}:{m % 60:02}:{s:02} step {step} loss {loss}\n" for (m, s), step, loss in lines)


def docker():
    return "".join(
        json.dumps({"log": line, "stream": "stdout"}, separators=",:") + "\n" for line in stamped().splitlines(True)
    )


def csv():
    return "epoch,step,train_loss\r\n" + "".join(f"0,{step},{loss}\r\n" for step, _, loss in night())


def dated_lines():
    return "".join(
        json.dumps({"step": step, "loss": loss, "timestamp": START + at}) + "\n" for step, at, loss in night()
    )


def elapsed_lines():
    rows = (
        {"current_steps": step, "loss": loss, "elapsed_time": f"0:{at // 60:02.0f}:{at % 60 // 1:02.0f}"}
        for step, at, loss in night()
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def state(last_step=STEPS):
    rows = [{"loss": loss, "step": step} for step, _, loss in night() if step <= last_step]
    return json.dumps({"global_step": last_step, "log_history": rows}, indent=2)


def wandb():
    rows = (history(_timestamp=START + at, _step=step, loss=loss) for step, at, loss in night())
    return run_file(*rows, Record(exit={"code": 3}).SerializeToString())


def events():
    return b"".join(scalars(step, START + at, loss=loss) for step, at, loss in night())


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = content() if callable(content) else content
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        os.utime(path, (END, END))
    return folder


def runs(path):
    status, out, errors = tfwatchd("inspect", path, "--json")
    assert (status, errors, SECRET in out) == (0, "", False)
    assert json.loads(out)["problems"] == []
    return json.loads(out)["runs"]


TIMED = [
    ("slurm-123.out", output, "console", "modified"),
    ("train.log", stamped, "console", "modified"),
    ("abc-json.log", docker, "container", "modified"),
    ("history.jsonl", dated_lines, "table", "log"),
    ("trainer_log.jsonl", elapsed_lines, "table", "modified"),
    ("run-abc.wandb", wandb, "wandb", "log"),
]
UNTIMED = [
    ("nohup.out", printed, "console", None),
    ("metrics.csv", csv, "table", None),
    ("training.log", csv, "table", None),
    ("checkpoint-3000/trainer_state.json", state, "trainer_state", None),
]


@pytest.mark.parametrize(("name", "content", "kind", "clock"), TIMED + UNTIMED)
def test_each_format_tells_the_same_night_in_a_folder_and_under_any_name(tmp_path, name, content, kind, clock):
    write(tmp_path, {f"folder/{name}": content, "renamed": content})

    for (run,) in (runs(tmp_path / "folder"), runs(tmp_path / "renamed")):
        assert (run["format"], run["clock"], run["last_step"]) == (kind, clock, STEPS)
        assert (run["first_not_finite"]["step"], len(run["series"]["loss"]) > 20) == (NAN_STEP, True)
        assert not [tag for tag in run["scalars"] if tag.startswith(" ")]
        if clock:
            (gap,) = run["gaps"]
            assert run["usual_steps_per_second"] == pytest.approx(RATE, rel=0.03)
            assert (gap["step"], run["lost_seconds"]) == (GAP_STEP, pytest.approx(GAP_SECONDS, abs=2))
            assert run["last_time"] == (END if clock == "modified" else START + STEPS / RATE + GAP_SECONDS)
            assert run["last_time"] - gap["time"] == pytest.approx(GAP_SECONDS + (STEPS - GAP_STEP) / RATE, abs=2)
            assert (run["restarts"], run["slowdowns"]) == ([], [])
        else:
            unknown = ("first_time", "last_time", "usual_steps_per_second", "lost_seconds", "gaps", "slowdowns")
            assert {run["first_not_finite"]["time"], *(run[each] for each in unknown)} == {None}
            assert run["series"]["loss"][-1][0] == NAN_STEP - 10
    text = tfwatchd("inspect", tmp_path / "folder")[1]
    assert ("counted back" in text, "has no times" in text) == (clock == "modified", clock is None)


@pytest.mark.parametrize(
    ("files", "name", "kind"),
    [
        ({"a/events.out.tfevents.1": events, "a/metrics.csv": csv, "slurm-1.out": printed}, "a", "events"),
        ({"runs/b/events.out.tfevents.1": events, "checkpoint-3000/trainer_state.json": state}, "runs/b", "events"),
        ({"wandb/run-1/run-a.wandb": wandb, "wandb/run-1/files/output.log": output}, "wandb/run-1", "wandb"),
        ({"a/trainer_log.jsonl": elapsed_lines, "a/trainer_state.json": state}, "a", "table"),
        ({f"a/checkpoint-{n}/trainer_state.json": state(n) for n in (500, 3000, 900)}, "a", "trainer_state"),
        ({"a/checkpoint-2500/trainer_state.json": state(2500), "job.log": output}, "a", "console"),
        ({"a/metrics.csv": csv, "slurm-1.out": "".join(bar(n, 99, n) for n in range(100))}, "a", "table"),
        (
            {"a/stdout.log": output(bars=False), "a/stderr.log": "".join(bar(n, STEPS, at) for n, at, _ in night())},
            "a",
            "console",
        ),
        ({"a/events.out.tfevents.1": scalars(9000, START, **{"GPU_0/load": 1}), "a/metrics.csv": csv}, "a", "table"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_run_with_several_logs_shows_once_by_the_best(tmp_path, files, name, kind):
    (run,) = runs(write(tmp_path, files))

    assert (run["run"], run["format"], run["last_step"]) == (str(tmp_path / name), kind, STEPS)
    assert run["first_not_finite"]["value"] == run["scalars"][run["loss_tag"]]["last"] == "NaN"


def test_a_tables_loss_is_drawn_at_the_times_of_a_bar(tmp_path):
    bars = "".join(bar(step, STEPS, seconds) for step, seconds, _ in night())
    (run,) = runs(write(tmp_path, {"metrics.csv": csv, "nohup.out": bars}))

    at, _ = next(point for point in run["series"]["loss"] if point[1] == 1 / 2000)
    assert (run["first_not_finite"]["step"], at) == (NAN_STEP, pytest.approx(END - (STEPS - 2000) / RATE, abs=1))


def test_each_jobs_output_is_a_run_and_data_sets_are_passed_over(tmp_path):
    data = {"results.csv": "name,age\nx,3\n", "data/train.jsonl": '{"text": "step 1"}\n', "notes.txt": "Step 1: go\n"}
    write(tmp_path, {"slurm-1.out": printed, "slurm-2.out": stamped, "slurm-3.out": "no such file\n", **data})

    assert [os.path.basename(run["run"]) for run in runs(tmp_path)] == ["slurm-1.out", "slurm-2.out"]


def test_output_belongs_to_the_run_that_ended_with_it(tmp_path):
    write(tmp_path, {"a/metrics.csv": csv, "b/metrics.csv": csv, "slurm-1.out": stamped})
    os.utime(tmp_path / "a/metrics.csv", (START, START))

    assert [(run["run"][-2:], run["format"]) for run in runs(tmp_path)] == [("/a", "table"), ("/b", "console")]


def test_no_file_beside_event_files_is_tried_on_a_guess(tmp_path):
    write(tmp_path, {"a/events.out.tfevents.1": events, "data/steps.csv": csv, "data/book.txt": printed})

    assert [run["format"] for run in runs(tmp_path)] == ["events"]


def test_a_monitors_tag_is_never_the_step(tmp_path):
    append(tmp_path, *(scalars(tick, START + tick, **{"GPU_0/load": 1}) for tick in range(1, 900)))
    assert runs(tmp_path)[0]["last_step"] is None

    append(tmp_path, *(scalars(step, START + step, reward=1) for step in range(10, 60, 10)))
    (run,) = runs(tmp_path)
    assert (run["step_tag"], run["last_step"]) == ("reward", 50)


def test_losses_with_no_step_are_told_with_none(tmp_path):
    (run,) = runs(path := write(tmp_path, {"out": output(bars=False)}) / "out")

    assert (run["last_step"], run["first_not_finite"]["step"], run["scalars"]["loss"]["count"]) == (None, None, 30)
    assert "Logged no step, but loss ends as NaN." in tfwatchd("inspect", path)[1]


def test_a_failed_wandb_run_says_so(tmp_path):
    rows = (history(_timestamp=START + step, _step=step, loss=1) for step in range(9))
    write(tmp_path, {"run-a.wandb": run_file(*rows, Record(exit={"code": 3}).SerializeToString())})

    assert "and then exited with status 3." in tfwatchd("inspect", tmp_path)[1]


def test_a_table_that_is_no_log_is_refused_with_the_cause(tmp_path):
    write(tmp_path, {"people.csv": "name,age\nx,3\n"})

    for path in (tmp_path, tmp_path / "people.csv"):
        status, _, errors = tfwatchd("inspect", path)
        assert (status, "people.csv is not a training log: it has no column named step" in errors) == (1, True)


def test_the_page_overwrites_no_log_under_any_name(tmp_path):
    write(tmp_path, {"logs/job.txt": printed})
    os.link(tmp_path / "logs/job.txt", tmp_path / "report.html")

    status, _, errors = tfwatchd("inspect", tmp_path / "logs", "--html", tmp_path / "report.html")

    assert (status, "would overwrite the log" in errors, (tmp_path / "report.html").read_text()) == (2, True, printed())


@pytest.mark.parametrize(
    ("code", "ending"),
    [(0, ("finished", None)), (3, ("died", "exception")), (255, ("stopped", "interrupted")), (None, ("unknown", None))],
)
def test_wandbs_exit_code_is_the_ending(tmp_path, code, ending):
    rows = [history(_timestamp=START + step, _step=step, loss=1) for step in range(9)]
    if code is not None:
        rows.append(Record(exit={"code": code}).SerializeToString())
    (run,) = runs(write(tmp_path, {"run-a.wandb": run_file(*rows)}))

    assert (run["ending"]["how"], run["ending"]["reason"]) == ending


@pytest.mark.parametrize("date", ["2031-05-06T", "2031/05/06 "])
def test_a_tables_dates_with_no_zone_are_shown_as_written(tmp_path, date):
    rows = "".join(f"{step},0.5,{date}09:0{step}:00\n" for step in range(1, 6))
    _, out, _ = tfwatchd("inspect", write(tmp_path, {"metrics.csv": f"step,loss,timestamp\n{rows}"}))

    assert "The log's times have no time zone" in out
    assert "until 2031-05-06 09:05:00." in out


@pytest.mark.parametrize(
    "text",
    [
        'step,loss\n500,0.5\n"1,000",0.25\n',
        "step;loss\n500;0,5\n1\u00a0000;0,25\n",
        "step\tloss\n500\t0.5\n1 000\t0.25\n",
    ],
)
def test_steps_that_a_spreadsheet_has_grouped(tmp_path, text):
    (run,) = runs(write(tmp_path, {"metrics.csv": text}))

    assert (run["last_step"], run["scalars"]["loss"]["last"], run["damaged_records"]) == (1000, 0.25, 0)


@pytest.mark.parametrize(("total", "how"), [(STEPS, "finished"), (2 * STEPS, "unknown")])
def test_a_trainers_state_tells_its_total(tmp_path, total, how):
    text = json.dumps(json.loads(state()) | {"max_steps": total, "num_train_epochs": 1}, indent=2)
    (run,) = runs(write(tmp_path, {"trainer_state.json": text}))

    assert (run["total_steps"], run["ending"]["how"]) == (total, how)
