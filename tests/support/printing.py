"""A story whose job writes real bytes, which the real readers turn into its frames."""

import os
from dataclasses import replace

from tests.support.story import TICK_SECONDS, Story
from tfwatchd.core.frame import RunReading
from tfwatchd.formats.console import log as console
from tfwatchd.formats.format import Options
from tfwatchd.formats.gains import Gains


class Printing(Story):
    """With `logs`, it also has an event file. `writes` are the seconds of each write, and its bytes."""

    def __init__(self, writes, log_format=console, logs=False, job_fields=(), **scene):
        fields = (("name", "train.py in sft"), ("has_steps", not logs), *job_fields)
        super().__init__(logs=logs, job_fields=fields, **scene)
        self._writes = list(writes)
        self._written = b""
        self._format = log_format
        options = Options()
        self._reader = log_format.reader(options)
        self._gains = Gains("out.log", log_format.NAME, "", options.counts)

    def ticks(self):
        """Until it has written all."""
        while self._writes:
            yield self.trains(seconds=TICK_SECONDS)

    def _gained(self):
        due = [write for write in self._writes if write[0] <= self.now]
        if not due:
            return ()
        del self._writes[: len(due)]
        is_first = not self._written
        self._written += b"".join(data for _, data in due)
        with open(os.memfd_create("log"), "wb", buffering=0) as file:
            size = file.write(self._written)
            if is_first:
                self._reader.attach(file.fileno(), size)
            for batch in self._reader.read(file.fileno(), size, 1 << 30):
                self._gains.add(batch)
        # The reader takes no time that is ahead of the real clock.
        return tuple(
            replace(
                series,
                points=tuple(point._replace(wall_time=point.wall_time + self.wall_offset) for point in series.points),
            )
            for series in self._gains.take(due[-1][0])
        )

    def _step(self, frame):
        runs = frame.runs or [RunReading("", job_key=job.key, has_events=False) for job in frame.jobs]
        runs = [replace(run, files=(*run.files, "out.log"), series=run.series + self._gained()) for run in runs]
        return super()._step(replace(frame, runs=tuple(runs)))
