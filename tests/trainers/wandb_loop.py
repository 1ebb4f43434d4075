"""A PyTorch loop that prints nothing, and logs each step to an offline run of Weights & Biases."""

import os

import harness
import torch

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
import wandb

torch.set_num_threads(1)
steps = harness.Steps()
steps.enter_logdir()
# Else it writes under the user's home.
os.environ.update({f"WANDB_{kind}_DIR": os.path.abspath(".home") for kind in ("CACHE", "CONFIG", "DATA")})
model = torch.nn.Linear(16, 16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
with wandb.init(project="tiny", config={"learning_rate": 0.01}) as run:
    going = True
    while going:
        batch = harness.load(torch.randn(2, 16))
        loss = torch.nn.functional.mse_loss(model(batch), batch) * steps.loss(1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        going = steps.compute()
        run.log({"loss": loss.item()})
