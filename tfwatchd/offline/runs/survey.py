"""Reads one source of a run once, in memory that does not grow with it: all its event files, or one other log."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from tfwatchd.core.frame import Point, Role
from tfwatchd.core.history import probe_state
from tfwatchd.core.text import clean
from tfwatchd.formats import tables
from tfwatchd.formats.console import container
from tfwatchd.formats.console import log as console
from tfwatchd.formats.console.counter import Counter as StepCounter
from tfwatchd.formats.console.progress import Progress
from tfwatchd.formats.format import NO_STEP, Batch, Column, LogFormat
from tfwatchd.formats.rows import local_wall_time
from tfwatchd.formats.tags import LINE, WORK, meaning_of
from tfwatchd.formats.tfevents import log as events
from tfwatchd.formats.tfevents import names
from tfwatchd.offline.runs.buckets import Buckets
from tfwatchd.offline.runs.clock import Elapsed, Spacing, selected, timed
from tfwatchd.offline.runs.evaluations import Evaluations
from tfwatchd.offline.runs.rhythm import MAX_KEPT, Rhythm
from tfwatchd.offline.runs.scan import Scan
from tfwatchd.offline.runs.tags import Tag

MAX_TAGS = 20_000
MAX_CHARTED = 24
# A file's first points show which of its tags counts its steps.
SAMPLE_POINTS = 4096
# A probe counts steps by itself, beside the job's own log.
PROBE = "probe"
_CHARTED = (Role.LOSS, Role.QUEUE_FILL, Role.INPUT_WAIT_RATIO)
_NEVER_THE_STEP = (*probe_state.ROLES, Role.MONITOR)
_SCALAR_STEPS, _PROBE_STEPS, _OTHER_STEPS = range(3)


@dataclass
class File:
    path: str
    prefix: str
    axis: str  # files on one axis go on from each other
    sample: dict[Tag, list[Column]] = field(default_factory=dict)  # until it has a lead
    sampled: Counter[Tag] = field(default_factory=Counter)  # points
    lead: Tag | None = None
    counts_steps: bool = False
    points: list[Point] = field(default_factory=list)  # its lead's first and last, in an event file


def _trains(tag: Tag) -> bool:
    return not tag.meaning.evaluation and tag.name != "hp_metric"  # Lightning logs that whenever it starts


class Survey:
    def __init__(self) -> None:
        self.format: LogFormat = events
        self.tags: dict[tuple[str, str], Tag] = {}
        self.files: list[File] = []
        self.leads: dict[str, Tag] = {}  # by axis, that of the last file which counts steps
        self.rhythms: dict[str, Rhythm] = {}  # by axis
        self.evaluations: dict[str, Evaluations] = {}  # by axis
        self.counts: Counter[str] = Counter()
        self.checkpoints: list[dict[str, Any]] = []
        self.steps: dict[int, list[int]] = {}  # the lowest and the highest, by kind; the lowest kind counts
        self.run_count = 0  # in a console
        self.last_run: tuple[int, int] | None = None  # its first and its last step
        self.times: list[float] = []
        self.times_by_step = Buckets()  # places the loss of a log that has no times
        self.dated = True  # if not, its times are seconds from an unknown start
        self.modified_wall_time = 0.0
        self.progress = Progress()  # stays empty unless it is a console
        self.total_steps: int | None = None  # as a table or a trainer's settings tell it
        self.exit_code: int | None = None
        self.blocked = Point(0, 0, 0)  # a probe's last word on how long the job has waited for a batch
        self.moving_target = False  # as in `Meaning`
        self._charted = 0
        self._counted_until: dict[str, float] = {}  # the time of a lead's last point, by axis
        self._elapsed: dict[str, Elapsed] = defaultdict(Elapsed)
        self._spacing = Spacing()

    @property
    def is_timed(self) -> bool:
        return bool(self.times) and (self.dated or self.seconds > 0)

    @property
    def local_end(self) -> float | None:
        """Its last time, if its rows have dates with no time zone."""
        return None if self.dated else local_wall_time(self.times[1])

    @property
    def counter(self) -> StepCounter | None:
        return self.progress.lead

    @property
    def is_console(self) -> bool:
        return self.format in (console, container)

    @property
    def seconds(self) -> float:
        return self.times[1] - self.times[0] if self.times else 0

    @property
    def step_range(self) -> Sequence[int | None]:
        if self.last_run:
            return self.steps[_SCALAR_STEPS][0], self.last_run[1]
        return self.steps[min(self.steps)] if self.steps else (None, None)

    @property
    def has_advanced(self) -> bool:
        first, last = self.step_range
        return first != last

    def charted(self, role: Role) -> list[Tag]:
        return [tag for tag in self.tags.values() if tag.meaning.role is role and tag.is_charted]

    @property
    def loss(self) -> Tag | None:
        return min(
            self.charted(Role.LOSS),
            key=lambda tag: (tag.meaning.evaluation, -tag.count, "total" not in tag.name, len(tag.name)),
            default=None,
        )

    def scan(self, scan: Scan, prefix: str = "") -> None:
        """One more file. Raises OSError."""
        batches = iter(scan)
        first = next(batches, Batch())  # a file that cannot be opened is none of ours
        self.format = scan.format
        self.progress = scan.progress
        file = File(scan.path, prefix, PROBE if names.is_probe(scan.path) else prefix)
        self.files.append(file)
        # A printed value has the time of the count before it, and not its own.
        self.evaluations.setdefault(file.axis, Evaluations(by_step=self.is_console))
        for batch in chain([first], batches):
            self._take(batch)
        self._settle(file)
        self._extend(file, self._spacing.flush())
        self.counts["bytes"] += scan.size_bytes
        self.modified_wall_time = scan.modified_wall_time
        self.counts["events"] += scan.options.counts["oversized_records"]
        self.counts["unfinished_bytes"] += scan.size_bytes - scan.done_bytes

    def _take(self, batch: Batch) -> None:
        file = self.files[-1]
        self.counts["events"] += batch.events
        self.counts["damaged_records"] += batch.damaged
        self.total_steps = batch.total_steps or self.total_steps
        if batch.exit_code is not None:
            self.exit_code = batch.exit_code
        for step, saved in batch.checkpoints[: MAX_KEPT - len(self.checkpoints)]:
            self.checkpoints.append({"time": saved.wall_time, "step": step, "path": saved.path})
        if batch.others:
            wall_times, steps, sizes = zip(*batch.others, strict=True)
            if self.format is events:
                self.counts["other_bytes"] += sum(sizes)  # in summaries that hold no scalar
                self._span(_OTHER_STEPS, wall_times, steps)
            elif not batch.scalars:  # some tables hold steps and times alone
                batch.scalars[LINE] = Column(wall_times, steps, sizes)
        batch.scalars.pop(WORK, None)
        if self.format is tables:
            self.evaluations[file.axis].note_rows(batch.scalars)
        for name, column in batch.scalars.items():
            self.evaluations[file.axis].note(name, column)
        for name, column in batch.scalars.items():
            self._add(file, name, column, batch.dated)
        self.moving_target |= batch.moving_target
        for name in batch.by_epoch:
            if tag := self.tags.get((file.prefix, name)):
                tag.by_epoch = True
        if file.sampled.total() >= SAMPLE_POINTS:
            self._settle(file)

    def _add(self, file: File, name: str, column: Column, dated: bool) -> None:
        tag = self.tags.get((file.prefix, name)) or self._admit(file.prefix, name)
        if tag is None:
            self.counts["omitted_values"] += len(column.steps)
            return
        wall_times = column.wall_times
        steps = column.steps
        if self.format is not events:
            column = self._on_one_clock(name, column, dated)
            wall_times = timed(column).wall_times
            steps = [step for step in steps if step != NO_STEP]
        is_monitor = tag.meaning.role is Role.MONITOR
        self._span(_PROBE_STEPS if file.axis == PROBE else _SCALAR_STEPS, wall_times, () if is_monitor else steps)
        tag.add(column)
        if tag.meaning.role is Role.BLOCKED_SECONDS:
            self.blocked = max(self.blocked, Point(column.wall_times[-1], column.steps[-1], column.values[-1]))
        if tag is file.lead:
            self._step(file, tag, column)
        elif file.lead is None and steps and tag.meaning.role not in _NEVER_THE_STEP:
            file.sample.setdefault(tag, []).append(column)
            file.sampled[tag] += len(column.steps)

    def _on_one_clock(self, name: str, column: Column, dated: bool) -> Column:
        """The first row with a time decides whether times are dates. Those of the other kind do not count."""
        if not self.times:
            self.dated = dated
        if dated != self.dated:
            return column._replace(wall_times=[math.nan] * len(column.steps))
        return column if dated else column._replace(wall_times=list(map(self._elapsed[name], column.wall_times)))

    def _span(self, kind: int, wall_times: Sequence[float], steps: Sequence[int]) -> None:
        # What is in order already is sorted several times as fast as min and max find its ends.
        if steps:
            ordered = sorted([*steps, *self.steps.get(kind, ())])
            self.steps[kind] = [ordered[0], ordered[-1]]
        if wall_times:
            times = sorted([*wall_times, *self.times])
            self.times = [times[0], times[-1]]

    def _admit(self, prefix: str, name: str) -> Tag | None:
        if len(self.tags) >= MAX_TAGS:
            return None
        meaning = meaning_of(shown := clean(prefix + name))
        charted = meaning.role in _CHARTED and self._charted < MAX_CHARTED
        self._charted += charted
        tag = self.tags[prefix, name] = Tag(shown, meaning, charted, always_has_times=self.format is events)
        return tag

    def _settle(self, file: File) -> None:
        if not (sample := file.sample):
            return
        most = max(file.sampled.values())
        earlier = self.leads.get(file.axis)

        def standing(tag: Tag) -> tuple[object, ...]:
            seldom = file.sampled[tag] < most / 2
            is_loss = tag.meaning.role is Role.LOSS
            return (
                self.is_console and tag.meaning.role is not Role.STEP,
                not _trains(tag),
                tag is not earlier,
                seldom,
                tag.meaning.counts_samples,
                not is_loss,
                sample[tag][-1].steps[-1],
            )

        lead = file.lead = min(sample, key=standing)
        # A test or an evaluation that follows the training in a file of its own is no restart. Nor is another rank.
        file.counts_steps = earlier is None or _trains(lead) or not _trains(earlier)
        first_column, *_ = next(iter(sample.values()))
        if file.axis == PROBE and first_column.wall_times[0] < self._counted_until.get(PROBE, -math.inf):
            file.counts_steps = False
        for column in sample[lead]:
            self._step(file, lead, column)
        sample.clear()
        file.sampled.clear()

    def _step(self, file: File, lead: Tag, column: Column) -> None:
        if not file.counts_steps:
            return
        self.leads[file.axis] = lead
        self._counted_until[file.axis] = column.wall_times[-1]
        if self.is_console:
            self._count_runs(column.steps)
            # A resumed job's bar leaps from 0 to its checkpoint, which is no pace.
            column = selected(column, list(map(bool, column.steps)))
        if self.format is not events:
            self._extend(file, self._spacing.take(timed(column)))
            return
        first = file.points[0] if file.points else Point(column.wall_times[0], column.steps[0], 0)
        file.points = [first, Point(column.wall_times[-1], column.steps[-1], 0)]
        self._rhythm(file).extend(column.wall_times, column.steps, file.path, lead.name)

    def _count_runs(self, steps: Sequence[int]) -> None:
        """By the steps alone, since a console may have no times."""
        for step in steps:
            first, last = self.last_run or (math.inf, math.inf)
            if step < last and step <= first:
                self.run_count += 1
                first = step
            self.last_run = (int(first), step)

    def _rhythm(self, file: File) -> Rhythm:
        lead = self.counter
        has_hidden_steps = bool(lead and lead.length and not (lead.last.total or lead.is_bar))
        return self.rhythms.setdefault(file.axis, Rhythm(self.evaluations[file.axis], has_hidden_steps))

    def _extend(self, file: File, points: list[Point]) -> None:
        for wall_time, step, _ in points:
            self.times_by_step.add(step, step, wall_time, 1)
        if points:
            wall_times, steps, _ = zip(*points, strict=True)
            self._rhythm(file).extend(wall_times, steps, file.path, "")
