"""A job holds GPUs, or was granted them, and has used none for a long time."""

from tfwatchd.core.frame import GpuReading, Purpose
from tfwatchd.core.history import activity
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge import kinds
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import duration, size

# Steps beside an idle GPU are no start-up, so they need less patience. An evaluator's trainer may be on another host.
ON_CPU_FACTOR = 1 / 3
EVALUATOR_FACTOR = 3


def held(case: Case) -> list[GpuReading]:
    return activity.held_gpus(case.job.reading, case.frame)


def is_by_design(case: Case) -> bool:
    """Then it is advice."""
    return case.kind in (*kinds.SERVING, *kinds.INTERACTIVE) or case.job.reading.hidden or case.beside_a_trainer


def detect(case: Case, in_trouble: bool, was_firing: bool) -> Finding | None:
    job = case.job
    if not job.gpu_idle_seconds or is_by_design(case) or (in_trouble and not was_firing):
        return None
    patience = case.thresholds.gpu_idle_seconds
    since = case.frame.wall_time - job.gpu_idle_seconds
    segments = case.run.progress.segments
    on_cpu = sum(segment.start_wall_time >= since for segment in segments) >= 2 and not case.verdict.idle_seconds
    if case.kind is Purpose.EVALUATOR:
        patience *= EVALUATOR_FACTOR
    elif on_cpu and job.gpu_level is None:
        patience *= ON_CPU_FACTOR
    if job.gpu_idle_seconds < patience and not was_firing:
        return None
    gpus = held(case)
    names = f"GPU {', '.join(str(gpu.index) for gpu in gpus)}"
    own = [process for gpu in gpus for process in gpu.processes_of(job.reading.pids)]
    memory = activity.memory_bytes(own)
    figures = f"{names} has been at 0% for {duration(job.gpu_idle_seconds)}"
    if not own:
        figures += "; the job was given it, but never opened it"
    elif memory:
        figures += f"; it holds {size(memory)} there"
    if on_cpu:
        summary = f"{case.name} trains on the CPU, while its GPU is idle."
        remedy = "Look for a failure to load CUDA at the start of its output, and check the model's device."
    elif job.reading.closed_runs and not job.reading.open_runs:
        summary = f"{case.name} has closed its log, but still holds its GPU."
        remedy = f"If it has finished, end process {job.reading.pid}."
    else:
        summary = f"{case.name} holds a GPU that it does not use."
        remedy = f"End process {job.reading.pid}, or do this part of the work in a job without a GPU."
    return Finding(Alert.GPU_IDLE, case.subject, "unknown", case.run.path, summary, f"{figures}.", remedy)
