"""trace.dat files, judged by `trace-cmd report -R`."""
import os
import re
import resource
import struct
import subprocess

import pytest

from support import trace_dat
from support.handmade import PID, Capture
from support.marks import optimised
from support.messages import complaints, says
from support.other_tracers import dump, json_lines, peer, report, succeed, trace_cmd, trace_cmd_text
from support.product import OPTIMISED, SANITIZED, convert, run

RECORDED = [
    *(f"{machine}/{name}" for machine in ("amd64", "armhf", "s390x") for name in ("v6", "zstd")),
    *(f"amd64/{name}" for name in "v7 instance-v6 instance-v7 date offset counter overrun".split()),
]
DATE, CLOCK, OFFSET, TIME_SHIFT, TICKS = 1, 4, 7, 12, 14


@pytest.fixture
def dat(recorded):
    return lambda name: recorded / f"trace-cmd-{name}.dat"


def is_spelt(text, value, symbol, order):
    """trace-cmd prints a number as the event's print format does, and an array as its bytes."""
    if text.startswith("ARRAY["):
        data = bytes.fromhex(text[6:-1].replace(",", ""))
        items = value if isinstance(value, list) else list(map(int, value[1:-1].split(",")))
        size = len(data) // len(items)
        return data == b"".join((item % 256**size).to_bytes(size, order) for item in items)
    if isinstance(value, str):
        return text == value.rstrip("\n")
    spellings = {f"{value:03}", str(value), (symbol or "").partition("+")[0]}
    for bits in (32, 64):
        if -(1 << bits - 1) <= value < 1 << bits:
            unsigned = value % (1 << bits)
            signed = unsigned - (unsigned >> bits - 1 << bits)
            spellings |= {str(unsigned), str(signed), hex(unsigned), f"{unsigned:x}"}
    return text in spellings or (text, value) == ("(nil)", 0)


def rate(name):
    """The options that make a tick a nanosecond."""
    return ["--tick-rate", str(10**9)] * ("counter" in name)


def by_time(lines):
    return sorted(lines, key=lambda line: (line.time, line.cpu))


@pytest.mark.parametrize("name", RECORDED)
def test_dump_has_the_events_times_and_fields_of_trace_cmd(dat, name):
    want, got = trace_cmd(dat(name)), [
        e for e in dump(dat(name), *rate(name)) if e["kind"] != "loss"
    ]
    assert len(want) > 50 and [e["time"] for e in got] == sorted(line.time for line in want)
    order = "big" if "s390x" in name else "little"
    for event, line in zip(sorted(got, key=lambda e: (e["time"], e["cpu"])), by_time(want)):
        assert (event["cpu"], event["tid"], event["name"]) == (line.cpu, line.tid, line.name)
        assert event.get("instance", "") == line.instance
        fields = event["fields"]
        assert [key for key in fields if not key.endswith("_symbol")] == list(line.fields)
        for key, text in line.fields.items():
            symbol = fields.get(f"{key}_symbol")
            assert is_spelt(text, fields[key], symbol, order), (line, key)
    assert ("second" in {line.instance for line in want}) == ("instance" in name)


@pytest.mark.parametrize("name", RECORDED)
def test_a_perfetto_trace_has_them_too(dat, tmp_path, name):
    want = by_time(trace_cmd(dat(name)))
    got = by_time(
        convert(dat(name), tmp_path / "out", "--no-compact-sched", *rate(name)).trace.events
    )
    order = "big" if "s390x" in name else "little"
    assert [(e.time, e.cpu, e.pid, e.name) for e in got] == [
        (line.time, line.cpu, line.tid, line.name) for line in want
    ]
    for event, line in zip(got, want):
        for key, text in line.fields.items():
            value, symbol = event.values[key], None
            if key in ("function", "ip", "call_site") and value in event.symbols:
                value = symbol = event.symbols[value]
            # trace-cmd leaves some addresses unnamed; Perfetto's dev_t is the C library's.
            if not (symbol and text.startswith("0x")) and key != "s_dev":
                assert is_spelt(text, value, symbol, order), (line, key)


def test_lines_of_text_are_those_of_trace_cmd(dat):
    def wakeless(text):
        """The names of tasks are left aside: trace-cmd has only the last of each."""
        return re.findall(r"-(\d+ \[.* sched_switch: .*)", re.sub(" +", " ", text))

    want = wakeless(trace_cmd_text(dat("amd64/v7")))
    assert want and wakeless(succeed("dump", "--raw", dat("amd64/v7")).stdout) == want


def test_names_of_tasks_that_started_during_the_recording(dat, tmp_path):
    lines = trace_cmd(dat("amd64/v6"))
    started = {int(line.fields["child_pid"]) for line in lines if "child_pid" in line.fields}
    want = {line.tid: line.comm for line in lines if line.tid}
    assert {"ls", "sleep"} <= {want[tid] for tid in started}
    trace = convert(dat("amd64/v6"), tmp_path / "out").trace
    saved = {entry["tid"]: entry["comm"] for entry in trace.all("generic_kernel_task_rename_event")}
    assert want.items() <= saved.items()
    last = {event["tid"]: event["comm"] for event in dump(dat("amd64/v6"))}
    assert all(last[tid] == want[tid] for tid in started)


def test_loss_marks_are_carried_over(dat, tmp_path):
    path, out = dat("amd64/overrun"), tmp_path / "out"
    drops = re.findall(r"CPU:(\d+) \[(\d*) ?EVENTS DROPPED\]", trace_cmd_text(path))
    want = sorted((int(cpu), int(count or 0)) for cpu, count in drops)
    assert len(want) == 2
    trace = convert(path, out).trace
    assert sorted(b["cpu"] for b in trace.bundles if b.get("lost_events")) == [c for c, _ in want]
    convert(out, tmp_path / "again")
    for source in (path, out, tmp_path / "again"):
        losses = [e for e in dump(source) if e["kind"] == "loss"]
        assert sorted((e["cpu"], e.get("count", 0)) for e in losses) == want
    stats = peer("trace-cmd", "report", "--stat", "-i", path).stdout
    lost = sum(map(int, re.findall(r"^overrun: (\d+)", stats, re.M)))
    assert report(path)["loss"].items() >= {"events": lost, "gaps": 2, "uncounted_gaps": 0}.items()


def write(capture, version, options=()):
    """The version is 6, or the compression of version 7."""
    path, layout = capture.folder.parent / "in", trace_dat.Layout.of(capture.folder, capture.order)
    if version == 6:
        trace_dat.write_version_6(path, capture.folder, layout, options)
    else:
        trace_dat.write_version_7(path, capture.folder, layout, version, options)
    return path


def marks_in(events):
    return [event["fields"]["buf"].strip() for event in events if event["kind"] != "loss"]


@pytest.mark.parametrize("version", [6, "none", "zlib", "zstd"])
@pytest.mark.parametrize("order, long_size", [("<", 8), ("<", 4), (">", 8), (">", 4)])
def test_each_layout_without_symbols_names_or_a_clock(tmp_path, version, order, long_size):
    capture = Capture(tmp_path / "capture", 512, long_size, order)
    inode = capture.event("own/inode", ("u64 ino", "Q"))
    capture.add(*(inode(2**63 + n) for n in range(400)), time=5000)
    options = [(OFFSET, b"-100\0"), (0x1234, b"an option of the future")]
    result = convert(write(capture, version, options), tmp_path / "out")
    assert complaints(result.log) == []
    assert [(e.time, e.pid, e.fields["ino"]) for e in result.trace.events] == [
        (4901 + n, PID, 2**63 + n) for n in range(400)
    ]


@optimised
def test_the_program_has_large_file_support():
    """A 32-bit build without it cannot stat a file whose inode number has 64 bits."""
    imported = re.findall(r" U (\w+)", succeed("-D", OPTIMISED, program="nm").stdout)
    assert {"fstat64", "readdir64", "pread64"} <= set(imported)
    assert not {"stat", "fstat", "fstatat", "readdir", "pread", "lseek"} & set(imported)


def test_pages_beyond_4_gib(capture):
    capture.add(capture.mark("far"))
    path = write(capture, 6)
    data = path.read_bytes()
    with open(path, "r+b") as file:
        file.seek(data.index(b"flyrecord") + 10)
        file.write(struct.pack("<Q", 5 << 30))
        file.seek(5 << 30)
        file.write(data[-4096:])
    assert marks_in(dump(path)) == ["far"]
    path.unlink()


@pytest.mark.parametrize(
    "option",
    [
        (DATE, b"0x5f5e100\0"),
        (TICKS, struct.pack("<IIQ", 5, 1, 0)),
        (TIME_SHIFT, struct.pack("<QIII3Q", 1, 0, 1, 1, 0, 777, 1)),
        (
            TIME_SHIFT,
            struct.pack("<QIII9Q", 1, 1, 1, 3, 0, 2**29, 2**31, 50, 9000, 70, 1, 1, 1),
        ),
    ],
    ids=["date", "ticks", "guest", "drifting guest"],
)
def test_corrections_of_time_are_trace_cmds(capture, option):
    capture.add(*map(capture.mark, range(8)), deltas=[1, 1 << 28] * 4)
    path = write(capture, 6, [option])
    want = [line.time for line in trace_cmd(path)]
    assert len(want) == 8 and want[0] != 1001
    assert [event["time"] for event in dump(path)] == want


@pytest.mark.parametrize("version", [6, "none", "zlib", "zstd"])
def test_a_cut_file_gives_what_is_left(capture, tmp_path, version):
    texts = [f"{n:07}" for n in range(4000)]
    capture.add(*map(capture.mark, texts))
    path = write(capture, version)
    size = 4096 + (path.stat().st_size - 4096) * 3 // 4 + 100
    os.truncate(path, size)
    result = convert(path, tmp_path / "out", status=1)
    assert re.search(r"at offset \d+", result.log) and "the input is damaged" in result.log
    got = result.trace.markers
    assert len(got) > 2500 and got == texts[: len(got)]
    if version == 6:  # each record takes 32 bytes, and a page has 127
        assert len(got) == (size // 4096 - 1) * 127 + (size % 4096 - 16) // 32
        assert f"at offset {size}" in result.log


@pytest.mark.parametrize("name", ["amd64/v6", "amd64/v7", "s390x/zstd"])
def test_a_recorded_file_that_is_cut_anywhere_invents_nothing(dat, tmp_path, name):
    want = {(line.time, line.tid, line.name) for line in trace_cmd(dat(name))}
    data, counts = dat(name).read_bytes(), []
    for size in (12, 100, *(len(data) * eighths // 8 for eighths in (1, 4, 6, 7))):
        (tmp_path / "cut").write_bytes(data[:size])
        result = succeed("dump", "--json", tmp_path / "cut", status=1)
        assert re.search(r"offset \d+", result.stderr)
        got = [(e["time"], e["tid"], e["name"]) for e in json_lines(result.stdout) if "name" in e]
        assert set(got) <= want
        counts.append(len(got))
    assert counts == sorted(counts) and counts[-1] > len(want) // 2


def test_a_damaged_page_costs_only_its_own_events(capture):
    for time, text in [(1000, "a"), (2000, "b"), (3000, "c")]:
        capture.add(capture.mark(text), time=time)
    path = write(capture, 6)
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, len(data) - 8192 + 8, 70000)
    path.write_bytes(data)
    result = succeed("dump", "--json", path, status=1)
    assert marks_in(json_lines(result.stdout)) == ["a", "c"]
    assert f"at offset {len(data) - 8192}: a page of CPU 0 is damaged" in result.stderr


@optimised
@pytest.mark.parametrize("version", [6, "zlib"])
def test_no_size_or_count_in_the_header_is_trusted(capture, version):
    """Each word in turn claims 2 GiB, in a process that may have 64 MiB."""
    capture.add(capture.mark("x"))
    path = write(capture, version)
    data = path.read_bytes()
    texts = re.sub(rb"[\t-~]{8,}", lambda text: b"." * len(text[0]), data)
    places = [at for at in range(10, len(data) - 4) if re.match(rb"[^.\0].?\0\0", texts[at:], re.S)]
    assert len(places) > 12
    for at in places:
        path.write_bytes(data[:at] + b"\xf0\xff\xff\x7f" + data[at + 4 :])
        result = run(
            "dump",
            path,
            program=OPTIMISED,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (64 << 20,) * 2),
        )
        assert result.returncode in (0, 1) and not says(result.stderr, "memory"), at


@pytest.mark.parametrize(
    "contents, message",
    [
        (b"", "is empty"),
        (b"plain text", "is not a trace.dat file or a Perfetto trace"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"/* CTF 1.8 */", "name its folder"),
        (b"\x17\x08\x44tracing8\0\0\x08\0\x10\0\0", 'version "8", not 6 or 7'),
        (b"\x17\x08\x44tracing7\0\0\x08\0\x10\0\0lz4\0\0" + bytes(8), '"lz4", not zlib or zstd'),
        (b"\x17\x08\x44tracing6\0\0\x08\0\x10\0\0header_page\0", "at offset 30"),
    ],
)
def test_a_refused_file_leaves_the_old_output(tmp_path, contents, message):
    (tmp_path / "trace.dat").write_bytes(contents)
    (tmp_path / "out").write_text("old")
    result = succeed("convert", tmp_path / "trace.dat", "-o", tmp_path / "out", status=1)
    assert message in result.stderr and (tmp_path / "out").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["out", "trace.dat"]


def test_the_kind_is_told_by_content_also_in_a_pipe(dat):
    with subprocess.Popen(["cat", dat("amd64/zstd")], stdout=subprocess.PIPE) as source:
        assert len(dump("-", stdin=source.stdout)) == len(trace_cmd(dat("amd64/zstd")))


def test_progress_is_shown_only_on_a_terminal(dat, tmp_path):
    argv = ["convert", dat("amd64/v6"), "-o", tmp_path / "out"]
    assert "%" not in succeed(*argv).stderr
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run([SANITIZED, *argv], stderr=terminal, timeout=120, check=True)
        os.set_blocking(ours, False)
        assert re.search(rb"traceferry: +\d+%\r", screen.read(4096))
