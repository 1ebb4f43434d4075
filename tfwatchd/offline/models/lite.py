"""Runs a .tflite file. Its interpreter gives no time for each op."""

import importlib.util
import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchd.offline.models.model import Arrays, Model, Port
from tfwatchd.offline.models.request import Request, short

_FLOAT_TYPES = {0, 1, 10, 18}  # the schema's FLOAT32, FLOAT16, FLOAT64 and BFLOAT16
_TABLE_INPUTS = {"GATHER": 0, "EMBEDDING_LOOKUP": 1}  # which of the op's inputs is the embedding


def load(file: str, request: Request) -> Model:
    # TensorFlow's own interpreter is deprecated, so LiteRT's comes first.
    package = "ai_edge_litert" if importlib.util.find_spec("ai_edge_litert") else "tensorflow.lite.python"
    schema = importlib.import_module(f"{package}.schema_py_generated")
    content = Path(file).read_bytes()
    interpreter = importlib.import_module(f"{package}.interpreter").Interpreter(model_content=content)
    inputs, outputs = _details(interpreter)
    flat = schema.ModelT.InitFromPackedBuf(content, 0)
    request.known("input", inputs.__contains__, inputs)
    outputs = {name: outputs[name] for name in request.known("output", outputs.__contains__, outputs)} or outputs

    @cache  # every sample has the same shapes
    def allocate(**shapes: tuple[int, ...]) -> None:
        for name, shape in shapes.items():
            interpreter.resize_tensor_input(inputs[name]["index"], shape)
        interpreter.allocate_tensors()

    def run(values: Arrays) -> Arrays:
        allocate(**{name: value.shape for name, value in values.items()})
        for name, value in values.items():
            interpreter.set_tensor(inputs[name]["index"], value)
        interpreter.invoke()
        return {name: interpreter.get_tensor(details["index"]) for name, details in outputs.items()}

    op_counts: Counter[str] = Counter()
    tables = []
    drawn = tf.compat.v1.GraphDef()
    makers: dict[Any, str] = {}
    for index, (kind, used, made) in enumerate(_ops(flat, schema)):  # in the order in which they run
        op_counts[kind] += 1
        if kind in _TABLE_INPUTS:
            tables.append(used[_TABLE_INPUTS[kind]])
        node = drawn.node.add(name=f"{kind}_{index}", op=kind, input=filter(None, map(makers.get, used)))
        makers |= dict.fromkeys(made, node.name)
    return Model(
        inputs=[_port(name, details) for name, details in inputs.items()],
        outputs=[_port(name, details) for name, details in outputs.items()],
        run=run,
        trace=lambda _: None,
        graph=drawn,
        parameters=sum(math.prod(map(int, weight.shape)) for weight in _weights(flat)),
        op_counts=op_counts,
        training_nodes={},
        index_limit=min((int(table.shape[0]) for table in tables if np.size(table.shape) == 2), default=2),
        notes=["TensorFlow Lite ran on one thread, and gives no time for each op."],
    )


def _details(interpreter: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A signature has the names of the model that was converted; the tensors' own are made up."""
    names = {}
    for key in list(interpreter.get_signature_list())[:1]:
        runner = interpreter.get_signature_runner(key)
        for name, details in (*runner.get_input_details().items(), *runner.get_output_details().items()):
            names[details["name"]] = name

    def by_name(tensors: list[Any]) -> dict[str, Any]:
        return {names.get(details["name"], short(details["name"])): details for details in tensors}

    return by_name(interpreter.get_input_details()), by_name(interpreter.get_output_details())


def _port(name: str, details: Any) -> Port:
    shape = tuple(None if size < 0 else int(size) for size in details["shape_signature"])
    dtype = details["dtype"]
    return Port(name, shape, "string" if dtype is np.bytes_ else np.dtype(dtype).name, *details["quantization"])


def _ops(flat: Any, schema: Any) -> Iterator[tuple[str, list[Any], list[Any]]]:
    builtin = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    for part in flat.subgraphs:
        for op in part.operators or ():
            code = flat.operatorCodes[op.opcodeIndex]
            kind = builtin.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")
            if code.customCode:
                kind = code.customCode.decode(errors="replace")
            yield kind, _tensors(part, op.inputs), _tensors(part, op.outputs)


def _tensors(subgraph: Any, indices: Any) -> list[Any]:
    return [] if indices is None else [subgraph.tensors[index] for index in indices if index >= 0]


def _weights(flat: Any) -> Iterator[Any]:
    for part in flat.subgraphs:
        for tensor in part.tensors or ():
            buffer = flat.buffers[tensor.buffer]
            stored = (buffer.data is not None and len(buffer.data)) or buffer.size
            real = tensor.type in _FLOAT_TYPES or (tensor.quantization and tensor.quantization.scale is not None)
            if stored and real and tensor.shape is not None and len(tensor.shape):
                yield tensor
