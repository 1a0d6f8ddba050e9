"""Writes the bytecode of a trace_filter.

A filter is a dict from the numbers of a packet's fields to KEEP, a Redact, or a dict for a nested
message. A key may also be a range of numbers, with KEEP."""

import dataclasses
import struct
from typing import Any, Iterable

from support import wire

KEEP = "keep"
END, FIELD, RANGE, MESSAGE, STRING, TYPED_STRING = range(6)
Rules = dict[Any, Any]


@dataclasses.dataclass(frozen=True)
class Redact:
    semantic_type: int = 0


def sealed(words: Iterable[int]) -> bytes:
    """The words as varints, and their checksum."""
    words, digest = list(words), 0xCBF29CE484222325
    for byte in struct.pack(f"<{len(words)}I", *words):
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    return b"".join(map(wire.varint, [*words, digest % 2**32]))


def types_of(packet: Rules) -> list[Rules]:
    """In the order of their numbers in the bytecode. A dict may hold itself."""
    types: list[Rules] = [{1: packet}]
    for rules in types:
        for inner in rules.values():
            if isinstance(inner, dict) and not any(inner is known for known in types):
                types.append(inner)
    return types


def bytecode(packet: Rules) -> bytes:
    types = types_of(packet)
    numbers = {id(rules): number for number, rules in enumerate(types)}
    words = []
    for rules in types:
        for key in sorted(rules, key=lambda key: key.start if isinstance(key, range) else key):
            action = rules[key]
            if isinstance(key, range):
                words += [key.start << 3 | RANGE, len(key)]
            elif isinstance(action, dict):
                words += [key << 3 | MESSAGE, numbers[id(action)]]
            elif action == KEEP:
                words += [key << 3 | FIELD]
            elif action.semantic_type:
                words += [key << 3 | TYPED_STRING, action.semantic_type]
            else:
                words += [key << 3 | STRING]
        words.append(END)
    return sealed(words)


def as_text(packet: Rules, more: str = "") -> str:
    """The field of a config in text format."""
    escaped = "".join(f"\\{byte:03o}" for byte in bytecode(packet))
    return f'trace_filter {{ bytecode_v2: "{escaped}" {more} }}\n'


def visible(data: bytes, rules: Rules) -> list[tuple[int, Any]]:
    """Every field of a message, with those taken apart that the rules call messages."""
    return [
        (number, visible(value, rules[number]))
        if isinstance(rules.get(number), dict) and isinstance(value, bytes)
        else (number, value)
        for number, value in wire.fields_of(data)
    ]
