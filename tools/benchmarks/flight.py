"""What an armed flight recorder costs while nothing goes wrong, and how fast a trigger acts.

Triggers need instances of their own and the whole system, so this runs in a guest.
"""
import pathlib
import re
import statistics
import subprocess
import tempfile

from support import ROOT, guest, peers

from .measure import OURS

QUIET_S = 60
EVENTS = ["sched/sched_switch", "sched/sched_waking", "syscalls/sys_enter_getpgid"]
TRIGGER = "signal/signal_generate if sig == 12"
LOAD = "taskset 1 load call 300000 0"
SET_UP = """
pids() { cat /tmp/pids; }
files() { for pid in $(pids); do echo /proc/$pid/$1; done; }
end() {
    for pid in $(pids); do
        kill $pid || true; while [ -e /proc/$pid/exe ]; do usleep 9000; done
    done
}
"""
SWITCHES = "cat $(files 'task/*/status') | awk '/^voluntary_ctxt/ { n += $2 } END { print n }'"
# The guest's programs are in a RAM disk, so the kernel's sums count their code as shared memory.
PRIVATE_KB = """cat $(files smaps) | awk '/^[0-9a-f]+-/ { is_ours = $6 ~ /memfd|perf_event/ }
    /^Pss:/ { pss = $2 } /^Anonymous:/ { n += is_ours ? pss : $2 < pss ? $2 : pss }
    END { print n }'"""


def _ours(policy: str) -> str:
    events = " ".join(f'event: "{event}"' for event in EVENTS)
    return f"""echo 'directory: "/tmp/traces" session {{ name: "s" {events} flight_recorder {{
            {policy} crash: true kernel_event: "{TRIGGER}" min_interval_seconds: 0 }} }}' >/tmp/cfg
        traceferry service -c /tmp/cfg --background >/tmp/main 2>/dev/null
        echo $(cat /tmp/main /proc/$(cat /tmp/main)/task/*/children) >/tmp/pids"""


UPSTREAM = f"""echo 'buffers {{ size_kb: 32768 }} {peers.ftrace(*EVENTS)}' >/tmp/cfg
    traced --background >/tmp/service 2>/dev/null; traced_probes --background >/tmp/producer 2>&-
    perfetto --txt -c /tmp/cfg -o /tmp/out --background-wait >/tmp/client 2>/dev/null
    echo $(cat /tmp/client /tmp/producer /tmp/service) >/tmp/pids"""
TRACERS = {
    "Upstream's ring buffer": UPSTREAM,
    "Ours, `in_kernel: false`": _ours("in_kernel: false"),
    "Ours": _ours(""),
}


def _load_seconds(machine: guest.Guest) -> float:
    printed = machine.run(f"for i in 1 2 3; do time {LOAD}; done")
    return min(map(float, re.findall(r"real\s+0m ([\d.]+)", printed)))


def _seconds_without_tracer(machine: guest.Guest) -> float:
    enable = "; ".join(f"echo 1 >instances/bare/events/{event}/enable" for event in EVENTS)
    machine.run(f"mkdir instances/bare; echo boot >instances/bare/trace_clock; {enable}")
    seconds = _load_seconds(machine)
    machine.run("rmdir instances/bare")
    return seconds


def _slowdown(machine: guest.Guest, start: str, runs: int) -> float:
    """The two take turns, since the speed of an emulated CPU drifts."""
    ratios = []
    for _ in range(3 * runs):
        bare = _seconds_without_tracer(machine)
        machine.run(start)
        ratios.append(_load_seconds(machine) / bare)
        machine.run(f"{SET_UP} end; rm -f /tmp/out")
    return statistics.median(ratios) - 1


def _cost(machine: guest.Guest, start: str) -> str:
    machine.run(f"{start}; sleep 3")
    before = int(machine.run(SET_UP + SWITCHES))
    machine.run(f"sleep {QUIET_S}")
    idle = int(machine.run(SET_UP + SWITCHES))
    machine.run(f"timeout {QUIET_S} sh -c 'while :; do {LOAD}; done' || true")
    loaded = int(machine.run(SET_UP + SWITCHES))
    memory = int(machine.run(SET_UP + PRIVATE_KB)) / 1024
    machine.run(f"{SET_UP} end; rm -f /tmp/out")
    return f"{idle - before} | {loaded - idle} | {memory:.1f}"


def _trigger_ms(machine: guest.Guest, runs: int) -> float:
    """From the trigger's event to the end of the write of "1" that swaps the buffers."""
    machine.run(
        f"""{_ours("")}; mkdir instances/clock
        cd instances/clock; echo 'sig == 12' >events/signal/signal_generate/filter
        echo 'ret == 1 && comm == "tf-producer"' >events/syscalls/sys_exit_write/filter
        echo sys_exit_write >>set_event; echo signal_generate >>set_event"""
    )
    delays = []
    for _ in range(runs):
        text = machine.run(
            """: >instances/clock/trace; sh -c 'trap : USR2; kill -USR2 $$; sleep 2'
            cat instances/clock/trace"""
        )
        fired, swapped = (
            re.findall(rf"([\d.]+): {name}", text)[0] for name in ("signal_", "sys_write")
        )
        delays.append((float(swapped) - float(fired)) * 1000)
    machine.run(f"{SET_UP} end")
    return statistics.median(delays)


def run(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = pathlib.Path(folder)
        guest.add_program(work / "root", OURS)
        subprocess.run(
            ["gcc", "-O2", "-o", work / "load", ROOT / "test/programs/load.c"], check=True
        )
        guest.add_program(work / "root", work / "load")
        unwinder = next(pathlib.Path("/usr/lib").glob("*/libunwind-x86_64.so.8"))
        guest.add_program(work / "root", unwinder, is_library=True)
        guest.add_perfetto(work / "root", peers.fetch("perfetto"))
        with guest.boot(peers.fetch("kernel", "forky"), work) as machine:
            print(
                f"\n| Armed | Wake-ups in {QUIET_S} s, idle | Loaded | Private MiB | "
                "Load's time over no tracer's |\n|---|---|---|---|---|"
            )
            for name, start in TRACERS.items():
                slowdown = _slowdown(machine, start, runs)
                print(f"| {name} | {_cost(machine, start)} | {slowdown:+.1%} |", flush=True)
            print(f"\nFrom a trigger to the swap: {_trigger_ms(machine, runs):.1f} ms")
