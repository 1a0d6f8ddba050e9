"""What a marker of traceferry.h costs its program: off on this machine, and on in a guest."""
import pathlib
import subprocess
import tempfile

from support import ROOT, guest, peers

from .measure import OURS, Measurements, medians

TURNS_OFF, TURNS_ON = 1_000_000_000, 50_000
LTTNG = guest.START_LTTNG + "lttng create --snapshot; lttng enable-event -u app:tick; lttng start"
RECORD = "traceferry record -b 16384 -o /tmp/out"
ON = {
    "traceferry.h": f"{RECORD} -e task_rename -- TRACEFERRY {TURNS_ON}",
    "LTTng-UST": f"LTTNG {TURNS_ON}",
    "`trace_marker`": f"{RECORD} -e ftrace/print -- sh -c 'TRACE_MARKER {TURNS_ON} 3>trace_marker'",
}


def _build(work: pathlib.Path, kind: str) -> pathlib.Path:
    sources = ROOT / "test/programs"
    command = ["gcc", "-O2", f"-D{kind}", f"-I{ROOT}/include", f"-I{sources}", "-o", kind]
    libraries = ["-llttng-ust", "-ldl"] * (kind == "LTTNG")
    subprocess.run([*command, f"{sources}/marker_loop.c", *libraries], cwd=work, check=True)
    return work / kind


def _off_ns(program: pathlib.Path) -> float:
    return float(subprocess.check_output([program, str(TURNS_OFF)]))


def _on_ns(machine: guest.Guest, command: str) -> float:
    output = machine.run(command)
    if command.startswith(RECORD) and "nothing was lost" not in output:
        raise RuntimeError(output)
    return float(next(line for line in output.splitlines() if line[0].isdigit()))


def measurements() -> Measurements:
    return {}  # the cost is the header's and the kernel's, whichever traceferry records


def run(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = pathlib.Path(folder)
        programs = [_build(work, kind) for kind in ("NONE", "TRACEFERRY", "LTTNG", "TRACE_MARKER")]
        none, *off = medians([_off_ns(path) for path in programs[:3]] for _ in range(runs))
        for program in (OURS, *programs):
            guest.add_program(work / "root", program)
        guest.add_lttng(work / "root")
        with guest.boot(peers.fetch("kernel", "forky"), work) as machine:
            machine.run(LTTNG)
            on = medians([_on_ns(machine, command) for command in ON.values()] for _ in range(runs))
    print(f"\n| A marker with one number | {' | '.join(ON)} |\n|---|---|---|---|")
    print(f"| Off, ns more than none | {off[0] - none:.2f} | {off[1] - none:.2f} | |")
    print(f"| On, ns under emulation | {' | '.join(f'{ns:,.0f}' for ns in on)} |")
