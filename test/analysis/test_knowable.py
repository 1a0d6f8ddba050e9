"""`report` states only what a trace can know: with a filter, a gap, a suspend or a reused pid."""
import pytest

from support.handmade import SWITCH
from support.handmade_traces import bundle, event, ftrace_config, mark, switch, waking
from support.other_tracers import babeltrace, dump, report, succeed, to_ctf

MS = 10**6
DEAD, CLONE_THREAD = 0x10, 0x10000
FOLLOW_FORKS = [{"name": "event-fork", "state": 1}]


def times(summary):
    return {row["tid"]: row["cpu_time"] for row in summary["threads"]}


def latencies(summary):
    return [(row["tid"], row["latency"]) for row in summary["wakeups"]["worst"]]


def slices(summary):
    return [(row["name"], row["total"]) for row in summary["slices"]]


# What a filter on thread 5 leaves. Thread 9 waits for 1 and runs for 20, mostly unseen.
BESIDE_5 = [
    switch(100, 9, 5),
    waking(105, 9, waker=5),
    switch(110, 5, 8),
    waking(490, 5, waker=7),
    switch(500, 7, 5),
    switch(530, 5, 9),
    switch(900, 9, 5),
    switch(905, 5, 8),
]


@pytest.mark.parametrize(
    "settings",
    [
        {"ftrace_events": ["sched/*"], "tids_to_trace": [5]},
        {"ftrace_events": ["sched_switch if prev_pid == 5 || next_pid == 5"]},
        {"ftrace_events": ['sched_switch if (prev_comm ~ "*5") || (next_comm == "t5")']},
    ],
)
def test_a_filter_leaves_the_times_of_the_threads_that_it_chose(save, settings):
    path = save(ftrace_config(**settings), bundle(0, *BESIDE_5))
    summary = report(path)
    assert (times(summary), latencies(summary), summary["cpus"]) == ({5: 45}, [(5, 10)], [])
    assert f"Left out  {summary['left_out'][0]}\n" in succeed("report", path).stdout


@pytest.mark.parametrize(
    "text", ["next_pid == 5", "prev_pid == 5 || next_pid == 5 && prev_state == 0"]
)
def test_any_other_filter_leaves_none(save, text):
    summary = report(
        save(ftrace_config(ftrace_events=[f"sched_switch if {text}"]), bundle(0, *BESIDE_5))
    )
    assert (times(summary), latencies(summary), len(summary["left_out"])) == ({}, [], 1)


def test_a_run_that_began_under_another_name_is_not_joined_to_a_later_one(save):
    """Thread 6 is seen to start only since it follows t5. Unseen, it stops, and execs as t5."""
    config = ftrace_config(ftrace_events=['sched_switch if prev_comm == "t5" || next_comm == "t5"'])
    end = event(
        900,
        6,
        "sched/sched_switch",
        prev_comm="t5",
        prev_pid=6,
        prev_state=1,
        next_comm="t9",
        next_pid=9,
    )
    path = save(config, bundle(0, switch(100, 9, 5), switch(110, 5, 6), end))
    assert times(report(path)) == {5: 10}


def test_children_count_if_the_filter_follows_them(save):
    config = ftrace_config(
        ftrace_events=["sched/*"], tids_to_trace=[5], tracefs_options=FOLLOW_FORKS
    )
    child = event(105, 5, "task/task_newtask", pid=6, comm="t5", clone_flags=CLONE_THREAD)
    events = [switch(100, 9, 5), child, switch(110, 5, 6), switch(117, 6, 9), switch(200, 9, 5)]
    assert times(report(save(config, bundle(0, *events)))) == {5: 10, 6: 7}


def test_a_filter_that_the_trace_does_not_name_is_noticed(save):
    events = [switch(100 * n + at, *pair) for n in range(9) for at, *pair in [(1, 7, 5), (9, 5, 8)]]
    summary = report(save(bundle(0, waking(0, 8), *events)))
    assert (times(summary), latencies(summary), summary["cpus"]) == ({}, [], [])
    assert "8 of 18 switches" in summary["left_out"][0]


def test_a_mask_of_cpus_leaves_no_latencies_or_slices_of_threads(save):
    events = [
        switch(1, 0, 5),
        mark(2, 5, "B|5|a"),
        waking(3, 6),
        mark(40, 5, "E|5"),
        switch(50, 5, 6),
    ]
    summary = report(save(ftrace_config(tracing_cpumask="1"), bundle(0, *events)))
    assert (times(summary), latencies(summary), slices(summary)) == ({5: 49}, [], [])
    assert len(summary["left_out"]) == 2


@pytest.mark.parametrize(
    "filters, is_known",
    [
        (["raw_syscalls/* if id == 1"], True),
        (["sys_enter if id == 1", "sys_exit"], True),
        (["sys_enter if id == 1", "sys_exit if ret < 0"], False),
    ],
)
def test_slices_whose_edges_are_filtered(save, filters, is_known):
    edges = [
        event(10, 5, "raw_syscalls/sys_enter", id=1),
        event(30, 5, "raw_syscalls/sys_exit", id=1),
    ]
    summary = report(save(ftrace_config(ftrace_events=filters), bundle(0, *edges)))
    assert (slices(summary), len(summary["left_out"])) == ([("sys_1", 20)] * is_known, not is_known)


def test_a_wake_up_counts_only_once_every_cpu_is_recorded(save):
    """A ring has lost the start of CPU 1, where thread 6 first ran."""
    first = [
        switch(10, 0, 5),
        waking(20, 6),
        waking(2000, 7),
        switch(2005, 5, 7),
        switch(2100, 7, 6),
    ]
    late = bundle(1, switch(1000, 8, 0), previous_bundle_end_timestamp=900)
    assert latencies(report(save(bundle(0, *first), late))) == [(7, 5)]


@pytest.mark.parametrize(
    "first, last", [("syscore_suspend", "syscore_resume"), ["timekeeping_freeze"] * 2]
)
def test_time_suspended_is_nobodys(save, first, last):
    def edge(time, action, start):
        return event(time * MS, 5, "power/suspend_resume", action=action, start=start)

    events = [switch(1 * MS, 0, 5), waking(8 * MS, 6), edge(10, first, 1), edge(6010, last, 0)]
    path = save(bundle(0, *events, switch(6015 * MS, 5, 6), switch(6017 * MS, 6, 0)))
    summary = report(path)
    assert (times(summary), latencies(summary)) == ({5: 14 * MS, 6: 2 * MS}, [])
    assert (summary["suspended"], summary["cpus"][0]["busy"]) == (6000 * MS, 16 * MS)
    assert "Suspended 6.00 s" in succeed("report", path).stdout
    summary = report(path, "--to", "3")
    assert (summary["suspended"], times(summary)) == (2990 * MS, {5: 9 * MS})

    # Until its last switch, the machine cannot have been asleep.
    events = [switch(1 * MS, 0, 5), edge(10, first, 1), switch(60 * MS, 5, 6), edge(6010, last, 0)]
    path = save(bundle(0, *events, switch(6015 * MS, 6, 0)))
    summary = report(path)
    assert (summary["suspended"], times(summary)) == (5950 * MS, {5: 59 * MS, 6: 5 * MS})
    summary = report(path, "--to", "0.05")
    assert (summary["suspended"], times(summary)) == (0, {5: 49 * MS})


@pytest.mark.parametrize("sign", ["state", "fork", "free"])
def test_a_pid_that_is_used_again_has_two_rows(save, sign):
    events = [switch(10, 0, 5), event(15, 5, "sched/sched_process_exit", pid=5, comm="t5")]
    events += [switch(20, 5, 0, DEAD if sign == "state" else 1)]
    if sign == "free":
        events += [event(30, 1, "sched/sched_process_free", pid=5)]
    elif sign == "fork":
        events += [event(40, 1, "sched/sched_process_fork", parent_pid=1, child_pid=5)]
    summary = report(save(bundle(0, *events, switch(50, 0, 5), switch(57, 5, 0))))
    for rows in (summary["threads"], summary["processes"]):
        assert [row["cpu_time"] for row in rows] == [10, 7]


def test_a_switch_between_task_rename_and_the_change_has_the_old_name(capture):
    record = capture.event(
        "sched/sched_switch",
        *SWITCH,
        print_format='"%s", __print_flags(REC->prev_state & 255, "|", { 1, "S" })',
    )
    rename = capture.event("task/task_rename", ("pid_t pid", "i"), ("char newcomm[16]", "16s"))
    capture.add(
        record(b"a", 7, 120, 1, b"old", 8, 120, pid=7),
        rename(8, b"new", pid=8),
        record(b"old", 8, 120, 1, b"a", 7, 120, pid=8),
    )
    capture.convert()
    switches = dump(capture.folder.with_suffix(".pftrace"), "-e", "sched_switch")
    assert [e["fields"]["prev_comm"] for e in switches] == ["a", "old"]


def test_task_states_are_those_of_the_recorded_format(capture, tmp_path):
    """The flags of Linux 3.4, whose 512 means preempted, and is "parked" in later kernels."""
    flags = ", ".join(f'{{ {1 << n}, "{letter}" }}' for n, letter in enumerate("SDTtZXxW"))
    letters = f'__print_flags(REC->prev_state & (512-1), "|", {flags})'
    print_format = f'"%s%s", {letters}, REC->prev_state & 512 ? "+" : ""'
    record = capture.event("sched/sched_switch", *SWITCH, print_format=print_format)
    capture.write("uname", "Linux 3.4.0 armv7l\n")
    capture.add(
        *(record(b"a", 7, 120, state, b"a", 7, 120, pid=7) for state in (512, 1, 2, 130, 64))
    )
    capture.convert()
    for source in (capture.folder, capture.folder.with_suffix(".pftrace")):
        lines, _ = babeltrace(to_ctf(source, tmp_path / "ctf"))
        switches = [line.fields for line in lines if line.name == "sched_switch"]
        assert [fields["prev_state"] for fields in switches] == [0, 1, 2, 2, 64]
        assert switches[0]["prev_tid"] == 7


def edge(sequence, time, name=None, **more):
    """The beginning of a slice that has this name, or else an end."""
    found = {"type": 1, "name": name} if name else {"type": 2}
    return {"trusted_packet_sequence_id": sequence, "timestamp": time, "track_event": found | more}


def with_own_track(sequence):
    defaults = {"track_event_defaults": {"track_uuid": sequence}}
    return {"trusted_packet_sequence_id": sequence, "trace_packet_defaults": defaults}


@pytest.mark.parametrize("track", [{}, {"track_uuid": 9}], ids=["own", "shared"])
@pytest.mark.parametrize("loss", ["previous_packet_dropped", "lost_event_count"])
def test_no_slice_of_a_track_spans_a_loss(save, loss, track):
    """The end of "cut" and the next beginning are lost. Another thread has lost nothing."""
    marker = {"timestamp": 30, "track_event": {"type": 3}, loss: 1}
    path = save(
        *map(with_own_track, (2, 3)),
        edge(3, 10, "other"),
        edge(2, 20, "cut", **track),
        marker,
        edge(2, 40, "whole", **track),
        edge(2, 45, **track),
        edge(3 if track else 2, 900, **track),
        edge(3, 1000),
    )
    assert slices(report(path)) == [("other", 990), ("whole", 5)]
    assert [e.get("duration") for e in dump(path) if e["kind"] == "end"] == [5, None, 990]


def test_a_loss_of_samples_leaves_the_slices(save):
    lost = {"trusted_packet_sequence_id": 3, "timestamp": 20}
    path = save(
        edge(2, 10, "whole"),
        lost | {"perf_sample": {"kernel_records_lost": 4}},
        lost | {"previous_packet_dropped": 1},
        edge(2, 40),
    )
    assert slices(report(path)) == [("whole", 30)]
