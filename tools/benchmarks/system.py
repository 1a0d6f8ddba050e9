"""What whole tracers cost a system while they record to a file: ours, upstream's and trace-cmd."""
import contextlib
import dataclasses
import functools
import os
import pathlib
import re
import signal
import statistics
import subprocess
import sys
import time
from typing import Callable, Iterator

from support import peers

from . import live
from .measure import OURS, Figures, Measurements, cpu_ns, medians, private_peers

UPSTREAM, TUNED, TRACE_CMD, DAEMONS, RECORD = TRACERS = [
    "Upstream",
    "Upstream, tuned",
    "`trace-cmd record`",
    "Our daemons",
    "`traceferry record`",
]
HUGE_KB, LARGE_KB = 256 << 10, 32 << 10
# The load cannot overrun the fastest tracers in the first of these, so the second tells them apart.
RATE_BUFFERS_KB = 256, 64
SETTLING_S, QUIET_S = 6, 10
COST_LOADS = {"sched": live.SCHED, "syscalls": live.SCHED + live.SYSCALLS}
QUIET_LOADS = {"no events": False, "a few events": True}
RATES = [round(25000 * 2 ** (step / 2)) for step in range(19)]
# Makes that many events in half a second, evenly. Fails if it cannot keep the pace.
PACED_LOAD = """
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}
int main(int argc, char **argv)
{
    double rate = atof(argv[1]), start = now();
    for (long events = 0; events < rate / 2; events += 32) {
        while (now() < start + events / rate)
            continue;
        for (int i = 0; i < 16; i++)
            getppid();
    }
    return now() > start + 0.55;
}
"""
# Wakes ten times a second, for that many seconds.
SLEEPY_LOAD = """
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    for (int i = 0; i < 10 * atoi(argv[1]); i++)
        usleep(100000);
}
"""


@dataclasses.dataclass
class Tracer:
    name: str
    traceferry: pathlib.Path = OURS


def _start(running: peers.Peers, tracer: Tracer, events: list[str], size_kb: int, cpu: int) -> None:
    pin: list[peers.Argument] = ["taskset", "-c", str(cpu)]
    listed = [word for event in events for word in ("-e", event.replace("/", ":"))]
    if tracer.name in (UPSTREAM, TUNED, DAEMONS):
        if tracer.name == DAEMONS:
            running.start_service(program=[*pin, tracer.traceferry, "service"])
            running.start_producer(*pin, tracer.traceferry, "producer")
        else:
            running.start_service(program=[*pin, running.bin / "traced"])
            running.start_producer(*pin, running.bin / "traced_probes")
        config = f"buffer_size_kb: {size_kb}"
        if tracer.name == TUNED:
            config += " drain_buffer_percent: 25"
        running.record(
            "write_into_file: true buffers { size_kb: 524288 }"
            + peers.ftrace(*events, config=config)
        )
    elif tracer.name == RECORD:
        options = ["--kernel-buffer-kb", str(size_kb), "-o", str(running.work / "out"), *listed]
        running.start("tracer", [*pin, tracer.traceferry, "record", *options], "")
    else:
        options = ["-b", str(size_kb), "-C", "boot", "-o", str(running.work / "out"), *listed]
        confine = live.without_other_views(running.work)
        running.start("tracer", ["setsid", *confine, *pin, "trace-cmd", "record", *options], "")
    switch = live.TRACEFS / "tracing_on"
    peers.wait_until(f"{tracer.name} recorded", lambda: switch.read_text().startswith("1"), 20)
    time.sleep(1)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """If trace-cmd fails, its readers live on in its process group and hold the instance."""
    process.send_signal(signal.SIGINT)
    try:
        process.wait(peers.TIMEOUT_S)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
            time.sleep(0.5)


@contextlib.contextmanager
def _recording(tracer: Tracer, events: list[str], size_kb: int, cpu: int) -> Iterator[peers.Peers]:
    """The tracer runs on that CPU, and the loads on CPU 0."""
    with live.own_instance(), private_peers() as running:
        try:
            _start(running, tracer, events, size_kb, cpu)
            yield running
        finally:
            for process in running.processes[-1:]:
                _stop(process)


def _table(title: str, form: str, measure: Callable[[Tracer], float], runs: int) -> None:
    rounds = [[measure(Tracer(name)) for name in TRACERS] for _ in range(runs)]
    cells = [format(figure, form) for figure in medians(rounds)]
    print(f"\n| | {' | '.join(TRACERS)} |\n|{'---|' * (1 + len(TRACERS))}")
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def _seconds(load: list[peers.Argument]) -> float:
    start = time.perf_counter()
    live.run_traced(load)
    return time.perf_counter() - start


def _slowdown(tracer: Tracer) -> float:
    with live.own_instance(), private_peers() as idle:
        alone = _seconds(live.build_load(idle.work))
    with _recording(tracer, live.SCHED + live.SYSCALLS, HUGE_KB, 0) as running:
        load = live.build_load(running.work)
        # Long enough for each tracer's periodic work to be part of it.
        traced = statistics.mean(_seconds(load) for _ in range(4))
        if live.count("overrun"):
            raise RuntimeError(f"{tracer.name} lost events")
    return traced / alone - 1


def compare_slowdown(runs: int) -> None:
    _table("Time added to a load that shares their CPU", ".0%", _slowdown, runs)


def _cpu_ns(pid: int) -> int:
    return cpu_ns(pid) + sum(_cpu_ns(child) for _, child in peers.named_children(pid))


def _cost(events: list[str], tracer: Tracer) -> float:
    """A service writes its file every 5 s, so its time runs for that long after the load."""
    with _recording(tracer, events, LARGE_KB, 1) as running:
        load = live.build_load(running.work)
        before = sum(_cpu_ns(process.pid) for process in running.processes)
        for _ in range(2):
            live.run_traced(load)
            time.sleep(1.2)
        time.sleep(4 if tracer.name in (UPSTREAM, TUNED, DAEMONS) else 0)
        used = sum(_cpu_ns(process.pid) for process in running.processes) - before
        if live.count("overrun"):
            raise RuntimeError(f"{tracer.name} lost events")
        return used / live.count("read events")


def compare_costs(runs: int) -> None:
    for name, events in COST_LOADS.items():
        title = f"All processes' CPU time for each event of {name}, ns"
        _table(title, ".0f", functools.partial(_cost, events), runs)


def _highest_rate(size_kb: int, tracer: Tracer) -> float:
    held = 0
    with _recording(tracer, live.SYSCALLS, size_kb, 1) as running:
        load = live.build_load(running.work, PACED_LOAD)
        for rate in RATES:
            kept_pace = live.run_traced([*load, str(rate)], check=False)
            if live.count("overrun"):
                break
            if not kept_pace:
                print(f"{tracer.name}: no loss, but the load cannot make {rate:,}", file=sys.stderr)
                break
            held = rate
    return held


def compare_rates(runs: int) -> None:
    for size_kb in RATE_BUFFERS_KB:
        title = f"Events a second without loss, in {size_kb} KiB"
        _table(title, ",.0f", functools.partial(_highest_rate, size_kb), runs)


def _sleeps(pid: int) -> int:
    """Of all its threads and children."""
    own = sum(
        int(re.findall(r"^voluntary_ctxt_switches:\s+(\d+)", path.read_text(), re.M)[0])
        for path in pathlib.Path(f"/proc/{pid}/task").glob("*/status")
    )
    return own + sum(_sleeps(child) for _, child in peers.named_children(pid))


def _wake_ups(has_events: bool, tracer: Tracer) -> float:
    with _recording(tracer, live.SCHED, LARGE_KB, 1) as running:
        seconds = SETTLING_S + QUIET_S if has_events else 0
        with subprocess.Popen(
            live.traced([*live.build_load(running.work, SLEEPY_LOAD), str(seconds)])
        ):
            time.sleep(SETTLING_S)
            before = sum(_sleeps(process.pid) for process in running.processes)
            time.sleep(QUIET_S)
            return (sum(_sleeps(process.pid) for process in running.processes) - before) / QUIET_S


def compare_wake_ups(runs: int) -> None:
    for name, has_events in QUIET_LOADS.items():
        title = f"Wake-ups a second with {name}"
        _table(title, ".1f", functools.partial(_wake_ups, has_events), runs)


def _measurements(title: str, unit: str, measure: Callable[[Tracer], float]) -> Measurements:
    def figures(name: str, traceferry: pathlib.Path) -> Figures:
        return {unit: measure(Tracer(name, traceferry))}

    return {f"{title}: {name}": functools.partial(figures, name) for name in (DAEMONS, RECORD)}


def slowdown_measurements() -> Measurements:
    return _measurements("Slowdown", "added time", _slowdown)


def cost_measurements() -> Measurements:
    found: Measurements = {}
    for name, events in COST_LOADS.items():
        found |= _measurements(name, "ns/event", functools.partial(_cost, events))
    return found


def rate_measurements() -> Measurements:
    def shortest_interval(tracer: Tracer) -> float:
        return 1e9 / _highest_rate(min(RATE_BUFFERS_KB), tracer)

    return _measurements("Highest rate", "ns between events", shortest_interval)


def wake_up_measurements() -> Measurements:
    found: Measurements = {}
    for name, has_events in QUIET_LOADS.items():
        measure = functools.partial(_wake_ups, has_events)
        found |= _measurements(name.capitalize(), "wake-ups/s", measure)
    return found
