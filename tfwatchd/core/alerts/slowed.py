"""A job advances, but waits for its input, or is well below its usual rate for another reason."""

from dataclasses import dataclass, replace

from tfwatchd.core import causes
from tfwatchd.core.alerts import evidence
from tfwatchd.core.causes import gpu_contention, gpu_throttled, straggler, swapping
from tfwatchd.core.frame.missing import Missing, Reading, at_least, at_most, known, ratio
from tfwatchd.core.history import input_pipeline
from tfwatchd.core.history.progress import Segment, rate_of
from tfwatchd.core.history.queues import stage_behind
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge import rest, waiting
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.rest import FLAT_OUT_CORES, LULL_RATIO
from tfwatchd.core.text import brief, duration, number

# A checkpoint followed by an evaluation makes two slow segments.
MIN_SLOW_SEGMENTS = 3
# Without the log's word, wait longer.
LULL_FACTOR = 1.5
BUSY_GPU_RATIO = 0.7
FALLEN_GPU_RATIO = 0.7
RECOVERED_RATIO = 0.7
FED_QUEUE_RATIO = 0.5
# With the GPU busy the rate must fall further than slow_ratio, but a fivefold slowdown must count despite its jitter.
BUSY_SLOW_RATIO = 5 / 6


@dataclass(frozen=True, slots=True)
class Signs:
    """What showed the trouble. It is over when these are."""

    slowed: bool = False  # the log's rate fell
    lull: bool = False  # the GPU, or the threads that train, went idle
    drained: bool = False
    waiting: bool = False
    choked: bool = False  # its loaders never rest


def detect(case: Case, after_wall_time: float) -> tuple[Finding, Signs] | None:
    """Only what was logged after `after_wall_time` counts: a late flush must not raise a past trouble again."""
    limits, progress = case.thresholds, case.run.progress
    slow = _slow_segments(case, after_wall_time)
    queues = input_pipeline.queues(progress, limits.slow_seconds, after_wall_time)
    wait = input_pipeline.wait_ratio(progress, limits.slow_seconds, after_wall_time)
    low = [queue for queue in queues if queue.fill_ratio <= limits.queue_low_ratio and not queue.rising]
    # A learner's GPU idles through each rollout.
    watched = case.frame.wall_time - after_wall_time >= LULL_FACTOR * limits.slow_seconds and not waiting.is_learner(
        case
    )
    signs = Signs(
        slowed=bool(slow),
        lull=watched and _in_lull(case.awaited_rank or case),
        drained=bool(low) and (bool(slow) or len(low) == len(queues)),
        waiting=at_least(wait, limits.input_wait_ratio),
        choked=watched and _is_choked(case),
    )
    if not (signs.slowed or signs.lull) and (signs == Signs() or _gpu_is_busy(case)):
        return None

    rate_ratio = ratio(rate_of(slow), case.run.baseline.steps_per_second)
    fed = (bool(queues) and queues[0].fill_ratio >= FED_QUEUE_RATIO) or at_most(wait, limits.input_wait_ratio / 4)
    if not signs.slowed:
        fed = fed and _logged_during_lull(case)  # else the queue and the data time are from before it
    focus = case.awaited_rank or case
    fed = fed and focus is case  # the log may be another rank's
    sampled = _waits_by_its_stacks(focus)
    if signs.drained or signs.waiting or signs.choked or sampled or _input_is_blocked(focus, fed):
        alert = Alert.STARVED
    elif not fed and _trainer_waits(focus) and not gpu_contention.explain(focus):
        alert = Alert.STARVED if sampled is None else Alert.SLOW
    elif _is_unplanned(focus, rate_ratio):
        alert = Alert.SLOW
    else:
        return None

    figures = [_pace_figures(case, slow, signs)]
    if signs.choked and case.now:
        figures.append(f"its loader processes have work {known(case.now.loader_demand_ratio) or 0:.0%} of the time")
    if signs.drained:
        figures.append(f"the queue {low[0].tag} is {low[0].fill_ratio:.0%} full")
        figures.append(stage_behind(progress, low[0].tag, limits.queue_low_ratio))
    elif emptiest := input_pipeline.emptiest(progress):
        figures.append(f"the queue {emptiest.tag} last read {emptiest.fill_ratio:.0%} full")
    if not isinstance(wait, Missing) and (signs.slowed or signs.waiting):
        figures.append(f"{wait:.0%} of each step is spent waiting for data")
    if op := case.run.slowest_op:
        took = f"{brief(op.seconds)} of {brief(op.step_seconds)}"
        figures.append(f"the slowest op in its trace of step {op.step:,} is {op.name} ({op.type}), with {took}")
    explanation = causes.explain(causes.OF_STARVATION if alert is Alert.STARVED else causes.OF_SLOWNESS, focus)
    return evidence.finding(alert, case, figures, explanation), signs


def confirm(case: Case, signs: Signs) -> Signs:
    """Once the log shows the slowdown, only the log can end it: an evaluation also keeps the GPU busy."""
    return replace(signs, slowed=True) if len(case.run.baseline.slow) >= MIN_SLOW_SEGMENTS else signs


def is_over(case: Case, signs: Signs, since_wall_time: float) -> bool:
    limits, progress = case.thresholds, case.run.progress
    rate_is_back = _rate_is_back(case, since_wall_time)
    if signs.slowed and not rate_is_back:
        return False
    if signs.drained:
        queues = input_pipeline.queues(progress, limits.recover_seconds)
        if not (rate_is_back and signs.slowed) and not any(
            queue.fill_ratio > 2 * limits.queue_low_ratio for queue in queues
        ):
            return False
        if queues and all(queue.fill_ratio <= limits.queue_low_ratio and not queue.rising for queue in queues):
            return False
    if signs.waiting and at_least(
        input_pipeline.wait_ratio(progress, limits.recover_seconds), 0.7 * limits.input_wait_ratio
    ):
        return False
    # An evaluation can rest the loaders for a while.
    if signs.choked and case.job and (recent := case.job.recent(2 * limits.recover_seconds)):  # noqa: SIM102
        if at_least(recent.loader_demand_ratio, RECOVERED_RATIO) and not _gpu_is_busy(case):
            return False
    if signs.lull and not rate_is_back and case.job and (recent := case.job.recent(limits.recover_seconds)):
        return at_least(rest.trainer_ratio(recent, case.usual, case.job.reading), RECOVERED_RATIO)
    return True


def _slow_segments(case: Case, after_wall_time: float) -> list[Segment]:
    slow = [segment for segment in case.run.baseline.slow if segment.start_wall_time >= after_wall_time]
    lasted = sum(segment.seconds for segment in slow) >= case.thresholds.slow_seconds
    return slow if lasted and len(slow) >= MIN_SLOW_SEGMENTS else []


def _rate_is_back(case: Case, since_wall_time: float) -> bool:
    pace, usual = case.run.progress.pace, case.run.baseline.steps_per_second
    if pace is None:
        return False
    seconds = 0.0
    for segment in reversed(pace.segments):
        # With no usual rate the job has begun another trial, and nothing is left to fall short of.
        if segment.end_wall_time <= since_wall_time or at_most(ratio(segment.rate, usual), RECOVERED_RATIO):
            break
        seconds += segment.seconds
    return seconds >= case.thresholds.recover_seconds


def _in_lull(case: Case) -> bool:
    job = case.job
    if job is None or job.lull.seconds < job.lull.patience(LULL_FACTOR * case.thresholds.slow_seconds):
        return False
    if (now := case.now) is None or not at_most(case.trainer_ratio, LULL_RATIO):
        return False
    if swapping.explain(case):
        return True
    return rest.has_pulse(now, case.usual) and _trainer_waits(case)


def _is_choked(case: Case) -> bool:
    """For a job that was never well. In one that was, it may be an evaluation, and the other signs tell."""
    if case.job is None or case.job.choked.seconds < LULL_FACTOR * case.thresholds.slow_seconds:
        return False
    return case.run.progress.pace is not None and (case.usual is None or rest.is_choked(case.usual, case.job.reading))


def _logged_during_lull(case: Case) -> bool:
    silence = case.frame.monotonic_seconds - case.advanced_monotonic_seconds
    return case.job is not None and silence < case.job.lull.seconds / 2


def _waits_by_its_stacks(case: Case) -> bool | None:
    """For input. None if they do not tell."""
    profile, limit = case.profile, case.thresholds.input_wait_ratio
    if profile is None or case.job is None or profile.pid != case.job.reading.pid:
        return None
    if at_least(profile.input_wait_ratio, limit) and not _gpu_is_busy(case):
        return True
    return False if profile.keeps_compiling or at_most(profile.input_wait_ratio, limit / 4) else None


def _gpu_is_busy(case: Case) -> bool:
    """Then a low queue or a long data time is a quirk of how it was measured."""
    shares = case.now.gpu_utilization_ratio.values() if case.now else ()
    return min(shares, default=0) >= BUSY_GPU_RATIO


def _has_working_gpu(case: Case) -> bool:
    return bool(case.now and case.usual and rest.working_gpus(case.now, case.usual))


def _input_is_blocked(case: Case, fed: bool) -> bool:
    if _has_working_gpu(case) and not at_most(case.trainer_ratio, FALLEN_GPU_RATIO):
        return False
    # A queue whose records are in swap still reads full.
    return bool(swapping.explain(case) if fed else causes.first(causes.OF_BLOCKED_INPUT, case))


def _trainer_waits(case: Case) -> bool:
    now, usual = case.now, case.usual
    if now is None or usual is None:
        return False
    if _has_working_gpu(case):
        loaders_rest = at_most(ratio(now.child_cpu_cores, usual.child_cpu_cores), FALLEN_GPU_RATIO)
        main_is_the_limit = loaders_rest and at_least(now.main_cpu_cores, FLAT_OUT_CORES)
        return at_most(case.trainer_ratio, FALLEN_GPU_RATIO) and not main_is_the_limit
    # On a CPU the threads that train also fall behind when they are refused a core, or put to sleep by their own loop.
    return (
        at_most(case.trainer_ratio, LULL_RATIO)
        and not _is_refused_cpu(case)
        and not at_least(now.main_timer_ratio, 0.5)
    )


def _is_refused_cpu(case: Case) -> bool:
    return causes.first(causes.OF_REFUSED_CPU, case) is not None


def _is_unplanned(case: Case, rate_ratio: Reading) -> bool:
    """Longer sequences or larger images also cut the rate, but then the GPU stays as busy as it was."""
    if gpu_throttled.explain(case) or gpu_contention.explain(case) or straggler.explain(case):
        return True
    if not _has_working_gpu(case):
        lost_cpu = case.now and case.usual and at_most(ratio(case.now.cpu_cores, case.usual.cpu_cores), RECOVERED_RATIO)
        return at_most(rate_ratio, case.thresholds.slow_ratio) or bool(lost_cpu and _is_refused_cpu(case))
    return at_most(case.trainer_ratio, FALLEN_GPU_RATIO) or at_most(
        rate_ratio, case.thresholds.slow_ratio * BUSY_SLOW_RATIO
    )


def _pace_figures(case: Case, slow: list[Segment], signs: Signs) -> str:
    usual, rate = known(case.run.baseline.steps_per_second), known(rate_of(slow or case.run.baseline.slow))
    if usual is not None and rate is not None:
        lasted = case.run.baseline.slow_seconds
        return f"{number(usual)} -> {number(rate)} steps/s for {duration(lasted)}"
    if signs.lull and case.job:
        share = known(case.trainer_ratio) or 0
        return f"training has run at {share:.0%} of its usual load for {duration(case.job.lull.seconds)}"
    rate = known(case.run.progress.steps_per_second)
    return "" if rate is None else f"{number(rate)} steps/s"
