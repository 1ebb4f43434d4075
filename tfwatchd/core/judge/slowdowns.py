"""The rules for a job that advances, but waits for its input or is well below its usual rate."""

from typing import NamedTuple

from tfwatchd.core import tuning
from tfwatchd.core.frame import Purpose
from tfwatchd.core.frame.missing import (
    Missing,
    at_least,
    at_most,
    first_known,
    known,
    known_or,
)
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.history import input_pipeline
from tfwatchd.core.history.progress import SEGMENTS_PER_WINDOW, rate_of, seconds_of
from tfwatchd.core.incidents import Alert
from tfwatchd.core.judge import bottlenecks, check, kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.usage import Usage
from tfwatchd.core.judge.verdict import RuleMatch, Timeout, never

# Stacks are sampled again in less than this while they alone show a wait.
SAMPLE_LIFE_SECONDS = 180


class Slowdown(NamedTuple):
    is_starved: bool = False
    match: RuleMatch | None = None


class _Limits(NamedTuple):
    logged_seconds: float  # over which the log's queues and data time are read
    queue_ratio: float
    wait_ratio: float
    loader_ratio: float
    swapping_ratio: float  # of the usual rate
    slow_intervals: int


def _limits(case: Case) -> _Limits:
    """While a slowdown's alert fires they are wider, so that a job near one does not flap."""
    given = case.thresholds
    if case.verdict.alert in (Alert.STARVED, Alert.SLOW):
        return _Limits(
            logged_seconds=given.recover_seconds,
            queue_ratio=2 * given.queue_low_ratio,
            wait_ratio=tuning.USUAL_RATIO * given.input_wait_ratio,
            loader_ratio=tuning.USUAL_RATIO,
            swapping_ratio=tuning.SAGGING_RATIO,
            slow_intervals=1,
        )
    return _Limits(
        logged_seconds=given.slow_seconds,
        queue_ratio=given.queue_low_ratio,
        wait_ratio=given.input_wait_ratio,
        loader_ratio=tuning.CHOKED_RATIO,
        swapping_ratio=tuning.SWAPPING_RATIO,
        slow_intervals=tuning.SLOW_INTERVALS,
    )


def find(whole: Case) -> Slowdown:
    case = whole.focus
    if not _has_a_pace_to_keep(case):
        return Slowdown()
    limits = _limits(case)
    slow_seconds = _logged_slowdown(case, limits)
    crawls = _crawls(case)
    has_fallen = bool(slow_seconds or crawls)
    is_unfed = _logs_a_wait(case, limits)
    sampled = _sampled_wait(case, limits, has_fallen)
    is_starved = _loaders_choke(case, limits) or is_unfed or bool(sampled)
    if has_fallen:
        # A slow job logs seldom, so most of a window's readings of its queue may be from before it fell.
        has_run_dry = not is_unfed and _queue_has_run_dry(case)
        is_starved = is_starved or has_run_dry or _is_held_up(case, _is_fed(case, limits, slow_seconds), sampled)
    elif not is_starved or case.usage.gpu_is_busy:
        return Slowdown()
    timeout = Timeout(case.thresholds.slow_seconds, "slow_seconds")
    if is_unfed:
        slow_seconds = max(slow_seconds, timeout.seconds)
    window_seconds = 0.0
    if not slow_seconds:
        factor = tuning.UNLOGGED_FACTOR
        timeout = Timeout(
            factor * timeout.seconds, f"{factor:g} times slow_seconds, since its log does not show the slowdown yet"
        )
        window_seconds = case.usage.now.seconds
    return Slowdown(is_starved, RuleMatch(_excuse(case, is_starved) or timeout, window_seconds, slow_seconds))


def _has_a_pace_to_keep(case: Case) -> bool:
    # A log's past can show trouble at once, before there is anything to name a cause by.
    is_watched = case.watched_seconds >= case.thresholds.recover_seconds
    if not (is_watched and case.run.readable and (case.job.is_visible or case.run.seen_advancing)):
        return False
    return not (case.kind is Purpose.EVALUATOR or case.logs_other_work or case.pause)


def _excuse(case: Case, is_starved: bool) -> Timeout | None:
    is_uneven = not case.job.has_log or case.kind in kinds.UNEVEN
    if is_uneven and not bottlenecks.any_slows(case):
        return never("this kind of job has an uneven rate, and no bottleneck was found")
    if not (is_starved or _is_unplanned(case)):
        return never("no bottleneck was found, so the slower rate is probably planned")
    return None


def _queue_has_run_dry(case: Case) -> bool:
    queue = input_pipeline.emptiest(case.run.progress)
    return queue is not None and case.checks.test(check.QUEUE, queue.fill_ratio, case.thresholds.queue_low_ratio)


def _is_fed(case: Case, limits: _Limits, slow_seconds: float) -> bool:
    """By its log, unless that is old news or of another rank."""
    progress = case.run.progress
    last = input_pipeline.emptiest(progress)
    if case.rank or not (slow_seconds or case.has_just_stepped):
        return False
    if last and last.fill_ratio < tuning.FED_QUEUE_RATIO:
        return False
    if queues := input_pipeline.queues(progress, limits.logged_seconds, case.news_wall_time):
        return queues[0].fill_ratio >= tuning.FED_QUEUE_RATIO
    wait = input_pipeline.wait_ratio(progress, limits.logged_seconds, case.news_wall_time)
    return at_most(wait, case.thresholds.input_wait_ratio / 4)


def _logged_slowdown(case: Case, limits: _Limits) -> float:
    """For how long the log has shown one, or 0."""
    usual = known(case.run.baseline.steps_per_second)
    slow = case.slow_segments
    limit = case.slow_limit
    if usual is None:
        return 0
    if bottlenecks.swaps(case.usage) and limit < tuning.SWAPPING_RATIO:
        slow = case.run.slower_than(tuning.SAGGING_RATIO, case.news_wall_time)
        limit = limits.swapping_ratio
    rate = first_known(rate_of(slow[-SEGMENTS_PER_WINDOW:]), case.run.progress.steps_per_second)
    is_slow = case.checks.test(check.RATE, rate, limit * usual, usual)
    return seconds_of(slow) if is_slow and len(slow) >= limits.slow_intervals else 0


def _crawls(case: Case) -> bool:
    """The trainer idles, yet steps still come. This needs no flush of the log."""
    usage = case.usage
    # A learner's GPU idles through each rollout.
    if case.kind is Purpose.LEARNER or case.has_just_stepped_well or not at_most(usage.load, tuning.CRAWL_RATIO):
        return False
    if not case.verdict.slow_seconds and at_most(Usage(usage.reading, usage.samples[-1:], usage.usual).load, 0):
        return False  # a hang begins as a fall
    case.checks.test(check.LOAD, usage.load, tuning.CRAWL_RATIO)
    # With not even a burst of training, the main thread is at other work. A job that swaps hard may have no pulse left.
    steps = usage.has_pulse and not at_most(usage.load, 0) and not case.is_overdue_at(usage.load)
    return bottlenecks.swaps(usage) or (steps and _trainer_waits(case) and not case.profile.is_at_other_work)


def _logs_a_wait(case: Case, limits: _Limits) -> bool:
    """Of several last queues, the fullest counts: one that is empty counts only with a fall."""
    progress = case.run.progress
    if not progress.has_stepped:
        return False
    queues = input_pipeline.queues(progress, limits.logged_seconds, case.news_wall_time)
    wait = input_pipeline.wait_ratio(progress, limits.logged_seconds, case.news_wall_time)
    is_drained = False
    if queues and (case.verdict.alert or not queues[-1].rising):
        is_drained = case.checks.test(check.QUEUE, queues[-1].fill_ratio, limits.queue_ratio)
    waits = not isinstance(wait, Missing) and case.checks.test(check.LOGGED_WAIT, wait, limits.wait_ratio)
    return is_drained or waits


def _sampled_wait(case: Case, limits: _Limits, has_fallen: bool) -> bool | None:
    """Whether its stacks show it waiting for input. None if they do not tell."""
    profile = case.profile
    usage = case.usage
    limit = limits.wait_ratio
    if not has_fallen:  # then it was always so, which costs something only beside a GPU
        profile = case.job.stacks.last_profile
        is_wasteful = 0 < known_or(usage.gpu_ratio, 0) <= tuning.UNDERUSED_GPU_RATIO and not case.is_overdue
        if case.job.stacks.was_slow or not (is_wasteful and case.is_within(profile, SAMPLE_LIFE_SECONDS)):
            return None
    if not profile.shares:
        return None
    if case.checks.test(check.SAMPLED_WAIT, profile.input_wait_ratio, limit) and not usage.gpu_is_busy:
        return True
    # A wait on the network outside its input code is not seen to be for input.
    is_elsewhere = profile.keeps_compiling or profile.shares.get(StackActivity.NETWORK, 0) > limit / 4
    return False if is_elsewhere or at_most(profile.input_wait_ratio, limit / 4) else None


def _loaders_choke(case: Case, limits: _Limits) -> bool:
    """Only in a job that was never fed. In one that was, busy loaders may be an evaluation, and other signs tell."""
    usage = case.usage
    if case.run.progress.pace is None or case.kind is Purpose.LEARNER:
        return False
    if usage.has_usual and not Usage(usage.reading, [usage.usual], usage.usual).loaders_never_rest(tuning.CHOKED_RATIO):
        return False
    return usage.loaders_never_rest(limits.loader_ratio)


def _is_held_up(case: Case, is_fed: bool, sampled: bool | None) -> bool:
    usage = case.usage
    if bottlenecks.swaps(usage):  # a queue whose records are in swap still reads full
        return not at_least(usage.gpu_load, tuning.SAGGING_RATIO)
    if is_fed or at_least(usage.gpu_load, tuning.USUAL_RATIO):
        return False
    # One thread that does everything may as well have a slower step.
    has_feeders = usage.reading.loader_pids or known(usage.load_beside_main) is not None
    waits = sampled is None and bool(has_feeders) and _trainer_waits(case) and not bottlenecks.taken_gpu(case)
    return waits or bottlenecks.waits_for_storage(usage)


def _trainer_waits(case: Case) -> bool:
    usage = case.usage
    if usage.works_on_a_gpu:
        loaders_rest = at_most(usage.share("child_cpu_cores"), tuning.USUAL_RATIO)
        main_is_the_limit = loaders_rest and at_least(usage.now.main_cpu_cores, tuning.FLAT_OUT_CORES)
        return at_most(usage.gpu_load, tuning.USUAL_RATIO) and not main_is_the_limit
    # On a CPU the threads that train also fall behind when they are refused a core, or put to sleep by their own loop.
    is_hindered = bottlenecks.is_refused_cpu(case) or at_least(usage.now.main_timer_ratio, 0.5)
    return at_most(usage.load, tuning.CRAWL_RATIO) and not is_hindered


def _is_unplanned(case: Case) -> bool:
    """Longer sequences or larger images also cut the rate, but then the GPU stays as busy as it was."""
    kept = case.run.pace_ratio(case.slow_segments)
    limit = case.thresholds.slow_ratio
    usage = case.usage
    if bottlenecks.hampers_the_gpu(case) or case.checks.met(check.LOAD):
        return True
    if usage.works_on_a_gpu:
        return at_most(usage.gpu_load, tuning.USUAL_RATIO) or at_most(kept, limit * tuning.BUSY_SLOW_FACTOR)
    lost_cpu = at_most(usage.share("cpu_cores"), tuning.USUAL_RATIO) and bottlenecks.is_refused_cpu(case)
    return lost_cpu or at_most(kept, limit)
