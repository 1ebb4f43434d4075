"""A PyTorch job for a real GPU. Beside the stand-in driver it runs on the CPU, and only acts as if it used one.

Beyond the harness's keys: `step` may be "assert", `gpu_leak_ratio` is the share of the GPU's memory that leaks in a
minute, `small` makes it launch-bound, and `hugging_face` trains with that library, if it is installed.
"""

import contextlib
import importlib.util
import itertools
import os
import sys
import time

import harness
import torch
from stream import Stream

SIMULATED = "NVML_STAND_IN" in os.environ
DEVICE, WIDTH = ("cpu", 32) if SIMULATED else ("cuda", 64 if harness.plan().get("small") else 4096)
MAX_SPIN_SECONDS = 150
sys.modules["tensorflow"] = None


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        return harness.load(torch.ones(8))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.repeats = torch.nn.Linear(WIDTH, WIDTH), 1
        self.register_buffer("rows", torch.randn(WIDTH, WIDTH))

    def forward(self, inputs, labels=None):
        seconds = harness.plan()["step_seconds"]
        with gpu.busy() if SIMULATED else contextlib.nullcontext():
            harness.wait(seconds / (5 if harness.plan().get("small") else 1) if SIMULATED else 0)
            with torch.no_grad():
                for _ in range(self.repeats):
                    self.layer(self.rows)
        harness.wait(0.8 * seconds if SIMULATED and harness.plan().get("small") else 0)
        return {"loss": self.layer(self.rows[:8]).square().mean() * inputs.mean()}

    def fit_the_step(self):
        """The same work in every step from now on, so that a second job really slows it down."""
        for _ in range(0 if SIMULATED else 2):  # the first warms up
            began, self.repeats = time.monotonic(), 20
            self(torch.ones(8, device=DEVICE))["loss"].item()
            self.repeats = max(1, round(20 * harness.plan()["step_seconds"] / (time.monotonic() - began)))


def spin():
    until = time.monotonic() + MAX_SPIN_SECONDS
    with gpu.busy(harness.SPIN_EFFORT):
        while harness.plan().get("step") == "spin" and time.monotonic() < until:
            if SIMULATED:
                harness.burn(0.5)
            else:
                torch.cuda._sleep(500_000_000)
                torch.cuda.synchronize()


def fail_an_assert():
    if not SIMULATED:
        torch.nn.functional.embedding(torch.tensor([9], device=DEVICE), torch.ones(2, 2, device=DEVICE)).sum().item()
    with open(f"{os.environ['NVML_STAND_IN']}/xid0", "w") as file:
        file.write("xid 43\n")
    raise RuntimeError("CUDA error: device-side assert triggered")


def leak(ratio, kept=[]):  # noqa: B006
    total = 80 << 30 if SIMULATED else torch.cuda.get_device_properties(0).total_memory
    count = int(total * ratio * harness.plan()["step_seconds"] / 60)
    kept.append(count if SIMULATED else torch.empty(count, dtype=torch.uint8, device=DEVICE))
    if SIMULATED:
        with open("draft", "w") as file:
            file.write(f"memory {sum(kept)}\n")
        os.replace("draft", f"{os.environ['NVML_STAND_IN']}/own.{os.getpid()}")


def act():
    now = harness.plan()
    harness.while_plan("step", "hang", lambda: harness.wait(2))
    harness.while_plan("step", "score", lambda: (harness.burn(0.05), harness.wait(0.05)))
    {"spin": spin, "assert": fail_an_assert, "finish": sys.exit}.get(now.get("step"), lambda: None)()
    if now.get("gpu_leak_ratio"):
        leak(now["gpu_leak_ratio"])


def train(model):
    stream = Stream(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    loader = torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=harness.plan().get("workers", 2))
    for step, batch in enumerate(loader):
        act()
        loss = model(batch.to(DEVICE))["loss"]
        with gpu.busy(harness.SPIN_EFFORT):
            loss.backward()
            value = stream.after(loss).item()  # a rank waits for the others here
        optimizer.step(), optimizer.zero_grad()
        if harness.rank() == 0:
            print(f"step {step} loss {value:.4f} at {time.time():.4f}", flush=True)
        if harness.plan().get("hugging_face") and step % 300 == 299:
            with torch.no_grad():
                for each in itertools.islice(loader, 300):
                    model(each.to(DEVICE))["loss"].item()
            torch.save(model.state_dict(), f"model-{step}.pt")


def train_with_hugging_face(model):
    os.environ["HF_HUB_OFFLINE"] = "1"
    from transformers import Trainer, TrainingArguments

    rows = [{"inputs": row, "labels": row} for row in torch.ones(8000, 8)]
    arguments = TrainingArguments(".", max_steps=10**5, eval_strategy="steps", eval_steps=300, save_steps=300)
    Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:2400]).train()


torch.set_num_threads(1)
os.makedirs(harness.plan()["logdir"], exist_ok=True)
os.chdir(harness.plan()["logdir"])
gpu = harness.Gpu(harness.rank())
model = Model().to(DEVICE if SIMULATED else f"cuda:{harness.rank() % torch.cuda.device_count()}")
if not SIMULATED:
    torch.cuda.set_device(model.rows.device)
model.fit_the_step()
if "RANK" in os.environ:
    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    if not SIMULATED and torch.cuda.device_count() < 2:
        os.environ["NCCL_HOSTID"] = f"host-{harness.rank()}"
    torch.distributed.init_process_group("gloo" if SIMULATED else "nccl")
    model = torch.nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
has_library = all(map(importlib.util.find_spec, ("transformers", "accelerate")))
(train_with_hugging_face if harness.plan().get("hugging_face") and has_library else train)(model)
