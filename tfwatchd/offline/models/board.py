"""Writes a graph and its traces for TensorBoard's Graphs tab."""

import os
import socket
import time
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfwatchd.offline.models.model import failing

MAX_CONSTANT_BYTES = 1024


def write(logdir: str, graphs: Sequence[Any], traces: Sequence[bytes]) -> None:
    drawn = tf.compat.v1.GraphDef()
    for graph in graphs:
        drawn.MergeFrom(graph)
    for node in drawn.node:
        # The browser would have to load the weights, and shows none of them.
        if node.op == "Const" and (tensor := node.attr["value"].tensor).ByteSize() > MAX_CONSTANT_BYTES:
            tensor.CopyFrom(type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape))
    contents: list[dict[str, Any]] = [{"file_version": "brain.Event:2"}, {"graph_def": drawn.SerializeToString()}]
    for number, trace in enumerate(traces, 1):
        contents.append({"tagged_run_metadata": {"tag": f"inference_{number}", "run_metadata": trace}})
    now = time.time()
    name = f"events.out.tfevents.{now:.0f}.{socket.gethostname()}.{os.getpid()}"
    with failing(f"cannot write to {logdir}", "pass another --logdir"):
        os.makedirs(logdir, exist_ok=True)
        with tf.io.TFRecordWriter(os.path.join(os.path.abspath(logdir), name)) as writer:
            for content in contents:
                writer.write(tf.compat.v1.Event(wall_time=now, **content).SerializeToString())
