"""The rules for a job that advances, but waits for its input or is well below its usual rate."""

from typing import NamedTuple

from tfwatchd.core import tuning
from tfwatchd.core.frame import Purpose
from tfwatchd.core.frame.missing import Missing, at_least, at_most, known
from tfwatchd.core.frame.stacks import Doing
from tfwatchd.core.history import input_pipeline
from tfwatchd.core.history.progress import rate_of
from tfwatchd.core.judge import check, kinds, strains
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import RuleMatch, Timeout, never
from tfwatchd.core.judge.vitals import Vitals

# Stacks are sampled again in less than this while they alone show a wait.
SAMPLE_LIFE_SECONDS = 180


class Slowdown(NamedTuple):
    is_starved: bool
    match: RuleMatch


def find(whole: Case) -> Slowdown | None:
    """While an alert fires, the limits are wider, so that a job near one does not flap."""
    case, limits = whole.focus, whole.thresholds
    vitals, is_firing = case.vitals, case.verdict.alert is not None
    # A log's past can show trouble at once, before there is anything to name a cause by.
    is_watched = case.watched_seconds >= limits.recover_seconds and (case.job or case.run.seen_advancing)
    if not (is_watched and case.run.readable) or case.kind is Purpose.EVALUATOR or case.logs_other_work or case.pause:
        return None
    swaps = vitals is not None and strains.swaps(vitals)
    slow_seconds = _logged_slowdown(case, swaps)
    crawls = vitals is not None and _crawls(case, vitals, swaps)
    has_fallen = bool(slow_seconds or crawls)
    is_fed, is_unfed = _logged_input(case, has_fallen)
    sampled = _sampled_wait(case, has_fallen)
    limit = tuning.USUAL_RATIO if is_firing else tuning.CHOKED_RATIO
    is_choked = vitals is not None and _was_never_fed(case, vitals) and vitals.loaders_never_rest(limit)

    if has_fallen:
        # A slow job logs seldom, so most of a window's readings of its queue may be from before it fell.
        queue = None if is_unfed else input_pipeline.emptiest(case.run.progress)
        has_run_dry = queue is not None and case.checks.test(check.QUEUE, queue.fill_ratio, limits.queue_low_ratio)
        is_fed = (
            is_fed
            and not (queue and queue.fill_ratio < tuning.FED_QUEUE_RATIO)
            and case.rank is None
            and (bool(slow_seconds) or case.has_just_stepped)
        )  # else it is old news
        is_starved = (
            is_unfed
            or has_run_dry
            or is_choked
            or sampled
            or (vitals is not None and _is_held_up(case, vitals, is_fed, sampled))
        )
    elif (is_unfed or is_choked or sampled) and not (vitals and vitals.gpu_is_busy):
        is_starved = True
    else:
        return None
    seconds = max(slow_seconds, limits.slow_seconds if is_unfed else 0)
    allowed = Timeout(limits.slow_seconds, "slow_seconds")
    if not seconds:
        factor = tuning.UNLOGGED_FACTOR
        allowed = Timeout(
            factor * limits.slow_seconds, f"{factor:g} times slow_seconds, since its log has not shown it"
        )
    is_uneven = not case.has_log or case.kind is Purpose.LEARNER or case.kind in kinds.INTERACTIVE
    if is_uneven and not (vitals and strains.any_slows(case, vitals)):
        allowed = never("a job of its kind keeps no even pace, and nothing is seen to hold it back")
    elif not (is_starved or _is_unplanned(case, vitals)):
        allowed = never("nothing is seen to hold it back, so the slower pace is taken as planned")
    return Slowdown(bool(is_starved), RuleMatch(allowed, vitals.now.seconds if vitals and not seconds else 0, seconds))


def _logged_slowdown(case: Case, swaps: bool) -> float:
    """For how long the log has shown one, or 0."""
    usual, slow, limit = known(case.run.baseline.steps_per_second), case.slow_segments, case.slow_limit
    if usual is None:
        return 0
    if swaps and limit < tuning.SWAPPING_RATIO:
        slow, limit = case.run.slower_than(tuning.SAGGING_RATIO, case.news_wall_time), tuning.SWAPPING_RATIO
        limit = tuning.SAGGING_RATIO if case.verdict.alert else limit
    rate = rate_of(slow[-8:]) if slow else case.run.progress.steps_per_second
    is_slow = case.checks.test(check.RATE, rate, limit * usual, usual)
    return (
        sum(each.seconds for each in slow)
        if is_slow and (case.verdict.alert or len(slow) >= tuning.SLOW_INTERVALS)
        else 0
    )


def _crawls(case: Case, vitals: Vitals, swaps: bool) -> bool:
    """The trainer idles, yet steps still come. This needs no flush of the log."""
    # A learner's GPU idles through each rollout.
    if case.kind is Purpose.LEARNER or case.has_just_stepped_well or not at_most(vitals.load, tuning.CRAWL_RATIO):
        return False
    if not case.verdict.slow_seconds and at_most(Vitals(vitals.reading, vitals.samples[-1:], vitals.usual).load, 0):
        return False  # a hang begins as a fall
    case.checks.test(check.LOAD, vitals.load, tuning.CRAWL_RATIO)
    # With not even a burst of training, the main thread is at other work. A job that swaps hard may have no pulse left.
    steps = vitals.has_pulse and not at_most(vitals.load, 0) and case.may_be_stepping(vitals)
    return swaps or (steps and _trainer_waits(case, vitals) and not (case.profile and case.profile.is_at_other_work))


def _logged_input(case: Case, has_fallen: bool) -> tuple[bool, bool]:
    """Whether the log shows that the model is fed, and whether it shows that it is not."""
    limits, progress, is_firing = case.thresholds, case.run.progress, case.verdict.alert is not None
    if not progress.has_stepped:
        return False, False
    seconds = limits.recover_seconds if is_firing else limits.slow_seconds
    queues = input_pipeline.queues(progress, seconds, case.news_wall_time)
    wait = input_pipeline.wait_ratio(progress, seconds, case.news_wall_time)
    # Of several last queues, one that is empty counts only with a fall.
    queue = queues[0 if has_fallen else -1] if queues else None
    low = limits.queue_low_ratio * (2 if is_firing else 1)
    is_drained = (
        queue is not None and (is_firing or not queue.rising) and case.checks.test(check.QUEUE, queue.fill_ratio, low)
    )
    high = limits.input_wait_ratio * (tuning.USUAL_RATIO if is_firing else 1)
    waits = not isinstance(wait, Missing) and case.checks.test(check.LOGGED_WAIT, wait, high)
    is_fed = (bool(queues) and queues[0].fill_ratio >= tuning.FED_QUEUE_RATIO) or at_most(
        wait, limits.input_wait_ratio / 4
    )
    return is_fed, is_drained or waits


def _sampled_wait(case: Case, has_fallen: bool) -> bool | None:
    """Whether its stacks show it waiting for input. None if they do not tell."""
    profile, vitals, limit = case.profile, case.vitals, case.thresholds.input_wait_ratio
    if case.job is None or vitals is None:
        return None
    if not has_fallen:  # then it was always so, which costs something only beside a GPU
        profile = None if case.job.stacks.was_slow else case.job.stacks.profile
        is_wasteful = 0 < (vitals.gpu_ratio or 0) <= tuning.UNDERUSED_GPU_RATIO and not case.is_overdue
        if not (profile and is_wasteful and case.is_within(profile, SAMPLE_LIFE_SECONDS)):
            return None
    if profile is None:
        return None
    limit *= tuning.USUAL_RATIO if case.verdict.alert else 1
    if case.checks.test(check.SAMPLED_WAIT, profile.input_wait_ratio, limit) and not vitals.gpu_is_busy:
        return True
    # A wait on the network outside its input code is not seen to be for input.
    is_elsewhere = profile.keeps_compiling or profile.shares.get(Doing.NETWORK, 0) > limit / 4
    return False if is_elsewhere or at_most(profile.input_wait_ratio, limit / 4) else None


def _was_never_fed(case: Case, vitals: Vitals) -> bool:
    """In a job that was, busy loaders may be an evaluation, and the other signs tell."""
    usually = vitals.usual is None or Vitals(vitals.reading, [vitals.usual], None).loaders_never_rest(
        tuning.CHOKED_RATIO
    )
    return case.run.progress.pace is not None and case.kind is not Purpose.LEARNER and usually


def _is_held_up(case: Case, vitals: Vitals, is_fed: bool, sampled: bool | None) -> bool:
    if strains.swaps(vitals):  # a queue whose records are in swap still reads full
        return not at_least(vitals.gpu_load or 0, tuning.SAGGING_RATIO)
    if is_fed or (vitals.gpu_load or 0) > tuning.USUAL_RATIO:
        return False
    # One thread that does everything may as well have a slower step.
    has_feeders = vitals.gpu_load is not None or vitals.reading.loader_pids or vitals.helpers_sleep is not None
    waits = (
        sampled is None and bool(has_feeders) and _trainer_waits(case, vitals) and not strains.taken_gpu(case, vitals)
    )
    return waits or strains.waits_for_storage(vitals)


def _trainer_waits(case: Case, vitals: Vitals) -> bool:
    if vitals.gpu_load is not None:
        loaders_rest = at_most(vitals.share("child_cpu_cores"), tuning.USUAL_RATIO)
        main_is_the_limit = loaders_rest and at_least(vitals.now.main_cpu_cores, tuning.FLAT_OUT_CORES)
        return vitals.gpu_load <= tuning.USUAL_RATIO and not main_is_the_limit
    # On a CPU the threads that train also fall behind when they are refused a core, or put to sleep by their own loop.
    is_hindered = strains.is_refused_cpu(case, vitals) or at_least(vitals.now.main_timer_ratio, 0.5)
    return at_most(vitals.load, tuning.CRAWL_RATIO) and not is_hindered


def _is_unplanned(case: Case, vitals: Vitals | None) -> bool:
    """Longer sequences or larger images also cut the rate, but then the GPU stays as busy as it was."""
    kept, limit = case.run.pace_ratio(case.slow_segments), case.thresholds.slow_ratio
    if vitals is None:
        return at_most(kept, limit)
    if strains.hampers_the_gpu(case, vitals) or case.checks.met(check.LOAD):
        return True
    if vitals.gpu_load is not None:
        return vitals.gpu_load <= tuning.USUAL_RATIO or at_most(kept, limit * tuning.BUSY_SLOW_FACTOR)
    lost_cpu = at_most(vitals.share("cpu_cores"), tuning.USUAL_RATIO) and strains.is_refused_cpu(case, vitals)
    return lost_cpu or at_most(kept, limit)
