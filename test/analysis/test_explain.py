"""`explain`, `diff` and the thread states of `report`, on traces whose times are chosen by hand."""
import json
import os
import pty
import subprocess

import pytest

from support import handmade_traces, marks, wire
from support.handmade_traces import bundle, event, mark, of_service
from support.other_tracers import dump, report, succeed
from support.product import SANITIZED, run
from support.trace import KNOWN

MS = 10**6
NAMES = {0: "swapper", 1: "high", 2: "medium", 3: "low", 4: "twin", 5: "twin", 6: "\x1b[2Jevil"}
PRIORITIES = {1: 9, 2: 49, 3: 89}
RUNNABLE, SLEEPING, BLOCKED = 0, 1, 2


def switch(ms, before, after, state=SLEEPING):
    values = {"prev_pid": before, "next_pid": after, "prev_state": state}
    for side, tid in ("prev", before), ("next", after):
        values |= {f"{side}_comm": NAMES[tid], f"{side}_prio": PRIORITIES.get(tid, 120)}
    return event(round(ms * MS), before, "sched/sched_switch", **values)


def waking(ms, tid, waker=0):
    values = {"pid": tid, "comm": NAMES[tid], "prio": PRIORITIES.get(tid, 120)}
    return event(round(ms * MS), waker, "sched/sched_waking", **values)


def interrupt(start, end, tid):
    return [
        event(start * MS, tid, "irq/irq_handler_entry", irq=7, name="eth0"),
        event(end * MS, tid, "irq/irq_handler_exit", irq=7),
    ]


INVERSION = [
    switch(10, 0, 3, RUNNABLE),
    waking(11, 1),
    switch(11.25, 3, 1, RUNNABLE),
    mark(round(11.5 * MS), 1, "B|1|cycle"),
    switch(12, 1, 3),
    waking(14, 2),
    switch(14, 3, 2, RUNNABLE),
    *interrupt(20, 23, 2),
    switch(94, 2, 3, BLOCKED),
    waking(98, 1, waker=3),
    switch(98, 3, 1, RUNNABLE),
    mark(99 * MS, 1, "E|1"),
    switch(100, 1, 3),
    switch(110, 3, 0),
]


def explain(*arguments, **options):
    return json.loads(succeed("explain", "--json", *arguments, **options).stdout)


def tree(found):
    """Each part as its kind or name, its milliseconds, and its own parts."""
    return [
        (part.get("thread", part).get("name", part["kind"]), part["time"] / MS, *tree(part))
        for part in found.get("parts", [])
    ]


@pytest.mark.parametrize("clock_was_read_ms", [21, 51], ids=["one pass", "two passes"])
def test_a_timer_is_late_by_the_timers_that_run_before_it(save, clock_was_read_ms):
    """The thread's timer is due at 20 ms, and another one runs from 21 to 51 ms."""
    offset = 1000 * MS  # of the timers' clock

    def timer(kind, ms, address, **times):
        on_its_clock = {name: time * MS + offset for name, time in times.items()}
        return event(ms * MS, 0, f"timer/hrtimer_{kind}", hrtimer=address, **on_its_clock)

    events = [
        switch(9, 0, 1, RUNNABLE),
        timer("start", 10, 1, expires=20),
        switch(10, 1, 0),
        timer("expire_entry", 21, 2, now=21),
        timer("expire_exit", 51, 2),
        timer("expire_entry", 51, 1, now=clock_was_read_ms),
        waking(51, 1),
        timer("expire_exit", 51, 1),
        switch(52, 0, 1, RUNNABLE),
        switch(60, 1, 0),
    ]
    found = explain(save(bundle(0, *events)), "--thread", "high")
    assert [part[:2] for part in tree(found)] == [("late_timer", 31), ("waiting_for_cpu", 1)]


IN_THREAD, IN_SOFTIRQ, IN_IRQ = 0, 0x10, 0x08  # the kernel's common_flags


def flagged(flags, *events):
    return [one | {"flags": flags} for one in events]


def completion(ms, tid, minor=0):
    return event(ms * MS, tid, "block/block_rq_complete", dev=os.makedev(8, minor))


def softirq(start, end, *inner):
    ends = [event(ms * MS, 0, f"irq/softirq_{kind}", vec=4) for ms, kind in (start, end)]
    return flagged(IN_SOFTIRQ, ends[0]) + [*inner] + flagged(IN_SOFTIRQ, ends[1])


def irq_around(start, end, tid, *inner):
    entry, leave = interrupt(start, end, tid)
    return flagged(IN_IRQ | (IN_THREAD if tid else IN_SOFTIRQ), entry, *inner, leave)


def in_softirq(*between):
    done, woken = flagged(IN_SOFTIRQ, completion(21, 0), waking(28, 1))
    return softirq((20, "entry"), (29, "exit"), done, *between, woken)


def in_thread(*between):
    return [switch(20, 0, 3), completion(21, 3), *between, waking(28, 1, 3), switch(29, 3, 0)]


DISK = ("waiting_for_io", "8:0")
WAKE_UPS_AFTER_A_COMPLETION = {
    "softirq": (in_softirq(), DISK),
    "interrupted softirq": (in_softirq(*irq_around(22, 24, 0)), DISK),
    "another disk interrupts": (in_softirq(*irq_around(22, 24, 0, completion(23, 0, 16))), DISK),
    "thread": (in_thread(), DISK),
    "interrupted thread": (in_thread(*irq_around(22, 24, 3)), DISK),
    "preempted thread": (in_thread(switch(22, 3, 2, RUNNABLE), switch(24, 2, 3)), DISK),
    "thread that has slept since": (
        in_thread(switch(22, 3, 2), waking(23, 3, 2), switch(24, 2, 3)),
        ("waiting_for_thread", None),
    ),
    "the preempting thread wakes": (
        [*in_thread()[:2], switch(22, 3, 2, RUNNABLE), waking(28, 1, 2), switch(29, 2, 0)],
        ("waiting_for_thread", None),
    ),
    "the inner interrupt wakes": (
        softirq(
            (20, "entry"),
            (29, "exit"),
            *flagged(IN_SOFTIRQ, completion(21, 0)),
            *irq_around(22, 24, 0, waking(23, 1)),
        ),
        ("waiting_for_interrupt", None),
    ),
    "the inner interrupt completes": (
        softirq(
            (20, "entry"),
            (29, "exit"),
            *irq_around(22, 24, 0, completion(23, 0)),
            *flagged(IN_SOFTIRQ, waking(28, 1)),
        ),
        ("waiting_for_interrupt", None),
    ),
}


@pytest.mark.parametrize("case", WAKE_UPS_AFTER_A_COMPLETION)
@pytest.mark.parametrize("left_out", [None, "flags", "interrupts"])
def test_a_wake_up_is_io_if_the_same_interrupt_or_run_has_completed_a_request(save, case, left_out):
    between, (kind, device) = WAKE_UPS_AFTER_A_COMPLETION[case]
    events = [switch(9, 0, 1), switch(10, 1, 0, BLOCKED), *between, switch(30, 0, 1)]
    if left_out == "interrupts":
        irq = {f"#{number}" for (group, _), (number, _) in KNOWN.items() if group == "irq"}
        events = [one for one in events if not irq & one.keys()]
    events = [dict(one) for one in events]
    pairs = [(min(i, 1), one.pop("flags", IN_THREAD)) for i, one in enumerate(events)]
    contexts = {} if left_out == "flags" else {"#9002": b"".join(map(bytes, pairs))}
    wait = explain(save(bundle(0, *events, **contexts)), "--thread", "high")["parts"][0]
    assert wait["kind"] == kind and (not device or wait["name"] == device)


def test_an_inversion_is_named_and_every_nanosecond_accounted_for(save):
    path = save(bundle(0, *INVERSION))
    found = explain(path, "--thread", "high")
    assert (found["cause"], found["culprit"]["tid"], found["end"]) == (
        "priority_inversion",
        2,
        98 * MS,
    )
    wait = ("low", 86, ("waiting_for_cpu", 80, ("medium", 77), ("irq 7 eth0", 3)), ("running", 6))
    assert tree(found) == [wait]
    assert tree(explain(path, "--slice", "cycle")) == [wait, ("running", 1.5)]
    with open(path) as file:
        piped = subprocess.Popen(["cat"], stdin=file, stdout=subprocess.PIPE)
        part = explain(
            "-", "--thread", "1", "--from", "0.021", "--to", "+0.020", stdin=piped.stdout
        )
    assert piped.wait() == 0
    assert tree(part) == [("low", 9, ("waiting_for_cpu", 9, ("medium", 7), ("irq 7 eth0", 2)))]
    text = succeed("explain", path, "--thread", "high").stdout
    assert text.startswith("Priority inversion: high-1 (real-time 90) was held up for 86.0 ms")
    assert f"medium-2 | {'#' * 4}!{'#' * 42}..|" in text


def test_a_gap_is_unknown_and_nobody_is_blamed_for_it(save):
    path = save(bundle(0, *INVERSION[:9]), bundle(0, *INVERSION[9:], lost_events=1))
    found = explain(path, "--thread", "high", "--from", "0.012", "--to", "0.098")
    assert (found["cause"], found["culprit"], tree(found)) == ("unknown", None, [("unknown", 86)])
    assert "events were lost" in found["limits"][0]


def test_the_verdict_leaves_out_the_middle_of_a_long_chain(save):
    """Each of eight threads waits for the next, and the last one runs for 92 ms."""
    switch, waking = handmade_traces.switch, handmade_traces.waking
    events = [switch((tid + 1) * MS, tid, tid + 1) for tid in range(8)]
    for tid in range(8, 1, -1):
        events += [waking((108 - tid) * MS, tid - 1, tid), switch((108 - tid) * MS, tid, tid - 1)]
    verdict = explain(save(bundle(0, *events)), "--thread", "1")["verdict"]
    chain = ", which waited for ".join(f"t{tid}-{tid}" for tid in range(2, 7))
    assert f", and waited for {chain}, and so on to one that waited for t8-8 (nice 0)." in verdict
    assert verdict.endswith("For 92.0 ms of that, t8-8 was running.")


def trigger(ms, **cause):
    """As a service writes it, with the time of its arrival."""
    cause |= {"kind": "slow_call", "tid": 1}
    return of_service(timestamp=ms * MS, trigger={"trigger_name": "late", "cause": cause})


def test_a_trigger_that_arrives_late_is_explained_at_the_time_of_its_cause(save):
    late = trigger(105, time=98 * MS, duration=86 * MS)
    found = explain(save(late, bundle(0, *INVERSION)))
    assert (found["chosen_by"], found["start"], found["end"]) == ("trigger", 12 * MS, 98 * MS)


def test_a_cause_that_may_be_on_a_relayed_machines_clock_is_placed_at_its_arrival(save):
    relayed = bundle(0, mark(MS, 1, "x")) | {"machine_id": 77, "trusted_packet_sequence_id": 3}
    path = save(trigger(105, time=2 * MS), bundle(0, *INVERSION), relayed)
    assert [e["time"] for e in dump(path, "-e", "trigger")] == [105 * MS]


def test_a_trigger_in_the_last_packet_is_dumped_in_the_order_of_time(save):
    bundles = [bundle(0, mark(ms * MS, 1, "x" * 40_000)) for ms in range(10, 90, 10)]
    times = [e["time"] // MS for e in dump(save(*bundles, trigger(15)))]
    assert times == [10, 15, *range(20, 90, 10)]


def cycles(waits, asks):
    """Thread 1 waits for thread 3, which sleeps that long on an interrupt first."""
    events, now = [switch(1, 0, 1, RUNNABLE)], 1
    for wait in waits:
        events += [waking(now, 3, waker=1)] * asks + [
            switch(now + 0.01, 1, 3),
            switch(now + 0.02, 3, 0),
        ]
        now += wait
        events += [
            waking(now, 3),
            switch(now + 0.01, 0, 3),
            waking(now + 0.02, 1, waker=3),
            switch(now + 0.03, 3, 1, SLEEPING if asks else RUNNABLE),
        ]
        now += 1
    return bundle(0, *events)


@pytest.mark.parametrize(
    "waits, asks, delay",
    [([10] * 6, False, None), ([10, 10, 90, 10, 10], False, 90), ([10] * 6, True, 6 * 10 + 5)],
)
def test_waiting_for_work_is_no_delay_unless_it_is_unusual_or_for_an_answer(
    save, waits, asks, delay
):
    found = explain(save(cycles(waits, asks)), "--thread", "high")
    if delay:
        assert found["duration"] == pytest.approx(delay * MS, rel=0.01)
        assert found["culprit"]["name"] == "low"
    else:
        assert (found["cause"], found["culprit"]) == ("none", None)
        assert "low" not in found["verdict"]


def test_a_wait_that_spans_a_migration_is_divided_between_the_cpus(save):
    move = event(5 * MS, 2, "sched/sched_migrate_task", pid=3, dest_cpu=1)
    first = [switch(1, 0, 3, RUNNABLE), switch(2, 3, 2, RUNNABLE), switch(20, 2, 0)]
    second = bundle(1, switch(1, 0, 1, RUNNABLE), switch(12, 1, 3), switch(13, 3, 0))
    found = explain(save(bundle(0, *first[:2], move, first[2]), second), "--thread", "low")
    assert tree(found) == [
        ("waiting_for_cpu", 7, ("high", 7)),
        ("waiting_for_cpu", 3, ("medium", 3)),
    ]
    without_move = explain(save(bundle(0, *first), second), "--thread", "low")
    assert "sched_migrate_task" in without_move["limits"][0]


@marks.slow
def test_a_window_that_does_not_fit_in_memory(save):
    """Two threads take turns, 400,000 times in all."""
    turns = [
        e
        for i in range(500)
        for e in (switch(i + 1, 2, 3, RUNNABLE), switch(i + 1.25, 3, 2, RUNNABLE))
    ]
    events = wire.encode({"event": turns}, "FtraceEventBundle")
    packets = []
    for i in range(400):
        clock = {"ftrace_clock": 2, "ftrace_timestamp": 0, "boot_timestamp": 1 + i * 500 * MS}
        packets.append({"#1": events + wire.encode(clock, "FtraceEventBundle")})
    found = explain(save(*packets), "--thread", "low", "--from", "+0", "--to", "+199")
    assert tree(found) == [("waiting_for_cpu", 149250, ("medium", 149250)), ("running", 49750)]


@pytest.mark.parametrize(
    "command, message",
    [
        ("explain --thread hihg", "the nearest names are: high, "),
        ("explain --thread 77", "no thread has the id 77"),
        ("explain --thread twin", "means 2 threads; give the id of one: twin-4, twin-5"),
        ("explain --slice cycel", 'the nearest is "cycle"'),
        ("explain --slice cycle --thread low", 'low has no slice "cycle"; high-1 has'),
        ("explain --thread high --from 7", "no time between --from and --to"),
        ("explain", "give --thread or --slice"),
        ("report --pid hihg", "the nearest names are: high, "),
        ("dump --tid twin", "means 2 threads"),
    ],
)
def test_a_wrong_name_gets_the_nearest_and_an_ambiguous_one_the_list(save, command, message):
    path = save(bundle(0, *INVERSION), bundle(1, switch(1, 0, 4), switch(2, 4, 5), switch(3, 5, 0)))
    assert message in succeed(*command.split(), path, status=1).stderr


def on_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
    subprocess.run(
        [SANITIZED, *arguments],
        stdout=theirs,
        env=environment | {"TERM": "xterm"} | variables,
        check=True,
    )
    text = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    return text


@pytest.mark.parametrize("command", ["explain --thread 3", "report", "diff"])
def test_colour_follows_the_terminal_and_a_trace_sends_no_escape(save, command):
    paths = [
        save(
            bundle(
                0, switch(1, 0, 3), switch(2, 3, 6, RUNNABLE), switch(end, 6, 3), switch(50, 3, 0)
            )
        )
        for end in (9, 30)
    ]
    arguments = command.split() + paths[: 1 + (command == "diff")]
    coloured = on_terminal(*arguments)
    assert b"\x1b[1m" in coloured and b"\x1b[2J" not in coloured and rb"\x1b[2Jevil" in coloured
    assert b"\x1b" not in on_terminal(*arguments, NO_COLOR="1")
    assert "\x1b" not in run(*arguments).stdout


def states(*arguments):
    keys = "running", "runnable", "preempted", "sleeping", "blocked"
    return {
        row["name"]: [row[key] / MS for key in keys] for row in report(*arguments)["thread_states"]
    }


def test_report_has_states_wakers_and_where_a_slice_was_slowest(save):
    path = save(bundle(0, *INVERSION))
    assert states(path) == {
        "high": [2.75, 0.25, 0, 96, 0],
        "medium": [80, 0, 0, 0, 16],
        "low": [17.25, 82.75, 82.75, 0, 0],
    }
    found = report(path)
    worst = {
        (
            row["time"] // MS,
            row["priority"],
            row["by_interrupt"],
            row["waker"] and row["waker"]["name"],
        )
        for row in found["wakeups"]["worst"]
    }
    assert worst == {(11, 9, True, None), (14, 49, True, None), (98, 9, False, "low")}
    (cycle,) = (row["slowest"] for row in found["slices"] if row["name"] == "cycle")
    assert (cycle["time"], cycle["cpu"], cycle["thread"]["tid"]) == (11.5 * MS, 0, 1)


def test_a_filter_chooses_what_is_counted_and_not_what_is_known(save):
    path = save(bundle(0, *INVERSION))
    assert states(path, "--from", "0.05", "--to", "0.096", "--pid", "low,1") == {
        "high": [0, 0, 0, 46, 0],
        "low": [2, 44, 44, 0, 0],
    }
    assert states(path, "--tid", "medium", "-e", "irq/*") == {"medium": [80, 0, 0, 0, 16]}
    assert states(path, "--cpu", "1") == {}
    assert [row["name"] for row in report(path, "-e", "cycle")["slices"]] == ["cycle"]
    assert [e["time"] // MS for e in dump(path, "--tid", "medium")] == [14, 14, 20, 23, 94]
    assert [e["time"] // MS for e in dump(path, "--pid", "medium")] == [20, 23, 94]


def test_a_time_between_two_events_has_the_states_that_last_through_it(save):
    path = save(bundle(0, *INVERSION))
    assert states(path, "--from", "0.03", "--to", "0.09") == {
        "high": [0, 0, 0, 60, 0],
        "medium": [60, 0, 0, 0, 0],
        "low": [0, 60, 60, 0, 0],
    }
    for start, end in [("0.09", "0.03"), ("0.001", "0.002"), ("0.2", "0.3")]:
        assert report(path, "--from", start, "--to", end)["duration"] == 0


def test_sleeps_are_left_out_without_wakings(save):
    found = report(save(bundle(0, switch(1, 0, 3), switch(2, 3, 0), switch(5, 0, 3))))
    assert found["thread_states"] == [] and "sched_waking" in found["left_out"][0]


def load(count, work, latency=0.1):
    """Every 10 ms, thread 1 is woken and works."""
    events = []
    for now in range(10, 10 * count + 10, 10):
        start = now + latency
        events += [waking(now, 1), switch(start, 0, 1), mark(round(start * MS), 1, "B|1|work")]
        events += [mark(round((start + work) * MS), 1, "E|1"), switch(start + work, 1, 0)]
    return bundle(0, *events, waking(10 * count + 10, 1))


def changes(*arguments, status=0):
    found = json.loads(succeed("diff", "--json", *arguments, status=status).stdout)["changes"]
    return {
        row["measure"]: round(row["percent"])
        for row in found
        if row["name"] in ("high", "marker work")
    }


def test_diff_allows_for_the_duration_and_fails_above_a_limit(save):
    before, longer, slower = save(load(100, 2)), save(load(300, 2)), save(load(300, 3, latency=0.4))
    assert not any(changes(before, longer, "--fail-above", "1").values())
    assert changes(before, slower) == {
        "cpu_time": 50,
        "mean_latency": 300,
        "worst_latency": 300,
        "slice": 50,
    }
    changes(before, slower, "--fail-above", "301")
    changes(slower, before, "--fail-above", "1")
    result = succeed("diff", before, slower, "--fail-above", "60%", status=3)
    assert [line.split()[-3:] for line in result.stdout.splitlines() if "!" in line] == [
        ["+300.0%", "!", "high"]
    ]


def test_diff_compares_the_whole_time_of_a_command_that_starts_and_ends_in_both(save):
    def command(end):
        start = event(MS, 0, "task/task_newtask", pid=3, comm="low")
        return save(bundle(0, start, switch(1, 0, 3), switch(end, 3, 0, state=0x20)))

    found = json.loads(succeed("diff", "--json", command(101), command(201)).stdout)
    (row,) = (row for row in found["changes"] if row["name"] == "low")
    assert (row["before"], row["after"], row["per_second"]) == (100 * MS, 200 * MS, False)
