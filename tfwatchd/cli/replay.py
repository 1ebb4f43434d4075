"""`tfwatchd replay`: a recording, run through the rules again."""

import os
from argparse import Namespace
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from tfwatchd import packed
from tfwatchd.cli import output
from tfwatchd.core.errors import Failed
from tfwatchd.core.incidents import Incident
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.text import duration
from tfwatchd.daemon import settings
from tfwatchd.offline import replay
from tfwatchd.store import recordings
from tfwatchd.store.codec import Unreadable
from tfwatchd.views import explanations, incidents, strict_json
from tfwatchd.views.text import clock, count

_verdict = itemgetter("phase", "alert")


def _changes(snapshot: Snapshot, jobs: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Brings `jobs` up to date, and yields those that have a new phase or alert."""
    for job in explanations.document(snapshot)["jobs"]:
        key = job["job_key"] or job["run"]
        if key not in jobs or _verdict(jobs[key]) != _verdict(job):
            yield {"time": snapshot.frame.wall_time, **job}
        jobs[key] = job


def main(options: Namespace) -> None:
    other = settings.load(options.config, os.environ, {}, secrets=()).thresholds if options.config else None
    found: dict[str, Incident] = {}
    times = []
    damage = None
    jobs: dict[str, Any] = {}
    changes: list[dict[str, Any]] = []
    try:
        with open(options.file, "rb") as file:
            if packed.is_too_dense(file):
                raise Failed(f"{options.file} {packed.TOO_DENSE}")
            for snapshot, transitions in replay.play(recordings.read(file, options.file), other):
                times.append(snapshot.frame.wall_time)
                found |= {incident.id: incident for incident in (*snapshot.incidents, *transitions)}
                if options.explain:
                    changes += _changes(snapshot, jobs)
    except OSError as error:
        damage = f"cannot read {options.file}: {error.strerror}"
    except Unreadable as error:
        damage = str(error)
    if not times:
        raise Failed(damage or f"{options.file} holds no frames")
    documents = [incidents.document(incident) for incident in found.values()]
    if options.json:
        explained = {"jobs": list(jobs.values()), "changes": changes} if options.explain else {}
        print(strict_json.pretty({"frames": len(times), "incidents": documents[::-1], **explained}))
    else:
        using = f"the thresholds of {options.config}" if other else "the recorded thresholds"
        lasted = duration(max(0, times[-1] - times[0]))
        lines = [f"{len(times)} frames over {lasted}, with {using}: {count(len(found), 'incident')}."]
        for change in changes:
            title = f"{clock(change['time'], '%H:%M:%S')} {change['title']}"
            lines += ["", *explanations.lines([change | {"title": title}])]
        for document in documents:
            lines += ["", *incidents.lines(document)]
        output.show(lines)
    if damage:
        raise Failed(f"{damage}; only the frames before that were played")
