"""Protobuf classes for the few fields that we read of TensorFlow's messages.

Each set is built in a pool of its own: no generated code to match a protobuf version, and no clash with TensorFlow's.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_FIXED_BYTES = {1: 8, 5: 4}


def build(**messages: Mapping[int, str]) -> Any:
    """The class of the first message. A field reads "name type", and "*" repeats it.

    Declare text as bytes: one bad string would fail the whole message.
    """
    file = descriptor_pb2.FileDescriptorProto(name="tfwatchd.proto", syntax="proto2")
    for message_name, declared in messages.items():
        message = file.message_type.add(name=message_name)
        for number, words in declared.items():
            name, kind = words.replace("*", "").split()
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if "*" in words else field.LABEL_OPTIONAL
            if kind in messages:
                field.type = field.TYPE_MESSAGE
                field.type_name = f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(messages))))


def varint(data: Any, at: int) -> tuple[int, int]:
    """Its value and its end. Raises DecodeError."""
    value = 0
    for count, byte in enumerate(data[at : at + 10], 1):
        value |= (byte & 127) << 7 * count - 7
        if byte < 128:
            return value, at + count
    raise DecodeError


def fields(data: Any, message: tuple[int, int], number: int) -> Iterator[tuple[int, int]]:
    """Where each value of one field starts and ends: for a message too large to parse at once."""
    at, stop = message
    while at < stop:
        key, at = (data[at], at + 1) if data[at] < 128 else varint(data, at)
        if key & 7 == 2:
            length, at = (data[at], at + 1) if at < stop and data[at] < 128 else varint(data, at)
            end = at + length
        elif key & 7 == 0:
            end = varint(data, at)[1]
        else:
            end = at + _FIXED_BYTES.get(key & 7, stop)
        if end > stop or key < 8:
            raise DecodeError
        if key >> 3 == number:
            yield at, end
        at = end


def text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
