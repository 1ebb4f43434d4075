import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.readers import read
from tfwatchd.formats import tables
from tfwatchd.formats.format import Options
from tfwatchd.formats.known import format_of
from tfwatchd.formats.tags import meaning_of
from tfwatchd.formats.tail import Tail

CLEAN = "step,loss,note\n10,0.5,a\n20,0.25,b\n"


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def polled(tail):
    return {series.tag: series.points[-1][1:] for series in tail.poll()}


def test_what_lightning_and_keras_really_write_is_read(real_logs, tmp_path):
    folder = real_logs / "tables"
    path = tmp_path / "metrics.csv"
    path.write_bytes((folder / "before.csv").read_bytes())
    tail = Tail(str(path), "", Options(), tables)
    assert polled(tail) == {"train_loss": (49, 0.5)}
    path.write_bytes((folder / "metrics.csv").read_bytes())
    assert repr(polled(tail)) == repr({"train_loss": (99, math.nan), "accuracy": (49, 0.75)})
    for at in range(4):
        found = read(tables, data := (folder / f"{at}.log").read_bytes())
        assert tables.looks_like(data)
        assert (found.tags, [step for _, step, _ in found.points("loss")]) == ({"loss"}, [0, 1, 2])


def test_a_new_header_is_noticed_although_the_last_bytes_are_the_same(tmp_path):
    path, rows = tmp_path / "metrics.csv", "".join(f"{step},1,2\n" for step in range(9000))
    path.write_text(f"step,loss,acc\n{rows}")
    tail = Tail(str(path), "", Options(), tables)
    assert polled(tail) == {"loss": (8999, 1), "acc": (8999, 2)}

    path.write_text(f"step,acc,loss\n{rows}9000,3,4\n")

    assert polled(tail) == {"acc": (9000, 3), "loss": (9000, 4)}


def test_a_file_that_gains_its_first_loss_late_becomes_a_run(tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_text("step,x\n" + "1,1\n" * 9000)
    tail = Tail(str(path), "", Options(), tables)
    assert (polled(tail), bool(tail.reader.problem)) == ({}, True)

    path.write_text("loss,step,x\n" + ",1,1\n" * 9000 + "5,2,\n")

    assert (polled(tail)["loss"], tail.reader.problem) == ((2, 5), "")


def test_the_time_of_ultralytics_is_the_time_since_its_start():
    found = read(tables, "   epoch,    time,  train/box_loss,  lr/pg0\n       1,    61.5,     1.25,  0.01\n")

    assert (found.tags, found.points("train/box_loss")) == ({"train/box_loss", "lr/pg0"}, [(61.5, 1, 1.25)])
    assert not found.batches[0].dated


def test_timm_may_write_its_header_again():
    found = read(tables, "epoch,train_loss,eval_top1\n0,6.5,1\nepoch,lr,train_loss,eval_top1\n1,0.1,5.5,2\n")

    assert (found.values("train_loss"), found.damaged) == ("0:6.5 1:5.5", 0)


def test_the_validation_rows_of_mmengine_are_evaluation():
    train = {"base_lr": 0.1, "lr": 0.1, "data_time": 0.01, "loss": 2, "time": 0.5, "epoch": 1, "iter": 50, "step": 50}
    found = read(tables, lines(train, {"coco/bbox_mAP": 0.25, "data_time": 0.02, "time": 0.125, "step": 1}))

    assert (found.values("time"), found.values("val/time")) == ("50:0.5", "1:0.125")
    assert meaning_of("val/coco/bbox_mAP").evaluation and "val/coco/bbox_mAP" in found.tags


def test_llama_factory_gives_its_elapsed_time_and_a_last_row_with_no_metric():
    common = {"total_steps": 30, "epoch": 0.5, "percentage": 33.3, "remaining_time": "0:00:09"}
    first = {"current_steps": 10, "loss": 1.5, "elapsed_time": "0:01:05", **common}
    found = read(tables, lines(first, {"current_steps": 30, "elapsed_time": "1 day, 0:00:01", **common}))

    assert (found.tags, found.points("loss"), found.others) == ({"loss"}, [(65, 10, 1.5)], [(86401, 30)])


def test_torchtitan_gives_dated_steps_and_no_metric():
    common = {"pid": 7, "seq_id": 1, "time": 1800000000, "time_us": 1800000000500000, "value": 12.5}
    found = read(tables, lines({"log_type_name": "init", **common}, {"log_type_name": "step_end", "step": 5, **common}))

    assert (found.tags, found.others, found.reader.problem, found.damaged) == (set(), [(1800000000.5, 5)], "", 0)


def test_verl_keeps_its_metrics_under_data():
    found = read(tables, lines({"step": 3, "data": {"critic/rewards/mean": 0.5, "timing": {"gen": 2}}}))

    assert (found.values("critic/rewards/mean"), found.values("timing/gen")) == ("3:0.5", "3:2")


def test_values_that_are_not_finite_are_read_in_each_spelling():
    found = read(tables, lines(*({"iter": 1, "loss": each} for each in (math.nan, math.inf, "nan", "-inf", None))))

    assert found.values("loss") == "1:nan 1:inf 1:nan 1:-inf"


@pytest.mark.parametrize(
    ("cell", "wall_time"),
    [
        *[(each, 1.8e9) for each in ("1800000000", "1.8e12", "1.8e15", "2027-01-15T09:00:00+01:00")],
        *[(each, None) for each in ("2027-01-15T09:00:00", "12.5", "nan", "")],
    ],
)
def test_only_a_time_that_is_absolute_dates_a_row(cell, wall_time):
    (batch,) = read(tables, f"step,loss,timestamp\n1,2,{cell}\n").batches

    assert (batch.dated, batch.last_wall_time, set(batch.scalars)) == (bool(wall_time), wall_time, {"loss"})


def test_a_step_that_begins_anew_with_each_epoch_counts_on_and_validation_is_apart():
    found = read(tables, "epoch,iter,phase,loss\n0,10,train,4\n0,20,train,3\n0,5,val,9\n1,10,train,2\n")

    assert (found.values("loss"), found.values("val/loss")) == ("10:4 20:3 30:2", "5:9")


def test_a_tag_never_mixes_steps_with_epochs():
    found = read(tables, lines({"step": 500, "loss": 2}, {"epoch": 1, "loss": 1, "val_loss": 3}))

    assert (found.values("loss"), found.values("val_loss")) == ("500:2 500:1", "1:3")


@pytest.mark.parametrize(
    "data",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("step", "Global Step"),
        CLEAN.replace("\n", "\n,,\n\n"),
        "The loss at each step\n\n" + CLEAN,
        '"step", "loss", "note"\n"10.0", "0.5", "a, b"\n"20.0", "0.25"\n',
        lines({"config": {"lr": 1}}, {"Step": "10", "loss": 0.5}, {"Step": 20, "loss": "0.25"}),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data):
    found = read(tables, data)

    assert (found.everything, found.reader.problem) == (read(tables, CLEAN).everything, "")
    assert found.values("loss") == "10:0.5 20:0.25"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("step,type,amount,isFraud\n1,PAYMENT,9839.64,0\n", "no column for a loss"),
        ("name,loss\na,1\n", "no column named step"),
        (lines({"step": 1, "input": "2+2", "output": "4", "reward": 1.0, "acc": 1}), "rows are samples"),
        ("epoch,label,prediction,loss\n1,0,1,0.5\n", "rows are samples"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (json.dumps([{"step": 1, "loss": 1}], indent=2), "one JSON document"),
        ("{'step': 1, 'loss': 1}\n", "not whole JSON objects"),
        ("step,loss\n1.5k,2\n", "not whole numbers"),
        ("step,loss\n1,tensor(0.5)\n", "not plain numbers"),
        ("step,loss\n1,0,5\n", "more cells than its header"),
        pytest.param("x" * (1 << 20), "no whole row", id="endless"),
    ],
)
def test_a_file_that_is_no_run_gives_nothing_but_the_cause(data, cause):
    found = read(tables, data)

    assert (found.tags, found.others) == (set(), [])
    assert cause in found.reader.problem


def test_a_data_set_is_not_read_past_its_first_rows():
    found = read(tables, "step,amount\n" + "1,2\n" * tables.HEAD_LINES + CLEAN)

    assert (found.tags, found.reader.at_end) == (set(), True)


def test_a_flood_is_read_only_at_its_end(tmp_path):
    path, options = tmp_path / "metrics.csv", Options()
    path.write_text(CLEAN)
    tail = Tail(str(path), "", options, tables)
    tail.poll()

    path.write_text(CLEAN + "30,0.125,text\n" * 500_000 + "40,9,c\n")

    assert polled(tail) == {"loss": (40, 9)}
    assert options.counts["events"] < 500


def test_a_wide_header_that_is_half_written_at_first_sight_is_not_lost():
    data = "step," + "".join(f"norm_{at}," for at in range(4000)) + "loss\n7" + "," * 4001 + "3\n"

    assert read(tables, data, attach_at=30_000).values("loss") == "7:3"


@pytest.mark.parametrize(
    "data", ["step,loss,key\n1,2,hunter2\n2,hunter2,\n", lines({"step": 1, "loss": 2, "config": {"hunter2": 1}})]
)
def test_no_text_of_a_cell_leaves_the_reader(data):
    found = read(tables, data)

    assert found.values("loss") == "1:2"
    assert "hunter2" not in repr(found.batches)


def test_names_and_first_bytes_tell_which_files_to_follow():
    known = ["metrics.csv", "scalars.json", "trainer_log.jsonl", "training.global_rank_0.20270115-090000-AB12CD.jsonl"]
    assert all(format_of(name) is tables and tables.may_be(name) for name in known)
    assert tables.may_be("Log.TSV") and not tables.matches("train.csv")
    assert not any(map(tables.may_be, (".log.csv", "config.json", "")))
    assert not tables.looks_like(b"epoch 1 loss 0.5\nepoch 2 loss 0.4\n")
    assert not tables.looks_like(b'{"step": 1, "loss": 2}\n' + b"Saving the model\n" * 9)


ROWS = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 99), st.floats(), st.text('é",\n 1', max_size=4)), min_size=1
)


@given(ROWS, st.booleans(), st.lists(st.integers(0, 2000)))
def test_however_a_file_is_cut_into_appends_the_points_are_the_same(rows, as_json, cuts):
    names = ("epoch", "step", "loss", "note")
    data = "".join(",".join(map(str, row)) + "\r\n" for row in (names, *rows))
    data = lines(*(dict(zip(names, row, strict=True)) for row in rows)) if as_json else data

    assert read(tables, data, cuts).everything == read(tables, data).everything


def test_a_point_in_a_step_marks_thousands_only_beside_a_decimal_comma():
    assert read(tables, "step;loss\n1.000;0,5\n").values("loss") == "1000:0.5"
    assert read(tables, "step;loss\n1.000;0.5\n").values("loss") == "1:0.5"


def test_dates_with_no_zone_give_the_time_between_rows():
    (batch,) = read(tables, "step,time,loss\n1,2027-01-15 23:59:50,2\n2,2027-01-16 00:00:20,1\n").batches
    first, second = batch.scalars["loss"].wall_times

    assert (batch.dated, second - first) == (False, 30)
