"""Why a job may do no work. A fact or a setting excuses it for good, and a guess only for a while."""

from itertools import takewhile

from tfwatchd.core import tuning
from tfwatchd.core.frame import MainWait, Purpose, Wait
from tfwatchd.core.frame.missing import (
    at_most,
    known,
)
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.history.jobs import BETWEEN_CELLS
from tfwatchd.core.judge import bottlenecks, hosts, kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import Timeout, never

_WAITS_FOR = {
    Purpose.NOTEBOOK: "its next cell",
    Purpose.DEBUGGER: "its debugger",
    Purpose.EVALUATOR: "a checkpoint to evaluate",
    Purpose.SERVER: "requests",
    Purpose.OTHER: "requests",
}


def by_a_fact(case: Case) -> Timeout | None:
    job = case.job
    if case.thresholds.kind and case.kind in _WAITS_FOR:
        return never(f"the settings say that its kind is {case.kind}", _WAITS_FOR[case.kind])
    if case.kind is Purpose.NOTEBOOK and job.waited(case.silence_seconds + job.tick_seconds, BETWEEN_CELLS):
        return never("the cell that made its last step has ended", _WAITS_FOR[case.kind])
    if case.beside_a_trainer:
        return never("it evaluates a training job that is watched itself", _WAITS_FOR[case.kind])
    if (waits_for := person(case)) and not (case.holds_a_gpu and case.run.progress.has_stepped):
        return never("it waits for a person, and leaves no training GPU idle", waits_for)
    if job.has_log:
        return None
    if job.reading.hidden:
        return never("it belongs to another user, and has no log")
    serves = case.kind in kinds.SERVING or _has_waited(case, MainWait.NETWORK)
    if case.kind is not Purpose.TRAINER and (serves or job.gpu_level is None):
        return never("nothing shows that it trains", "requests" if serves else "work")
    return None


def by_a_guess(case: Case) -> Timeout | None:
    if bottlenecks.any_stops(case.focus):
        return None
    if waits_for := person(case):
        return _at_a_prompt(case, waits_for)
    if case.kind is Purpose.NOTEBOOK:  # a widget or input() in a cell looks like a hang
        return case.stall_timeout()._replace(doubt="its cell may be waiting for a person")
    if declared := case.declared:
        timeout = case.wait_timeout(f"its {declared.name}")
        return timeout._replace(seconds=declared.allowed_seconds(timeout.seconds), reason="its probe declared a pause")
    if waits_for := _other_program(case):
        return case.wait_timeout(waits_for)
    if case.job.reading.owner.group:
        return hosts.excuse(case)
    habit_seconds = tuning.OVERDUE_GAPS * case.run.progress.longest_gap_seconds
    habit = f"{tuning.OVERDUE_GAPS} times its longest gap between steps"
    if case.kind is Purpose.EVALUATOR and _has_waited(case, Wait.TIMER):
        timeout = case.wait_timeout(_WAITS_FOR[case.kind])
        return max(timeout, timeout._replace(seconds=habit_seconds, reason=habit))
    if case.kind is Purpose.LEARNER and _is_connected(case):
        timeout = case.wait_timeout("rollouts")
        shortest = case.longer_timeout(tuning.SPIN_FACTOR, "its steps are uneven")
        seconds, reason, *_ = max(shortest, Timeout(habit_seconds, habit))
        is_known = known(case.run.baseline.steps_per_second) is not None
        return min(timeout, timeout._replace(seconds=seconds, reason=reason)) if is_known else timeout
    return None


def _has_waited(case: Case, wait: Wait | MainWait) -> bool:
    return case.job.waited(case.thresholds.stall_seconds, wait)


def person(case: Case) -> str:
    """What it waits for, if that is up to a person."""
    if case.kind is Purpose.DEBUGGER or _has_waited(case, Wait.TRACED):
        return _WAITS_FOR[Purpose.DEBUGGER]
    return "input at a prompt" if _has_waited(case, MainWait.TERMINAL) else ""


def _at_a_prompt(case: Case, waits_for: str) -> Timeout:
    """Each key wakes its main thread, which puts the alert off."""
    asleep = takewhile(lambda sample: at_most(sample.main_cpu_cores, 0), reversed(case.job.samples))
    in_use_seconds = max(0, case.verdict.idle_seconds - sum(sample.seconds for sample in asleep))
    timeout = case.longer_timeout(tuning.LOOP_FACTOR, "it holds a GPU and no key is pressed")
    return Timeout(timeout.seconds + in_use_seconds, timeout.reason, waits_for, "somebody may still answer")


def _other_program(case: Case) -> str:
    job = case.job
    if job.reading.asked_to_stop:
        return "its scheduler to end it"
    if case.thresholds.kind == Purpose.LEARNER:
        return "rollouts"
    return f"{job.peer.program} (pid {job.peer.pid}), which is busy" if job.peer else ""


def _is_connected(case: Case) -> bool:
    """A tracker keeps connections too, so stacks overrule them. An actor with no log may just have no task."""
    end = case.chain.end
    is_connected = end.doing is StackActivity.NETWORK if end.stack and case.job.has_log else case.job.reading.connected
    return is_connected or _has_waited(case, MainWait.NETWORK)
