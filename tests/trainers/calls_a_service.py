"""Jobs that print their progress, and depend on the HTTP server at `service_port`. The plan's `case` chooses one.

The server answers a POST to /SECONDS after that long.
"""

import asyncio
import atexit
import itertools
import logging
import multiprocessing
import sys
import threading
import time
import urllib.request

import harness
from tqdm import tqdm

steps = harness.Steps()


def call(seconds, size_bytes):
    url = f"http://127.0.0.1:{harness.plan()['service_port']}/{seconds}"
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, bytes(size_bytes)).close()


def train():
    harness.burn(0.005)
    return steps.compute()


def tracker(connection):
    connection.recv()
    threading.Thread(target=call, args=(86400, 4000), daemon=True).start()
    while True:
        connection.send("uploading")
        connection.recv()


def show_the_upload(connection):
    for frame in itertools.cycle("|/-\\"):
        connection.send("done?")
        print(f"{frame} {connection.recv()} 790.1 MB of 790.1 MB", file=sys.stderr)
        time.sleep(1)


def uploads_at_exit():
    ours, its = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=tracker, args=(its,), daemon=True).start()
    atexit.register(show_the_upload, ours)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    for step in itertools.count(1):
        if not train():
            break
        if step % 10 == 0:
            logging.info("Step %d: loss %.4f", step, 1 / step)
    logging.info("Training is complete")


def plot(points):
    harness.burn(points / 1000)
    call(points / 1000, 5 * points)


def plots_its_history():
    points = 1
    with open("progress.txt", "a") as log:
        for step in itertools.count(1):
            train()
            points += harness.plan().get("grows", 0)
            plot(points)
            if step % 10 == 0:
                print(f"epoch: {1 + step // 500}, iters: {step}, loss: {1 / step:.4f}", file=log, flush=True)


async def score(answers):
    for _ in range(answers):
        await asyncio.gather(asyncio.to_thread(call, 0.4, 2000), asyncio.sleep(1))


def waits_for_rewards():
    for step in tqdm(range(1, 500), desc="Training"):
        for _ in range(100):
            train()
        asyncio.run(score(45))
        for _ in range(50):
            train()
        print(f"step:{step} - actor/pg_loss:{1 / step:.4f} - critic/rewards/mean:0.4", flush=True)


globals()[harness.plan()["case"]]()
