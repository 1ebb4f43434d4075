"""The figures that stalls and slowdowns have in common."""

from collections.abc import Iterable

from tfwatchd.core.case import Case
from tfwatchd.core.explanation import Explanation
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.missing import known
from tfwatchd.core.text import duration, number

_HEADLINES = {Alert.STALLED: "makes no progress", Alert.STARVED: "is waiting for input", Alert.SLOW: "has slowed down"}


def finding(alert: Alert, case: Case, figures: Iterable[str], explanation: Explanation) -> Finding:
    because = f" because {explanation.because}" if explanation.because else ""
    parts = [*figures, *_hardware(case), explanation.figures]
    return Finding(
        alert,
        case.subject,
        explanation.cause,
        case.run.path,
        summary=f"{case.run.path} {_HEADLINES[alert]}{because}.",
        evidence=join(parts),
        remedy=explanation.remedy,
    )


def join(parts: Iterable[str]) -> str:
    return "; ".join(filter(None, parts)) + "."


def unsaved(case: Case) -> str:
    if not case.run.saves or case.run.progress.advanced_wall_time is None:
        return ""
    last = case.run.saves[-1]
    seconds = max(0, case.run.progress.advanced_wall_time - last.wall_time)
    return f"{duration(seconds)} of work is unsaved since {last.path}"


def _hardware(case: Case) -> Iterable[str]:
    now, usual = case.now, case.usual
    if now is None:
        return
    for index, share in now.gpu_utilization_ratio.items():
        before = usual.gpu_utilization_ratio.get(index) if usual else None
        if before is not None and share < before - 0.1:
            yield f"GPU {index} fell from {before:.0%} to {share:.0%}"
        else:
            yield f"GPU {index} is at {share:.0%}"
    if (cores := known(now.cpu_cores)) is not None:
        before = known(usual.cpu_cores) if usual else None
        yield f"the job uses {_cores(cores)} cores" + ("" if before is None else f" (usually {_cores(before)})")


def _cores(cores: float) -> str:
    return number(cores) if cores >= 1 else f"{cores:.2f}"
