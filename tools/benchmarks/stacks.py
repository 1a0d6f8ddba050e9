"""What a sampled stack costs, beside perf. Both sample only the benchmark's own command."""
import json
import os
import pathlib
import subprocess
import tempfile
from typing import Callable, Sequence

from support import ROOT, peers

from .measure import OURS, Measurements, medians, peak_kb

HZ, BUSY_PROCESSES, SHORT_S = 1000, 100, 3
ROUNDS, FEW = 2500, 500  # enough that either run has a sample in the kernel, and reads its symbols
BURN = ROOT / "test/programs/stacks/burn.c"
Command = Sequence[object]


def _prepare(work: pathlib.Path) -> None:
    flags = ["-O2", "-pthread", "-fomit-frame-pointer"]
    subprocess.run(["gcc", *flags, "-o", work / "burn", BURN], check=True)
    (work / "bare.cfg").write_text(peers.source("linux.system_info"))


def _record(program: pathlib.Path) -> list[str]:
    return f"{program} record -c bare.cfg --only-command --profile={HZ} -o out --".split()


def _cpu_s(work: pathlib.Path, command: Command) -> float:
    """With that of its children. Its output is left in `printed`."""
    with open(work / "printed", "w") as out:
        child = subprocess.Popen(
            [*map(str, command)], cwd=work, stdout=out, stderr=subprocess.DEVNULL
        )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return float(usage.ru_utime + usage.ru_stime)


def _sampler_cpu_s(work: pathlib.Path, sampler: Command, rounds: int) -> float:
    timed = f"TIMEFORMAT='%3U %3S'; {{ time ./burn {rounds}; }} 2>load"
    total = _cpu_s(work, [*sampler, "bash", "-c", timed])
    return total - sum(map(float, (work / "load").read_text().split()))


def _ours(work: pathlib.Path, program: pathlib.Path, rounds: int) -> tuple[float, int, int]:
    seconds = _sampler_cpu_s(work, _record(program), rounds)
    report = json.loads(subprocess.check_output([OURS, "report", "--json", "out"], cwd=work))
    if report["loss"]["events"]:
        raise RuntimeError(f"samples were lost: {report['loss']}")
    return seconds, (work / "out").stat().st_size, report["profiles"][0]["samples"]


def _perf(work: pathlib.Path, rounds: int) -> tuple[float, int, int]:
    record = f"perf record -N -e cpu-clock -F {HZ} --call-graph dwarf -o out --".split()
    seconds = _sampler_cpu_s(work, record, rounds)
    seconds += _cpu_s(work, ["perf", "script", "--no-inline", "-i", "out"])
    return seconds, (work / "out").stat().st_size, (work / "printed").read_text().count("cpu-clock")


def _each_sample(measure: Callable[[int], tuple[float, int, int]]) -> tuple[float, float]:
    """Microseconds and bytes, without those of starting and stopping."""
    seconds, size, count = (long - short for long, short in zip(measure(ROUNDS), measure(FEW)))
    return seconds * 1e6 / count, size / count


def _own_processes(pid: int) -> list[int]:
    folder = pathlib.Path(f"/proc/{pid}")
    if (folder / "exe").readlink() != OURS:
        return []
    children = " ".join(path.read_text() for path in folder.glob("task/*/children")).split()
    return [pid] + [each for child in children for each in _own_processes(int(child))]


def _peak_mib(work: pathlib.Path, seconds: int) -> float:
    busy = f"timeout {seconds} ./burn 1000000"
    script = f"for i in $(seq {BUSY_PROCESSES}); do {busy} & done; wait; echo; cat"
    with subprocess.Popen(
        [*_record(OURS), "sh", "-c", script],
        cwd=work,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as record:
        assert record.stdout
        record.stdout.readline()
        return sum(map(peak_kb, _own_processes(record.pid))) / 1024


def measurements(work: pathlib.Path) -> Measurements:
    _prepare(work)

    def measure(program: pathlib.Path) -> dict[str, float]:
        return dict(zip(("us", "bytes"), _each_sample(lambda n: _ours(work, program, n))))

    return {"A sampled stack": measure}


def run(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = pathlib.Path(folder)
        _prepare(work)
        perf_us, perf_bytes, our_us, our_bytes = medians(
            _each_sample(lambda n: _perf(work, n)) + _each_sample(lambda n: _ours(work, OURS, n))
            for _ in range(runs)
        )
        short, long = _peak_mib(work, SHORT_S), _peak_mib(work, 10 * SHORT_S)
    print("\n| For each sample | perf | Ours | Ours over perf's |\n|---|---|---|---|")
    print(f"| CPU time, us | {perf_us:.1f} | {our_us:.1f} | {our_us / perf_us:.2f} |")
    print(f"| Bytes | {perf_bytes:,.0f} | {our_bytes:.0f} | {our_bytes / perf_bytes:.3f} |")
    print(f"\n| {BUSY_PROCESSES} busy processes | Peak MiB |\n|---|---|")
    print(f"| {SHORT_S} s | {short:.1f} |\n| ten times as long | {long:.1f} |")
