"""A tally as the document of `profile --json`, with advice. Its field names are public, and times are of one step."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from tfwatchd.core.text import brief, clean, size
from tfwatchd.offline.traces.tally import Sum, Tally
from tfwatchd.offline.traces.timeline import Kind, Op

SCOPE_DEPTH = 3
# A share of the step that is worth acting on.
NOTABLE_RATIO = 0.1
ALL_THE_WORK_RATIO = 0.9
FED_BYTES = 1 << 20
MANY_CALLS = 100
_FED = re.compile(r"_(arg|recv)_(.+?)(_\d+){1,2}(/_\d+)?$")
Row = dict[str, Any]
Sums = Iterable[tuple[Op, Sum]]


def _scopes(op: Op) -> Iterator[str]:
    """Its own, and those around that."""
    return filter(None, accumulate(op.scope.split("/")[:SCOPE_DEPTH], "{}/{}".format))


def untraced() -> dict[str, Any]:
    return document(Tally([], 0, 0, 0, {}, {}, 0, {}, {})) | {"step_seconds": None, "outside_ops_seconds": None}


def document(tally: Tally, is_model: bool = False) -> dict[str, Any]:
    count = len(tally.steps) or 1

    def of_kind(*kinds: Kind) -> Sums:
        return [(op, total) for op, total in tally.ops.items() if op.kind in kinds]

    work = of_kind(*set(Kind) - {Kind.STAGE})
    has_memory = any(total.size_bytes for op, total in work if op.kind is not Kind.COPY)

    def table(sums: Sums, *columns: str) -> list[Row]:
        """Adds up what is the same in these columns."""
        groups: dict[tuple[str, ...], Sum] = defaultdict(Sum)
        for op, part in sums:
            total = groups[tuple(getattr(op, column) for column in columns)]
            total.micros += max(0, part.micros)
            total.calls += part.calls
            total.size_bytes += part.size_bytes
        return [
            {
                **dict(zip(columns, map(clean, key), strict=True)),
                "seconds": total.micros / count / 1e6,
                "calls": total.calls / count,
                "bytes": round(total.size_bytes / count) if has_memory or total.size_bytes else None,
            }
            for key, total in sorted(groups.items(), key=lambda item: -item[1].micros)
            if total.calls
        ]

    devices = {row["device"]: row for row in table(work, "device")}
    scopes = ((op._replace(scope=scope), total) for op, total in work for scope in _scopes(op))
    waits = table(of_kind(Kind.WAIT), "name", "type")
    found = {
        "steps": [step.number for step in tally.steps],
        "warm_up_steps": tally.warm_up_steps,
        "step_seconds": tally.micros / count / 1e6,
        "input_wait_ratio": min(1, tally.waiting_micros / tally.micros) if waits and tally.micros else None,
        "ops": table(work, "name", "type", "device"),
        "types": table(work, "type"),
        "scopes": table(scopes, "scope"),
        "devices": [
            devices.get(clean(device), {"device": clean(device), "seconds": 0, "calls": 0, "bytes": None})
            | {"busy_seconds": micros / count / 1e6}
            for device, micros in sorted(tally.busy_micros.items(), key=lambda item: -item[1])
        ],
        "input_stages": table(of_kind(Kind.STAGE), "name", "type"),
        "outside_ops_seconds": tally.outside_micros / count / 1e6,
        "outside_ops": table(tally.callers.items(), "name", "type"),
        "runtime_calls": table(tally.runtime_calls.items(), "name"),
    }
    fed = {
        match[2]: total.size_bytes / count for op, total in work if total.size_bytes and (match := _FED.match(op.name))
    }
    advice = [
        *_input(found, waits),
        *_transposes(found),
        *_copies(found, table(of_kind(Kind.COPY), "name"), {} if is_model else fed),
        *_runtime(found),
        *_devices(found),
    ]
    advice.sort(key=lambda entry: -entry[0])
    return found | {"advice": [{"name": name, "summary": clean(words, 2048)} for _, name, words in advice]}


Advice = Iterator[tuple[float, str, str]]  # first the seconds that are at stake


def _share(seconds: float, found: Row) -> str:
    whole = "a step" if found["steps"] else "the trace"
    return f"{brief(seconds)} ({min(1, seconds / found['step_seconds']):.0%} of {whole})"


def _is_notable(seconds: float, found: Row) -> bool:
    return bool(seconds >= NOTABLE_RATIO * found["step_seconds"] > 0)


def _input(found: Row, waits: list[Row]) -> Advice:
    if _is_notable(seconds := (found["input_wait_ratio"] or 0) * found["step_seconds"], found):
        name = waits[0]["name"]
        remedy = "Map with num_parallel_calls=AUTOTUNE, then prefetch"
        kind = waits[0]["type"]
        if kind == "DataLoader":
            remedy = "Raise num_workers"
        elif not kind.startswith(("Iterator", "MultiDevice")):
            remedy = "Give its queue more threads"
        words = f"Waiting for input takes {_share(seconds, found)}, in {name}."
        if (stages := found["input_stages"]) and stages[0]["seconds"] >= seconds / 4:
            words += f" The pipeline's slowest part is {stages[0]['name']}, with {brief(stages[0]['seconds'])}."
        yield seconds, "input_wait", f"{words} {remedy}, or preprocess once and cache the result."


def _transposes(found: Row) -> Advice:
    ops = [op for op in found["ops"] if op["type"].lower().removeprefix("_mkl") in ("transpose", "conjugatetranspose")]
    if _is_notable(seconds := sum(op["seconds"] for op in ops), found):
        words = f"Transposes take {_share(seconds, found)}, and the slowest is {ops[0]['name']}."
        yield seconds, "transposes", f"{words} Keep one layout, NHWC or NCHW, from the input to the last convolution."


def _copies(found: Row, copies: list[Row], fed: dict[str, float]) -> Advice:
    seconds = sum(copy["seconds"] for copy in copies)
    fed_seconds = sum(copy["seconds"] for copy in copies if re.search("_(arg|recv)_", copy["name"]))
    fed_bytes = sum(fed.values())
    if fed_bytes >= FED_BYTES or _is_notable(fed_seconds, found):
        figures = []
        if fed_bytes:
            figures.append(f"passes {size(fed_bytes)} a step, most of it to {max(fed, key=fed.__getitem__)}")
        if fed_seconds:
            figures.append(f"costs {_share(fed_seconds, found)} in copies to the GPU")
        remedy = "Python prepares and copies it while nothing trains. Read with tf.data, and prefetch."
        yield fed_seconds, "feed_dict", f"feed_dict {' and '.join(figures)}. {remedy}"
    if _is_notable(seconds - fed_seconds, found):
        words = f"Copies between the host and the GPU take {_share(seconds, found)}, mainly {copies[0]['name']}."
        yield seconds, "copies", f"{words} {_copy_remedy(copies[0]['name'])}"


def _copy_remedy(name: str) -> str:
    if re.search("(?i)DtoH|D2H", name):
        return "Fetch results from the GPU less often."
    if "Pageable" in name:
        return "Pin the batches' memory with pin_memory=True, or send smaller types."
    return "Send smaller types, or copy the next batch while the GPU works on this one."


def _runtime(found: Row) -> Advice:
    for call in found["runtime_calls"][:1]:
        if _is_notable(seconds := call["seconds"], found):
            words = f"The GPU runtime call {call['name']} takes {_share(seconds, found)} while no GPU works."
            remedy = "The first calls load the driver and the kernels, so record after a few steps of warm-up."
            if len(found["steps"]) > 1 or call["calls"] >= MANY_CALLS:
                remedy = "Make fewer such calls, with larger batches, fused ops or CUDA graphs."
            yield seconds, "runtime_call", f"{words} {remedy}"


def _devices(found: Row) -> Advice:
    busy = {row["device"]: row["busy_seconds"] for row in found["devices"]}  # the busiest first
    gpus = [device for device in busy if re.search("[GT]PU", device)]
    if not gpus:
        return
    first = next(iter(busy))
    if len(gpus) > 1 and busy[gpus[0]]:
        first = gpus[0]
        total = sum(busy[gpu] for gpu in gpus)
        remedy = "Spread the batch over the GPUs"
    elif first not in gpus and busy[first] >= found["step_seconds"] / 2:
        total = sum(busy.values())
        remedy = "Check which ops have no GPU kernel"
    else:
        return
    if busy[first] >= ALL_THE_WORK_RATIO * total > 0:
        idle = ", ".join(gpu for gpu in gpus if gpu != first)
        words = f"{first} does {busy[first] / total:.0%} of the work, and {idle} almost none."
        yield busy[first] / 2, "one_device", f"{words} {remedy}, or free what is not used."
