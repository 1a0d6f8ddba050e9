"""The producer's own instructions for each replayed event, counted by QEMU's user-mode emulators.

Unlike a time, a count hardly varies from run to run, and it can be had for Arm without a board.
"""
import functools
import pathlib
import re
import subprocess
import sys
import tempfile

from support import ROOT, peers

from . import cost
from .measure import OURS, Figures, Measurements

REPLAY_BYTES = 8 << 20
CAPTURES = [cost.MIXED, cost.ARRAYS, cost.ARMHF]
# The emulator and its CPU. The three for x86-64 get one build of the translator each. With ERMS,
# memcpy would use an instruction that counts once for each byte.
EMULATORS = {
    "x86-64": ["qemu-x86_64", "-cpu", "Haswell,-erms"],
    "x86-64, Zen 2": ["qemu-x86_64", "-cpu", "EPYC-Rome"],
    "x86-64, no BMI2": ["qemu-x86_64", "-cpu", "Nehalem"],
    "arm64": ["qemu-aarch64", "-cpu", "cortex-a53"],
    "armhf": ["qemu-arm", "-cpu", "cortex-a7"],
}


def _build_plugin(path: pathlib.Path) -> None:
    text = subprocess.check_output(["qemu-x86_64", "--version"], text=True)
    version = 1 if int(re.findall(r"version (\d+)", text)[0]) < 9 else 2
    source = pathlib.Path(__file__).with_name("count_instructions.c")
    flags = ["-O2", "-shared", "-fPIC", f"-DINTERFACE_VERSION={version}"]
    subprocess.run(["cc", *flags, source, "-o", path], check=True)


def count(machine: str, producer: cost.Command, capture: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        plugin, counter = pathlib.Path(folder, "plugin.so"), pathlib.Path(folder, "count")
        _build_plugin(plugin)
        counter.write_bytes(bytes(8))
        setup = cost.Setup(
            [peers.fetch("perfetto") / "bin/traced"],
            [*EMULATORS[machine], "-plugin", f"{plugin},count={counter}", *producer],
            measures_service=False,
            meter=lambda _: int.from_bytes(counter.read_bytes(), sys.byteorder),
        )
        run = cost.measure_replay(capture, setup, size=REPLAY_BYTES)
    return run.cost / run.events


def _program_for(machine: str) -> pathlib.Path:
    if machine.startswith("x86"):
        return OURS
    subprocess.run([ROOT / "tools/install-packages", machine], check=True)
    command = [str(ROOT / "tools/build-device"), "--static", machine]
    return pathlib.Path(subprocess.check_output(command, text=True).strip())


def run(_runs: int) -> None:
    print(f"\n| Instructions for each event | {' | '.join(f'`{name}`' for name in CAPTURES)} |")
    print("|---" * (1 + len(CAPTURES)) + "|")
    for machine in EMULATORS:
        producer: cost.Command = [_program_for(machine), "producer"]
        cells = (f"{count(machine, producer, capture):.0f}" for capture in CAPTURES)
        print(f"| {machine} | {' | '.join(cells)} |", flush=True)


def measurements() -> Measurements:
    def figures(machine: str, traceferry: pathlib.Path) -> Figures:
        producer: cost.Command = [traceferry, "producer"]
        return {f"instructions/event, {name}": count(machine, producer, name) for name in CAPTURES}

    return {
        f"Producer: {machine}": functools.partial(figures, machine)
        for machine in EMULATORS
        if machine.startswith("x86")
    }
