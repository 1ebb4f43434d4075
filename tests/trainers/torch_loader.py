"""PyTorch with DataLoader workers. With `writer` "tensorboardX" it buffers; else it opens its file for each write."""

import itertools
import os
import sys

import harness
import torch

# As on a machine without TensorFlow, whose presence changes how PyTorch's writer writes.
sys.modules["tensorflow"] = None
if harness.plan().get("writer") == "tensorboardX":
    from tensorboardX import SummaryWriter
else:
    from torch.utils.tensorboard import SummaryWriter


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return harness.plan().get("epoch_steps", 10**7)

    def __getitem__(self, index):
        return harness.load(torch.ones(32, 64))


def pin(_):
    if "pin" in harness.plan():
        os.sched_setaffinity(0, [harness.plan()["pin"]])


steps = harness.Steps()
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
loader = torch.utils.data.DataLoader(
    Batches(), batch_size=None, num_workers=harness.plan().get("workers", 1), worker_init_fn=pin
)
with SummaryWriter(steps.logdir) as writer:
    for step, batch in enumerate(batch for _ in itertools.count() for batch in loader):
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % steps.log_every == 0:
            writer.add_scalar("train/loss", steps.loss(loss.item()), step)
        if not steps.compute():
            break
