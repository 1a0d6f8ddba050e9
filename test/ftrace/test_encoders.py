"""Each build of the translator's loop, on an emulated CPU, writes what the sanitized build does.

test_captures.py compares that with libtraceevent.
"""
import pathlib
import platform
import re
import shutil

import pytest

from support.boards import build_device
from support.compiled import tool
from support.marks import long, optimised
from support.other_tracers import dump, succeed
from support.product import CAPTURES, OPTIMISED, missing
from support.trace import count_events


def check_captures(captured, folder, emulator, program, read):
    if not shutil.which(emulator[0]):
        missing("qemu-user is not installed")
    for name in CAPTURES:
        succeed("convert", captured(name), "-o", folder / "want")
        tool(*emulator, program, "convert", captured(name), "-o", folder / "got")
        assert count_events((folder / "want").read_bytes())
        is_same = read(folder / "got") == read(folder / "want")
        assert is_same, name


@optimised
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these encoders are for x86-64")
@pytest.mark.parametrize(
    "cpu, encoder",
    [
        ("Nehalem", "portable"),
        ("EPYC-Rome", "lzcnt"),
        ("Haswell,-bmi2,-avx2", "lzcnt"),
        ("Haswell", "bmi2"),
        ("EPYC-Milan", "bmi2"),
    ],
)
def test_each_encoder_for_x86_64(captured, tmp_path, cpu, encoder):
    log = tmp_path / "log"
    emulator = ["qemu-x86_64", "-cpu", cpu, "-d", "in_asm", "-D", log]
    check_captures(captured, tmp_path, emulator, OPTIMISED, pathlib.Path.read_bytes)
    assert set(re.findall(r"^IN: records_encode_(\w+)", log.read_text(), re.M)) == {encoder}


@long
@pytest.mark.parametrize(
    "architecture, emulator, flags",
    [
        ("arm64", "qemu-aarch64", ""),
        ("armhf", "qemu-arm", ""),
        ("armhf", "qemu-arm", "-mfpu=neon"),
        ("s390x", "qemu-s390x", ""),
    ],
)
def test_other_architectures(captured, tmp_path, architecture, emulator, flags):
    """Pages in the other byte order take the slow path, which can end a bundle a row earlier."""
    options = "-Dconvert=enabled", f"-Dc_args={flags}"
    program = build_device("--static", architecture, tmp_path / "build", *options)
    check_captures(captured, tmp_path, [emulator], program, dump)
