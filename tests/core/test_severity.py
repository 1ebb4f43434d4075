"""A finding that is not certain is a warning wherever it is shown, and no command acts on it."""

from dataclasses import replace

import pytest

from tests.support.story import RUN, Story
from tfwatchd.core import incidents
from tfwatchd.core.frame import Frame
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.snapshot import Outputs
from tfwatchd.daemon import receivers
from tfwatchd.notify import notice
from tfwatchd.views import metrics, status

FRAME = Frame(1.8e9, 0, "gpu-07")


def finding(alert=Alert.DIED, is_certain=False):
    return Finding(alert, RUN, "unknown", RUN, "It is gone.", "", "", is_certain=is_certain)


def opened(found):
    _, (incident,) = incidents.reconcile({}, [found], FRAME)
    return incident


@pytest.mark.parametrize(("is_certain", "severity"), [(True, "critical"), (False, "warning")])
def test_labels_metrics_and_screens_agree(is_certain, severity):
    incident = opened(finding(is_certain=is_certain))
    snapshot = replace(Story().trains(seconds=6).snapshot, incidents=(incident,))
    document = status.document(snapshot, (), Outputs())
    families = {family.name: family for family in metrics.families(snapshot, (), Outputs())}
    assert notice.labels_of(incident)["severity"] == severity
    assert document["alerts"][0]["severity"] == document["verdicts"][0]["level"] == severity
    assert families["tfwatchd_alert_active"].samples[0].labels["severity"] == severity


@pytest.mark.parametrize(
    ("table", "alert", "is_certain", "is_taken"),
    [
        ({"command": ["true"]}, Alert.DIED, False, False),
        ({"command": ["true"], "alerts": ["TrainingDied"]}, Alert.DIED, False, False),
        ({"command": ["true"], "severities": ["critical", "warning"]}, Alert.DIED, False, True),
        ({"command": ["true"]}, Alert.DIED, True, True),
        ({"command": ["true"]}, Alert.GPU_IDLE, True, True),
        ({"url": "http://127.0.0.1/hook"}, Alert.DIED, False, True),
    ],
)
def test_a_command_gets_a_guess_only_if_it_asks_for_warnings(table, alert, is_certain, is_taken):
    labels = notice.labels_of(opened(finding(alert, is_certain)))
    assert receivers.of_table(table).takes(labels, 0) is is_taken


def test_a_warning_that_becomes_certain_pages_once_and_both_resolve_together():
    still_open, told = {}, []
    for second, certainties in enumerate([[False], [True], [False], [True], []]):
        findings = [finding(is_certain=is_certain) for is_certain in certainties]
        still_open, changed = incidents.reconcile(still_open, findings, replace(FRAME, wall_time=second))
        told += [(second, incident.status, incident.finding.severity) for incident in changed]
    assert told == [
        (0, "firing", "warning"),
        (1, "firing", "critical"),
        (4, "resolved", "critical"),
        (4, "resolved", "warning"),
    ]
