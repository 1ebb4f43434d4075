"""Brings a state or a frame that an earlier release stored to today's format, as plain JSON."""

import math
from statistics import median
from typing import Any

Json = dict[str, Any]


def from_1(state: Json) -> Json:
    """Format 1 kept five timers in each job, and its alert apart from them."""
    troubles = state.pop("troubles", {})
    jobs = state.get("jobs", {})
    runs = state.get("runs", {})
    for run in runs.values():
        baseline = run["baseline"]
        pace = run["progress"]["pace"]
        del baseline["slow"], baseline["healthy_wall_time"]  # both follow from the pace's segments
        if len(baseline["rates"]) > 1:
            baseline["steps_per_second"] = median(baseline["rates"])
        run["longest_wait_seconds"] = max(0, *run["arrival_gaps_seconds"], pace["longest_gap_seconds"] if pace else 0)
    state["verdicts"] = {key: _timers_of_1(job) for key, job in jobs.items()}
    for key, trouble in troubles.items():
        alert = trouble["finding"] and trouble["finding"]["alert"]
        state["verdicts"].setdefault(key, {}).update(
            alert=alert,
            changed_monotonic_seconds=trouble["changed_monotonic_seconds"],
            load_fell=trouble["was_idle"] or trouble["signs"]["lull"],
            teaches=alert is None,
        )
    return state


def _timers_of_1(job: Json) -> Json:
    streaks = {name: job.pop(name) for name in ("still", "calm", "spin", "lull", "choked")}
    timers = {name: streak["seconds"] for name, streak in streaks.items()} | {"stopped": job.pop("stopped_seconds")}
    job["exits"] = job.pop("mishaps")
    job["is_stopped"] = timers["stopped"] > 0
    phases = {"stopped": "suspended", "still": "blocked", "spin": "spinning", "calm": "polling"}
    name = next((name for name in (*phases, "lull", "choked") if timers[name]), "")
    # It may have been learned from a fault, so it is forgotten as a pause is that came only once.
    habit = max(streaks[name]["longest_seconds"] for name in ("still", "calm", "spin"))
    now = job["reading"]["monotonic_seconds"]
    return {
        "phase": phases.get(name, "input_bound") if name else "starting",
        "seconds": timers.get(name, 0),
        "watched_seconds": job["watched_seconds"],
        "silent_seconds": job.pop("silent_seconds"),
        "unwell_monotonic_seconds": now if name else -math.inf,
        "pauses": [[habit, now, now + 6 * habit]] if habit else [],
    }


def from_2(state: Json) -> Json:
    """Format 2 kept all runs apart from their jobs: by path, by the job's key if unnamed, and by both if shared."""
    runs = state.get("runs", {})
    for key, job in state.get("jobs", {}).items():
        reading = job["reading"]
        path = job["run"]
        paths = () if reading.get("has_steps") else reading["open_runs"]
        job["runs"] = {}
        for name in (*paths, path):
            part = runs.get(f"{key}:{name}")
            if part and part["progress"]["pace"]:
                job["shares_run"] = True
                job["runs"][name] = part
            elif run := runs.get(name or key):
                job["runs"][name] = run
    state["runs"] = {key: run for key, run in runs.items() if key == run["path"]}
    return state


def errors_of_1(frame: Json) -> Json:
    """Format 1 held the driver's own numbers, of which these were a GPU's fault."""
    for gpu in frame["gpus"]:
        fatal = (48, 64, 74, 79, 95, 119, 120, 140)
        gpu["errors"] = [[f"Xid {xid}", "gpu" if xid in fatal else "unknown"] for xid in gpu.pop("xids", ())]
    return frame


# The function at position N turns format N + 1 into N + 2. One that was released is never changed.
STEPS = (from_1, from_2)
