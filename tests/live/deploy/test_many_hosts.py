"""Jobs on 64 simulated hosts, through a real Prometheus and Alertmanager, on the settings that ship.

Each host's scrapes are what the engine made of its story. They play 15 times as fast as they happened.
"""

import functools

from tests.core.test_hosts import RANKED, SLEEPS, STUCK, WAITING, OneRank, at
from tests.support.monitoring import HURRIED, Monitoring, scrape_of, serve, target
from tests.support.story import RUN
from tfwatchd.core.frame import Reason

HOSTS = 64
ODD_HOST = 17
SCRAPES = 30  # of 15 s each, which is past the warning of a host that waits


def tape(act, places=None):
    """`act` plays the 15 s before each scrape. The first scrape is of healthy training."""
    story = OneRank(places, job_fields=(*RANKED, ("group_ratio", 1 / HOSTS))).trains(3)
    scrapes = [scrape_of(story.snapshot)]
    for number in range(SCRAPES):
        act(story, number)
        scrapes.append(scrape_of(story.snapshot))
    return scrapes


def stands(places, state, scrapes=SCRAPES):
    return tape(lambda story, n: story.rests(seconds=15, **state) if n < scrapes else story.trains(seconds=15), places)


def dies(when, lost_a_peer):
    def act(story, number):
        if number == when:
            story.exits(1 << 8, reason=Reason.EXCEPTION, lost_a_peer=lost_a_peer)
        story.rests(seconds=15)

    return tape(act)


def test_each_fault_is_one_notification_and_a_long_save_is_none(rig):
    waits = stands(*WAITING["barrier"])
    saving = (at("sleeping", "saving", in_own_code=True),), SLEEPS
    # By group: the odd host's tape, and that of the others. They may be seen to die before it is.
    tapes = {
        "stuck": (stands(*STUCK["loader on a socket"]), waits),
        "crashed": (dies(1, lost_a_peer=False), dies(0, lost_a_peer=True)),
        "all-wait": (waits, waits),
        "saves": (stands(*saving, scrapes=16), stands(*WAITING["barrier"], scrapes=16)),
    }
    played = []

    @functools.cache
    def all_jobs(is_odd, number):
        """Each host has a part of each job. A series that they share is the host's own."""
        lines = {}
        for group, (odd, other) in tapes.items():
            text = (odd if is_odd else other)[number].decode().replace("node-1:29500", group).replace(RUN, group)
            lines |= {line.rpartition(" ")[0]: line for line in text.splitlines() if not line.startswith("#")}
        return "\n".join([*lines.values(), ""]).encode()

    def scrape(path):
        if played and path == "/0":
            played.append(min(played[-1] + 1, SCRAPES))
        return all_jobs(path == f"/{ODD_HOST}", played[-1] if played else 0)

    url = serve(rig, scrape)
    targets = [target(url, instance=f"gpu-{host}", __metrics_path__=f"/{host}") for host in range(HOSTS)]
    monitoring = Monitoring(rig, targets, HURRIED | {"group_interval: 5m": "group_interval: 2s"})
    rig.wait(lambda: monitoring.values("sum(up)") == [len(targets)], 90)
    played.append(0)

    inhibited = {("TrainingStalled", "stuck"): 63, ("TrainingStalled", "all-wait"): 64, ("TrainingDied", "crashed"): 63}
    rig.wait(lambda: monitoring.inhibited() == inhibited, 120)
    seen = len(played)
    rig.wait(lambda: len(played) > seen + 8, 60)  # past the wait of a warning that was not inhibited

    told = [[alert["labels"] for alert in message["alerts"]] for message in rig.receiver.messages]
    assert sorted((one["group"], one["alertname"], one["severity"], one.get("instance")) for (one,) in told) == [
        ("all-wait", "TrainingJobHung", "critical", None),
        ("crashed", "TrainingDied", "critical", f"gpu-{ODD_HOST}"),
        ("stuck", "TrainingStalled", "critical", f"gpu-{ODD_HOST}"),
    ]
