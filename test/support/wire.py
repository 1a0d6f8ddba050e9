"""Messages as dicts, by the schema in protos/.

The protobuf library decodes. Encoding is done here, since tests also send what the schema forbids.
"""
import functools
import struct
from typing import Any, Iterator, Union

from google.protobuf import descriptor_pb2, descriptor_pool, empty_pb2, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet

from .schema import PROTOS, Field, compile_protos, config_table

Message = dict[str, Any]
Fields = dict[int, Field]
_FieldProto = descriptor_pb2.FieldDescriptorProto


def _load_messages() -> dict[str, Fields]:
    """A row of the config table replaces the field of that number in a .proto file."""
    messages: dict[str, Fields] = {}
    for schema in compile_protos(path.name for path in PROTOS.glob("*.proto")), config_table():
        for name, fields in schema.messages.items():
            messages.setdefault(name, {}).update({field.number: field for field in fields})
    return messages


MESSAGES = _load_messages()


def _library_type(kind: str) -> Any:
    """Like Perfetto's importer, we do not cut an integer to its declared width, keep an enum's
    unknown values, and take any bytes as a string. A nested message is decoded in a later step."""
    if kind in MESSAGES or kind in ("string", "bytes"):
        return _FieldProto.TYPE_BYTES
    if kind in ("double", "float", "fixed32", "fixed64", "sint64"):
        return _FieldProto.Type.Value(f"TYPE_{kind.upper()}")
    return _FieldProto.TYPE_INT64 if kind.startswith("int") else _FieldProto.TYPE_UINT64


@functools.cache
def _message_class(fields: tuple[Field, ...]) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="message.proto")
    message = file.message_type.add(name="Message")
    for field in fields:
        message.field.add(
            name=f"field{field.number}",
            number=field.number,
            type=_library_type(field.type),
            label=_FieldProto.LABEL_REPEATED if field.repeated else _FieldProto.LABEL_OPTIONAL,
        )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.MessageFactory(pool).GetPrototype(pool.FindMessageTypeByName("Message"))


@functools.cache
def _named_class(name: str) -> Any:
    return _message_class(tuple(MESSAGES[name].values()))


def _value(kind: str, value: Any) -> Any:
    if kind in MESSAGES:
        return decode(value, kind)
    return value.decode("utf-8", "backslashreplace") if kind == "string" else value


def decode(data: bytes, fields: Union[str, Fields]) -> Message:
    """Fields that the schema lacks, or that have another wire type, are kept under "#NUMBER"."""
    if isinstance(fields, str):
        known, parsed = MESSAGES[fields], _named_class(fields).FromString(data)
    else:
        known, parsed = fields, _message_class(tuple(fields.values())).FromString(data)
    message: Message = {}
    for descriptor, value in parsed.ListFields():
        field = known[descriptor.number]
        if field.repeated:
            message[field.name] = [_value(field.type, item) for item in value]
        else:
            message[field.name] = _value(field.type, value)
    for unknown in UnknownFieldSet(parsed):
        message[f"#{unknown.field_number}"] = unknown.data
    return message


def fields_of(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with its integer or its bytes, in the order in which they stand."""
    for field in UnknownFieldSet(empty_pb2.Empty.FromString(data)):
        yield field.field_number, field.data


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The integer at that offset, and the offset after it."""
    end = 1 + next(index for index in range(at, len(data)) if data[index] < 0x80)
    ((_, value),) = fields_of(varint(1 << 3) + data[at:end])
    return value, end


def varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def encode(message: Message, name: str) -> bytes:
    by_name = {field.name: field for field in MESSAGES[name].values()}
    out = bytearray()
    for key, values in message.items():
        if key.startswith("#"):  # a field that the schema lacks
            field = Field(key, int(key[1:]), "bytes")
        else:
            field = by_name[key]
        for value in values if field.repeated else [values]:
            if isinstance(value, int):
                out += varint(field.number << 3) + varint(value)
                continue
            if isinstance(value, float):
                out += varint(field.number << 3 | 1) + struct.pack("<d", value)
                continue
            if isinstance(value, dict):
                value = encode(value, field.type)
            data = value.encode() if isinstance(value, str) else value
            out += varint(field.number << 3 | 2) + varint(len(data)) + data
    return bytes(out)
