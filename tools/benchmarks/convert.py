"""Measures convert, dump and report against trace-cmd and babeltrace2, on the same events.

The inputs are a capture's pages and a real LTTng-UST trace's packets, repeated with later times.
"""
import dataclasses
import functools
import os
import pathlib
import re
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
from typing import Iterable, Union

from support import ROOT, replay, trace_dat

from .measure import OURS, Figures, Measurements

CAPTURE, CAPTURE_REPEATS = "x86_64-6.1-mixed", 50
LTTNG_REPEATS = 300
Command = list[Union[str, pathlib.Path]]


@dataclasses.dataclass
class Cost:
    cpu_s: float
    peak_kb: float


def make_trace_dat(capture: pathlib.Path, path: pathlib.Path, repeats: int) -> None:
    layout = trace_dat.Layout.of(capture)
    size, start = layout.page_size, 8 + layout.long_size
    pieces: list[Iterable[bytes]] = [
        replay.repeated(
            [bytearray(data[at : at + size]) for at in range(0, len(data), size)], start, repeats
        )
        for data in trace_dat.pages_of(capture)
    ]
    uname = (capture / "uname").read_bytes().strip().replace(b" ", b" guest ", 1) + b"\0"
    trace_dat.write_version_6(path, capture, layout, [(5, uname)], pieces)


def make_lttng(work: pathlib.Path, folder: pathlib.Path, repeats: int) -> None:
    """Repeats the packets that have only short event headers. Those hold the low 32 bits of the
    time, so a step of a multiple of 2^32 leaves them right."""
    subprocess.run(["tar", "-C", work, "-xf", ROOT / "test/traces/lttng-ust.tar.xz"], check=True)
    source = next(work.glob("lttng-ust/lossy/**/metadata")).parent
    folder.mkdir()
    shutil.copy(source / "metadata", folder)
    for path in source.glob("small_*"):
        data, packets = path.read_bytes(), []
        while data:
            size = struct.unpack_from("<Q", data, 56)[0] // 8
            if b"\xff\xff\0\0\0\0" not in data[84:size]:  # the start of a long header
                packets.append(data[:size])
            data = data[size:]
        with open(folder / path.name, "wb") as out:
            for number, packet in enumerate(packets * repeats):
                begin, end, content, size = struct.unpack_from("<4Q", packet, 32)
                step = number // len(packets) << 35
                context = struct.pack("<6Q", begin + step, end + step, content, size, number, 0)
                out.write(packet[:32] + context + packet[80:])


def measure(command: Command, work: pathlib.Path) -> Cost:
    """GNU time is small, so the peak is the command's own and not this script's."""
    subprocess.run(["rm", "-rf", work / "out"], check=True)
    with open(work / "log", "wb") as log:
        process = subprocess.Popen(
            ["/usr/bin/time", "-f", "%M", *command], stdout=subprocess.DEVNULL, stderr=log
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
    text = (work / "log").read_text(errors="replace")
    if process.returncode:
        sys.exit(f"{command} failed:\n{text}")
    return Cost(usage.ru_utime + usage.ru_stime, int(text.split()[-1]))


def medians(commands: list[Command], work: pathlib.Path, runs: int) -> list[Cost]:
    rounds = [[measure(command, work) for command in commands] for _ in range(runs)]
    return [
        Cost(
            statistics.median(cost.cpu_s for cost in costs),
            statistics.median(cost.peak_kb for cost in costs),
        )
        for costs in zip(*rounds)
    ]


def convert(source: pathlib.Path, output: pathlib.Path, *options: str) -> int:
    """Gives the number of events."""
    command: Command = [OURS, "convert", source, "-o", output, *options]
    log = subprocess.run(command, check=True, stderr=subprocess.PIPE, text=True).stderr
    if "warning" in log:
        sys.exit(log)
    return int(re.findall(r"wrote (\d+) events", log)[0])


def make_inputs(work: pathlib.Path, name: str, scale: int) -> tuple[int, int]:
    """Gives the numbers of kernel events and of LTTng's."""
    make_trace_dat(
        replay.unpack(CAPTURE, work), work / f"{name}.dat", CAPTURE_REPEATS * scale // 10
    )
    make_lttng(work, work / f"{name}.ust", LTTNG_REPEATS * scale // 10)
    return (
        convert(work / f"{name}.dat", work / f"{name}.pftrace"),
        convert(work / f"{name}.ust", pathlib.Path("/dev/null")),
    )


def make_jobs(work: pathlib.Path) -> list[tuple[str, Command, int, dict[str, Command]]]:
    """For each peer: its name, its command, the number of events, and our arguments by job."""
    kernel, user = make_inputs(work, "a", 10)
    dat, packed, perfetto = work / "a.dat", work / "zstd.dat", work / "a.pftrace"
    ctf, ust, out = work / "a.ctf", work / "a.ust", work / "out"
    convert(dat, ctf, "--to", "ctf")
    options = ["--file-version", "7", "--compression", "zstd"]
    subprocess.run(["trace-cmd", "convert", "-i", dat, "-o", packed, *options], capture_output=True)

    def to(source: pathlib.Path, kind: str) -> Command:
        return ["convert", source, "--to", kind, "-o", out]

    return [
        (
            "trace-cmd report -R",
            ["trace-cmd", "report", "-R", dat],
            kernel,
            {
                "trace.dat to Perfetto": to(dat, "perfetto"),
                "`dump` of trace.dat": ["dump", dat],
                "`dump --json`": ["dump", "--json", dat],
                "`report`": ["report", dat],
            },
        ),
        (
            "trace-cmd report -R",
            ["trace-cmd", "report", "-R", packed],
            kernel,
            {"trace.dat with zstd to Perfetto": to(packed, "perfetto")},
        ),
        (
            "babeltrace2 -o ctf",
            ["babeltrace2", ctf, "-o", "ctf", "-w", out],
            kernel,
            {"Perfetto to CTF": to(perfetto, "ctf"), "trace.dat to CTF": to(dat, "ctf")},
        ),
        (
            "babeltrace2 -o dummy",
            ["babeltrace2", ctf, "-o", "dummy"],
            kernel,
            {"Kernel CTF to Perfetto": to(ctf, "perfetto")},
        ),
        (
            "babeltrace2 -o dummy",
            ["babeltrace2", ust, "-o", "dummy"],
            user,
            {"LTTng-UST to Perfetto": to(ust, "perfetto")},
        ),
    ]


def measurements(work: pathlib.Path) -> Measurements:
    def figures(arguments: Command, events: int, traceferry: pathlib.Path) -> Figures:
        cost = measure([traceferry, *arguments], work)
        return {"ns/event": cost.cpu_s * 1e9 / events, "peak MiB": cost.peak_kb / 1024}

    return {
        job: functools.partial(figures, arguments, events)
        for _, _, events, jobs in make_jobs(work)
        for job, arguments in jobs.items()
    }


def compare_with_peers(work: pathlib.Path, runs: int) -> None:
    print(
        "| Job | Million events | Peer | Peer, ns/event | Ours | Peer over ours | Peer, peak MiB "
        "| Ours |\n|---|---|---|---|---|---|---|---|"
    )
    for peer, command, events, jobs in make_jobs(work):
        our_commands: list[Command] = [[OURS, *arguments] for arguments in jobs.values()]
        theirs, *costs = medians([command, *our_commands], work, runs)
        for job, ours in zip(jobs, costs):
            print(
                f"| {job} | {events / 1e6:.1f} | `{peer}` | {theirs.cpu_s * 1e9 / events:.0f} "
                f"| {ours.cpu_s * 1e9 / events:.0f} | {theirs.cpu_s / ours.cpu_s:.2f} "
                f"| {theirs.peak_kb / 1024:.1f} | {ours.peak_kb / 1024:.1f} |",
                flush=True,
            )


def compare_lengths(work: pathlib.Path, runs: int) -> None:
    make_inputs(work, "short", 4)
    make_inputs(work, "long", 40)
    jobs: dict[str, tuple[str, Command]] = {
        "trace.dat to Perfetto": ("dat", [OURS, "convert", "-o", work / "out"]),
        "Perfetto to CTF": ("pftrace", [OURS, "convert", "--to", "ctf", "-o", work / "out"]),
        "`dump` of trace.dat": ("dat", [OURS, "dump"]),
        "`report` of Perfetto": ("pftrace", [OURS, "report"]),
        "LTTng-UST to Perfetto": ("ust", [OURS, "convert", "-o", work / "out"]),
        "`babeltrace2 -o dummy` of the same": ("ust", ["babeltrace2", "-o", "dummy"]),
    }
    print(
        "\n| Job | Seconds | Ten times the input | Ratio | Peak MiB | Ten times the input |\n"
        "|---|---|---|---|---|---|"
    )
    for job, (suffix, words) in jobs.items():
        commands: list[Command] = [
            [*words, work / f"{name}.{suffix}"] for name in ("short", "long")
        ]
        short, long = medians(commands, work, runs)
        print(
            f"| {job} | {short.cpu_s:.2f} | {long.cpu_s:.2f} | {long.cpu_s / short.cpu_s:.1f} "
            f"| {short.peak_kb / 1024:.1f} | {long.peak_kb / 1024:.1f} |",
            flush=True,
        )


def run(runs: int) -> None:
    """Times are CPU time, of the user and the system together."""
    for compare in (compare_with_peers, compare_lengths):
        with tempfile.TemporaryDirectory() as work:
            compare(pathlib.Path(work), runs)
