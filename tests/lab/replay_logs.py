"""Feeds finished event files to the rules as if they were being written, and prints what would have been sent.

The logs are all that is left of those jobs, so this tries only what a log alone can raise: replay_logs FOLDER...
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.support.records import record
from tfwatchd.core import engine
from tfwatchd.core.frame import Frame, RunReading
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.formats.format import Options
from tfwatchd.formats.tail import Tail
from tfwatchd.formats.tfevents import names
from tfwatchd.formats.tfevents.events import decode
from tfwatchd.formats.tfevents.records import RecordReader

TICK_SECONDS = 3


def replay(run, files, folder):
    pending, tails = [], {}
    for index, (path, prefix) in enumerate(sorted(files, key=lambda each: each[0].name)):
        with path.open("rb") as file:
            records = RecordReader().read(file.fileno(), path.stat().st_size, 1 << 60)
            pending += [(decode(data).wall_time, f"{folder}/{index:04}", data) for some in records for data in some]
        Path(folder, f"{index:04}").write_bytes(b"")
        tails[index] = Tail(f"{folder}/{index:04}", prefix, Options())
    pending.sort(key=lambda each: each[0])
    state, now, alerts, due = engine.State(), pending[0][0], [], 0
    while due < len(pending):
        now += max(TICK_SECONDS, (pending[due][0] - now) / 10)
        while due < len(pending) and pending[due][0] <= now:
            with open(pending[due][1], "ab") as file:
                file.write(record(pending[due][2]))
            due += 1
        series = tuple(each for tail in tails.values() for each in tail.poll())
        reading = RunReading(run, tuple(tail.label for tail in tails.values()), series)
        state, snapshot, transitions = engine.step(state, Frame(now, now, "host", runs=(reading,)), Thresholds())
        alerts += [each.finding for each in transitions if each.status == "firing"]
    print(f"{run}: {len(pending)} events to step {snapshot.runs[0].step}, {len(alerts)} alerts")
    for finding in alerts:
        print(f"  {finding.alert}: {finding.evidence}")


for root in sys.argv[1:]:
    runs = defaultdict(list)
    for path in Path(root).rglob("*tfevents*"):
        if names.is_event_file(path.name):
            run, prefix = names.run_of(str(path), root)
            runs[run].append((path, prefix))
    for run, files in sorted(runs.items()):
        with tempfile.TemporaryDirectory() as folder:
            replay(run, files, folder)
