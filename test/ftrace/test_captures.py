"""`convert` on real captures, judged by libtraceevent and by the kernel's own text."""
import collections
import json
import os
import re
import subprocess

import pytest

from support import versions
from support.marks import each_capture, optimised, slow
from support.other_tracers import dump, succeed
from support.product import CAPTURES, OPTIMISED, SANITIZED, Symbols, as_argument, convert, missing
from support.trace import count_events

LINE = re.compile(r"^\s*(.*?)-(\d+)\s+\[(\d+)\] \S+\s+(\d+)\.(\d+): (.*)$", re.M)


def layout(folder):
    sizes = re.findall(r"offset:(\d+);\s*size:(\d+)", (folder / "events/header_page").read_text())
    return sum(map(int, sizes[-1])), int(sizes[1][1]), "big" if "s390x" in folder.name else "little"


def is_code_pointer(event, field):
    return re.match(r"void ?\*", field["type"]) or (
        event.startswith("funcgraph_") and field["name"] == "func"
    )


class Judge:
    """What each field of libtraceevent's reading should look like in a trace."""

    def __init__(self, folder):
        program = SANITIZED.parent / "test/traceevent_dump"
        if not program.exists():
            missing("libtraceevent is not installed")
        _, self.long_size, self.order = layout(folder)
        versions.note_program("libtraceevent")
        output = subprocess.check_output(
            [program, folder, *map(str, layout(folder))],
            env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},  # the judge's leaks are not ours
        )
        self.records = [json.loads(line) for line in output.splitlines()]
        self.symbols = Symbols(folder / "kallsyms")
        self.strings = {
            int(address, 16): text.replace("\\n", "\n")
            for address, text in re.findall(
                r'^(0x\w+) : "(.*)"$', (folder / "printk_formats").read_text(), re.M
            )
        }

    def number(self, event, field):
        value, kind = field["number"], field["type"]
        if is_code_pointer(event, field):
            return (self.symbols.find(value) or [value])[0]
        if kind.endswith("char *"):
            return self.strings.get(value, hex(value))
        if kind == "dev_t":
            return os.makedev(value >> 20, value & 0xFFFFF)
        signed = field["signed"] or (kind == "pid_t" and field["size"] == 4)
        bits = 8 * field["size"]
        if event.startswith("sys_enter_"):
            return as_argument(kind, value, field["size"])
        return value - (1 << bits) if signed and value >> bits - 1 else value

    def value(self, event, field):
        if "number" in field:
            return self.number(event, field)
        data = bytes.fromhex(field["bytes"])
        if re.match(r"(__data_loc )?(const )?char\b", field["type"]):
            return data.partition(b"\0")[0].decode("utf-8", "backslashreplace")
        # libtraceevent knows the size of only some element types.
        size = field["size"] or next(
            size
            for name, size in (
                ("8", 1),
                ("char", 1),
                ("32", 4),
                ("int", 4),
                ("64", 8),
                ("long", self.long_size),
                ("cpumask", self.long_size),
            )
            if name in field["type"]
        )
        items = [
            int.from_bytes(
                data[at : at + size],
                self.order,
                signed=bool(field["signed"]) and "char" not in field["type"],
            )
            for at in range(0, len(data), size)
        ]
        if field["name"] in ("target_cpus", "cpumask"):
            mask = sum(item << 8 * size * at for at, item in enumerate(items))
            items = [bit for bit in range(mask.bit_length()) if mask >> bit & 1]
        return "{%s}" % ",".join(map(str, items))


def as_written(event, field):
    """Puts a field in the terms of the judge."""
    value = event.values[field["name"]]
    if field["name"] == "ip" and "ip" in event.extras:  # an extra field has a function's id
        return event.symbols[value]
    if is_code_pointer(event.name, field):
        name = event.symbols.get(value, hex(value))
        return int(name, 16) if name.startswith("0x") else name
    if isinstance(value, int) and field["name"] == "target_cpus":
        value = [bit for bit in range(64) if value >> bit & 1]
    if isinstance(value, (list, bytes)):
        return "{%s}" % ",".join(map(str, value))
    return value


@each_capture()
def test_every_value_is_what_libtraceevent_reads(captured, tmp_path, name):
    judge = Judge(captured(name))
    entries = sum(
        int(re.search(r"entries: (\d+)", path.read_text())[1])
        for path in captured(name).glob("per_cpu/*/stats")
    )
    assert len(judge.records) == entries
    for options in (
        ["--self-describe", "*"],
        ["--self-describe", "*", "--old-generic"],
        ["--no-compact-sched"],
    ):
        events = convert(captured(name), tmp_path / "out", *options).trace.events
        assert len(events) == entries
        for event, record in zip(events, judge.records):
            assert (event.cpu, event.time, event.pid, event.name) == (
                record["cpu"],
                record["time"],
                record["pid"],
                record["name"],
            )
            for field in record["fields"]:
                if field["name"] == "argv" and event.name == "execve":
                    continue  # libtraceevent reads no string arrays; the kernel's text has them
                want = judge.value(event.name, field)
                if field["name"] == "ip" and "ip" in event.extras:
                    want = judge.symbols.find(want)[0]
                assert as_written(event, field) == want, (event, field)


def converted_bytes(folder, output, program=SANITIZED):
    succeed("convert", folder, "-o", output, program=program)
    assert count_events(output.read_bytes()) > 0
    return output.read_bytes()


@optimised
@each_capture()
def test_both_builds_write_the_same_bytes(captured, tmp_path, name):
    sanitized = convert(captured(name), tmp_path / "sanitized").trace
    assert sanitized.events
    want = (tmp_path / "sanitized").read_bytes()
    assert converted_bytes(captured(name), tmp_path / "optimised", OPTIMISED) == want


def kernel_lines(folder):
    return LINE.findall((folder / "trace.txt").read_text(errors="replace"))


@each_capture([name for name in CAPTURES if "funcgraph" not in name])
def test_events_and_thread_names_match_the_kernels_text(captured, tmp_path, name):
    trace = convert(captured(name), tmp_path / "out", "--no-compact-sched").trace
    lines = sorted(kernel_lines(captured(name)), key=lambda line: int(line[2]))
    assert [(e.cpu, e.pid) for e in trace.events] == [(int(x[2]), int(x[1])) for x in lines]
    late = sum(
        (event.time + 500) // 1000 != int(line[3] + line[4])
        for event, line in zip(trace.events, lines)
    )
    # The kernel's text forgets the deltas of discarded records.
    assert late == (31 if "dynamic" in name else 0)
    names = {entry["tid"]: entry["comm"] for entry in trace.all("generic_kernel_task_rename_event")}
    assert all(names[int(pid)] == comm for comm, pid, *_ in lines if not comm.startswith("<"))
    assert (
        trace.all("system_info")[0]["utsname"]["machine"] in (captured(name) / "uname").read_text()
    )


def numbers(text, base=0):
    return "{%s}" % ",".join(str(int(item, base)) for item in re.split("[,: ]", text) if item)


def cpus(text):
    mask = int(text.replace(",", ""), 16)
    return "{%s}" % ",".join(str(bit) for bit in range(mask.bit_length()) if mask >> bit & 1)


@slow
@pytest.mark.parametrize(
    "name, event, field, pattern, meaning",
    [
        ("x86_64-6.1-dynamic", "execve", "argv", r"^execve: .* argv=(\{.*\})$", str),
        ("x86_64-6.1-dynamic", "open", "how", r"^open: .* how=\{(.*?)\}", numbers),
        ("x86_64-6.1-dynamic", "filp_open", "bytes", r"^filp_open: .* bytes=\{(.*?)\}", numbers),
        ("armhf-6.1-mixed", "ipi_raise", "target_cpus", r"^ipi_raise: target_mask=(\S+)", cpus),
        (
            "s390x-6.1-mixed",
            "sys_enter",
            "args",
            r"^sys_enter: NR \d+ \((.*)\)",
            lambda text: numbers(text, 16),
        ),
        (
            "x86_64-7.2-arrays",
            "dma_map_sg",
            "dma_addrs",
            r"^dma_map_sg: .* dma_addrs=\{(.*?)\}",
            numbers,
        ),
        ("x86_64-7.2-arrays", "dma_map_sg", "lengths", r"^dma_map_sg: .* sizes=\{(.*?)\}", numbers),
        (
            "x86_64-7.2-arrays",
            "scsi_dispatch_cmd_start",
            "cmnd",
            r"^scsi_dispatch_cmd_start:.*raw=(.*)\)",
            lambda text: numbers(text, 16),
        ),
    ],
)
def test_arrays_match_the_kernels_text(captured, tmp_path, name, event, field, pattern, meaning):
    trace = convert(captured(name), tmp_path / "out", "--self-describe", event).trace
    want = [
        meaning(match[1])
        for line in kernel_lines(captured(name))
        if (match := re.search(pattern, line[5]))
    ]
    assert want
    assert collections.Counter(e.fields[field] for e in trace.named(event)) == collections.Counter(
        want
    )


def test_a_system_calls_buffer_is_the_kernels_text_with_all_its_bytes(captured, tmp_path):
    folder = captured("x86_64-7.2-arrays")
    found = [re.search(r"^sys_write\(.*? \(([0-9a-f:]*)", line[5]) for line in kernel_lines(folder)]
    want = [bytes.fromhex(match[1].replace(":", "")) for match in found if match]
    convert(folder, tmp_path / "out")
    for source in (folder, tmp_path / "out"):
        got = [event["fields"] for event in dump(source, "-e", "sys_enter_write")]
        assert any(fields["__buf_val"].startswith("B|") for fields in got)
        assert [
            bytes(fields.get("__buf_val_bytes", fields["__buf_val"].encode())) for fields in got
        ] == want
