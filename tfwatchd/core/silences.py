"""A user's wish not to hear of one job for a while."""

from dataclasses import dataclass

from tfwatchd.core.incidents import Alert, Finding


@dataclass(frozen=True, slots=True)
class Silence:
    title: str
    job_key: str  # empty for a run whose job is not visible
    pid: int | None
    run: str  # it also holds for the same user's next job in this run
    user: str  # the job's
    by: str
    until: float

    @property
    def key(self) -> str:
        return self.job_key or self.run

    def holds_for(self, job_key: str, run: str, user: str) -> bool:
        return bool(job_key and job_key == self.job_key) or bool(run and (run, user) == (self.run, self.user))

    def covers(self, finding: Finding) -> bool:
        # These two are about all who use that GPU or disk.
        is_shared = finding.alert in (Alert.GPU_FAULT, Alert.DISK)
        return not is_shared and self.holds_for(
            finding.about.job_key, finding.run, dict(finding.labels).get("user", "")
        )
