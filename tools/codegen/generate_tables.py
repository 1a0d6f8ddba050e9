#!/usr/bin/env python3
"""Turns the data in protos/ into C at build time.

  numbers  OUT DESCRIPTORS        a constant for every field number and enum value
  schema   OUT DESCRIPTORS TABLE  the tables that drive the text-format parser
  events   OUT TABLE              the kernel events that have a Perfetto message
  counters OUT TABLE              the keys of /proc/meminfo and /proc/vmstat
  syscalls OUT TABLE COMPILER...  the system calls of the compiler's target and of other machines

DESCRIPTORS is a file from `protoc --descriptor_set_out`.

Tables refer to names by offset, not by pointer: they need no relocation, so they stay shared and
only the pages that are used become resident. The largest are deflated, for small boards.
"""
import pathlib
import re
import subprocess
import sys
import zlib
from typing import Callable, Iterable

from codegen.schema import add_table, known_events, read_descriptors, rows


class Names:
    """A pool of NUL-terminated strings, each stored once."""

    def __init__(self) -> None:
        self.offsets: dict[str, int] = {}
        self.size = 0

    def add(self, name: str) -> int:
        if name not in self.offsets:
            self.offsets[name] = self.size
            self.size += len(name) + 1
        return self.offsets[name]

    def define(self, variable: str) -> list[str]:
        return [
            f"static const char {variable}[] =",
            *(f'\t"{name}\\0"' for name in self.offsets),
            "\t;",
        ]


def packed(variable: str, data: bytes) -> list[str]:
    """For packed_table_open. The preprocessor picks the form that the build can read."""
    forms = [", ".join(map(str, form)) for form in (zlib.compress(data, 9), data)]
    return [
        f"static const uint8_t {variable}_bytes[] = {{",
        *("#if TABLES_ARE_DEFLATED", forms[0], "#else", forms[1], "#endif"),
        "};",
        f"static struct packed_table {variable} = {{",
        f"\t.stored = {{ {variable}_bytes, sizeof({variable}_bytes) }}, .size = {len(data)} }};",
    ]


def varints(numbers: Iterable[int]) -> bytes:
    out = bytearray()
    for number in numbers:
        while number > 0x7F:
            out.append(number & 0x7F | 0x80)
            number >>= 7
        out.append(number)
    return bytes(out)


def packed_lists(names: list[str], numbers: list[int]) -> list[str]:
    return packed("names", "".join(f"{name}\0" for name in names).encode()) + packed(
        "numbers", varints(numbers)
    )


def table(declaration: str, entries: Iterable[tuple[object, ...]]) -> list[str]:
    lines = [f"\t{{ {', '.join(map(str, entry))} }}," for entry in entries]
    return [f"static const {declaration}[] = {{", *lines, "};"]


def constant(name: str) -> str:
    name = name.replace("PerfSample", "Sample")  # <linux/perf_event.h> has the names PERF_SAMPLE_*
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\.", "_", name).upper()


def numbers(arguments: list[str]) -> list[str]:
    """Fields are named MESSAGE_FIELD. Enum values take the name of the message around them."""
    schema = read_descriptors(pathlib.Path(arguments[0]))
    lines = ["#pragma once", "enum {"]
    for message, fields in schema.messages.items():
        lines += [
            f"\t{constant(message)}_{field.name.upper()} = {field.number}," for field in fields
        ]
    for enum, values in schema.enums.items():
        owner = constant(enum.rpartition(".")[0])
        lines += [
            f"\t{owner}{'_' * bool(owner)}{name} = {value}," for name, value in values.items()
        ]
    return lines + ["};"]


def schema_tables(arguments: list[str]) -> list[str]:
    """Each type is followed by its members, both among the names and among the numbers."""
    schema = read_descriptors(pathlib.Path(arguments[0]))
    add_table(schema, pathlib.Path(arguments[1]))
    index = {name: at for at, name in enumerate([*schema.messages, *schema.enums])}
    kinds: dict[str, int] = {}
    types: dict[str, list[tuple[str, int, str, bool]]] = {
        message: [(field.name, field.number, field.type, field.repeated) for field in fields]
        for message, fields in schema.messages.items()
    }
    for enum, values in schema.enums.items():
        types[enum] = [(name, value, "bool", False) for name, value in values.items()]
    names, numbers = [], []
    for owner, members in types.items():
        names.append(owner)
        numbers.append(len(members))
        last = 0
        for name, number, held, repeated in members:
            kind = "message" if held in schema.messages else "enum" if held in index else held
            form = 2 * kinds.setdefault(kind, len(kinds)) + repeated
            names.append(name)
            numbers += [(number - last) % 2**32, form, index.get(held, 0)]
            last = number
    return [
        f"enum {{ TYPE_COUNT = {len(types)}, MEMBER_COUNT = {len(names) - len(types)} }};",
        f"static const uint8_t kinds[] = {{ {', '.join(f'SCHEMA_{k.upper()}' for k in kinds)} }};",
        *packed_lists(names, numbers),
    ]


def events(arguments: list[str]) -> list[str]:
    """Each event is followed by its fields, both among the names and among the numbers."""
    known = known_events(pathlib.Path(arguments[0]))
    targets: dict[str, int] = {}
    names, numbers = [], []
    for (group, event), (number, fields) in sorted(known.items()):
        names += [group, event, *(field.name for field in fields)]
        numbers += [number, len(fields)]
        for field in fields:
            numbers += [field.number, targets.setdefault(field.type, len(targets))]
    return [
        f"enum {{ EVENT_COUNT = {len(known)}, FIELD_COUNT = {len(names) - 2 * len(known)} }};",
        f"static const uint8_t targets[] = {{ {', '.join(f'TO_{t.upper()}' for t in targets)} }};",
        *packed_lists(names, numbers),
    ]


def numbered(variable: str, pairs: Iterable[tuple[str, object]]) -> list[str]:
    names = Names()
    entries = [(names.add(name), number) for name, number in sorted(pairs, key=lambda p: p[0])]
    return (
        names.define(f"{variable}_names")
        + table(f"struct name_table_entry {variable}_entries", entries)
        + [
            f"static const struct name_table {variable} = {{ {variable}_names,",
            f"\t{variable}_entries, {len(entries)} }};",
        ]
    )


def counters(arguments: list[str]) -> list[str]:
    keys = rows(pathlib.Path(arguments[0]))
    return [
        line
        for file in ("meminfo", "vmstat")
        for line in numbered(f"{file}_keys", [(row[1], row[2]) for row in keys if row[0] == file])
    ]


def syscalls(arguments: list[str]) -> list[str]:
    """The numbers of the compiler's target come from its own headers, so that every architecture
    has them. TABLE adds those of the machines whose traces are read; "-" leaves them out."""
    path, *compiler = arguments
    others = [] if path == "-" else rows(pathlib.Path(path))
    by_machine = {name: cells for name, *cells in others}
    macros = subprocess.run(
        [*compiler, "-E", "-dM", "-xc", "-"],
        input="#include <asm/unistd.h>",
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    calls = set(re.findall(r"^#define __NR_([a-z_][a-z0-9_]*) ", macros, re.M))
    calls -= {"syscalls", "arch_specific_syscall"}  # limits, not calls
    names = sorted(calls | by_machine.keys())
    return [
        "#include <asm/unistd.h>",
        *numbered("syscalls", [(name, f"__NR_{name}" if name in calls else -1) for name in names]),
        "static const int16_t syscalls_by_machine[][5] = {",
        *(f"\t{{ {', '.join(by_machine.get(name, ['-1'] * 5))} }}," for name in names),
        "};",
    ]


GENERATORS: dict[str, Callable[[list[str]], list[str]]] = {
    "numbers": numbers,
    "schema": schema_tables,
    "events": events,
    "counters": counters,
    "syscalls": syscalls,
}


def main(arguments: list[str]) -> None:
    if len(arguments) < 3 or arguments[0] not in GENERATORS:
        sys.exit(__doc__)
    lines = ["// Made by generate_tables.py.", *GENERATORS[arguments[0]](arguments[2:])]
    pathlib.Path(arguments[1]).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
