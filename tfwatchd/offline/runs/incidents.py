"""Joins the incidents that a daemon has stored to the runs that they were about. A log alone cannot show a hang."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from tfwatchd.core.incidents import Alert, Incident

# An incident further from the log's times is about another job that used the same folder.
BEFORE_SECONDS, AFTER_SECONDS = 60, 86400
# A log's times may be whole seconds.
SLACK_SECONDS = 5


class Stored:
    def __init__(self, incidents: Iterable[Incident]) -> None:
        self._by_run = defaultdict(list)
        for each in incidents:
            self._by_run[each.finding.run].append(each)

    def of(self, run: Mapping[str, Any], paths: Iterable[str], modified_wall_time: float) -> list[dict[str, Any]]:
        """`paths` are the names that a daemon may have had for the run."""
        names = {name for path in paths for name in (path, os.path.realpath(path))}
        start, end = run["first_time"] or -math.inf, run["last_time"] or modified_wall_time
        stepped = run["last_run"]["last_time"] if run["last_run"] else end
        found = (each for name in names for each in self._by_run.get(name, ()))
        return [
            {
                "id": each.id,
                "alert": each.finding.alert.value,
                "cause": each.finding.cause,
                "time": each.started_wall_time,
                "ended": each.ended_wall_time,
                "is_final": each.finding.alert in (Alert.STALLED, Alert.DIED)
                and each.started_wall_time >= stepped - SLACK_SECONDS,
            }
            for each in sorted(found, key=lambda each: each.started_wall_time)
            if start - BEFORE_SECONDS <= each.started_wall_time <= end + AFTER_SECONDS
        ]
