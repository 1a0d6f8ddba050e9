"""The programs under test, and small helpers."""
import bisect
import dataclasses
import os
import pathlib
import re
import subprocess

import pytest

from support import ROOT
from support.trace import Trace, bundle_times

OPTIMISED = ROOT / "build/traceferry"
# tools/test names the build with ThreadSanitizer here, for a second run of some tests.
SANITIZED = ROOT / os.environ.get("TRACEFERRY_TEST_BUILD", "build-sanitized") / "traceferry"
CAPTURES = sorted(path.name.removesuffix(".tar.xz") for path in ROOT.glob("test/captures/*.xz"))
assert CAPTURES


def missing(what):
    """CI must not pass for want of a peer or a guest."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)


def run(*arguments, program=SANITIZED, **options):
    return subprocess.run(
        [program, *arguments], capture_output=True, timeout=120, errors="replace", **options
    )


@dataclasses.dataclass
class Converted:
    trace: Trace
    log: str


def convert(folder, output, *options, status=0, program=SANITIZED):
    result = run("convert", folder, "-o", output, *options, program=program)
    assert result.returncode == status, result.stderr
    trace = Trace.read(output)
    check_importable(trace)
    return Converted(trace, result.stderr)


def check_importable(trace):
    """What Perfetto's importer relies on, besides the events."""
    for stats in trace.all("ftrace_stats"):
        assert stats["phase"] in (1, 2) and "ftrace_parse_errors" not in stats
    last = {}
    for packet in trace.packets:
        if bundle := packet.get("ftrace_events"):
            key = packet["trusted_packet_sequence_id"], bundle["cpu"]
            assert bundle["cpu"] < 1024 and bundle.get("ftrace_clock") != 1
            assert bundle["previous_bundle_end_timestamp"] == last.get(key, 0)
            last[key] = max([last.get(key, 0), *bundle_times(bundle)])


def declarations(format_text):
    """Each field's (declaration, name, offset, size), in order."""
    found = re.findall(r"field:\s*(.*?);\s*offset:(\d+);\s*size:(\d+)", format_text)
    return [
        (text, re.findall(r"\w+", re.sub(r"\[[^\]]*\]", " ", text))[-1], int(offset), int(size))
        for text, offset, size in found
    ]


# The size and sign of the C types that system calls take. A size of 0 is a register's.
ARGUMENT_TYPES = {
    name: (size, is_signed)
    for names, size, is_signed in [
        ("int,s32,pid_t,clockid_t,timer_t,mqd_t,key_t,key_serial_t,rwf_t", 4, True),
        ("unsigned,unsigned int,u32,uint32_t,uid_t,gid_t,qid_t", 4, False),
        ("umode_t,old_uid_t,old_gid_t", 2, False),
        ("long,off_t,loff_t,ssize_t", 0, True),
    ]
    for name in names.split(",")
}


def as_argument(kind, register, register_size):
    """The value that a system call gets from a register, which its event records as unsigned."""
    kind = re.sub(r"^enum \w+$", "int", kind.removeprefix("const ").lstrip("_"))
    if kind not in ARGUMENT_TYPES:
        return register
    size, is_signed = ARGUMENT_TYPES[kind]
    data = (register % 2**64).to_bytes(8, "little")[: size or register_size]
    return int.from_bytes(data, "little", signed=is_signed)


class Symbols:
    def __init__(self, kallsyms: pathlib.Path):
        self.names = {}
        for address, _, name, *_ in map(str.split, kallsyms.read_text().splitlines()):
            if int(address, 16) and not name.startswith("$"):
                self.names.setdefault(int(address, 16), name)
        self.addresses = sorted(self.names)

    def find(self, address):
        """The function's name and the offset into it, or None."""
        at = bisect.bisect_right(self.addresses, address)
        start = self.addresses[at - 1]
        return (self.names[start], address - start) if at and address - start <= 1 << 20 else None
