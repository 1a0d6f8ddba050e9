"""protos/ against the names, numbers and types of Perfetto's own .proto files.

perfetto-v58.2/ has upstream's rows for the messages and enums that we use.
"""
import csv
import pathlib
import re

import pytest

from support import schema

UPSTREAM = pathlib.Path(__file__).parent / "perfetto-v58.2"
FIRST_OWN_NUMBER = 9000  # of the fields that we add to upstream's messages
OWN_FILES = {
    f"{name}.proto"
    for name in (
        "account armed_boot folder_state identity journal options recorder_port standing".split()
    )
}
OWN_TYPES = {
    "KnownSequence",
    "FieldDescriptorProto.Shape",
    "StandingSession",
    "Part",
    "PrintFormat",
    "ChunkDates",
    "GetAsyncCommandResponse.Flush.Flag",
    "TriggerCause",
}
# Messages of ours that stand for upstream's under another name.
ALIASES = {
    "InternedName": ["EventName", "DebugAnnotationName"],
    "PeerIdentity": ["IPCFrame.SetPeerIdentity"],
}
# The keys of /proc/meminfo that upstream's enum spells differently.
COUNTER_SPELLINGS = {
    "Committed_AS": "COMMITED_AS",
    "SReclaimable": "SLAB_RECLAIMABLE",
    "SUnreclaim": "SLAB_UNRECLAIMABLE",
}
SOURCES = sorted({path.name for path in schema.PROTOS.glob("*.proto")} - OWN_FILES)


def rows(name):
    lines = (UPSTREAM / name).read_text().splitlines()
    return list(csv.DictReader((line for line in lines if line[0] != "#"), delimiter="\t"))


FIELDS = {(row["message"], row["field"]): row for row in rows("fields.tsv")}
VALUES = {(row["enum"], row["name"]): int(row["number"]) for row in rows("enums.tsv")}


def types_that_match(row):
    """We may keep a message as bytes, to pass it on unread, and an enum as its number."""
    aliases = [ours for ours, theirs in ALIASES.items() if row["of"] in theirs]
    if row["type"] == "message":
        return [row["of"], "bytes", *aliases]
    return [row["of"], "int32"] if row["type"] == "enum" else [row["type"]]


@pytest.mark.parametrize("source", [*SOURCES, "config_fields.tsv"])
def test_fields_and_enum_values_are_upstreams(source):
    ours = schema.compile_protos([source]) if source in SOURCES else schema.config_table()
    fields = [
        (message, field)
        for name, fields in ours.messages.items()
        if name not in OWN_TYPES
        for message in ALIASES.get(name, [name])
        for field in fields
        if field.number < FIRST_OWN_NUMBER
    ]
    assert fields
    for message, field in fields:
        row = FIELDS[message, field.name]
        assert field.number == int(row["number"]), (message, field)
        assert field.repeated == (row["label"] != "optional"), (message, field)
        assert field.type in types_that_match(row), (message, field)
    values = {
        (enum, name): number
        for enum, values in ours.enums.items()
        if enum not in OWN_TYPES
        for name, number in values.items()
    }
    assert values == {key: VALUES.get(key) for key in values}


def test_upstream_has_no_field_among_our_own_numbers():
    assert max(int(row["number"] or 0) for row in FIELDS.values()) < FIRST_OWN_NUMBER


def test_the_known_events_are_upstreams():
    upstream = {}
    for row in rows("ftrace-events.tsv"):
        _, fields = upstream.setdefault(
            (row["group"], row["event"]), (int(row["event_number"]), {})
        )
        if row["kernel_field"]:
            fields[row["kernel_field"]] = int(row["number"]), row["type"]
    assert len(upstream) == 592
    assert upstream == {
        key: (number, {f.name: (f.number, "uint64" if f.repeated else f.type) for f in fields})
        for key, (number, fields) in schema.known_events().items()
    }


@pytest.mark.parametrize("file", ["meminfo", "vmstat"])
def test_the_counters_have_upstreams_numbers(file):
    """Upstream names a counter after its key in /proc, in capitals and with underscores."""

    def letters(name):
        return re.sub(r"[^a-z0-9]", "", name.lower())

    upstream = {
        letters(name).removeprefix(file): number
        for (enum, name), number in VALUES.items()
        if enum == f"{file.capitalize()}Counters" and number
    }
    table = schema.table("counters.tsv")
    assert upstream == {
        letters(COUNTER_SPELLINGS.get(key, key)): int(number)
        for of, key, number in table
        if of == file
    }
