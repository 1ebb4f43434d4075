"""Reads frozen graphs, checkpoints and SavedModels, which all come down to a graph and the ops that set it up."""

import glob
import importlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format

from tfwatchd.core.errors import Failed
from tfwatchd.core.text import listed
from tfwatchd.offline.models.model import EXPORT_AGAIN, Model
from tfwatchd.offline.models.nodes import VARIABLES, node_of
from tfwatchd.offline.models.request import Request, short
from tfwatchd.offline.models.sessions import Stored, start

_INIT_SIGNATURE = "__saved_model_init_op"


def _read(file: str, message: Any) -> Any:
    if file.endswith(".pbtxt"):
        return text_format.Parse(Path(file).read_bytes(), message)
    return message.FromString(Path(file).read_bytes())


def _whole(file: str, definition: Any) -> Any:
    # Other protobuf files often parse, as a graph without nodes.
    if not definition.node or not all(node.name and node.op for node in definition.node):
        raise Failed(f"{file} holds no TensorFlow graph; {EXPORT_AGAIN}")
    return definition


def frozen_graph(file: str, request: Request) -> Model:
    definition = _whole(file, _read(file, tf.compat.v1.GraphDef()))
    if any(node.op in VARIABLES for node in definition.node):
        raise Failed(f"{file} is not frozen: its variables have no values; pass the checkpoint or the SavedModel")
    return start(Stored(definition, [node.name for node in definition.node if node.name == "init_all_tables"]), request)


def checkpoint(file: str, request: Request) -> Model:
    meta = _read(file, tf.compat.v1.MetaGraphDef())
    return start(_stored(file, meta, file.removesuffix(".meta")), request)


def saved_model(file: str, request: Request) -> Model:
    metas = _read(file, importlib.import_module("tensorflow.core.protobuf.saved_model_pb2").SavedModel()).meta_graphs
    meta = min(
        metas,
        key=lambda candidate: list(candidate.meta_info_def.tags) != ["serve"],
        default=tf.compat.v1.MetaGraphDef(),
    )
    if meta.HasField("object_graph_def") and not _signatures(meta):
        raise Failed(f"{file} has no signature to call; save it with signatures=, or with model.export()")
    folder = os.path.dirname(file)
    stored = _stored(file, meta, os.path.join(folder, "variables", "variables"))
    packed = meta.collection_def["saved_model_assets"].any_list.value
    assets = meta.asset_file_def or [type(meta.asset_file_def.add()).FromString(asset.value) for asset in packed]
    stored.files |= {asset.tensor_info.name: os.path.join(folder, "assets", asset.filename) for asset in assets}
    stored.needs_savers = True
    return start(stored, request)


def _signatures(meta: Any) -> list[str]:
    names = (name for name in meta.signature_def if not name.startswith("__"))
    return sorted(names, key=lambda name: (name != "serving_default", name))


def _tensor_names(file: str, tensors: Any) -> dict[str, str]:
    if composite := [name for name in tensors if not tensors[name].name]:
        raise Failed(f"cannot run {file}: {listed(composite)} is sparse or ragged; export a signature of dense tensors")
    return {name: short(tensors[name].name) for name in sorted(tensors)}


def _literal(prefix: str) -> str:
    """TensorFlow takes a prefix for a pattern or a URL, so one such as run[2]/model is reached through links."""
    if not re.search(r"[][*?\\]", prefix := os.path.abspath(prefix)):
        return prefix
    link = os.path.join(tempfile.mkdtemp(), "weights")
    for file in glob.glob(glob.escape(prefix) + "*"):
        os.symlink(file, link + file.removeprefix(prefix))
    return link


def _stored(file: str, meta: Any, prefix: str) -> Stored:
    starts = [output.name for output in meta.signature_def[_INIT_SIGNATURE].outputs.values()]
    for key in ("saved_model_main_op", "legacy_init_op", "table_initializer"):
        starts = starts or meta.collection_def[key].node_list.value
    stored = Stored(_whole(file, meta.graph_def), list(map(node_of, starts)))
    if restore := meta.saver_def.restore_op_name:
        stored.setup.insert(0, node_of(restore))
        stored.files[meta.saver_def.filename_tensor_name] = _literal(prefix)
    if not (names := _signatures(meta)):
        return stored
    signature = meta.signature_def[names[0]]
    stored.inputs = _tensor_names(file, signature.inputs)
    stored.outputs = _tensor_names(file, signature.outputs)
    if others := [name for name in names if meta.signature_def[name] != signature and name != "serve"]:
        stored.notes.append(f"Ran the signature {names[0]}, and not {listed(others)}.")
    return stored
