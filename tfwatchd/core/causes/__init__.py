"""Why a job is in trouble. Each cause offers its evidence or declines, and the first that offers any is named."""

from collections.abc import Callable, Sequence

from tfwatchd.core.case import Case, Explanation
from tfwatchd.core.causes import deadlock, empty_queue, slow_preprocessing, slow_storage, suspended, swapping, unknown

Cause = Callable[[Case], Explanation | None]

# Most specific first: a job that swaps also waits for its disk.
OF_STALLS: Sequence[Cause] = (suspended.explain, swapping.explain, empty_queue.explain, deadlock.explain)
OF_BLOCKED_INPUT: Sequence[Cause] = (swapping.explain, slow_storage.explain)
OF_STARVATION: Sequence[Cause] = (*OF_BLOCKED_INPUT, slow_preprocessing.explain)


def first(causes: Sequence[Cause], case: Case) -> Explanation | None:
    return next(filter(None, (cause(case) for cause in causes)), None)


def explain(causes: Sequence[Cause], case: Case) -> Explanation:
    return first(causes, case) or unknown.explain(case)
