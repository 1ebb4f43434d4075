"""Past each cap comes a counted refusal, and the rest goes on."""

import contextlib
import os
import subprocess
import time
from collections import Counter

import pytest

from tests.support.messages import Event
from tests.support.records import append, record, scalars
from tests.support.waiting import wait_for
from tfwatchd.formats import tail
from tfwatchd.formats.format import Options
from tfwatchd.sources.linux import exits, processes, table
from tfwatchd.sources.runs import logdirs
from tfwatchd.sources.runs.logdirs import LogDirs
from tfwatchd.store import database


def test_a_tree_of_too_many_processes_is_cut(rig, monkeypatch):
    monkeypatch.setattr(table, "MAX_PROCESSES", 4)
    top = rig.spawn("tree", ["sh", "-c", "for n in 1 2 3 4 5 6; do sleep 60 & done; echo ready; wait"])
    rig.wait(lambda: "ready" in rig.output("tree"))
    dropped = Counter()

    assert len(table.ProcessTable().tree(processes.read_stat(top.pid), (), dropped)) == 4
    assert dropped == {"processes": 3}


def test_a_process_that_is_named_twice_takes_one_place_among_the_exits(monkeypatch):
    monkeypatch.setattr(exits, "MAX_WATCHED", 2)
    with contextlib.closing(exits.Exits()) as heard:
        assert heard.watch([os.getpid(), os.getpid(), os.getppid()]) == 0


def test_the_database_stops_growing_at_its_cap_and_keeps_what_is_open(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "MAX_INCIDENTS", 200)
    sizes = []
    with contextlib.closing(database.open_to_write(tmp_path)) as connection:
        for first in range(0, 4000, 100):
            rows = {("incidents", f"{each:04}"): (each == 0, "x" * 1500) for each in range(first, first + 100)}
            database.apply(connection, rows)
            sizes.append((tmp_path / database.NAME).stat().st_size)
        kept = [int(key) for (key,) in connection.execute("SELECT key FROM incidents ORDER BY key")]

    assert kept == [0, *range(3800, 4000)]
    assert sizes[-1] <= 1.05 * sizes[3]


def test_files_with_a_writer_are_capped_too(tmp_path, monkeypatch):
    monkeypatch.setattr(logdirs, "MAX_FILES", 2)
    names = [
        os.path.basename(append(tmp_path, scalars(1, loss=1), name=f"events.out.tfevents.{n}.a")) for n in range(5)
    ]
    logs = LogDirs([str(tmp_path)], "here", 3600, lambda: None)
    report = logs.poll(frozenset(names))
    logs.close()

    assert (len(report.files), report.counts["files"]) == (2, 3)


def test_a_flooded_log_keeps_no_other_run_waiting(tmp_path):
    for name in ("a", "b", "c"):
        append(tmp_path / name, scalars(0, loss=1))
    logs, burst = LogDirs([str(tmp_path)], "here", 3600, lambda: None), scalars(1, loss=1) * 150_000
    wait_for(lambda: len(logs.poll(frozenset()).files) == 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logdirs, "READ_BUDGET_SECONDS", 60)  # it is the budget in bytes that is tried
        for step in range(1, 4):
            append(tmp_path / "b", burst)
            for name in ("a", "c"):
                append(tmp_path / name, scalars(step, loss=1))
            a, _, c = sorted((report := logs.poll(frozenset())).files, key=lambda file: file.path)
            assert [file.series[0].points[-1].step for file in (a, c)] == [step, step]
    logs.close()
    assert report.counts["events"] < 3 * 150_000


def test_a_log_of_small_texts_is_read_only_near_its_end(tmp_path, monkeypatch):
    text = {"tag": "sample", "tensor": {"dtype": 7, "string_val": [b"a line"]}}
    texts = record(Event(wall_time=time.time(), step=1, summary={"value": [text]}).SerializeToString()) * 200_000
    follower = tail.Tail(append(tmp_path, texts), "", options := Options())
    follower.poll()
    monkeypatch.setattr(tail, "BUDGET_SECONDS", 0)
    append(tmp_path, texts, scalars(2, loss=1))
    wait_for(lambda: any(series.tag == "loss" for series in follower.poll()))
    assert options.counts["events"] < 80_000


def test_a_pipe_put_in_a_logs_place_is_never_opened(tmp_path):
    follower = tail.Tail(path := append(tmp_path, scalars(1, loss=1)), "", Options())
    follower.poll()
    os.unlink(path)
    os.mkfifo(path)
    # A pipe's writer goes on only once a reader has opened it.
    with subprocess.Popen(["sh", "-c", 'echo ready; : > "$0"', path], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        wait_for(lambda: processes.read_stat(writer.pid).state == "S")
        with pytest.raises(FileNotFoundError):
            follower.poll()
        with pytest.raises(subprocess.TimeoutExpired):
            writer.wait(0.3)
        writer.kill()
