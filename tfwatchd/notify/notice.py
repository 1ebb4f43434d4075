"""An alert as receivers get it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from tfwatchd.core.accounts.account import Account
from tfwatchd.core.incidents import JOB_ENDED, About, Incident, Resolution


@dataclass(frozen=True, slots=True)
class Notice:
    id: str
    labels: Mapping[str, str]
    summary: str
    evidence: str
    advice: str
    started_wall_time: float
    ended_wall_time: float | None = None
    url: str = ""  # of the daemon
    pid: int | None = None
    is_reminder: bool = False
    thread: str = ""  # the id of the first of those that were sent as one
    about: About = About()  # noqa: RUF009
    action: str = ""  # what was done about it
    account: Account | None = None  # then it is no alert, and is sent once
    last_message: str = ""  # what a person reads instead, if its job has ended
    resolution: Resolution = Resolution.RECOVERED
    is_url_private: bool = False  # a program may use it, but a browser elsewhere cannot

    @property
    def status(self) -> str:
        return "firing" if self.ended_wall_time is None else "resolved"

    @property
    def is_over(self) -> bool:
        """Whether no resolution is still to come."""
        return self.ended_wall_time is not None or self.account is not None

    @property
    def link(self) -> str:
        """To its page."""
        return f"{self.url.rstrip('/')}/#incident={self.id}" if self.url else ""

    @property
    def link_for_people(self) -> str:
        return "" if self.is_url_private else self.link

    @property
    def annotations(self) -> dict[str, str]:
        found = {"summary": self.summary, "evidence": self.evidence, "advice": self.advice, "incident": self.id}
        if self.action:
            found["action"] = self.action
        if self.ended_wall_time is not None:
            found["resolution"] = self.resolution
        if self.pid:
            found["pid"] = str(self.pid)
        if self.is_reminder:
            found["reminder"] = "true"
        return found


def labels_of(incident: Incident) -> dict[str, str]:
    finding = incident.finding
    usual = {"alertname": finding.alert.value, "severity": finding.severity, "cause": finding.cause}
    return {**usual, "run": finding.run, "host": incident.host, **dict(finding.labels)}


def of(incident: Incident, url: str, detail: str = "", actions: Sequence[str] = ()) -> Notice:
    # A resolution repeats its alert, so that a program can match the two.
    finding = incident.current if incident.status == "firing" else incident.finding
    return Notice(
        incident.id,
        labels_of(incident),
        finding.summary,
        f"{finding.evidence} {detail}".rstrip(),
        finding.remedy_beside(detail),
        incident.started_wall_time,
        incident.ended_wall_time,
        url,
        finding.pid,
        about=finding.about,
        action=" ".join(actions),
        resolution=incident.resolution,
    )


def of_account(account: Account, host: str, summary: str, figures: str, advice: str) -> Notice:
    labels = {"alertname": JOB_ENDED, "severity": "info", "cause": account.outcome.value, "run": account.run}
    labels |= {"host": host, "pid": str(account.pid), "name": account.name, "user": account.user}
    account = replace(account, command_digest="")  # it would show which jobs have the same arguments
    return Notice(f"account-{account.id}", labels, summary, figures, advice, account.seen, account=account)


def timestamp(wall_time: float) -> str:
    return datetime.fromtimestamp(wall_time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
