"""Runs other people's training programs beside tfwatchd: each with a fault, and then all at once with none."""

import argparse
import fnmatch
import functools
import importlib
import os
import sys
import threading

from tests.trial.take import Take


def attempt(take, play):
    try:
        play()
        print(f"{take.folder.name} played", file=sys.stderr)
    except Exception as error:
        print(f"{take.folder.name} failed: {error!r}", file=sys.stderr)


def in_thread(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def play_faults(takes):
    """A program that gets a neighbour on its core really is slowed, so each waits for its turn."""
    core = threading.Semaphore()

    def one(take):
        free_core = functools.cache(core.release)  # only once
        attempt(take, lambda: take.play_fault(free_core))
        free_core()

    threads = []
    for take in takes:
        core.acquire()
        threads.append(in_thread(one, take))
    for thread in threads:
        thread.join()


def play_healthy(takes, minutes):
    together = threading.Barrier(len(takes))
    threads = [in_thread(attempt, take, functools.partial(take.play_healthy, minutes, together)) for take in takes]
    for thread in threads:
        thread.join()


def named(alerts):
    return ", ".join(
        "{alertname} ({cause}, {severity})".format_map({"cause": None} | each["labels"]) for each in alerts
    )


def report(trial, programs):
    """Prints the latest result of each program as Markdown. Returns 1 unless all is right."""
    print("| program | fault | found | seconds to alert | right cause | alerts while healthy | healthy minutes |")
    print("|---" * 7 + "|")
    found = right = minutes = 0
    false = []
    for program in programs:
        fault = program.fault
        faulty = Take(trial, program, fault).result()
        healthy = Take(trial, program, None).result() or {"seconds": 0, "false": []}
        if not faulty:
            print(f"| {program.name} | {fault.name} | not run | | | | |")
            continue
        hit, alarms = faulty["hit"], healthy["false"] + faulty["false"]
        is_right = bool(hit) and hit["labels"].get("cause") == fault.cause
        cells = (
            program.name,
            fault.name,
            (named([hit]) if hit else "**no**") + (f"; also {named(faulty['other'])}" if faulty["other"] else ""),
            f"{faulty['seconds']:.0f}" if hit else "",
            "yes" if is_right else "**no**",
            named(alarms) or "0",
            f"{healthy['seconds'] / 60:.1f}",
        )
        print("|", " | ".join(cells), "|")
        found, right, minutes = found + bool(hit), right + is_right, minutes + healthy["seconds"] / 60
        false += alarms
    pages, count = sum(each["labels"]["severity"] == "critical" for each in false), len(programs)
    alarms = f"{pages} pages, {len(false) - pages} warnings"
    print(f"| **all** | | {found} of {count} | | {right} of {count} | {alarms} | {minutes:.1f} |")
    return int(right < count or bool(false))


parser = argparse.ArgumentParser(prog="python -m tests.trial", description=__doc__)
parser.add_argument("trial", choices=["first", "second"], help="which set of programs")
parser.add_argument("patterns", nargs="*", default=["*"], metavar="RUN", help="such as 'flair-*' or '*-healthy'")
parser.add_argument("--minutes", type=float, default=35, help="of the healthy runs")
parser.add_argument("--no-play", action="store_true", help="only print the latest results")
options = parser.parse_intermixed_args()
programs = importlib.import_module(f"tests.trial.{options.trial}.programs").PROGRAMS
takes = [Take(options.trial, each, fault) for each in programs for fault in (each.fault, None)]
chosen = [take for take in takes if any(fnmatch.fnmatch(take.folder.name, each) for each in options.patterns)]
if not chosen:
    parser.error(f"no such run; there are: {', '.join(take.folder.name for take in takes)}")
if not options.no_play:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # so that a fault can take the program's core
    play_faults([take for take in chosen if take.fault])
    play_healthy([take for take in chosen if not take.fault], options.minutes)
sys.exit(report(options.trial, programs))
