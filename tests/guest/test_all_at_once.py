"""The log mount freezes, NVML hangs and the receiver falls silent, all at once, in the guest."""

import contextlib
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

from tests.lab import guest
from tests.support import nvml
from tests.support.receiver import Receiver
from tests.support.rig import REPOSITORY, Rig, get

WRITER = """
import sys, time
from tfwatchd.probe import watch
for _ in watch(range(10**9), sys.argv[1]):
    sum(range(20_000))
    time.sleep(0.1)
"""


def test_it_answers_says_what_is_blind_and_recovers(tmp_path):
    nvml.build(tmp_path)
    script = f"cd {REPOSITORY}; TMPDIR=/run {sys.executable} -B -m tests.guest.test_all_at_once"
    status, output = guest.run(script, tmp_path)
    print(output)
    assert status == 0 and "recovered" in output, output


def sources_down(rig):
    return {each["name"] for each in rig.status()["sources"] if not each["up"]}


if __name__ == "__main__":
    assert Path(guest.OUT).is_mount(), "only in the guest"
    rig = Rig(Path(tempfile.mkdtemp()))
    driver = nvml.Driver(guest.OUT, rig.folder / "driver")
    rig.environment |= driver.environment
    (rig.folder / "disk").mkdir()
    mount = rig.spawn("mount", ["bindfs", "-f", rig.folder / "disk", rig.logs])
    rig.wait(rig.logs.is_mount, 60)
    job = rig.spawn("job", [sys.executable, "-c", WRITER, rig.logs / "run"])
    rig.start_daemon("", seconds=300)
    rig.wait(lambda: time.sleep(1) or (rig.run().get("step") and not sources_down(rig)), 300)
    assert [each["pid"] for each in rig.wait(lambda: rig.status()["jobs"], 60)] == [job.pid], (
        "bindfs holds the file too"
    )

    port = rig.receiver.port
    rig.receiver.close()
    with socket.create_server(("127.0.0.1", port)):
        mount.send_signal(signal.SIGSTOP)
        driver.set("gpu0", error=nvml.HANG)
        slowest, until = 0, time.monotonic() + 90
        while time.monotonic() < until:
            began = time.monotonic()
            scraped = get(f"{rig.url}/metrics").decode()
            slowest = max(slowest, time.monotonic() - began)
            time.sleep(1)
        for series in ('source_up{source="logs"} 0', 'source_up{source="nvml"} 0', 'receiver_up{receiver="webhook"} 0'):
            assert series in scraped, scraped
        assert get(f"{rig.url}/healthz") == b"ok\n" and slowest < 1, slowest
        step = rig.run()["step"]
        print(f"the slowest scrape took {slowest:.2f} s", *rig.status()["problems"], sep="\n", flush=True)

    rig.receiver = Receiver(port)
    mount.send_signal(signal.SIGCONT)
    driver.set("gpu0")
    began = time.monotonic()
    rig.wait(lambda: time.sleep(1) or not (rig.status()["problems"] or rig.status()["alerts"]), 300)
    rig.wait(lambda: time.sleep(1) or [each[0] for each in rig.receiver.story].count("resolved") == 2, 300)
    assert rig.run()["step"] > step and rig.run()["state"] == "running"
    assert (
        sorted(each[:2] for each in rig.receiver.story)
        == [("firing", "WatcherBlind")] * 2 + [("resolved", "WatcherBlind")] * 2
    )
    print(f"recovered in {time.monotonic() - began:.0f} s")
    with contextlib.suppress(OSError):
        rig.close()
