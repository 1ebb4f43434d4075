"""A real Gloo job on two hosts and one on four, with a daemon on each. A fault is one page, from the host that has it.

Both jobs meet the same faults in turn, so the tests of this file run in order.
"""

import time
from functools import partial
from typing import NamedTuple

import pytest

from tests.support import layouts
from tests.support.network import Network, address
from tests.support.rig import REPOSITORY, Trainer

SCRIPT = REPOSITORY / "tests" / "trainers" / "on_many_hosts.py"
# A stuck rank pages after 13.5 s, and a host that waits warns after 18 s. A busy machine must not make a job slow.
SETTINGS = """
interval = 1
group_seconds = 0
stacks = true
[thresholds]
stall_seconds = 6
wait_seconds = 36
slow_seconds = 600
recover_seconds = 2
"""


class Job(NamedTuple):
    hosts: int
    ranks_a_host: int
    trainer: Trainer
    group: str

    @property
    def last_rank(self):
        return self.hosts * self.ranks_a_host - 1

    @property
    def names(self):
        return [f"host{index}" for index in range(self.hosts)]


def launch(network, hosts, ranks_a_host):
    folder = network.rig.folder / f"on{hosts}"
    folder.mkdir()
    trainer = Trainer(folder / "plan.json", folder, {})
    port = 29500 + hosts
    for index in range(hosts):
        flags = f"--nnodes={hosts}", f"--node-rank={index}", f"--master-addr={address(0)}", f"--master-port={port}"
        command = [*layouts.torchrun(ranks_a_host, *flags), SCRIPT, trainer.plan_file]
        network.spawn(index, f"on{hosts}-{index}", command, folder)
    return Job(hosts, ranks_a_host, trainer, f"{address(0)}:{port}")


def wait_until_they_train(network, jobs):
    def trains(index):
        status = network.status(index)
        seen = {job["group"] for job in status["jobs"]}
        return (seen == {job.group for job in jobs if index < job.hosts} and not status["alerts"]) or time.sleep(0.5)

    for index in range(network.count):
        network.rig.wait(partial(trains, index), 120)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    network = Network(tmp_path_factory.mktemp("network"), 4)
    try:
        network.start()
        yield network
    finally:
        network.rig.close()
    assert not any("Traceback" in network.rig.output(f"daemon{index}") for index in range(4))


@pytest.fixture(scope="module")
def jobs(network):
    jobs = [launch(network, hosts=2, ranks_a_host=2), launch(network, hosts=4, ranks_a_host=1)]
    network.rig.wait(lambda: all("step 3" in network.rig.output(f"on{job.hosts}-0") for job in jobs), 300)
    network.start_daemons(SETTINGS)
    return jobs


@pytest.fixture
def fired(network, jobs):
    """The alerts that a job has raised in this test, of one severity."""
    wait_until_they_train(network, jobs)
    before = len(network.alerts)

    def fired(job, severity):
        wanted = {"status": "firing", "group": job.group, "severity": severity}
        return [alert for alert in network.alerts[before:] if wanted.items() <= alert.items()]

    yield fired
    for job in jobs:
        job.trainer.do()


def line_of(fault):
    lines = SCRIPT.read_text().splitlines()
    return next(f"({SCRIPT.name}:{number})" for number, line in enumerate(lines, 1) if line.endswith(f"  # {fault}"))


def hosts_of(alerts):
    return sorted(alert["host"] for alert in alerts)


def plant(network, jobs, fired, fault):
    """In each job's last rank. Returns once every host has spoken."""
    for job in jobs:
        job.trainer.do(fault=fault, rank=job.last_rank)
    network.rig.wait(lambda: all(len(fired(job, "critical") + fired(job, "warning")) >= job.hosts for job in jobs), 180)


def assert_one_page(job, fired, fault, name):
    (page,) = fired(job, "critical")
    assert (page["alertname"], page["host"], page["rank"]) == (name, job.names[-1], str(job.last_rank))
    assert line_of(fault) in page["evidence"]
    assert hosts_of(fired(job, "warning")) == job.names[:-1]


def test_a_long_save_is_no_page(network, jobs, fired):
    """It comes first, since waits that have become a habit put the warnings off."""
    for job in jobs:
        job.trainer.do(fault="save", rank=job.last_rank)

    network.rig.wait(lambda: all(set(hosts_of(fired(job, "warning"))) >= set(job.names[:-1]) for job in jobs), 180)

    for job in jobs:
        assert (fired(job, "critical"), hosts_of(fired(job, "warning"))) == ([], job.names[:-1])
        (saver,) = (each for each in network.status(job.hosts - 1)["jobs"] if each["group"] == job.group)
        assert saver["waits_for"] != "other hosts"


@pytest.mark.parametrize("fault", ["loader", "forward"])
def test_a_hang_is_one_page_and_the_other_hosts_say_that_they_wait(network, jobs, fired, fault):
    plant(network, jobs, fired, fault)

    for job in jobs:
        assert_one_page(job, fired, fault, "TrainingStalled")
        for warning in fired(job, "warning"):
            assert (warning["alertname"], warning["cause"]) == ("TrainingStalled", "collective_hang")
            assert "waits for another host" in warning["summary"]
    assert "no_progress" not in str(network.status(1)["advice"])


def test_a_crash_is_one_page_and_the_other_hosts_say_that_another_failed_first(network, jobs, fired):
    plant(network, jobs, fired, "crash")

    for job in jobs:
        assert_one_page(job, fired, "crash", "TrainingDied")
        for warning in fired(job, "warning"):
            assert warning["alertname"] == "TrainingDied"
            assert warning["summary"].endswith("died: another host failed first.")
