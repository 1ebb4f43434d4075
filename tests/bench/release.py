"""The daemon's memory and CPU beside those of an earlier release, both watching the same eight jobs."""

import compileall
import subprocess
import sys
import time

import psutil

from tests.bench import footprint, measure
from tests.bench.measure import MIB, verdict
from tests.support.rig import REPOSITORY

RELEASE = "ca7e182"
COUNT = 8


def unpack():
    folder = REPOSITORY / "build" / f"release-{RELEASE}"
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", RELEASE, "tfwatchd"], cwd=REPOSITORY)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder


def start_daemon(rig, name, tree):
    environment = rig.environment | {"PYTHONPATH": str(tree), "XDG_STATE_HOME": str(rig.folder / name)}
    rig.start_daemon("", program=[sys.executable, "-m", "tfwatchd"], discover=True, name=name, env=environment)
    return {psutil.Process(rig.daemon.pid).children()[0].pid: rig.url}  # the parent is nsenter


def stepping(rig):
    status = rig.status()
    return sum(bool(each.get("step")) for each in (*status["runs"], *(job for job in status["jobs"] if not job["run"])))


def compare(name, start):
    with measure.rig(gpus=COUNT) as rig:
        rig.isolate()
        urls = start_daemon(rig, "release", unpack()) | start_daemon(rig, "daemon", REPOSITORY)
        start(rig, COUNT)
        rig.wait(lambda: stepping(rig) == COUNT or time.sleep(3), 300)
        time.sleep(footprint.WARM_UP_SECONDS)
        theirs, ours = measure.footprints(urls, footprint.SECONDS)
        assert stepping(rig) == COUNT and not rig.status()["alerts"]
    print(f"{name}: this tree {ours}; release {RELEASE} {theirs}")
    return ours, theirs


def start_bars(rig, count):
    for gpu in range(count):
        rig.start_trainer("hf_trainer", f"run{gpu}", gpu=gpu, step_seconds=0.2)


def main():
    ours, theirs = compare("8 PyTorch jobs of 9 processes", footprint.start_jobs)
    yield verdict("memory, in MiB", ours.pss_bytes / MIB, 45)
    yield verdict("CPU, to the release's", ours.core_ratio / theirs.core_ratio, 1.15)
    # No goal: the release reads no bars.
    compare("8 Hugging Face jobs that draw a bar into a file", start_bars)
