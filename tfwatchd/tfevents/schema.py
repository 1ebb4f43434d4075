"""The few fields of TensorFlow's Event message that we read.

Built at import in a pool of its own: no generated code to match a protobuf version, and no clash with TensorFlow's.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A message is a list of (name, number, type); "*" repeats. Text is bytes: one bad string would fail the whole event.
_MESSAGES = {
    "Event": [
        ("wall_time", 1, "double"),
        ("step", 2, "int64"),
        ("graph_def", 4, "bytes"),
        ("summary", 5, "Summary"),
        ("session_log", 7, "SessionLog"),
    ],
    "SessionLog": [("checkpoint_path", 2, "bytes")],
    "Summary": [("value", 1, "*Value")],
    "Value": [("tag", 1, "bytes"), ("simple_value", 2, "float"), ("tensor", 8, "Tensor"), ("metadata", 9, "Metadata")],
    "Metadata": [("plugin_data", 1, "PluginData"), ("data_class", 4, "int32")],
    "PluginData": [("plugin_name", 1, "bytes")],
    "Tensor": [
        ("dtype", 1, "int32"),
        ("tensor_shape", 2, "Shape"),
        ("tensor_content", 4, "bytes"),
        ("float_val", 5, "*float"),
        ("double_val", 6, "*double"),
        ("int_val", 7, "*int32"),
        ("int64_val", 10, "*int64"),
        ("half_val", 13, "*int32"),
    ],
    "Shape": [("dim", 2, "*bytes")],
}


def _build() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="tfwatchd/event.proto", package="tfwatchd", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, declared in fields:
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if declared.startswith("*") else field.LABEL_OPTIONAL
            kind = declared.removeprefix("*")
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".tfwatchd.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("tfwatchd.Event"))


Event = _build()
