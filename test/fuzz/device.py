"""A filter with each opcode and policy, and the entries and packages of the producer's tests."""

from producer.test_device_sources import ENTRIES, PACKAGES, TAGS
from support import wire
from support.filters import END, FIELD, MESSAGE, RANGE, STRING, TYPED_STRING

MAX_SIZE = 8192


def words():
    return {"(.*)", "\\d+", "(?<=", "B|1|", "(name|3)"}


def parts(parser, first, second=b""):
    return bytes([parser]) + wire.varint(len(first)) + first + second


def seeds():
    base = [8 | MESSAGE, 1, END, 8 | MESSAGE, 1, 16 | STRING, 24 | TYPED_STRING, 1, 32 | FIELD]
    base += [120 << 3 | RANGE, 20, END]
    for policy in range(1, 6):
        rule = {"policy": policy, "regex_pattern": r"B\|\d\|(\w+)", "name": "a"}
        settings = {
            "bytecode": b"".join(map(wire.varint, base)),
            "bytecode_overlay_v54": bytes([1, 40 | STRING, 0]),
            "string_filter_chain": {"rules": [rule]},
        }
        packet = b"\x0a\x09\x12\x07B|1|abc\x20\x05\x2a\x01x\x25abcd"
        yield parts(0, wire.encode(settings, "TraceConfig.TraceFilter"), packet)
    yield from (parts(1, TAGS.encode(), entry) for entry in ENTRIES)
    yield parts(2, PACKAGES.encode())
