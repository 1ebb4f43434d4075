"""`tfwatchd doctor`: what this host lets it see, what is lost, and the fix."""

import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict

from tfwatchd.cli import checks, output
from tfwatchd.cli.checks import Check
from tfwatchd.cli.client import fetch
from tfwatchd.core import engine
from tfwatchd.core.errors import Failed
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.state import State
from tfwatchd.daemon import settings
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.sampler import Sampler
from tfwatchd.views.text import Block, Styled, count

SAMPLES = 4
SAMPLE_SECONDS = 1
# NVML can take this long to start.
MAX_SECONDS = 35
_STYLES = {"ok": "ok", "note": "unknown", "warn": "warning", "fail": "critical"}


def sample(loaded: Settings) -> Snapshot:
    sampler = Sampler(loaded)
    state = State()
    started = time.monotonic()
    samples = 0
    try:
        while True:
            state, snapshot, _ = engine.step(state, sampler.sample(), loaded.thresholds)
            samples += 1
            pending = any(source.problem == "not read yet" for source in snapshot.frame.sources)
            if (samples >= SAMPLES and not pending) or time.monotonic() - started >= MAX_SECONDS:
                return snapshot
            time.sleep(SAMPLE_SECONDS)
    finally:
        sampler.close()


def _lines(found: list[Check], snapshot: Snapshot) -> Iterator[Block]:
    faults = sum(check.status in ("warn", "fail") for check in found)
    answer = f"{count(faults, 'problem')} to fix" if faults else "everything that tfwatchd needs works"
    yield Styled(f"{snapshot.frame.hostname}: {answer}", "bold")
    yield ""
    for check in found:
        yield Styled(f"{check.status:5} {check.name}: {check.detail}", _STYLES[check.status])
        if check.lost:
            yield f"      Effect: {check.lost}"
        if check.fix:
            yield f"      Fix: {check.fix}"
    yield ""
    jobs = count(len(snapshot.jobs), "live job").capitalize()
    if snapshot.advice:
        yield f"{jobs}, with advice:"
        yield from (f"  {advice.summary}" for advice in snapshot.advice)
    else:
        yield f"{jobs}, with no advice." if snapshot.jobs else f"{jobs}."


def main(options: Namespace) -> None:
    loaded = settings.of_command(options)
    snapshot = sample(loaded)
    try:
        daemon = fetch(loaded)
    except Failed:
        daemon = None
    found = [*checks.of_sources(loaded, snapshot), *checks.of_outputs(loaded, daemon)]
    document = {"checks": list(map(asdict, found)), "advice": list(map(asdict, snapshot.advice))}
    output.answer(options.json, document, _lines(found, snapshot))
    if failed := [check.name for check in found if check.status == "fail"]:
        raise Failed(f"these do not work: {', '.join(dict.fromkeys(failed))}")
