"""Makes up inputs. They are real values, which a quantized model is given in its own scale."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.text import size
from tfwatchd.offline.models.model import Arrays, Model, Port, Shape, spelled
from tfwatchd.offline.models.request import Request

MAX_INPUT_BYTES = 1 << 30
PICTURE_SHAPE = (224, 224, 3)
_ONES = re.compile(r"keep_?prob|keep_rate|mask|(^|[/_])len(gths?|s)?($|_)", re.IGNORECASE)


def fits(declared: Shape, shape: tuple[int, ...]) -> bool:
    if declared is None:
        return True
    return len(declared) == len(shape) and all(
        length in (None, given) for length, given in zip(declared, shape, strict=True)
    )


def shape_of(port: Port, model: Model, request: Request) -> tuple[int, ...]:
    if (shape := request.shapes.get(port.name)) is not None:
        if not fits(port.shape, shape):
            takes = spelled(port.shape or ()) or "a scalar"
            raise BadSettings(f"--input {port.name}={spelled(shape)} does not fit {request.path}, which takes {takes}")
    elif port.is_switch:
        shape = ()
    elif port.shape is None or None in port.shape[1:]:
        form = "SHAPE" if port.shape is None else f"{spelled((port.shape[0] or 1, *port.shape[1:]))} with sizes for ?"
        raise Failed(f"{request.path} leaves the shape of input {port.name!r} open; pass --input {port.name}={form}")
    else:
        given = (request.shapes.get(other.name) for other in model.inputs if other.shape and other.shape[0] is None)
        batch = next((sizes[0] for sizes in given if sizes), 1)
        shape = tuple(batch if length is None else length for length in port.shape)
        if shape != port.shape:
            model.notes.append(f"The batch size of {port.name} is open, and was taken as {batch}.")
    if (count := math.prod(shape) * max(4, tf.as_dtype(port.dtype).size)) > MAX_INPUT_BYTES:
        raise BadSettings(
            f"input {port.name}={spelled(shape)} of {request.path} would take {size(count)}, "
            f"over the limit of {size(MAX_INPUT_BYTES)}; pass a smaller --input"
        )
    return shape


def make(model: Model, shapes: Mapping[Port, tuple[int, ...]], seed: int) -> Arrays:
    random = np.random.default_rng(seed)
    return {port.name: _values(model, port, shape, random) for port, shape in shapes.items()}


def _values(model: Model, port: Port, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    if port.dtype == "string":
        return np.full(shape, np.array(_text(model, random), object), object)
    if port.scale:
        limits = np.iinfo(port.dtype)
        return real(port, random.integers(limits.min, limits.max, shape, np.int32, endpoint=True))
    if port.setting is not None:
        return np.full(shape, port.setting, np.float32)
    if _ONES.search(port.name):
        return np.ones(shape, np.float32)
    if port.is_switch or port.dtype == "bool":
        return np.zeros(shape, np.float32)
    if port.dtype == "uint8" and len(shape) >= 3:
        return random.integers(0, 256, shape, np.uint8)
    if "int" in port.dtype:
        return random.integers(0, max(1, model.index_limit), shape, np.int32)
    # Keras feeds an embedding floats by default, and fractions would all be row 0.
    if len(shape) <= 2 and model.index_limit > 2:
        return random.integers(0, model.index_limit, shape).astype(np.float32)
    return random.random(shape, np.float32)


def _text(model: Model, random: np.random.Generator) -> bytes:
    if any(re.match("Parse.*Example", op) for op in model.op_counts):
        return b""  # an Example without features, which parses if they all have defaults
    if any(re.match("Decode(Jpeg|Png|Image)", op) for op in model.op_counts):
        return bytes(tf.io.encode_jpeg(random.integers(0, 256, PICTURE_SHAPE, np.uint8)).numpy())
    return " ".join(random.choice(["the", "a", "good", "bad", "time", "people", "is", "not"], 8)).encode()


def encoded(model: Model, values: Arrays) -> Arrays:
    return {port.name: _encoded(port, values[port.name]) for port in model.inputs}


def _encoded(port: Port, value: Any) -> Any:
    if port.scale:
        limits = np.iinfo(port.dtype)
        value = np.clip(np.rint(value / port.scale + port.zero_point), limits.min, limits.max)
    return np.asarray(value, tf.as_dtype(port.dtype).as_numpy_dtype)


def real(port: Port, value: Any) -> Any:
    if not port.scale:
        return np.asarray(value)
    return (np.asarray(value, np.float32) - port.zero_point) * np.float32(port.scale)
