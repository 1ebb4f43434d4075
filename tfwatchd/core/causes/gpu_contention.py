"""Another job has come to compute on the same GPU."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import GpuProcess
from tfwatchd.core.frame.missing import (
    known,
    known_or,
)
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    if (gpu := bottlenecks.taken_gpu(case)) is None:
        return None
    others = sorted(bottlenecks.rivals(case, gpu), key=lambda process: -known_or(process.utilization_ratio, 0))
    return Explanation(
        "gpu_contention",
        because=f"another job uses GPU {gpu.index}",
        figures=f"it shares GPU {gpu.index} with {', '.join(_name(case, process) for process in others[:3])}",
        remedy="Move one of them to another GPU with CUDA_VISIBLE_DEVICES.",
    )


def _name(case: Case, process: GpuProcess) -> str:
    job = next((job for job in case.frame.known_jobs if process.pid in job.pids), None)
    facts = [f"pid {process.pid}"]
    if job and job.owner.user:
        facts.append(f"user {job.owner.user}")
    if share := known(process.utilization_ratio):
        facts.append(f"{share:.0%} busy")
    name = next(iter(job.open_runs), job.program) if job else "a process"
    return f"{name} ({', '.join(facts)})"
