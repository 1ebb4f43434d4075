"""Keeps one job of a recording. Building and judging all the others would cost as much as watching them did."""

from typing import Any

from tfwatchd.core.dicts import only


class Excerpt:
    """Works on plain JSON, in place. `key` is a run's path or a job's key."""

    def __init__(self, key: str) -> None:
        self._keys = {key}

    def of_frame(self, line: dict[str, Any]) -> None:
        frame = line.get("frame", line)
        if isinstance(frame["jobs"], list):
            frame["jobs"] = list(filter(self._is_ours, frame["jobs"]))
        frame["runs"] = [run for run in frame["runs"] if (run["path"] or run.get("job_key")) in self._keys]
        if "job_keys" in line:
            line["job_keys"] = [key for key in line["job_keys"] if key in self._keys]

    def of_state(self, state: dict[str, Any]) -> None:
        state["jobs"] = {key: job for key, job in state["jobs"].items() if self._is_ours(job["reading"])}
        state["runs"] = only(state["runs"], self._keys)

    def _is_ours(self, job: dict[str, Any]) -> bool:
        keys = {job["key"], *job["open_runs"], *job["closed_runs"]}
        if is_ours := not self._keys.isdisjoint(keys):
            self._keys |= keys
        return is_ours
