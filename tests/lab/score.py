"""Replays recordings through the rules, and holds the alerts against what was really done to each job."""

import math
from collections import defaultdict
from dataclasses import dataclass

from tests.lab import baselines, keep
from tfwatchd.core import engine
from tfwatchd.core.frame.missing import known
from tfwatchd.core.thresholds import Thresholds

FIGURE_ERROR_RATIO = 0.1
STALLS_AND_SLOWDOWNS = ("TrainingStalled", "InputStarved", "TrainingSlow")
CONFIDENCE = 0.95


@dataclass
class Take:
    scenario: object
    truth: dict
    frames: list

    def __post_init__(self):
        state, self.transitions = engine.State(), []
        for each in self.frames:
            state, _, transitions = engine.step(state, each, Thresholds())
            self.transitions += transitions
        onset = self.onset = self.truth["onset"] or math.inf
        fired = [each for each in self.transitions if each.status == "firing"]
        if self.scenario.may_warn:
            fired = [incident for incident in fired if incident.finding.severity == "critical"]
        self.false = [each for each in fired if each.started_wall_time < onset]
        caused = [each for each in fired if each.started_wall_time >= onset]

        def first(alert, run):
            return next(
                (each for each in caused if each.finding.alert == alert and each.finding.run.endswith(run)), None
            )

        also = self.truth.get("also")
        self.hit, second = first(self.scenario.alert, self.truth.get("run", "")), also and first(also[0], also[2])
        self.extra = [each for each in caused if each is not self.hit and each is not second]
        self.lacks = [f"{also[0]} ({also[1]})"] if also and not (second and second.finding.cause == also[1]) else []
        for name, value in self.truth.get("labels", {}).items() if self.hit else ():
            self.lacks += [] if (name, value) in self.hit.finding.labels else [f"the label {name}={value}"]
        self.seconds = self.hit and self.hit.started_wall_time - onset
        self.right = bool(self.hit) and self.hit.finding.cause == self.scenario.cause and not self.lacks
        self.resolved = bool(self.hit) and any(
            each.id == self.hit.id and each.ended_wall_time for each in self.transitions
        )
        watched = [each.monotonic_seconds for each in self.frames if each.jobs and each.wall_time < onset]
        self.healthy_seconds = watched[-1] - watched[0] if watched else 0

    def misses(self):
        for name, (shown, true) in self.truth.get("figures", {}).items():
            if shown is None or abs(shown - true) > FIGURE_ERROR_RATIO * true:
                yield f"{name} shown as {shown}, not {true}"
        for each in self.false:
            yield f"false {each.finding.alert} ({each.finding.cause})"
        for each in self.extra:
            yield f"also {each.finding.alert} ({each.finding.cause})"
        if self.scenario.alert and not self.hit:
            yield "not found"
        for each in self.lacks:
            yield f"without {each}"
        if self.hit and self.hit.finding.cause != self.scenario.cause:
            yield f"cause {self.hit.finding.cause}, not {self.scenario.cause}"
        if self.hit and self.seconds > self.scenario.within_seconds:
            yield f"{self.seconds:.0f} s, over {self.scenario.within_seconds} s"
        if self.hit and self.truth["mended"] and not self.resolved:
            yield "not resolved within 45 s of the mend"


def _row(name, expected, takes):
    faults = [take for take in takes if take.scenario.alert]
    seconds = sorted(round(take.seconds) for take in faults if take.hit)
    shown = ", ".join(map(str, seconds)) if len(seconds) < 5 else f"median {seconds[len(seconds) // 2]}"
    planted = [take for take in faults if take.scenario.cause != "unknown"]
    found = f"{len(seconds)}/{len(faults)}" if faults else ""
    right = f"{sum(take.right for take in planted)}/{len(planted)}" if planted else ""
    healthy = f"{sum(len(take.false) for take in takes)} in {sum(take.healthy_seconds for take in takes) / 60:.0f} min"
    return f"| {name} | {expected} | {found} | {right} | {shown} | {healthy} |"


def rate_bound(count, hours):
    """The highest rate an hour that agrees with so few events, if they are independent: the exact Poisson bound."""
    low, high = 0, 2 * count + 10
    while high - low > 1e-6:
        mean = (low + high) / 2
        chance = sum(math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(count + 1))
        low, high = (mean, high) if chance > 1 - CONFIDENCE else (low, mean)
    return high / hours


def _print_baselines(takes):
    """Each on the faults that it aims at, and at the setting that gives it the most found, less false alarms."""
    aimed = [take for take in takes if take.scenario.alert in STALLS_AND_SLOWDOWNS]
    hours = sum(take.healthy_seconds for take in takes) / 3600

    def outcome(times_of):
        delays, false = [], 0
        for take in takes:
            times = times_of(take)
            false += sum(each < take.onset for each in times)
            if take.scenario.alert in STALLS_AND_SLOWDOWNS:
                delays += [each - take.onset for each in times if each >= take.onset][:1]
        return sorted(delays), false

    def best(rules):
        outcomes = {name: outcome(lambda take, rule=rule: rule(take.frames)) for name, rule in rules.items()}
        return max(outcomes.items(), key=lambda item: len(item[1][0]) - item[1][1])

    ours = outcome(lambda take: [each.started_wall_time for each in (*take.false, take.hit) if each])
    print(
        f"\n| rule | stalls and slowdowns found | median seconds | false alarms in {hours:.1f} healthy hours "
        f"| at most, an hour ({CONFIDENCE:.0%} confidence) |\n|---|---|---|---|---|"
    )
    for name, (delays, false) in (("tfwatchd", ours), best(baselines.SILENCE), best(baselines.IDLE_GPU)):
        median = f"{delays[len(delays) // 2]:.0f}" if delays else ""
        print(f"| {name} | {len(delays)}/{len(aimed)} | {median} | {false} | {rate_bound(false, hours):.1f} |")
    if on_gpus := [take for take in aimed if any(known(frame.gpus) for frame in take.frames)]:
        print(f"\nOnly {len(on_gpus)} of these {len(aimed)} have a GPU, which the last rule needs.")


def report(planned, verbose):
    """Prints the scorecard as Markdown. Returns 1 if anything was missed."""
    by_scenario, notes = defaultdict(list), []
    for scenario, called, truth, path in planned:
        if truth is None:
            notes.append(f"- `{called}`: no recording")
            continue
        take = Take(scenario, truth, keep.frames_of(path))
        by_scenario[scenario].append(take)
        notes += [f"- `{called}`: {miss}" for miss in take.misses()]
        for name, (shown, true) in take.truth.get("figures", {}).items() if verbose else ():
            print(f"{called} {name} shown as {shown}, truly {true}")
        if verbose and "nan_delay_seconds" in take.truth:
            print(f"{called} the NaN took {take.truth['nan_delay_seconds']:.0f} s to reach a file")
        for each in take.transitions if verbose else ():
            seconds = (each.ended_wall_time or each.started_wall_time) - (
                take.truth["onset"] or take.frames[0].wall_time
            )
            evidence = each.finding.evidence if each.status == "firing" else ""
            print(f"{called} {seconds:+.0f} s {each.status} {each.finding.alert} {each.finding.cause} {evidence}")

    print("| scenario | expected | found | right cause | seconds to alert | false alarms, in healthy time |")
    print("|---|---|---|---|---|---|")
    for scenario, takes in by_scenario.items():
        print(_row(f"`{scenario.name}`", f"{scenario.alert}, {scenario.cause}" if scenario.alert else "nothing", takes))
    print(_row("**all**", "", [take for takes in by_scenario.values() for take in takes]))
    if by_scenario:
        _print_baselines([take for takes in by_scenario.values() for take in takes])
    print("\nMisses:" if notes else "\nNo misses.", *notes, sep="\n")
    return int(bool(notes))
