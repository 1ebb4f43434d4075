import json
import struct
import zlib

from hypothesis import given
from hypothesis import strategies as st

from tests.support.readers import read
from tfwatchd.formats import wandb
from tfwatchd.formats.format import NO_STEP, Options
from tfwatchd.formats.known import format_of
from tfwatchd.formats.tfevents import schema

Record = schema.build(
    Record={2: "history History", 5: "config bytes", 18: "exit Exit"},
    History={1: "items *Item"},
    Item={1: "key string", 16: "json string"},
    Exit={1: "code int32"},
)


def history(**values):
    items = [{"key": key, "json": json.dumps(value)} for key, value in {"_timestamp": 1.8e9, **values}.items()]
    return Record(history={"items": items}).SerializeToString()


def config(size):
    return Record(config=b"x" * size).SerializeToString()


def run_file(*records):
    data = bytearray(wandb.MAGIC)
    for record in records:
        rest, kinds = record, (wandb.FIRST, wandb.WHOLE)
        while rest:
            if (free := -len(data) % wandb.BLOCK_BYTES) < 7:
                data, free = data + bytes(free), wandb.BLOCK_BYTES
            chunk, rest = rest[: free - 7], rest[free - 7 :]
            kind, kinds = kinds[not rest], (wandb.MIDDLE, wandb.LAST)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + chunk), len(chunk), kind) + chunk
    return bytes(data)


def steps(found):
    return [step for _, step, _ in found.points("loss")]


def test_a_real_offline_run_gives_its_history_and_exit_and_no_secret(real_logs):
    (path,) = real_logs.glob("offline_wandb/wandb/offline-run-*/*.wandb")

    found = read(wandb, path.read_bytes())

    assert (format_of(path.name), wandb.run_of(str(path), "")) == (wandb, (str(path.parent), ""))
    assert (found.tags, found.values("train/loss")) == ({"train/loss", "a.b"}, "10:0.5 20:nan 30:inf")
    assert ([step for _, step in found.others], found.damaged, found.batches[-1].exit_code) == ([0], 0, 3)
    assert b"hunter2" in path.read_bytes() and "hunter2" not in repr(found.batches)


def test_an_exit_code_of_zero_is_told_from_no_exit():
    assert read(wandb, run_file(Record(exit={}).SerializeToString())).batches[-1].exit_code == 0
    assert read(wandb, run_file(history(loss=1))).batches[-1].exit_code is None


def test_a_tag_stays_on_its_first_counter():
    rows = [history(_step=0, own=1), history(_step=1, loss=2, own=2, **{"trainer/global_step": 50})]
    found = read(wandb, run_file(*rows, history(_step=2, loss=3)))

    assert (found.values("own"), found.values("loss")) == ("0:1 1:2", "50:2 50:3")


def test_a_row_of_shared_mode_has_no_step():
    assert read(wandb, run_file(history(loss=1))).points("loss") == [(1.8e9, NO_STEP, 1)]


def test_damage_costs_the_rest_of_its_block():
    data = bytearray(run_file(history(_step=1, loss=1), config(40_000), history(_step=2, loss=1)))
    data[200] ^= 1

    found = read(wandb, data, cuts=[300, 33_000])

    assert (steps(found), found.damaged) == ([1, 2], 1)


def test_an_oversized_record_is_counted_and_skipped():
    options = Options()
    found = read(wandb, run_file(config(2 * wandb.MAX_RECORD_BYTES), history(_step=1, loss=1)), options=options)

    assert (steps(found), found.damaged, options.counts["oversized_records"]) == ([1], 0, 1)


def test_a_long_file_is_read_from_a_block_near_its_end():
    data = run_file(*(history(_step=step, loss=1, text="x" * 9000) for step in range(99)))

    found = read(wandb, data, attach_at=len(data))

    assert (steps(found), found.damaged) == (list(range(steps(found)[0], 99)), 0)
    assert steps(found)[0] > 70


def test_another_kind_of_file_gives_nothing_but_the_cause():
    found = read(wandb, b":W&B\xe1\xbe\x01" + run_file(history(_step=1, loss=1))[7:])

    assert not found.tags and "not a W&B run file" in found.reader.problem


# Sizes that leave each possible rest of the first block.
@given(st.lists(st.integers(32_730, 32_770) | st.integers(0, 70_000), max_size=4), st.lists(st.integers(0, 200_000)))
def test_however_a_file_is_cut_into_appends_every_row_is_read_once(sizes, cuts):
    data = run_file(*(each for at, size in enumerate(sizes) for each in (config(size), history(_step=at, loss=1))))

    found = read(wandb, data, [*cuts, *(wandb.BLOCK_BYTES - cut % 9 for cut in cuts)])

    assert (steps(found), found.damaged) == (list(range(len(sizes))), 0)
