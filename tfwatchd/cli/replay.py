"""`tfwatchd replay`: a recording, run through the rules again."""

import os
from argparse import Namespace

from tfwatchd.core.errors import Failed
from tfwatchd.core.incidents import Incident
from tfwatchd.core.text import duration
from tfwatchd.daemon import settings
from tfwatchd.offline import replay
from tfwatchd.store import recordings
from tfwatchd.store.codec import Unreadable
from tfwatchd.views import incidents, strict_json, terminal


def main(options: Namespace) -> None:
    other = settings.load(options.config, os.environ, {}, secrets=()).thresholds if options.config else None
    found: dict[str, Incident] = {}
    times, damage = [], None
    try:
        with open(options.file, "rb") as file:
            for snapshot, transitions in replay.play(recordings.read(file, options.file), other):
                times.append(snapshot.frame.wall_time)
                found |= {each.id: each for each in (*snapshot.incidents, *transitions)}
    except OSError as error:
        damage = f"cannot read {options.file}: {error.strerror}"
    except Unreadable as error:
        damage = str(error)
    if not times:
        raise Failed(damage or f"{options.file} holds no frames")
    documents = [incidents.document(each) for each in found.values()]
    if options.json:
        print(strict_json.pretty({"frames": len(times), "incidents": documents[::-1]}))
    else:
        using = f"the thresholds of {options.config}" if other else "the recorded thresholds"
        count = terminal.count(len(found), "incident")
        lines = [f"{len(times)} frames over {duration(max(0, times[-1] - times[0]))}, with {using}: {count}."]
        print(terminal.text([*lines, *(line for each in documents for line in ("", *incidents.told(each)))]), end="")
    if damage:
        raise Failed(f"{damage}; only the frames before that were played")
