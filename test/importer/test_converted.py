"""What `convert` writes, against the kernel's own text, trace-cmd and babeltrace2."""
import collections
import re

import pytest

from support import marks
from support.other_tracers import babeltrace, report, succeed, to_ctf, trace_cmd
from support.product import CAPTURES
from support.trace_processor import (
    COUNTERS,
    THREAD_SLICES,
    Imported,
    argument,
    needs_trace_processor,
    notices_about,
)

pytestmark = [needs_trace_processor, marks.slow]

MIXED = "x86_64-6.1-mixed"
KERNEL_LINE = re.compile(r"^\s*.*?-(\d+)\s+\[(\d+)\] \S+\s+(\d+\.\d+): (\w+)[:( ] ?(.*)$", re.M)
Line = collections.namedtuple("Line", "tid cpu microseconds name text")
SWITCHES = "FROM sched JOIN thread USING (utid) ORDER BY ts, cpu"


@pytest.fixture
def imported(tmp_path):
    def convert(*arguments):
        succeed("convert", *arguments, "-o", tmp_path / "out")
        return Imported(tmp_path / "out")

    return convert


def kernel_lines(capture):
    return [
        Line(int(tid), int(cpu), int(time.replace(".", "")), name, text)
        for tid, cpu, time, name, text in KERNEL_LINE.findall((capture / "trace.txt").read_text())
    ]


def named(lines, name):
    found = [line for line in lines if line.name == name]
    assert found, name
    return found


def field(line, name):
    return re.search(rf"\b{name}=(\S+)", line.text)[1]


def markers(lines):
    return [line.text for line in lines if line.name == "tracing_mark_write"]


def expected_problems(name, texts):
    """The importer has no names for the system calls of s390x. So it does not know `write`, and
    takes a slice that a marker begins for a part of the call that wrote the marker."""
    problems = notices_about(texts)
    if "s390x" in name:
        problems["misplaced_end_event"] = sum(text.startswith("B|") for text in texts)
    return problems


def check_switches(trace, lines, wrong_times_in_text=0):
    """The kernel's text rounds times to microseconds."""
    want = sorted(named(lines, "sched_switch"), key=lambda line: line.cpu)
    got = sorted(trace.rows("cpu, tid, (ts + 500) / 1000", SWITCHES), key=lambda row: row[0])
    assert [row[:2] for row in got] == [(line.cpu, int(field(line, "next_pid"))) for line in want]
    assert sum(row[2] != line.microseconds for row, line in zip(got, want)) <= wrong_times_in_text


def overruns(capture):
    return [
        int(re.search(r"^overrun: (\d+)", path.read_text(), re.M)[1])
        for path in sorted(capture.glob("per_cpu/*/stats"))
    ]


@pytest.mark.parametrize("name", [name for name in CAPTURES if "funcgraph" not in name])
def test_a_capture_has_the_kernels_events_and_switches(captured, imported, name):
    capture = captured(name)
    trace, lines = imported(capture), kernel_lines(capture)
    # The text forgets the time of discarded records, as ftrace/test_captures.py shows.
    check_switches(trace, lines, wrong_times_in_text=31 if "dynamic" in name else 0)
    assert sum(trace.event_counts().values()) == len(lines)
    want = expected_problems(name, markers(lines))
    if any(overruns(capture)):
        want["ftrace_cpu_has_data_loss"] = sum(count > 0 for count in overruns(capture))
    assert trace.problems() == want


@pytest.mark.parametrize(
    "options", [["--no-compact-sched"], ["--old-generic"], ["--self-describe", "kmem/*"]], ids=str
)
def test_each_encoding(captured, imported, options):
    trace, lines = imported(captured(MIXED), *options), kernel_lines(captured(MIXED))
    check_switches(trace, lines)
    in_order = "FROM ftrace_event s WHERE name = '%s' ORDER BY ts"
    assert sorted(trace.column(argument("bytes_req"), in_order % "kmalloc")) == sorted(
        int(field(line, "bytes_req")) for line in named(lines, "kmalloc")
    )
    # Perfetto has no message for this event.
    assert sorted(trace.column(argument("s"), in_order % "rcu_utilization")) == sorted(
        line.text for line in named(lines, "rcu_utilization")
    )
    assert trace.problems() == notices_about(markers(lines))


def test_markers_become_slices_and_counters_and_interrupts_become_slices(captured, imported):
    trace, lines = imported(captured(MIXED)), kernel_lines(captured(MIXED))
    split = [text.split("|") for text in markers(lines)]
    begun = [marker[2] for marker in split if marker[0] == "B"]
    slices = trace.column("s.name", f"{THREAD_SLICES} WHERE s.name NOT GLOB 'sys_*' ORDER BY ts")
    assert begun and [name for name in slices if name in begun] == begun
    depths = [float(marker[3]) for marker in split if marker[::2] == ["C", "queue depth"]]
    assert depths == trace.column("value", f"{COUNTERS} WHERE name = 'queue depth' ORDER BY ts")
    interrupts = trace.column("name", "FROM slice WHERE name GLOB 'IRQ (*'")
    assert sorted(interrupts) == sorted(
        f"IRQ ({field(line, 'name')})" for line in named(lines, "irq_handler_entry")
    )


def test_the_function_graph_has_the_kernels_function_names(captured, imported):
    capture = captured("x86_64-6.1-funcgraph")
    text = (capture / "trace.txt").read_text()
    calls = re.findall(r"\| +([\w.]+)(?: \[\w+\])?\(\)[; ]", text)
    trace = imported(capture)
    graph = "FROM slice s JOIN track k ON s.track_id = k.id WHERE k.type GLOB '*funcgraph*'"
    slices = trace.column("s.name", graph)
    assert calls and collections.Counter(slices) == collections.Counter(calls)
    comments = re.findall(r"\| +/\* (?!\w+: )(.*) \*/", text)  # an event's starts with its name
    assert trace.problems() == notices_about(comments)


@pytest.mark.parametrize(
    "name", ["amd64/v6", "amd64/v7", "amd64/zstd", "amd64/offset", "armhf/v6", "s390x/zstd"]
)
def test_a_trace_dat_has_trace_cmds_switches(recorded, imported, name):
    path = recorded / f"trace-cmd-{name}.dat"
    trace, lines = imported(path), trace_cmd(path)
    assert trace.rows("ts, cpu, tid", SWITCHES) == sorted(
        (line.time, line.cpu, int(line.fields["next_pid"])) for line in named(lines, "sched_switch")
    )
    assert sum(trace.event_counts().values()) == len(lines)
    texts = [line.fields["buf"] for line in lines if line.name == "print"]
    assert trace.problems() == expected_problems(name, texts)


def test_kernel_ctf_has_babeltraces_switches(recorded, imported, tmp_path):
    folder = to_ctf(recorded / "trace-cmd-amd64/v7.dat", tmp_path / "ctf")
    trace, (lines, _) = imported(folder), babeltrace(folder)
    assert trace.rows("ts, cpu, tid", SWITCHES) == sorted(
        (line.time, line.cpu, line.fields["next_tid"]) for line in named(lines, "sched_switch")
    )
    assert trace.problems() == {}


def test_lttng_ust_has_babeltraces_events_and_calls(recorded, imported):
    folder = recorded / "lttng-ust/app"
    trace, (lines, _) = imported(folder), babeltrace(folder)
    samples = f"{THREAD_SLICES} WHERE s.name = 'app:sample' ORDER BY ts"
    assert trace.rows(f"ts, t.tid, {argument('debug.hex')}", samples) == [
        (line.time, line.tid, line.fields["hex"]) for line in named(lines, "app:sample")
    ]
    assert trace.rows("ts, t.tid", f"{THREAD_SLICES} WHERE dur > 0 ORDER BY ts") == [
        (line.time, line.tid) for line in named(lines, "lttng_ust_cyg_profile:func_entry")
    ]
    assert trace.problems() == {}


def test_a_merged_trace_has_the_events_of_both(recorded, imported):
    dat, ust = recorded / "trace-cmd-amd64/v7.dat", recorded / "lttng-ust/app"
    trace = imported(dat, ust)
    assert sum(trace.event_counts().values()) == len(trace_cmd(dat))
    assert trace.column("count(*)", "FROM slice WHERE name = 'app:sample'") == [
        len(named(babeltrace(ust)[0], "app:sample"))
    ]
    assert trace.problems() == {}


def test_captures_of_two_kernels_are_two_machines_with_their_own_events(captured, imported):
    captures = [captured(MIXED), captured("x86_64-7.2-arrays")]
    counts = "FROM ftrace_event e JOIN cpu ON e.ucpu = cpu.id GROUP BY machine_id, name"
    alone = [imported(capture, "--self-describe", "*/*").event_counts() for capture in captures]
    trace = imported(*captures, "--self-describe", "*/*")
    machines = collections.defaultdict(dict)
    for machine, name, count in trace.rows("machine_id, name, count(*)", counts):
        machines[machine][name] = count
    assert sorted(machines.values(), key=len) == sorted(alone, key=len)
    assert sorted(sum(found.values()) for found in machines.values()) == sorted(
        len(kernel_lines(capture)) for capture in captures
    )
    assert trace.problems() == {}


def test_the_importer_is_told_of_the_kernels_overrun(captured, imported):
    capture = captured("x86_64-6.1-overrun")
    counted = "FROM stats WHERE name = 'ftrace_cpu_overrun_end' ORDER BY idx"
    assert any(overruns(capture))
    assert imported(capture).column("value", counted) == overruns(capture)


def test_a_bundle_without_a_cpu_is_a_problem(captured, imported):
    """Shows that the other tests' finding no problem means something."""
    trace = imported(captured(MIXED))
    before = trace.problems()
    trace.path.write_bytes(trace.path.read_bytes() + b"\x0a\x04\x0a\x02\x12\x00")
    assert trace.problems().keys() > before.keys()


STATES = {
    "Running": "running",
    "R": "runnable",
    "R+": "runnable",
    "D": "blocked",
    "S": "sleeping",
    "I": "sleeping",
    "T": "sleeping",
}


@pytest.mark.parametrize(
    "name", [name for name in CAPTURES if re.search("mixed|subbuf|arrays|dynamic", name)]
)
def test_the_threads_states_are_those_of_report(captured, imported, name):
    ours = report(captured(name))
    trace = imported(captured(name))
    length = f"sum(iif(dur < 0, iif(next_ts IS NULL, {ours['end']} - ts, 0), dur))"
    rows = (
        "SELECT *, lead(ts) OVER (PARTITION BY utid ORDER BY ts, id) AS next_ts FROM thread_state"
    )
    theirs = collections.Counter()
    for tid, state, time in trace.rows(
        f"tid, state, {length}", f"FROM ({rows}) JOIN thread USING (utid) GROUP BY tid, state"
    ):
        if state not in ("Z", "X"):
            theirs[tid, STATES[state]] += time
    totals = {
        (row["tid"], state): row[state]
        for row in ours["thread_states"]
        for state in STATES.values()
    }
    assert +theirs == +collections.Counter(totals) and theirs
