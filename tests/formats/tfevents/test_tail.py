import math
import os
from collections import Counter

import pytest

from tests.support.messages import Event
from tests.support.records import append, record, scalars
from tfwatchd.formats import gains
from tfwatchd.formats.format import Options
from tfwatchd.formats.tail import Tail


@pytest.fixture
def counts():
    return Counter()


def steps(series):
    return {each.tag: [point.step for point in each.points] for each in series}


def image(step, size):
    event = Event(wall_time=1, step=step)
    event.summary.value.add(tag="picture").image.encoded_image_string = os.urandom(size)
    return record(event.SerializeToString())


def test_only_what_was_appended_is_returned(tmp_path, counts):
    follower = Tail(append(tmp_path, scalars(1, 10, loss=1), scalars(2, 20, loss=1)[:-3]), "train/", Options(counts))
    assert steps(follower.poll()) == {"train/loss": [1]}
    assert follower.poll() == []
    append(tmp_path, scalars(2, 20, loss=1)[-3:])
    assert steps(follower.poll()) == {"train/loss": [2]}
    assert +counts == {"events": 2}


@pytest.mark.parametrize("new_count", [1, 2, 5], ids=["shorter", "as long", "longer"])
def test_a_truncated_file_is_read_from_its_start(tmp_path, counts, new_count):
    path = append(tmp_path, scalars(50, 10, loss=1), scalars(51, 20, loss=1))
    follower = Tail(path, "", Options(counts))
    follower.poll()
    os.truncate(path, 0)
    append(tmp_path, *(scalars(step + 1, 100 + step, loss=1) for step in range(new_count)))
    os.utime(path, (1, 1))
    assert steps(follower.poll()) == {"loss": list(range(1, new_count + 1))}


def test_a_file_replaced_by_a_longer_copy_of_itself_is_not_read_twice(tmp_path, counts):
    path = append(tmp_path, scalars(1, 10, loss=1))
    follower = Tail(path, "", Options(counts))
    follower.poll()
    os.replace(append(tmp_path, scalars(1, 10, loss=1), scalars(2, 20, loss=1), name="copy"), path)
    assert steps(follower.poll()) == {"loss": [2]}


def test_a_log_of_many_gigabytes_gives_its_last_step_in_one_poll(tmp_path, counts):
    path = append(tmp_path, scalars(1, 1, loss=1))
    os.truncate(path, 50 << 30)
    append(tmp_path, *(scalars(step, step, loss=1) for step in range(1_000_000, 1_040_000)))
    assert Tail(path, "", Options(counts)).poll()[0].points[-1].step == 1_039_999
    assert counts["events"] < 30_000
    assert counts["damaged_records"] == 0


def test_a_log_that_ends_in_images_is_searched_further_back_for_scalars(tmp_path, counts):
    path = append(tmp_path, image(1, 20 << 20), scalars(7, 1, loss=1), image(7, 3 << 20), image(7, 3 << 20))
    assert steps(Tail(path, "", Options(counts)).poll())["loss"] == [7]


def test_a_reader_that_falls_far_behind_jumps_to_the_end_and_says_so(tmp_path, counts):
    path = append(tmp_path, scalars(1, 1, loss=1))
    follower = Tail(path, "", Options(counts))
    follower.poll()
    os.truncate(path, 1 << 30)
    append(tmp_path, scalars(9, 9, loss=1))
    assert steps(follower.poll()) == {"loss": [9]}
    assert counts["lagging_bytes"] > 1000 << 20


def test_thinning_keeps_both_sides_of_a_pause_and_the_first_nan(tmp_path, counts):
    records = [
        scalars(step, 1 + step / 100 + 60 * (step > 233), loss=math.nan if step > 377 else 1) for step in range(500)
    ]
    (series,) = Tail(append(tmp_path, *records), "", Options(counts)).poll()
    assert {0, 233, 234, 378, 499} <= set(steps([series])["loss"])
    assert len(series.points) < 20
    assert series.steps_logged == 499


def test_a_flood_of_tags_is_capped_and_does_not_cost_the_loss(tmp_path, counts):
    path = append(tmp_path, scalars(1, **{f"layer{index}": 1 for index in range(1000)}), scalars(1, loss=1))
    found = steps(Tail(path, "", Options(counts)).poll())
    assert "loss" in found
    assert (len(found), counts["tag_values"]) == (gains.MAX_TAGS + 1, 1000 - gains.MAX_TAGS)


def test_a_tag_that_is_not_utf8_and_a_record_that_is_no_event_cost_nothing_else(tmp_path, counts):
    data = Event(wall_time=1, step=3, summary={"value": [{"tag": "lossXY", "simple_value": 1}]}).SerializeToString()
    path = append(tmp_path, record(b"\xff\xff\xff"), record(data.replace(b"XY", b"\xff\n")))
    assert steps(Tail(path, "", Options(counts)).poll()) == {"loss\\xff\\n": [3]}
    assert counts["damaged_records"] == 1


def test_a_norm_for_each_layer_does_not_crowd_out_the_loss(tmp_path, counts):
    norms = {f"grad_2.0_norm/layers.{layer}.weight": 1 for layer in range(300)}
    path = append(tmp_path, scalars(1, 1, **norms), scalars(1, 1, train_loss=2))
    assert steps(Tail(path, "", Options(counts)).poll())["train_loss"] == [1]
