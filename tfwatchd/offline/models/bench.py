"""Loads each model, warms it up, and times and traces it."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any

import numpy as np

from tfwatchd.core.text import listed
from tfwatchd.offline.models import board, differences, files, graphs, keras_files, lite, samples
from tfwatchd.offline.models.model import EXPORT_AGAIN, Arrays, Model, Port, failing
from tfwatchd.offline.models.request import Answer, Measured, Request

MAX_COMPARED_BYTES = 128 << 20
_LOADERS = {
    "frozen_graph": graphs.frozen_graph,
    "checkpoint": graphs.checkpoint,
    "saved_model": graphs.saved_model,
    "keras": keras_files.load,
    "tflite": lite.load,
}
_REMEDY = "pass --input NAME=SHAPE with another shape or a later tensor, or --output with an earlier one"


def _rounds(least: int, most: int, seconds: float) -> Iterator[int]:
    """At least so many, and at most so many or for so many seconds."""
    deadline = time.monotonic() + seconds
    for number in range(max(least, most)):
        if number >= least and time.monotonic() > deadline:
            return
        yield number


class _Bench:
    """One model, and its results on numbered samples."""

    def __init__(self, request: Request, given: Arrays) -> None:
        """`given` is the leader's first sample, if this model follows one."""
        self._request = request
        with failing(f"cannot load {request.path}", EXPORT_AGAIN):
            self._model = model = _LOADERS[request.located.kind](request.located.file, request)
        self._shared = _shared(model, given)
        self._shapes = {
            port: samples.shape_of(port, model, request) for port in model.inputs if port.name not in self._shared
        }
        self.unmatched = (model.data_inputs.keys() - self._shared.keys()) | (given.keys() - self._shared.values())
        self.results: list[Arrays] = []
        self.sample = self.run(given)

    def _failing(self) -> AbstractContextManager[None]:
        return failing(f"cannot run {self._request.path} on generated inputs", _REMEDY)

    def run(self, given: Arrays) -> Arrays:
        """Adds the next result, and returns the data that it came from."""
        model = self._model
        with self._failing():
            self._values = samples.make(model, self._shapes, seed=len(self.results))
            self._values |= {name: given[other] for name, other in self._shared.items()}
            raw = model.run(samples.encoded(model, self._values))
            self.results.append({port.name: samples.real(port, raw[port.name]) for port in model.outputs})
        return {name: self._values[name] for name in model.data_inputs}

    def measured(self) -> Measured:
        model = self._model
        request = self._request
        with self._failing():
            seconds, traces = _time(model, samples.encoded(model, self._values), request.runs)
        step_stats = [type(trace)(step_stats=trace.step_stats) for trace in traces]
        if request.logdir:
            board.write(
                request.logdir, traces[0].partition_graphs if model.graph is None else [model.graph], step_stats
            )
        percentiles = np.percentile(seconds, [0, 50, 90, 99, 100]).tolist()
        document = {
            "path": request.path,
            "kind": request.located.kind,
            "bytes": files.bytes_on_disk(request.located),
            "parameters": int(model.parameters),
            "inputs": [_described(port, self._values) for port in model.inputs],
            "outputs": [_described(port, self.results[0]) for port in model.outputs],
            "runs": len(seconds),
            "latency_seconds": dict(zip(("min", "p50", "p90", "p99", "max"), percentiles, strict=True)),
            "op_counts": model.op_counts,
            "training_nodes": model.training_nodes,
            "notes": [*model.notes, *_notes(model, request, self._values, self.results)],
        }
        return Measured(document, [stats.SerializeToString() for stats in step_stats])


def perform(asked: list[Request]) -> Answer:
    if len(asked) == 1:
        return Answer([_Bench(asked[0], {}).measured()], [])
    leading, following = sorted(asked, key=attrgetter("follows"))
    leader = _Bench(leading, {})
    follower = _Bench(following, leader.sample)
    result_bytes = sum(array.nbytes for array in leader.results[0].values())
    for _ in _rounds(least=2, most=min(99, MAX_COMPARED_BYTES // max(1, result_bytes)), seconds=4):
        follower.run(leader.run({}))
    problem = ""
    if follower.unmatched:
        names = listed(sorted(follower.unmatched))
        problem = f"The models' inputs do not match in shape or type ({names}); --input may fix that."
    first, second = (follower, leader) if asked[0].follows else (leader, follower)
    return Answer([first.measured(), second.measured()], differences.of(first.results, second.results, problem))


def _shared(model: Model, given: Arrays) -> dict[str, str]:
    """For each input, the leader's that it is fed."""
    ports = model.data_inputs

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
    return seconds, list(filter(None, traces))


def _described(port: Port, values: Arrays) -> dict[str, Any]:
    return {"name": port.name, "shape": list(values[port.name].shape), "dtype": port.dtype}


def _notes(model: Model, request: Request, values: Arrays, results: list[Arrays]) -> Iterator[str]:
    if not model.inputs:
        yield "The graph has no inputs, so TensorFlow may have worked out the result beforehand; name one with --input."
    if lacking := [name for name in request.outputs if name not in results[0]]:
        yield f"This model has no {listed(lacking)}, so --output did not apply to it."
    encoded = samples.encoded(model, values)
    for port in model.inputs:
        if port.is_switch:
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
