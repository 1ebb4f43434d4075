"""Real processes on both ends of a connection. The clocks are ours, so that their rates do not depend on the load."""

import os
from collections import defaultdict
from types import SimpleNamespace

import pytest

from tests.support.rig import free_port
from tfwatchd.sources.jobs import neighbours
from tfwatchd.sources.linux import processes


class Host:
    def __init__(self, python, monkeypatch):
        self.now, self.load, self.scans = 1000, 0, 0
        self.actor, self.learner, port = python(), python(), free_port()
        self.actor.run(f"import socket; server = socket.create_server(('127.0.0.1', {port}))")
        self.learner.run(f"import socket; link = socket.create_connection(('127.0.0.1', {port}))")
        self.actor.run("link = server.accept()")
        self._neighbours, self._last, numbered = neighbours.Neighbours(), {}, processes.numbered
        self._peers = defaultdict(neighbours.Peers)

        def counted(path):
            self.scans += path == "/proc"
            return numbered(path)

        def with_our_cpu_time(pid):
            stat = read_stat(pid)
            return stat and stat._replace(own_cpu_seconds=self.actor_cpu_seconds if pid == self.actor.pid else 0)

        read_stat = processes.read_stat
        self.actor_cpu_seconds = 0
        monkeypatch.setattr(processes, "read_stat", with_our_cpu_time)
        monkeypatch.setattr(neighbours, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(os, "getloadavg", lambda: [self.load * os.cpu_count()] * 3)
        monkeypatch.setattr(processes, "numbered", counted)

    def tick(self, actor_cores=0, **cores_by_job):
        """Two seconds pass. Gives the pids that the last job is taken to wait for."""
        self.now += 2
        self.actor_cpu_seconds += 2 * actor_cores
        for key, cores in cores_by_job.items():
            before = self._last.get(key)
            total = 2 * cores + (before.cpu_seconds_total if before else 0)
            job = SimpleNamespace(key=key, pid=self.learner.pid, pids=(), monotonic_seconds=self.now)
            job.cpu_seconds_total, self._last[key] = total, job
            peers = self._peers[key].busy(job, before, self._neighbours)
        return [peer.pid for peer in peers]


@pytest.fixture
def host(python, monkeypatch):
    return Host(python, monkeypatch)


@pytest.mark.parametrize(
    ("load", "cores", "busy"), [(0.1, 0.3, True), (1, 0.12, False), (3, 0.12, True), (3, 0, False)]
)
def test_on_a_crowded_host_a_peer_counts_as_busy_with_less(host, load, cores, busy):
    host.load = load
    host.tick(job=0), host.tick(job=0)
    assert host.tick(cores, job=0) == [host.actor.pid] * busy


def test_a_peer_that_begins_as_the_job_rests_is_seen_in_two_ticks_despite_another_jobs_recent_look(host):
    for _ in range(4):
        assert host.tick(other=0, job=1) == []
    host.tick(0.3, other=0, job=0)  # this look's rates still include the time before
    assert host.tick(0.3, other=0, job=0) == [host.actor.pid]


def test_jobs_that_go_on_resting_share_one_scan_a_period(host):
    for _ in range(5):
        host.tick(first=0, second=0, third=0)
    host.scans = 0
    for _ in range(30):
        host.tick(first=0, second=0, third=0)
    assert host.scans == 60 / neighbours.LOOK_SECONDS


def test_a_busy_service_of_rays_is_no_peer(host):
    host.actor.run("open('/proc/self/comm', 'wb', 0).write(b'gcs_server')")
    host.tick(job=0), host.tick(job=0)
    assert host.tick(1, job=0) == []
