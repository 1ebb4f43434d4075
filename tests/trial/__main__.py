"""Runs other people's training programs beside tfwatchd, each once healthy and once with a fault."""

import argparse
import fnmatch
import functools
import os
import sys
import threading

from tests.trial.programs import PROGRAMS
from tests.trial.take import Take


def play(takes, cores):
    """A program that shares its core really is slowed, so each waits for one."""
    free = threading.Semaphore(cores)

    def one(take):
        free_core = functools.cache(free.release)  # only once
        try:
            take.play(free_core)
            print(f"{take.folder.name} played", file=sys.stderr)
        except Exception as error:
            print(f"{take.folder.name} failed: {error!r}", file=sys.stderr)
        finally:
            free_core()

    threads = [threading.Thread(target=one, args=(take,), daemon=True) for take in takes]
    for thread in threads:
        free.acquire()
        thread.start()
    for thread in threads:
        thread.join()


def named(alerts):
    return ", ".join(f"{each['labels']['alertname']} ({each['labels'].get('cause')})" for each in alerts)


def report():
    """Prints the latest result of each program as Markdown. Returns 1 unless all is right."""
    print("| program | fault | found | seconds to alert | right cause | alerts while healthy | healthy minutes |")
    print("|---" * 7 + "|")
    found = right = planted = false = minutes = 0
    for program in PROGRAMS:
        fault = program.fault
        faulty, healthy = Take(program, fault).result(), Take(program, None).result()
        planted += bool(fault.cause)
        if not (faulty and healthy):
            print(f"| {program.name} | {fault.name} | not run | | | | |")
            continue
        hit, alarms = faulty["hit"], healthy["false"] + faulty["false"]
        cause = hit and hit["labels"].get("cause")
        is_right = bool(hit) and cause == fault.cause
        watched = healthy["seconds"] / 60 * healthy["seen"]  # a job that was never seen can raise no false alarm
        cells = (
            program.name,
            fault.name,
            (named([hit]) if hit else "**no**") + (f"; also {named(faulty['other'])}" if faulty["other"] else ""),
            f"{faulty['seconds']:.0f}" if hit else "",
            "none planted" if fault.cause is None else "yes" if is_right else "**no**",
            named(alarms) or "0",
            f"{watched:.1f}" if healthy["seen"] else "not seen",
        )
        print("|", " | ".join(cells), "|")
        found, right, false, minutes = found + bool(hit), right + is_right, false + len(alarms), minutes + watched
    print(f"| **all** | | {found} of {len(PROGRAMS)} | | {right} of {planted} | {false} | {minutes:.1f} |")
    return int(found < len(PROGRAMS) or right < planted or false > 0)


parser = argparse.ArgumentParser(prog="python -m tests.trial", description=__doc__)
parser.add_argument("patterns", nargs="*", default=["*"], metavar="RUN", help="such as 'spacy-*' or '*-healthy'")
parser.add_argument("--cores", type=int, default=os.cpu_count(), help="how many to keep busy")
parser.add_argument("--no-play", action="store_true", help="only print the latest results")
options = parser.parse_args()
# The faults go first, since the wait for their alerts needs no core.
takes = [Take(each, each.fault) for each in PROGRAMS] + [Take(each, None) for each in PROGRAMS]
chosen = [take for take in takes if any(fnmatch.fnmatch(take.folder.name, each) for each in options.patterns)]
if not chosen:
    parser.error(f"no such run; there are: {', '.join(take.folder.name for take in takes)}")
if not options.no_play:
    play(chosen, options.cores)
sys.exit(report())
