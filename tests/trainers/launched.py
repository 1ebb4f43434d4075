"""DistributedDataParallel over Gloo as users write it for srun, mpirun and, with `ray_workers`, Ray Train.

Only rank 0 prints and saves. With `trials`, Ray Tune runs that many at once, and `trial0` and so on are their plans.
"""

import json
import os
import select
import sys
import time

import torch

PLAN = sys.argv[1]
EPOCH_STEPS = 30


def plan(*keys):
    with open(PLAN) as file:
        found = json.load(file)
    for key in keys:
        found |= found.get(key, {})
    return found


class Batches(torch.utils.data.Dataset):
    def __init__(self, keys):
        self.keys = keys

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if plan(*self.keys).get("loader") == "hang":
            select.select(os.pipe()[:1], [], [])  # the loader hangs here
        return torch.ones(32, 64)


def save(model, keys):
    with open(f"{PLAN}.{keys[0]}.pt", "wb", buffering=0) as file:
        while plan(*keys).get("step") == "save":
            torch.save([model.state_dict(), torch.ones(50_000)], file)
            time.sleep(0.1)


def train(config, report=None):
    torch.set_num_threads(1)
    rank = torch.distributed.get_rank()
    keys = [f"trial{config.get('trial')}", f"rank{rank}"]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    for step, batch in enumerate(torch.utils.data.DataLoader(Batches(keys), batch_size=None, num_workers=1)):
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        time.sleep(0.2)
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
        if step % EPOCH_STEPS == 0:
            if rank == 0:
                save(model, keys)
            if report:
                report({"loss": loss.item()})


def train_under_ray(config):
    import ray.train

    train(config, ray.train.report)


def fit(config):
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    scaling = ScalingConfig(num_workers=plan()["ray_workers"])
    run = RunConfig(name=f"trial{config.get('trial', '')}", storage_path=plan()["logdir"])
    TorchTrainer(train_under_ray, train_loop_config=config, scaling_config=scaling, run_config=run).fit()


def under_ray():
    import ray
    import ray.tune

    if address := plan().get("ray_address"):
        ray.init(address)
    else:
        ray.init(num_cpus=6, include_dashboard=False)
    if trials := plan().get("trials"):
        run = ray.tune.RunConfig(storage_path=plan()["logdir"])
        ray.tune.Tuner(fit, param_space={"trial": ray.tune.grid_search(range(trials))}, run_config=run).fit()
    else:
        fit({})


def under_srun_or_mpirun():
    rank = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["SLURM_PROCID"]
    size = os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ["SLURM_NTASKS"]
    torch.distributed.init_process_group("gloo", plan()["store"], rank=int(rank), world_size=int(size))
    train({})


if __name__ == "__main__":
    if "ray_workers" in plan():
        under_ray()
    else:
        under_srun_or_mpirun()
