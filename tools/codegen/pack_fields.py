#!/usr/bin/env python3
"""Copies the C that protoc-c has made, with its tables of fields in a form that takes less room.

  pack_fields.py IN OUT

protos/packed_fields.h describes that form.
"""
import pathlib
import re
import sys

TABLE = re.compile(r"static const ProtobufCFieldDescriptor (\w+)\[(\d+)\] =\n\{(.*?)\n\};", re.S)
MEMBER = re.compile(r"(?:[^,(]|\(.*?\))+")


def pack(text: str) -> str:
    tables, fields, pointers = [], [], []
    for table, count, body in TABLE.findall(text):
        tables.append(f"{{ {table}, {count} }}")
        for field in re.findall(r"\{(.*?)\}", re.sub(r"/\*.*?\*/", "", body), re.S):
            members = [member.strip() for member in MEMBER.findall(field)]
            _, *numbers, descriptor, default, flags = members[:9]
            # protobuf-c takes an enum for an int32, so the table of its values is never read.
            if "PROTOBUF_C_TYPE_ENUM" in numbers:
                descriptor = "NULL"
            given = [pointer != "NULL" for pointer in (descriptor, default)]
            pointers += [pointer for pointer in (descriptor, default) if pointer != "NULL"]
            fields.append(f"{{ {', '.join([*numbers, flags, *(str(int(g)) for g in given)])} }}")
    if not tables:
        sys.exit("protoc-c has written no table of fields in the form that is known here")
    lines = [
        TABLE.sub(r"static ProtobufCFieldDescriptor \1[\2];", text),
        '#include "packed_fields.h"',
        "__attribute__((constructor)) static void fill_tables(void)",
        "{",
        f"\tstatic const struct field_table tables[] = {{ {', '.join(tables)}, {{ 0 }} }};",
        f"\tstatic const struct packed_field fields[] = {{ {', '.join(fields)} }};",
        f"\tstatic const void *const pointers[] = {{ {', '.join([*pointers, 'NULL'])} }};",
        "\tunpack_fields(tables, fields, pointers);",
        "}",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    pathlib.Path(sys.argv[2]).write_text(pack(pathlib.Path(sys.argv[1]).read_text()))
