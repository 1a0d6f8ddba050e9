"""Slices and counters from tracepoints, and trace_printk, with plain files in place of tracefs."""
import struct

from support.peers import ftrace
from support.product import SANITIZED, run
from support.trace import Trace, timeline


def record(kernel, tmp_path, options):
    (tmp_path / "config").write_text(ftrace(options=options))
    result = run(
        "record",
        "--tracefs",
        kernel.path,
        "-c",
        tmp_path / "config",
        "-t",
        "1ms",
        "-o",
        tmp_path / "out",
    )
    assert result.returncode == 0, result.stderr
    return *timeline(Trace.read(tmp_path / "out")), result.stderr


def events(kernel):
    made = [
        kernel.capture.event(f"g/{name}", ("int id", "i"), ("char what[8]", "8s"))
        for name in ("in", "out")
    ]
    for name in ("in", "out"):
        kernel.capture.write(f"events/g/{name}/enable", "0")
    kernel.capture.write("per_cpu/cpu1/trace_pipe_raw", b"")
    return made


def test_a_slice_follows_its_thread_to_a_cpu_that_is_read_earlier(kernel, tmp_path):
    begin, end = events(kernel)
    kernel.capture.add(begin(-1, b"a"), begin(2, b"b", pid=43), cpu=1, time=100)
    kernel.capture.add(end(5, b"z", pid=43), end(6, b"y"), cpu=0, time=200)
    slices, _, _ = record(kernel, tmp_path, "slice { begin: 'g/in' end: 'g/out' name: 'job' }")
    assert [(s.name, s.thread["tid"], s.start, s.duration, s.args["what"]) for s in slices] == [
        ("job", 42, 101, 101, "y"),
        ("job", 43, 102, 99, "z"),
    ]


def test_a_missed_end_is_closed_and_counted_unless_slices_nest(kernel, tmp_path):
    begin, end = events(kernel)
    kernel.capture.add(end(0, b""), begin(1, b""), begin(2, b""), end(2, b""), end(1, b""))
    slices, _, log = record(kernel, tmp_path, "slice { begin: 'in' end: 'out' }")
    assert [(s.duration, s.depth, "missed_end" in s.args) for s in slices] == [
        (None, 0, False),
        (1, 0, True),
        (1, 0, False),
        (None, 0, False),
    ]
    assert "3 slices had only a beginning or an end" in log
    slices, _, _ = record(kernel, tmp_path, "slice { begin: 'in' end: 'out' nests: true }")
    assert [(s.duration, s.depth) for s in slices[1:]] == [(3, 0), (1, 1)]


def test_a_key_pairs_across_threads_and_a_field_is_a_counter(kernel, tmp_path):
    begin, end = events(kernel)
    kernel.capture.add(begin(-7, b""), begin(8, b""), end(-7, b"", pid=1), end(8, b"", pid=2))
    slices, counters, log = record(
        kernel,
        tmp_path,
        "slice { begin: 'in' end: 'out' key: 'id' } counter { event: 'g/in' field: 'id' } "
        "counter { event: 'in' field: 'di' } counter { event: 'in' field: 'what' }",
    )
    assert [(s.args["id"], s.duration) for s in slices] == [(-7, 2), (8, 2)]
    assert counters == {"g/in.id": [-7, 8]}
    assert 'no field "di"; the nearest is "id"' in log and "what is no number" in log


def test_a_standing_producer_takes_no_probes_unless_allowed(peers, start_service, kernel):
    start_service()
    peers.start_producer(SANITIZED, "producer", "--tracefs", kernel.path)
    kernel.capture.write("uprobe_events", "")
    result = run(
        "record", "--system", "-x", "libc", "-p", "malloc", "-o", peers.work / "out", env=peers.env
    )
    assert result.returncode == 1 and "--allow-probes" in result.stderr
    assert (kernel.path / "uprobe_events").read_text() == ""


def test_trace_printk_comes_out_as_text(capture):
    bprint = capture.event(
        "ftrace/bprint",
        ("unsigned long ip", "Q"),
        ("const char * fmt", "Q"),
        ("u32 buf[]", "0s"),
        id=6,
    )
    bputs = capture.event(
        "ftrace/bputs", ("unsigned long ip", "Q"), ("const char * str", "Q"), id=14
    )
    capture.write(
        "printk_formats",
        '0x20 : "plain"\n0x30 : "%d %s %c %-4hu|%08llx %*d 100%% %pI4"\n',
    )
    # As the kernel's vbin_printf packs them: each aligned to its size, up to 4.
    packed = (
        struct.pack("<i3sc", -5, b"ab", b"x")
        + struct.pack("<HxxQii", 7, 0xBEEF, 3, 9)
        + b"10.0.0.1\0"
    )
    fields = capture.fields(bprint(0, 0x30, b"", tail=packed), bputs(0, 0x20))
    assert fields[0]["buf"] == "%d %s %c %-4d|%08x %*d 100%% %s" % (
        -5,
        "ab",
        "x",
        7,
        0xBEEF,
        3,
        9,
        "10.0.0.1",
    )
    assert fields[1]["str"] == "plain"
