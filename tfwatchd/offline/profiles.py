"""The document of `profile --json`, for a trace, a model, or two of either. Its field names are public."""

from collections import Counter
from typing import Any, NamedTuple

from tfwatchd.core.text import clean
from tfwatchd.offline.models.request import Measured
from tfwatchd.offline.traces import executor, report, tally
from tfwatchd.offline.traces.timeline import Timeline, Untraced

_MAX_NAMED = 5
_FRAMEWORKS = {"run_metadata": "TensorFlow", "timeline": "TensorFlow", "pytorch": "PyTorch"}


class Profile(NamedTuple):
    file: str
    document: dict[str, Any]
    timeline: Timeline | None


def of_trace(path: str, timeline: Timeline, step: int | None) -> Profile:
    """Raises Unreadable."""
    tables = report.document(tally.of(timeline, step)) | {"skipped_events": timeline.skipped_events}
    framework = _FRAMEWORKS.get(timeline.format, timeline.framework)
    return Profile(path, {"path": clean(path), "kind": timeline.format, "framework": framework, **tables}, timeline)


def of_model(measured: Measured) -> Profile:
    timeline = Timeline("run_metadata")
    document = _cleaned(measured.document)
    for number, trace in enumerate(measured.traces):
        executor.add(timeline, trace, number)
    try:
        tables = report.document(tally.of(timeline), is_model=True)
    except Untraced:  # a .tflite, or a graph that was folded into a constant
        tables = report.untraced()
    if left := Counter(document["training_nodes"]):
        most = ", ".join(f"{count:,} {name}" for name, count in left.most_common(_MAX_NAMED))
        summary = (
            f"{left.total():,} of its {sum(document['op_counts'].values()):,} nodes serve only training: {most}. "
            "For inference, build it with training off, and export only what its outputs need."
        )
        tables["advice"].append({"name": "training_nodes", "summary": summary})
    return Profile(measured.document["path"], document | tables, timeline if tables["ops"] else None)


class _Side:
    """One of two documents that are compared."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._seconds = {row["type"]: row["seconds"] for row in document["types"]}
        self.counts = Counter(document.get("op_counts") or {row["type"]: row["calls"] for row in document["types"]})
        self.types = {*self._seconds, *self.counts}
        self.latency = document["latency_seconds"]["p50"] if "latency_seconds" in document else document["step_seconds"]

    def seconds(self, type: str) -> float | None:
        """A side with no trace has no times, which is not the same as spending none."""
        return self._seconds.get(type, 0) if self._seconds else None


def _largest_change_first(row: dict[str, Any]) -> tuple[float, float]:
    return -abs((row["other_seconds"] or 0) - (row["seconds"] or 0)), -abs(row["other_count"] - row["count"])


def compared(first: Profile, second: Profile, outputs: list[dict[str, Any]]) -> dict[str, Any]:
    """The first's document, with the second's under `against`."""
    one = _Side(first.document)
    other = _Side(second.document)
    types = [
        {
            "type": name,
            "seconds": one.seconds(name),
            "other_seconds": other.seconds(name),
            "count": one.counts[name],
            "other_count": other.counts[name],
        }
        for name in sorted(one.types | other.types)
    ]
    changes = {
        "latency_ratio": other.latency / one.latency if one.latency else None,
        "size_ratio": second.document["bytes"] / first.document["bytes"] if first.document.get("bytes") else None,
        "types": sorted(types, key=_largest_change_first),
        "outputs": _cleaned(outputs),
    }
    return first.document | {"against": second.document, "changes": changes}


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean(name): _cleaned(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_cleaned, value))
    return clean(value, 2048) if isinstance(value, str) else value
