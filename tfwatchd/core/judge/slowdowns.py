"""The rules for a job that advances, but waits for its input or is well below its usual rate."""

from typing import NamedTuple

from tfwatchd.core import tuning
from tfwatchd.core.frame import Purpose
from tfwatchd.core.frame.missing import Missing, at_least, at_most, known
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.history import input_pipeline
from tfwatchd.core.history.progress import rate_of, seconds_of
from tfwatchd.core.judge import bottlenecks, check, kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.usage import Usage
from tfwatchd.core.judge.verdict import RuleMatch, Timeout, never

# Stacks are sampled again in less than this while they alone show a wait.
SAMPLE_LIFE_SECONDS = 180


class Slowdown(NamedTuple):
    is_starved: bool
    match: RuleMatch


def find(whole: Case) -> Slowdown | None:
    """While an alert fires, the limits are wider, so that a job near one does not flap."""
    case = whole.focus
    if not _has_a_pace_to_keep(case):
        return None
    usage = case.usage
    swaps = bottlenecks.swaps(usage)
    slow_seconds = _logged_slowdown(case, swaps)
    crawls = _crawls(case, swaps)
    has_fallen = bool(slow_seconds or crawls)
    is_fed, is_unfed = _logged_input(case, has_fallen)
    sampled = _sampled_wait(case, has_fallen)
    is_starved = _loaders_choke(case) or is_unfed or bool(sampled)
    if has_fallen:
        # A slow job logs seldom, so most of a window's readings of its queue may be from before it fell.
        has_run_dry = not is_unfed and _queue_has_run_dry(case)
        is_fed = is_fed and _is_still_fed(case, slow_seconds)
        is_starved = is_starved or has_run_dry or _is_held_up(case, is_fed, sampled)
    elif not is_starved or usage.gpu_is_busy:
        return None
    logged_seconds = max(slow_seconds, case.thresholds.slow_seconds) if is_unfed else slow_seconds
    window_seconds = 0 if logged_seconds else usage.now.seconds
    timeout = _timeout(case, is_starved, is_logged=logged_seconds > 0)
    return Slowdown(is_starved, RuleMatch(timeout, window_seconds, logged_seconds))


def _has_a_pace_to_keep(case: Case) -> bool:
    # A log's past can show trouble at once, before there is anything to name a cause by.
    is_watched = case.watched_seconds >= case.thresholds.recover_seconds
    if not (is_watched and case.run.readable and (case.job.is_visible or case.run.seen_advancing)):
        return False
    return not (case.kind is Purpose.EVALUATOR or case.logs_other_work or case.pause)


def _timeout(case: Case, is_starved: bool, is_logged: bool) -> Timeout:
    is_uneven = not case.job.has_log or case.kind in kinds.UNEVEN
    if is_uneven and not bottlenecks.any_slows(case):
        return never("a job of its kind keeps no even pace, and nothing is seen to hold it back")
    if not (is_starved or _is_unplanned(case)):
        return never("nothing is seen to hold it back, so the slower pace is taken as planned")
    seconds = case.thresholds.slow_seconds
    if is_logged:
        return Timeout(seconds, "slow_seconds")
    factor = tuning.UNLOGGED_FACTOR
    return Timeout(factor * seconds, f"{factor:g} times slow_seconds, since its log has not shown it")


def _queue_has_run_dry(case: Case) -> bool:
    queue = input_pipeline.emptiest(case.run.progress)
    return queue is not None and case.checks.test(check.QUEUE, queue.fill_ratio, case.thresholds.queue_low_ratio)


def _is_still_fed(case: Case, slow_seconds: float) -> bool:
    """What the log showed may be old news, or of another rank."""
    queue = input_pipeline.emptiest(case.run.progress)
    if case.rank or (queue and queue.fill_ratio < tuning.FED_QUEUE_RATIO):
        return False
    return slow_seconds > 0 or case.has_just_stepped


def _logged_slowdown(case: Case, swaps: bool) -> float:
    """For how long the log has shown one, or 0."""
    usual = known(case.run.baseline.steps_per_second)
    slow = case.slow_segments
    limit = case.slow_limit
    if usual is None:
        return 0
    if swaps and limit < tuning.SWAPPING_RATIO:
        slow = case.run.slower_than(tuning.SAGGING_RATIO, case.news_wall_time)
        limit = tuning.SAGGING_RATIO if case.verdict.alert else tuning.SWAPPING_RATIO
    rate = rate_of(slow[-8:]) if slow else case.run.progress.steps_per_second
    is_slow = case.checks.test(check.RATE, rate, limit * usual, usual)
    has_lasted = case.verdict.alert or len(slow) >= tuning.SLOW_INTERVALS
    return seconds_of(slow) if is_slow and has_lasted else 0


def _crawls(case: Case, swaps: bool) -> bool:
    """The trainer idles, yet steps still come. This needs no flush of the log."""
    usage = case.usage
    # A learner's GPU idles through each rollout.
    if case.kind is Purpose.LEARNER or case.has_just_stepped_well or not at_most(usage.load, tuning.CRAWL_RATIO):
        return False
    if not case.verdict.slow_seconds and at_most(Usage(usage.reading, usage.samples[-1:], usage.usual).load, 0):
        return False  # a hang begins as a fall
    case.checks.test(check.LOAD, usage.load, tuning.CRAWL_RATIO)
    # With not even a burst of training, the main thread is at other work. A job that swaps hard may have no pulse left.
    steps = usage.has_pulse and not at_most(usage.load, 0) and case.may_be_stepping(usage)
    return swaps or (steps and _trainer_waits(case) and not case.profile.is_at_other_work)


def _logged_input(case: Case, has_fallen: bool) -> tuple[bool, bool]:
    """Whether the log shows that the model is fed, and whether it shows that it is not."""
    limits = case.thresholds
    progress = case.run.progress
    is_firing = case.verdict.alert is not None
    if not progress.has_stepped:
        return False, False
    seconds = limits.recover_seconds if is_firing else limits.slow_seconds
    queues = input_pipeline.queues(progress, seconds, case.news_wall_time)
    wait = input_pipeline.wait_ratio(progress, seconds, case.news_wall_time)
    # Of several last queues, one that is empty counts only with a fall.
    index = 0 if has_fallen else -1
    queue = queues[index] if queues else None
    low = 2 * limits.queue_low_ratio if is_firing else limits.queue_low_ratio
    is_drained = (
        queue is not None and (is_firing or not queue.rising) and case.checks.test(check.QUEUE, queue.fill_ratio, low)
    )
    high = tuning.USUAL_RATIO * limits.input_wait_ratio if is_firing else limits.input_wait_ratio
    waits = not isinstance(wait, Missing) and case.checks.test(check.LOGGED_WAIT, wait, high)
    is_filled = bool(queues) and queues[0].fill_ratio >= tuning.FED_QUEUE_RATIO
    is_fed = is_filled or at_most(wait, limits.input_wait_ratio / 4)
    return is_fed, is_drained or waits


def _sampled_wait(case: Case, has_fallen: bool) -> bool | None:
    """Whether its stacks show it waiting for input. None if they do not tell."""
    profile = case.profile
    usage = case.usage
    limit = case.thresholds.input_wait_ratio
    if not has_fallen:  # then it was always so, which costs something only beside a GPU
        profile = case.job.stacks.last_profile
        is_wasteful = 0 < (usage.gpu_ratio or 0) <= tuning.UNDERUSED_GPU_RATIO and not case.is_overdue
        if case.job.stacks.was_slow or not (is_wasteful and case.is_within(profile, SAMPLE_LIFE_SECONDS)):
            return None
    if not profile.shares:
        return None
    if case.verdict.alert:
        limit *= tuning.USUAL_RATIO
    if case.checks.test(check.SAMPLED_WAIT, profile.input_wait_ratio, limit) and not usage.gpu_is_busy:
        return True
    # A wait on the network outside its input code is not seen to be for input.
    is_elsewhere = profile.keeps_compiling or profile.shares.get(StackActivity.NETWORK, 0) > limit / 4
    return False if is_elsewhere or at_most(profile.input_wait_ratio, limit / 4) else None


def _loaders_choke(case: Case) -> bool:
    """Only in a job that was never fed. In one that was, busy loaders may be an evaluation, and other signs tell."""
    usage = case.usage
    if case.run.progress.pace is None or case.kind is Purpose.LEARNER:
        return False
    if usage.has_usual and not Usage(usage.reading, [usage.usual], usage.usual).loaders_never_rest(tuning.CHOKED_RATIO):
        return False
    limit = tuning.USUAL_RATIO if case.verdict.alert else tuning.CHOKED_RATIO
    return usage.loaders_never_rest(limit)


def _is_held_up(case: Case, is_fed: bool, sampled: bool | None) -> bool:
    usage = case.usage
    if bottlenecks.swaps(usage):  # a queue whose records are in swap still reads full
        return not at_least(usage.gpu_load or 0, tuning.SAGGING_RATIO)
    if is_fed or (usage.gpu_load or 0) > tuning.USUAL_RATIO:
        return False
    # One thread that does everything may as well have a slower step.
    has_feeders = usage.gpu_load is not None or usage.reading.loader_pids or usage.helpers_sleep is not None
    waits = sampled is None and bool(has_feeders) and _trainer_waits(case) and not bottlenecks.taken_gpu(case)
    return waits or bottlenecks.waits_for_storage(usage)


def _trainer_waits(case: Case) -> bool:
    usage = case.usage
    if usage.gpu_load is not None:
        loaders_rest = at_most(usage.share("child_cpu_cores"), tuning.USUAL_RATIO)
        main_is_the_limit = loaders_rest and at_least(usage.now.main_cpu_cores, tuning.FLAT_OUT_CORES)
        return usage.gpu_load <= tuning.USUAL_RATIO and not main_is_the_limit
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
    if usage.gpu_load is not None:
        return usage.gpu_load <= tuning.USUAL_RATIO or at_most(kept, limit * tuning.BUSY_SLOW_FACTOR)
    lost_cpu = at_most(usage.share("cpu_cores"), tuning.USUAL_RATIO) and bottlenecks.is_refused_cpu(case)
    return lost_cpu or at_most(kept, limit)
