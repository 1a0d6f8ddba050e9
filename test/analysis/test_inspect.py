"""`dump` and `report`, judged by the values put in and by sums over trace-cmd's events."""
import collections
import json
import os
import re
import shlex
import subprocess
import unicodedata
import zlib

import pytest

from support.handmade_traces import (
    bundle,
    ctf_event,
    ctf_metadata,
    ctf_packet,
    event,
    mark,
    sdk_packets,
    switch,
    trace_of,
    waking,
    write_ctf,
)
from benchmarks.convert import make_trace_dat
from support.marks import optimised
from support.other_tracers import dump, json_lines, report, succeed, trace_cmd
from support.product import OPTIMISED, SANITIZED, convert

MS, S = 10**6, 10**9
HOSTILE = b'\x1b[2J\x07\r\n"\\\xc2\x9b\xff\x7f'


def test_lines_are_in_the_order_of_time_across_cpus_and_kinds(save):
    kernel = [bundle(1, mark(5_020_000, 8, "b\n"), lost_events=1), bundle(0, mark(7, 0, "a\n"))]
    other = [packet | {"trusted_packet_sequence_id": 3} for packet in sdk_packets()]
    text = succeed("dump", save(*kernel, *other)).stdout
    assert [" ".join(line.split()) for line in text.splitlines()] == [
        "<idle>-0 [000] 0.000000007: print: buf=a",
        "worker-8 [---] 0.005010000: begin draw: what=circle mixed={-1,true} rows={{7},{7}} "
        "old={k=0.5}",
        "depth-? [---] 0.005015000: counter depth: value=-3",
        "<...>-? [001] 0.005020000: [events lost]",
        "worker-8 [001] 0.005020000: print: buf=b",
        "worker-8 [---] 0.005035000: end draw:",
    ]


@pytest.mark.parametrize(
    "options, seconds",
    [
        ("-e print", [1, 4, 5]),
        ("-e sched/*", [2, 3]),
        ("-e *_waking -e ftrace/print", [1, 3, 4, 5]),
        ("--pid 11", [2, 4]),
        ("--pid 10", [1, 2, 4]),
        ("--pid 0,12-20", [3, 5]),
        ("--cpu 1-2", [3, 4, 5]),
        ("--from 2 --to 4.0", [2, 3, 4]),
        ("--from +1.000000001 --to +3.5", [3, 4]),
        ("-e print --cpu 1 --pid 10", [4]),
        ("-e nothing", []),
    ],
)
def test_filters(save, options, seconds):
    path = save(
        {"process_tree": {"threads": [{"tid": 11, "tgid": 10}]}},
        bundle(0, mark(1 * S, 10, "a"), switch(2 * S, 11, 0)),
        bundle(1, waking(3 * S, 11), mark(4 * S, 11, "b")),
        bundle(2, mark(5 * S, 20, "c")),
    )
    result = succeed("dump", "--json", path, *options.split())
    assert [line["time"] for line in json_lines(result.stdout)] == [n * S for n in seconds]
    assert ("no event passes" in result.stderr) == (not seconds)


def test_a_filter_does_not_hide_loss_silently(save):
    path = save(bundle(0, mark(1, 1, "a"), lost_events=1))
    assert "lost in 1 places" in succeed("dump", path, "-e", "print").stderr


@pytest.mark.parametrize("kind", ["perfetto", "ctf"])
@pytest.mark.parametrize("command", ["dump", "dump --json", "report", "report --json"])
def test_bytes_of_a_trace_neither_drive_the_terminal_nor_break_json(save, tmp_path, kind, command):
    generic = {"event_name": HOSTILE, "field": [{"name": HOSTILE, "str_value": HOSTILE}]}
    events = [
        event(1, 0, "sched/sched_waking", pid=5, comm=HOSTILE),
        event(2, 0, "sched/sched_switch", prev_pid=0, next_pid=5, next_comm=HOSTILE),
        mark(3, 5, b"B|5|" + HOSTILE),
        mark(4, 5, "E|5"),
        {"timestamp": 5, "pid": 5, "generic": generic},
    ]
    path = save({"instance_name": HOSTILE}, bundle(0, *events))
    if kind == "ctf":
        stream = ctf_packet(ctf_event(0, 1) + HOSTILE + b"\0", 1, 1)
        path = write_ctf(tmp_path / "ctf", ctf_metadata({"\x1b[2J": "string text;"}), stream)
        (path / "stream0").rename(path / os.fsdecode(HOSTILE))
    argv = [SANITIZED, *command.split(), path]
    text = subprocess.run(argv, capture_output=True, timeout=120, check=True).stdout.decode()
    assert {c for c in text if unicodedata.category(c) == "Cc"} == {"\n"}
    if command.startswith("dump"):
        assert text.count("\n") == (1 if kind == "ctf" else len(events))
    if command == "dump --json":
        assert HOSTILE.decode(errors="replace") in json_lines(text)[-1]["fields"].values()
    elif command == "report --json":
        assert any("[2J" in row["name"] for row in json.loads(text)["event_types"])
    else:
        assert r"\x1b[2J" in text


def test_reals_that_json_has_no_number_for(save):
    reals = [{"name": name, "double_value": float(name)} for name in ("nan", "-inf", "0.1")]
    path = save({"timestamp": 1, "track_event": {"type": 3, "debug_annotations": reals}})
    assert dump(path)[0]["fields"] == {"nan": "nan", "-inf": "-inf", "0.1": 0.1}


@pytest.mark.parametrize("damage", ["cut", "overwritten", "compressed"])
def test_a_damaged_perfetto_trace_gives_the_other_packets(tmp_path, damage):
    first, middle, last = (trace_of([bundle(0, mark(n, 1, "x" * 20))]) for n in (1, 2, 3))
    rest = {
        "cut": middle[:-3],
        "overwritten": b"\xff" * 9 + middle[9:] + last,
        "compressed": trace_of([{"compressed_packets": b"x" + zlib.compress(middle)}]) + last,
    }[damage]
    (tmp_path / "in").write_bytes(first + rest)
    for command in (["report"], ["convert", "-o", tmp_path / "out"], ["dump", "--json"]):
        result = succeed(*command, tmp_path / "in", status=1)
        assert f"at offset {len(first)}: " in result.stderr
    want = [1] if damage == "cut" else [1, 3]
    assert [line["time"] for line in json_lines(result.stdout)] == want
    assert [line["time"] for line in dump(tmp_path / "out")] == want


def test_dump_says_when_it_cannot_print(save):
    argv = [SANITIZED, "dump", save(bundle(0, mark(1, 1, "x")))]
    with open("/dev/full", "w") as full:
        result = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, timeout=120)
    assert result.returncode == 1 and b"No space left" in result.stderr


@pytest.fixture
def schedule(save):
    """Of 600 ms, CPU 0 is busy for the first 300, and CPU 1 for the last 120."""
    first = [switch(S, 0, 10), waking(S + 93 * MS, 11), switch(S + 100 * MS, 10, 11)]
    second = [switch(S, 20, 0), waking(S + 450 * MS, 20), switch(S + 480 * MS, 0, 20)]
    return save(
        {"process_tree": {"processes": [{"pid": 10, "cmdline": ["server"]}]}},
        {"process_tree": {"threads": [{"tid": 11, "tgid": 10}]}},
        bundle(0, *first, switch(S + 300 * MS, 11, 0)),
        bundle(1, *second, mark(S + 600 * MS, 20, "end")),
    )


def test_the_report_of_a_known_schedule(schedule):
    summary = report(schedule)
    assert (summary["start"], summary["duration"], summary["events"]) == (S, 600 * MS, 8)
    assert summary["loss"].items() >= {"events": 0, "gaps": 0, "uncounted_gaps": 0}.items()
    counts = [(row["name"], row["count"]) for row in summary["event_types"]]
    assert counts == [("sched_switch", 5), ("sched_waking", 2), ("print", 1)]
    threads = [(row["tid"], row["name"], row["cpu_time"]) for row in summary["threads"]]
    assert threads == [(11, "t11", 200 * MS), (20, "t20", 120 * MS), (10, "t10", 100 * MS)]
    processes = [(row["pid"], row["name"], row["cpu_time"]) for row in summary["processes"]]
    assert processes == [(10, "server", 300 * MS), (20, "t20", 120 * MS)]
    worst = [(w["latency"], w["time"], w["cpu"], w["tid"]) for w in summary["wakeups"]["worst"]]
    assert worst == [(30 * MS, S + 450 * MS, 1, 20), (7 * MS, S + 93 * MS, 0, 11)]
    for cpu, loads in zip(summary["cpus"], [[100] * 30 + [0] * 30, [0] * 48 + [100] * 12]):
        assert cpu["load_percent"] == pytest.approx(loads, abs=5)
        assert (cpu["known"], cpu["busy"]) == (600 * MS, sum(loads) * MS // 10)


def test_the_same_as_text(schedule):
    text = re.sub(" +", " ", succeed("report", schedule, "--top", "1").stdout)
    for pattern in [
        "Duration 600 ms, from 1.000000000 to 1.600000000",
        "Lost unverified: no loss was reported",
        "5 62.5% sched/sched_switch\n and 2 more",
        "200 ms 33.3% 11 t11",
        "300 ms 50.0% 10 server",
        r"0 50.0% \|#{29}.._{29}\|",
        r"1 20.0% \|_{47}..#{11}\|",
        "30.0 ms 1.450000000 1 20 t20",
    ]:
        assert re.search(pattern, text), text


def test_time_in_a_gap_is_given_to_no_one(save):
    before = bundle(0, switch(100, 0, 5), waking(110, 6), mark(120, 5, "B|5|open"))
    after = bundle(0, mark(900, 5, "E|5"), switch(910, 5, 6), switch(1000, 6, 0), lost_events=1)
    summary = report(save(before, after))
    assert {row["tid"]: row["cpu_time"] for row in summary["threads"]} == {5: 20, 6: 90}
    assert (summary["wakeups"]["count"], summary["slices"]) == (0, [])
    assert summary["loss"].items() >= {"events": 0, "gaps": 1, "uncounted_gaps": 1}.items()


def test_percentiles_of_slices(save):
    marks = [
        mark(n * S + offset, 5, text)
        for n in range(1, 201)
        for offset, text in [(0, "B|5|draw"), ((n * 37 % 200 + 1) * MS, "E|5")]
    ]
    (row,) = report(save(bundle(0, *marks)))["slices"]
    assert (row["name"], row["count"], row["total"]) == ("draw", 200, 20100 * MS)
    assert (row["min"], row["max"]) == (MS, 200 * MS)
    want = [100 * MS, 180 * MS, 198 * MS]
    assert [row["p50"], row["p90"], row["p99"]] == pytest.approx(want, rel=0.004)


def test_each_kind_of_slice(save):
    events = [
        event(10, 5, "raw_syscalls/sys_enter", id=3),
        event(11, 5, "irq/irq_handler_entry", irq=9, name="eth0"),
        event(13, 5, "irq/irq_handler_exit", irq=9),
        event(14, 5, "irq/softirq_entry", vec=1),
        event(17, 5, "irq/softirq_exit", vec=1),
        event(20, 5, "raw_syscalls/sys_exit", id=3),
        event(21, 5, "workqueue/workqueue_execute_start", work=1, function=0xF0),
        event(25, 5, "workqueue/workqueue_execute_end", work=1),
        event(26, 5, "ftrace/funcgraph_entry", func=0xF1),
        event(31, 5, "ftrace/funcgraph_exit", func=0xF1),
        mark(32, 5, "S|5|fetch|1"),
        mark(38, 6, "F|5|fetch|1"),
        {"timestamp": 40, "pid": 5, "kprobe_event": {"name": "vfs_read", "type": 1}},
        {"timestamp": 47, "pid": 5, "kprobe_event": {"name": "vfs_read", "type": 2}},
    ]
    system = {"system_info": {"utsname": {"machine": "x86_64"}}}
    rows = report(save(system, bundle(0, *events), *sdk_packets()))["slices"]
    assert [(row["source"], row["name"], row["total"]) for row in rows] == [
        ("track", "draw", 25_000),
        ("syscall", "sys_close", 10),
        ("kprobe", "vfs_read", 7),
        ("marker", "fetch", 6),
        ("function", "0xf1", 5),
        ("workqueue", "0xf0", 4),
        ("softirq", "TIMER", 3),
        ("irq", "eth0", 2),
    ]


def test_the_report_of_a_recording_adds_up_trace_cmds_events(recorded, tmp_path):
    path = recorded / "trace-cmd-amd64/v6.dat"
    lines, times, running = trace_cmd(path), collections.Counter(), {}
    for line in (line for line in lines if line.name == "sched_switch"):
        if line.cpu in running:
            times[running[line.cpu][0]] += line.time - running[line.cpu][1]
        running[line.cpu] = int(line.fields["next_pid"]), line.time
    for tid, since in running.values():
        times[tid] += lines[-1].time - since
    del times[0]
    convert(path, tmp_path / "out")
    for summary in (report(path), report(tmp_path / "out")):
        assert summary["duration"] == lines[-1].time - lines[0].time
        assert {row["tid"]: row["cpu_time"] for row in summary["threads"]} == times
        counts = {row["name"]: row["count"] for row in summary["event_types"]}
        assert counts == collections.Counter(line.name for line in lines)


@optimised
def test_memory_does_not_grow_with_the_input(captured, tmp_path):
    peaks = collections.defaultdict(list)
    for repeats in (2, 20):
        dat, perfetto, ctf = (tmp_path / f"{repeats}.{kind}" for kind in ("dat", "pftrace", "ctf"))
        make_trace_dat(captured("x86_64-6.1-mixed"), dat, repeats)
        for job, words in enumerate(
            [
                ["convert", dat, "-o", perfetto],
                ["convert", perfetto, "--to", "ctf", "-o", ctf],
                ["convert", ctf, "-o", "/dev/null"],
                ["dump", dat, "-e", "print"],
                ["report", perfetto],
            ]
        ):
            log = succeed("-f", "%M", OPTIMISED, *words, program="/usr/bin/time").stderr
            peaks[job].append(int(log.split()[-1]))
    # The longer input has 25 MiB more. libbabeltrace2 maps up to 8 MiB of each stream at a time.
    growths = [long - short for short, long in peaks.values()]
    assert growths.pop(2) < 17 << 10 and max(growths) < 2 << 10, peaks


@optimised
def test_a_trace_that_is_too_disordered_for_memory_is_sorted_in_a_file(tmp_path):
    with open(tmp_path / "in", "wb") as file:
        for n in reversed(range(400)):
            file.write(trace_of([bundle(0, mark(n + 1, 1, f"{n}".ljust(60_000)))]))
    lines = dump(tmp_path / "in", program=OPTIMISED)
    assert [int(line["fields"]["buf"]) for line in lines] == list(range(400))
    environment = os.environ | {"TMPDIR": str(tmp_path / "absent")}
    assert "set TMPDIR" in succeed("report", tmp_path / "in", status=1, env=environment).stderr


@pytest.mark.parametrize("command", ["convert", "dump", "report", "info", "explain", "diff"])
def test_the_examples_in_the_help_work(recorded, save, tmp_path, command):
    save({"timestamp": 5, "sys_stats": {"num_forks": 7}}).rename(tmp_path / "counters.pftrace")
    (tmp_path / "trace.dat").symlink_to(recorded / "trace-cmd-amd64/v7.dat")
    (tmp_path / "lttng-session").symlink_to(recorded / "lttng-ust/app")
    convert(tmp_path / "trace.dat", tmp_path / "board.pftrace")
    examples = re.findall(r"^  traceferry (.*)", succeed(command, "--help").stdout, re.M)
    assert len(examples) >= 2
    for example in examples:
        result = succeed(*shlex.split(example), cwd=tmp_path)
        assert result.stdout or "wrote" in result.stderr
