"""A record with a value of its own in every field, for every format that we have."""
import dataclasses
import os
import pathlib
import random
import re
import shutil
import struct

import pytest

from ftrace.test_captures import layout
from support.handmade import PID, Capture, locator
from support.marks import each_capture
from support.other_tracers import dump, succeed
from support.product import CAPTURES, as_argument, declarations

# More folders that hold events/*/*/format, such as those of phones, can be named here.
EXTRA_FORMATS = list(filter(None, os.environ.get("TRACEFERRY_EXTRA_FORMATS", "").split(":")))


@dataclasses.dataclass
class Planted:
    declaration: str
    name: str
    is_signed: bool
    data: bytes
    is_argument: bool

    @property
    def type(self):
        return self.declaration.rpartition(self.name)[0].strip()

    def number(self):
        value = int.from_bytes(self.data, "little", signed=self.is_signed or self.type == "pid_t")
        return as_argument(self.type, value, len(self.data)) if self.is_argument else value

    def is_in(self, value):
        """Whether a value of `dump --json` is the planted one."""
        if isinstance(value, int) and self.type == "dev_t":
            return value in (self.number(), os.makedev(*divmod(self.number() % 2**32, 1 << 20)))
        if isinstance(value, int):
            return value == self.number()
        if isinstance(value, str) and self.type.endswith("*"):
            return value == hex(int.from_bytes(self.data, "little"))
        if isinstance(value, str) and re.fullmatch(r"\{[-\d,]*\}", value):
            value = [int(item) for item in value[1:-1].split(",")]
        if all(isinstance(item, str) for item in value):
            return "".join(re.findall(r"[a-z]", "".join(value))).encode() == self.data
        mask = int.from_bytes(self.data, "little")
        if value == [bit for bit in range(mask.bit_length()) if mask >> bit & 1]:
            return "cpumask" in self.type or "unsigned long" in self.type
        size = len(self.data) // max(len(value), 1)
        return self.data == b"".join(
            (item % 256**size).to_bytes(size, "little") for item in value
        )


def plant(text, group, rng):
    """Returns a record, and its fields. Numbers have their top bit set, and text has no zero."""
    text = text.partition("\nprint fmt:")[0]
    signs = re.findall(r"size:\d+;\s*signed:(\d)", text)
    fields = [(*field, sign == "1") for field, sign in zip(declarations(text), signs, strict=True)]
    record = bytearray(max(offset + size for _, _, offset, size, _ in fields))
    struct.pack_into("<HHi", record, 0, int(re.search(r"ID: (\d+)", text)[1]), 0, PID)
    record += bytes(-len(record) % 4 if all(size for _, _, _, size, _ in fields) else 0)

    def some(declaration, size):
        is_text = re.search(r"\bchar\b[^*]*$", declaration) and (size > 1 or "[" in declaration)
        return bytes(rng.randrange(*((97, 123) if is_text else (128, 256))) for _ in range(size))

    places = []
    own = [field for field in fields if field[2] >= 8 and not field[1].startswith("common_")]
    for declaration, name, offset, size, is_signed in own:
        if "_loc " in declaration:
            start = len(record)
            for at in range(offset, offset + (size if "][" in declaration else 4), 4):
                base = at + 4 if "__rel_loc" in declaration else 0
                struct.pack_into("<I", record, at, locator(len(record) - base, 8))
                record += some(declaration, 8)
            offset, size = start, len(record) - start
        elif not size:
            size = 16 + -len(record) % 4
            record[offset:] = some(declaration, size)
        else:
            record[offset : offset + size] = some(declaration, size)
        places.append((declaration, name, is_signed, offset, size))
    return bytes(record), [
        Planted(declaration, name, is_signed, bytes(record[at : at + size]), group == "syscalls")
        for declaration, name, is_signed, at, size in places
    ]


def unfolded(fields):
    """A self-described event has the fields past Perfetto's limit in one text."""
    for key, text in re.findall(r'(\w+)=("[^"]*"|\S+)', fields.pop("more_fields", "")):
        fields[key] = int(text) if re.fullmatch(r"-?\d+", text) else text
    return fields


@pytest.mark.slow
@each_capture(CAPTURES + EXTRA_FORMATS)
def test_a_planted_record_of_every_format_comes_back_with_all_its_values(captured, tmp_path, name):
    source = captured(name) if name in CAPTURES else pathlib.Path(name)
    paths = sorted(source.glob("events/*/*/format"))
    if (source / "events/header_page").exists():
        long_size = layout(source)[1]
    else:
        long_size = int(
            re.search(
                r"prev_state;.*size:(\d)", (source / "events/sched/sched_switch/format").read_text()
            )[1]
        )
    capture = Capture(tmp_path / "capture", 16384, long_size)
    shutil.rmtree(capture.folder / "events/ftrace")
    rng, want, records = random.Random(name), [], []
    for path in paths:
        group, event = path.parts[-3:-1]
        capture.write(f"events/{group}/{event}/format", path.read_bytes())
        record, planted = plant(path.read_text(errors="replace"), group, rng)
        records.append(record)
        want.append((group, event, planted))
    capture.add(*records)

    outputs = [tmp_path / "usual", tmp_path / "described"]
    succeed("convert", capture.folder, "-o", outputs[0])
    succeed("convert", capture.folder, "-o", outputs[1], "--self-describe", "*")
    wrong = []
    for path in [capture.folder, *outputs]:
        for got, (group, event, planted) in zip(dump(path), want, strict=True):
            assert (got["group"], got["name"], got["tid"]) == (group, event, PID)
            fields, seen = unfolded(got["fields"]), set()
            for field in planted:
                key = f"{field.name}_2" if field.name in seen else field.name
                seen.add(key)
                value = fields.get(f"{key}_bytes", fields.get(f"{key}_bits", fields.get(key)))
                if value is None or not field.is_in(value):
                    wrong.append((path.name, event, field, value))
    assert not wrong, "\n".join(map(str, wrong))
    shutil.rmtree(capture.folder)
