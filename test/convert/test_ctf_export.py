"""Writing CTF, judged by what babeltrace2 reads from it."""
import os
import re
import resource
import zlib

import pytest

from ftrace.test_captures import Judge
from support import peers as peer_programs, replay, trace_dat
from support.handmade_traces import bundle, event, sdk_packets, switch, trace_of
from support.marks import each_capture, upstream
from support.other_tracers import babeltrace, discarded, dump, succeed, to_ctf, trace_cmd
from support.product import as_argument, convert, missing, run
from support.trace import Trace

STATE_DUMP = "lttng_statedump_process_state"


def read_back(source, tmp_path):
    lines, warnings = babeltrace(to_ctf(source, tmp_path / "ctf"))
    return [line for line in lines if line.name != STATE_DUMP], warnings


def save(tmp_path, *packets):
    (tmp_path / "in").write_bytes(trace_of(packets))
    return tmp_path / "in"


def check_field(judge, record, field, fields):
    name, event = field["name"], record["name"]
    if event.startswith("sched_"):
        name = re.sub(r"(^|_)pid$", r"\1tid", name).replace("prev_state", "ftrace_prev_state")
    value = fields[name]
    if isinstance(value, str):
        # For an empty string, babeltrace2 2.0 prints what the field held in an earlier event.
        assert judge.value(event, field) in (value, "")
    elif "number" in field:
        value += 100 * (event.startswith("sched_") and name.endswith("prio"))
        want = field["number"]
        if event.startswith("sys_enter_"):
            want = as_argument(field["type"], want, field["size"])
        assert (value - want) % 256 ** field["size"] == 0
    elif name in ("target_cpus", "cpumask"):
        assert "{%s}" % ",".join(map(str, value)) == judge.value(event, field)
    elif name != "argv":  # libtraceevent reads no arrays of strings
        data = bytes.fromhex(field["bytes"])
        size = len(data) // max(len(value), 1)
        assert b"".join((item % 256**size).to_bytes(size, judge.order) for item in value) == data


@each_capture()
def test_babeltrace_reads_what_libtraceevent_reads_from_each_capture(captured, tmp_path, name):
    judge, (lines, warnings) = Judge(captured(name)), read_back(captured(name), tmp_path)
    stats = [path.read_text() for path in captured(name).glob("per_cpu/*/stats")]
    lost = [int(re.search(r"^overrun: (\d+)", text, re.M)[1]) for text in stats]
    assert sum(discarded(warnings)) == sum(lost) and bool(warnings) == ("overrun" in name)
    lines.sort(key=lambda line: line.cpu)
    assert [(x.cpu, x.time, x.tid) for x in lines] == [
        (record["cpu"], record["time"], record["pid"]) for record in judge.records
    ]
    for line, record in zip(lines, judge.records):
        kind = record["name"].replace("sys_enter", "syscall_entry").replace("sys_", "syscall_")
        assert kind in line.name or record["name"] in line.name
        for field in record["fields"]:
            check_field(judge, record, field, line.fields)
    streams = {f"cpu_{line.cpu}" for line in lines}
    assert set(os.listdir(tmp_path / "ctf")) == streams | {"metadata"}


def test_trace_dat_gets_the_names_that_trace_compass_expects(recorded, tmp_path):
    path = recorded / "trace-cmd-amd64/v6.dat"
    lines, warnings = babeltrace(to_ctf(path, tmp_path / "ctf"))
    metadata = (tmp_path / "ctf/metadata").read_text()
    assert not warnings and metadata.startswith("/* CTF 1.8 */")
    for setting in ('domain = "kernel"', 'tracer_name = "lttng-modules"', "tracer_major = 2"):
        assert setting in metadata
    assert int(re.search(r"tracer_minor = (\d+)", metadata)[1]) >= 9
    fields = {line.name: set(line.fields) for line in lines}
    for name, wanted in {
        "sched_switch": "prev_comm prev_tid prev_prio prev_state next_comm next_tid next_prio",
        "sched_waking": "comm tid prio target_cpu",
        "sched_wakeup_new": "comm tid prio target_cpu",
        "sched_process_fork": "parent_tid child_tid child_pid child_comm",
        "sched_process_exit": "tid",
        "irq_softirq_raise": "vec",
        "timer_hrtimer_start": "hrtimer",
        "syscall_entry_wait4": "args",
        "syscall_exit_wait4": "ret",
        STATE_DUMP: "tid pid ppid name status",
    }.items():
        assert set(wanted.split()) <= fields[name]
    want = trace_cmd(path)
    assert [line.time for line in lines if line.name != STATE_DUMP] == [x.time for x in want]
    named = {(x.fields["tid"], x.fields["name"]) for x in lines if x.name == STATE_DUMP}
    assert {(line.tid, line.comm) for line in want if line.comm == "rcu_preempt"} <= named


def test_priorities_and_states_get_trace_compasss_values(tmp_path):
    # Runnable, preempted, sleeping, idle, blocked, dead and zombie, as Linux 6.1 reports them.
    states = {0: 0, 256: 0, 1: 1, 128: 1, 2: 2, 16: 64, 32: 64}
    switches = [switch(10 + n, 1, 2, state) for n, state in enumerate(states)]
    lines = read_back(save(tmp_path, bundle(0, *switches)), tmp_path)[0]
    assert [line.fields["prev_state"] for line in lines] == list(states.values())
    assert {(line.fields["prev_prio"], line.fields["next_prio"]) for line in lines} == {(20, 20)}


def scheduling(trace):
    keys = {
        "sched_switch": ["prev_state", "next_comm", "next_pid", "next_prio"],
        "sched_waking": ["comm", "pid", "prio", "target_cpu"],
    }
    return sorted(
        (e.time, e.cpu, e.name, [e.fields[key] for key in keys[e.name]])
        for e in trace.events
        if e.name in keys
    )


@upstream
def test_upstreams_compressed_trace_keeps_its_scheduling_there_and_back(peers, captured, tmp_path):
    capture = captured("x86_64-6.1-mixed")
    wrapper = replay.in_place_of_tracefs(replay.stage(capture, peers.work / "tracefs"))
    if run(*wrapper[1:], "true", program=wrapper[0]).returncode:
        missing("this user cannot make a mount namespace")
    peers.start_service()
    producer = peers.start_producer(*wrapper, peers.bin / "traced_probes")
    config = peer_programs.ftrace("sched/sched_switch", "sched/sched_waking")
    session = peers.record(
        peer_programs.with_buffer(config, 1 << 16) + " compression_type: COMPRESSION_TYPE_DEFLATE"
    )
    peer_programs.wait_until(
        "every page was read", lambda: replay.has_read_everything(producer.pid)
    )
    path = session.stop()
    upstreams = Trace.read(path)
    assert b"rcu_preempt" not in path.read_bytes()
    assert {event.encoding for event in upstreams.events} == {"compact"}

    lines, warnings = read_back(path, tmp_path)
    assert len(lines) == len(upstreams.events) > 500 and not warnings
    back = convert(tmp_path / "ctf", tmp_path / "back").trace
    assert scheduling(back) == scheduling(upstreams)
    # A compact switch does not name the task that stops; the kernel's record did.
    stopped = {
        (record["cpu"], record["time"]): record["pid"]
        for record in Judge(capture).records
        if record["name"] == "sched_switch"
    }
    named = [e for e in back.named("sched_switch") if "prev_pid" in e.fields]
    assert [e.fields["prev_pid"] for e in named] == [stopped[e.cpu, e.time] for e in named]
    assert len(stopped) - len(named) == len({cpu for cpu, _ in stopped})  # each CPU's first
    assert sum(line.fields.get("prev_tid") == -1 for line in lines) == len(stopped) - len(named)


def test_loss_is_counted_there_and_back(recorded, tmp_path):
    path = recorded / "trace-cmd-amd64/overrun.dat"
    original = convert(path, tmp_path / "first").trace
    # The overruns in `trace-cmd report --stat`. Only the first is also counted in a page.
    assert sorted(discarded(read_back(tmp_path / "first", tmp_path)[1])) == [78, 590]
    back = convert(tmp_path / "ctf", tmp_path / "back").trace
    assert sorted(b["cpu"] for b in back.bundles if b.get("lost_events")) == [0, 1]
    assert scheduling(back) == scheduling(original)


@pytest.mark.parametrize("packing", ["plain", "zlib", "zstd"])
def test_track_events_keep_their_typed_arguments(tmp_path, packing):
    packets = {
        "plain": sdk_packets(),
        "zlib": [{"compressed_packets": zlib.compress(trace_of(sdk_packets()))}],
        "zstd": [{"zstd_compressed_packets": trace_dat.zstd_frame(trace_of(sdk_packets()))}],
    }[packing]
    (begin, counter, end), warnings = read_back(save(tmp_path, *packets), tmp_path)
    assert (begin.time, counter.time, end.time) == (5_010_000, 5_015_000, 5_035_000)
    assert (begin.tid, begin.fields["name"], counter.fields["args"]) == (8, "draw", {"value": -3})
    arguments = begin.fields["args"]
    assert list(arguments.pop("mixed").values()) == [-1, 1] and not warnings
    assert arguments["what"] == "circle" and arguments["old"] == {"k": 0.5}
    assert [[*row.values()][-1] if isinstance(row, dict) else row for row in arguments["rows"]] == [
        [7],
        [7],
    ]
    succeed("convert", tmp_path / "ctf", "-o", tmp_path / "back")
    assert [(e["kind"], e["name"], e.get("duration")) for e in dump(tmp_path / "back")] == [
        ("begin", "draw", None),
        ("counter", "depth", None),
        ("end", "draw", 25_000),
    ]


def test_names_from_the_trace_cannot_break_the_metadata(tmp_path):
    names = ["event", "struct", 'a"; }; x', "a\\\n\x1b", "", "1", "same", "same", "é", "_same"]
    fields = [{"name": name, "int_value": n} for n, name in enumerate(names)]
    generic = {"event_name": 'x"; };\\\n\x1b[2J */', "field": fields}
    system = {"system_info": {"utsname": {"release": '6"\\\n', "machine": b"\xff\x1b"}}}
    source = save(tmp_path, system, bundle(0, {"timestamp": 5, "pid": 1, "generic": generic}))
    (line,), warnings = read_back(source, tmp_path)
    assert list(line.fields.values()) == list(range(len(names))) and not warnings
    assert (line.fields["event"], line.fields["struct"]) == (0, 1)
    assert re.fullmatch(r"[\n -~]*", (tmp_path / "ctf/metadata").read_text())


def test_events_that_a_file_has_out_of_order_are_sorted(tmp_path):
    times = [[30, 40], [10, 35], [20]]
    bundles = [bundle(0, *(event(t, 1, "irq/softirq_raise", vec=1) for t in row)) for row in times]
    lines, warnings = read_back(save(tmp_path, *bundles), tmp_path)
    assert [line.time for line in lines] == [10, 20, 30, 35, 40] and not warnings


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_an_empty_folder_or_our_own_trace_is_replaced(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    to_ctf(save(tmp_path, bundle(1, switch(1, 1, 2))), f"{out}/")
    (tmp_path / "link").symlink_to("out")
    to_ctf(save(tmp_path, bundle(2, switch(1, 1, 2))), tmp_path / "link")
    assert sorted(os.listdir(out)) == ["cpu_2", "metadata"]

    (out / "notes").write_text("mine")
    before = contents(out)
    for target, message in [
        (out, "which traceferry did not write"),
        (out / "notes", "Not a directory"),
        (out / "no/such", "cannot create"),
    ]:
        result = succeed("convert", tmp_path / "in", "--to", "ctf", "-o", target, status=1)
        assert message in result.stderr
    assert contents(out) == before and sorted(os.listdir(tmp_path)) == ["in", "link", "out"]


@pytest.mark.parametrize("case, message", [("full", "File too large"), ("absent", "No such file")])
def test_a_failed_run_leaves_the_old_trace(recorded, tmp_path, case, message):
    before = contents(to_ctf(save(tmp_path, bundle(1, switch(1, 1, 2))), tmp_path / "out"))
    result = succeed(
        *["convert", recorded / ("trace-cmd-amd64/v6.dat" if case == "full" else case)],
        *["--to", "ctf", "-o", tmp_path / "out"],
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert message in result.stderr and contents(tmp_path / "out") == before
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]
