"""Protobuf's wire format, by the schema in protos/. It shares no code with the product."""
import struct
from typing import Any, Iterator, Union

from codegen import protofile

from . import ROOT

Message = dict[str, Any]
Fields = dict[int, protofile.Field]

SCHEMA = protofile.read(*sorted(ROOT.glob("protos/*.proto")), ROOT / "protos/config_fields.tsv")
MESSAGES: dict[str, Fields] = {
    name: {field.number: field for field in fields} for name, fields in SCHEMA.messages.items()
}


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7


def varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def fields_of(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with its integer or its bytes."""
    at = 0
    while at < len(data):
        tag, at = read_varint(data, at)
        if tag & 7 == 0:
            value, at = read_varint(data, at)
            yield tag >> 3, value
            continue
        size, at = read_varint(data, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
        if at + size > len(data):
            raise ValueError(f"field {tag >> 3} runs past the end of its message")
        yield tag >> 3, data[at : at + size]
        at += size


def _scalar(kind: str, value: Union[int, bytes]) -> Any:
    """Like Perfetto's importer, this does not cut a value to its declared width."""
    if isinstance(value, int):
        return value - (1 << 64) if kind.startswith("int") and value >> 63 else value
    if kind == "double":
        return struct.unpack("<d", value)[0]
    return value.decode("utf-8", "backslashreplace") if kind == "string" else value


def _unpack(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        value, at = read_varint(data, at)
        yield value


def decode(data: bytes, fields: Union[str, Fields]) -> Message:
    """Fields that the schema lacks are kept under "#NUMBER"."""
    known = MESSAGES[fields] if isinstance(fields, str) else fields
    message: Message = {}
    for number, value in fields_of(data):
        field = known.get(number)
        if field is None:
            message[f"#{number}"] = value
            continue
        if field.type in MESSAGES:
            values = [decode(value, field.type)]
        elif field.repeated and isinstance(value, bytes) and field.type not in ("string", "bytes"):
            values = [_scalar(field.type, item) for item in _unpack(value)]
        else:
            values = [_scalar(field.type, value)]
        if field.repeated:
            message.setdefault(field.name, []).extend(values)
        else:
            message[field.name] = values[0]
    return message


def encode(message: Message, name: str) -> bytes:
    by_name = {field.name: field for field in MESSAGES[name].values()}
    out = b""
    for key, values in message.items():
        if key.startswith("#"):  # a field that the schema lacks
            field = protofile.Field(key, int(key[1:]), "bytes", False)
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
    return out
