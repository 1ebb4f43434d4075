"""Somebody stopped or froze the job."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import Wait
from tfwatchd.core.history.activity import main_wait
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    job = case.usage.reading
    if job.known_cgroup.frozen:
        figures = f"its cgroup {job.known_cgroup.path} is frozen"
        remedy = "Resume it: docker unpause, scontrol resume or systemctl thaw."
    elif stopped := sorted({thread.pid for thread in job.threads if thread.wait is Wait.STOPPED}):
        pid = job.pid if main_wait(job) is Wait.STOPPED else stopped[0]
        figures = f"process {pid} was stopped by a signal, such as Ctrl-Z"
        remedy = f"Resume it with fg or kill -CONT {pid}."
    else:
        return None
    return Explanation("suspended", "it is suspended", figures, remedy)
