"""Heat or a power brake holds a GPU's clock down."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import known
from tfwatchd.core.judge import bottlenecks
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number


def explain(case: Case) -> Explanation | None:
    usage = case.usage
    if (gpu := bottlenecks.slowed_gpu(case)) is None:
        return None
    clock = usage.now.gpu_clock_hertz[gpu.index]
    before = usage.usual.gpu_clock_hertz[gpu.index]
    figures = f"its clock fell from {number(before / 1e6)} to {number(clock / 1e6)} MHz"
    if (celsius := known(gpu.temperature_celsius)) is not None:
        figures += f" at {celsius:.0f} C"
    if reasons := [reason for reason, active in gpu.throttled.items() if active]:
        figures += f" ({', '.join(reasons)})"
    return Explanation(
        "gpu_throttled",
        because=f"GPU {gpu.index} is throttled",
        figures=figures,
        remedy="Check the cooling, the power supply and the power limit, or move the job to another GPU.",
    )
