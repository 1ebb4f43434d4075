"""`inspect` on made-up logs in the shapes of real trainers', each with a trap for a reader."""

import json
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.commands import tfwatchd

LOGS = Path(__file__).parent.parent / "samples/logs"


def run_of(path):
    status, out, errors = tfwatchd("inspect", path, "--json")
    assert (status, errors) == (0, "")
    (run,) = json.loads(out)["runs"]
    return run


def loss_of(run):
    return run["scalars"][run["loss_tag"]]["last"] if run["loss_tag"] else None


ANSWERS = [
    ("second-run-ignored.log", 100, 800, 1.6, 2),
    ("second-run-added-up.log", 1, 6, 1.4, 2),
    ("second-model-boosting.log", 1, 30, 2, 2),
    ("global-counter-multiplied.log", 10, 1200, 0.8, 2),
    ("two-epoch-numberings.log", 10, 1200, None, 1),
    ("bar-labelled-late.log", 0, 72, 0.04, 1),
    ("stray-loss-summary.log", 10, 200, 1, 1),
    ("stray-loss-time-cost.log", 25, 1000, None, 1),
    ("stray-loss-settings.log", 1, 30, None, 1),
    ("keras-evaluate-bar.log", 40, 400, 0.6, 1),
    ("fractional-update.log", 250, 5000, 4, 1),
    ("batch-id.log", 0, 5 * 601 + 600, 0.54, 1),
    ("missed-darknet.log", 1, 30, 3.1, 1),
    ("missed-number-first.txt", 0, 29, 6.1, 1),
    ("missed-ray-tune.log", 4000, 60000, None, 1),
    ("missed-unnamed-epoch.log", 0, 11, 0.45, 1),
    ("missed-no-counter.log", 1, 60, 1.8, 1),
    ("missed-one-line.log", 300, 300, 2.4, 1),
    ("nan-from-the-start.log", 1, 6, "NaN", 1),
    ("utf-16.log", 1, 20, 1.8, 1),
]


@pytest.mark.parametrize(("name", "first_step", "last_step", "loss", "runs"), ANSWERS)
def test_the_steps_the_loss_and_the_runs(name, first_step, last_step, loss, runs):
    run = run_of(LOGS / name)
    assert (run["first_step"], run["last_step"], loss_of(run)) == (first_step, last_step, loss)
    assert (run["separate_runs"], run["last_run"]["last_step"]) == (runs, last_step)
    assert not run["lost_seconds"]


SAVED = {
    "Windows line endings": lambda text: text.replace("\n", "\r\n"),
    "upper case": str.upper,
    "empty lines": lambda text: text.replace("\n", "\n\n"),
    "a title": lambda text: f"\ufeffRun 7 of 12, with 3 seeds\n\n{text}",
    "no last line break": str.rstrip,
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("name", "last_step", "loss"), [(name, last, loss) for name, _, last, loss, _ in ANSWERS[:-1]])
def test_a_log_saved_in_another_way_reads_the_same(tmp_path, saved, name, last_step, loss):
    (tmp_path / name).write_bytes(SAVED[saved]((LOGS / name).read_bytes().decode()).encode())
    run = run_of(tmp_path / name)
    assert (run["last_step"], loss_of(run)) == (last_step, loss)


@pytest.mark.parametrize("name", ["evaluation", "server", "plain-bar"])
def test_a_log_with_no_training_has_no_step(name):
    status, _, errors = tfwatchd("inspect", LOGS / f"not-training-{name}.log")
    assert (status, "shows no training step or loss" in errors) == (1, True)


def test_a_bare_bar_in_a_log_that_speaks_of_training_is_called_a_guess(tmp_path):
    (path := tmp_path / "job.err").write_bytes(
        b"Running training\n" + (LOGS / "not-training-plain-bar.log").read_bytes()
    )
    assert (run_of(path)["last_step"], run_of(path)["step_is_guess"]) == (40, True)
    assert "Its steps are a guess" in tfwatchd("inspect", path)[1]


def test_a_logs_own_dates_are_kept():
    run = run_of(LOGS / "dates-dropped.log")
    (gap,) = run["gaps"]
    assert (run["clock"], gap["step"], gap["seconds"]) == ("log", 600, 2 * 86400 + 60)
    assert datetime.fromtimestamp(run["last_time"]) == datetime(2031, 5, 8, 9, 11)


@pytest.mark.parametrize(("name", "rate"), [("global-counter-multiplied.log", 1), ("missed-no-counter.log", 0.5)])
def test_the_usual_rate(name, rate):
    assert run_of(LOGS / name)["usual_steps_per_second"] == pytest.approx(rate)


def test_a_count_that_is_added_up_also_shows_as_it_was_printed():
    assert "The last was step 600 of epoch 5." in tfwatchd("inspect", LOGS / "batch-id.log")[1]


def test_a_loss_that_is_nan_from_the_first_line():
    assert run_of(LOGS / "nan-from-the-start.log")["first_not_finite"]["step"] == 1


def test_a_loss_that_exploded_and_stayed_is_told_unless_it_is_a_gans(tmp_path):
    lines = "".join(f"step {step} loss {0.6 if step <= 300 else 2.4e7}\n" for step in range(1, 600))
    (path := tmp_path / "train.log").write_text(lines)
    assert run_of(path)["diverged"] == {"tag": "loss", "step": 301, "best": 0.6, "level": 2.4e7}
    assert "seems to have diverged near step 301: loss rose from 0.6 to 2.4e+07" in tfwatchd("inspect", path)[1]
    path.write_text(lines.replace("loss", "g_loss"))
    assert (run_of(path)["loss_tag"], run_of(path)["diverged"]) == ("loss", None)


def test_lines_with_the_same_number_of_words_are_no_table(tmp_path):
    lines = (f"epoch {n // 3}, last step {n}, loss 0.5\nepoch {n // 3}, top 1 acc 0.25\n" for n in range(30))
    (path := tmp_path / "train.log").write_text("".join(lines))
    assert (run_of(path)["format"], run_of(path)["last_step"]) == ("console", 29)


def bar(number, total, clock, label=""):
    return f"{label} 50%|#####     | {number}/{total} [{clock}<00:00, 2.00it/s]\n"


@pytest.mark.parametrize(
    ("text", "last_step", "loss"),
    [
        pytest.param(
            "".join(f"{{'loss': {9 - n}.5, 'epoch': {n}.25}}\n" for n in range(6))
            + bar(600, 600, "05:00")
            + bar(9, 9, "00:01"),
            600,
            4.5,
            id="only the last draw of each bar",
        ),
        pytest.param(
            "".join(bar(n, 5, "00:01", "Epoch 1:") for n in range(6)) + "Epoch 1: 7it [00:02, 2.00it/s]\n",
            7,
            None,
            id="a bar that passes its total",
        ),
        pytest.param(
            "".join(f"Loss after {n} epochs: 0.{9 - n}\n" for n in range(1, 8)), 7, 0.2, id="a name that follows"
        ),
        pytest.param("".join(f"Fold {n}/9\nEpoch 30: loss 0.{n}\n" for n in range(1, 3)), 30, 0.2, id="folds"),
    ],
)
def test_other_ways_to_print_a_step(tmp_path, text, last_step, loss):
    (path := tmp_path / "output.log").write_text(text)
    assert (run_of(path)["last_step"], loss_of(run_of(path))) == (last_step, loss)


def test_a_table_that_only_times_its_steps_is_a_run():
    run = run_of(LOGS / "missed-timing-only.jsonl")
    assert (run["last_step"], run["usual_steps_per_second"]) == (19, pytest.approx(1 / 3, rel=0.03))


def test_an_evaluation_with_a_row_of_its_own_is_not_lost_time():
    run = run_of(LOGS / "evaluation-called-lost.jsonl")
    assert (run["evaluation_seconds"], run["lost_seconds"]) == (720, 0)


def test_a_resumed_bars_leap_to_its_checkpoint_is_not_its_usual_rate(tmp_path):
    draws = [bar(8000 + n, 9000, f"{1 + n}:00", "Training:") for n in range(50)]
    (path := tmp_path / "job.err").write_text("".join([bar(0, 9000, "00:00", "Training:"), *draws]))
    assert (run_of(path)["usual_steps_per_second"], run_of(path)["lost_seconds"]) == (pytest.approx(1 / 60), 0)
