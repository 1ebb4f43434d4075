"""The job writes to a pipe that is full, since nothing reads it."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.stacks import Blocker
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    chain = case.chain
    if (end := chain.end).blocker is not Blocker.FULL_PIPE:
        return None
    figures = f"{end.other_program} (pid {end.other_pid}) should read that pipe" if end.other_pid else ""
    remedy = "Make the program at the other end of the pipe keep reading, or send the output to a file."
    return Explanation("blocked_output", f"{chain.subject} writes to a pipe that nothing reads", figures, remedy)
