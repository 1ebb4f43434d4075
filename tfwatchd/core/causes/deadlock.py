"""The job sleeps on something that does not come, and that no other cause names."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import Wait
from tfwatchd.core.frame.missing import at_most
from tfwatchd.core.frame.stacks import Blocker, StackActivity
from tfwatchd.core.history.activity import main_wait
from tfwatchd.core.incidents import see_stacks
from tfwatchd.core.judge import excuses
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.wait_chain import Chain

_FIND_OUT = "Find out what that line waits for, then restart the job."


def explain(case: Case) -> Explanation | None:
    # A hung mount leaves the main thread on a lock as well, so every thread counts.
    usage = case.usage
    if not (case.verdict.idle_seconds and usage.is_quiet):
        return None
    job = usage.reading
    if waits_for := excuses.person(case):
        advice = f"Answer it, or end process {job.pid}. Remove breakpoint() and input() from jobs that run unattended."
        return Explanation("deadlock", f"it waits for {waits_for}", "", advice)
    # One sample can catch a poller awake.
    if main_wait(job) not in (Wait.LOCK, Wait.TIMER, Wait.RUNNING) or not at_most(usage.now.storage_wait_ratio, 0.3):
        return None
    sleeps = main_wait(job) is Wait.TIMER or usage.on_a_timer
    main = "sleeps on a timer" if sleeps else "waits on a lock, pipe or socket"
    asleep = sum(thread.wait in (Wait.LOCK, Wait.TIMER) for thread in job.threads)
    figures = f"{asleep} of {len(job.threads)} threads are asleep"
    because = "all of its threads are waiting" if asleep == len(job.threads) else "it waits and does no work"
    chain = case.chain
    if not (chain.verb or chain.end.stack):
        figures += f", and the main thread of process {job.pid} {main}"
        return Explanation("deadlock", because, figures, see_stacks(job.pid) + _FIND_OUT)
    if chain.verb and not (chain.end is chain.top and chain.end.doing is StackActivity.SLEEPING):
        because = f"{chain.subject} {chain.verb}"
    if chain.end.doing is StackActivity.INPUT_WAIT and chain.end.is_alone and len(job.pids) == 1:
        because = "it waits for input, and no thread is left to supply it"
        return Explanation("deadlock", because, figures, "Look in its output for the error of the thread that died.")
    return Explanation("deadlock", because, figures, remedy(chain))


def remedy(chain: Chain) -> str:
    end = chain.end
    if end.blocker is Blocker.FILE:
        return "Check that file and its mount, then restart the job."
    if end.doing is StackActivity.INPUT_WAIT and chain.idle_workers:
        return "Its workers are idle, so a batch was probably lost. Restart it, and give its DataLoader a timeout."
    if end.worker is not None and end.doing is not StackActivity.SLEEPING:
        return "Restart it. If the worker inherited a held lock when it was forked, start the workers with spawn."
    return see_stacks(chain.top.pid) + _FIND_OUT
