"""Seeded random formats and records through the translator, against a plain decoder.

The decoder follows docs/fields.md. test/unit/test_trace_buffer.c does the like for the service.
"""
import dataclasses
import os
import random
import struct
from typing import Callable

import pytest

from support.handmade import SWITCH, WAKING, Capture, locator
from support.trace import KNOWN

INTEGERS = dict(zip("bBhHiIqQ", "s8 u8 s16 u16 s32 u32 s64 u64".split()))
MOST_FIELDS = 31  # of a self-described event


@dataclasses.dataclass
class Field:
    declaration: str  # with {} for the name
    code: str
    decode: Callable  # from the record and the field's offset
    is_text: bool = False
    element_size: int = 0  # of the data that it locates, if it does


def text(data):
    return data.partition(b"\0")[0].decode()


def listed(items):
    return "{" + ",".join(map(str, items)) + "}"


def in_quotes(string):
    return '"' + string.replace("\\", "\\\\").replace('"', '\\"') + '"'


class Kernel:
    def __init__(self, seed, folder):
        self.random = random.Random(seed)
        self.order, self.long = self.random.choice("<>"), self.random.choice("IQ")
        page_size = self.random.choice([4096, 16384])
        self.capture = Capture(folder, page_size, struct.calcsize(self.long), self.order)

    def load(self, code, data, at=0):
        return struct.unpack_from(self.order + code, data, at)

    def elements(self, code, data):
        return self.load(f"{len(data) // struct.calcsize(code)}{code}", data)

    def integer(self, code=None, declaration=None):
        code = code or self.random.choice(list(INTEGERS))
        declaration = declaration or INTEGERS[code] + " {}"
        return Field(declaration, code, lambda *place: self.load(code, *place)[0])

    def device(self):
        def decode(*place):
            return os.makedev(*divmod(self.load("I", *place)[0], 1 << 20))

        return Field("dev_t {}", "I", decode)

    def fixed(self, declaration, size, decode, **traits):
        return Field(declaration, f"{size}s", lambda data, at: decode(data[at:][:size]), **traits)

    def fixed_text(self, size=None):
        size = size or self.random.randint(1, 40)
        return self.fixed(f"char {{}}[{size}]", size, text, is_text=True)

    def fixed_texts(self):
        count, size = self.random.randint(1, 3), self.random.randint(1, 9)

        def decode(data):
            return listed(in_quotes(text(data[i * size :][:size])) for i in range(count))

        field = self.fixed(f"char {{}}[{count}][{size}]", count * size, decode)
        return dataclasses.replace(field, code=f"{count * size}c")

    def array(self):
        code, count = self.random.choice(list(INTEGERS)), self.random.randint(1, 9)
        return Field(
            f"{INTEGERS[code]} {{}}[{count}]",
            f"{count}{code}",
            lambda *place: listed(self.load(f"{count}{code}", *place)),
        )

    def structure(self):
        return self.fixed("struct s {}", self.random.choice([3, 6, 12, 24]), listed)

    def located(self, kind, element_size, decode, code="I", **traits):
        is_relative = self.random.random() < 0.5

        def follow(record, at):
            size, start = divmod(self.load("I", record, at)[0], 1 << 16)
            return decode(record[start + is_relative * (at + 4) :][:size])

        declaration = f"__{'rel' if is_relative else 'data'}_loc {kind} {{}}"
        return Field(declaration, code, follow, element_size=element_size, **traits)

    def located_text(self):
        return self.located("char[]", 1, text, is_text=True)

    def located_array(self):
        code = self.random.choice(list(INTEGERS))
        return self.located(
            f"{INTEGERS[code]}[]",
            struct.calcsize(code),
            lambda data: listed(self.elements(code, data)),
            "i" if code.islower() else "I",  # the format gives the sign of the elements
        )

    def mask(self):
        bits = 8 * struct.calcsize(self.long)

        def decode(data):
            words = enumerate(self.elements(self.long, data))
            return listed(i * bits + n for i, word in words for n in range(bits) if word >> n & 1)

        return self.located("cpumask_t", bits // 8, decode)

    def unknown_event(self, name):
        kinds = [self.integer] * 6 + [self.device, self.fixed_text, self.fixed_texts, self.array]
        kinds += [self.structure, self.located_text, self.located_array, self.mask]
        count = self.random.choice([0, 1, 2, 5, 9, 17, MOST_FIELDS, MOST_FIELDS + 1, 40])
        return Event(self, "g", name, {f"f{i}": self.random.choice(kinds)() for i in range(count)})

    def known_event(self, group, name):
        """Some of its message's fields, in any order and of any width."""
        texts, fields = [self.fixed_text, self.located_text], {}
        for place in KNOWN[group, name][1]:
            if not place.repeated and place.type != "bytes" and self.random.random() < 0.9:
                kind = self.random.choice(texts) if place.type == "string" else self.integer
                fields[place.name] = kind()
        return Event(self, group, name, dict(self.random.sample([*fields.items()], len(fields))))

    def scheduler_event(self, name, layout):
        fields = {
            declaration.split()[1].removesuffix("[16]"): (
                self.fixed_text(16) if code == "16s" else self.integer(code)
            )
            for declaration, code in layout
        }
        return Event(self, "sched", name, fields, has_gaps=False)

    def some_text(self, size):
        return bytes(
            self.random.choices(b'ab "\\\0xyz,{', [9, 9, 2, 1, 1, 1, 9, 9, 9, 1, 1], k=size)
        )

    def some_numbers(self, code):
        """Of every length as a varint, and of either sign."""
        bits, count = 8 * struct.calcsize(code[-1]), int(code[:-1] or 1)
        values = (self.random.getrandbits(self.random.randint(0, bits)) for _ in range(count))
        values = (-value % (1 << bits) if self.random.random() < 0.2 else value for value in values)
        return struct.pack(self.order + code.upper(), *values)


class Event:
    def __init__(self, kernel, group, name, fields, has_gaps=True):
        self.kernel, self.name, self.fields = kernel, name, fields
        self.is_known, self.offsets = (group, name) in KNOWN, {}
        layout, self.size = [], 8
        for key, field in fields.items():
            gap = kernel.random.choice([0, 0, 0, 1, 4]) * has_gaps
            layout += [(None, f"{gap}x"), (field.declaration.format(key), field.code)]
            self.offsets[key] = self.size + gap
            self.size += gap + struct.calcsize(field.code)
        self.id = kernel.capture.last_id + 1
        kernel.capture.event(f"{group}/{name}", *layout)

    def make_record(self):
        kernel = self.kernel
        record = bytearray(kernel.random.randbytes(self.size))
        record[:2] = struct.pack(kernel.order + "H", self.id)
        record[4:8] = kernel.some_numbers("i")
        for key, field in self.fields.items():
            at = self.offsets[key]
            if field.element_size:
                size = field.element_size * kernel.random.choice([0, 1, 2, 5])
                size *= kernel.random.choice([1, 1, 7, 30]) if field.is_text else 1
                start = len(record) - (at + 4 if "__rel_loc" in field.declaration else 0)
                value = struct.pack(kernel.order + "I", locator(start, size))
                record += kernel.some_text(size) if field.is_text else kernel.random.randbytes(size)
            elif field.code[-1] in "sc":
                value = kernel.some_text(struct.calcsize(field.code))
            else:
                value = kernel.some_numbers(field.code)
            record[at : at + len(value)] = value
        return bytes(record)

    def decode(self, record, encoding):
        values = {
            key: field.decode(record, self.offsets[key]) for key, field in self.fields.items()
        }
        if encoding == "compact" and self.name == "sched_switch":
            return {
                key: values[key] for key in ("prev_state", "next_comm", "next_pid", "next_prio")
            }
        if encoding == "compact":
            return values | {"common_flags": record[2]}
        if encoding == "dense" and len(values) > MOST_FIELDS:
            values["more_fields"] = " ".join(
                f"{key}={in_quotes(values.pop(key)) if field.is_text else values.pop(key)}"
                for key, field in list(self.fields.items())[MOST_FIELDS - 1 :]
            )
        return values


def make_records(kernel):
    """Scheduler events come in runs, and mostly name a task that was seen before."""
    choose = kernel.random
    plain = sorted(key for key in KNOWN if key[0] not in ("sched", "task", "ftrace"))
    others = [kernel.unknown_event(f"e{i}") for i in range(6)]
    others += [kernel.known_event(*key) for key in choose.sample(plain, 6)]
    scheduler = [kernel.scheduler_event("sched_switch", SWITCH)]
    scheduler += [kernel.scheduler_event("sched_waking", WAKING)]
    usual = [(event, event.make_record()) for event in choose.choices(scheduler, k=12)]
    records = []
    while len(records) < 400:
        records += [(event, event.make_record()) for event in choose.sample(others + scheduler, 8)]
        records += choose.choices(usual, k=choose.choice([0, 0, 1, 5, 90]))
    return join_switches(kernel, records)


def join_switches(kernel, records):
    """Mostly, an event's running task becomes the one that the switch before has started."""
    joined, running = [], None
    for event, record in records:
        if event.name == "sched_switch" or event.name == "sched_waking":
            record = bytearray(record)
            if running and kernel.random.random() < 0.9:
                record[4:8] = running[16:20]
                record[8:32] = running if event.name == "sched_switch" else record[8:32]
            running = record[40:64] if event.name == "sched_switch" else running
        joined.append((event, bytes(record)))
    return joined


def as_int64(value):
    """A message may declare either sign for the same 64 bits."""
    return value % (1 << 64) if isinstance(value, int) else value


@pytest.mark.parametrize("seed", range(12))
def test_random_records_keep_their_values(seed, tmp_path, each_encoder):
    kernel = Kernel(f"{seed} {os.environ.get('TRACEFERRY_PORTABLE')}", tmp_path / "capture")
    written, made = {}, make_records(kernel)
    for cpu, records in ((0, made), (3, kernel.random.sample(made, 100))):
        time = start = 1 + kernel.random.getrandbits(kernel.random.choice([8, 40, 62]))
        deltas = [1 + kernel.random.getrandbits(kernel.random.randint(0, 32)) for _ in records]
        kernel.capture.add(*(data for _, data in records), cpu=cpu, time=start, deltas=deltas)
        for entry, delta in zip(records, deltas):
            time += delta
            written[cpu, time] = entry

    is_generic = seed % 3 == 0
    events = kernel.capture.convert(*["--old-generic"] * is_generic).trace.events
    assert sorted((got.cpu, got.time) for got in events) == sorted(written)
    encodings = {"message", "compact", "generic" if is_generic else "dense"}
    assert {got.encoding for got in events} == encodings
    for got in events:
        event, record = written[got.cpu, got.time]
        wanted = event.decode(record, got.encoding)
        assert got.name == event.name
        if got.encoding != "compact":
            assert got.pid == kernel.load("I", record, 4)[0]  # a uint32 in Perfetto
        if event.is_known:
            wanted = {key: as_int64(value) for key, value in wanted.items()}
            got.fields = {key: as_int64(value) for key, value in got.values.items()}
        assert got.fields == wanted
