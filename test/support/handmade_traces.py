"""Builds small Perfetto and CTF traces by the formats' own rules."""
import struct

from support import wire
from support.trace import KNOWN


def trace_of(packets):
    stamped = [{"trusted_packet_sequence_id": 2} | packet for packet in packets]
    return wire.encode({"packet": stamped}, "Trace")


def event(time, pid, kind, /, **values):
    """An FtraceEvent with Perfetto's message for GROUP/NAME."""
    number, fields = KNOWN[tuple(kind.split("/"))]
    body = b""
    for field in fields:
        value = values.get(field.name)
        if isinstance(value, int):
            body += wire.varint(field.number << 3) + wire.varint(value)
        elif value is not None:
            data = value.encode() if isinstance(value, str) else value
            body += wire.varint(field.number << 3 | 2) + wire.varint(len(data)) + data
    return {"timestamp": time, "pid": pid, f"#{number}": body}


def bundle(cpu, *events, **more):
    return {"ftrace_events": {"cpu": cpu, "event": list(events)} | more}


def switch(time, before, after, state=1):
    names = {"prev_comm": f"t{before}", "next_comm": f"t{after}", "prev_prio": 120}
    values = {"prev_pid": before, "next_pid": after, "prev_state": state, "next_prio": 120}
    return event(time, before, "sched/sched_switch", **names, **values)


def waking(time, tid, waker=0):
    return event(time, waker, "sched/sched_waking", pid=tid, comm=f"t{tid}")


def mark(time, tid, text):
    return event(time, tid, "ftrace/print", buf=text)


def of_service(**packet):
    return packet | {"trusted_packet_sequence_id": 1}


def ftrace_config(**settings):
    """The packet in which a service repeats such a config."""
    source = {"config": {"name": "linux.ftrace", "ftrace_config": settings}}
    return of_service(trace_config=wire.encode({"data_sources": [source]}, "TraceConfig"))


def sdk_packets():
    """As Perfetto's SDK writes them: interned, and on a clock of the sequence's own that counts
    microseconds from the packet before. Its 0 is 5,000,000 on the boot clock."""
    clocks = [
        {"clock_id": 6, "timestamp": 5_000_000},
        {"clock_id": 64, "timestamp": 0, "is_incremental": 1, "unit_multiplier_ns": 1000},
    ]
    nested = {"nested_type": 1, "dict_keys": ["k"], "dict_values": [{"double_value": 0.5}]}
    arguments = [
        {"name_iid": 1, "string_value_iid": 1},
        {"name": "mixed", "array_values": [{"int_value": -1}, {"bool_value": 1}]},
        {"name": "rows", "array_values": [{"array_values": [{"uint_value": 7}]}] * 2},
        {"name": "old", "nested_value": nested},
    ]
    return [
        {
            "sequence_flags": 1,
            "clock_snapshot": {"clocks": clocks},
            "trace_packet_defaults": {
                "timestamp_clock_id": 64,
                "track_event_defaults": {"track_uuid": 1},
            },
        },
        {"track_descriptor": {"uuid": 1, "thread": {"pid": 7, "tid": 8, "thread_name": "worker"}}},
        {"track_descriptor": {"uuid": 2, "name": "depth", "counter": b""}},
        {
            "timestamp": 10,
            "interned_data": {
                "event_names": [{"iid": 1, "name": "draw"}],
                "debug_annotation_names": [{"iid": 1, "name": "what"}],
                "debug_annotation_string_values": [{"iid": 1, "str": b"circle"}],
            },
            "track_event": {"type": 1, "name_iid": 1, "debug_annotations": arguments},
        },
        {"timestamp": 5, "track_event": {"type": 4, "track_uuid": 2, "counter_value": -3}},
        {"timestamp": 20, "track_event": {"type": 2}},
    ]


def ctf_metadata(events, environment=""):
    """A big-endian trace. `events` has each one's name and the declarations of its fields."""
    integers = "".join(
        f"typealias integer {{ size = {bits}; align = 8; signed = {signed}; }} := {letter}{bits};\n"
        for bits in (8, 16, 32, 64)
        for signed, letter in enumerate("us")
    )
    classes = "".join(
        f'\nevent {{ name = "{name}"; id = {number}; {parts} }};'
        for number, (name, fields) in enumerate(events.items())
        for parts in [fields if ":=" in fields else f"fields := struct {{ {fields} }};"]
    )
    return f"""/* CTF 1.8 */
{integers}
trace {{ major = 1; minor = 8; byte_order = be; packet.header := struct {{ u32 magic; }}; }};
env {{ {environment} }};
clock {{ name = c; freq = 1000000000; }};
typealias integer {{ size = 64; align = 8; map = clock.c.value; }} := stamp;
struct context {{
    stamp timestamp_begin, timestamp_end;
    u32 content_size, packet_size, events_discarded, cpu_id;
}};
stream {{
    packet.context := struct context;
    event.header := struct {{ u8 id; stamp timestamp; }};
}};{classes}
"""


def ctf_event(number, time, codes="", *values):
    return struct.pack(">BQ" + codes, number, time, *values)


def ctf_packet(events, begin, end, discarded=0, cpu=0):
    bits = 8 * (36 + len(events))
    return struct.pack(">IQQ4I", 0xC1FC1FC1, begin, end, bits, bits, discarded, cpu) + events


def write_ctf(folder, metadata, *streams):
    folder.mkdir(parents=True)
    (folder / "metadata").write_text(metadata)
    for number, data in enumerate(streams):
        (folder / f"stream{number}").write_bytes(data)
    return folder


TYPES_METADATA = ctf_metadata(
    {
        "integers": """
            integer { size = 3; align = 1; signed = true; } three;
            integer { size = 13; align = 1; } thirteen;
            integer { size = 1; align = 1; } bits[8];
            integer { size = 24; align = 8; signed = true; byte_order = le; } little;
            integer { size = 16; align = 128; base = 16; } aligned;
            u64 most; s64 least;""",
        "reals": """
            floating_point { exp_dig = 8; mant_dig = 24; align = 8; } single;
            floating_point { exp_dig = 11; mant_dig = 53; align = 8; byte_order = le; } twice;""",
        "enums": """
            enum : s8 { LOW = -5 ... 0, MIDDLE = 0 ... 3, "HIGH \\"3\\"" = 3 } levels[4];""",
        "nested": """
            context := struct { u16 depth; };
            fields := struct {
                u8 count;
                struct {
                    enum : u8 { number, text, none } tag;
                    variant <tag> { s32 number; string text; struct { } none; } choice;
                } items[count];
                u8 grid[2][count];
                integer { size = 8; align = 8; encoding = UTF8; } letters[4];
            };""",
    },
    'tracer_name = "barectf"; tracer_major = 3; tracer_minor = 0; tracer_patch = 0;',
)
