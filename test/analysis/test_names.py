"""The names in `dump`'s lines, judged by the kernel's own text and by handmade print formats."""
import collections
import errno
import re
import signal

import pytest

from support import marks
from support.handmade_traces import bundle, event, of_service
from support.other_tracers import dump, succeed
from support.product import CAPTURES

KERNEL_LINE = re.compile(r"-\d+ +\[(\d+)\] (\S+) +\d+\.\d+: (\w+): (.*)")
OUR_LINE = re.compile(r"-\S+ +\[(\d+)\] (.) +\d+\.\d+: (\w+):(.*)")


def words(text):
    return set(re.split(r"[\s=|,\[\]():]+", text))


def names_in_format(folder, name):
    """Matches the words that are made of the strings among a print format's arguments."""
    found, paths = set(), list(folder.glob(f"events/*/{name}/format"))
    for path in paths:
        strings = re.findall(r'"((?:[^"\\]|\\.)*)"', path.read_text().split("print fmt:")[1])
        found |= {word for text in strings[1:] for word in words(text)} - {""}
    return paths and re.compile(f"(?:{'|'.join(map(re.escape, found)) or '(?!)'})+")


@marks.slow
@pytest.mark.parametrize("is_converted", [False, True])
@pytest.mark.parametrize("name", [name for name in CAPTURES if "funcgraph" not in name])
def test_each_name_in_the_kernels_text_is_in_our_line(captured, tmp_path, name, is_converted):
    folder = path = captured(name)
    if is_converted:
        succeed("convert", folder, "-o", path := tmp_path / "out")
    ours = collections.defaultdict(collections.deque)  # a CPU's events of one kind are in order
    for found in filter(None, map(OUR_LINE.search, succeed("dump", path).stdout.split("\n"))):
        cpu, context, kind, fields = found.groups()
        ours[cpu, kind].append((context, fields))
    patterns, compared = {}, 0
    for line in (folder / "trace.txt").read_text(errors="replace").split("\n"):
        if not (found := KERNEL_LINE.search(line)):
            continue
        cpu, flags, kind, text = found.groups()
        if kind not in patterns:
            patterns[kind] = names_in_format(folder, kind)
        if not patterns[kind]:  # a marker, or the caller of trace_printk
            continue
        context, fields = ours[cpu, kind].popleft()
        names = set(filter(patterns[kind].fullmatch, words(text)))
        assert context == flags[2] and names <= words(fields), (line, fields)
        compared += len(names)
    assert compared or "mixed" not in name


def shown(save, text, **values):
    print_format = {"group": "block", "name": "block_rq_issue", "text": text.encode()}
    path = save(
        {"print_format": print_format}, bundle(0, event(1, 1, "block/block_rq_issue", **values))
    )
    assert dump(path)[0]["fields"] == values
    assert succeed("dump", "--raw", path).stdout.split(": ")[-1].split() == [
        f"{k}={v}" for k, v in values.items()
    ]
    return succeed("dump", path).stdout.split("block_rq_issue: ")[1].strip()


FLAGS = '{ 1 << 0, "A" }, { (u32)0x6u, "B" "C" }, { UNRESOLVED, "D" }, { 0, ((void *)0) }'


@pytest.mark.parametrize(
    "text, value, want",
    [
        (f'"%s", __print_flags(REC->bytes, "|", {FLAGS})', 7, "A|BC"),
        (f'"%s", __print_flags(REC->bytes, "|", {FLAGS})', 0x13, "A|0x12"),
        (f'"%s", __print_flags(REC->bytes, "|", {FLAGS})', 0, "0"),
        (f'"%d %s", REC->bytes, __print_flags(REC->bytes & 1, "|", {FLAGS})', 3, "3(A)"),
        ('"%s", __print_symbolic(REC->bytes, { -1, "ALL" }, { 2, "TWO" })', 2**32 - 1, "ALL"),
        ('"%s", __print_symbolic(REC->bytes, { 2, "TWO" })', 3, "3"),
        ('"%*d %s", 4, 1, REC->bytes / 2 % 3 == 1 && !(REC->bytes > 9) ? "y" : "n"', 8, "8(y)"),
        ("\"%c%c\", REC->bytes & 1 ? 'r' : '-', REC->bytes & 2 ? 'w' : '-'", 2, "2(-w)"),
        ('"%s", unknown_function(REC->bytes)', 5, "5"),
        ('"%s", 1 / (REC->bytes - 5) ? "a" : "b"', 5, "5"),
        ('"%s", ' + "(" * 5000 + 'REC->bytes ? "a" : "b"' + ")" * 5000, 5, "5"),
        ('"%08lx", (unsigned long)REC->bytes', 255, "0xff"),
        ('"%o", REC->bytes', 8, "010"),
        ('"%s", REC->bytes ? "\x1b[2J" : ""', 1, r"1(\x1b[2J)"),
    ],
    ids=range(14),
)
def test_a_print_format_names_a_value(save, text, value, want):
    assert shown(save, text, bytes=value) == f"bytes={want}"


def test_errnos_signals_and_system_calls_have_this_systems_names(save):
    system = of_service(system_info={"utsname": {"machine": "x86_64"}})
    events = [
        event(n, 1, "raw_syscalls/sys_exit", id=257, ret=2**64 - n) for n in errno.errorcode
    ]
    events += [event(200 + n, 1, "signal/signal_deliver", sig=n) for n in range(1, 32)]
    text = succeed(
        "dump", save(system, bundle(0, *sorted(events, key=lambda e: e["timestamp"])))
    ).stdout
    errors = re.findall(r"id=257\(openat\) ret=-(\d+)\((\w+)\)", text)
    assert (
        [getattr(errno, name) for _, name in errors]
        == [int(n) for n, _ in errors]
        == sorted(errno.errorcode)
    )
    assert [getattr(signal, name) for name in re.findall(r"sig=\d+\((\w+)\)", text)] == list(
        range(1, 32)
    )


def test_a_print_format_is_stored_once(captured, tmp_path):
    succeed("convert", captured("x86_64-6.1-mixed"), "-o", tmp_path / "out")
    assert (tmp_path / "out").read_bytes().count(b"prev_state=%s%s") == 1
