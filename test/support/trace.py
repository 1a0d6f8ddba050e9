"""Reads the ftrace events of a Perfetto trace, whatever their encoding."""
import collections
import dataclasses
import functools
import itertools
import pathlib
import subprocess
import zlib
from typing import Any, Iterator, Optional

from . import wire
from .schema import Field, known_events
from .wire import Message

KNOWN = known_events()
_BY_NUMBER = {
    number: (group, name, {field.number: field for field in fields})
    for (group, name), (number, fields) in KNOWN.items()
}
_DESCRIBED_TYPES = {3: "int64", 4: "uint64", 9: "string", 12: "bytes", 18: "sint64"}
_HIGH_BYTES = bytes(range(0x80, 0x100))
LAST_FIELD_NUMBER = 31  # Perfetto drops a self-described event that has a higher one

COMPRESSED, ZSTD_COMPRESSED = 50, 133  # fields of TracePacket


@dataclasses.dataclass
class Event:
    cpu: int
    time: int
    pid: Optional[int]  # compact events have none
    name: str
    fields: Message
    encoding: str  # message, compact, dense or generic
    symbols: dict[int, str]  # the interned names that were valid for it
    group: Optional[str] = None
    # What Perfetto skips: a message's extra fields, and its own where the kernel's sign differs.
    extras: Message = dataclasses.field(default_factory=dict)

    @property
    def values(self) -> Message:
        return self.fields | self.extras


def _compact_events(bundle: Message) -> Iterator[Event]:
    compact = bundle.get("compact_sched", {})
    for kind, comm in (("switch", "next_comm"), ("waking", "comm")):
        columns = {
            key.removeprefix(f"{kind}_"): column
            for key, column in compact.items()
            if key.startswith(kind)
        }
        if len({len(column) for column in columns.values()}) > 1:
            raise ValueError("compact columns differ in length")
        for row, time in enumerate(itertools.accumulate(columns.pop("timestamp", []))):
            fields = {key: column[row] for key, column in columns.items()}
            fields[comm] = compact["intern_table"][fields.pop(f"{comm}_index")]
            yield Event(bundle["cpu"], time, None, f"sched_{kind}", fields, "compact", {}, "sched")


def _descriptors(entries: list[Message]) -> dict[int, tuple[str | None, str, wire.Fields]]:
    described = {}
    for entry in entries:
        message = wire.decode(entry["event_descriptor"], "DescriptorProto")
        fields = {
            field["number"]: Field(field["name"], field["number"], _DESCRIBED_TYPES[field["type"]])
            for field in message.get("field", [])
        }
        described[entry["field_id"]] = entry.get("group_name"), message.get("name", ""), fields
    return described


def _full_events(bundle: Message, symbols: dict[int, str]) -> Iterator[Event]:
    # Only this bundle's descriptors: a ring buffer may have lost the earlier ones.
    described = _descriptors(bundle.get("generic_event_descriptors", []))
    extended = _descriptors(bundle.get("extra_field_descriptors", []))
    for _, name, fields in described.values():
        if max(fields, default=0) > LAST_FIELD_NUMBER:
            raise ValueError(f"Perfetto would drop {name}: too many fields")
    for event in bundle.get("event", []):
        ((key, body),) = (
            (key, body) for key, body in event.items() if key not in ("timestamp", "pid")
        )
        group, name, encoding, extras = None, key, "message", {}
        if key == "generic":
            name, encoding = body["event_name"], "generic"
            body = {
                field["name"]: next((v for k, v in field.items() if k != "name"), None)
                for field in body.get("field", [])
            }
        elif key.startswith("#"):
            number = int(key[1:])
            encoding = "dense" if number in described else "message"
            group, name, fields = described.get(number) or _BY_NUMBER[number]
            if number in extended:
                more = extended[number][2]
                extras = {k: v for k, v in wire.decode(body, more).items() if k[0] != "#"}
                skipped = {f"#{number}" for number in more}
                body = {k: v for k, v in wire.decode(body, fields).items() if k not in skipped}
            else:
                body = wire.decode(body, fields)
        yield Event(
            bundle["cpu"],
            event["timestamp"],
            event.get("pid"),
            name,
            body,
            encoding,
            symbols,
            group,
            extras,
        )


def bundle_times(bundle: Message) -> list[int]:
    return [event["timestamp"] for event in bundle.get("event", [])] + [
        event.time for event in _compact_events(bundle)
    ]


def packets_of(data: bytes) -> Iterator[bytes]:
    """Compressed ones are unpacked."""
    for _, packet in wire.fields_of(data):
        fields = dict(wire.fields_of(packet))
        if COMPRESSED in fields:
            yield from packets_of(zlib.decompress(fields[COMPRESSED]))
        elif ZSTD_COMPRESSED in fields:
            yield from packets_of(
                subprocess.check_output(["unzstd"], input=fields[ZSTD_COMPRESSED])
            )
        else:
            yield packet


def _check_field_name(message: str, name: str) -> None:
    """A test that expects a field to be absent would always pass if it misspelt the name."""
    if name not in {field.name for field in wire.MESSAGES[message].values()}:
        raise KeyError(f"{message} has no field {name}")


class Trace:
    def __init__(self, data: bytes) -> None:
        self.size = len(data)
        self.packets = [wire.decode(packet, "TracePacket") for packet in packets_of(data)]

    @classmethod
    def read(cls, path: pathlib.Path) -> "Trace":
        return cls(path.read_bytes())

    def all(self, key: str) -> list[Any]:
        """Returns that field of every packet that has it."""
        _check_field_name("TracePacket", key)
        return [packet[key] for packet in self.packets if key in packet]

    @property
    def bundles(self) -> list[Message]:
        return self.all("ftrace_events")

    def stats(self, phase: int) -> Message:
        """The last FtraceStats of the start (1) or end (2) phase."""
        found: list[Message] = [s for s in self.all("ftrace_stats") if s["phase"] == phase]
        return found[-1]

    def stat(self, phase: int, key: str) -> Any:
        """Returns one field of stats(phase), or None if it is not set."""
        _check_field_name("FtraceStats", key)
        return self.stats(phase).get(key)

    @functools.cached_property
    def events(self) -> list[Event]:
        """In the order of the bundles, and by time within each."""
        symbols: dict[int, dict[int, str]] = collections.defaultdict(dict)
        events = []
        for packet in self.packets:
            sequence = packet.get("trusted_packet_sequence_id", 0)
            if packet.get("sequence_flags", 0) & 1:
                symbols[sequence] = {}
            for symbol in packet.get("interned_data", {}).get("kernel_symbols", []):
                symbols[sequence][symbol["iid"]] = symbol["str"].decode()
            if bundle := packet.get("ftrace_events"):
                events += sorted(
                    [*_full_events(bundle, symbols[sequence]), *_compact_events(bundle)],
                    key=lambda event: event.time,
                )
        return events

    def named(self, name: str) -> list[Event]:
        return sorted(
            (event for event in self.events if event.name == name), key=lambda event: event.time
        )

    @property
    def names(self) -> set[str]:
        return {event.name for event in self.events}

    @property
    def markers(self) -> list[str]:
        return [event.fields["buf"].rstrip("\n") for event in self.named("print")]


def count_events(data: bytes) -> int:
    """Much faster than decoding them."""
    bundles = (
        body
        for packet in packets_of(data)
        for number, body in wire.fields_of(packet)
        if number == 1
    )
    total = 0
    for number, value in itertools.chain.from_iterable(map(wire.fields_of, bundles)):
        total += number == 2
        if number == 4:  # compact sched: each time in its two columns ends in one low byte
            total += sum(
                len(column.translate(None, _HIGH_BYTES))
                for key, column in wire.fields_of(value)
                if key in (1, 7)
            )
    return total


@dataclasses.dataclass
class Slice:
    """An instant has no duration, and neither has a slice that never ended."""

    name: str
    start: int
    duration: Optional[int]
    depth: int
    thread: Message  # pid and tid, as far as its track belongs to a process and a thread
    args: Message


def _arguments(event: Message) -> Message:
    return {
        entry["name"]: next(value for key, value in entry.items() if key != "name")
        for entry in event.get("debug_annotations", [])
    }


def timeline(trace: Trace) -> tuple[list[Slice], dict[str, list[float]]]:
    """The slices and instants in the order of their start, and each counter's values."""
    tracks = {track["uuid"]: track for track in trace.all("track_descriptor")}
    stacks: dict[int, list[Slice]] = collections.defaultdict(list)
    slices, counters = [], collections.defaultdict(list)
    packets = [packet for packet in trace.packets if "track_event" in packet]
    for packet in sorted(packets, key=lambda packet: int(packet["timestamp"])):
        event, time = packet["track_event"], packet["timestamp"]
        track, stack = tracks[event["track_uuid"]], stacks[event["track_uuid"]]
        if event["type"] == 4:
            counters[track["name"]].append(
                event.get("counter_value", event.get("double_counter_value"))
            )
        elif event["type"] == 2:
            ended = stack.pop()
            ended.duration = time - ended.start
            ended.args |= _arguments(event)
        else:
            owner = tracks.get(track.get("parent_uuid"), track)
            thread = owner.get("thread", owner.get("process", {}))
            slices.append(Slice(event["name"], time, None, len(stack), thread, _arguments(event)))
            stack += slices[-1:] * (event["type"] == 1)
    return slices, counters
