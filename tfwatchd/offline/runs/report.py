"""What a survey of one run comes to, as the document of `inspect --json`. Its field names are public."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any

from tfwatchd.core.frame import Checkpoint, Point, Role
from tfwatchd.core.history import curves
from tfwatchd.core.text import clean, number, size
from tfwatchd.formats.format import NO_STEP
from tfwatchd.formats.tags import meaning_of
from tfwatchd.formats.tfevents import log as events
from tfwatchd.offline.runs.evaluations import Evaluations
from tfwatchd.offline.runs.rhythm import MIN_SECONDS as MIN_GAP_SECONDS
from tfwatchd.offline.runs.rhythm import Rhythm
from tfwatchd.offline.runs.survey import PROBE, File, Survey
from tfwatchd.offline.runs.tags import Tag

# Writing a scalar takes some 50 microseconds, and fetching it makes the GPU wait.
FREQUENT_PER_SECOND = 200
LARGE_BYTES_PER_SECOND = 256 << 10
LARGE_BYTES = 100 << 20
FULL_RATIO = 0.9
MIN_POINTS = 10
MIN_SECONDS = 10
_LISTS = ("gaps", "slowdowns", "restarts", "queue_dips")
_COUNTS = ("bytes", "events", "damaged_records", "unfinished_bytes", "omitted_values")
_NEED_TIMES = ("clock", "first_time", "last_time", "usual_steps_per_second", "lost_seconds", "last_run", *_LISTS)


def _last_queues(survey: Survey) -> list[Tag]:
    by_rank = defaultdict(list)
    for tag in survey.tags.values():
        if tag.meaning.queue_rank and not tag.meaning.evaluation:
            by_rank[tag.meaning.queue_rank].append(tag)
    return by_rank[max(by_rank, default=0)]


def _input_wait_ratio(survey: Survey) -> float | None:
    total = 0.0
    weight = 0.0
    for tag in survey.charted(Role.INPUT_WAIT_RATIO):
        for bucket in tag.chart:
            total += bucket.total
            weight += bucket.weight
    return total / weight if weight else None


def _last_gap(survey: Survey) -> Iterator[dict[str, Any]]:
    """No step follows a hang that lasted to the end, so only a probe tells of it."""
    end, step, seconds = survey.blocked
    if MIN_GAP_SECONDS <= seconds < end and survey.times[1] - end < MIN_GAP_SECONDS:
        yield {"time": end - seconds, "seconds": seconds, "step": step, "lost_seconds": seconds, "is_open": True}


def of(run: str, survey: Survey, saves: Sequence[Checkpoint], others: Sequence[Survey] = ()) -> dict[str, Any]:
    """Steps and times are those of one source. The run's other sources add what that one lacks."""
    found = _of(run, survey, saves)
    for source in others:
        other = _of(run, source, ())
        if found["exit_code"] is None:
            found["exit_code"] = other["exit_code"]
        if (tag := other["loss_tag"]) and not found["loss_tag"]:
            found["loss_tag"] = tag
            found["step_is_guess"] = False
            found["scalars"][tag] = other["scalars"][tag]
            found["diverged"] = other["diverged"]
            found["series"] |= _loss_by_step(source, survey)
        # Buffered output shows a value many steps after a table does.
        broken = other["first_not_finite"]
        if _order(broken) < _order(found["first_not_finite"]):
            found["first_not_finite"] = broken
            found["scalars"][broken["tag"]] = other["scalars"][broken["tag"]]
    return found | {"broken_tag": _broken_tag(found), "incidents": [], "other_endings": []}


def _broken_tag(found: dict[str, Any]) -> str | None:
    """The loss that ends as NaN or infinity. Other metrics do so in healthy runs, as for a class with no samples."""
    scalars = found["scalars"]
    broken = [name for name, scalar in scalars.items() if not math.isfinite(scalar["last"])]
    main: str | None = found["loss_tag"] or found["step_tag"]
    if main in broken:
        return main
    return next((name for name in broken if meaning_of(name).role is Role.LOSS), None)


def _order(broken: dict[str, Any] | None) -> tuple[bool, float]:
    return not broken, broken["step"] if broken and broken["step"] is not None else math.inf


def _loss_by_step(source: Survey, clock: Survey) -> dict[str, list[list[float]]]:
    """The series of one source's loss, at the times of `clock` if that has any."""
    if not (loss := source.loss):
        return {}
    return {
        "loss": _placed(loss.by_step.means(), clock),
        "loss_not_finite": _placed(loss.holes_by_step.means(), clock),
    }


def _placed(points: list[list[float]], survey: Survey) -> list[list[float]]:
    """Points by step, at the times when this survey's log passed those steps."""
    if not survey.is_timed:
        return points
    known = survey.times_by_step.means()
    placed = []
    for step, value in points:
        if 0 < (at := bisect_left(known, [step])) < len(known):
            (low, start), (high, end) = known[at - 1 : at + 1]
            placed.append([start + (end - start) * (step - low) / (high - low) + _offset_seconds(survey), value])
    return placed


def _offset_seconds(survey: Survey) -> float:
    return 0 if survey.dated else (survey.local_end or survey.modified_wall_time) - survey.times[1]


def _of(run: str, survey: Survey, saves: Sequence[Checkpoint]) -> dict[str, Any]:
    found = _figures(run, survey, saves)
    if survey.format is events:
        return found
    if not survey.is_timed:
        found |= dict.fromkeys(_NEED_TIMES)
        if survey.last_run:
            found["separate_runs"] = survey.run_count
            first_step, last_step = survey.last_run
            found["last_run"] = {
                "first_step": first_step,
                "last_step": last_step,
                "first_time": None,
                "last_time": None,
            }
        found["series"] = {name: [] for name in found["series"]} | _loss_by_step(survey, survey)
    elif not survey.dated:
        found["clock"] = "log" if survey.local_end else "modified"
        _shift(found, _offset_seconds(survey))
    return found


def _shift(found: dict[str, Any], seconds: float) -> None:
    for span in filter(None, (found, found["last_run"])):
        span["first_time"] += seconds
        span["last_time"] += seconds
    for entry in chain(*itemgetter(*_LISTS)(found)):
        entry["time"] += seconds
    for point in chain(*found["series"].values()):
        point[0] += seconds


def _last_run(rhythm: Rhythm) -> dict[str, float] | None:
    if not ((first := rhythm.first) and (last := rhythm.last)):
        return None
    return {
        "first_step": first.step,
        "last_step": last.step,
        "first_time": first.wall_time,
        "last_time": last.wall_time,
    }


def _total_steps(survey: Survey) -> int | None:
    total = survey.counter.total_steps if survey.counter else survey.total_steps
    _, last = survey.step_range
    return None if total is None or last is None or last > total else total


def _last_epoch(survey: Survey) -> dict[str, int] | None:
    """As a console printed it, where its count begins anew with each epoch."""
    lead = survey.counter
    return {"epoch": lead.epoch.number, "step": lead.last.number} if lead and lead.epoch and lead.base else None


def _unit(lead: Tag, survey: Survey) -> str:
    """Keras logs its epoch_ tags with the epoch as the step."""
    first_step, last_step = survey.steps[min(survey.steps)]
    is_keras = lead.name.rpartition("/")[2].startswith("epoch_") and lead.count > last_step - first_step
    return "epoch" if is_keras or lead.by_epoch else "step"


def _first_not_finite(survey: Survey, tags: list[Tag]) -> dict[str, Any] | None:
    """A loss comes before any other tag. Without times, steps give the order."""
    broken = [(tag.meaning.role is not Role.LOSS, tag.not_finite, tag.name) for tag in tags if tag.not_finite]
    if not broken:
        return None
    if survey.is_timed:
        _, point, name = min(broken)
        wall_time = point.wall_time + _offset_seconds(survey)
    else:
        _, point, name = min(broken, key=lambda entry: (entry[0], entry[1].step, entry[2]))
        wall_time = math.nan
    known_time = wall_time if math.isfinite(wall_time) else None
    return {"tag": name, "time": known_time, "step": _step_of(point), "value": point.value}


def _step_of(point: Point) -> int | None:
    return None if point.step == NO_STEP else point.step


def _diverged(survey: Survey) -> dict[str, Any] | None:
    """The main loss, if it ends so."""
    if survey.moving_target:
        return None
    tags = {tag.name: tag for tag in survey.tags.values()}
    for name in curves.judged({name: tag.meaning for name, tag in tags.items()}):
        curve = tags[name].curve
        if curve.has_diverged:
            return {"tag": name, "step": _step_of(curve.left), "best": curve.best, "level": curve.level}
    return None


def _figures(run: str, survey: Survey, saves: Sequence[Checkpoint]) -> dict[str, Any]:
    axis = min(survey.rhythms, key=lambda name: (name == "validation/", name == PROBE), default="")
    rhythm = survey.rhythms.get(axis, Rhythm(Evaluations()))
    tags = [tag for tag in survey.tags.values() if tag.meaning.role is not Role.STEP]
    rhythm.settle()
    gaps = [*rhythm.gaps, *_last_gap(survey)]
    slowdowns = rhythm.slowdowns
    restarts = rhythm.restarts
    first_step, last_step = survey.step_range
    first_time, last_time = survey.times or (None, None)
    queues = _last_queues(survey)
    found: dict[str, Any] = {
        "run": run,
        "format": survey.format.NAME,
        "source": clean(survey.files[-1].path),
        "clock": "log",
        "has_time_zone": survey.dated and not survey.is_console,
        "files": len(survey.files),
        **{name: survey.counts[name] for name in _COUNTS},
        "first_step": first_step,
        "last_step": last_step,
        "first_time": first_time,
        "last_time": last_time,
        "step_tag": None,
        "step_unit": "step",
        "step_is_guess": survey.progress.is_guess,
        "total_steps": _total_steps(survey),
        "last_epoch": _last_epoch(survey),
        "separate_runs": 1 + sum(restart["starts_over"] for restart in restarts),
        "loss_tag": None,
        "exit_code": survey.exit_code,
        "usual_steps_per_second": rhythm.usual,
        "evaluation_seconds": sum(evaluations.seconds for evaluations in survey.evaluations.values()) or None,
        "last_run": _last_run(rhythm),
        "input_wait_ratio": _input_wait_ratio(survey),
        "lost_seconds": sum(entry["lost_seconds"] for entry in (*gaps, *slowdowns, *restarts)),
        "gaps": gaps,
        "slowdowns": slowdowns,
        "restarts": restarts,
        "queue_dips": [
            {"tag": tag.name, "time": dip.start, "seconds": dip.end - dip.start}
            for tag in queues
            for dip in tag.dips
            if dip.points > 1
        ],
        "first_not_finite": _first_not_finite(survey, tags),
        "diverged": _diverged(survey),
        "checkpoints": survey.checkpoints
        or [{"time": save.wall_time, "step": None, "path": save.path} for save in saves],
        "scalars": {tag.name: {"count": tag.count, "last": tag.last} for tag in tags},
        "series": {
            "steps_per_second": rhythm.rates.means(),
            "rate_starts": [[bucket.start, bucket.total] for bucket in rhythm.rates],
            "loss_not_finite": [],
            "queue_fill_ratio": next((tag.chart.means() for tag in queues if tag.is_charted), []),
            "loss": [],
        },
    }
    if lead := survey.leads.get(axis):
        found["step_tag"] = None if lead.meaning.role is Role.STEP else lead.name
        found["step_unit"] = _unit(lead, survey)
    if loss := survey.loss:
        found["loss_tag"] = loss.name
        found["series"] |= {"loss": loss.chart.means(), "loss_not_finite": loss.holes.means()}
    return found


def advice(run: str, survey: Survey) -> Iterator[dict[str, str]]:
    def entry(name: str, summary: str) -> dict[str, str]:
        return {"name": name, "summary": f"{run} {summary}", "run": run}

    if survey.format is not events:
        return
    files = sorted((file for file in survey.files if file.points), key=lambda file: (file.axis, file.points[0]))
    if mixed := _mixed(files):
        yield entry("mixed_runs", f"holds several runs: {mixed}. Give each run a folder of its own.")
    logging_seconds = sum(file.points[-1].wall_time - file.points[0].wall_time for file in files)
    seconds = min(logging_seconds, survey.seconds) or survey.seconds
    count = survey.counts["events"]
    other = survey.counts["other_bytes"]
    if seconds >= MIN_SECONDS and count / seconds >= FREQUENT_PER_SECOND:
        rate = number(count / seconds)
        yield entry(
            "frequent_summaries", f"logs {rate} events a second, which slows training. Log every 10 or 100 steps."
        )
    if other >= LARGE_BYTES and other >= LARGE_BYTES_PER_SECOND * seconds:
        took = f"{size(other)} of images, histograms or other large summaries"
        yield entry("large_summaries", f"logged {took}, which slows training. Log fewer, or less often.")
    for tag in _last_queues(survey):
        if tag.is_charted and tag.count >= MIN_POINTS and tag.highest < FULL_RATIO:
            fill = f"has a queue that is never full: {tag.name} reached {max(0, tag.highest):.0%}"
            yield entry("queue_never_full", f"{fill}. The input sets the pace, so give it more threads.")


def _mixed(files: Sequence[File]) -> str:
    """`files` are in order of time within each axis."""
    for earlier, later in pairwise(files):
        if earlier.lead is not later.lead or earlier.axis != later.axis:
            continue
        begun, ended = earlier.points
        first, _ = later.points
        if first.wall_time < ended.wall_time:
            return "two of its files log the same tag at the same time"
        # A resumed run goes back to its checkpoint, not to its beginning.
        if first.step <= begun.step < ended.step:
            return f"a file that had reached step {ended.step:,} is followed by one that begins at {first.step:,}"
    return ""
