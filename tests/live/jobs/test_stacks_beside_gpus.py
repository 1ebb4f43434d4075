"""Under NCCL, `stacks` needs the GPUs to tell which rank the others wait for, as the alert does."""

import json
import sys

from tests.live.jobs.hosts import add_gpus
from tests.support.rig import free_port

# Rank 0 stands where it reads the loss, and the others in their step. Only rank 2's GPU is idle.
RANK = """
import os, signal, time
while time.process_time() < 0.2:  # less is taken for a helper
    pass
def train_step():
    signal.pause()
print("ready", flush=True)
if os.environ["RANK"] == "0":
    signal.pause()
train_step()
"""
LAUNCH = 'for rank in 0 1 2; do RANK=$rank LOCAL_RANK=$rank "$@" & echo "pid $!"; done; wait'


def test_the_rank_whose_gpu_is_idle_comes_first(rig, nvml_library):
    driver = add_gpus(rig, nvml_library, 3)
    (rig.folder / "train.py").write_text(RANK)
    place = {"WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    rig.spawn("ranks", ["sh", "-c", LAUNCH, "sh", sys.executable, "train.py"], env=rig.environment | place)
    rig.wait(lambda: rig.output("ranks").count("ready") == 3 == rig.output("ranks").count("pid"))
    pids = [int(word) for word in rig.output("ranks").replace("ready", " ").split() if word.isdigit()]
    for index, pid in enumerate(pids):
        driver.set(f"gpu{index}", utilization=0 if index == 2 else 100)
        driver.add_process(index, pid)

    first, *_ = json.loads(rig.tfwatchd("stacks", pids[0], "--json").stdout)["groups"]

    assert 2 in first["ranks"]
    assert first["frames"][0]["function"] == "train_step"
