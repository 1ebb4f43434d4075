"""A live job makes no progress. Silence in the log proves nothing by itself."""

import math

from tfwatchd.core import causes
from tfwatchd.core.alerts import dead_log, evidence
from tfwatchd.core.frame import Role, Wait
from tfwatchd.core.frame.missing import at_least, at_most, known, ratio
from tfwatchd.core.history.activity import latest, main_wait
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge import rest, waiting
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import duration

# A log is overdue after this many of its longest recent waits.
OVERDUE_GAPS = 3
SPIN_FACTOR = 2
FLAT_POWER_RATIO = 0.15
# With no working level to compare, a sleep may be the job's habit: wait this many times longer.
HABIT_FACTOR = 10
# A main thread that still ticks may be crawling behind a buffered log, which is the other rules' to find first.
CRAWL_FACTOR = 3
# A writer holds back this many events, or two minutes of them.
BUFFERED_GAPS, BUFFERED_SECONDS = 12, 130


def detect(case: Case, log_is_dead: bool, is_starved: bool) -> Finding | None:
    job = case.job
    if job is None:
        return None
    if _is_quiet(case, job) or _polls(case, job, is_starved):
        how = f"at rest for {duration(job.idle_seconds)}"
    elif _spins(case, job):
        how = f"spinning for {duration(job.spin.seconds)}"
    elif not log_is_dead and dead_log.is_past_the_ceiling(case):
        how = "busy, but for far longer than any pause before"
    else:
        return None
    focus = case.awaited_rank or case
    if excuse := waiting.excuse(case):
        patience = max(streak.patience(excuse.seconds) for streak in (job.calm, job.spin))
        if math.isinf(patience) or (0 < job.idle_seconds < patience and not causes.first(causes.ON_THIS_HOST, focus)):
            return None
        how += f", too long to be waiting for {excuse.waits_for}" if job.idle_seconds >= patience else ""
    pace, silence = case.run.progress.pace, case.frame.monotonic_seconds - case.advanced_monotonic_seconds
    last = f"step {pace.last.step:,} was the last logged, {duration(silence)} ago" if pace else "no step was logged yet"
    figures = [how, last if case.has_log else "it writes no log that was found", evidence.unsaved(case)]
    figures += [
        f"it has waited {duration(each.value)} for its next batch" for each in case.raised(Role.BLOCKED_SECONDS)
    ]
    return evidence.finding(Alert.STALLED, case, figures, causes.explain(causes.OF_STALLS, focus))


def is_over(case: Case, since_monotonic_seconds: float, was_idle: bool) -> bool:
    if case.advanced_monotonic_seconds > since_monotonic_seconds - case.thresholds.stall_seconds / 2:
        return True
    # The writer may hold the new steps back for a whole epoch, so working again is enough.
    job = case.job
    if job is None or not was_idle or job.idle_seconds:
        return False
    recent = job.recent(case.thresholds.recover_seconds)
    if recent is None or case.frame.monotonic_seconds - since_monotonic_seconds < recent.seconds:
        return False
    if case.usual is None:
        return at_least(recent.cpu_cores, 5 * rest.BACKGROUND_CORES)
    return at_least(rest.trainer_ratio(recent, case.usual, job.reading), 0.7)


def _is_quiet(case: Case, job: Job) -> bool:
    stall_seconds, usual = case.thresholds.stall_seconds, case.run.baseline.level
    if job.stopped_seconds >= stall_seconds:
        return True  # never a habit, and its GPU may spin on without it
    if usual is None:
        patience = stall_seconds if _cannot_be_habit(case, job) else HABIT_FACTOR * stall_seconds
        # Minutes of real work were no start-up, so they show what this job looks like when it trains.
        fell = job.busy_seconds >= 4 * stall_seconds and job.calm.seconds >= job.calm.patience(
            CRAWL_FACTOR * stall_seconds
        )
        return (
            fell
            or (job.calm.seconds >= stall_seconds and _hung_before_we_came(case, job))
            or job.still.seconds >= job.still.patience(patience)
        )
    return job.still.seconds >= job.still.patience(stall_seconds)


def _hung_before_we_came(case: Case, job: Job) -> bool:
    """We have never seen it work, but its log's past shows a rhythm, which it has left."""
    pace, lead = case.run.progress.pace, case.run.progress.lead
    if pace is None or lead is None or case.run.seen_advancing or pace.last.wall_time < job.reading.started_wall_time:
        return False
    silence = case.frame.monotonic_seconds - case.advanced_monotonic_seconds
    return silence >= max(BUFFERED_SECONDS, BUFFERED_GAPS * lead.gap_seconds, OVERDUE_GAPS * pace.longest_gap_seconds)


def _polls(case: Case, job: Job, is_starved: bool) -> bool:
    """Calm, but ticking. In a job that is taken for starved the ticks are steps, until the log says otherwise."""
    stall_seconds, usual = case.thresholds.stall_seconds, case.run.baseline.level
    if usual is None or not case.run.readable or job.calm.seconds < stall_seconds or case.now is None:
        return False
    flush_seconds = max(case.run.arrival_gaps_seconds, default=math.inf if case.has_log else 0)
    patience = CRAWL_FACTOR * stall_seconds if rest.main_is_witness(usual) else stall_seconds
    crawl_seconds = math.inf
    telling = rest.main_is_witness(usual) or rest.dozes(case.now, usual)
    if telling and (share := known(ratio(case.now.main_cpu_cores, usual.main_cpu_cores))):
        # If its ticks were steps, the log would have come this much later than usual. Part of each wait was our own.
        lead = case.run.progress.lead
        held_seconds = max(flush_seconds - job.tick_seconds, lead.gap_seconds if lead else math.inf)
        crawl_seconds = held_seconds / share
    if is_starved:
        patience = max(HABIT_FACTOR * stall_seconds, OVERDUE_GAPS * crawl_seconds)
    else:
        patience = min(patience, max(stall_seconds, 1.5 * crawl_seconds))
    return job.calm.seconds >= max(job.calm.patience(patience), OVERDUE_GAPS * flush_seconds)


def _cannot_be_habit(case: Case, job: Job) -> bool:
    if job.still.seconds < case.thresholds.stall_seconds or case.now is None or not case.has_log:
        return False
    worked = job.busy_seconds >= case.thresholds.stall_seconds / 2
    if main_wait(job.reading) is Wait.LOCK:
        # The job may train lightly in another thread, which only a fall from real work rules out.
        return worked or at_most(case.now.cpu_cores, rest.POLLING_CORES)
    lead = case.run.progress.lead
    silence = case.frame.monotonic_seconds - case.advanced_monotonic_seconds
    overdue = lead is not None and silence > OVERDUE_GAPS * lead.gap_seconds
    return (worked or overdue) and at_most(case.now.main_cpu_cores, 0)


def _spins(case: Case, job: Job) -> bool:
    stall_seconds = case.thresholds.stall_seconds
    is_new = case.run.baseline.level is not None or _hung_before_we_came(case, job)
    patience = job.spin.patience((SPIN_FACTOR if is_new else HABIT_FACTOR) * stall_seconds)
    if job.spin.seconds < patience or case.now is None:
        return False
    # Real work makes the power move.
    samples = latest(job.samples, stall_seconds)
    return all(
        abs(sample.gpu_power_watts.get(index, watts) - watts) <= FLAT_POWER_RATIO * watts
        for index, watts in case.now.gpu_power_watts.items()
        for sample in samples
    )
