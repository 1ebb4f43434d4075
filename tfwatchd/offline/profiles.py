"""The document of `profile --json`, for a trace, a model, or two of either. Its field names are public."""

from typing import Any, NamedTuple

from tfwatchd.core.text import clean
from tfwatchd.offline.models import Measured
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
    timeline, document = Timeline("run_metadata"), _cleaned(measured.document)
    for number, trace in enumerate(measured.traces):
        executor.add(timeline, trace, number)
    try:
        tables = report.document(tally.of(timeline), is_model=True)
    except Untraced:  # a .tflite, or a graph that was folded into a constant
        tables = report.untraced()
    if left := document["training_nodes"]:
        most = sorted(left.items(), key=lambda item: -item[1])[:_MAX_NAMED]
        summary = (
            f"{sum(left.values()):,} of its {sum(document['op_counts'].values()):,} nodes serve only training: "
            f"{', '.join(f'{count:,} {name}' for name, count in most)}. "
            "For inference, build it with training off, and export only what its outputs need."
        )
        tables["advice"].append({"name": "training_nodes", "summary": summary})
    return Profile(measured.document["path"], document | tables, timeline if tables["ops"] else None)


def compared(first: Profile, second: Profile, outputs: list[dict[str, Any]]) -> dict[str, Any]:
    """The first's document, with the second's under `against`."""
    sides = first.document, second.document
    seconds = [{row["type"]: row["seconds"] for row in side["types"]} for side in sides]
    counts = [side.get("op_counts") or {row["type"]: row["calls"] for row in side["types"]} for side in sides]
    types = [
        {
            "type": name,
            # A side with no trace has no times, which is not the same as spending none.
            "seconds": seconds[0].get(name, 0) if seconds[0] else None,
            "other_seconds": seconds[1].get(name, 0) if seconds[1] else None,
            "count": counts[0].get(name, 0),
            "other_count": counts[1].get(name, 0),
        }
        for name in sorted({*seconds[0], *seconds[1], *counts[0], *counts[1]})
    ]
    types.sort(
        key=lambda row: (
            -abs((row["other_seconds"] or 0) - (row["seconds"] or 0)),
            -abs(row["other_count"] - row["count"]),
        )
    )
    latencies = [
        side["latency_seconds"]["p50"] if "latency_seconds" in side else side["step_seconds"] for side in sides
    ]
    changes = {
        "latency_ratio": latencies[1] / latencies[0] if latencies[0] else None,
        "size_ratio": sides[1]["bytes"] / sides[0]["bytes"] if sides[0].get("bytes") else None,
        "types": types,
        "outputs": _cleaned(outputs),
    }
    return sides[0] | {"against": sides[1], "changes": changes}


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean(name): _cleaned(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_cleaned, value))
    return clean(value, 2048) if isinstance(value, str) else value
