"""Each sample in the manual is what the command prints, but for its figures, its paths and what `...` leaves out."""

import re
import shlex
import socket
import subprocess
import sys

from tests.support.accounts import account, store
from tests.support.rig import QUICK, REPOSITORY, TFWATCHD

JOB = """\
import os, socket, sys, time

def read_shard():
    socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).recv(1)

for step in range(1, 161):
    until = time.perf_counter() + 0.005
    while time.perf_counter() < until:
        pass
    time.sleep(0.02)
    print(f"step {step} loss {1 / step:.3f}", flush=True)
read_shard()
"""
RECOVERING_JOB = """\
import os, socket, sys, time

def read_shard():
    socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).recv(1)

for step in range(1, 241):
    until = time.perf_counter() + 0.005
    while time.perf_counter() < until:
        pass
    time.sleep(0.02)
    print(f"step {step}/240 loss {1 / step:.3f}")
    if step == 160:
        read_shard()
"""
VARIES = re.compile(r"/tmp/[\w./-]+|/data/[\w./-]+|http://[\w.:/]+|\b[0-9a-f]{8}(-[0-9a-f]{8})?\b|\d[\d.,:-]*")


def masked(text):
    return " ".join(VARIES.sub("#", text).split())


def samples(page):
    blocks = re.findall(r"(?ms)^```console\n(.*?)^```", (REPOSITORY / page).read_text())
    return [each.split("\n", 1) for block in blocks for each in re.split(r"(?m)^\$ ", block)[1:]]


def is_printed(sample, printed):
    return re.fullmatch(".*".join(re.escape(masked(part)) for part in sample.split("...")), masked(printed))


def test_the_readme_shows_a_real_alert_and_a_real_last_message(rig):
    rig.on_close((server := socket.create_server(("127.0.0.1", 0))).close)
    (folder := rig.logs / "llama-sft").mkdir()
    (folder / "train.py").write_text(RECOVERING_JOB)
    (settings := rig.folder / "exec.toml").write_text(QUICK)
    rig.environment |= {
        "PORT": str(server.getsockname()[1]),
        "TFWATCHD_CONFIG": str(settings),
        "TFWATCHD_WEBHOOK": rig.receiver.url,
    }
    ((command, sample),) = samples("README.md")
    words = {"tfwatchd": TFWATCHD, "python": sys.executable}

    job = rig.spawn("exec", [words.get(word, word) for word in shlex.split(command)], cwd=folder)
    rig.wait_for_alerts(1)
    server.accept()[0].close()

    assert job.wait(60) == 0
    assert is_printed(sample, rig.output("exec")), rig.output("exec")


def test_the_samples_are_real(rig):
    rig.on_close((server := socket.create_server(("127.0.0.1", 0))).close)
    (folder := rig.logs / "llama-sft").mkdir()
    (folder / "train.py").write_text(JOB)
    (folder / "broken.py").write_text("import time\ntime.sleep(1)\nraise ValueError('no such data set')\n")
    (folder / "typo.toml").write_text("intervall = 5\n")
    store(folder / "month", [account(1, deadlock=3), account(2, "ppo.py in agents", slow_preprocessing=1.5)])
    rig.environment |= {"PORT": str(server.getsockname()[1]), "TZ": "UTC"}
    rig.start_daemon()
    rig.spawn("job", [sys.executable, "train.py"], cwd=folder)
    incident = rig.wait_for_alerts(1)["annotations"]["incident"]
    (settings := rig.folder / "client.toml").write_text(f"listen = '{rig.url.removeprefix('http://')}'\n{QUICK}")
    words = {"tfwatchd": TFWATCHD, "python": sys.executable, "ID": incident, "URL": rig.receiver.url}

    wrong = []
    for command, sample in samples("docs/start.md"):
        printed = subprocess.run(
            [words.get(word, word) for word in shlex.split(command)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=folder,
            env=rig.environment | {"TFWATCHD_CONFIG": str(settings)},
            timeout=60,
            check=False,
        ).stdout
        if not is_printed(sample, printed):
            wrong.append(f"$ {command}\n{printed}")
    assert not wrong, "\n".join(wrong)
