"""A PyTorch loop whose only log is `print`. Python holds the lines back in blocks, unless the plan says `flush`."""

import itertools

import harness
import torch

torch.set_num_threads(1)
steps, flush = harness.Steps(), harness.plan().get("flush", False)
model = torch.nn.Linear(16, 16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in itertools.count(1):
    batch = harness.load(torch.randn(2, 16))
    loss = torch.nn.functional.mse_loss(model(batch), batch) * steps.loss(1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    going = steps.compute()
    if step % steps.log_every == 0:
        print(f"step {step} | loss {loss.item():.2f}", flush=flush)
    if not going:
        break
