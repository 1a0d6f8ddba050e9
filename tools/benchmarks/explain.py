"""Measures explain and diff against report, dump against trace-cmd, and how soon watch prints."""
import pathlib
import random
import signal
import statistics
import subprocess
import tempfile
import time

from support import replay

from . import live
from .convert import CAPTURE, Command, convert, make_trace_dat, medians
from .measure import OURS

LONG_REPEATS, SHORT_REPEATS = 540, 20
MARKERS = 40


def compare_with_report(work: pathlib.Path, runs: int) -> None:
    dat, trace = work / "long.dat", work / "long.pftrace"
    make_trace_dat(replay.unpack(CAPTURE, work), dat, LONG_REPEATS)
    events = convert(dat, trace)
    dat.unlink()
    explain: Command = [OURS, "explain", trace, "--thread", "rcu_preempt"]
    jobs: dict[str, tuple[Command, int]] = {
        "`report`": ([OURS, "report", trace], events),
        "`explain`, of a delay": (explain, events),
        "`explain`, of the whole trace": ([*explain, "--from", "+0"], events),
        "`diff`": ([OURS, "diff", trace, trace], 2 * events),
    }
    costs = medians([command for command, _ in jobs.values()], work, runs)
    print(f"| {events / 1e6:.0f} million events | ns/event | Over `report` | Peak MiB |")
    print("|---|---|---|---|")
    for (job, (_, count)), cost in zip(jobs.items(), costs):
        ratio = cost.cpu_s / count / (costs[0].cpu_s / events)
        print(
            f"| {job} | {cost.cpu_s * 1e9 / count:.0f} | {ratio:.2f} | {cost.peak_kb / 1024:.1f} |"
        )


def compare_dump(work: pathlib.Path, runs: int) -> None:
    dat = work / "short.dat"
    make_trace_dat(replay.unpack(CAPTURE, work), dat, SHORT_REPEATS)
    theirs, ours = medians([["trace-cmd", "report", dat], [OURS, "dump", dat]], work, runs)
    print(f"\n`trace-cmd report` takes {theirs.cpu_s / ours.cpu_s:.1f} times as long as `dump`.")


def run(runs: int) -> None:
    with tempfile.TemporaryDirectory() as work:
        compare_with_report(pathlib.Path(work), runs)
        compare_dump(pathlib.Path(work), runs)


def run_watch(runs: int) -> None:
    """Writes markers at random times, and waits for the line of each."""
    command: Command = [OURS, "watch", "-e", "ftrace/print", "--tracefs", live.TRACEFS]
    delays = []
    with live.own_instance(), subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as watch:
        assert watch.stdout and watch.stderr
        try:
            next(line for line in watch.stderr if "recording;" in line)
            for number in range(MARKERS * runs):
                time.sleep(random.uniform(0, 0.05))
                start = time.monotonic()
                (live.TRACEFS / "trace_marker").write_text(f"marker {number}")
                next(line for line in watch.stdout if f"marker {number}" in line)
                delays.append(1000 * (time.monotonic() - start))
        finally:
            watch.send_signal(signal.SIGINT)
            watch.communicate()
    usual, longest = statistics.median(delays), max(delays)
    print(f"`watch` prints an event after {usual:.0f} ms, at most {longest:.0f} ms.")
