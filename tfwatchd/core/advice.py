"""What is worth knowing, but wakes nobody."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfwatchd.core import setup_advice
from tfwatchd.core.alerts import gpu_idle
from tfwatchd.core.frame import Frame, Purpose, Unread
from tfwatchd.core.judge import kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import duration

UNUSED_WINDOWS = 4


@dataclass(frozen=True, slots=True)
class Advice:
    name: str
    summary: str
    run: str = ""
    job_key: str | None = None


def give(cases: Sequence[Case], frame: Frame) -> Iterator[Advice]:
    for case in cases:
        of_setup = setup_advice.RULES if case.trains and case.kind not in kinds.SERVING else {}
        for name, rule in (_OF_ANY_JOB | of_setup).items():
            if summary := rule(case):
                yield Advice(name, summary, case.run.path, case.subject)
    yield from _no_stacks(cases)
    jobs = {job.pid: job for job in frame.known_jobs}
    for process in frame.unread:
        if (job := jobs.get(process.pid)) is None:
            yield Advice("no_progress", _no_progress(process))
        elif job.leads:  # usually only the first rank prints
            yield Advice("no_progress", _no_progress(process), job_key=job.key)
    for gpu in frame.known_gpus:
        if gpu.reset_reason and not gpu.fault:
            yield Advice("gpu_reset_due", f"Reset GPU {gpu.index} when its jobs have ended: {gpu.reset_reason}.")
    if summary := _out_of_sight(frame):
        yield Advice("out_of_sight", summary)


def _unused_gpus(case: Case) -> str:
    if case.job.reading.ranks:
        return ""
    idle = case.job.idle_seconds_by_gpu
    unused = [str(index) for index in idle if idle[index] >= UNUSED_WINDOWS * case.thresholds.stall_seconds]
    used = [str(index) for index in idle if idle[index] < case.thresholds.stall_seconds]
    if not unused or not used or case.job.gpu_level is None or len(case.job.gpu_level.gpu_utilization_ratio) < 2:
        return ""
    spread = case.fitting("spread the work", tensorflow="use MirroredStrategy", pytorch="start it with torchrun")
    return (
        f"{case.name} holds GPU {', '.join(unused)}, but computes only on GPU {', '.join(used)}."
        f" Give it one with CUDA_VISIBLE_DEVICES, or {spread}."
    )


def _idle_gpu(case: Case) -> str:
    job = case.job
    if job.gpu_idle_seconds < case.thresholds.gpu_idle_seconds or not gpu_idle.is_by_design(case):
        return ""
    gpus = ", ".join(str(gpu.index) for gpu in gpu_idle.held(case))
    remedy = " If no cell is running, restart its kernel." if job.reading.purpose is Purpose.NOTEBOOK else ""
    return f"{case.name} has held GPU {gpus} for {duration(job.gpu_idle_seconds)} without using it.{remedy}"


def _no_step(case: Case) -> str:
    if not case.job.has_log or case.pause or case.run.progress.has_stepped:
        return ""
    if case.watched_seconds < case.thresholds.busy_stall_seconds:
        return ""
    return (
        f"{case.name} has run for {duration(case.watched_seconds)}, but has not been seen to make steps."
        " If it trains, let it log more often, so that a slowdown or an endless loop can be reported."
    )


_OF_ANY_JOB = {"unused_gpus": _unused_gpus, "idle_gpu": _idle_gpu, "no_progress": _no_step}


def _no_stacks(cases: Sequence[Case]) -> Iterator[Advice]:
    """The reason is usually the host's, so it is given once."""
    by_problem: dict[str, list[Case]] = {}
    for case in cases:
        if case.job.stacks.problem:
            by_problem.setdefault(case.job.stacks.problem, []).append(case)
    for problem, (first, *others) in by_problem.items():
        whose = f"{len(others) + 1} jobs" if others else first.name
        summary = (
            f"The stacks of {whose} cannot be read: {problem}."
            " Alerts will name no line, and the wait for input is not measured. tfwatchd doctor says how to allow it."
        )
        yield Advice("no_stacks", summary) if others else Advice("no_stacks", summary, first.run.path, first.subject)


def _no_progress(process: Unread) -> str:
    start = f"No progress can be read from {process.name} (pid {process.pid})"
    if process.is_silent:
        return f"{start}, since its output file is still empty. Python may be buffering it: start it with python -u."
    if process.output:
        return f"{start}, since its output goes to {process.output}. Start it with: python -u ... 2>&1 | tee train.log"
    return (
        f"{start}. If it trains, start it with python -u,"
        ' and let it print a line such as "step 120 loss 2.31" or set progress_pattern.'
    )


def _out_of_sight(frame: Frame) -> str:
    jobs = frame.known_jobs
    seen = {pid for job in jobs if not job.hidden for pid in job.pids}
    on_gpus = {process.pid for gpu in frame.known_gpus for process in gpu.known_processes} - seen
    count = frame.totals.hidden_processes
    if any(job.hidden for job in jobs):
        count = max(count, len(on_gpus))
    if not count:
        return ""
    processes = "process" if count == 1 else "processes"
    return (
        f"{count} Python or GPU {processes} of other users cannot be inspected: their"
        " logs are not found, and their hangs are not reported. The system service sees every user's jobs."
    )
