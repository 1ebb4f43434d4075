"""A source that worked no longer answers."""

from collections.abc import Mapping

from tfwatchd.core.frame import Frame
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.text import duration
from tfwatchd.core.thresholds import Thresholds

# By source: what is lost, and what to try.
_LOSSES = {
    "logs": ("the logs", "Check that the file system under the log directory answers, and may be read."),
    "nvml": ("the GPUs", "Try nvidia-smi. After a driver upgrade, reload the driver or reboot."),
}


def remember(worked: Mapping[str, float], frame: Frame) -> dict[str, float]:
    """When each source last worked, in monotonic seconds. One that never did is no loss."""
    return {**worked, **{source.name: frame.monotonic_seconds for source in frame.sources if not source.problem}}


def detect(worked: Mapping[str, float], frame: Frame, thresholds: Thresholds) -> list[Finding]:
    findings = []
    for source in frame.sources:
        seconds = frame.monotonic_seconds - worked.get(source.name, frame.monotonic_seconds)
        if source.problem and seconds >= thresholds.blind_seconds:
            lost, remedy = _LOSSES.get(source.name, (f"the {source.name} readings", "Read the daemon's log."))
            summary = f"tfwatchd can no longer see {lost}, and may miss trouble."
            evidence = f"failing for {duration(seconds)}: {source.problem}."
            labels = (("source", source.name),)
            findings.append(Finding(Alert.BLIND, source.name, "unknown", "", summary, evidence, remedy, labels))
    return findings
