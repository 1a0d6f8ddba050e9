"""The manual's choices of parts for a board: their sizes, and what they say of a missing part."""
import shlex

import pytest

from support.boards import build_device
from support.manual import block
from support.marks import long
from support.product import run
from support.recorder import PRINT
from support.trace import Trace

# Recording alone, then with stacks, probes, triggers and explain, and the whole device profile.
LIMITS = {
    "native": (550_000, 900_000, 950_000),
    "armhf": (550_000, 900_000, 950_000),
    "arm64": (600_000, 930_000, 1_000_000),  # which is padded to a multiple of 64 KiB
    "s390x": (660_000, 1_070_000, 1_140_000),
}


def options_of(choice):
    text = block("docs/install.md", "-Dprobes=disabled").replace("\\\n", "")
    lines = [line for line in text.splitlines() if line.startswith("tools/build-device")]
    return [*(shlex.split(line)[3:] for line in lines), []][choice]


@long
@pytest.mark.parametrize("choice", range(3))
@pytest.mark.parametrize("architecture", LIMITS)
def test_the_size(tmp_path, architecture, choice):
    program = build_device(architecture, tmp_path, *options_of(choice))
    assert program.stat().st_size <= LIMITS[architecture][choice]


@long
def test_the_smallest_records_and_names_what_it_lacks(kernel, tmp_path):
    program = build_device("native", tmp_path / "build", *options_of(0))
    record = ["record", "--tracefs", kernel.path, "-t", "1s", "-o", tmp_path / "out", *PRINT]
    written = kernel.mark(100)
    assert run(*record, program=program).returncode == 0
    assert Trace.read(tmp_path / "out").markers == written

    config = tmp_path / "probes.cfg"
    config.write_text('session { name: "a" markers: "/bin/sh" continuous {} }')
    (tmp_path / "perfetto").symlink_to(program)
    for name, arguments, option in [
        (program, [*record, "-p", "vfs_read"], "probes"),
        (program, [*record, "--libraries"], "probes"),
        (program, ["check", "--tracefs", kernel.path, "-c", config], "probes"),
        (program, ["probe", "--list"], "probes"),
        (program, [*record, "--stop-on", "crash"], "triggers"),
        (program, [*record, "--profile"], "stacks"),
        (program, ["explain", tmp_path / "out"], "inspect"),
        (program, ["dump", tmp_path / "out"], "dump"),
        (tmp_path / "perfetto", ["--query"], "client"),
    ]:
        result = run(*arguments, program=name)
        assert result.returncode and f"-D{option}=enabled" in result.stdout + result.stderr
