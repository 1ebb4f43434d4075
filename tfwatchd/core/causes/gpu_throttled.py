"""Heat or a power brake holds a GPU's clock down."""

from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.frame.missing import known
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import number

HOT_CLOCK_RATIO = 0.8
# Heavier work under the same power cap lowers the clock a little.
CAPPED_CLOCK_RATIO = 0.65


def explain(case: Case) -> Explanation | None:
    now, usual = case.now, case.usual
    if now is None or usual is None:
        return None
    for gpu in known(case.frame.gpus) or ():
        clock, before = now.gpu_clock_hertz.get(gpu.index), usual.gpu_clock_hertz.get(gpu.index)
        reasons = [reason for reason, active in gpu.throttled.items() if active]
        # An idle GPU lowers its clock too, so a reason must show.
        hot = now.gpu_held_down_ratio.get(gpu.index, 0) >= 0.5
        if clock and before and (hot or reasons) and clock <= (HOT_CLOCK_RATIO if hot else CAPPED_CLOCK_RATIO) * before:
            celsius = known(gpu.temperature_celsius)
            return Explanation(
                "gpu_throttled",
                because=f"GPU {gpu.index} is throttled",
                figures=f"its clock fell from {number(before / 1e6)} to {number(clock / 1e6)} MHz"
                + ("" if celsius is None else f" at {celsius:.0f} C")
                + (f" ({', '.join(reasons)})" if reasons else ""),
                remedy="Check the cooling, the power supply and the power limit, or move the job to another GPU.",
            )
    return None
