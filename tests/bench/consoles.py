"""What a job that floods its console costs the daemon, and whether another job's step stays fresh beside it."""

import time
from pathlib import Path

from tests.bench import measure
from tests.bench.measure import verdict
from tfwatchd.daemon.settings import Settings

SECONDS = 60


def inner_pid(launcher):
    """The pid of what nsenter started, as the isolated daemon sees it."""
    status = Path(f"/proc/{measure.family(launcher.pid)[1].pid}/status").read_text()
    return int(next(line for line in status.splitlines() if line.startswith("NSpid")).split()[-1])


def step_shown(rig, pid):
    return next((job.get("step") for job in rig.status()["jobs"] if job["pid"] == pid), None)


def cost(kind):
    with measure.rig() as rig:
        rig.isolate()
        rig.start_daemon(settings="", discover=True)
        quiet = rig.start_trainer("print_loop", "quiet", flush=True, counter=True)
        loud = rig.start_trainer("flood", "loud", counter=True)
        rig.wait(lambda: quiet.truth()[0] and loud.truth()[0], 120)
        pids = [inner_pid(job.process) for job in (quiet, loud)]
        # A flood costs nothing unless the daemon has taken its job up.
        rig.wait(lambda: all(step_shown(rig, pid) for pid in pids) or time.sleep(1), 120)
        output, done_at, age_seconds = rig.folder / "loud.log", {}, 0
        loud.do(flood=kind)
        cpu_seconds, began = measure.cpu_seconds(rig.daemon.pid), time.time()
        for turn in range(SECONDS * 10):
            time.sleep(0.1)
            done_at.update([quiet.truth()])
            if turn % 50 == 49:  # seldom, as answering costs the daemon too
                shown = step_shown(rig, pids[0]) or 0
                overtaken = next((wall_time for step, wall_time in done_at.items() if step > shown), time.time())
                age_seconds = max(age_seconds, time.time() - overtaken)
        seconds = time.time() - began
        footprint = measure.Footprint(
            (measure.cpu_seconds(rig.daemon.pid) - cpu_seconds) / seconds, measure.pss_bytes(rig.daemon.pid)
        )
        megabytes_per_second = output.stat().st_size / seconds / 1e6
        assert loud.process.poll() is None and (not kind or megabytes_per_second > 45), "the flood was too weak"
    print(f"{kind or 'no flood'} at {megabytes_per_second:.0f} MB/s: {footprint}")
    yield verdict("CPU, in percent of a core", 100 * footprint.core_ratio, 2)
    yield verdict("age of the other job's step, in seconds", age_seconds, 2 * Settings.interval)


def main():
    for kind in (None, "lines", "noise", "endless_line"):
        yield from cost(kind)
