"""The fields of TensorFlow's messages that tests write, so that they need no TensorBoard.

They share nothing with the reader's classes, and tests/live/test_real_writers.py holds them against TensorBoard's.
"""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A field is "name type". A type that starts with "*" repeats, and one that starts with "|" is in the message's oneof.
FIELDS = {
    "Event": {
        1: "wall_time double",
        2: "step int64",
        3: "file_version |string",
        4: "graph_def |bytes",
        5: "summary |Summary",
        8: "tagged_run_metadata |TaggedRunMetadata",
    },
    "TaggedRunMetadata": {1: "tag string", 2: "run_metadata bytes"},
    "Summary": {1: "value *Value"},
    "Value": {
        1: "tag string",
        2: "simple_value |float",
        4: "image |Image",
        5: "histo |Histogram",
        8: "tensor |Tensor",
    },
    "Image": {4: "encoded_image_string bytes"},
    "Histogram": {7: "bucket *double"},
    "Tensor": {
        1: "dtype int32",
        2: "tensor_shape Shape",
        4: "tensor_content bytes",
        6: "double_val *double",
        8: "string_val *bytes",
    },
    "Shape": {2: "dim *Dimension"},
    "Dimension": {1: "size int64"},
    "GraphDef": {1: "node *Node"},
    "Node": {1: "name string", 2: "op string", 3: "input *string", 5: "attr *NamedAttribute"},
    "NamedAttribute": {1: "key string", 2: "value Attribute"},
    "Attribute": {1: "list |AttributeList", 3: "i |int64", 8: "tensor |Tensor"},
    "AttributeList": {6: "type *int32", 7: "shape *Shape"},
    "RunMetadata": {1: "step_stats StepStats"},
    "StepStats": {1: "dev_stats *DeviceStats"},
    "DeviceStats": {1: "device string", 2: "node_stats *NodeStats"},
    "NodeStats": {
        1: "node_name string",
        2: "all_start_micros int64",
        5: "all_end_rel_micros int64",
        8: "timeline_label string",
    },
}


def _declare(message, number, words):
    name, marked_type = words.split()
    type_name = marked_type.lstrip("*|")
    field = message.field.add(name=name, number=number)
    field.label = field.LABEL_REPEATED if marked_type.startswith("*") else field.LABEL_OPTIONAL
    if marked_type.startswith("|"):
        if not message.oneof_decl:
            message.oneof_decl.add(name="choice")
        field.oneof_index = 0
    if type_name in FIELDS:
        field.type = field.TYPE_MESSAGE
        field.type_name = f".{type_name}"
    else:
        field.type = getattr(field, f"TYPE_{type_name.upper()}")


def _classes():
    file = descriptor_pb2.FileDescriptorProto(name="tests.proto", syntax="proto3")
    for name, fields in FIELDS.items():
        message = file.message_type.add(name=name)
        for number, words in fields.items():
            _declare(message, number, words)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _classes()
Event = _CLASSES["Event"]
GraphDef = _CLASSES["GraphDef"]
RunMetadata = _CLASSES["RunMetadata"]
