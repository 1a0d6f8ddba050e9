"""What the benchmarks share."""
import contextlib
import pathlib
import re
import statistics
import tempfile
import time
from typing import Callable, Iterable, Iterator, Sequence

from support import ROOT, peers

OURS = ROOT / "build/traceferry"
SERVICE_BUFFER_KB = 1 << 20

Figures = dict[str, float]  # by unit; less is better
Measurements = dict[str, Callable[[pathlib.Path], Figures]]  # by title; each takes a program


def cpu_ns(pid: int) -> int:
    return time.clock_gettime_ns(~pid << 3 | 2)  # the id that clock_getcpuclockid gives


def peak_kb(pid: int) -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text())[0])


def medians(rows: Iterable[Sequence[float]]) -> list[float]:
    """Of each column."""
    return [statistics.median(column) for column in zip(*rows)]


@contextlib.contextmanager
def private_peers() -> Iterator[peers.Peers]:
    with tempfile.TemporaryDirectory() as work, peers.peers(pathlib.Path(work)) as running:
        yield running
