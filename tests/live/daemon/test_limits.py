"""Past each cap comes a counted refusal, and the rest goes on."""

import contextlib
import os
import signal
import subprocess
import time
import urllib.error
from collections import Counter
from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.summary_pb2 import Summary

from tests.support.logs import INSTANT, Diverging
from tests.support.records import append, record, scalars
from tests.support.rig import get, patched
from tests.support.waiting import wait_for
from tfwatchd.formats import gains, tail, walk
from tfwatchd.formats.format import Options
from tfwatchd.sources.linux import exits, processes
from tfwatchd.sources.runs import logdirs
from tfwatchd.sources.runs.logdirs import LogDirs
from tfwatchd.store import database

ROUTES = ("/metrics", "/api/v1/status", "/api/v1/incidents", "/api/v1/history")


def test_a_flood_of_requests_is_refused_and_shuts_out_neither_a_scrape_nor_an_alert(rig):
    rig.start_daemon(INSTANT.format(""), program=patched("t.daemon.allowance.LEAST_SECONDS = 0.1"))
    with pytest.raises(urllib.error.HTTPError) as refusal:
        for _ in range(1000):
            get(f"{rig.url}/api/v1/history")

    assert (refusal.value.code, refusal.value.headers["Retry-After"]) == (429, "1")
    assert rig.metric("tfwatchd_dropped_total", what="requests") == 1
    Diverging(rig).diverges()
    rig.wait_for_alerts(1)
    assert get(f"{rig.url}/api/v1/incidents")


def test_what_is_too_deep_too_long_or_too_many_is_counted(rig):
    append(rig.logs.joinpath(*"d" * (walk.MAX_DEPTH + 2)), scalars(1, loss=1))
    tags = {f"tag{number}": 1 for number in range(gains.MAX_TAGS + 5)}
    append(rig.logs / "run", scalars(1, **tags), scalars(2, loss=1, **{"x" * (gains.MAX_TAG_LENGTH + 1): 1}))
    rig.start_daemon()

    assert [(run["run"], run["step"]) for run in rig.status()["runs"]] == [(str(rig.logs / "run"), 2)]
    assert [rig.metric("tfwatchd_dropped_total", what=what) for what in ("folders", "tag_values")] == [1, 6]


def test_a_tree_of_too_many_processes_is_cut(rig, monkeypatch):
    monkeypatch.setattr(processes, "MAX_PROCESSES", 4)
    top = rig.spawn("tree", ["sh", "-c", "for n in 1 2 3 4 5 6; do sleep 60 & done; echo ready; wait"])
    rig.wait(lambda: "ready" in rig.output("tree"))
    dropped = Counter()

    assert len(processes.Family().tree(processes.read_stat(top.pid), (), dropped)) == 4
    assert dropped == {"processes": 3}


def test_ranks_and_exits_past_their_caps_are_counted(rig):
    rig.start_daemon(program=patched("t.sources.jobs.ranks.MAX_RANKS = 2", "t.sources.linux.exits.MAX_WATCHED = 2"))
    assert [rig.metric("tfwatchd_dropped_total", what=what) for what in ("ranks", "exits")] == [0, 0]
    for rank in range(3):
        place = [f"RANK={rank}", "WORLD_SIZE=3", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={rig.url.rpartition(':')[2]}"]
        rig.start_trainer("bare_loop", f"rank{rank}", prefix=["env", *place], logs=rank == 0)

    rig.wait(lambda: all(rig.metric("tfwatchd_dropped_total", what=what) for what in ("ranks", "exits")))
    assert [[each["rank"] for each in job["ranks"]] for job in rig.status()["jobs"]] == [[0, 1]]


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
    wait_for(lambda: len(logs.poll(frozenset()).runs) == 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logdirs, "READ_BUDGET_SECONDS", 60)  # it is the budget in bytes that is tried
        for step in range(1, 4):
            append(tmp_path / "b", burst)
            for name in ("a", "c"):
                append(tmp_path / name, scalars(step, loss=1))
            a, _, c = sorted((report := logs.poll(frozenset())).runs, key=lambda run: run.path)
            assert [run.series[0].points[-1].step for run in (a, c)] == [step, step]
    logs.close()
    assert report.counts["events"] < 3 * 150_000


def test_a_log_of_small_texts_is_read_only_near_its_end(tmp_path, monkeypatch):
    text = Summary.Value(tag="sample", tensor={"dtype": 7, "string_val": [b"a line"]})
    texts = record(Event(wall_time=time.time(), step=1, summary={"value": [text]}).SerializeToString()) * 200_000
    follower = tail.Tail(append(tmp_path, texts), "", options := Options())
    follower.poll()
    monkeypatch.setattr(tail, "BUDGET_SECONDS", 0)
    append(tmp_path, texts, scalars(2, loss=1))
    wait_for(lambda: any(series.tag == "loss" for series in follower.poll()))
    assert options.counts["events"] < 80_000


def test_an_inotify_overflow_loses_no_event(rig):
    rig.start_daemon(program=patched("t.sources.runs.roots.MIN_REST_SECONDS = 3600"))
    (rig.logs / "noise").mkdir()
    rig.watch(2)
    rig.daemon.send_signal(signal.SIGSTOP)
    first = rig.logs / "noise" / "0"
    first.touch()
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 4 + 100):
        first.rename(first.with_name("1")).rename(first)
    append(rig.logs / "after", *(scalars(step, loss=1) for step in range(50)))
    rig.daemon.send_signal(signal.SIGCONT)

    rig.wait(lambda: rig.run("after").get("step") == 49)
    assert rig.metric("tfwatchd_events_read_total") == 50


def test_nothing_is_shown_of_a_file_that_is_no_event_file(rig, tmp_path):
    secret = "s3cret-" + "q" * 20
    framed = record(GraphDef(node=[{"name": secret}]).SerializeToString()) + record(secret.encode())
    for number, content in enumerate((f"root:{secret}:19000::::::\n".encode() * 99, framed)):
        (private := tmp_path / f"{secret}{number}").write_bytes(content)
        (rig.logs / f"run{number}").mkdir()
        (rig.logs / f"run{number}" / "events.out.tfevents.1.host").symlink_to(private)
        (rig.logs / f"run{number}" / "model.pt").symlink_to(private)
    rig.start_daemon("scalars = ['*']\nlog_level = 'debug'\ninterval = 0.2")
    rig.wait(lambda: rig.metric("tfwatchd_damaged_records_total"))
    served = b"".join(get(rig.url + path) for path in ROUTES)
    rig.daemon.terminate()
    rig.daemon.wait()

    assert b"s3cret" not in served + rig.output().encode()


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
