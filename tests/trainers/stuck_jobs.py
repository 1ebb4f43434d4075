"""Jobs that hang as public reports describe, once the plan's `step` is "stuck". `case` says how.

Each line that hangs ends in a comment that names its case. This file also runs on Python 3.7.
"""

import fcntl
import itertools
import os
import queue
import socket
import sys
import threading

import harness

plan = harness.plan()
case, folder = plan["case"], os.path.dirname(sys.argv[1])


def is_stuck():
    return harness.plan().get("step") == "stuck"


def train(batches, step=lambda batch: None):
    steps = harness.Steps()
    for number, batch in enumerate(batches):
        harness.burn(0.003)
        step(batch)
        steps.compute()
        if not harness.rank():
            print(f"step {number} loss 1.5", flush=True)


def from_workers(read, workers):
    import torch

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            if is_stuck() and index % workers == workers - 1:
                read()
            return torch.zeros(8)

    torch.set_num_threads(1)
    return torch.utils.data.DataLoader(Samples(), num_workers=workers)


def read_image():
    open(f"{folder}/bad.jpeg", "rb")  # noqa: SIM115  # file


def read_shard():
    with socket.create_connection(("127.0.0.1", plan["port"]), timeout=plan.get("timeout")) as server:
        server.recv(1)  # socket


def take_lock(_):
    if is_stuck():
        with open(f"{folder}/cache.lock") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # lock


def warn(_):
    if is_stuck():
        print("warning " * 20000, file=sys.stderr)  # pipe


def prefetched(read):
    batches = queue.Queue(2)

    def prefetch():
        while True:
            batches.put(is_stuck() and read())

    threading.Thread(target=prefetch, daemon=True).start()
    while True:
        yield batches.get()  # dead_thread


def ranks():
    import torch

    torch.distributed.init_process_group("gloo")
    read = read_shard if harness.rank() == 2 else lambda: None
    train(from_workers(read, plan["workers"]), torch.distributed.all_reduce)


def tf1(grows):
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    rate, waiting = tf.Variable(0.1), tf.FIFOQueue(1, tf.float32).dequeue()
    with tf.Session() as session:

        def step(_):
            session.run(rate.initializer)
            if is_stuck() and grows:
                session.run([tf.assign(rate, 0.1) for _ in range(200)][-1])  # growing_graph
            elif is_stuck():
                session.run(waiting)  # tf1

        train(itertools.count(), step)


{
    "file": lambda: train(from_workers(read_image, 3)),
    "socket": lambda: train(from_workers(read_shard, 2)),
    "lock": lambda: train(itertools.count(), take_lock),
    "pipe": lambda: train(itertools.count(), warn),
    "dead_thread": lambda: train(prefetched(lambda: 1 / 0)),
    "stuck_thread": lambda: train(prefetched(read_shard)),
    "ranks": ranks,
    "tf1": lambda: tf1(grows=False),
    "growing_graph": lambda: tf1(grows=True),
}[case]()
