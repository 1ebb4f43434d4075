"""The end of the job's wait is a socket that does not answer."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    chain = case.chain
    if chain.end.doing is not StackActivity.NETWORK:
        return None
    remedy = "Check the server that it waits for, and give that call a timeout and a retry."
    return Explanation("network_wait", f"{chain.subject} waits on the network", "", remedy)
