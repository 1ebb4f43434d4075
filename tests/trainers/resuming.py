"""A job that resumes from its checkpoint, and meets a fault at a step in its first attempts.

Its arguments are the framework (plain, torchrun or lightning), the fault, its step, the last step, and in how many
attempts the fault comes. Each attempt adds the step that it began with to the file `attempts`.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

framework, fault, (fault_step, last_step, faulty_attempts) = *sys.argv[1:3], map(int, sys.argv[3:])
is_first_rank, attempts = os.environ.get("RANK", "0") == "0", Path("attempts")
attempt = len(attempts.read_text().split()) if attempts.exists() else 0


def begin(step):
    if is_first_rank:
        with attempts.open("a") as file:
            file.write(f"{step}\n")


def work(step):
    sum(range(100_000))
    time.sleep(0.05)
    if step == fault_step and attempt < faulty_attempts and os.environ.get("RANK", "1") == "1":
        if fault in ("crash", "nan"):
            raise RuntimeError("a planted crash")
        if fault == "stubborn":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            subprocess.run(["sh", "-c", "setsid sleep 600 &"], check=True)
        while True:
            signal.pause()


def plain():
    begin(first := int(Path("saved").read_text()) if Path("saved").exists() else 0)
    for step in range(first + 1, last_step + 1):
        work(step)
        print(f"step {step} loss {'nan' if fault == 'nan' and step > fault_step / 2 else 1.5}", flush=True)
        if step % 50 == 0:
            Path("saved").write_text(str(step))


def torchrun():
    import torch

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    first, weights = torch.load("last.pt") if os.path.exists("last.pt") else (0, model.state_dict())
    model.load_state_dict(weights)
    begin(first)
    for step in range(first + 1, last_step + 1):
        work(step)
        (loss := model(torch.ones(8)).square().mean()).backward()
        if is_first_rank:
            print(f"step {step} loss {loss.item():.3f}")
            if step % 50 == 0:
                torch.save((step, model.state_dict()), "last.pt")
    torch.distributed.destroy_process_group()


def with_lightning():
    sys.modules["tensorflow"] = None
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 8)

        def on_train_start(self):
            begin(self.global_step)

        def training_step(self, batch):
            work(self.global_step)
            self.log("loss", loss := self.layer(batch).square().mean())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    saved = max(Path().glob("lightning_logs/*/checkpoints/*.ckpt"), key=os.path.getmtime, default=None)
    loader = torch.utils.data.DataLoader(torch.ones(50, 8), num_workers=1)
    lightning.Trainer(max_epochs=last_step // 50).fit(Model(), loader, ckpt_path=saved)


{"plain": plain, "torchrun": torchrun, "lightning": with_lightning}[framework]()
