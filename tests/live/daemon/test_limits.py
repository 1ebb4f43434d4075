"""The real daemon past its caps: each refusal is counted, and the rest goes on."""

import signal
import urllib.error
from pathlib import Path

import pytest

from tests.support.logs import INSTANT, Diverging
from tests.support.messages import GraphDef
from tests.support.records import append, record, scalars
from tests.support.rig import BRISK, get, patched
from tfwatchd.formats import gains, walk

ROUTES = ("/metrics", "/api/v1/status", "/api/v1/incidents", "/api/v1/history")


def test_a_flood_of_requests_is_refused_and_shuts_out_neither_a_scrape_nor_an_alert(rig):
    rig.start_daemon(INSTANT.format(""), program=patched("t.daemon.rate_limit.LEAST_SECONDS = 0.1"))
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
    rig.start_daemon(BRISK)

    rig.wait(lambda: [(run["run"], run["step"]) for run in rig.status()["runs"]] == [(str(rig.logs / "run"), 2)])
    assert [rig.metric("tfwatchd_dropped_total", what=what) for what in ("folders", "tag_values")] == [1, 6]


def test_ranks_and_exits_past_their_caps_are_counted(rig):
    rig.start_daemon(
        BRISK, program=patched("t.sources.jobs.ranks.MAX_RANKS = 2", "t.sources.linux.exits.MAX_WATCHED = 2")
    )
    assert [rig.metric("tfwatchd_dropped_total", what=what) for what in ("ranks", "exits")] == [0, 0]
    for rank in range(3):
        place = [f"RANK={rank}", "WORLD_SIZE=3", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={rig.url.rpartition(':')[2]}"]
        rig.start_trainer("bare_loop", f"rank{rank}", prefix=["env", *place], logs=rank == 0)

    rig.wait(lambda: all(rig.metric("tfwatchd_dropped_total", what=what) for what in ("ranks", "exits")))
    rig.wait(lambda: [[rank["rank"] for rank in job["ranks"]] for job in rig.status()["jobs"]] == [[0, 1]])


def test_an_inotify_overflow_loses_no_event(rig):
    (rig.logs / "noise").mkdir()
    rig.start_daemon(INSTANT.format(""), program=patched("t.sources.runs.roots.MIN_REST_SECONDS = 3600"))
    rig.ticks(5)  # it walks once more when it has begun to watch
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
