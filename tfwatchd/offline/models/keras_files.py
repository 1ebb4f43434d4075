"""Loads a Keras file by way of a temporary SavedModel, so that it is run and traced as it would be served."""

import os
import tempfile
import zipfile
from typing import Any

import tensorflow as tf

from tfwatchd.core.errors import Failed
from tfwatchd.offline.models import graphs
from tfwatchd.offline.models.model import EXPORT_AGAIN, Model, failing
from tfwatchd.offline.models.request import Request


def load(file: str, request: Request) -> Model:
    # Keras would say that the file is not found.
    if file.endswith(".keras") and not zipfile.is_zipfile(file):
        raise Failed(f"{file} is not a complete Keras archive; {EXPORT_AGAIN}")
    with failing(f"cannot load {file}", "save the whole model with Keras 3, or export it as a SavedModel"):
        # An absolute path is never taken for a URL.
        model = tf.keras.models.load_model(os.path.abspath(file), compile=False, safe_mode=True)
    folder = tempfile.mkdtemp()  # in the parent's scratch folder
    with failing(f"cannot trace {file}", "profile the SavedModel from model.export()"):
        names = _export(model, _specs(model, file), folder)
    loaded = graphs.saved_model(os.path.join(folder, "saved_model.pb"), request)
    if not request.outputs:
        # A signature forgets the order, by which another model's tensors may have to be matched.
        loaded.outputs.sort(key=lambda port: names.index(port.name))
    loaded.parameters = model.count_params()
    return loaded


def _specs(model: Any, file: str) -> Any:
    if not (inputs := getattr(model, "inputs", None)):
        raise Failed(f"{file} declares no inputs; call the model once, and profile the SavedModel from model.export()")
    nested = model.input if len(inputs) > 1 or isinstance(getattr(model, "input", None), dict) else inputs[0]
    return tf.nest.map_structure(lambda tensor: tf.TensorSpec(tensor.shape, tensor.dtype, tensor.name), nested)


def _export(model: Any, specs: Any, folder: str) -> list[str]:
    names: list[str] = []

    def serve(*flat: Any) -> dict[str, Any]:
        result = model(tf.nest.pack_sequence_as(specs, flat), training=False)
        tensors = tf.nest.flatten(result)
        names[:] = sorted(result) if isinstance(result, dict) else getattr(model, "output_names", None) or ()
        if len(set(names)) != len(tensors):
            names[:] = [f"output_{index}" for index in range(len(tensors))]
        return dict(zip(names, tensors, strict=True))

    archive = tf.keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", serve, input_signature=tf.nest.flatten(specs))
    archive.write_out(folder)
    return names
