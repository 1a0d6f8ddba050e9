"""The messages and enums of protos/: protoc's descriptors of the .proto files, and the tables.

The descriptors are read here rather than with Python's protobuf package, so that a board's build
system needs no more than protoc and a plain Python.
"""
import collections
import dataclasses
import pathlib
from typing import Any

# Field numbers of google/protobuf/descriptor.proto.
SET_FILES = 1
FILE_MESSAGES, FILE_ENUMS = 4, 5
NAME = 1  # of a message, a field, an enum or an enum's value
MESSAGE_FIELDS, MESSAGE_MESSAGES, MESSAGE_ENUMS = 2, 3, 4
FIELD_NUMBER, FIELD_LABEL, FIELD_TYPE, FIELD_TYPE_NAME = 3, 4, 5, 6
ENUM_VALUES, VALUE_NUMBER = 2, 2
LABEL_REPEATED = 3
SCALAR_TYPES = {
    1: "double",
    2: "float",
    3: "int64",
    4: "uint64",
    5: "int32",
    6: "fixed64",
    7: "fixed32",
    8: "bool",
    9: "string",
    12: "bytes",
    13: "uint32",
}


@dataclasses.dataclass
class Field:
    name: str
    number: int
    type: str  # a scalar type, or the full name of a message or an enum
    repeated: bool


@dataclasses.dataclass
class Schema:
    messages: dict[str, list[Field]] = dataclasses.field(default_factory=dict)
    enums: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)


def _take_varint(data: bytes) -> tuple[int, bytes]:
    size = 1 + next(at for at, byte in enumerate(data) if byte < 0x80)
    return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(data[:size])), data[size:]


def _parse(data: bytes) -> dict[int, list[Any]]:
    """A descriptor's values by field number. It has only integers and delimited fields."""
    values: dict[int, list[Any]] = collections.defaultdict(list)
    while data:
        tag, data = _take_varint(data)
        value, data = _take_varint(data)
        if tag & 7 == 2:
            values[tag >> 3].append(data[:value])
            data = data[value:]
        else:
            values[tag >> 3].append(value)
    return values


def _field(field: dict[int, list[Any]]) -> Field:
    if field[FIELD_TYPE_NAME]:
        kind = field[FIELD_TYPE_NAME][0].decode().removeprefix(".pb.")
    else:
        kind = SCALAR_TYPES[field[FIELD_TYPE][0]]
    repeated = field[FIELD_LABEL] == [LABEL_REPEATED]
    return Field(field[NAME][0].decode(), field[FIELD_NUMBER][0], kind, repeated)


def _add_types(schema: Schema, scope: str, messages: list[bytes], enums: list[bytes]) -> None:
    for message in map(_parse, messages):
        name = scope + message[NAME][0].decode()
        schema.messages[name] = [_field(field) for field in map(_parse, message[MESSAGE_FIELDS])]
        _add_types(schema, f"{name}.", message[MESSAGE_MESSAGES], message[MESSAGE_ENUMS])
    for enum in map(_parse, enums):
        schema.enums[scope + enum[NAME][0].decode()] = {
            value[NAME][0].decode(): value[VALUE_NUMBER][0]
            for value in map(_parse, enum[ENUM_VALUES])
        }


def read_descriptors(path: pathlib.Path) -> Schema:
    """Takes what `protoc --descriptor_set_out` wrote."""
    schema = Schema()
    for file in map(_parse, _parse(path.read_bytes())[SET_FILES]):
        _add_types(schema, "", file[FILE_MESSAGES], file[FILE_ENUMS])
    return schema


def rows(path: pathlib.Path) -> list[list[str]]:
    """The cells of a tab-separated table, without its comments."""
    return [line.split("\t") for line in path.read_text().splitlines() if not line.startswith("#")]


def add_table(schema: Schema, path: pathlib.Path) -> None:
    """Adds the rows of config_fields.tsv. A row replaces a field of the same name."""
    for owner, *cells in rows(path):
        if len(cells) == 2:
            schema.enums.setdefault(owner, {})[cells[0]] = int(cells[1])
            continue
        fields = schema.messages.setdefault(owner, [])
        if cells:
            name, number, kind = cells
            fields[:] = [field for field in fields if field.name != name]
            fields.append(Field(name, int(number), kind.lstrip("*"), kind.startswith("*")))


def known_events(path: pathlib.Path) -> dict[tuple[str, str], tuple[int, list[Field]]]:
    """Maps (group, event) to its number in FtraceEvent and its fields."""
    events = {}
    for group, event, number, *cells in rows(path):
        fields = []
        for entry in " ".join(cells).split():
            name, field_number, kind = entry.replace("=", ":").split(":")
            fields.append(Field(name, int(field_number), kind, kind == "repeated"))
        events[group, event] = int(number), fields
    return events
