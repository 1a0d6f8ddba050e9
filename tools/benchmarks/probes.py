"""The cost of resolving a probe, and of translating its events. No kernel takes part."""
import os
import pathlib
import re
import struct
import subprocess
import tempfile
import time

from support import guest, peers, replay

from .measure import OURS, SERVICE_BUFFER_KB, Measurements, cpu_ns, medians, private_peers

PAGES, PER_PAGE = 20000, 100
PROBE = "probe { binary: 'libc' definition: 'getpid%return size=$arg1:u64 result=$retval:u64' }"
NEVER_STARTS = """trigger_config { trigger_mode: START_TRACING trigger_timeout_ms: 600000
    triggers { name: "never" } }"""
FORMAT = """name: {name}
ID: {id}
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:unsigned long __probe_ip;\toffset:8;\tsize:8;\tsigned:0;
\tfield:u64 {field};\toffset:16;\tsize:8;\tsigned:0;
\tfield:u64 tf_stack;\toffset:24;\tsize:8;\tsigned:0;

print fmt: ""
"""
FIRST_ID, STACK = 5000, 0x7FFC12345670


def _resolve_ms(command: list[peers.Argument]) -> float:
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    took = time.perf_counter() - start
    if "libc.so.6:0x" not in output:
        raise RuntimeError(f"{command[0]} resolved nothing")
    return 1000 * took


def _write_calls(path: pathlib.Path, pages: int, popped: int) -> None:
    """Entries and returns by turns, a microsecond apart, as uprobes record them."""
    records = b"".join(
        struct.pack(
            "<IHxxiQQQ",
            1000 << 5 | 8,
            FIRST_ID + i % 2,
            os.getpid(),
            0x7F1234598930,
            0x55D0C0DE0000 + 64 * i if i % 2 else 24 * i,
            STACK + popped * (i % 2),
        )
        for i in range(PER_PAGE)
    )
    with open(path, "wb") as out:
        for page in range(pages):
            header = struct.pack("<QQ", 10**9 + page * PER_PAGE * 1000, len(records))
            out.write((header + records).ljust(4096, b"\0"))


def _defined(tracefs: pathlib.Path) -> list[str]:
    """The entry's event and then the return's."""
    events = re.findall(r"^[pr]:(\S+)", (tracefs / "uprobe_events").read_text(), re.M)
    return sorted(events, key=lambda event: "return" in event)


def _session_ns(ours: pathlib.Path, capture: pathlib.Path, as_probes: bool, pages: int) -> int:
    with private_peers() as running:
        tracefs = replay.stage(capture, running.work / "tracefs", 0)
        (tracefs / "uprobe_events").touch()
        # The kernel's own return probe fires after the return address has been popped.
        planned = subprocess.check_output([ours, "probe", "-x", "c", "--dry-run", "getpid%return"])
        _write_calls(tracefs / "per_cpu/cpu0/trace_pipe_raw", pages, 8 * planned.startswith(b"r"))
        running.start_service()
        pid = running.start_producer(ours, "producer", "--allow-probes", "--tracefs", tracefs).pid
        # A first session has the probes defined, so that we can add their formats as a kernel does.
        running.record(NEVER_STARTS + peers.ftrace(options=PROBE), wait=False)
        peers.wait_until("the probes were defined", lambda: len(_defined(tracefs)) == 2)
        time.sleep(0.2)  # for the rest of that setup
        events = _defined(tracefs)
        for number, (event, field) in enumerate(zip(events, ("size", "result"), strict=True)):
            folder = tracefs / "events" / event
            folder.mkdir(parents=True)
            (folder / "enable").write_text("0")
            text = FORMAT.format(name=folder.name, id=FIRST_ID + number, field=field)
            (folder / "format").write_text(text)

        before = cpu_ns(pid)
        config = peers.ftrace(options=PROBE) if as_probes else peers.ftrace(*events)
        session = running.record(peers.with_buffer(config, SERVICE_BUFFER_KB))
        peers.wait_until("every page was read", lambda: replay.has_read_everything(pid))
        time.sleep(0.3)
        took = cpu_ns(pid) - before
        slices = session.stop().read_bytes()
        if as_probes and slices.count(b"getpid") < pages * PER_PAGE * 0.49:  # chunks cut some
            raise RuntimeError(f"slices are missing:\n{running.log('producer')}")
        return took


def _record_ns(ours: pathlib.Path, as_probes: bool) -> float:
    """The producer's CPU time for each record, without that of a session that has none."""
    with tempfile.TemporaryDirectory() as folder:
        capture = replay.unpack("x86_64-6.1-overrun", pathlib.Path(folder))
        full, empty = (_session_ns(ours, capture, as_probes, pages) for pages in (PAGES, 0))
    return (full - empty) / (PAGES * PER_PAGE)


def _btf_cost(command: list[peers.Argument]) -> list[float]:
    """Milliseconds and peak MiB. In a user namespace, neither tool can change the kernel."""
    start = time.perf_counter()
    prefix: list[peers.Argument] = ["unshare", "--map-root-user", "time", "-f", "%M"]
    result = subprocess.run(prefix + command, check=True, capture_output=True, text=True)
    took = time.perf_counter() - start
    if "f_flags" not in result.stdout:
        raise RuntimeError(f"{command} resolved nothing: {result.stderr}")
    return [1000 * took, int(result.stderr.split()[-1]) / 1024]


def _compare_btf(runs: int) -> None:
    """Debian 12's bpftrace cannot read the BTF of every kernel, so both get that of Debian 12's."""
    ours: list[peers.Argument] = [OURS, "probe", "--dry-run", "vfs_read count file->f_flags"]
    with tempfile.TemporaryDirectory() as folder:
        btf = pathlib.Path(folder, "btf")
        with guest.boot(peers.fetch("kernel", "bookworm"), btf.parent) as machine:
            btf.write_bytes(machine.fetch("/sys/kernel/btf/vmlinux"))
        commands: dict[str, list[peers.Argument]] = {
            "`bpftrace -lv`": ["env", f"BPFTRACE_BTF={btf}", "bpftrace", "-lv", "struct file"],
            "Ours, from the same file": [*ours, "-k", btf],
            "Ours, from the running kernel": ours,
        }
        print("\n| Resolving by BTF | ms | Peak MiB |\n|---|---|---|")
        for title, command in commands.items():
            ms, peak = medians(_btf_cost(command) for _ in range(runs))
            print(f"| {title} | {ms:.0f} | {peak:.1f} |")


def _libc() -> str:
    return str(re.findall(r"/\S+/libc\.so\.6", pathlib.Path("/proc/self/maps").read_text())[0])


def _our_resolve_ms(ours: pathlib.Path) -> float:
    return _resolve_ms([ours, "probe", "-x", _libc(), "--dry-run", "malloc"])


def measurements() -> Measurements:
    return {
        "Resolving `malloc` in libc": lambda ours: {"ms": _our_resolve_ms(ours)},
        "An end of a slice": lambda ours: {"ns": _record_ns(ours, True)},
        "The same record as a plain event": lambda ours: {"ns": _record_ns(ours, False)},
    }


def run(runs: int) -> None:
    perf: list[peers.Argument] = ["perf", "probe", "-x", _libc(), "-D", "malloc"]
    times = [[_resolve_ms(perf), _our_resolve_ms(OURS)] for _ in range(runs)]
    costs = [[_record_ns(OURS, as_probes) for as_probes in (False, True)] for _ in range(runs)]
    print("\n| Probes | Beside | That | Ours | Ours over that |\n|---|---|---|---|---|")
    for title, pairs in (
        ("Resolving `malloc` in libc, ms | `perf probe -D`", times),
        ("An end of a slice, ns | The same record as a plain event", costs),
    ):
        that, ours = medians(pairs)
        print(f"| {title} | {that:.0f} | {ours:.0f} | {ours / that:.2f} |")
    _compare_btf(runs)
