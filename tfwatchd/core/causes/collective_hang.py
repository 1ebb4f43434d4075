"""A GPU reads 100% busy while it only spins, as it does in a collective that another rank never joins."""

from tfwatchd.core import rest
from tfwatchd.core.case import Case
from tfwatchd.core.explanation import Explanation
from tfwatchd.core.text import number


def explain(case: Case) -> Explanation | None:
    if case.job is None or case.now is None or not case.job.spin.seconds:
        return None
    usual = case.run.baseline.level
    if not (spinning := rest.spinning_gpus(case.now, usual)):
        return None
    index = spinning[0]
    before = f" (usually {number(usual.gpu_power_watts[index])} W)" if usual and index in usual.gpu_power_watts else ""
    return Explanation(
        "collective_hang",
        because="its GPU spins without working",
        figures=f"GPU {index} draws a flat {number(case.now.gpu_power_watts[index])} W{before}",
        remedy="Find the rank that took another branch or lost its link: py-spy dump on each, or NCCL_DEBUG=INFO."
        " Give every rank the same number of batches (drop_last).",
    )
