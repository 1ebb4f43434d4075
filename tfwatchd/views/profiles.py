"""The document of `profile` in words. The answer comes first, and the tables after it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfwatchd.core.text import brief, number, size
from tfwatchd.views.terminal import count, show, table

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
Document = Mapping[str, Any]
Lines = Iterator[tuple[str, str]]


def lines(profile: Document, top: int) -> Lines:
    yield from _summary(profile)
    if "against" in profile:
        yield from _summary(profile["against"])
        yield from _changes(profile["changes"], top)
        return
    for rows, columns, heading in (
        ("ops", "type device name", "OP"),
        ("types", "type", "TYPE"),
        ("scopes", "scope", "SCOPE"),
        ("input_stages", "name", "STAGE OF THE INPUT PIPELINE"),
        ("outside_ops", "name", "CODE OUTSIDE ANY OP"),
        ("runtime_calls", "name", "RUNTIME CALL WHILE NO GPU WORKS"),
    ):
        yield from _times(profile[rows], columns.split(), heading, profile["step_seconds"], top)
    rows_of_devices = [
        [
            brief(row["busy_seconds"]),
            _share(row["busy_seconds"], profile["step_seconds"]),
            show(row["bytes"], size),
            row["device"],
        ]
        for row in profile["devices"]
    ]
    yield from _table(["BUSY", "SHARE", "MEMORY", "DEVICE"], rows_of_devices, top)


def _summary(profile: Document) -> Lines:
    kind = _KINDS.get(profile["kind"]) or f"{profile['framework'] or 'XLA'} profile"
    yield f"{profile['path']} ({kind})", "bold"
    yield from ((f"  {fact}", "") for fact in (_model(profile) if "runs" in profile else _trace(profile)))
    if profile["ops"]:
        op = profile["ops"][0]
        typed = f" ({op['type']})" if op["type"] != op["name"] else ""
        yield f"  The slowest op is {op['name']}{typed}, with {brief(op['seconds'])} on {op['device']}.", ""
        yield f"  {_outside(profile)}", ""
    yield from ((f"  Advice: {each['summary']}", "warning") for each in profile["advice"])
    yield "", ""


def _outside(profile: Document) -> str:
    seconds, whole = profile["outside_ops_seconds"], profile["step_seconds"]
    words = f"{brief(seconds)} ({_share(seconds, whole)} of {'a step' if profile['steps'] else 'the trace'})"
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
    steps, seconds = profile["steps"], brief(profile["step_seconds"])
    if len(steps) > 1:
        timed = f"A step takes {seconds}, on average over {len(steps):,} steps"
    else:
        timed = f"The step takes {seconds}" if steps else f"The trace lasts {seconds}, and has no step marks"
    left_out = f", after {count(profile['warm_up_steps'], 'step')} of warm-up" if profile["warm_up_steps"] else ""
    waits = (
        ""
        if profile["input_wait_ratio"] is None
        else f" It waits for input {profile['input_wait_ratio']:.0%} of the time."
    )
    yield f"{timed}{left_out}.{waits}"
    if profile["skipped_events"]:
        yield f"Skipped {count(profile['skipped_events'], 'event')} with an invalid name, time or size."


def _model(profile: Document) -> Iterator[str]:
    latency = ", ".join(f"{name} {brief(seconds)}" for name, seconds in profile["latency_seconds"].items())
    yield f"Latency over {count(profile['runs'], 'run')}: {latency}."
    nodes = sum(profile["op_counts"].values())
    yield f"{profile['parameters']:,} parameters and {nodes:,} nodes, in {size(profile['bytes'])}."
    for side in ("inputs", "outputs"):
        ports = ", ".join(f"{port['name']} {port['dtype']}{port['shape']}" for port in profile[side][:8])
        more = f", and {len(profile[side]) - 8} more" if len(profile[side]) > 8 else ""
        yield f"{side.capitalize()}: {ports or 'none'}{more}."
    yield from profile["notes"]
    if not profile["ops"]:
        most = sorted(profile["op_counts"].items(), key=lambda item: -item[1])[:8]
        yield f"It gives no times by op. Most of its nodes: {', '.join(f'{n:,} {name}' for name, n in most) or 'none'}."


def _share(seconds: float, whole_seconds: float) -> str:
    return f"{seconds / whole_seconds:.0%}" if whole_seconds else "-"


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else number(value)


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]], top: int, left: Sequence[int] = ()) -> Lines:
    if rows:
        head, *body = table([heads, *rows[:top]], left)
        yield from [(head, "over"), *((line, "") for line in body)]
        yield from ([(f"and {len(rows) - top:,} more", "over")] if len(rows) > top else [])
        yield "", ""


def _times(rows: Sequence[Document], columns: Sequence[str], heading: str, step_seconds: float, top: int) -> Lines:
    cells = [
        [brief(row["seconds"]), _share(row["seconds"], step_seconds), _amount(row["calls"]), show(row["bytes"], size)]
        + [row[column] if column == columns[-1] else row[column][:32] for column in columns]
        for row in rows
    ]
    heads = ["TIME", "SHARE", "CALLS", "MEMORY", *map(str.upper, columns[:-1]), heading]
    yield from _table(heads, cells, top, left=range(4, len(heads)))


def _changes(changes: Document, top: int) -> Lines:
    ratios = [(changes["latency_ratio"], "time"), (changes["size_ratio"], "space")]
    if known := [f"{ratio:.3g} times the {what}" for ratio, what in ratios if ratio is not None]:
        yield f"The second takes {' and '.join(known)}.", "bold"
    for output in changes["outputs"]:
        name = " and ".join(dict.fromkeys(filter(None, (output["name"], output["other_name"]))))
        if "problem" in output:
            yield f"  Output {name}: {output['problem']}", "warning"
        elif output["max_abs_difference"]:
            percent = number(100 * output["max_relative_difference"])
            gap = f"{output['max_abs_difference']:.3g} ({percent}% of the largest value)"
            agreement = output["top1_agreement_ratio"]
            same = (
                "" if agreement is None else f"; the top class is the same for {agreement:.0%} of the generated inputs"
            )
            yield f"  Output {name}: differs by up to {gap}{same}.", ""
        else:
            yield f"  Output {name}: identical.", "ok"
    yield "", ""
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
    yield from _table(["TIME", "SECOND'S", "COUNT", "SECOND'S", "TYPE"], rows, top)
