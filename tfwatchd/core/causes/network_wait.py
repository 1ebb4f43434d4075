"""The end of the job's wait is a socket that answers late, or not at all."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.judge.case import Case

MIN_NETWORK_RATIO = 0.5  # of its stack samples


def explain(case: Case) -> Explanation | None:
    chain = case.chain
    if chain.end.doing is not StackActivity.NETWORK:
        return None
    remedy = "Check the server that it waits for, and give that call a timeout and a retry."
    return Explanation("network_wait", f"{chain.subject} waits on the network", "", remedy)


def of_slow_input(case: Case) -> Explanation | None:
    ratio = case.profile.network_ratio
    if ratio < MIN_NETWORK_RATIO:
        return None
    figures = f"its loading spends {ratio:.0%} of the time on the network"
    remedy = "Check the server that it reads from, and fetch more at once or keep a local copy."
    return Explanation("network_wait", "its data comes slowly over the network", figures, remedy)
