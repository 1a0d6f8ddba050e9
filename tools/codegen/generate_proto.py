#!/usr/bin/env python3
"""Makes the one .proto file that is installed for the programs that read our traces.

  generate_proto.py OUT DESCRIPTORS CONFIG_TABLE EVENT_TABLE PROTO...

The PROTO files are joined, with their comments. The known kernel events and the whole of
TraceConfig are added from the tables.
"""
import pathlib
import re
import sys
from typing import Iterator

from codegen.schema import Field, Schema, add_table, known_events, read_descriptors

HEADER = """\
// The traces of traceferry: a file is one Trace. traceferry-consuming(7) says how to read them.
// Numbers below 9000 are those of Perfetto's schema, by The Android Open Source Project.
syntax = "proto2";
package traceferry;
"""
# The types of ftrace_events.tsv that are not protobuf's.
EVENT_TYPES = {"repeated": "uint64"}
# Perfetto names the events of these groups GROUP_EVENT.
PREFIXED_GROUPS = {"dpu", "g2d", "hypervisor", "kgsl", "lwis", "mali", "samsung", "sde"}
# What protos/ declares without its inner structure, because our code only passes it on.
REFINEMENTS = {
    "bytes trace_config": "TraceConfig trace_config",
    "bytes event_descriptor": "DescriptorProto event_descriptor",
    "MeminfoValue {\n    optional int32": "MeminfoValue {\n    optional MeminfoCounters",
    "VmstatValue {\n    optional int32": "VmstatValue {\n    optional VmstatCounters",
}


def declare_field(field: Field) -> str:
    label = "repeated" if field.repeated else "optional"
    return f"  {label} {field.type} {field.name} = {field.number};"


def declare_type(schema: Schema, name: str, wanted: set[str]) -> Iterator[str]:
    short = name.rpartition(".")[2]
    if name in schema.enums:
        values = schema.enums[name]
        yield f"enum {short} {{"
        if len(set(values.values())) < len(values):
            yield "  option allow_alias = true;"
        yield from (f"  {key} = {number};" for key, number in values.items())
    else:
        yield f"message {short} {{"
        for inner in sorted(other for other in wanted if other.rpartition(".")[0] == name):
            yield from (f"  {line}" for line in declare_type(schema, inner, wanted))
        yield from map(declare_field, schema.messages.get(name, []))
    yield "}"


def reachable(schema: Schema, name: str, found: set[str]) -> set[str]:
    """The type, those that its fields hold, and the messages around any of them."""
    if name not in found and (name in schema.messages or name in schema.enums):
        parts = name.split(".")
        found.add(name)
        for size in range(1, len(parts)):
            outer = ".".join(parts[:size])
            schema.messages.setdefault(outer, [])
            reachable(schema, outer, found)
        for field in schema.messages.get(name, []):
            reachable(schema, field.type, found)
    return found


def add_events(schema: Schema, table: pathlib.Path) -> list[Field]:
    """Adds a message for each known event, and returns their fields in FtraceEvent."""
    members = {}
    for (group, event), (number, fields) in known_events(table).items():
        name = f"{group}_{event}" if group in PREFIXED_GROUPS else event
        name = "zero" if name == "0" else name
        message = "".join(word.capitalize() for word in name.split("_")) + "FtraceEvent"
        schema.messages[message] = [
            Field(f.name, f.number, EVENT_TYPES.get(f.type, f.type), f.repeated) for f in fields
        ]
        members[number] = Field(name, number, message, False)
    return [members[number] for number in sorted(members)]


def body_of(path: pathlib.Path) -> str:
    text = path.read_text().partition("package pb;\n")[2]
    return re.sub(r"^(import|option) .*\n", "", text, flags=re.M).strip()


def replace_once(text: str, old: str, new: str) -> str:
    if text.count(old) != 1:
        sys.exit(f"protos/ must have {old!r} once")
    return text.replace(old, new)


def main(arguments: list[str]) -> None:
    if len(arguments) < 5:
        sys.exit(__doc__)
    out, descriptors, config_table, event_table, *protos = map(pathlib.Path, arguments)
    schema = read_descriptors(descriptors)
    add_table(schema, config_table)
    members = add_events(schema, event_table)

    text = "\n\n".join(map(body_of, protos))
    for old, new in REFINEMENTS.items():
        text = replace_once(text, old, new)
    last = "  optional KprobeEvent kprobe_event = 542;\n"
    text = replace_once(text, last, last + "".join(f"{declare_field(m)}\n" for m in members))

    wanted: set[str] = set()
    for name in ["TraceConfig", *(member.type for member in members)]:
        reachable(schema, name, wanted)
    types = [declare_type(schema, name, wanted) for name in sorted(wanted) if "." not in name]
    out.write_text("\n".join([HEADER, text, *("\n" + "\n".join(lines) for lines in types), ""]))


if __name__ == "__main__":
    main(sys.argv[1:])
