"""The job's script has ended, but its process cannot exit."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.stacks import StackActivity
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    # A rank that leaves before the others is a collective's trouble.
    chain = case.chain
    if case.rank or chain.top.within is not StackActivity.EXITING:
        return None
    remedy = (
        f"End process {chain.top.pid}. Before the script ends, stop its threads and workers, or make them daemons."
        " If it uploads at exit, give the upload a timeout."
    )
    return Explanation("exit_hang", "its script has ended, but it cannot exit", "", remedy)
