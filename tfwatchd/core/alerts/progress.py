"""Puts a stall or a slowdown into words, from the checks that the judge made."""

from collections.abc import Iterator

from tfwatchd.core import causes, tuning
from tfwatchd.core.alerts import evidence
from tfwatchd.core.frame import Role
from tfwatchd.core.frame.missing import at_least
from tfwatchd.core.history import input_pipeline, queues
from tfwatchd.core.incidents import Alert, Finding, Incident
from tfwatchd.core.judge import check, ras, timers
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import DEGRADED, Phase
from tfwatchd.core.text import brief, duration, number

_CAUSES = {Alert.STALLED: causes.OF_STALLS, Alert.STARVED: causes.OF_STARVATION, Alert.SLOW: causes.OF_SLOWNESS}


def describe(case: Case, incident: Incident | None, is_judged: bool) -> Finding:
    """The last words stand while the job recovers, and a cause that was named is not given up for none."""
    alert = case.verdict.alert
    assert alert
    is_due = timers.due_alert(case.verdict) is not None and (alert is Alert.STALLED) != (case.verdict.phase in DEGRADED)
    if incident and (not (is_judged and is_due) or _load_is_back(case)):
        return incident.current
    # A stuck rank that stirs again has not moved the fault to another host.
    if incident and incident.current.is_certain and case.verdict.timeout.is_for_other_hosts:
        return incident.current
    explanation = causes.explain(_CAUSES[alert], case.focus)
    if incident and explanation.cause == "unknown" != incident.current.cause:
        return incident.current
    figures = _of_a_stall(case) if alert is Alert.STALLED else _of_a_slowdown(case)
    return evidence.finding(alert, case, figures, explanation)


def _load_is_back(case: Case) -> bool:
    return (
        case.verdict.phase in DEGRADED
        and case.verdict.load_fell
        and at_least(case.focus.usage.load, tuning.USUAL_RATIO)
    )


def _of_a_stall(case: Case) -> Iterator[str]:
    verdict = case.verdict
    progress = case.run.progress
    doing = {Phase.OTHER_WORK: "busy with no step", Phase.SPINNING: "busy but getting no work done"}.get(
        verdict.phase, "idle"
    )
    doubt = f", though {verdict.timeout.doubt}" if verdict.timeout.doubt else ""
    yield f"{doing} for {duration(verdict.seconds)}{doubt}"
    if progress.step or progress.has_stepped:
        yield f"{progress.unit} {progress.step:,} was the last logged, {duration(case.silence_seconds)} ago"
        yield evidence.unsaved(case)
    elif not case.job.reading.leads:
        yield "its ranks on this host log no step"
    elif any(process.is_silent and process.pid in case.job.reading.pids for process in case.frame.unread):
        yield "its output file is still empty, which python -u may fix"
    else:
        yield "no step was logged yet" if case.job.has_log else "no log of it was found"
    yield ras.awaited(case)
    for signal in case.raised(Role.BLOCKED_SECONDS):
        yield f"it has waited {duration(signal.value)} for its next batch"


def _of_a_slowdown(case: Case) -> Iterator[str]:
    checks = case.checks
    progress = case.run.progress
    lasted = duration(case.verdict.seconds)
    if rate := checks.met(check.RATE):
        yield f"down from {number(rate.usual or 0)} to {number(rate.value or 0)} {progress.unit}s/s for {lasted}"
    elif load := checks.met(check.LOAD):
        yield f"training has run at {load.value:.0%} of its usual load for {lasted}"
    elif isinstance(progress.steps_per_second, float):
        yield f"{number(progress.steps_per_second)} {progress.unit}s/s"
    if loaders := checks.met(check.LOADERS):
        yield f"its loader processes have work {loaders.value:.0%} of the time"
    queue = input_pipeline.emptiest(progress)
    if queue and (drained := checks.met(check.QUEUE)):
        yield f"the queue {queue.tag} is {drained.value:.0%} full"
        yield queues.stage_behind(progress, queue.tag, case.thresholds.queue_low_ratio)
    elif queue:
        yield f"the queue {queue.tag} last read {queue.fill_ratio:.0%} full"
    if (wait := checks.get(check.LOGGED_WAIT)) and (rate or wait.is_met):
        yield f"{wait.value:.0%} of each step is spent waiting for data"
    if op := case.run.slowest_op:
        took = f"{brief(op.seconds)} of {brief(op.step_seconds)}"
        yield f"the slowest op in its trace of step {op.step:,} is {op.name} ({op.type}), with {took}"
