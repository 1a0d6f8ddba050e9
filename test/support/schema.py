"""The schema in protos/, as protoc and the protobuf library see it.

It shares no code with the product or its generator.
"""
import dataclasses
import re
import subprocess
from typing import Iterable

from google.protobuf import descriptor_pb2

from . import ROOT

PROTOS = ROOT / "protos"
_FieldProto = descriptor_pb2.FieldDescriptorProto


@dataclasses.dataclass(frozen=True)
class Field:
    name: str
    number: int
    type: str  # a scalar type, or the full name of a message or an enum
    repeated: bool = False


@dataclasses.dataclass
class Schema:
    messages: dict[str, list[Field]] = dataclasses.field(default_factory=dict)
    enums: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)

    def add(
        self,
        scope: str,
        messages: Iterable[descriptor_pb2.DescriptorProto],
        enums: Iterable[descriptor_pb2.EnumDescriptorProto],
    ) -> None:
        for enum in enums:
            self.enums[scope + enum.name] = {value.name: value.number for value in enum.value}
        for message in messages:
            self.messages[scope + message.name] = list(map(_field, message.field))
            self.add(f"{scope}{message.name}.", message.nested_type, message.enum_type)


def _field(field: descriptor_pb2.FieldDescriptorProto) -> Field:
    scalar = _FieldProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    kind = field.type_name.removeprefix(".pb.") or scalar
    return Field(field.name, field.number, kind, field.label == _FieldProto.LABEL_REPEATED)


def compile_protos(names: Iterable[str]) -> Schema:
    """The types that those files of protos/ define."""
    output = subprocess.check_output(["protoc", "-o/dev/stdout", *names], cwd=PROTOS)
    schema = Schema()
    for file in descriptor_pb2.FileDescriptorSet.FromString(output).file:
        schema.add("", file.message_type, file.enum_type)
    return schema


def table(name: str) -> list[list[str]]:
    """The rows of a table in protos/."""
    return [line.split("\t") for line in re.findall(r"(?m)^[^#].*", (PROTOS / name).read_text())]


def config_table() -> Schema:
    schema = Schema()
    for row in table("config_fields.tsv"):
        match row:
            case [message]:
                schema.messages[message] = []
            case [enum, name, number]:
                schema.enums.setdefault(enum, {})[name] = int(number)
            case [message, name, number, kind]:
                field = Field(name, int(number), kind.lstrip("*"), kind.startswith("*"))
                schema.messages.setdefault(message, []).append(field)
    return schema


def known_events() -> dict[tuple[str, str], tuple[int, list[Field]]]:
    """Maps (group, event) to its number in FtraceEvent and its fields."""
    return {
        (group, event): (
            int(number),
            [
                Field(name, int(field_number), kind, kind == "repeated")
                for name, field_number, kind in re.findall(r"(\w+)=(\d+):(\w+)", " ".join(rest))
            ],
        )
        for group, event, number, *rest in table("ftrace_events.tsv")
    }
