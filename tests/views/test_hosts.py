"""`status`, `top` and `report` with --host, against the daemon's own server and against servers that misbehave."""

import contextlib
import copy
import csv
import json
import socket
import socketserver
import threading
import time
from dataclasses import replace

import pytest

from tests.support.accounts import account, store
from tests.support.certificates import certify
from tests.support.commands import tfwatchd
from tests.support.screens import drawn
from tests.support.staged import Staged
from tests.support.story import Story
from tests.support.waiting import wait_for
from tfwatchd.cli import client, hosts, report, top_hosts
from tfwatchd.core.accounts.account import Outcome
from tfwatchd.core.accounts.ledger import Ledger
from tfwatchd.core.frame import MainWait, Owner, Wait
from tfwatchd.core.snapshot import Outputs
from tfwatchd.daemon import routes
from tfwatchd.daemon.access import Access
from tfwatchd.daemon.settings import Settings
from tfwatchd.views import fleet, fleet_text, status, strict_json, terminal
from tfwatchd.views.fleet import Answer
from tfwatchd.views.screen import Seen

GROUP = "node-1:29500"
SPINS = {"gpu": 1.0, "power": 110, "main_cores": 1.0, "main_wait": Wait.RUNNING, "awaited": MainWait.OTHER}
STUCK = {"gpu": 0.0, "power": 60, "main_cores": 0, "main_wait": Wait.LOCK, "loader_wait": Wait.STORAGE}


def scene(user="ada", group=GROUP, **more):
    return {"ranks": 2, "job_fields": (("owner", Owner(user=user, group=group)),), **more}


def waits(story, **more):
    return story.trains(minutes=2).rests(seconds=120, **SPINS, **more)


def hangs(story):
    return waits(story, odd=((1, STUCK),))


def merged(**stories):
    documents = {host: status.document(story.snapshot, (), Outputs()) for host, story in stories.items()}
    return fleet.status([Answer(*each) for each in documents.items()], time.time())


def text_of(document):
    return terminal.render(fleet_text.as_status(document))


@pytest.fixture
def daemon(tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "STALE_SECONDS", float("inf"))  # a story has its own clock
    with contextlib.ExitStack() as stack:

        def start(accounts=(), access=None, **scene):
            folder = tmp_path / str(len(list(tmp_path.iterdir())))
            store(folder / "state", accounts)
            staged = stack.enter_context(contextlib.closing(Staged(folder, **scene)))
            staged.server.access = Access(Settings(**access or {}))
            staged.host = str(staged.server.address)
            return staged

        yield start


@pytest.fixture
def impostor():
    """Starts a server that sends these bytes. With `trickles`, more follow until the test ends."""
    over = threading.Event()
    with contextlib.ExitStack() as stack:

        def start(reply, trickles=False):
            class Handler(socketserver.BaseRequestHandler):
                def handle(self):
                    with contextlib.suppress(OSError):
                        self.request.recv(4096)
                        self.request.sendall(reply)
                        while trickles and not over.wait(0.05):
                            self.request.sendall(b" ")

            server = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
            return f"127.0.0.1:{server.server_address[1]}"

        yield start
        over.set()


@pytest.fixture
def closed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def test_a_job_on_three_hosts_is_one_entry_that_names_the_stuck_host_and_has_the_loggers_step():
    silent = scene(logs=False)
    document = merged(a=waits(Story(**scene())), b=hangs(Story(**silent)), c=waits(Story(**silent)))
    [entry] = document["verdicts"]
    assert (entry["hosts"], entry["held_up_by"], entry["waiting"]) == (["b", "a", "c"], ["b"], ["a", "c"])
    assert (entry["state"], entry["level"]) == ("stalled", "critical")
    text = text_of(document)
    assert text.startswith("3 of 3 hosts answered: 1 job needs attention. 1 job is running.\n")
    [row] = [line for line in text.splitlines() if line.startswith("b +2 ")]
    assert "held up by b" in row
    assert " 720 " in row
    assert "Held up by b," in "\n".join(drawn(Seen(fleet_text.as_status(document), {}, {})))


@pytest.mark.parametrize("minutes", [0, 7])
def test_if_all_wait_no_host_is_blamed(minutes):
    stories = {host: waits(Story(**scene())) for host in "ab"}
    if minutes:
        stories["a"].rests(minutes=minutes, sparse=True, **SPINS)
    document = merged(**stories)
    assert len(document["alerts"]) == bool(minutes)
    assert [(entry["held_up_by"], sorted(entry["waiting"])) for entry in document["verdicts"]] == [([], ["a", "b"])]
    assert "all 2 hosts that answered are waiting" in text_of(document)


def test_only_the_same_group_of_the_same_user_is_one_job():
    scenes = {"a": scene(), "b": scene(), "c": scene(user="bob"), "d": scene(group=""), "e": scene(group="")}
    document = merged(**{host: Story(**each).trains(minutes=1) for host, each in scenes.items()})
    assert sorted(entry["hosts"] for entry in document["verdicts"]) == [["a", "b"], ["c"], ["d"], ["e"]]
    assert not any(entry["held_up_by"] for entry in document["verdicts"])


def test_an_age_is_by_the_clock_of_its_host():
    ahead = Story()
    ahead.wall_offset += 7200
    text = text_of(merged(a=Story().trains(1).rests(1), b=ahead.trains(1).rests(1)))
    ages = [line.partition(":")[0] for line in text.splitlines() if line.startswith("TrainingStalled")]
    assert len(ages) == 2
    assert ages[0] == ages[1] != "TrainingStalled for 0 s"


def test_each_host_that_does_not_answer_has_its_reason(daemon, impostor, closed, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 3)
    lookup, over = socket.getaddrinfo, threading.Event()
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest: lookup(host, *rest) if host != "slow" else over.wait() and []
    )
    good, ok = daemon().trains(1), b"HTTP/1.0 200 OK\r\n\r\n"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reasons = {
            "slow": "timed out",
            f"127.0.0.1:{silent.getsockname()[1]}": "timed out",
            impostor(ok, trickles=True): "timed out",
            closed: "Connection refused",
            impostor(b"SSH-2.0-OpenSSH\r\n"): "is not tfwatchd",
            impostor(ok + b"<html>"): "is not tfwatchd",
            impostor(ok + b"[" * 100_000): "is not tfwatchd",
            impostor(ok + b'{"verdicts": [{}], "alerts": []}'): "another version",
            impostor(b"HTTP/1.0 503 No\r\n\r\n\x1b[2J"): "is not ready (\\x1b[2J)",
            daemon().host: "is not ready (starting)",
            daemon(access={"bearer_token": "t"}).host: "wants credentials",
            daemon(access=certify(tmp_path)[0]).host: "may need TLS",
            good.host: "",
        }
        exit_status, out, errors = tfwatchd("status", "--json", "--host", ",".join(reasons))
    over.set()
    document = json.loads(out)
    assert [host["host"] for host in document["hosts"]] == list(reasons)
    for host in document["hosts"]:
        assert reasons[host["host"]] in host["problem"]
        assert host["up"] == (host["host"] == good.host) == (host["time"] is not None)
    assert (exit_status, [job["host"] for job in document["jobs"]]) == (1, [good.host])
    assert "This leaves out 12 of 13 hosts: slow does not answer (timed out)." in errors


def test_a_daemon_whose_loop_has_stopped_does_not_read_as_healthy(daemon, monkeypatch):
    host = daemon().trains(1).host
    monkeypatch.setattr(routes, "STALE_SECONDS", -float("inf"))
    exit_status, out, _ = tfwatchd("status", "--host", host)
    assert (exit_status, out.splitlines()[0]) == (1, "0 of 1 host answered: Some jobs may be missing.")
    assert "the loop has stopped" in out


def test_the_settings_give_the_port_the_token_and_the_certificate(daemon, tmp_path):
    access = certify(tmp_path)[0] | {"bearer_token": "t"}
    given = access | {"listen": f":{daemon(access=access).trains(1).server.address.port}"}
    (tmp_path / "t.toml").write_text("".join(f'{key} = "{value}"\n' for key, value in given.items()))
    exit_status, out, _ = tfwatchd("status", "--host", "127.0.0.1", "--config", tmp_path / "t.toml")
    assert (exit_status, "\n127.0.0.1  " in out) == (0, True)


def spoiled(document, path=()):
    """Each copy of it that has nonsense in one field."""
    inner = document
    for key in path:
        inner = inner[key]
    for key in inner if isinstance(inner, dict) else range(len(inner[:1])):
        for nonsense in ("\x1b]8;;x\x07", None, [1], 10**400):
            other = target = copy.deepcopy(document)
            for step in path:
                target = target[step]
            target[key] = nonsense
            yield other
        if isinstance(inner[key], dict | list):
            yield from spoiled(document, (*path, key))


def test_no_field_of_one_hosts_status_can_break_the_view_or_reach_the_terminal(monkeypatch):
    good = json.loads(json.dumps(status.document(hangs(Story(**scene())).snapshot, (), Outputs())))
    monkeypatch.setattr(client, "get", lambda *_: b"")
    for document in spoiled(good):
        monkeypatch.setattr(client, "fetch", lambda _, sent=document: sent)
        answer = hosts.Question("b", Settings(), hosts.status_of, 60).answer()
        both = fleet.status([Answer("a", good), answer], 0)
        assert "\x1b" not in text_of(both) + strict_json.pretty(both)
        assert "a" in {job["host"] for job in both["jobs"]}


def test_top_shows_a_host_while_another_is_still_asked(daemon, impostor, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 600)
    good = daemon().trains(2)
    host, _, port = impostor(b"", trickles=True).partition(":")
    addresses = {"stuck": good.server.address._replace(host=host, port=int(port)), "good": good.server.address}
    source = top_hosts.Hosts({name: Settings(listen=address, interval=3600) for name, address in addresses.items()})

    def shows(words):
        return wait_for(lambda: source.refresh() or words in "\n".join(drawn(source.seen, 120)))

    shows("training, ")
    shows("Has not answered yet.")
    source.choose(source.seen.status["rows"][1]["key"])
    wait_for(lambda: source.refresh() or source.seen.history.get("loss"))


def test_a_report_adds_up_the_gpu_time_of_a_job_but_not_its_hours(daemon, closed, tmp_path):
    def part(number, **more):
        return replace(account(number, **more), group=GROUP)

    first = daemon([part(1, storage_hang=2), part(2, days_ago=3), account(3)]).host
    second = daemon([replace(part(4, collective_hang=1), step=None, run=""), part(5, user="bob")]).host
    flags = ["report", "--host", f"{first},{second}"]
    exit_status, out, _ = tfwatchd(*flags, "--json")
    document = json.loads(out)
    job = document["jobs"][0]
    assert (exit_status, document["total"]["jobs"], document["total"]["gpu_seconds"]) == (0, 4, 5 * 36000)
    assert (job["hosts"], job["gpu_seconds"], job["step"]) == ([first, second], 72000, 9000)
    assert job["lost_gpu_seconds"] == {"storage_hang": 7200, "collective_hang": 3600}
    assert sum(job["seconds_by_share"].values()) == 36000
    assert next(csv.DictReader(tfwatchd(*flags, "--csv")[1].splitlines()))["hosts"] == f"{first} {second}"

    exit_status, out, _ = tfwatchd(*flags, "--host", closed, "--html", tmp_path / "r.html")
    assert (exit_status, f"{first} +1" in out) == (1, True)
    for text in (out, (tmp_path / "r.html").read_text()):
        assert f"This leaves out 1 of 3 hosts: {closed} does not answer (Connection refused)." in text


def test_a_report_of_no_host_is_not_zero(closed):
    exit_status, out, errors = tfwatchd("report", "--host", closed)
    assert (exit_status, out, "Connection refused" in errors) == (1, "", True)


def test_a_report_has_every_page_of_a_host_once_up_to_the_limit(daemon, monkeypatch):
    monkeypatch.setattr(report, "PAGE_SIZE", 2)
    host = daemon(map(account, range(6))).host
    both = f"{host},{host.replace('127.0.0.1', 'localhost')}"
    assert json.loads(tfwatchd("report", "--json", "--host", both)[1])["total"]["jobs"] == 6
    monkeypatch.setattr(report, "MAX_JOBS_A_HOST", 5)
    assert "has more than 5 jobs in this period" in tfwatchd("report", "--host", host)[2]


def test_no_field_of_one_hosts_account_can_break_the_report(daemon, monkeypatch):
    staged = daemon([replace(account(1, deadlock=1), group=GROUP)])
    good = client.fetch(Settings(listen=staged.server.address), "/api/v1/report")
    for document in spoiled(good | {"hostname": "b"}, ("jobs",)):
        sent = {1: good, 2: document}
        monkeypatch.setattr(client, "fetch", lambda loaded, _, sent=sent: sent[loaded.listen.port])
        exit_status, out, _ = tfwatchd("report", "--host", "127.0.0.1:[1-2]")
        assert (exit_status in (0, 1), "\x1b" in out, "GPU-hours" in out) == (True, False, True)


def test_an_account_remembers_its_group():
    ledger = Ledger()
    ledger.add(Story(**scene()).trains(1).snapshot, 10)
    assert [each.group for each in ledger.running] == [GROUP]


def test_the_hosts_of_a_job_that_has_ended_are_one_entry_and_its_next_start_is_another():
    snapshot = Story(logs=False, linked=False).trains(1).snapshot
    before, later = (replace(account(days, days_ago=days), group=GROUP) for days in (2, 1))
    ended = {"a": (before, later), "b": (replace(later, outcome=Outcome.DIED),)}
    answers = [Answer(host, status.document(snapshot, (), Outputs(ended=each))) for host, each in ended.items()]
    entries = fleet.status(answers, time.time())["verdicts"]
    assert sorted((entry["state"], entry["hosts"]) for entry in entries) == [("died", ["b", "a"]), ("finished", ["a"])]
