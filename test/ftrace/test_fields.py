"""Formats and fields, on constructed pages."""
import re
import shutil
import struct

import pytest

from support.handmade import COMMON, PID, Capture, locator
from support.other_tracers import dump

pytestmark = pytest.mark.usefixtures("each_encoder")


@pytest.fixture(params=[("<", 8), (">", 8), ("<", 4), (">", 4)], ids=lambda p: f"{p[0]}{p[1]}")
def any_kernel(request, tmp_path):
    return Capture(tmp_path / "capture", order=request.param[0], long_size=request.param[1])


@pytest.mark.parametrize("options", [(), ("--old-generic",)])
def test_integers_keep_their_extremes(any_kernel, options):
    codes = "bBhHiIqQ" * 3  # enough for two-byte tags
    event = any_kernel.event("g/e", *((f"t f{i}", code) for i, code in enumerate(codes)))
    bits = [8 * struct.calcsize(code) for code in codes]
    lows = [-(1 << n - 1) if code.islower() else 0 for code, n in zip(codes, bits)]
    highs = [(1 << n - code.islower()) - 1 for code, n in zip(codes, bits)]
    got = any_kernel.fields(event(*lows), event(*highs), options=options)
    assert [list(fields[f"f{i}"] for i in range(len(codes))) for fields in got] == [lows, highs]


@pytest.mark.parametrize("options", [(), ("--old-generic",)])
def test_fixed_arrays_of_any_element(any_kernel, options):
    event = any_kernel.event(
        "g/e",
        ("nid_t nid[3]", "3I"),
        ("s16 small[2]", "2h"),
        ("u64 wide[]", "2Q"),
        ("unsigned char mac[6]", "6B"),
        ("__u8 address[4]", "4B"),
        ("s8 signs[2]", "2b"),
        ("int grid[2][2]", "4i"),
        ("char names[2][4]", "8s"),
        ("uuid_t uuid", "3s"),
        ("nid_t one[3]", "I"),
    )
    record = event(
        7,
        8,
        9,
        -1,
        2,
        2**64 - 1,
        0,
        1,
        0,
        2,
        0,
        3,
        255,
        10,
        0,
        0,
        1,
        -128,
        127,
        1,
        2,
        3,
        -4,
        b'a"\0xfull',
        b"\1\0\2",
        77,
    )
    assert any_kernel.fields(record, options=options) == [
        {
            "nid": "{7,8,9}",
            "small": "{-1,2}",
            "wide": "{18446744073709551615,0}",
            "mac": "{1,0,2,0,3,255}",
            "address": "{10,0,0,1}",
            "signs": "{-128,127}",
            "grid": "{1,2,3,-4}",
            "names": r'{"a\"","full"}',
            "uuid": "{1,0,2}",
            "one": "{77}",
        }
    ]


@pytest.mark.parametrize("options", [(), ("--old-generic",)])
def test_dynamic_arrays_and_string_arrays(any_kernel, options):
    event = any_kernel.event(
        "g/e",
        ("__data_loc u16[] shorts", "I"),
        ("__data_loc u8[] raw", "I"),
        ("__data_loc char[][2] argv", "2I"),
        ("__data_loc u64[] none", "I"),
    )
    tail = struct.pack(any_kernel.order + "2H", 513, 2) + b"\0\xff" + b"ls\0" + b"a\\b\0"
    record = event(
        locator(28, 4), locator(32, 2), locator(34, 3), locator(37, 4), locator(41, 0), tail=tail
    )
    assert any_kernel.fields(record, options=options) == [
        {"shorts": "{513,2}", "raw": "{0,255}", "argv": r'{"ls","a\\b"}', "none": "{}"}
    ]


def test_rel_loc_counts_from_the_end_of_its_field(any_kernel):
    event = any_kernel.event("g/e", ("__rel_loc char[] text", "I"), ("__rel_loc u32[] words", "I"))
    tail = b"abc\0" + struct.pack(any_kernel.order + "2I", 5, 6)
    assert any_kernel.fields(event(locator(4, 4), locator(4, 8), tail=tail)) == [
        {"text": "abc", "words": "{5,6}"}
    ]


def test_cpu_masks_are_the_numbers_of_their_cpus(any_kernel):
    event = any_kernel.event(
        "g/e",
        ("__data_loc cpumask_t cpus", "I"),
        ("__rel_loc unsigned long[] bits", "I"),
        print_format='"%s", __get_rel_bitmask(bits)',
    )
    bits, size = 1 | 1 << 33 | 1 << 127, any_kernel.long_size
    order = "little" if any_kernel.order == "<" else "big"
    tail = b"".join(
        (bits >> 8 * at & (1 << 8 * size) - 1).to_bytes(size, order) for at in range(0, 16, size)
    )
    assert any_kernel.fields(event(locator(16, 16), locator(0, 16), tail=tail)) == [
        {"cpus": "{0,33,127}", "bits": "{0,33,127}"}
    ]


def test_a_mask_that_outgrows_perfettos_integer_becomes_a_list(capture):
    event = capture.event(
        "ipi/ipi_raise",
        ("__data_loc unsigned long[] target_cpus", "I"),
        print_format='"%s", __get_bitmask(target_cpus)',
    )
    capture.add(
        event(locator(12, 16), tail=struct.pack("<2Q", 5 << 32, 0)),
        event(locator(12, 16), tail=struct.pack("<2Q", 1, 1)),
    )
    assert [event.values for event in capture.convert().trace.events] == [
        {"target_cpus": 5 << 32},
        {"target_cpus_bits": "{0,64}"},
    ]


def test_the_largest_values_fit(tmp_path):
    capture = Capture(tmp_path / "capture", page_size=65536)
    event = capture.event("g/e", ("__data_loc cpumask_t cpus", "I"), ("__data_loc s8[] signs", "i"))
    (fields,) = capture.fields(event(locator(16, 32000), locator(16, 32000), tail=b"\xff" * 32000))
    assert fields == {
        "cpus": "{%s}" % ",".join(map(str, range(256000))),
        "signs": "{%s}" % ",".join(["-1"] * 32000),
    }


def test_array_bounds_may_be_macros_and_names_may_hold_digits(capture):
    event = capture.event(
        "g/e",
        ("char comm[TASK_COMM_LEN]", "16s"),
        ("u64 a1[(2 * sizeof(u64)) / sizeof(u64)]", "2Q"),
        ("int _2nd", "i"),
    )
    assert capture.fields(event(b"name", 1, 2, 3)) == [{"comm": "name", "a1": "{1,2}", "_2nd": 3}]


def test_a_string_without_a_terminator_ends_with_its_field_or_record(capture):
    event = capture.event(
        "g/e", ("char fixed[4]", "4s"), ("__data_loc char[] located", "I"), ("char rest[]", "0s")
    )
    record = event(b"full", locator(16, 3), b"", tail=b"abcdefgh")
    assert capture.fields(record, record)[0] == {
        "fixed": "full",
        "located": "abc",
        "rest": "abcdefgh",
    }


def test_strings_of_every_length(capture):
    texts = ["x" * size for size in [*range(140), 3000]]
    assert capture.fields(*map(capture.mark, texts)) == [{"buf": f"{text}\n"} for text in texts]


def test_a_zero_locator_is_an_empty_value(capture):
    assert capture.fields(capture.event("g/e", ("__data_loc char[] s", "I"))(0)) == [{"s": ""}]


def test_a_two_byte_locator_is_an_offset(capture):
    event = capture.event("g/e", ("__data_loc name", "H"))
    assert capture.fields(event(12, tail=b"..old\0junk")) == [{"name": "old"}]


def test_a_locator_outside_the_record_costs_only_its_field(capture):
    event = capture.event("g/e", ("__data_loc char[] s", "I"), ("int n", "i"))
    capture.add(event(locator(12, 200), 5))
    result = capture.convert(status=1)
    assert [event.fields for event in result.trace.events] == [{"n": 5}]
    assert "g/e.s was left out of 1 events" in result.log


def test_an_event_may_have_only_common_fields(capture):
    assert capture.fields(capture.event("g/e")()) == [{}]


def test_a_realtime_kernels_common_fields_leave_a_gap(capture):
    common = COMMON + [("unsigned char common_preempt_lazy_count", 8, 1, 0)]
    event = capture.event(
        "power/cpu_idle", (None, "4x"), ("u32 state", "I"), ("u32 cpu_id", "I"), common=common
    )
    assert capture.fields(event(3, 1)) == [{"state": 3, "cpu_id": 1}]


def test_attributes_in_a_type_are_skipped(capture):
    event = capture.event(
        "g/e",
        ("const char __attribute__((user)) * path", "Q"),
        ("u16 __attribute__((aligned(2))) pair[2]", "2H"),
    )
    assert capture.fields(event(0x10, 1, 2)) == [{"path": "0x10", "pair": "{1,2}"}]


@pytest.mark.parametrize(
    "print_format",
    ['"%d\\', '"never closed', '"%d", ((REC))->n', "", '"\n\tfield:int fake;\toffset:0;\tsize:4;"'],
)
def test_the_print_format_cannot_spoil_an_event(capture, print_format):
    event = capture.event("g/e", ("int n", "i"), print_format=print_format)
    assert capture.fields(event(5)) == [{"n": 5}]


def test_a_known_field_is_converted_when_its_type_has_changed(capture):
    event = capture.event(
        "workqueue/workqueue_queue_work",
        ("unsigned int req_cpu", "I"),
        ("long cpu", "q"),
        ("void * workqueue", "Q"),
    )
    idle = capture.event("power/cpu_idle", ("int state", "i"), ("u64 cpu_id", "Q"))
    assert capture.fields(event(8192, -(2**40), 0xFFFF888000001000), idle(-1, 2**40)) == [
        {"req_cpu": 8192, "cpu": -(2**40), "workqueue": "0xffff888000001000"},
        {"state": 2**64 - 1, "cpu_id": 2**40},
    ]


def test_what_a_message_cannot_hold_becomes_an_extra_field(capture):
    event = capture.event(
        "power/cpu_idle", ("char state[4]", "4s"), ("u32 cpu_id", "I"), ("int added", "i")
    )
    capture.add(event(b"C1", 1, 9))
    (usual,) = capture.convert().trace.events
    assert (usual.fields, usual.extras) == ({"cpu_id": 1}, {"state": "C1", "added": 9})
    (whole,) = capture.convert("--self-describe", "power/*").trace.events
    assert (whole.group, whole.fields) == ("power", {"state": "C1", "cpu_id": 1, "added": 9})


def test_a_declaration_without_a_name_gets_one(capture):
    event = capture.event("g/e", ("int", "i"), ("int n", "i"))
    assert capture.fields(event(1, 2)) == [{"unnamed": 1, "n": 2}]


def dumped(capture, *options):
    """What `dump` has for the capture, which must be what it has for the converted trace."""
    capture.convert(*options)
    direct, converted = (
        dump(path) for path in (capture.folder, capture.folder.with_suffix(".pftrace"))
    )
    assert [e["fields"] for e in direct] == [e["fields"] for e in converted]
    return [event["fields"] for event in direct]


def test_characters_that_the_kernel_prints_as_numbers_keep_their_zeros(capture):
    event = capture.event(
        "g/e",
        ("char kind[16]", "16s"),
        ("char peer[6]", "6s"),
        ("char name[4]", "4s"),
        print_format='"%pU %*s %pM", REC->kind, 4, REC->name, REC->peer',
    )
    capture.add(event(bytes(range(16)), b"\2\0\0\xff\0\1", b"a\0bc"))
    assert dumped(capture) == [{"kind": [*range(16)], "peer": [2, 0, 0, 255, 0, 1], "name": "a"}]


@pytest.mark.parametrize("name", ["regmap/regcache_sync", "power/cpu_idle"])
def test_no_two_fields_have_one_name(capture, name):
    capture.write("kallsyms", "ffffffff81000000 T first\n")
    declared = ["int state", "int state", "int state_2", "void * fn", "int fn_symbol"]
    event = capture.event(name, *zip(declared, "iiiQi"))
    capture.add(event(1, 2, 3, 0xFFFFFFFF81000000, 5))
    capture.convert()
    for path in (capture.folder, capture.folder.with_suffix(".pftrace")):
        fields = dump(path)[0]["fields"]
        assert (fields["state"], fields["state_2"], fields["fn_symbol"]) == (1, 3, 5)
        assert {2, "first"} <= set(fields.values())


def test_the_built_in_format_of_markers_takes_no_other_events_id(capture):
    shutil.rmtree(capture.folder / "events/ftrace")
    assert capture.fields(capture.event("g/e", ("int n", "i"), id=5)(7)) == [{"n": 7}]


def test_a_system_calls_arguments_have_their_declared_types(any_kernel):
    word = "Q" if any_kernel.long_size == 8 else "I"
    declared = ["pid_t pid", "int dfd", "unsigned int fd", "off_t offset", "size_t count"]
    event = any_kernel.event("syscalls/sys_enter_call", *((text, word) for text in declared))
    most = 256**any_kernel.long_size - 1
    any_kernel.add(event(2**32 - 4321, 2**32 - 100, 2**32 - 1, most, most))
    assert dumped(any_kernel) == [
        {"pid": -4321, "dfd": -100, "fd": 2**32 - 1, "offset": -1, "count": most}
    ]


def test_code_in_any_field_or_stack_gets_its_symbol(capture):
    start = 0xFFFFFFFF81000000
    capture.write("kallsyms", f"{start:x} T _stext\n{start + 0x100:x} T second\n")
    known = capture.event(
        "kmem/kmalloc",
        ("unsigned long call_site", "Q"),
        ("int node", "i"),
        print_format='"%pS %d", (void *)REC->call_site, REC->node',
    )
    other = capture.event(
        "g/e",
        ("u64 where", "Q"),
        ("u64 count", "Q"),
        ("s32 caller_offs", "i"),
        ("unsigned long caller[2]", "2Q"),
        print_format='"%ps %llu %pS", REC->where, REC->count, (void *)(_stext + REC->caller_offs)',
    )
    capture.add(known(start + 0x114, -1), other(start + 0x100, start, 0x104, start + 0x108, 7))
    first, second = dumped(capture)
    assert first == {"call_site": start + 0x114, "call_site_symbol": "second+0x14", "node": -1}
    assert {key: value for key, value in second.items() if key.endswith("_symbol")} == {
        "where_symbol": "second",
        "caller_offs_symbol": "second+0x4",
        "caller_symbol": ["second+0x8", ""],
    }


def test_a_vendor_event_is_matched_on_the_fields_present(capture):
    one = capture.event(
        "dpu/tracing_mark_write",
        ("int pid", "i"),
        ("bool trace_begin", "B"),
        ("char trace_name[8]", "8s"),
    )
    other = capture.event(
        "g2d/tracing_mark_write", ("char type", "b"), ("int value", "i"), ("char name[8]", "8s")
    )
    assert capture.fields(one(1, 1, b"old"), other(66, 7, b"new")) == [
        {"pid": 1, "trace_begin": 1, "trace_name": "old"},
        {"type": 66, "value": 7, "name": "new"},
    ]


def test_a_four_byte_function_pointer_is_symbolized(tmp_path):
    capture = Capture(tmp_path / "capture", long_size=4)
    capture.write("kallsyms", "c0100000 T work_function\n")
    known = capture.event(
        "workqueue/workqueue_execute_start", ("void * work", "I"), ("void * function", "I")
    )
    other = capture.event("g/e", ("void *callback", "I"))
    capture.add(known(0xD0000000, 0xC0100000), other(0xC0100014), known(1, 0))
    first, second, third = capture.convert().trace.events
    assert first.symbols[first.fields["function"]] == "work_function"
    assert first.fields["work"] == 0xD0000000
    assert second.fields["callback_symbol"] == "work_function+0x14"
    assert (third.symbols[third.fields["work"]], third.fields["function"]) == ("0x1", 0)


def test_a_string_pointer_is_its_text_or_else_its_address(capture):
    capture.write(
        "printk_formats",
        '0x10 : "say \\"hi\\"\\n"\n0x20 : "cut\\\n0x30 : "\n' '0x40 : "ends in \\"\n',
    )
    event = capture.event("g/e", ("const char * s", "Q"))
    assert [f["s"] for f in capture.fields(*map(event, (0x10, 0x20, 0x30, 0x40)))] == [
        'say "hi"\n',
        "0x20",
        "0x30",
        "ends in \\",
    ]


@pytest.mark.parametrize("count", [31, 32, 200])
def test_fields_past_perfettos_limit_are_folded(capture, count):
    event = capture.event(
        "g/e",
        *((f"int f{i}", "i") for i in range(count - 2)),
        ("char text[8]", "8s"),
        ("u8 list[2]", "2B"),
    )
    (got,) = capture.fields(event(*range(0, 2 - count, -1), b'a "b"', 1, 2))
    want = {f"f{i}": -i for i in range(count - 2)} | {"text": 'a "b"', "list": "{1,2}"}
    if count > 31:
        rest = " ".join(f"f{i}={-i}" for i in range(30, count - 2))
        want = dict(list(want.items())[:30])
        want["more_fields"] = (rest + r' text="a \"b\"" list={1,2}').strip()
    assert got == want


def test_a_kernel_stack_has_as_many_frames_as_were_recorded(capture):
    capture.event(
        "ftrace/kernel_stack",
        ("int size", "i"),
        (None, "4x"),
        ("unsigned long caller[8]", "8Q"),
        id=4,
    )
    records = [struct.pack(f"<HHiii{n}Q", 4, 0, PID, n, 0, *range(n)) for n in (2, 11)]
    assert [len(re.findall(r"\d+", f["caller"])) for f in capture.fields(*records)] == [2, 11]


def test_a_rename_without_a_pid_gets_the_common_one(capture):
    event = capture.event("task/task_rename", ("char newcomm[16]", "16s"))
    assert capture.fields(event(b"new")) == [{"newcomm": "new", "pid": PID}]


def test_the_highest_event_id_works_beside_the_lowest(capture):
    low, high = (capture.event(f"g/e{id}", ("int n", "i"), id=id) for id in (1, 65535))
    assert capture.fields(high(1), low(2)) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "no ID"),
        ("ID: 70000\nfield:int a; offset:0; size:4;", "no ID"),
        ("ID: 9\n", "no fields"),
        ("ID: 9\nfield:int a; offset:99999999999; size:4;", "no usable offset"),
        ("ID: 9\nfield:int a", "no usable offset"),
        ("ID: 9\n" + "field:int a; offset:0; size:4;\n" * 1025, "more than 1024 fields"),
        ("ID: 9\nfield:__data_loc char[][9] a; offset:0; size:400000;", "more than 64 MiB"),
        ("ID: 5\nfield:int a; offset:0; size:4;", "same ID as ftrace/print"),
    ],
)
def test_a_bad_format_costs_only_its_own_events(capture, text, cause):
    bad = capture.event("g/bad", id=9)
    capture.write("events/g/bad/format", text)
    capture.add(capture.mark("before"), bad(), capture.mark("after"))
    result = capture.convert(status=1)
    assert result.trace.markers == ["before", "after"]
    assert re.search(f"g/bad.*{cause}", result.log)
    assert "skipped 1 events that have no usable format" in result.log
