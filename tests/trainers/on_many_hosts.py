"""DistributedDataParallel over Gloo, where only rank 0 prints. A plan names a `fault`, and the `rank` that has it."""

import os
import socket
import threading
import time

import harness
import torch

RANK = int(os.environ["RANK"])


def has(fault):
    return (harness.plan().get("fault"), harness.plan().get("rank")) == (fault, RANK)


def when_mended(fault, release):
    def watch():
        while has(fault):
            time.sleep(0.5)
        release()

    threading.Thread(target=watch, daemon=True).start()


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        if has("loader"):
            with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
                client.connect(server.getsockname())
                when_mended("loader", lambda: client.shutdown(socket.SHUT_RDWR))
                client.recv(1)  # loader
        return torch.ones(8, 32)


class Model(torch.nn.Linear):
    def forward(self, batch):
        if has("forward"):
            lock = threading.Lock()
            lock.acquire()
            when_mended("forward", lock.release)
            lock.acquire()  # forward
        if has("crash"):
            raise KeyError("input_ids")  # crash
        return super().forward(batch)


def write_out(model):
    """Slowly, and under a name that does not say what it does."""
    while has("save"):
        torch.save(model.state_dict(), "model.pt")
        time.sleep(0.5)


def train():
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(Model(32, 32))
    for step, batch in enumerate(torch.utils.data.DataLoader(Batches(), batch_size=None)):
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        if RANK == 0:
            print(f"step {step} loss {loss.item():.4f}")
        write_out(model)
        time.sleep(0.15)


if __name__ == "__main__":
    train()
