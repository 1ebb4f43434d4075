"""The two rules that other tools use, at a range of settings. Each gives the wall times at which it would fire."""

from functools import partial
from itertools import pairwise
from statistics import fmean

from tfwatchd.core.frame.missing import known


def _rising(frames, states):
    return [frame.wall_time for frame, (was, now) in zip(frames, pairwise([False, *states]), strict=True) if now > was]


def silence(seconds, frames):
    states, heard = [], None
    for frame in frames:
        if any(known(run.series) for run in frame.runs) or (heard is None and frame.runs):
            heard = frame.monotonic_seconds
        states.append(heard is not None and frame.monotonic_seconds - heard >= seconds)
    return _rising(frames, states)


def idle_gpu(share, seconds, frames):
    """Counts only while a process is on the GPU, which spares it the time before and after a job."""
    states, looks = [], []
    for frame in frames:
        used = [gpu.utilization_ratio for gpu in known(frame.gpus) or () if known(gpu.processes)]
        looks = [*looks, (frame.monotonic_seconds, min(used))] if used else []
        window = [value for when, value in looks if when > frame.monotonic_seconds - seconds]
        states.append(len(window) < len(looks) and fmean(window) < share)
    return _rising(frames, states)


SILENCE = {f"no new event for {each} s": partial(silence, each) for each in (15, 30, 45, 60, 90, 120, 300, 900)}
IDLE_GPU = {
    f"GPU under {share:.0%} for {seconds} s": partial(idle_gpu, share, seconds)
    for share in (0.05, 0.1, 0.3, 0.5, 0.7)
    for seconds in (30, 60, 90)
}
