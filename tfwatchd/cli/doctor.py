"""`tfwatchd doctor`: what this host lets it see, what is lost, and the fix."""

import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict

from tfwatchd.cli import checks
from tfwatchd.cli.checks import Check
from tfwatchd.cli.status import fetch
from tfwatchd.core import engine
from tfwatchd.core.errors import Failed
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.daemon import settings
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.sampler import Sampler
from tfwatchd.views import cells, strict_json, terminal

SAMPLES, SAMPLE_SECONDS = 4, 1
# NVML can take this long to start.
MAX_SECONDS = 35
_STYLES = {"ok": "ok", "note": "unknown", "warn": "warning", "fail": "critical"}


def sample(loaded: Settings) -> Snapshot:
    sampler = Sampler(loaded)
    state, started, samples = engine.State(), time.monotonic(), 0
    try:
        while True:
            state, snapshot, _ = engine.step(state, sampler.sample(), loaded.thresholds)
            samples += 1
            pending = any(each.problem == "not read yet" for each in snapshot.frame.sources)
            if (samples >= SAMPLES and not pending) or time.monotonic() - started >= MAX_SECONDS:
                return snapshot
            time.sleep(SAMPLE_SECONDS)
    finally:
        sampler.close()


def _lines(found: list[Check], snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    faults = sum(each.status in ("warn", "fail") for each in found)
    answer = f"{terminal.count(faults, 'problem')} to fix" if faults else "everything that tfwatchd needs works"
    yield from [(f"{snapshot.frame.hostname}: {answer}", "bold"), ("", "")]
    for each in found:
        yield f"{each.status:5} {each.name}: {each.detail}", _STYLES[each.status]
        yield from ((f"      {name}: {text}", "") for name, text in (("Effect", each.lost), ("Fix", each.fix)) if text)
    advised = ", with advice:" if snapshot.advice else ", with no advice." if snapshot.jobs else "."
    yield from [("", ""), (f"{terminal.count(len(snapshot.jobs), 'live job').capitalize()}{advised}", "")]
    yield from ((f"  {each.summary}", "") for each in snapshot.advice)


def main(options: Namespace) -> None:
    loaded = settings.load(options.config, os.environ, vars(options))
    snapshot = sample(loaded)
    try:
        daemon = fetch(loaded)
    except Failed:
        daemon = None
    found = [*checks.of_sources(loaded, snapshot), *checks.of_outputs(loaded, daemon)]
    if options.json:
        print(strict_json.pretty({"checks": list(map(asdict, found)), "advice": list(map(asdict, snapshot.advice))}))
    else:
        print(terminal.styled(_lines(found, snapshot), cells.wants_colour(sys.stdout)), end="", flush=True)
    if failed := [each.name for each in found if each.status == "fail"]:
        raise Failed(f"these do not work: {', '.join(dict.fromkeys(failed))}")
