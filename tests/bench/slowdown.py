"""What the daemon takes from a job that fills every core. It is stopped and continued in turn, in a random order."""

import array
import math
import random
import signal
import statistics
import sys
import time
from pathlib import Path

from tests.bench import measure
from tests.bench.measure import verdict
from tests.support.rig import get

# A turn holds one tick. The daemon sees the turns that it sat out as pauses, and so reads the job at every tick.
PAIRS, TURN_SECONDS, SCRAPE_TURNS = 100, 3, 5
JOB = """
import array, os, sys, time, torch
from torch.utils.tensorboard import SummaryWriter
torch.set_num_threads(len(os.sched_getaffinity(0)))
model = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 512))
optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-4), torch.randn(256, 512)
with SummaryWriter(sys.argv[1]) as writer, open("steps", "wb", buffering=0) as file:
    for step in range(10**9):
        optimizer.zero_grad()
        (loss := (model(batch) - batch).square().mean()).backward()
        optimizer.step()
        if step % 20 == 0:
            writer.add_scalar("loss", loss.item(), step)
        file.write(array.array("d", [time.monotonic()]))
"""


def rate(ends, start, stop):
    inside = [each for each in ends if start <= each <= stop]
    return (len(inside) - 1) / (inside[-1] - inside[0])


def kept_waiting_seconds(pid):
    """For a core, by the kernel's count. Its threads work in step, so each one's wait holds up the job."""
    return sum(int(each.read_text().split()[1]) for each in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def interval(values):
    margin = 1.98 * statistics.stdev(values) / len(values) ** 0.5
    return f"{(mean := statistics.fmean(values)):.2%} (95% interval {mean - margin:.2%} to {mean + margin:.2%})"


def main():
    with measure.rig(gpus=1) as rig:
        rig.start_daemon(settings="", discover=True)
        job = rig.spawn("job", [sys.executable, "-c", JOB, rig.logs / "run"])
        rig.wait_for_baseline(seconds=300)
        order, turns = random.Random(0), {True: [], False: []}
        cpu_seconds = measure.cpu_seconds(rig.daemon.pid)
        for pair in range(PAIRS):
            for watched in order.sample([True, False], 2):
                start, waited = time.monotonic(), kept_waiting_seconds(job.pid)
                rig.daemon.send_signal(signal.SIGCONT if watched else signal.SIGSTOP)
                if watched and pair % SCRAPE_TURNS == 0:
                    get(f"{rig.url}/metrics")
                time.sleep(start + TURN_SECONDS - time.monotonic())
                turns[watched].append((start, time.monotonic(), kept_waiting_seconds(job.pid) - waited))
        cpu_seconds = measure.cpu_seconds(rig.daemon.pid) - cpu_seconds
        ends = array.array("d", (rig.folder / "steps").read_bytes())
    pairs = list(zip(turns[False], turns[True], strict=True))
    slower = [math.log(rate(ends, *alone[:2]) / rate(ends, *watched[:2])) for alone, watched in pairs]
    waited = [(watched[2] - alone[2]) / TURN_SECONDS for alone, watched in pairs]
    print(f"{PAIRS} pairs of {TURN_SECONDS} s: steps are slower by {interval(slower)};")
    print(f"  its threads wait for a core {interval(waited)} more of the time;")
    print(f"  the daemon and its helpers take {cpu_seconds / PAIRS / TURN_SECONDS:.2%} of a core while they run")
    yield verdict("slowdown, in percent", 100 * statistics.fmean(slower), 0.5)
