import os
import struct
import tracemalloc
from itertools import chain, pairwise
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.records import record
from tfwatchd.formats.tfevents import records
from tfwatchd.formats.tfevents.records import RecordReader, checksum

payloads = st.lists(st.binary(min_size=1, max_size=90) | st.integers(1, 300).map(bytes), max_size=12)
chunk_sizes = st.sampled_from([64, 1 << 20])


def read_appends(*appends, chunk_bytes=1 << 20, start=0):
    with (
        open(os.memfd_create("events"), "r+b", buffering=0) as file,
        mock.patch.object(records, "CHUNK_BYTES", chunk_bytes),
    ):
        reader, found = RecordReader(), []
        reader.seek(start)
        for part in appends:
            file.write(part)
            found += chain(*reader.read(file.fileno(), file.tell(), 1 << 40))
    return found, reader


def cut(data, positions):
    return [
        data[start:end] for start, end in pairwise([0, *sorted(each % (len(data) + 1) for each in positions), None])
    ]


def test_the_checksum_is_the_masked_crc32c():
    assert (checksum(b"123456789"), checksum(bytes(8))) == (0xC78AB0E5, 0x07980329)


@given(payloads, st.lists(st.integers(0, 5000)), chunk_sizes)
def test_however_a_file_is_cut_into_appends_the_records_are_the_same(written, positions, chunk_bytes):
    found, reader = read_appends(*cut(b"".join(map(record, written)), positions), chunk_bytes=chunk_bytes)
    assert (found, reader.damaged) == (written, 0)


@given(payloads, st.binary(min_size=1, max_size=200), payloads, st.lists(st.integers(0, 5000)), chunk_sizes)
def test_garbage_costs_no_record_however_the_file_is_cut(before, garbage, after, positions, chunk_bytes):
    data = b"".join([*map(record, before), garbage, *map(record, [*after, b"last"])])
    found, reader = read_appends(*cut(data, positions), chunk_bytes=chunk_bytes)
    assert (found, reader.damaged) == ([*before, *after, b"last"], 1)


@given(payloads, st.binary(min_size=1, max_size=90), payloads, st.integers(0, 5000), chunk_sizes)
def test_a_flipped_bit_costs_only_its_record(before, victim, after, bit, chunk_bytes):
    damaged = bytearray(record(victim))
    damaged[bit // 8 % len(damaged)] ^= 1 << bit % 8
    found, reader = read_appends(
        b"".join([*map(record, before), damaged, *map(record, after)]), chunk_bytes=chunk_bytes
    )
    assert (found, reader.damaged) == (before + after, 1)


@given(payloads, st.integers(0, 5000), chunk_sizes)
def test_starting_anywhere_gives_the_records_from_there_on(written, position, chunk_bytes):
    data = b"".join(map(record, written))
    start = position % (len(data) + 1)
    expected = [each for index, each in enumerate(written) if len(b"".join(map(record, written[:index]))) >= start]
    found, reader = read_appends(data, chunk_bytes=chunk_bytes, start=start)
    assert (found, reader.damaged) == (expected, 0)


@pytest.mark.parametrize("kept_bytes", [3, 12, 40, 5015])
def test_a_record_whose_writer_died_does_not_hide_what_was_appended_after_it(kept_bytes):
    found, reader = read_appends(record(b"a") + record(b"x" * 5000)[:kept_bytes], record(b"b") + record(b"c"))
    assert (found, reader.damaged) == ([b"a", b"b", b"c"], 1)


def test_a_hole_of_zeros_is_one_damage():
    found, reader = read_appends(record(b"a") + bytes(5 << 20) + record(b"b"))
    assert (found, reader.damaged) == ([b"a", b"b"], 1)


def test_zeros_at_the_end_that_are_filled_in_later_lose_nothing(tmp_path):
    path, reader = tmp_path / "events", RecordReader()
    path.write_bytes(record(b"a") + bytes(17))
    with path.open("r+b", buffering=0) as file:
        assert list(chain(*reader.read(file.fileno(), 34, 100))) == [b"a"]
        os.pwrite(file.fileno(), record(b"b"), 17)
        assert (list(chain(*reader.read(file.fileno(), 34, 100))), reader.damaged) == ([b"b"], 0)


@pytest.mark.parametrize("claimed", [1 << 31, 1 << 62, (1 << 64) - 1])
def test_a_huge_length_with_a_valid_checksum_allocates_nothing(claimed):
    length = struct.pack("<Q", claimed)
    tracemalloc.start()
    found, _ = read_appends(length + struct.pack("<I", checksum(length)) + record(b"a"))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == [b"a"]
    assert peak_bytes < 1 << 20


def test_a_record_over_the_cap_is_passed_over_and_counted():
    large, too_large = b"x" * (3 << 20), b"x" * (records.MAX_RECORD_BYTES + 1)
    found, reader = read_appends(record(large) + record(too_large) + record(b"a"))
    assert (found, reader.oversized, reader.damaged) == ([large, b"a"], 1, 0)


@settings(max_examples=40)  # each writes up to 1,800 records
@given(st.lists(st.lists(st.integers(1, 300), min_size=1, max_size=7), min_size=1, max_size=3), st.data())
def test_a_flipped_bit_among_lengths_that_repeat_costs_only_its_record(rounds, data):
    lengths = [length for each in rounds for length in each * (600 // len(each))]
    written = [bytes([1 + at % 255]) * length for at, length in enumerate(lengths)]
    framed = [bytearray(record(each)) for each in written]
    found, reader = read_appends(b"".join(framed))
    assert (found, reader.damaged) == (written, 0)

    victim = data.draw(st.integers(0, len(written) - 2))
    framed[victim][data.draw(st.integers(-4, 12))] ^= 1 << data.draw(st.integers(0, 7))
    found, reader = read_appends(b"".join(framed))
    assert (found, reader.damaged) == (written[:victim] + written[victim + 1 :], 1)
