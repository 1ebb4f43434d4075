"""Loads one model, warms it up, and times and traces it."""

import pickle
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfwatchd.offline.models import board, differences, files, graphs, keras_files, lite, samples, sessions
from tfwatchd.offline.models.model import Arrays, Model, Port, Wanted, failing, listed
from tfwatchd.offline.models.parent import Answer, Task
from tfwatchd.offline.models.request import Measured, shapes, short

MAX_COMPARED_BYTES = 128 << 20


def _rounds(least: int, most: int, seconds: float) -> Iterator[int]:
    """At least so many, and at most so many or for so many seconds."""
    deadline = time.monotonic() + seconds
    for number in range(most):
        if number >= least and time.monotonic() > deadline:
            return
        yield number


def _load(located: files.Located, wanted: Wanted, scratch: str) -> Model:
    if located.kind == "keras":
        return keras_files.load(located.file, wanted, scratch)
    if located.kind == "tflite":
        return lite.load(located.file, wanted)
    readers = {"frozen_graph": graphs.frozen_graph, "checkpoint": graphs.checkpoint, "saved_model": graphs.saved_model}
    return sessions.start(readers[located.kind](located.file), wanted)


def perform(task: Task) -> Answer:
    request = task.request
    located = files.checked(task.path)
    handover = Path(task.scratch, "samples")
    wanted = Wanted(task.path, shapes(request), list(map(short, request.outputs)), task.role == "follower")
    model = _load(located, wanted, task.scratch)
    given: list[Arrays] = [{}]
    expected: list[Arrays] = []
    if wanted.follows:
        given, expected = pickle.loads(handover.read_bytes())
    shared = _shared(model, given[0])
    own = {port.name: samples.shape_of(port, model, wanted) for port in model.inputs if port.name not in shared}

    def sample(number: int) -> Arrays:
        return samples.make(model, own, number) | {name: given[number][other] for name, other in shared.items()}

    def result(values: Arrays) -> Arrays:
        raw = model.run(samples.encoded(model, values))
        return {port.name: samples.real(port, raw[port.name]) for port in model.outputs}

    remedy = "pass --input NAME=SHAPE with another shape or a later tensor, or --output with an earlier one"
    with failing(f"cannot run {task.path} on generated inputs", remedy):
        values = sample(0)
        first = result(values)
        seconds, traces = _time(model, samples.encoded(model, values), request.runs)
        inputs = [values]
        results = [first]
        if task.role == "leader":
            sample_bytes = sum(array.nbytes for array in (*values.values(), *first.values()))
            count = max(3, min(100, MAX_COMPARED_BYTES // max(1, sample_bytes)))
            for number in _rounds(least=3, most=count - 1, seconds=2):
                inputs.append(sample(number + 1))
                results.append(result(inputs[-1]))
        results += [result(sample(number)) for number in range(1, len(expected))]
    if task.role == "leader":
        data = [port.name for port in model.inputs if not samples.is_switch(port)]
        with failing(f"cannot write {handover}", "free some space, or set TMPDIR"):
            handover.write_bytes(pickle.dumps(([{name: arrays[name] for name in data} for arrays in inputs], results)))
    step_stats = [type(trace)(step_stats=trace.step_stats).SerializeToString() for trace in traces]
    if request.logdir:
        board.write(request.logdir, traces[0].partition_graphs if model.graph is None else [model.graph], step_stats)
    document = {
        "path": task.path,
        "kind": located.kind,
        "bytes": files.bytes_on_disk(located),
        "parameters": int(model.parameters),
        "inputs": [_described(port, values) for port in model.inputs],
        "outputs": [_described(port, first) for port in model.outputs],
        "runs": len(seconds),
        "latency_seconds": {
            name: float(np.percentile(seconds, rank))
            for name, rank in (("min", 0), ("p50", 50), ("p90", 90), ("p99", 99), ("max", 100))
        },
        "op_counts": dict(model.op_counts),
        "training_nodes": dict(model.training_nodes),
        "notes": [*model.notes, *_notes(model, wanted, values, results)],
    }
    measured = Measured(document, step_stats)
    if not wanted.follows:
        return measured, []
    apart = [port.name for port in model.inputs if port.name in own and not samples.is_switch(port)]
    apart += [name for name in given[0] if name not in shared.values() and name not in apart]
    problem = f"The models' inputs do not match in shape or type ({listed(apart)}); --input may fix that."
    return measured, differences.of(expected, results, problem if apart else "")


def _shared(model: Model, given: Arrays) -> dict[str, str]:
    """For each input, the leader's that it is fed."""
    ports = {port.name: port for port in model.inputs if not samples.is_switch(port)}

    def suits(name: str, other: str) -> bool:
        port = ports[name]
        value = given[other]
        return samples.fits(port.shape, value.shape) and (port.dtype == "string") == differences.is_text(value)

    return dict(pair for pair in differences.pair(list(ports), list(given), suits).items() if suits(*pair))


def _time(model: Model, values: Arrays, runs: int | None) -> tuple[list[float], list[Any]]:
    for _ in _rounds(least=2, most=10, seconds=1):
        model.run(values)
    seconds = []
    rounds = range(runs) if runs else _rounds(least=10, most=1000, seconds=3)
    for _ in rounds:
        started = time.perf_counter()
        model.run(values)
        seconds.append(time.perf_counter() - started)
    # The first traced run pays for starting the tracer.
    traces = [model.trace(values) for _ in _rounds(least=3, most=6, seconds=2)][1:]
    return seconds, [trace for trace in traces if trace is not None]


def _described(port: Port, values: Arrays) -> dict[str, Any]:
    return {"name": port.name, "shape": list(values[port.name].shape), "dtype": port.dtype}


def _notes(model: Model, wanted: Wanted, values: Arrays, results: list[Arrays]) -> Iterator[str]:
    if not model.inputs:
        yield "The graph has no inputs, so TensorFlow may have worked out the result beforehand; name one with --input."
    if lacking := [name for name in wanted.outputs if name not in results[0]]:
        yield f"This model has no {listed(lacking)}, so --output did not apply to it."
    encoded = samples.encoded(model, values)
    for port in model.inputs:
        if samples.is_switch(port):
            yield f"{port.name} was set to {encoded[port.name]}, as for inference."
        elif port.dtype == "string":
            yield f"{port.name} was given generated text, an empty Example or a JPEG; real data may take longer."
        elif port.scale and np.abs(samples.real(port, encoded[port.name]) - values[port.name]).max() > port.scale:
            yield f"The values for {port.name} exceed its quantized range, which adds to the differences."
    for port in model.outputs:
        if "float" in port.dtype and any(np.isnan(differences.numbers(result[port.name])).any() for result in results):
            yield f"The output {port.name} holds NaN on generated inputs."
        elif len(results) > 1 and all(np.array_equal(result[port.name], results[0][port.name]) for result in results):
            yield f"The output {port.name} is the same for every generated input, so agreement on it says little."
