"""Another job has come to compute on the same GPU."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame import GpuProcess
from tfwatchd.core.frame.missing import at_least, at_most, known
from tfwatchd.core.judge.case import Case

MIN_FOREIGN_RATIO = 0.2
# They take turns, so the GPU has no time to spare.
FULL_RATIO = 0.8


def explain(case: Case) -> Explanation | None:
    if case.job is None or case.now is None or case.usual is None:
        return None
    for gpu in known(case.frame.gpus) or ():
        share, before = case.now.gpu_foreign_ratio.get(gpu.index, 0), case.usual.gpu_foreign_ratio.get(gpu.index, 0)
        # One that was always there only takes what a starved job leaves.
        if share < max(MIN_FOREIGN_RATIO, 2 * before) or not at_least(gpu.utilization_ratio, FULL_RATIO):
            continue
        others = [
            each
            for each in known(gpu.processes) or ()
            if each.pid not in (case.whole or case.job).reading.pids and not at_most(each.utilization_ratio, 0)
        ]
        if others:
            others.sort(key=lambda each: -(known(each.utilization_ratio) or 0))
            return Explanation(
                "gpu_contention",
                because=f"another job uses GPU {gpu.index}",
                figures=f"it shares GPU {gpu.index} with {', '.join(_name(case, each) for each in others[:3])}",
                remedy="Move one of them to another GPU with CUDA_VISIBLE_DEVICES.",
            )
    return None


def _name(case: Case, process: GpuProcess) -> str:
    job = next((each for each in known(case.frame.jobs) or () if process.pid in each.pids), None)
    share = known(process.utilization_ratio)
    facts = [f"pid {process.pid}", job and job.owner.user and f"user {job.owner.user}", share and f"{share:.0%} busy"]
    name = next(iter(job.open_runs), job.program) if job else "a process"
    return f"{name} ({', '.join(each for each in facts if isinstance(each, str) and each)})"
