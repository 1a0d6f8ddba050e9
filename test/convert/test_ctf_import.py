"""Reading CTF, judged by babeltrace2 and by the values put in."""
import os
import re
import select
import shutil
import signal
import struct
import subprocess
import uuid
from pathlib import Path
from time import sleep

import pytest

from support.compiled import tool
from support.handmade_traces import TYPES_METADATA, ctf_event, ctf_metadata, ctf_packet, write_ctf
from support.marks import optimised, slow
from support.messages import complaints
from support.other_tracers import (
    babeltrace,
    discarded,
    dump,
    json_lines,
    report,
    succeed,
    to_ctf,
    trace_cmd,
)
from support.product import OPTIMISED, SANITIZED, convert
from support.trace import timeline

CONTEXTS = {
    "stream.packet.context": "packet_context",
    "stream.event.context": "common_context",
    "event.context": "specific_context",
}
TICKS = ctf_metadata({"tick": "u32 n;"})
SEQUENCES_IN_CONTEXTS = """/* CTF 1.8 */
typealias integer { size = 8; } := u8;
trace { major = 1; minor = 8; byte_order = be; };
stream { event.context := struct { u8 n; u8 list[n]; }; };"""
LTTNG_KERNEL = """domain = "kernel"; tracer_name = "lttng-modules"; kernel_release = "%s";
    tracer_major = 2; tracer_minor = 13; tracer_patchlevel = 0;"""
KERNEL_EVENTS = {
    "sched_switch": "string prev_comm; s32 prev_tid, prev_prio; s64 prev_state; "
    "string next_comm; s32 next_tid, next_prio;",
    "sched_waking": "string comm; s32 tid, prio, target_cpu;",
    "irq_handler_entry": "s32 irq; string name;",
    "irq_handler_exit": "s32 irq, ret;",
    "irq_softirq_entry": "u32 vec;",
    "irq_softirq_exit": "u32 vec;",
    "syscall_entry_close": "s32 fd;",
    "syscall_exit_close": "s64 ret;",
    "kmem_kfree": "u64 ptr;",
    "lttng_statedump_process_state": "s32 tid, pid; string name;",
}


def is_same(ours, theirs):
    if isinstance(theirs, dict) and None in theirs:
        return len(ours) == 1 and is_same(*ours.values(), theirs[None])
    if isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(is_same(ours[k], theirs[k]) for k in ours)
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
    return float(f"{ours:g}") == theirs if isinstance(ours, float) else ours == theirs


def check_values(events, lines):
    assert lines and [(e["time"], e["name"]) for e in events] == [(x.time, x.name) for x in lines]
    for event, line in zip(events, lines):
        want = line.fields | {CONTEXTS[scope]: part for scope, part in line.context.items()}
        assert is_same(event["fields"], want), (event, line)
        assert (event["cpu"], event.get("tid")) == (line.cpu, line.tid)


def slices_of(trace):
    """With the interned names in place. Those of arguments are looked up at the top level only."""
    names = {"event_names": {}, "debug_annotation_names": {}}
    for packet in trace.packets:
        for table, entries in packet.get("interned_data", {}).items():
            names.setdefault(table, {}).update({e["iid"]: e.get("name") for e in entries})
        event = packet.get("track_event", {})
        for table, part in [("event_names", event)] + [
            ("debug_annotation_names", entry) for entry in event.get("debug_annotations", [])
        ]:
            if "name_iid" in part:
                part["name"] = names[table][part.pop("name_iid")]
    return timeline(trace)[0]


@pytest.mark.parametrize("name", ["app", "lossy"])
def test_lttng_ust_has_babeltraces_values_and_losses(recorded, tmp_path, name):
    folder = recorded / "lttng-ust" / name
    lines, warnings = babeltrace(folder)
    convert(folder, tmp_path / "out", "--self-describe", "*")
    for source in (folder, tmp_path / "out"):
        events = dump(source)
        check_values([e for e in events if e["kind"] != "loss"], lines)
        assert [e["count"] for e in events if e["kind"] == "loss"] == discarded(warnings)
    assert report(folder)["loss"]["events"] == sum(discarded(warnings))
    assert bool(warnings) == (name == "lossy")


def test_every_type_survives_as_a_typed_argument(tmp_path):
    # `aligned` starts at bit 512 of the packet, and makes its structure start at bit 384.
    integers = bytes(3) + bytes([0b101_11111, 0b11111110, 0b10000001]) + b"\xfe\xff\xff" + bytes(10)
    nested = b"\0\7\3" + b"\0\xff\xff\xff\xf7" + b"\1ab\0" + b"\2" + bytes(range(6)) + b"xy\0z"
    events = [
        ctf_event(0, 10) + integers + struct.pack(">HQq", 0xBEEF, 2**64 - 1, -(2**63)),
        ctf_event(1, 20, "f", 0.25) + struct.pack("<d", -1e-300),
        ctf_event(2, 30, "4b", -5, 0, 3, 9),
        ctf_event(3, 40) + nested,
    ]
    folder = write_ctf(tmp_path / "in", TYPES_METADATA, ctf_packet(b"".join(events), 10, 40, cpu=3))
    slices = slices_of(convert(folder, tmp_path / "out").trace)
    for source in (folder, tmp_path / "out"):
        got = dump(source)
        check_values(got, babeltrace(folder)[0])
        assert {event["track"] for event in got} == {"stream0"}
    want = {"three": -3, "thirteen": 8190, "little": -2, "aligned": 0xBEEF, "least": -(2**63)}
    assert want.items() <= slices[0].args.items() and slices[0].args["most"] == 2**64 - 1
    assert (slices[1].args["single"], slices[1].args["twice"]) == (0.25, -1e-300)
    assert [level["labels"] for level in got[2]["fields"]["levels"]] == [
        ["LOW"],
        ["LOW", "MIDDLE"],
        ["MIDDLE", 'HIGH "3"'],
        [],
    ]
    choices = [item["choice"] for item in got[3]["fields"]["items"]]
    assert choices == [{"number": -9}, {"text": "ab"}, {"none": {}}]


def test_functions_become_slices_on_their_threads(recorded, tmp_path):
    lines, want, stacks = babeltrace(recorded / "lttng-ust/app")[0], [], {}
    for line in lines:
        stack = stacks.setdefault(line.tid, [])
        if line.name.endswith("func_entry"):
            stack.append(line.time)
        elif line.name.endswith("func_exit"):
            start = stack.pop()
            want.append((start, line.time - start, len(stack), line.tid))
    slices = slices_of(convert(recorded / "lttng-ust/app", tmp_path / "out").trace)
    got = [(s.start, s.duration, s.depth, s.thread["tid"]) for s in slices if s.duration]
    assert len(want) == 17 and got == sorted(want)
    samples = [(s.start, s.thread["tid"]) for s in slices if s.name == "app:sample"]
    assert samples == [(line.time, line.tid) for line in lines if line.name == "app:sample"]


UST_EVENTS = ctf_metadata(
    {
        "lttng_ust_statedump:bin_info": "u64 baddr, memsz; u8 has_build_id; string path;",
        "lttng_ust_statedump:build_id": "u64 baddr; u8 build_id[20];",
        "lttng_ust_cyg_profile_fast:func_entry": "u64 addr;",
        "lttng_ust_cyg_profile_fast:func_exit": "",
    }
)


def load(time, path, base, size):
    return ctf_event(0, time, "QQB", base, size, 1) + path + b"\0"


def call(begin, end, address):
    return ctf_event(2, begin, "Q", address) + ctf_event(3, end)


def ust_slices(tmp_path, *events):
    folder = write_ctf(tmp_path / "in", UST_EVENTS, ctf_packet(b"".join(events), 1, 99))
    return {row["name"]: row["total"] for row in report(folder)["slices"]}


@optimised
@pytest.mark.parametrize("is_the_same_build", [True, False])
def test_a_function_is_named_from_the_file_that_ran(tmp_path, is_the_same_build):
    """The first call is another thread's, which comes before the file's build id is known."""
    address = int(re.search(r"(\w+) T main$", tool("nm", OPTIMISED), re.M)[1], 16)
    build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", tool("readelf", "-n", OPTIMISED))[1])
    totals = ust_slices(
        tmp_path,
        load(1, bytes(OPTIMISED), 1 << 40, 1 << 30),
        call(2, 3, (1 << 40) + address),
        ctf_event(1, 4, "Q20s", 1 << 40, build_id if is_the_same_build else b"other"),
        call(5, 10, (1 << 40) + address),
    )
    unnamed = f"traceferry+{address:#x}"
    assert totals == ({unnamed: 1, "main": 5} if is_the_same_build else {unnamed: 6})


def test_a_function_is_of_the_file_that_was_last_loaded_at_its_address(tmp_path):
    totals = ust_slices(
        tmp_path,
        load(1, b"/first.so", 0x5000, 0x1000),
        load(2, b"/second.so", 0x4000, 0x2000),
        call(3, 4, 0x5010),
        load(5, b"/third.so", 0x5000, 0x1000),
        call(6, 8, 0x5010),
    )
    assert totals == {"second.so+0x1010": 1, "third.so+0x10": 2}


def test_the_loaders_events_have_the_arguments_of_our_own(recorded, tmp_path):
    lines = babeltrace(recorded / "lttng-ust/app")[0]
    at = next(n for n, line in enumerate(lines) if line.name == "lttng_ust_lib:load")
    loaded, build_id, link = (line.fields for line in lines[at : at + 3])
    trace = convert(recorded / "lttng-ust/app", tmp_path / "out").trace
    libz = [s for s in slices_of(trace) if s.args.get("path") == loaded["path"]]
    assert sorted(s.name for s in libz) == ["dlclose", "dlopen", "load", "unload"]
    assert {
        "base_address": loaded["baddr"],
        "memory_size": loaded["memsz"],
        "build_id": bytes(build_id["build_id"]).hex(),
        "debug_link": link["filename"],
        "debug_link_crc": link["crc"],
    }.items() <= next(s for s in libz if s.name == "load").args.items()
    assert "Libraries" in [track.get("name") for track in trace.all("track_descriptor")]


def kernel_trace(folder, release="6.1.0", state=1):
    first = [
        ctf_event(9, 90, "ii4s", 7, 5, b"job"),
        ctf_event(1, 100, "4siii", b"job", 7, 20, 1),
        ctf_event(0, 110, "2siiq4sii", b"s", 0, 20, 0, b"job", 7, 20),
        ctf_event(6, 120, "i", 3),
        ctf_event(2, 130, "i5s", 9, b"eth0"),
        ctf_event(3, 134, "ii", 9, 1),
        ctf_event(4, 135, "I", 3),
        ctf_event(5, 141, "I", 3),
        ctf_event(8, 145, "Q", 0xABC),
        ctf_event(7, 150, "q", -9),
        ctf_event(0, 160, "4siiq2sii", b"job", 7, 20, state, b"s", 0, 20),
    ]
    stream = ctf_packet(b"".join(first), 90, 160, cpu=1)
    stream += ctf_packet(ctf_event(4, 300, "I", 1), 200, 300, discarded=6, cpu=1)
    return write_ctf(folder, ctf_metadata(KERNEL_EVENTS, LTTNG_KERNEL % release), stream)


def test_a_kernel_trace_becomes_scheduling_interrupts_and_system_calls(tmp_path):
    trace = convert(kernel_trace(tmp_path / "in"), tmp_path / "out").trace
    assert [(e.time, e.cpu, e.pid, e.name, *e.fields.values()) for e in trace.events] == [
        (100, 1, 0, "sched_waking", "job", 7, 120, 1),
        (110, 1, 0, "sched_switch", "s", 0, 120, 0, "job", 7, 120),
        (130, 1, 7, "irq_handler_entry", 9, "eth0"),
        (134, 1, 7, "irq_handler_exit", 9, 1),
        (135, 1, 7, "softirq_entry", 3),
        (141, 1, 7, "softirq_exit", 3),
        (160, 1, 7, "sched_switch", "job", 7, 120, 1, "s", 0, 120),
        (300, 1, 0, "softirq_entry", 1),
    ]
    assert [bundle.get("lost_events") for bundle in trace.bundles] == [None, 1]
    close, other = slices_of(trace)[1:]
    assert (close.name, close.start, close.duration) == ("sys_close", 120, 30)
    assert (close.args["fd"], close.args["ret"], other.args["ptr"]) == (3, -9, 0xABC)
    assert (close.thread["tid"], close.thread["pid"], other.thread["tid"]) == (7, 5, 7)

    summary = report(tmp_path / "in")
    assert summary["threads"] == [{"tid": 7, "pid": 5, "name": "job", "cpu_time": 50}]
    assert (summary["loss"]["events"], summary["wakeups"]["max"]) == (6, 10)
    totals = {row["name"]: row["total"] for row in summary["slices"]}
    assert totals == {"sys_close": 30, "eth0": 4, "NET_RX": 6}


def test_fields_that_perfettos_message_lacks_are_kept(tmp_path):
    fields = """s32 irq; string name; s16 level; string note; s8 steps[2];
        floating_point { exp_dig = 11; mant_dig = 53; align = 8; } share;
        enum : u8 { none, ipv4 } type;
        variant <type> { struct { } none; struct { u8 ttl, to[2]; string via; } ipv4; } header;"""
    values = 9, b"eth0", -3, b"hi", -1, 2, 0.5, 1, 64, 10, 1, b'a"b'
    stream = ctf_packet(ctf_event(0, 100, "i5sh3sbbd4B4s", *values), 90, 160)
    metadata = ctf_metadata({"irq_handler_entry": fields}, LTTNG_KERNEL % "6.1.0")
    folder = write_ctf(tmp_path / "in", metadata, stream)
    succeed("convert", folder, "-o", tmp_path / "out")
    want = {"irq": 9, "name": "eth0", "level": -3, "note": "hi", "steps": [-1, 2], "share": "0.5"}
    want |= {"type": 1, "header": r'{ipv4={ttl=64,to={10,1},via="a\"b"}}'}
    assert [event["fields"] for event in dump(tmp_path / "out")] == [want]


def test_only_the_length_of_a_sequence_is_left_out_for_its_underscore(tmp_path):
    """A reader takes one underscore off each name."""
    fields = "s32 irq; string name; u8 __spare; u8 __list_length; u8 _list[__list_length];"
    stream = ctf_packet(ctf_event(0, 100, "i5s4B", 9, b"eth0", 7, 2, 3, 4), 90, 160)
    metadata = ctf_metadata({"irq_handler_entry": fields}, LTTNG_KERNEL % "6.1.0")
    succeed("convert", write_ctf(tmp_path / "in", metadata, stream), "-o", tmp_path / "out")
    (event,) = dump(tmp_path / "out")
    assert event["fields"] == {"irq": 9, "name": "eth0", "_spare": 7, "list": [3, 4]}


# TASK_IDLE, TASK_DEAD and preemption in Linux 4.4's sched.h, as Linux 4.14 reports them.
@pytest.mark.parametrize("raw, reported", [(0x402, 0x80), (0x40, 0x10), (0x800, 0x100), (2, 2)])
def test_the_task_states_of_an_old_kernel(tmp_path, raw, reported):
    trace = convert(kernel_trace(tmp_path / "in", "4.4.0", raw), tmp_path / "out").trace
    assert trace.named("sched_switch")[1].fields["prev_state"] == reported
    assert trace.all("system_info")[0]["utsname"]["release"] == "4.14"


def test_an_empty_string_does_not_repeat_an_earlier_one(tmp_path):
    names = ["eth0"] * 50 + [""] * 50
    events = [ctf_event(2, 1 + n, "i", 9) + f"{name}\0".encode() for n, name in enumerate(names)]
    metadata = ctf_metadata(KERNEL_EVENTS, LTTNG_KERNEL % "6.1")
    folder = write_ctf(tmp_path / "in", metadata, ctf_packet(b"".join(events), 1, 100))
    trace = convert(folder, tmp_path / "out").trace
    assert [event.fields["name"] for event in trace.events] == names
    again = to_ctf(tmp_path / "out", tmp_path / "again")
    assert [event["fields"]["name"] for event in dump(again)] == names


def test_nor_does_one_inside_an_extra_field(tmp_path):
    notes = ["up"] * 50 + [""] * 50
    events = [ctf_event(0, 1 + n, "I", 3) + f"{note}\0".encode() for n, note in enumerate(notes)]
    fields = "u32 vec; struct { string note; } more;"
    metadata = ctf_metadata({"irq_softirq_entry": fields}, LTTNG_KERNEL % "6.1")
    folder = write_ctf(tmp_path / "in", metadata, ctf_packet(b"".join(events), 1, 100))
    succeed("convert", folder, "-o", tmp_path / "out")
    got = [event["fields"]["more"] for event in dump(tmp_path / "out")]
    assert got == [f'{{note="{note}"}}' for note in notes]


def ticks(*times):
    """A packet for each, of 49 bytes."""
    return b"".join(ctf_packet(ctf_event(0, time, "I", time), time, time) for time in times)


def test_traces_merge_by_the_date_and_with_kernel_buffers_by_the_time_since_boot(
    recorded, tmp_path
):
    later = TICKS.replace("freq = 1000000000;", "freq = 1000000; offset_s = 100;")
    a = write_ctf(tmp_path / "a", TICKS, ticks(5, 100 * 10**9 // 25), ticks(6))
    b = write_ctf(tmp_path / "b", later, ticks(2, 15_600_000))
    want = [5, 6, 4 * 10**9, 100_000_002_000, 115_600_000_000]
    assert [event["time"] for event in dump(b, a)] == want

    dat = recorded / "trace-cmd-amd64/zstd.dat"
    want = sorted([2000, 15_600_000_000] + [line.time for line in trace_cmd(dat)])
    convert(b, tmp_path / "out", dat)
    assert [event["time"] for event in dump(b, dat)] == want
    assert [event["time"] for event in dump(tmp_path / "out")] == want


def damaged_dump(folder, **options):
    scratch = folder.parent / "scratch"
    scratch.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    result = succeed("dump", "--json", folder, status=1, env=environment, **options)
    assert not os.listdir(scratch)
    return [e["time"] for e in json_lines(result.stdout) if e["kind"] != "loss"], result.stderr


def test_a_cut_packet_gives_its_whole_events(tmp_path):
    last = ctf_packet(b"".join(ctf_event(0, time, "I", 0) for time in (3, 4, 5)), 3, 5)
    times, log = damaged_dump(write_ctf(tmp_path / "in", TICKS, ticks(1, 2) + last[:-2], ticks(9)))
    assert times == [1, 2, 3, 4, 9] and "stream0: at offset 98: the last packet is cut" in log


@pytest.mark.parametrize(
    "metadata",
    [
        re.sub(r"map = clock.c.value;|clock \{.*\n", "", TICKS).replace("timestamp", "when"),
        ctf_metadata({"tick": "u32 n;"}, (LTTNG_KERNEL % "4.4").replace("= 13", "= 8")),
    ],
    ids=["no clock", "LTTng 2.8"],
)
def test_a_cut_stream_that_an_index_cannot_help_gives_its_whole_packets(tmp_path, metadata):
    times, log = damaged_dump(write_ctf(tmp_path / "in", metadata, ticks(1, 2, 3)[:-2]))
    assert len(times) == 2 and "stream0: at offset 98: the last packet is cut" in log


def test_an_event_that_holds_the_magic_number_is_no_packet(tmp_path):
    identity = uuid.uuid4()
    metadata = TICKS.replace("u32 magic;", "u32 magic; u8 uuid[16];").replace(
        "major = 1;", f'major = 1; uuid = "{identity}";'
    )
    magic, bits = 0xC1FC1FC1, 8 * (len(ticks(1)) + 16)
    stream = b"".join(
        struct.pack(">I16sQQ4I", magic, identity.bytes, time, time, bits, bits, 0, 0)
        + ctf_event(0, time, "I", magic)
        for time in (1, 2, 3, 4)
    )
    times, _ = damaged_dump(write_ctf(tmp_path / "in", metadata, stream[:-2]))
    assert times == [1, 2, 3]


def test_a_cut_lttng_stream_with_an_index(recorded, tmp_path):
    want = [line.time for line in babeltrace(recorded / "lttng-ust/lossy")[0]]
    folder = shutil.copytree(recorded / "lttng-ust/lossy", tmp_path / "in")
    stream = next(folder.rglob("small_1"))
    os.truncate(stream, stream.stat().st_size - 4096 - 5)
    times, log = damaged_dump(folder)
    assert set(times) <= set(want) and len(times) > len(want) - 200
    assert f"small_1: at offset {stream.stat().st_size // 4096 * 4096}:" in log


@pytest.mark.parametrize(
    "at, junk, want, message",
    [
        (0, b"none", [1, 3, 9], "stream0: damaged bytes"),  # the magic number
        (24, b"\x7f\xff\xff\xf8", [1, 2, 9], "the rest of the stream"),  # the packet's size
        (36, b"\x09", [1, 9], "stream0: in its packet number 2"),  # the event's id
    ],
)
def test_a_damaged_packet_costs_at_most_the_rest_of_its_stream(tmp_path, at, junk, want, message):
    stream = bytearray(ticks(1, 2, 3))
    stream[49 + at : 49 + at + len(junk)] = junk
    times, log = damaged_dump(write_ctf(tmp_path / "in", TICKS, stream, ticks(9)))
    assert times == want and message in log


@optimised
def test_the_length_of_a_sequence_is_not_trusted(tmp_path):
    metadata = ctf_metadata({"list": "u32 n; u64 items[n];"})
    stream = b"".join(
        ctf_packet(ctf_event(0, time, "I", n), time, time) for time, n in [(1, 0), (2, 2**32 - 1)]
    )
    times, log = damaged_dump(write_ctf(tmp_path / "in", metadata, stream), program=OPTIMISED)
    assert times == [1] and "in its packet number 2" in log


@optimised
def test_the_death_of_the_reader_is_reported_and_keeps_what_has_arrived(tmp_path):
    count = 100_000  # more than the pipes hold, so the reader waits until the output is read
    events = b"".join(ctf_event(0, 1 + n, "I", 0) for n in range(count))
    folder = write_ctf(tmp_path / "in", TICKS, ctf_packet(events, 1, count))
    command = [OPTIMISED, "convert", folder, "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        select.select([parent.stdout], [], [], 60)
        (child,) = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()
        os.kill(int(child), signal.SIGSEGV)
        trace, log = parent.communicate(timeout=60)
    assert parent.returncode == 1 and b"crashed (Segmentation fault)" in log
    (tmp_path / "out").write_bytes(trace)
    times = [event["time"] for event in dump(tmp_path / "out")]
    assert 0 < len(times) < count and times == list(range(1, len(times) + 1))


def test_a_converted_trace_has_the_same_bytes_in_every_run(recorded, tmp_path):
    for name in ("first", "second"):
        convert(recorded / "lttng-ust", tmp_path / name)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize(
    "metadata, message",
    [
        (TICKS.replace("u32 n;", "u32 n"), "At line 23 in metadata stream: syntax error"),
        (TICKS.replace("u32 n;", "nope n;"), "libbabeltrace2: "),
        # libbabeltrace2 2.0 fails an assertion on this; later versions find no events.
        (SEQUENCES_IN_CONTEXTS, ""),
    ],
    ids=["syntax", "type", "abort"],
)
def test_metadata_that_cannot_be_used_is_an_error_and_leaves_the_old_output(
    tmp_path, metadata, message
):
    folder = write_ctf(tmp_path / "in", metadata, ticks(1))
    (tmp_path / "out").write_text("old")
    result = succeed("convert", folder, "-o", tmp_path / "out", status=1)
    assert str(folder) in result.stderr and message in result.stderr
    assert "\x1b" not in result.stderr and (tmp_path / "out").read_text() == "old"


@pytest.fixture
def lossy(recorded, tmp_path):
    """A copy of LTTng's trace whose stream small_1 has 28 packets of 4096 bytes."""
    folder = shutil.copytree(recorded / "lttng-ust/lossy", tmp_path / "in")
    return next(folder.rglob("metadata")).parent


@pytest.mark.parametrize("kept", [27, 2, 0, None], ids=["last packet", "most", "empty", "missing"])
def test_a_stream_that_is_shorter_than_its_index_is_damaged(lossy, kept):
    if kept is None:
        (lossy / "small_1").unlink()
    else:
        os.truncate(lossy / "small_1", kept * 4096)
    times, log = damaged_dump(lossy)
    assert times == [line.time for line in babeltrace(lossy)[0]]
    lacking = 28 - (kept or 0)
    (warning,) = complaints(log)
    assert f"small_1 is {'missing' if kept is None else 'cut short'}" in warning
    assert f"{lacking} of the 28 packets" in warning and f"{lacking * 4096} bytes" in warning


def test_a_trace_that_has_only_its_indexes_is_damaged(lossy):
    for stream in lossy.glob("small_*"):
        stream.unlink()
    times, log = damaged_dump(lossy)
    assert not times and all(f"small_{cpu} is missing" in log for cpu in range(3))


def test_the_converted_trace_marks_where_a_stream_was_cut(lossy, tmp_path):
    os.truncate(lossy / "small_0", 4096)
    convert(lossy, tmp_path / "out", status=1)
    losses = [event for event in dump(tmp_path / "out") if event["kind"] == "loss"]
    assert len(losses) == sum("Tracer discarded" in line for line in babeltrace(lossy)[1]) + 1


@pytest.mark.parametrize("size", [0, 10, 16, 16 + 72 * 5, 16 + 72 * 5 + 9])
def test_an_index_that_is_cut_costs_nothing(lossy, size):
    want = [line.time for line in babeltrace(lossy)[0]]
    os.truncate(lossy / "index/small_1.idx", size)
    assert [event["time"] for event in dump(lossy) if event["kind"] != "loss"] == want


def test_an_index_that_is_a_pipe_is_an_error(lossy):
    (lossy / "index/small_1.idx").unlink()
    os.mkfifo(lossy / "index/small_1.idx")
    assert "small_1.idx is a pipe" in succeed("report", lossy, status=1).stderr


@pytest.mark.parametrize("size", [20, 37, 2000, 4096 + 20, 4096 + 37, 11000])
def test_metadata_that_is_cut_in_a_packet_is_an_error(recorded, tmp_path, size):
    folder = shutil.copytree(recorded / "lttng-ust/app", tmp_path / "in")
    metadata = next(folder.rglob("metadata"))
    os.truncate(metadata, size)
    log = succeed("report", folder, status=1).stderr
    assert f"{metadata} is cut short" in log and f"at offset {size // 4096 * 4096}" in log


def test_cut_metadata_costs_only_its_own_trace(tmp_path):
    text = TICKS.encode()
    bits = 8 * (37 + len(text))
    packet = struct.pack(">I20xII3xBB", 0x75D11D57, bits, bits, 1, 8) + text
    for name, time, metadata in [("cut", 1, packet[:-1]), ("whole", 2, packet)]:
        (write_ctf(tmp_path / "in" / name, "", ticks(time)) / "metadata").write_bytes(metadata)
    times, log = damaged_dump(tmp_path / "in")
    assert times == [2] and "cut/metadata is cut short" in log


@slow
@pytest.mark.parametrize("before", ["u32 magic;", "stamp timestamp;"], ids=["opening", "reading"])
def test_a_reader_that_makes_no_progress_is_ended(tmp_path, before):
    """The library visits each element of an array in a header, even if it takes no room."""
    assert before in TICKS
    endless = TICKS.replace(before, before + " struct { } nothing[2000000000][2000000000];")
    _, log = damaged_dump(write_ctf(tmp_path / "in", endless, ticks(1)))
    assert "made no progress" in log


@slow
def test_a_slow_consumer_is_no_lack_of_progress(tmp_path):
    count = 70_000  # more than the pipes hold; the input's 910 KB allow the reader 13 s
    events = b"".join(ctf_event(0, 1 + n, "I", 0) for n in range(count))
    folder = write_ctf(tmp_path / "in", TICKS, ctf_packet(events, 1, count))
    command = [SANITIZED, "convert", folder, "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        sleep(16)
        (child,) = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()
        assert "State:\tS" in Path(f"/proc/{child}/status").read_text()
        (tmp_path / "out").write_bytes(parent.communicate(timeout=60)[0])
    assert parent.returncode == 0 and len(dump(tmp_path / "out")) == count
