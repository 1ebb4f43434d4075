"""Joins the incidents that a daemon has stored to the runs that they were about. A log alone cannot show a hang."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from tfwatchd.core.incidents import Alert, Finding, Incident

# An incident further from the log's times is about another job that used the same folder.
BEFORE_SECONDS = 60
AFTER_SECONDS = 86400
# A log's times may be whole seconds.
SLACK_SECONDS = 5


class Stored:
    def __init__(self, incidents: Iterable[Incident]) -> None:
        self._by_run = defaultdict(list)
        self._findings: dict[str, Finding] = {}  # by id
        for incident in incidents:
            self._findings[incident.id] = incident.finding
            self._by_run[incident.finding.run].append(incident)

    def death(self, entries: Iterable[Mapping[str, Any]]) -> Finding | None:
        """The certain one that ended a run, among what `of` has found."""
        for entry in entries:
            finding = self._findings[entry["id"]]
            if entry["is_final"] and finding.alert is Alert.DIED and finding.is_certain:
                return finding
        return None

    def of(self, run: Mapping[str, Any], paths: Iterable[str], modified_wall_time: float) -> list[dict[str, Any]]:
        """`paths` are the names that a daemon may have had for the run."""
        names = {name for path in paths for name in (path, os.path.realpath(path))}
        start = run["first_time"] or -math.inf
        end = run["last_time"] or modified_wall_time
        stepped = run["last_run"]["last_time"] if run["last_run"] else end
        found = (incident for name in names for incident in self._by_run.get(name, ()))
        return [
            {
                "id": incident.id,
                "alert": incident.finding.alert.value,
                "cause": incident.finding.cause,
                "time": incident.started_wall_time,
                "ended": incident.ended_wall_time,
                "is_final": incident.finding.alert in (Alert.STALLED, Alert.DIED)
                and incident.started_wall_time >= stepped - SLACK_SECONDS,
            }
            for incident in sorted(found, key=lambda incident: incident.started_wall_time)
            if start - BEFORE_SECONDS <= incident.started_wall_time <= end + AFTER_SECONDS
        ]
