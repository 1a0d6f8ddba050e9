"""Traces with each encoding of kernel events and of track events."""
import zlib

from support import wire
from support.handmade_traces import event, sdk_packets, trace_of

MAX_SIZE = 4096
COMPACT = "FtraceEventBundle.CompactSched"


def kernel_packets():
    described = {
        "name": "own",
        "field": [
            {"name": "list", "number": 1, "type": 9, "shape": 2, "fixed_length": 2},
            {"name": "texts", "number": 2, "type": 9, "shape": 3},
            {"name": "f", "number": 3, "type": 4},
            {"name": "f_symbol", "number": 4, "type": 9},
        ],
    }
    descriptor = {"field_id": 65536, "event_descriptor": wire.encode(described, "DescriptorProto")}
    compact = {"intern_table": ["a"], "switch_timestamp": b"\x05\x09", "waking_timestamp": b"\x06"}
    for column in ("prev_state", "next_pid", "next_prio", "next_comm_index"):
        compact[f"switch_{column}"] = b"\x00\x02" if column == "next_pid" else bytes(2)
    for column in ("pid", "target_cpu", "prio", "comm_index"):
        compact[f"waking_{column}"] = b"\x02" if column == "pid" else bytes(1)
    columns = {field.name: number for number, field in wire.MESSAGES[COMPACT].items()}
    packed = {f"#{columns[key]}": value for key, value in compact.items() if key != "intern_table"}
    events = [
        event(1, 1, "task/task_newtask", pid=2, comm="b", clone_flags=0),
        event(2, 1, "raw_syscalls/sys_enter", id=1, args=7),
        event(3, 1, "raw_syscalls/sys_exit", id=1),
        event(4, 1, "workqueue/workqueue_execute_start", function=1),
        event(7, 1, "ftrace/print", buf="S|1|x|2"),
        event(8, 1, "ftrace/print", buf="F|1|x|2"),
        {"timestamp": 9, "pid": 1, "#65536": b'\x0a\x06{-1,2}\x12\x09{"a\\"",b}\x18\x01'},
        {"timestamp": 9, "generic": {"event_name": "g", "field": [{"name": "n", "int_value": 1}]}},
        {"timestamp": 10, "kprobe_event": {"name": "f", "type": 1}},
        event(20, 2, "sched/sched_switch", prev_pid=2, next_pid=1, next_comm="a"),
    ]
    bundle = {"cpu": 1, "event": events, "generic_event_descriptors": [descriptor]}
    bundle |= {"compact_sched": {"intern_table": ["a"]} | packed, "lost_events": 1}
    return [
        {"system_info": {"utsname": {"release": "6.1", "machine": "aarch64"}}},
        {"process_tree": {"processes": [{"pid": 1, "cmdline": ["a"]}], "threads": [{"tid": 2}]}},
        {"ftrace_stats": {"phase": 2, "cpu_stats": [{"cpu": 1, "overrun": 5}]}},
        {"interned_data": {"kernel_symbols": [{"iid": 1, "str": b"f"}]}, "ftrace_events": bundle},
        {"previous_packet_dropped": 1, "instance_name": "second"},
    ]


def seeds():
    for packets in (kernel_packets(), sdk_packets()):
        yield trace_of(packets)
        yield trace_of([{"compressed_packets": zlib.compress(trace_of(packets))}])
