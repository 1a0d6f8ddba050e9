"""What the targets' seeds are made of. It runs in the folder that the targets run in."""
import ast
import pathlib
import re
import shutil
import struct
import subprocess

from support import ROOT, wire

PROGRAMS = ROOT / "test/programs"
SEND_FRAME, SEND_RAW, SEND_WITH_MEMORY, FILL_MEMORY, HANG_UP, LET_TIME_PASS = range(6)  # wires.h


def parts(*each):
    """For fuzz_take_part."""
    return b"\n==\n".join(part.encode() if isinstance(part, str) else part for part in each)


def capture(name):
    """Unpacks it into captures/NAME."""
    folder, archive = pathlib.Path("captures", name), ROOT / f"test/captures/{name}.tar.xz"
    if not folder.exists():
        partial = folder.with_name(f"{name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        subprocess.run(["tar", "-xf", archive, "--strip-components=1", "-C", partial], check=True)
        partial.rename(folder)
    return folder


class Kernel:
    """A capture with pages of 4 KiB."""

    def __init__(self, name):
        self.folder = capture(name)
        self.order = ">" if name.startswith("s390x") else "<"
        self.long_size = 4 if name.startswith("armhf") else 8

    def pages(self):
        """Each without its unused end."""
        for path in sorted(self.folder.glob("per_cpu/*/trace_pipe_raw")):
            data = path.read_bytes()
            for at in range(0, len(data), 4096):
                code = self.order + ("I" if self.long_size == 4 else "Q")
                size = struct.unpack_from(code, data, at + 8)[0] & 0x7FFFFFF
                yield data[at : at + 8 + self.long_size + size]

    def records(self, page):
        """Each event's id, its bytes, and where in the page it ends."""
        at = 8 + self.long_size
        while at + 8 <= len(page):
            header, length = struct.unpack_from(self.order + "II", page, at)
            kind = header & 31 if self.order == "<" else header >> 27
            start = at + (4 if kind else 8)
            at += 8 if kind > 29 else 4 + (length if kind in (0, 29) else 4 * kind)
            if kind < 29:
                yield struct.unpack_from(self.order + "H", page, start)[0], page[start:at], at


def program(name, *command):
    """Builds programs/NAME."""
    path = pathlib.Path("programs", name)
    path.parent.mkdir(exist_ok=True)
    subprocess.run([*command, "-o", path.with_suffix(".new")], check=True)
    return path.with_suffix(".new").replace(path)


def quoted(*patterns):
    """The strings in those tests, and the examples and code spans in those documents."""
    found = set()
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        if path.suffix == ".md":
            found.update(re.findall(r"^```\w*\n(.*?)^```", path.read_text(), re.M | re.S))
            found.update(re.findall(r"`([^`\n]+)`", path.read_text()))
        else:
            nodes = ast.walk(ast.parse(path.read_text()))
            values = (node.value for node in nodes if isinstance(node, ast.Constant))
            found.update(value for value in values if isinstance(value, str))
    return sorted(found)


def step(connection, manner=SEND_FRAME, data=b"", **frame):
    """For wires.h."""
    return bytes([manner * 4 + connection]) + data + wire.encode(frame, "IPCFrame")


def methods(source):
    """A port's methods by name, with their ids."""
    names = re.findall(r'^\t\{ "(\w+)", \w+ \},', (ROOT / source).read_text(), re.M)
    return {name: number for number, name in enumerate(names, 1)}
