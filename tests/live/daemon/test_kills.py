"""The daemon is killed again and again, while alerts come and go."""

import json
import os
import random
import signal
import time
from collections import defaultdict

from tests.support.logs import INSTANT, Diverging, Printing
from tests.support.rig import TFWATCHD

KILLS = int(os.environ.get("KILLS", "20"))  # set it to 200 after a change to the store or the outbox


def test_killed_at_random_moments_while_the_receiver_fails_it_loses_and_repeats_nothing(rig):
    rig.environment["TFWATCHD_STATE_DIR"] = str(state := rig.folder / "state")
    rig.isolate()  # this process writes the table, and would count as a job with the others inside it
    draw = random.Random(5)
    runs = [*(Diverging(rig, f"run{index}", as_table=index == 3) for index in range(4)), Printing(rig)]
    rig.receiver.answers = [(draw.choice([200, 200, 200, 500, 503]), {}) for _ in range(100_000)]
    episodes = dict.fromkeys(runs, 0)

    def heard(run):
        own = [alert for alert in rig.receiver.alerts if alert["labels"]["run"] == str(run.folder)]
        news = [(alert["annotations"]["incident"], alert["status"]) for alert in own]
        return [told for index, told in enumerate(news) if told not in news[index - 1 : index]]

    def act(begin=True):
        """Each run changes its mind as soon as the last change has arrived."""
        for run in runs:
            if len(heard(run)) == episodes[run] and (begin or episodes[run] % 2):
                episodes[run] += 1
                run.diverges(episodes[run] % 2)

    (rig.folder / "tfwatchd.toml").write_text(INSTANT.format(""))
    command = [TFWATCHD, "run", rig.logs, "--config=tfwatchd.toml", "--listen=127.0.0.1:0"]
    command += ["--webhook", rig.receiver.url]
    kills = 0
    while kills < KILLS or sum(episodes.values()) < KILLS or min(episodes.values()) < 4:
        assert kills < 10 * KILLS, episodes
        rig.daemon = rig.spawn("daemon", command)
        if kills % 10:  # the others while it starts
            rig.wait(lambda: "listening" in rig.output())
        until = time.monotonic() + draw.uniform(0, 0.4)
        while time.monotonic() < until:
            act()
            time.sleep(0.002)
        if kills % 7 == 1:  # a console takes longer to find than most of these daemons live
            rig.wait(lambda target=episodes[runs[-1]] + 1: act() or episodes[runs[-1]] >= target)
        os.killpg(rig.daemon.pid, signal.SIGKILL)
        rig.daemon.wait()
        assert "Traceback" not in rig.output()
        kills += 1

    rig.receiver.answers = []
    rig.start_daemon(INSTANT.format(""))
    rig.wait(lambda: act(begin=False) or all(len(heard(run)) >= episodes[run] + episodes[run] % 2 for run in runs))
    rig.ticks(8)
    stored = defaultdict(list)
    for incident in reversed(json.loads(rig.tfwatchd("incidents", "--json").stdout)["incidents"]):
        stored[incident["run"]] += [(incident["id"], "firing"), (incident["id"], "resolved")]
    for run in runs:
        assert heard(run) == stored[str(run.folder)]
        assert len(heard(run)) == episodes[run]
    assert not list(state.glob("*damaged*"))
