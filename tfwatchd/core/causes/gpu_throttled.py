"""Heat or a power brake holds a GPU's clock down."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import known
from tfwatchd.core.judge import strains
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number


def explain(case: Case) -> Explanation | None:
    if (vitals := case.vitals) is None or vitals.usual is None or (gpu := strains.slowed_gpu(case, vitals)) is None:
        return None
    clock, before = vitals.now.gpu_clock_hertz[gpu.index], vitals.usual.gpu_clock_hertz[gpu.index]
    reasons, celsius = [reason for reason, active in gpu.throttled.items() if active], known(gpu.temperature_celsius)
    return Explanation(
        "gpu_throttled",
        because=f"GPU {gpu.index} is throttled",
        figures=f"its clock fell from {number(before / 1e6)} to {number(clock / 1e6)} MHz"
        + ("" if celsius is None else f" at {celsius:.0f} C")
        + (f" ({', '.join(reasons)})" if reasons else ""),
        remedy="Check the cooling, the power supply and the power limit, or move the job to another GPU.",
    )
