"""PyTorch's DistributedDataParallel over Gloo, under torchrun or, with `spawn` ranks, torch.multiprocessing.

Only rank 0 logs. With a stand-in GPU, a rank waits for the others as it would under NCCL: see stream.py.
"""

import os
import sys
import time
from datetime import timedelta

import harness
import torch
from stream import Stream

sys.modules["tensorflow"] = None
from torch.utils.tensorboard import SummaryWriter  # noqa: E402


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        return harness.load(torch.ones(32, 64))


def train(rank=None):
    if rank is not None:
        size, port = harness.plan()["spawn"], harness.plan()["port"]
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=harness.plan().get("timeout_seconds", 1800)))
    steps = harness.Steps(gpu=int(os.environ.get("LOCAL_RANK", os.environ["RANK"])))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    stream = Stream(model)
    loader = torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=harness.plan().get("workers", 0))
    writer = SummaryWriter(steps.logdir) if torch.distributed.get_rank() == 0 else None
    asked = time.monotonic()
    for step, batch in enumerate(loader):
        data_seconds = time.monotonic() - asked
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        if step == harness.plan().get("crash_at"):
            raise RuntimeError("a planted crash")
        if not steps.compute():
            break
        with steps.gpu.busy(harness.SPIN_EFFORT):
            loss.backward()
            value = stream.after(loss).item()
        if writer and step % steps.log_every == 0:
            writer.add_scalar("train/loss", value, step)
            if harness.plan().get("data_time"):
                writer.add_scalar("data_time", data_seconds, step)
        asked = time.monotonic()


if __name__ == "__main__":
    if "spawn" in harness.plan():
        torch.multiprocessing.spawn(train, nprocs=harness.plan()["spawn"])
    else:
        train()
