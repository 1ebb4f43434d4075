"""Plays a recording through today's rules, and shows what a receiver, the status and a scrape would have had."""

import json
import tomllib
from pathlib import Path

from tests.lab import keep
from tfwatchd.core import engine
from tfwatchd.core.snapshot import Outputs
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.notify import notice, webhook
from tfwatchd.views import metrics, status

RECORDINGS = Path(__file__).with_name("recordings")
LOGS = "/scene/logs"
RUN = f"{LOGS}/run"
# Short windows keep the recordings small. A change here needs all of them to be made again.
SETTINGS = """
interval = 0.5
[thresholds]
stall_seconds = 6
slow_seconds = 8
recover_seconds = 3
not_finite_seconds = 2
blind_seconds = 2
"""


class Moment:
    """What was to be seen after one frame. `alerts` are all that had been sent by then."""

    def __init__(self, snapshot, alerts):
        self.time = snapshot.frame.wall_time
        self.alerts = alerts
        self._snapshot = snapshot

    @property
    def story(self):
        return [(alert["status"], alert["labels"]["alertname"], alert["labels"]["cause"]) for alert in self.alerts]

    def status(self):
        return status.document(self._snapshot, (), Outputs())

    def run(self, name="run"):
        return next((run for run in self.status()["runs"] if run["run"].endswith(f"/logs/{name}")), {})

    def waits_for(self):
        return [job["waits_for"] for job in self.status()["jobs"]]

    def metric(self, name, **labels):
        """None if there is no such series."""
        for family in metrics.families(self._snapshot, (), Outputs()):
            for sample in family.samples:
                if sample.name == name and labels.items() <= sample.labels.items():
                    return sample.value
        return None


class Replay:
    def __init__(self, frames, thresholds, facts):
        self.facts = facts
        self.moments = []
        state = engine.State()
        alerts = []
        for frame in frames:
            state, snapshot, transitions = engine.step(state, frame, thresholds)
            alerts = alerts + [webhook.entry(notice.of(incident, "")) for incident in transitions]
            self.moments.append(Moment(snapshot, alerts))
        self.end = self.moments[-1]

    def at(self, mark):
        return [moment for moment in self.moments if moment.time <= self.facts[mark]][-1]


def labels(alert, *names):
    return tuple(alert["labels"].get(name) for name in ("alertname", "cause", *names))


def of_scene(name):
    """With the short windows that it was recorded with."""
    frames = keep.frames_of(RECORDINGS / f"{name}.tfwatchd")
    facts_file = RECORDINGS / f"{name.partition('.')[0]}.json"
    facts = json.loads(facts_file.read_text()) if facts_file.exists() else {}
    return Replay(frames, Thresholds(**tomllib.loads(SETTINGS)["thresholds"]), facts)


def of_lab(name):
    """With the default settings."""
    return Replay(keep.load(name), Thresholds(), keep.truths()[name])
