"""The document of `profile` in words. The answer comes first, and the tables after it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfwatchd.core.text import brief, listed, number, size
from tfwatchd.views.text import Block, Styled, Table, count, share, show

_KINDS = {
    "run_metadata": "TensorFlow RunMetadata",
    "timeline": "TensorFlow timeline",
    "pytorch": "PyTorch profile",
    "chrome": "Chrome trace",
    "frozen_graph": "frozen graph",
    "saved_model": "SavedModel",
    "keras": "Keras model",
    "tflite": "TFLite model",
    "checkpoint": "checkpoint",
}
NOTABLE_RATIO = 0.1
MAX_LISTED = 8
Document = Mapping[str, Any]


def lines(profile: Document, top: int) -> Iterator[Block]:
    yield from _summary(profile)
    if "against" in profile:
        yield from _summary(profile["against"])
        yield from _changes(profile["changes"], top)
        return
    yield from _times(profile, "ops", "name", "OP", top, details=("type", "device"))
    yield from _times(profile, "types", "type", "TYPE", top)
    yield from _times(profile, "scopes", "scope", "SCOPE", top)
    yield from _times(profile, "input_stages", "name", "STAGE OF THE INPUT PIPELINE", top)
    yield from _times(profile, "outside_ops", "name", "CODE OUTSIDE ANY OP", top)
    yield from _times(profile, "runtime_calls", "name", "RUNTIME CALL WHILE NO GPU WORKS", top)
    devices = [
        [
            brief(device["busy_seconds"]),
            share(device["busy_seconds"], profile["step_seconds"]),
            show(device["bytes"], size),
            device["device"],
        ]
        for device in profile["devices"]
    ]
    yield from _first_rows(Table(["BUSY", "SHARE", "MEMORY", "DEVICE"], devices), top)


def _summary(profile: Document) -> Iterator[Block]:
    kind = _KINDS.get(profile["kind"], f"{profile.get('framework') or 'XLA'} profile")
    yield Styled(f"{profile['path']} ({kind})", "bold")
    facts = _model(profile) if "runs" in profile else _trace(profile)
    yield from (f"  {fact}" for fact in facts)
    if profile["ops"]:
        op = profile["ops"][0]
        typed = f" ({op['type']})" if op["type"] != op["name"] else ""
        yield f"  The slowest op is {op['name']}{typed}, with {brief(op['seconds'])} on {op['device']}."
        yield f"  {_outside(profile)}"
    for advice in profile["advice"]:
        yield Styled(f"  Advice: {advice['summary']}", "warning")
    yield ""


def _outside(profile: Document) -> str:
    seconds = profile["outside_ops_seconds"]
    whole = profile["step_seconds"]
    words = f"{brief(seconds)} ({share(seconds, whole)} of {'a step' if profile['steps'] else 'the trace'})"
    words += " is outside any op."
    if seconds < NOTABLE_RATIO * whole:
        return words
    for code in profile["outside_ops"][:1]:
        if code["seconds"] >= NOTABLE_RATIO * seconds:
            return f"{words} The largest part is {code['name']}, with {brief(code['seconds'])}."
    if profile["kind"] == "pytorch" and not any(code["type"] == "Python" for code in profile["outside_ops"]):
        return f"{words} Record with with_stack=True to see the Python functions."
    return words


def _trace(profile: Document) -> Iterator[str]:
    steps = profile["steps"]
    seconds = brief(profile["step_seconds"])
    if len(steps) > 1:
        line = f"A step takes {seconds}, on average over {len(steps):,} steps"
    elif steps:
        line = f"The step takes {seconds}"
    else:
        line = f"The trace lasts {seconds}, and has no step marks"
    if profile["warm_up_steps"]:
        line += f", after {count(profile['warm_up_steps'], 'step')} of warm-up"
    if profile["input_wait_ratio"] is not None:
        line += f". It waits for input {profile['input_wait_ratio']:.0%} of the time"
    yield f"{line}."
    if profile["skipped_events"]:
        yield f"Skipped {count(profile['skipped_events'], 'event')} with an invalid name, time or size."


def _model(profile: Document) -> Iterator[str]:
    latency = ", ".join(f"{name} {brief(seconds)}" for name, seconds in profile["latency_seconds"].items())
    yield f"Latency over {count(profile['runs'], 'run')}: {latency}."
    nodes = sum(profile["op_counts"].values())
    yield f"{profile['parameters']:,} parameters and {nodes:,} nodes, in {size(profile['bytes'])}."
    for side in ("inputs", "outputs"):
        ports = [f"{port['name']} {port['dtype']}{port['shape']}" for port in profile[side]]
        yield f"{side.capitalize()}: {listed(ports, MAX_LISTED)}."
    yield from profile["notes"]
    if not profile["ops"]:
        commonest = Counter[str](profile["op_counts"]).most_common(MAX_LISTED)
        amounts = [f"{amount:,} {name}" for name, amount in commonest]
        yield f"It gives no times by op. Most of its nodes: {listed(amounts)}."


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else number(value)


def _first_rows(table: Table, top: int) -> Iterator[Block]:
    if not table.rows:
        return
    yield table._replace(rows=table.rows[:top])
    if len(table.rows) > top:
        yield Styled(f"and {len(table.rows) - top:,} more", "dim")
    yield ""


def _times(
    profile: Document, part: str, name: str, heading: str, top: int, details: Sequence[str] = ()
) -> Iterator[Block]:
    """`name` and `details` are fields of that part's rows."""
    rows = [
        [
            brief(row["seconds"]),
            share(row["seconds"], profile["step_seconds"]),
            _amount(row["calls"]),
            show(row["bytes"], size),
            *(row[detail][:32] for detail in details),
            row[name],
        ]
        for row in profile[part]
    ]
    headings = ["TIME", "SHARE", "CALLS", "MEMORY", *map(str.upper, details), heading]
    return _first_rows(Table(headings, rows, left=range(4, len(headings))), top)


def _output(output: Document) -> Block:
    name = " and ".join(dict.fromkeys(filter(None, (output["name"], output["other_name"]))))
    if "problem" in output:
        return Styled(f"  Output {name}: {output['problem']}", "warning")
    if not output["max_abs_difference"]:
        return Styled(f"  Output {name}: identical.", "ok")
    percent = number(100 * output["max_relative_difference"])
    line = f"  Output {name}: differs by up to {output['max_abs_difference']:.3g} ({percent}% of the largest value)"
    if output["top1_agreement_ratio"] is not None:
        line += f"; the top class is the same for {output['top1_agreement_ratio']:.0%} of the generated inputs"
    return f"{line}."


def _changes(changes: Document, top: int) -> Iterator[Block]:
    ratios = [(changes["latency_ratio"], "time"), (changes["size_ratio"], "space")]
    if known := [f"{ratio:.3g} times the {what}" for ratio, what in ratios if ratio is not None]:
        yield Styled(f"The second takes {' and '.join(known)}.", "bold")
    yield from map(_output, changes["outputs"])
    yield ""
    rows = [
        [
            show(row["seconds"], brief),
            show(row["other_seconds"], brief),
            _amount(row["count"]),
            _amount(row["other_count"]),
            row["type"],
        ]
        for row in changes["types"]
    ]
    yield from _first_rows(Table(["TIME", "SECOND'S", "COUNT", "SECOND'S", "TYPE"], rows), top)
