"""A tally as the document of `profile --json`, with advice. Its field names are public, and times are of one step."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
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


def _scopes(op: Op) -> list[str]:
    parts = op.scope.split("/")[:SCOPE_DEPTH] if op.scope else []
    return ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


def untraced() -> dict[str, Any]:
    tables = ("steps", "ops", "types", "scopes", "devices", "input_stages", "outside_ops", "runtime_calls", "advice")
    unknown = dict.fromkeys(("step_seconds", "input_wait_ratio", "outside_ops_seconds"))
    return {"warm_up_steps": 0, **unknown, **{name: [] for name in tables}}


def document(tally: Tally, is_model: bool = False) -> dict[str, Any]:
    count = len(tally.steps) or 1
    work = {key: each for key, each in tally.ops.items() if key[0].kind is not Kind.STAGE}
    stages = {key: each for key, each in tally.ops.items() if key[0].kind is Kind.STAGE}
    has_memory = any(each.size_bytes for (op, _), each in work.items() if op.kind is not Kind.COPY)

    def table(
        sums: dict[tuple[Op, str], Sum], names: str, keys: Callable[[Op, str], Iterable[tuple[str, ...]]]
    ) -> list[Row]:
        found: dict[tuple[str, ...], Sum] = defaultdict(Sum)
        for place, each in sums.items():
            for total in map(found.__getitem__, keys(*place)):
                total.micros += max(0, each.micros)
                total.calls += each.calls
                total.size_bytes += each.size_bytes
        return [
            {
                **dict(zip(names.split(), map(clean, key), strict=True)),
                "seconds": each.micros / count / 1e6,
                "calls": each.calls / count,
                "bytes": round(each.size_bytes / count) if has_memory or each.size_bytes else None,
            }
            for key, each in sorted(found.items(), key=lambda item: -item[1].micros)
            if each.calls
        ]

    step_seconds, devices = tally.micros / count / 1e6, table(work, "device", lambda _, device: [(device,)])
    rows = {row["device"]: row for row in devices}
    waits = any(op.kind is Kind.WAIT for op, _ in work)
    found = {
        "steps": [step.number for step in tally.steps],
        "warm_up_steps": tally.warm_up_steps,
        "step_seconds": step_seconds,
        "input_wait_ratio": min(1, tally.waiting_micros / tally.micros) if waits and tally.micros else None,
        "ops": table(work, "name type device", lambda op, device: [(op.name, op.type, device)]),
        "types": table(work, "type", lambda op, _: [(op.type,)]),
        "scopes": table(work, "scope", lambda op, _: zip(_scopes(op))),
        "devices": [
            rows.get(clean(device), {"device": clean(device), "seconds": 0, "calls": 0, "bytes": None})
            | {"busy_seconds": micros / count / 1e6}
            for device, micros in sorted(tally.busy_micros.items(), key=lambda item: -item[1])
        ],
        "input_stages": table(stages, "name type", lambda op, _: [(op.name, op.type)]),
        "outside_ops_seconds": tally.outside_micros / count / 1e6,
        "outside_ops": table(tally.callers, "name type", lambda op, _: [(op.name, op.type)]),
        "runtime_calls": table(tally.runtime_calls, "name", lambda op, _: [(op.name,)]),
    }

    def of_kind(kind: Kind) -> list[Row]:
        return table(work, "name", lambda op, _: [(op.name,)] if op.kind is kind else [])

    fed = (
        {}
        if is_model
        else {m[2]: each.size_bytes / count for (op, _), each in work.items() if (m := _FED.match(op.name))}
    )
    advice = [
        *_input(found, of_kind(Kind.WAIT)),
        *_transposes(found),
        *_copies(found, of_kind(Kind.COPY), fed),
        *_runtime(found),
        *_devices(found),
    ]
    advice.sort(key=lambda each: -each[0])
    return found | {"advice": [{"name": name, "summary": clean(words, 2048)} for _, name, words in advice]}


Advice = Iterator[tuple[float, str, str]]  # first the seconds that are at stake


def _share(seconds: float, found: Row) -> str:
    whole = "a step" if found["steps"] else "the trace"
    return f"{brief(seconds)} ({min(1, seconds / found['step_seconds']):.0%} of {whole})"


def _is_notable(seconds: float, found: Row) -> bool:
    return bool(seconds >= NOTABLE_RATIO * found["step_seconds"] > 0)


def _input(found: Row, waits: list[Row]) -> Advice:
    if _is_notable(seconds := (found["input_wait_ratio"] or 0) * found["step_seconds"], found):
        name, remedy = waits[0]["name"], "Map with num_parallel_calls=AUTOTUNE, then prefetch"
        kind = next(op["type"] for op in found["ops"] if op["name"] == name)
        if kind == "DataLoader":
            remedy = "Raise num_workers"
        elif not kind.startswith(("Iterator", "MultiDevice")):
            remedy = "Give its queue more threads"
        stages = [each for each in found["input_stages"][:1] if each["seconds"] >= seconds / 4]
        stage = "".join(f" The pipeline's slowest part is {e['name']}, with {brief(e['seconds'])}." for e in stages)
        words = f"Waiting for input takes {_share(seconds, found)}, in {name}.{stage}"
        yield seconds, "input_wait", f"{words} {remedy}, or preprocess once and cache the result."


def _transposes(found: Row) -> Advice:
    ops = [op for op in found["ops"] if op["type"].lower().removeprefix("_mkl") in ("transpose", "conjugatetranspose")]
    if _is_notable(seconds := sum(op["seconds"] for op in ops), found):
        words = f"Transposes take {_share(seconds, found)}, and the slowest is {ops[0]['name']}."
        yield seconds, "transposes", f"{words} Keep one layout, NHWC or NCHW, from the input to the last convolution."


def _copies(found: Row, copies: list[Row], fed: dict[str, float]) -> Advice:
    fed_copies = [each for each in copies if re.search("_(arg|recv)_", each["name"])]
    seconds, fed_seconds = (sum(each["seconds"] for each in some) for some in (copies, fed_copies))
    if sum(fed.values()) >= FED_BYTES or _is_notable(fed_seconds, found):
        figures = (
            [f"passes {size(sum(fed.values()))} a step, most of it to {max(fed, key=fed.__getitem__)}"]
            if any(fed.values())
            else []
        )
        figures += [f"costs {_share(fed_seconds, found)} in copies to the GPU"] if fed_seconds else []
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
    gpus = [each for each in found["devices"] if re.search("[GT]PU", each["device"])]
    among = gpus if len(gpus) > 1 and gpus[0]["busy_seconds"] else found["devices"] if gpus else []
    total = sum(each["busy_seconds"] for each in among)
    if len(among) > 1 and total and (first := among[0])["busy_seconds"] >= ALL_THE_WORK_RATIO * total:  # noqa: SIM102
        if among is gpus or (first not in gpus and first["busy_seconds"] >= found["step_seconds"] / 2):
            idle = ", ".join(each["device"] for each in gpus if each is not first)
            words = f"{first['device']} does {first['busy_seconds'] / total:.0%} of the work, and {idle} almost none."
            remedy = "Spread the batch over the GPUs" if among is gpus else "Check which ops have no GPU kernel"
            yield first["busy_seconds"] / 2, "one_device", f"{words} {remedy}, or free what is not used."
