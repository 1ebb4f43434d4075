"""The ten rules. The first that fits says what a job is doing, and after how long that raises an alert."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import (
    at_least,
    at_most,
)
from tfwatchd.core.judge import bottlenecks, check, excuses, hosts, slowdowns, spinning
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.slowdowns import Slowdown
from tfwatchd.core.judge.verdict import Phase, RuleMatch, Timeout, never


@dataclass
class Facts:
    """A case, with the findings that several rules ask for."""

    case: Case

    @cached_property
    def spin(self) -> RuleMatch | None:
        return spinning.match(self.case)

    @cached_property
    def slowdown(self) -> Slowdown:
        return slowdowns.find(self.case)


def _is_idle(facts: Facts) -> bool:
    return facts.case.is_idle


def _is_stopped(facts: Facts) -> bool:
    return facts.case.job.is_stopped


def _is_still(facts: Facts) -> bool:
    """It gets nothing done, whether or not it looks busy."""
    return _is_idle(facts) or _is_stopped(facts) or facts.spin is not None


def _is_starved(facts: Facts) -> bool:
    return facts.slowdown.is_starved


def _is_out_of_sight(facts: Facts) -> bool:
    return not facts.case.job.is_visible


def _always(_: Facts) -> bool:
    return True


def _from_the_window(case: Case, timeout: Timeout | None) -> RuleMatch | None:
    return timeout and RuleMatch(timeout, case.usage.now.seconds)


def _idle_by_a_fact(facts: Facts) -> RuleMatch | None:
    return _from_the_window(facts.case, excuses.by_a_fact(facts.case))


def _suspended(facts: Facts) -> RuleMatch:
    case = facts.case
    timeout = case.stall_timeout()
    if case.job.reading.owner.slurm_job:
        timeout = case.wait_timeout("its scheduler to resume it")
    return RuleMatch(timeout, case.job.latest.seconds)


def _seems_to_wait(facts: Facts) -> RuleMatch | None:
    timeout = excuses.by_a_guess(facts.case)
    if timeout and facts.spin:
        return facts.spin._replace(timeout=timeout)
    return _from_the_window(facts.case, timeout)


def _seems_to_have_finished(facts: Facts) -> RuleMatch | None:
    case = facts.case
    if case.trains:
        return None
    timeout = Timeout(case.thresholds.wait_seconds, "wait_seconds")
    if case.holds_a_gpu:
        timeout = case.longer_timeout(tuning.LOOP_FACTOR, "it holds a GPU")
    return _from_the_window(case, timeout._replace(doubt="it seems to have finished training"))


def _holds_up_other_hosts(facts: Facts) -> RuleMatch | None:
    case = facts.case
    timeout = case.longer_timeout(tuning.STUCK_FACTOR, "a rank on this host is stuck")
    # A fault that the kernel shows needs no more time than on one host.
    is_stuck = hosts.has_a_stuck_rank(case) and not bottlenecks.any_stops(case.focus)
    return _from_the_window(case, timeout) if is_stuck else None


def _blocked(facts: Facts) -> RuleMatch | None:
    case = facts.case
    usage = case.usage
    is_blocked = case.job.has_log and usage.main_sleeps and not usage.on_a_timer
    # If the hang began before we came, the overdue log stands in for the GPU's usual level.
    has_left_its_gpu = usage.gpu_load == 0 if usage.has_usual else usage.gpu_ratio == 0 and case.is_overdue
    return _from_the_window(case, case.stall_timeout()) if is_blocked or has_left_its_gpu else None


def _polling(facts: Facts) -> RuleMatch | None:
    case = facts.case
    usage = case.usage
    longest = tuning.OVERDUE_GAPS * case.run.longest_wait_seconds
    timeout = max(
        case.longer_timeout(tuning.UNKNOWN_FACTOR, "it may only be sleeping"),
        Timeout(longest, f"{tuning.OVERDUE_GAPS} times its longest gap between steps"),
    )
    # A main thread that wakes may be making light steps, until the log should have shown them.
    # One that waits for a loader may just be very starved, so then nothing else may stir at all.
    stirring = usage.load_beside_main
    has_stopped = usage.main_sleeps or at_most(stirring, tuning.ASLEEP_RATIO if usage.on_a_timer else 0)
    if not (has_stopped or case.is_overdue_at(stirring)):
        is_unproven = not usage.has_usual and at_most(usage.now.main_cpu_cores, tuning.STEPPING_CORES)
        if not (is_unproven and (case.run.progress.pace or usage.gpu_ratio == 0)):
            return None
        seconds = min(case.overdue_seconds, case.thresholds.busy_stall_seconds) if usage.gpu_ratio != 0 else 0
        timeout = max(timeout, Timeout(seconds, "its log will be overdue by then"))
    return RuleMatch(timeout._replace(doubt="it may be sleeping or polling by design"), case.quiet_seconds)


def _spinning(facts: Facts) -> RuleMatch | None:
    return facts.spin


def _slowed(facts: Facts) -> RuleMatch | None:
    return facts.slowdown.match


def _unjudged(_: Facts) -> RuleMatch:
    return RuleMatch(never("its processes are not visible"))


def _starting(facts: Facts) -> RuleMatch | None:
    case = facts.case
    if not case.job.samples:
        return RuleMatch(never("it has only just been found"))
    if case.run.progress.pace is None and not case.usage.has_usual and not case.pause:
        return RuleMatch(never("it has logged no step"))
    return None


def _other_work(facts: Facts) -> RuleMatch | None:
    case = facts.case
    run = case.run
    if case.pause:
        return RuleMatch(never(case.pause))
    if run.progress.pace is None and not at_least(case.usage.load, tuning.USUAL_RATIO):
        return RuleMatch(never("it has logged no step"))
    # Time spent in a hang does not count, since a buffered log is as late after one.
    is_late = run.readable and case.verdict.silent_seconds > case.overdue_seconds
    low = tuning.USUAL_RATIO if case.verdict.alert else tuning.CRAWL_RATIO
    has_fallen = case.checks.test(check.LOAD, case.usage.load, low) and not case.has_just_stepped
    if not (is_late or case.logs_other_work or has_fallen):
        return None
    if not (run.readable and run.progress.segments):
        return RuleMatch(never("its usual rate is not known yet"))
    longest = Timeout(tuning.CEILING_GAPS * run.longest_wait_seconds, f"{tuning.CEILING_GAPS} times its longest pause")
    return RuleMatch(max(Timeout(case.thresholds.busy_stall_seconds, "busy_stall_seconds"), longest))


class Rule(NamedTuple):
    number: int | None  # in docs/explain.md
    phase: Phase
    applies: Callable[[Facts], bool]
    match: Callable[[Facts], RuleMatch | None]


RULES = (
    Rule(1, Phase.WAITING, _is_still, _idle_by_a_fact),
    Rule(2, Phase.SUSPENDED, _is_stopped, _suspended),
    Rule(3, Phase.WAITING, _is_still, _seems_to_wait),
    Rule(4, Phase.EXITING, _is_idle, _seems_to_have_finished),
    Rule(5, Phase.BLOCKED, _is_still, _holds_up_other_hosts),
    Rule(5, Phase.BLOCKED, _is_idle, _blocked),
    Rule(6, Phase.POLLING, _is_idle, _polling),
    Rule(7, Phase.SPINNING, _always, _spinning),
    Rule(8, Phase.INPUT_BOUND, _is_starved, _slowed),
    Rule(9, Phase.SLOW, _always, _slowed),
    Rule(None, Phase.TRAINING, _is_out_of_sight, _unjudged),
    Rule(10, Phase.STARTING, _always, _starting),
    Rule(10, Phase.OTHER_WORK, _always, _other_work),
)
TRAINING = Rule(None, Phase.TRAINING, _always, lambda _: None)


def first_that_fits(case: Case) -> tuple[Rule, RuleMatch]:
    case.note_the_last_step()
    facts = Facts(case)
    for rule in RULES:
        if rule.applies(facts) and (match := rule.match(facts)):
            return rule, match
    return TRAINING, RuleMatch(never("it trains"))
