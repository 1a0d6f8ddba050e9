"""CPU time for each event, and peak memory, beside upstream's producer and service."""
import dataclasses
import functools
import pathlib
import statistics
import sys
import tempfile
import time
from typing import Callable

from support import peers, replay
from support.trace import count_events

from . import floor, live
from .measure import (
    OURS,
    SERVICE_BUFFER_KB,
    Figures,
    Measurements,
    cpu_ns,
    medians,
    peak_kb,
    private_peers,
)

MIXED, ARRAYS = "x86_64-6.1-mixed", "x86_64-7.2-arrays"
ARMHF = "armhf-6.1-mixed"
REPLAY_BYTES = 150 << 20
KERNEL_BUFFER_KB = 32 << 10
CPU_COUNTS = [8, 32, 128, 256]

Command = list[peers.Argument]


@dataclasses.dataclass
class Setup:
    """Which programs run, and which of the two is measured."""

    service: Command
    producer: Command
    measures_service: bool
    meter: Callable[[int], int] = cpu_ns  # what a process has used so far


@dataclasses.dataclass
class Run:
    cost: int  # by the meter
    peak_kb: int
    events: int
    trace_bytes: int


def finish(session: peers.Session, setup: Setup, pid: int, before: int) -> Run:
    """A service's work includes handing the trace to the consumer."""
    after = setup.meter(pid), peak_kb(pid)
    data = session.stop().read_bytes()
    if setup.measures_service:
        after = setup.meter(pid), peak_kb(pid)
    return Run(after[0] - before, after[1], count_events(data), len(data))


def replay_once(capture: pathlib.Path, setup: Setup, repeat: int, cpus: int) -> Run:
    with private_peers() as running:
        tracefs = replay.stage(capture, running.work / "tracefs", repeat)
        if cpus:
            replay.spread(tracefs, cpus)
        service = running.start_service(program=setup.service).pid
        producer = running.start_producer(*replay.in_place_of_tracefs(tracefs), *setup.producer).pid
        pid = service if setup.measures_service else producer
        before = setup.meter(pid)
        session = running.record(peers.with_buffer(replay.config_of(capture), SERVICE_BUFFER_KB))
        peers.wait_until("every page was read", lambda: replay.has_read_everything(producer))
        time.sleep(0.3)
        return finish(session, setup, pid, before)


def measure_replay(name: str, setup: Setup, cpus: int = 0, size: int = REPLAY_BYTES) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        capture = replay.unpack(name, pathlib.Path(folder))
        once = sum(path.stat().st_size for path in capture.glob("per_cpu/*/trace_pipe_raw"))
        run = replay_once(capture, setup, size // once, cpus)
        run.cost -= replay_once(capture, setup, 0, cpus).cost
    return run


def measure_live(events: list[str], setup: Setup, sessions: int = 1) -> Run:
    with live.own_instance(), private_peers() as running:
        load = live.build_load(running.work)
        service = running.start_service(program=setup.service).pid
        producer = running.start_producer("taskset", "-c", "1", *setup.producer).pid
        pid = service if setup.measures_service else producer
        config = peers.ftrace(*events, config=f"buffer_size_kb: {KERNEL_BUFFER_KB}")
        first, *others = [
            running.record(peers.with_buffer(config, SERVICE_BUFFER_KB // sessions))
            for _ in range(sessions)
        ]
        time.sleep(0.5)
        before_ns = cpu_ns(pid)
        live.run_traced(load)
        time.sleep(1.2)
        read, unread = live.count("read events"), live.count("overrun") + live.count("entries")
        run = finish(first, setup, pid, before_ns)
        counts = {run.events, *(count_events(other.stop().read_bytes()) for other in others)}
    if unread or counts != {read}:
        sys.exit(f"{setup} passed on {counts} of {read + unread} events")
    return run


# By the name on the command line: a title, how to measure it, and whether to measure services too.
LOADS: dict[str, tuple[str, Callable[[Setup], Run], bool]] = {
    "replay": ("replay", lambda setup: measure_replay(MIXED, setup), True),
    "replay-7.2": ("replay, Linux 7.2", lambda s: measure_replay(ARRAYS, s), False),
    "replay-armhf": ("replay, armhf", lambda s: measure_replay(ARMHF, s), False),
    "sched": ("sched", lambda setup: measure_live(live.SCHED, setup), True),
    "syscalls": ("syscalls", lambda s: measure_live(live.SCHED + live.SYSCALLS, s), True),
    "sessions": ("sched, four sessions", lambda s: measure_live(live.SCHED, s, 4), False),
}


def setups(program: str, traceferry: pathlib.Path = OURS) -> list[Setup]:
    """Upstream's, then ours. Either way the other program is upstream's."""
    folder = peers.fetch("perfetto") / "bin"
    theirs = Setup([folder / "traced"], [folder / "traced_probes"], program == "service")
    ours = dataclasses.replace(theirs)
    setattr(ours, program, [traceferry, program])
    return [theirs, ours]


def compare(name: str, program: str, runs: int) -> float:
    """Prints a row, and returns its ratio of CPU time."""
    title, measure, _ = LOADS[name]
    pairs = [[measure(setup) for setup in setups(program)] for _ in range(runs)]
    if "replay" in title and any(theirs.events != ours.events for theirs, ours in pairs):
        sys.exit(f"the two {program}s passed on different numbers of events")

    cpu = medians([run.cost / run.events for run in pair] for pair in pairs)
    memory = medians([run.peak_kb / 1024 for run in pair] for pair in pairs)
    size = medians([run.trace_bytes / run.events for run in pair] for pair in pairs)
    print(
        f"| {program} | {title} | {cpu[0]:.0f} | {cpu[1]:.0f} | {cpu[0] / cpu[1]:.1f} "
        f"| {memory[0]:.1f} | {memory[1]:.1f} | {memory[1] / memory[0]:.0%} "
        f"| {size[1] / size[0]:.1%} |",
        flush=True,
    )
    return cpu[0] / cpu[1]


def compare_with_reading(runs: int) -> None:
    print("\n| Load | Only reading, ns/event | Our producer | Ours over that |\n|---|---|---|---|")
    _, ours = setups("producer")
    for name, events in ("sched", live.SCHED), ("syscalls", live.SCHED + live.SYSCALLS):
        pairs = []
        for _ in range(runs):
            run = measure_live(events, ours)
            pairs.append((floor.reading_ns(events, KERNEL_BUFFER_KB), run.cost / run.events))
        reading, whole = medians(pairs)
        print(f"| {name} | {reading:.0f} | {whole:.0f} | {whole / reading:.2f} |", flush=True)


def _over_cpus(setup: Setup, cpus: int) -> tuple[float, float]:
    run = measure_replay(MIXED, setup, cpus)
    return run.cost / run.events, run.peak_kb / 1024


def compare_cpus(runs: int) -> None:
    """One thread reads all CPUs, so the highest rate is the inverse of the time for each event."""
    print(
        "\n| CPUs | Upstream, million events/s | Ours | Ours for each CPU, thousand/s "
        "| Our peak MiB |\n|---|---|---|---|---|"
    )
    for cpus in CPU_COUNTS:
        pairs = [[_over_cpus(setup, cpus) for setup in setups("producer")] for _ in range(runs)]
        (theirs, _), (ours, peak) = map(medians, zip(*pairs))
        print(
            f"| {cpus} | {1e3 / theirs:.1f} | {1e3 / ours:.1f} | {1e6 / ours / cpus:,.0f} "
            f"| {peak:.1f} |",
            flush=True,
        )


def cpus_measurements() -> Measurements:
    def figures(cpus: int, traceferry: pathlib.Path) -> Figures:
        return dict(
            zip(("ns/event", "peak MiB"), _over_cpus(setups("producer", traceferry)[1], cpus))
        )

    return {f"Producer: {cpus} CPUs": functools.partial(figures, cpus) for cpus in CPU_COUNTS}


def measure_recording(turns: int, traceferry: pathlib.Path = OURS) -> Run:
    """The peak is the sum over the three processes of `traceferry record`."""
    with live.own_instance(), private_peers() as running:
        load = live.build_load(running.work)
        options: Command = [word for event in live.SCHED for word in ("-e", event)]
        pid = running.start("record", [traceferry, "record", "-o", "/dev/null", *options], "").pid
        peers.wait_until("it recorded", lambda: "recording" in running.log("record"))
        for _ in range(turns):
            live.run_traced(load)
        total_kb = sum(map(peak_kb, [pid, *peers.children(pid).values()]))
        events, overrun = live.count("read events") + live.count("entries"), live.count("overrun")
        running.processes[-1].terminate()
        running.processes[-1].wait()
        # The filter of pids is not traceferry's own, so it cannot call the trace whole.
        if f"recorded {events:,} kernel events" not in running.log("record") or overrun:
            sys.exit(running.log("record"))
    return Run(0, total_kb, events, 0)


def compare_lengths(runs: int) -> None:
    print("\n| Recording | Million events | Peak MiB |\n|---|---|---|")
    pairs = [[measure_recording(turns) for turns in (1, 10)] for _ in range(runs)]
    for name, side in zip(("short", "ten times as long"), zip(*pairs)):
        events = statistics.median(run.events for run in side)
        peak = statistics.median(run.peak_kb for run in side)
        print(f"| {name} | {events / 1e6:.1f} | {peak / 1024:.1f} |")


def compare_programs(loads: list[str], runs: int) -> dict[str, float]:
    print(
        "| Program | Load | Upstream, ns/event | Ours | Upstream over ours | Upstream, peak MiB "
        "| Ours | Our memory | Our trace size |\n|---|---|---|---|---|---|---|---|---|"
    )
    return {
        f"{program.capitalize()}: {LOADS[name][0]}": compare(name, program, runs)
        for program in ("producer", "service")
        for name in loads
        if program == "producer" or LOADS[name][2]
    }


def load_measurements(name: str) -> Measurements:
    title, measure, with_service = LOADS[name]

    def figures(program: str, traceferry: pathlib.Path) -> Figures:
        _, ours = setups(program, traceferry)
        run = measure(ours)
        return {
            "ns/event": run.cost / run.events,
            "peak MiB": run.peak_kb / 1024,
            "bytes/event": run.trace_bytes / run.events,
        }

    return {
        f"{program.capitalize()}: {title}": functools.partial(figures, program)
        for program in ("producer", "service")
        if program == "producer" or with_service
    }


def memory_measurements() -> Measurements:
    return {"`record`": lambda ours: {"peak MiB": measure_recording(1, ours).peak_kb / 1024}}
