"""A job that makes its steps and then meets what its first argument names. Each attempt adds a line to `attempts`."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

STEPS = 100
# Longer than the quick settings take to end a job that is stuck.
LINGER_SECONDS = 20

is_first_attempt = not Path("attempts").exists()
with open("attempts", "a") as attempts:
    attempts.write("began\n")


def train(total="", loss=1.5, padding="", steps=STEPS, events=None):
    for step in range(1, steps + 1):
        sum(range(100_000))
        time.sleep(0.05)
        if events:
            events(step)
        print(f"step {step}{total} loss {loss}{padding}", flush=True)


def connect(request):
    server = socket.create_connection(("127.0.0.1", int(os.environ["SERVER_PORT"])))
    server.sendall(request)
    return server


def lingering(pause_seconds=0.1):
    until = time.monotonic() + LINGER_SECONDS
    while time.monotonic() < until:
        yield time.sleep(pause_seconds)


def uploads_to_a_slow_server():
    train()
    with connect(b"u") as server:
        server.sendall(bytes(LINGER_SECONDS << 20))
        server.shutdown(socket.SHUT_WR)
        Path("uploaded").write_bytes(server.recv(100))


def uploads_a_trickle():
    train()
    with connect(b"u") as server:
        for _ in lingering():
            server.sendall(bytes(50))


def downloads_a_trickle():
    train()
    with connect(b"d") as server:
        for _ in lingering(0):
            server.recv(100)


def finishes_and_waits_with_its_event_file_open():
    from tests.support import records

    with open(f"events.out.tfevents.1700000000.{socket.gethostname()}.{os.getpid()}.0", "wb", buffering=0) as file:
        train(f"/{STEPS}", events=lambda step: file.write(records.scalars(step - 1, loss=1.5)))
        print("Training complete", flush=True)
        time.sleep(LINGER_SECONDS)
    os.unlink(file.name)


def finishes_and_crashes():
    train(f"/{STEPS}")
    raise RuntimeError("the upload was refused")


def prints_long_lines():
    train(padding=" " + "x" * 2000, steps=3 * STEPS)


def leaves_an_uploader():
    train(steps=3)
    script = """
        until [ -e ended ]; do sleep 0.1; done
        for part in 1 2 3; do echo uploaded $part; sleep 0.3; done
        echo all > uploaded
        exec sleep 600 >&- 2>&-
    """
    subprocess.Popen(["sh", "-c", script])


def syncs_its_output():
    train(steps=3)
    os.fsync(1)
    print("at", sys.stdout.tell())


def trains():
    train(steps=3 * STEPS)


def diverges():
    train()
    train(loss="nan")


def hangs():
    train()
    while is_first_attempt:
        signal.pause()


def hangs_with_a_heartbeat():
    def beat():
        with connect(b"u") as tracker:
            while True:
                tracker.sendall(bytes(300))
                time.sleep(0.3)

    threading.Thread(target=beat, daemon=True).start()
    train()
    if is_first_attempt:
        connect(b"u").recv(1)


def crashes_once():
    train(steps=STEPS if is_first_attempt else 3)
    if is_first_attempt:
        subprocess.run(["sh", "-c", "setsid sleep 601 >&- 2>&- &"], check=True)
        raise RuntimeError("a planted crash")


def ignores_a_hangup_and_crashes_once():
    signal.signal(signal.SIGHUP, lambda *_: None)
    if is_first_attempt:
        os.killpg(0, signal.SIGHUP)
        train(steps=2 * STEPS)
        raise RuntimeError("a planted crash")


def saves_slowly_when_it_is_stopped():
    signal.signal(signal.SIGTERM, lambda *_: None)
    train()
    os.killpg(0, signal.SIGTERM)
    time.sleep(LINGER_SECONDS)
    Path("saved").write_text("all")
    sys.exit(1)


def crashes_on_request():
    train(steps=1)
    step = 1
    while not Path("crash").exists():
        time.sleep(0.05)
        step += 1
        print(f"step {step} loss 1.5", flush=True)
    raise RuntimeError("a planted crash")


globals()[sys.argv[1]]()
