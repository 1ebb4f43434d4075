"""The labels that say which job an alert is about."""

from dataclasses import replace

from tfwatchd.core.incidents import About, Finding
from tfwatchd.core.judge.case import Case


def with_job_labels(finding: Finding, case: Case) -> Finding:
    if not case.job.is_visible:
        return finding
    reading = case.job.reading
    labels = dict(finding.labels)
    if case.job.shares_run or not finding.run:
        labels["pid"] = str(reading.pid)
    if reading.name:
        labels["name"] = reading.name
    labels.update(reading.owner.labels)
    process = next((rank for rank in reading.ranks if rank.pid == finding.pid), reading)
    about = About(
        reading.key, process.key, process.started_wall_time, reading.leads, reading.exec_receivers, reading.wrapper_key
    )
    return replace(finding, labels=tuple(labels.items()), pid=finding.pid or reading.pid, about=about)
