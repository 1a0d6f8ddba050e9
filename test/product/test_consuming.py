"""The installed schema, and the manual's program, which has nothing else to go by."""
import json
import os
import pathlib
import shutil
import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet

from product.test_protos import FIELDS, FIRST_OWN_NUMBER
from support import ROOT
from support.compiled import tool
from support.manual import block
from support.other_tracers import succeed
from support.product import CAPTURES, SANITIZED
from support.standing import flight, session

SCHEMA = SANITIZED.parent / "protos/traceferry.proto"


@pytest.fixture(scope="module")
def described():
    output = subprocess.check_output(["protoc", "-o/dev/stdout", SCHEMA.name], cwd=SCHEMA.parent)
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(output).file
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def unexplained(message, explained=()):
    """The fields that neither the schema nor the bundle's descriptors have."""
    name = message.DESCRIPTOR.name
    if name == "FtraceEventBundle":
        entries = [*message.generic_event_descriptors, *message.extra_field_descriptors]
        explained = {entry.field_id for entry in message.generic_event_descriptors}
        explained |= {
            field.number
            for entry in entries
            for field in entry.event_descriptor.field
            if field.number >= 512
        }
    found = {
        (name, field.field_number)
        for field in UnknownFieldSet(message)
        if field.field_number not in explained
    }
    for field, value in message.ListFields():
        for inner in [] if not field.message_type else value if field.label == 3 else [value]:
            found |= unexplained(inner, explained)
    return found


def check_decodes(described, path):
    trace = message_factory.MessageFactory(described).GetPrototype(
        described.FindMessageTypeByName("traceferry.Trace")
    )
    message = trace.FromString(path.read_bytes())
    assert len(message.packet) > 2 and unexplained(message) == set()


def test_the_schema_compiles_from_the_source_tree_too():
    tool("protoc", "-Iprotos", "-o/dev/null", "protos/trace.proto", cwd=ROOT)


def test_known_events_have_perfettos_names(described):
    theirs = {
        int(row["number"]): name
        for (message, name), row in FIELDS.items()
        if message == "FtraceEvent"
    }
    ours = described.FindMessageTypeByName("traceferry.FtraceEvent").fields
    assert len(ours) > 590
    assert [
        (f.name, theirs[f.number])
        for f in ours
        if f.number < FIRST_OWN_NUMBER and f.name != theirs[f.number]
    ] == []


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * ("arrays" not in name)) for name in CAPTURES],
)
def test_it_decodes_all_of_a_capture(described, captured, tmp_path, name):
    succeed("convert", captured(name), "-o", tmp_path / "out")
    check_decodes(described, tmp_path / "out")


def test_it_decodes_all_of_ctf_and_of_standing_sessions(described, recorded, daemon, tmp_path):
    counters = 'event: "ftrace/print" counters: [CPU, MEMORY, TEMPERATURES, PROCESSES]'
    daemon.start(session(rest=counters) + flight('trigger: "t"', name="f"))
    daemon.mark(10)
    daemon.trigger("t")
    daemon.stop()
    succeed("convert", recorded / "lttng-ust/app", "-o", tmp_path / "out")
    for path in [*daemon.files(), *daemon.files("f"), tmp_path / "out"]:
        check_decodes(described, path)


@pytest.mark.parametrize("compress", ["false", "true"])
def test_the_manuals_program_reads_the_planted_values(daemon, tmp_path, compress):
    capture = daemon.kernel.capture
    fields = ("pid_t pid", "i"), ("int prio", "i"), ("char comm[16]", "16s"), ("int more", "i")
    known = capture.event("sched/sched_process_exit", *fields)
    own = capture.event(
        "app/reading", ("s32 level", "i"), ("u64 total", "Q"), ("char unit[4]", "4s")
    )
    events = 'event: ["sched/sched_process_exit", "app/reading"] counters: MEMORY'
    label = 'label { key: "fleet" value: "bêta" }'
    daemon.start(label + session(rest=f"{events} compress: {compress}"))
    daemon.kernel.write([known(77, 120, b"job", -3), own(-12, 2**63 + 1, b"mV")])
    daemon.mark(0)
    daemon.stop()

    shutil.copy(SCHEMA, tmp_path)
    (tmp_path / "read.py").write_text(block("docs/consuming.md", "read.py: prints"))
    script = block("docs/consuming.md", "protoc -I").replace("/usr/share/traceferry", ".")
    script = script.replace("python3", sys.executable).replace(
        "FILE.pftrace", str(daemon.files()[0])
    )
    lines = [
        json.loads(line)
        for line in tool(
            "sh", "-ec", script, cwd=tmp_path, env={"PATH": os.environ["PATH"]}
        ).splitlines()
    ]
    assert [(line["name"], line["fields"]) for line in lines if line["kind"] == "event"] == [
        ("sched_process_exit", {"pid": 77, "prio": 120, "comm": "job", "more": -3}),
        ("reading", {"level": -12, "total": 2**63 + 1, "unit": "mV"}),
    ]
    identity = lines[0]
    assert (identity["session"], identity["file_number"], identity["label"]) == (
        "s",
        1,
        {"fleet": "bêta"},
    )
    assert (identity["host_name"], identity["kernel_release"]) == (
        os.uname().nodename,
        os.uname().release,
    )
    assert (
        identity["boot_id"] == pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    )
    total = int(pathlib.Path("/proc/meminfo").read_text().split()[1])
    assert {line["value"] for line in lines if line["kind"] == "total_kb"} == {total}
