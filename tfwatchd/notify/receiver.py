"""A receiver's settings, which alerts are for it, and what it answers."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from tfwatchd.core.dicts import only
from tfwatchd.core.incidents import Alert
from tfwatchd.core.text import clean

MAX_ANSWER_LENGTH = 200
# Shorter parts of a URL are words such as "api" and "hook".
MIN_SECRET_LENGTH = 6
_CRITICAL_IF_CERTAIN = {alert for alert in Alert if alert.severity == "critical"}


class Answer(NamedTuple):
    text: str
    delivered: bool = False
    retry: bool = False
    retry_after_seconds: float = 0


@dataclass(frozen=True)
class Match:
    """By label, the patterns of which one must fit."""

    patterns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    until_wall_time: float = math.inf

    def fits(self, labels: Mapping[str, str], wall_time: float) -> bool:
        return wall_time < self.until_wall_time and all(
            any(fnmatchcase(labels.get(name, ""), pattern) for pattern in patterns)
            for name, patterns in self.patterns.items()
        )


@dataclass(frozen=True)
class Caution:
    """How a command holds back before it acts on a job."""

    delay_seconds: float = 0
    cooldown_seconds: float = 0
    max_runs: float = math.inf  # for one job, in a day
    first_host_only: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class Receiver:
    kind: str
    name: str = ""
    is_named: bool = False  # by its user; then it stays the same receiver when its URL changes
    url: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    command: tuple[str, ...] = field(default=(), repr=False)
    timeout_seconds: float = 10
    remind_seconds: float = math.inf
    send_resolved: bool = True
    match: Match = field(default_factory=Match)
    copy: int = 0  # how many unnamed ones before it have the same target
    caution: Caution = field(default_factory=Caution)
    accounts: bool | None = None  # by default only for people, under `exec` and `wait`

    @property
    def target(self) -> tuple[object, ...]:
        return self.kind, self.url, self.token, self.command

    @property
    def key(self) -> str:
        """What its outbox goes by."""
        return self.name if self.is_named else self._digest(self.copy)

    @property
    def key_with_filter(self) -> str:
        """What its outbox went by in format 1."""
        return self.name if self.is_named else self._digest(self.match.patterns)

    @property
    def address(self) -> str:
        """The same in any settings that send to the same place."""
        return self._digest()

    @property
    def mark(self) -> str:
        """The same in any settings that send the same alerts to the same place, and too short to give a secret away."""
        return self._digest(self.match.patterns)[:8]

    def takes(self, labels: Mapping[str, str], wall_time: float) -> bool:
        """A command may harm a job, so it gets a guess only if its `severities` ask for warnings."""
        is_guess = labels["severity"] == "warning" and labels["alertname"] in _CRITICAL_IF_CERTAIN
        if is_guess and self.command and "severity" not in self.match.patterns:
            return False
        return self.match.fits(labels, wall_time)

    def takes_account(self, labels: Mapping[str, str]) -> bool:
        """Only the filters that choose jobs apply to one."""
        of_jobs = only(self.match.patterns, ("run", "user"))
        return bool(self.accounts) and Match(of_jobs).fits(labels, 0)

    def _digest(self, *more: object) -> str:
        return hashlib.sha256(repr(self.target + more).encode()).hexdigest()[:16]

    def redact(self, text: str) -> str:
        """A receiver's answer may quote what it was sent."""
        # Only in HTTP's URLs is the host no secret.
        rest = re.sub(r"^https?://([^/?@]*@)?[^/?]*", r"\1", self.url)
        parts = re.split(r"[/?&=:@#]", rest)
        parts += list(map(unquote, parts))
        secrets = [self.url, self.token, *(part for part in parts if len(part) >= MIN_SECRET_LENGTH)]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "...")
        return clean(" ".join(text.split()))[:MAX_ANSWER_LENGTH]
