"""Pages, loss, bundles and compact sched, on constructed pages."""
import itertools
import random
import struct

import pytest

from support.handmade import PID, SWITCH, WAKING, Capture
from support.other_tracers import dump

pytestmark = pytest.mark.usefixtures("each_encoder")
INVALID_HEADER, ZERO_LENGTH, PARTIAL_PAGE, INVALID_EVENT = 4, 12, 3, 17


def errors(trace):
    return [error["status"] for bundle in trace.bundles for error in bundle.get("error", [])]


@pytest.mark.parametrize(
    "page_size, long_size, order", itertools.product([4096, 16384, 65536], [4, 8], "<>")
)
def test_every_layout_gives_every_event_at_its_time(tmp_path, page_size, long_size, order):
    """Bundles fill up in the middle of pages here, so reading has to resume there."""
    capture = Capture(tmp_path / "capture", page_size, long_size, order)
    deltas = [
        [1, 127, 2**27 - 1, 2**27, 2**40][i % 5] if i % 7 == 0 else i for i in range(6000)
    ]
    capture.add(*(capture.mark(f"{i:0{i % 150}}") for i in range(6000)), deltas=deltas, time=0)
    trace = capture.convert().trace
    assert len(trace.bundles) > 3
    assert list(map(int, trace.markers)) == list(range(6000))
    assert [event.time for event in trace.events] == list(itertools.accumulate(deltas))


def test_the_sub_buffer_size_overrides_the_header(capture):
    capture.write("buffer_subbuf_size_kb", "8\n")
    capture.page_size = 8192
    capture.add(*map(capture.mark, range(1000)))
    assert len(capture.convert().trace.markers) == 1000


def test_an_epoch_clock_keeps_its_top_bits_after_an_absolute_time(capture):
    now = 1_800_000_000 * 10**9
    low = (now + 5) % 2**59
    absolute = capture.header(31, low % 2**27) + struct.pack("<I", low >> 27)
    capture.add_raw(capture.page(absolute + capture.framed(capture.mark("x"), 0), now))
    assert [event.time for event in capture.convert().trace.events] == [now + 5]


def test_built_in_layouts_stand_in_for_hidden_files(capture):
    capture.add(capture.mark("kept"))
    (capture.folder / "events/header_page").unlink()
    (capture.folder / "events/ftrace/print/format").unlink()
    result = capture.convert()
    assert result.trace.markers == ["kept"]
    assert "header_page; assuming a 64-bit kernel" in result.log
    assert "print/format; using the built-in layout" in result.log


@pytest.mark.parametrize("zeros", [2, 4, 8, 20, 4000])
@pytest.mark.parametrize("long_size, order", [(8, "<"), (4, ">")])
def test_data_that_ends_in_zeros_is_no_loss(tmp_path, long_size, order, zeros):
    """Some Android kernels write such pages, and Perfetto's importer counts no loss for them."""
    capture = Capture(tmp_path / "capture", long_size=long_size, order=order)
    capture.add_raw(capture.page(capture.framed(capture.mark("early")) + bytes(zeros), 10))
    capture.add_raw(capture.page(bytes(zeros), 20))
    capture.add(capture.mark("next page"))
    trace = capture.convert().trace
    assert (trace.markers, errors(trace)) == (["early", "next page"], [])
    assert not any(bundle.get("lost_events") for bundle in trace.bundles)


def test_records_that_turn_to_zeros_cost_the_rest_of_their_page(capture):
    early, late = (capture.framed(capture.mark(text)) for text in ("early", "late"))
    capture.add_raw(capture.page(early + bytes(40) + late, 10))
    capture.add(capture.mark("next page"))
    result = capture.convert(status=1)
    assert result.trace.markers == ["early", "next page"]
    assert errors(result.trace) == [ZERO_LENGTH]
    assert [bundle.get("lost_events", 0) for bundle in result.trace.bundles] == [0, 1]
    assert "CPU 0: bad page at time 10" in result.log


@pytest.mark.parametrize("page", [bytes(4096), b"\xff" * 4096], ids=["zeros", "ones"])
def test_an_impossible_page_is_skipped_and_counted(capture, page):
    capture.add(capture.mark("a"))
    capture.add_raw(page)
    capture.add(capture.mark("b"), time=2000)
    result = capture.convert(status=1)
    assert (result.trace.markers, errors(result.trace)) == (["a", "b"], [INVALID_HEADER])
    assert "1 bad pages" in result.log


def test_a_cut_file_gives_its_whole_pages(capture):
    capture.add(capture.mark("whole"))
    capture.add_raw(capture.pages([capture.mark("cut")])[:100])
    trace = capture.convert(status=1).trace
    assert (trace.markers, errors(trace)) == (["whole"], [PARTIAL_PAGE])


def test_a_short_record_costs_only_itself(capture):
    event = capture.event("g/e", ("u64 a", "Q"))
    capture.add(event(1), event(2)[:12], event(3))
    trace = capture.convert(status=1).trace
    assert ([event.fields["a"] for event in trace.events], errors(trace)) == (
        [1, 3],
        [INVALID_EVENT],
    )


@pytest.mark.parametrize("long_size, order", itertools.product([4, 8], "<>"))
def test_loss_starts_a_bundle_that_has_the_count(tmp_path, long_size, order):
    capture = Capture(tmp_path / "capture", long_size=long_size, order=order)
    for time, lost in ((1000, None), (2000, 77), (3000, 0)):
        capture.add(capture.mark(time), time=time, lost=lost)
    result = capture.convert()
    assert [
        (b.get("lost_events"), b.get("lost_event_count"), b["previous_bundle_end_timestamp"])
        for b in result.trace.bundles
    ] == [(None, None, 0), (1, 77, 1001), (1, None, 2001)]
    assert "77 events lost, and 1 more gaps" in result.log


def test_cpus_need_not_be_consecutive_but_must_be_below_perfettos_limit(capture):
    for cpu in (0, 2, 1023, 1024):
        capture.add(capture.mark(cpu), cpu=cpu)
    result = capture.convert(status=1)
    assert [(e.cpu, int(e.fields["buf"])) for e in result.trace.events] == [
        (0, 0),
        (2, 2),
        (1023, 1023),
    ]
    assert "CPU 1024 is left out" in result.log


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("threads", [3, 600])
def test_compact_sched_holds_what_was_recorded(tmp_path, order, threads):
    """With rare values among the usual ones, names that change, and junk after a name's end."""
    capture = Capture(tmp_path / "capture", 65536, order=order)
    switch = capture.event("sched/sched_switch", *SWITCH)
    waking = capture.event("sched/sched_waking", *WAKING)
    rng = random.Random(threads)

    def pick(usual, *rare):
        return rng.choice(rare) if rng.random() < 0.02 else usual

    running = (b"", 0, 0)
    records, deltas, want = [switch(b"", 0, 0, 0, *running, pid=0)], [1], []
    for _ in range(12000):
        pid = pick(rng.randrange(threads) * 64, 2**22, 2**31 - 1, -1)
        name, prio = pick(f"t{pid}", "", "sixteen_letters_"), pick(120 + pid % 20, -1, 0, 2**20)
        comm = name.encode() + pick(b"", b"\0junk")
        if rng.random() < 0.5:
            state = pick(1, 0, 128, 256, 2048, 2**14, 2**40, -1)
            records.append(switch(*running, state, comm, pid, prio, pid=running[1]))
            running = comm, pid, prio
            want.append(
                {"prev_state": state, "next_pid": pid, "next_prio": prio, "next_comm": name}
            )
        else:
            cpu, flags = pick(1, 127, 128, 1000), pick(1, 0, 128, 255)
            records.append(waking(comm, pid, prio, cpu, flags=flags, pid=running[1]))
            want.append(
                {"pid": pid, "target_cpu": cpu, "prio": prio, "common_flags": flags, "comm": name}
            )
        deltas.append(pick(rng.randrange(1, 40000), 2**27 - 1, 2**28, 2**35))
    capture.add(*records, deltas=deltas, time=0)
    events = capture.convert().trace.events
    assert sum(event.encoding == "compact" for event in events) > 0.9 * len(events)
    for event, fields in zip(events[1:], want, strict=True):
        if event.encoding != "compact":
            fields.pop("common_flags", None)
        assert event.fields.items() >= fields.items()
    assert [event.time for event in events] == list(itertools.accumulate(deltas))


def test_after_a_loss_the_running_task_is_spelt_out_again(capture):
    switch = capture.event("sched/sched_switch", *SWITCH)(b"a", PID, 120, 1, b"a", PID, 120)
    waking = capture.event("sched/sched_waking", *WAKING)(b"c", 3, 120, 0)
    capture.add(switch, waking, switch)
    capture.add(waking, switch, waking, switch, time=2000, lost=5)
    assert [event.encoding for event in capture.convert().trace.events] == [
        "message",
        "compact",
        "compact",
        "message",
        "message",
        "compact",
        "compact",
    ]


@pytest.mark.parametrize("seed", range(4))
def test_the_previous_task_and_the_waker_are_right_whatever_a_filter_has_left(capture, seed):
    switch = capture.event("sched/sched_switch", *SWITCH)
    waking = capture.event("sched/sched_waking", *WAKING)
    rng, running, records, want = random.Random(seed), 1, [], []
    names, priorities = {n: f"t{n}" for n in range(1, 6)}, dict.fromkeys(range(1, 6), 120)

    def task(pid):
        return names[pid].encode(), pid, priorities[pid]

    for _ in range(3000):
        other = rng.randint(1, 5)
        if rng.random() < 0.03:
            names[running], priorities[running] = f"n{rng.randrange(9)}", rng.choice([120, 98])
        if rng.random() < 0.5:
            record = waking(*task(other), 0, pid=running)
            wanted = running, {"pid": other, "comm": names[other]}
        else:
            record = switch(*task(running), 1, *task(other), pid=running)
            before = dict(zip(["prev_comm", "prev_pid", "prev_prio"], task(running)))
            wanted = running, before | {"prev_comm": names[running], "next_pid": other}
            running = other
        if rng.random() < 0.8:
            records.append(record)
            want.append(wanted)
    capture.add(*records, deltas=[rng.choice([0, 1, 1, 700]) for _ in records])
    assert {event.encoding for event in capture.convert().trace.events} == {"compact", "message"}
    for got, (tid, fields) in zip(dump(capture.folder.with_suffix(".pftrace")), want, strict=True):
        assert got["tid"] == tid and got["fields"].items() >= fields.items()


def test_task_states_are_passed_on_whatever_the_release_says(capture):
    capture.write("uname", "Linux 4.14.0 aarch64\n")
    switch = capture.event("sched/sched_switch", *SWITCH)
    states = [0, 256, 2048, 4096 | 2]
    got = capture.fields(*(switch(b"a", 1, 120, state, b"b", 2, 120) for state in states))
    assert [fields["prev_state"] for fields in got] == states


def test_an_unusual_switch_is_written_in_full(capture):
    switch = capture.event("sched/sched_switch", ("char next_comm[32]", "32s"), *SWITCH[5:])
    assert (
        capture.fields(*[switch(b"a name longer than 16", 2, 120)] * 2)
        == [{"next_comm": "a name longer than 16", "next_pid": 2, "next_prio": 120}] * 2
    )


def test_the_reset_of_symbols_goes_with_the_first_name(capture):
    capture.write("kallsyms", "ffffffff81000000 T function\n")
    event = capture.event("timer/hrtimer_expire_entry", ("void * function", "Q"))
    capture.add(event(0xFFFF888000000000))
    capture.add(event(0xFFFFFFFF81000000), time=2000, lost=1)
    packets = [packet for packet in capture.convert().trace.packets if "ftrace_events" in packet]
    assert [("interned_data" in p, p.get("sequence_flags")) for p in packets] == [
        (False, None),
        (True, 1),
    ]
