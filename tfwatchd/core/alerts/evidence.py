"""The figures that stalls and slowdowns have in common."""

from collections.abc import Iterable

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import Point
from tfwatchd.core.frame.missing import known
from tfwatchd.core.history import saves
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge import check, wait_chain
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.usage import Usage
from tfwatchd.core.text import duration, number

_HEADLINES = {Alert.STALLED: "makes no progress", Alert.STARVED: "is waiting for input", Alert.SLOW: "has slowed down"}


def finding(alert: Alert, case: Case, figures: Iterable[str], explanation: Explanation) -> Finding:
    """With ranks, the explanation is of the one that the others wait for."""
    because = explanation.because
    parts = [*figures, *_hardware(case)]
    labels: tuple[tuple[str, str], ...] = ()
    if awaited := _awaited(case):
        rank = awaited.reading
        waits = f"the other ranks wait for rank {rank.rank}"
        because = f"{waits}: {because}" if because else waits
        parts.append(_rank_figures(awaited))
        labels = (("rank", str(rank.rank)),)
    headline = _HEADLINES[alert]
    if because:
        headline += f" because {because}"
    where, place, seen = _stacks(case, alert)
    return Finding(
        alert,
        case.subject,
        explanation.cause,
        case.run.path,
        summary=f"{case.name} {headline}.",
        evidence=join([*parts, *seen, explanation.figures]),
        remedy=explanation.remedy,
        labels=labels,
        pid=case.focus.usage.reading.pid or None,
        where=where,
        place=place,
        is_certain=not case.verdict.timeout.doubt,
    )


def _awaited(case: Case) -> Usage | None:
    """The rank that the others wait for, if it is on this host."""
    if case.verdict.timeout.is_for_other_hosts:
        return None
    reading = case.job.reading
    is_the_only_one_here = reading.owner.group and reading.rank is not None
    return case.usage if is_the_only_one_here and case.verdict.idle_seconds else case.focus.rank


def _stacks(case: Case, alert: Alert) -> tuple[str, str, list[str]]:
    """Who is where, the key of that place, and what any user may learn of it."""
    focus = case.focus
    chain = focus.chain
    if alert is Alert.STALLED and chain is not wait_chain.NO_CHAIN:
        seen = [f"{chain.who} {chain.verb}"] if chain.verb else []
        if (others := case.chain.waiting_ranks) and _awaited(case) and case.chain.top.pid == chain.top.pid:
            wait = "rank waits" if others == 1 else "ranks wait"
            seen.append(f"{others} other {wait} for it")
        return f"{chain.who} is", chain.end.key, seen
    # Where stacks alone show a wait, they may be from before its last step.
    profile = focus.profile
    if not profile.shares and check.SAMPLED_WAIT in case.checks:
        profile = case.job.stacks.last_profile
    if not profile.shares:
        return "", "", []
    waited = known(profile.input_wait_ratio)
    whose = "its workers spend" if profile.hot_in_workers else "it spends"
    seen = [] if waited is None else [f"its stacks show it waiting for input {waited:.0%} of the time"]
    return f"{whose} {profile.hot_ratio:.0%} of the time", profile.hot_key, seen


def _rank_figures(rank: Usage) -> str:
    gpus = "".join(f" on GPU {index}" for index in rank.now.gpu_utilization_ratio)
    cores = known(rank.now.cpu_cores)
    uses = "" if cores is None else f", and uses {_cores(cores)} cores"
    return f"rank {rank.reading.rank} is process {rank.reading.pid}{gpus}{uses}"


def join(parts: Iterable[str]) -> str:
    return "; ".join(filter(None, parts)) + "."


def unsaved(case: Case) -> str:
    last = saves.newest(case.run.saves)
    if last is None or case.run.progress.advanced_wall_time is None:
        return ""
    seconds = case.run.progress.seconds_after(last.wall_time)
    return f"{duration(seconds)} of work is unsaved since {last.path}"


def resume_from(case: Case, bad: Point, unit: str) -> str:
    """The remedy for a loss that went wrong at that point."""
    good = saves.last_before(case.run.saves, bad.wall_time)
    place = good.path if good else f"before {unit} {bad.step:,}"
    return f"Resume from {place} with a lower learning rate or gradient clipping."


def _hardware(case: Case) -> Iterable[str]:
    now = case.usage.now
    usual = case.usual
    for index, share in now.gpu_utilization_ratio.items():
        before = usual.gpu_utilization_ratio.get(index, share)
        if share < before - 0.1:
            yield f"GPU {index} fell from {before:.0%} to {share:.0%}"
        else:
            yield f"GPU {index} is at {share:.0%}"
    if (cores := known(now.cpu_cores)) is not None:
        usual_cores = known(usual.cpu_cores)
        usually = "" if usual_cores is None else f" (usually {_cores(usual_cores)})"
        yield f"the job uses {_cores(cores)} cores{usually}"


def _cores(cores: float) -> str:
    return number(cores) if cores >= 1 else f"{cores:.2f}"
