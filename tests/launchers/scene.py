"""What a job of four ranks on two hosts goes through under each launcher."""

import time

from tests.support.rig import REPOSITORY

BUILD = REPOSITORY / "build"
STORE = "tcp://192.0.2.1:29500"
# Well past the time in which a stuck rank pages.
SAVE_SECONDS = 150
_LINES = (REPOSITORY / "tests/trainers/launched.py").read_text().splitlines()
HANG_LINE = next(number for number, line in enumerate(_LINES, 1) if line.endswith("# the loader hangs here"))


def pages(host):
    alerts = [alert["labels"] | alert["annotations"] for alert in host.receiver.alerts if alert["status"] == "firing"]
    return [alert for alert in alerts if alert["severity"] == "critical"]


def troubles(host):
    # No test plants this one. It is the truth about a busy machine.
    return [alert for alert in host.receiver.alerts if alert["labels"]["cause"] != "cpu_contention"]


def jobs_once(host, condition):
    return host.wait(lambda: jobs if condition(jobs := host.status()["jobs"]) else time.sleep(1), 600)


def ranks_of(job):
    return [rank["rank"] for rank in job["ranks"]]


def assert_names_the_hang(page, rank):
    assert (page["alertname"], page["rank"]) == ("TrainingStalled", str(rank))
    assert f"launched.py:{HANG_LINE}" in str(page)


def saves_and_then_hangs(hosts, trainer, group):
    shown = {host: jobs_once(host, lambda jobs: any(len(job["ranks"]) == 2 for job in jobs)) for host in hosts}
    first, second = sorted(hosts, key=lambda host: ranks_of(shown[host][0]))
    (printing,) = jobs_once(first, lambda jobs: any(job["usual_steps_per_second"] for job in jobs))
    (silent,) = second.status()["jobs"]
    assert (ranks_of(printing), ranks_of(silent)) == ([0, 1], [2, 3])
    assert printing["group"] == silent["group"]
    assert printing["group"].startswith(group)
    assert [host.metric("tfwatchd_job_group_share_ratio") for host in hosts] == [0.5, 0.5]

    trainer.do(step="save")
    first.watch(SAVE_SECONDS)
    saved_at = first.status()["jobs"][0]["step"]
    trainer.do()
    jobs_once(first, lambda jobs: jobs[0]["step"] > saved_at + 2)  # under Ray, it may count reports
    first.watch(20)
    assert troubles(first) + troubles(second) == []

    trainer.do(rank3={"loader": "hang"})
    began = time.monotonic()
    second.wait(lambda: pages(second) or time.sleep(0.5), 240)
    print(f"the page came after {time.monotonic() - began:.0f} s:", pages(second))
    first.watch(45)
    (page,) = pages(second)
    assert_names_the_hang(page, 3)
    assert (page["host"], page["group"], pages(first)) == (second.status()["hostname"], silent["group"], [])
