"""Plays a capture's pages to a producer, from plain files that stand in for tracefs."""
import os
import pathlib
import re
import shutil
import struct
import tarfile
from typing import Iterator

from . import ROOT
from .peers import Argument, ftrace

CONTROL_FILES = {
    "trace": "",
    "tracing_on": "0",
    "current_tracer": "nop",
    "buffer_size_kb": "4096",
    "buffer_percent": "50",
    "set_event": "",
    "set_event_pid": "",
    "events/enable": "0",
    "trace_clock": "local global counter uptime perf mono mono_raw [boot]",
    "set_ftrace_filter": "",
    "set_graph_function": "",
    "max_graph_depth": "0",
}
TURN_NS = 60 * 10**9  # how much later each repeat of the pages is


def unpack(name: str, folder: pathlib.Path) -> pathlib.Path:
    if not (folder / name).exists():
        with tarfile.open(ROOT / f"test/captures/{name}.tar.xz") as archive:
            archive.extractall(folder)
    return folder / name


def stage(capture: pathlib.Path, tracefs: pathlib.Path, repeat: int = 1) -> pathlib.Path:
    """Makes a copy of the capture that a producer can write its settings into."""
    shutil.copytree(
        capture, tracefs, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("trace.txt")
    )
    for folder in [tracefs, *filter(pathlib.Path.is_dir, tracefs.rglob("*"))]:
        folder.chmod(0o755)
    for name, text in CONTROL_FILES.items():
        (tracefs / name).write_text(f"{text}\n")
    for event in tracefs.glob("events/*/*/format"):
        (event.parent / "enable").write_text("0\n")
        (event.parent / "filter").write_text("none\n")
    # Upstream opens as many CPUs as this machine has.
    for cpu in range(os.sysconf("SC_NPROCESSORS_CONF")):
        (tracefs / f"per_cpu/cpu{cpu}").mkdir(parents=True, exist_ok=True)
        for name in ("trace_pipe_raw", "stats", "trace"):
            (tracefs / f"per_cpu/cpu{cpu}/{name}").touch()
    if repeat != 1:
        _tile(tracefs, repeat)
    return tracefs


def _data_size(page: bytearray) -> int:
    return int.from_bytes(page[8:12], "little") & 0x7FFFFFF


def _absolute_times(page: bytearray, start: int) -> Iterator[int]:
    at = start
    while at < start + _data_size(page):
        head, word = struct.unpack_from("<II", page + bytes(8), at)
        kind = head & 31
        if kind == 31:
            yield at
        at += 8 if kind >= 30 else 4 + word if kind in (0, 29) else 4 + 4 * kind


def repeated(pages: list[bytearray], start: int, repeat: int) -> Iterator[bytes]:
    """Little-endian pages whose records begin at `start`, over and over with later times."""
    stamps = [[(0, 0)] + [(at, 5) for at in _absolute_times(page, start)] for page in pages]
    for _ in range(repeat):
        for page, places in zip(pages, stamps):
            yield bytes(page)
            for at, shift in places:
                later = struct.unpack_from("<Q", page, at)[0] + (TURN_NS << shift)
                struct.pack_into("<Q", page, at, later)


def _tile(tracefs: pathlib.Path, repeat: int) -> None:
    """For little-endian captures."""
    header = re.findall(
        r"data;\s*offset:(\d+);\s*size:(\d+)", (tracefs / "events/header_page").read_text()
    )
    start, size = int(header[0][0]), sum(map(int, header[0]))
    for path in tracefs.glob("per_cpu/*/trace_pipe_raw"):
        data = path.read_bytes()
        pages = [bytearray(data[at : at + size]) for at in range(0, len(data), size)]
        # Upstream takes a half-empty page to mean "caught up", and would go to sleep.
        pages = [page for page in pages if _data_size(page) >= size // 2]
        with open(path, "wb") as out:
            out.writelines(repeated(pages, start, repeat))


def spread(tracefs: pathlib.Path, cpus: int, page_size: int = 4096) -> None:
    """Deals the staged pages out to that many CPUs, a stretch of one CPU's to each."""
    paths = sorted(tracefs.glob("per_cpu/*/trace_pipe_raw"))
    sources = [data for data in map(pathlib.Path.read_bytes, paths) if data] or [b""]
    for cpu in range(cpus):
        data = sources[cpu % len(sources)]
        parts = len(range(cpu % len(sources), cpus, len(sources)))
        start, end = (
            len(data) // page_size * part // parts * page_size
            for part in (cpu // len(sources), cpu // len(sources) + 1)
        )
        folder = tracefs / f"per_cpu/cpu{cpu}"
        folder.mkdir(exist_ok=True)
        (folder / "trace").touch()
        (folder / "stats").touch()
        (folder / "trace_pipe_raw").write_bytes(data[start:end])
    (tracefs / "possible").write_text(f"0-{cpus - 1}\n")


def in_place_of_tracefs(tracefs: pathlib.Path) -> list[Argument]:
    """Goes before a command, which then sees the staged folder and its symbols as the kernel's."""
    script = (
        'mount --bind "$0" /sys/kernel/tracing && { [ ! -f "$0/possible" ] || '
        'mount --bind "$0/possible" /sys/devices/system/cpu/possible; } && '
        'mount --bind "$0/kallsyms" /proc/kallsyms && exec "$@"'
    )
    return ["unshare", "-m" if os.geteuid() == 0 else "-rm", "sh", "-c", script, tracefs]


def config_of(capture: pathlib.Path, config: str = "") -> str:
    """Asks for what the capture recorded."""
    events = (capture / "set_event").read_text().replace(":", "/").split() + ["ftrace/print"]
    if "function_graph" in (capture / "current_tracer").read_text():
        config += " enable_function_graph: true"
    return ftrace(*events, config=config)


def has_read_everything(pid: int) -> bool:
    left = []
    for fd in pathlib.Path(f"/proc/{pid}/fd").iterdir():
        try:
            if os.readlink(fd).endswith("trace_pipe_raw"):
                position = pathlib.Path(f"/proc/{pid}/fdinfo/{fd.name}").read_text().split()[1]
                left.append(fd.stat().st_size - int(position))
        except FileNotFoundError:
            pass
    return bool(left) and not any(left)
