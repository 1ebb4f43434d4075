"""Real Ray Train, on two hosts and in a sweep."""

import sys
import tempfile
import time

from tests.launchers import scene
from tests.support.rig import REPOSITORY

HEAD = "192.0.2.1:6379"
START = ("start", "--num-cpus=2", "--node-ip-address=192.0.2.1", "--object-store-memory=100000000")


def install(host):
    # A socket's path must be short.
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    host.on_close(folder.cleanup)
    path = f"{REPOSITORY}:{scene.BUILD / 'ray/site-packages'}"
    host.environment |= {"PYTHONPATH": path, "RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": folder.name}


def ray(host, *arguments):
    assert host.spawn("ray", [sys.executable, "-m", "ray.scripts.scripts", *arguments]).wait() == 0, host.output("ray")


def test_a_save_is_quiet_and_a_hang_pages_once(hosts):
    first, second = hosts
    second.environment["HOME"] = first.environment["HOME"]  # it holds the cluster's token
    for host in hosts:
        install(host)
    ray(first, "get-auth-token", "--generate")
    ray(first, *START, "--head", "--include-dashboard=false")
    ray(second, *START, f"--address={HEAD}", "--dashboard-agent-listen-port=0")

    trainer = first.start_trainer("launched", ray_workers=4, ray_address=HEAD)
    scene.saves_and_then_hangs(hosts, trainer, "ray-")


def test_two_trials_of_a_sweep_are_two_jobs(new_host):
    host = new_host("node1")
    install(host)
    trainer = host.start_trainer("launched", ray_workers=2, trials=2)
    jobs = scene.jobs_once(host, lambda jobs: sum(bool(job["usual_steps_per_second"]) for job in jobs) >= 2)
    assert [(scene.ranks_of(job), job["group"]) for job in jobs] == [([0, 1], "")] * 2

    trainer.do(trial1={"rank1": {"loader": "hang"}})
    host.wait(lambda: scene.pages(host) or time.sleep(0.5), 240)
    # Now the driver has nothing left to print either.
    trainer.do(rank1={"loader": "hang"})
    host.wait(lambda: scene.pages(host)[1:] or time.sleep(0.5), 240)
    host.watch(60)

    assert [page["name"].rpartition(" ")[2] for page in scene.pages(host)] == ["trial1", "trial0"]
    assert len(scene.troubles(host)) == 2
    for page in scene.pages(host):
        scene.assert_names_the_hang(page, 1)
