"""How long `status` takes, and what an open page costs the daemon: with one real job, and with 200 runs."""

import statistics
import subprocess
import sys
import time

from tests.bench import measure
from tests.support import browser
from tests.support.logs import crowd
from tests.support.rig import TFWATCHD
from tfwatchd.sources.linux import processes

SECONDS, TRIES = 30, 11
MAX_SECONDS, MAX_CORE_RATIO = 0.3, 0.01


def seconds(*command):
    def once():
        started = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - started

    return statistics.median(once() for _ in range(TRIES))


def cores(rig):
    before = processes.cpu_clock(rig.daemon.pid)
    time.sleep(SECONDS)
    return (processes.cpu_clock(rig.daemon.pid) - before) / SECONDS


def look(rig, name):
    status = seconds(TFWATCHD, "status", "--listen", rig.url.removeprefix("http://"))
    bare, alone = seconds(sys.executable, "-c", "import http.client, json"), cores(rig)
    with browser.page() as page:
        page.goto(f"{rig.url}/#job={rig.logs}/run")
        page.locator(".charts").wait_for()
        added = cores(rig) - alone
    print(f"{name}: status {status:.2f} s ({status / bare:.1f} times a Python that only imports http.client and json);")
    print(f"  the daemon takes {alone:.2%} of a core, and an open page adds {added:.2%}")
    return status < MAX_SECONDS and added < MAX_CORE_RATIO


def main():
    with measure.rig() as rig:
        rig.start_daemon(settings="")
        rig.start_trainer("bare_loop")
        rig.wait_for_baseline()
        yield look(rig, "1 job")
        crowd(rig, 199)
        rig.wait(lambda: len(rig.status()["runs"]) == 200)
        yield look(rig, "200 runs")
