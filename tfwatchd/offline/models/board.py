"""Writes a graph and its traces for TensorBoard's Graphs tab."""

import os
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfwatchd.offline.models.model import failing

MAX_CONSTANT_BYTES = 1024


def write(logdir: str, graphs: Sequence[Any], traces: Sequence[Any]) -> None:
    drawn = tf.compat.v1.GraphDef()
    for graph in graphs:
        drawn.MergeFrom(graph)
    for node in drawn.node:
        # The browser would have to load the weights, and shows none of them.
        if node.op == "Const" and (tensor := node.attr["value"].tensor).ByteSize() > MAX_CONSTANT_BYTES:
            tensor.CopyFrom(type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape))
    with (
        failing(f"cannot write to {logdir}", "pass another --logdir"),
        tf.Graph().as_default(),  # the writer refuses eager mode
        tf.compat.v1.summary.FileWriter(os.path.abspath(logdir), drawn) as writer,
    ):
        for number, trace in enumerate(traces, 1):
            writer.add_run_metadata(trace, f"inference_{number}")
