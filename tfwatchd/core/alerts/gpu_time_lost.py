"""Counts the GPU-seconds that troubles cost."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfwatchd.core.alerts import gpu_idle
from tfwatchd.core.frame.missing import (
    first_known,
    known_or,
)
from tfwatchd.core.incidents import Alert, Finding, Incident
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Phase

MAX_SERIES = 1000
_SLOWDOWNS = (Alert.STARVED, Alert.SLOW)
_COSTLY = (Alert.STALLED, Alert.NOT_FINITE, Alert.GPU_IDLE, Alert.STARVED, Alert.SLOW)  # the first that fires counts


class Loss(NamedTuple):
    alert: str
    cause: str
    user: str
    gpu_seconds: float


def add(
    before: tuple[Loss, ...], judged: Sequence[tuple[Case, Sequence[Finding]]], firing: Mapping[str, Incident]
) -> tuple[Loss, ...]:
    """A GPU that several jobs hold is split between them."""
    if not any(findings for _, findings in judged):
        return before
    lost = {(loss.alert, loss.cause, loss.user): loss.gpu_seconds for loss in before}
    holders = Counter(gpu.uuid for case, _ in judged for gpu in gpu_idle.held(case))
    for case, findings in judged:
        costly = (finding for finding in findings if finding.alert in _COSTLY)
        finding = min(costly, key=lambda finding: _COSTLY.index(finding.alert), default=None)
        gpus = sum(1 / holders[gpu.uuid] for gpu in gpu_idle.held(case))
        if finding is None or not gpus:
            continue
        seconds = case.job.latest.seconds
        cause = finding.cause
        if incident := firing.get(finding.key):
            cause = incident.finding.cause
        elif not any(f"{alert}/{case.subject}" in firing for alert in _COSTLY):
            seconds = max(seconds, _seconds_before(case, finding.alert))
        key = (finding.alert.value, cause, case.job.reading.owner.user)
        if key not in lost and len(lost) >= MAX_SERIES:
            key = (finding.alert.value, cause, "")
        share = slowed_ratio(case) if finding.alert in _SLOWDOWNS else 1
        lost[key] = lost.get(key, 0) + gpus * seconds * share
    return tuple(Loss(*key, seconds) for key, seconds in lost.items())


def _seconds_before(case: Case, alert: Alert) -> float:
    """What it took to be sure was lost too."""
    if alert is Alert.GPU_IDLE:
        return case.job.gpu_idle_seconds
    return 0 if alert is Alert.NOT_FINITE or case.verdict.phase is Phase.OTHER_WORK else case.verdict.seconds


def slowed_ratio(case: Case) -> float:
    """The share of its usual pace that a slow job lacks."""
    usage = case.focus.usage
    load = usage.load if case.verdict.load_fell else usage.gpu_ratio  # where it was never well, all idle time counts
    kept = first_known(case.run.pace_ratio(case.slow_segments[-3:]), load)
    return max(0.0, 1 - known_or(kept, 1))
