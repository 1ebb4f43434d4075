"""A source that worked no longer answers, or an exception of ours keeps a job from being watched."""

from collections.abc import Mapping

from tfwatchd.core.frame import Error, Frame
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.text import duration
from tfwatchd.core.thresholds import Thresholds

# By source: what is lost, and what to try.
_LOSSES = {
    "logs": ("the logs", "Check that the file system under the log directory answers, and that tfwatchd may read it."),
    "nvml": ("the GPUs", "Try nvidia-smi. After a driver upgrade, reload the driver or reboot."),
}
# They read the same file systems as the logs, so one mount that hangs stops them all.
_BESIDE_THE_LOGS = ("discovery", "checkpoints")


def remember(worked: Mapping[str, float], frame: Frame, thresholds: Thresholds) -> dict[str, float]:
    """When each source last worked, in monotonic seconds. One that never did is no loss.

    One that fails with the logs counts as working, so that the logs' alert is the only one.
    """
    now = frame.monotonic_seconds
    working = {source.name for source in frame.sources if not source.problem}
    if "logs" in worked.keys() - working:
        not_yet_lost = {name for name, last in worked.items() if now - last < thresholds.blind_seconds}
        working |= not_yet_lost.intersection(_BESIDE_THE_LOGS)
    return {**worked, **dict.fromkeys(sorted(working), now)}


def detect(worked: Mapping[str, float], frame: Frame, thresholds: Thresholds) -> list[Finding]:
    findings = []
    for source in frame.sources:
        seconds = frame.monotonic_seconds - worked.get(source.name, frame.monotonic_seconds)
        if seconds >= thresholds.blind_seconds:
            lost, remedy = _LOSSES.get(source.name, (f"the {source.name} readings", "Read the daemon's log."))
            summary = f"tfwatchd can no longer see {lost}, and may miss a problem."
            evidence = f"failing for {duration(seconds)}: {source.problem}."
            labels = (("source", source.name),)
            findings.append(Finding(Alert.BLIND, source.name, "unknown", "", summary, evidence, remedy, labels))
    return findings


def hold(before: Mapping[Error, float], frame: Frame, thresholds: Thresholds) -> dict[Error, float]:
    """When each error last came. The job's past is lost with it, so a tick that works is no recovery yet."""
    now = frame.monotonic_seconds
    held = {error: came for error, came in before.items() if now - came < thresholds.hold_seconds}
    return held | dict.fromkeys(frame.errors, now)


def of_error(error: Error) -> Finding:
    what = error.run or error.subject or "this host's jobs"
    if error.pid and not error.run:
        name = dict(error.labels).get("name") or "the job"
        what = f"{name} (pid {error.pid})"
    return Finding(
        Alert.BLIND,
        f"{error.source} {error.subject}",
        "unknown",
        error.run,
        summary=f"tfwatchd has hit an internal error, and may miss a problem with {what}.",
        evidence=f"{error.exception} was raised in the {error.source}.",
        remedy="Report it, with the traceback from the daemon's log and this incident's recording.",
        labels=(("source", error.source), *error.labels),
        pid=error.pid,
    )
