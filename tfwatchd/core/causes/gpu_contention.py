"""Another job has come to compute on the same GPU."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import GpuProcess
from tfwatchd.core.frame.missing import at_most, known
from tfwatchd.core.judge import strains
from tfwatchd.core.judge.case import Case


def explain(case: Case) -> Explanation | None:
    if case.job is None or case.vitals is None or (gpu := strains.taken_gpu(case, case.vitals)) is None:
        return None
    others = [
        each
        for each in known(gpu.processes) or ()
        if not (each.pid in case.job.reading.pids or at_most(each.utilization_ratio, 0))
    ]
    others.sort(key=lambda each: -(known(each.utilization_ratio) or 0))
    return Explanation(
        "gpu_contention",
        because=f"another job uses GPU {gpu.index}",
        figures=f"it shares GPU {gpu.index} with {', '.join(_name(case, each) for each in others[:3])}",
        remedy="Move one of them to another GPU with CUDA_VISIBLE_DEVICES.",
    )


def _name(case: Case, process: GpuProcess) -> str:
    job = next((each for each in known(case.frame.jobs) or () if process.pid in each.pids), None)
    share = known(process.utilization_ratio)
    facts = [f"pid {process.pid}", job and job.owner.user and f"user {job.owner.user}", share and f"{share:.0%} busy"]
    name = next(iter(job.open_runs), job.program) if job else "a process"
    return f"{name} ({', '.join(each for each in facts if isinstance(each, str) and each)})"
