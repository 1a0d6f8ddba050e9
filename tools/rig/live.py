"""Traces a load of our own on the running kernel, and disturbs nobody else.

A new ftrace instance, filtered to the load's processes, is mounted over /sys/kernel/tracing in a
private mount namespace. A producer takes it for the top level.
"""
import contextlib
import ctypes
import os
import pathlib
import re
import subprocess
import tempfile
from typing import Iterator

from .peers import Argument

TRACEFS = pathlib.Path("/sys/kernel/tracing")
CLONE_NEWNS = 0x20000
# Two processes that pass a byte back and forth, on one CPU.
LOAD = """
#include <unistd.h>
int main(void)
{
    int a[2], b[2];
    char byte = 0;
    if (pipe(a) || pipe(b))
        return 1;
    int child = !fork(), in = child ? a[0] : b[0], out = child ? b[1] : a[1];
    if (!child && write(out, &byte, 1) != 1)
        return 1;
    for (int i = 0; i < 300000; i++)
        if (read(in, &byte, 1) != 1 || write(out, &byte, 1) != 1)
            return !child;
}
"""


def enter_private_mounts() -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


def _unmount(path: Argument) -> None:
    subprocess.run(["umount", path], check=True)


@contextlib.contextmanager
def own_instance() -> Iterator[None]:
    """Only after enter_private_mounts."""
    with contextlib.ExitStack() as undo:
        top = tempfile.mkdtemp()
        undo.callback(os.rmdir, top)
        subprocess.run(["mount", "-t", "tracefs", "nodev", top], check=True)
        undo.callback(_unmount, top)
        instance = pathlib.Path(top, "instances", f"traceferry-{os.getpid()}")
        instance.mkdir()
        undo.callback(instance.rmdir)
        subprocess.run(["mount", "--bind", instance, TRACEFS], check=True)
        undo.callback(_unmount, TRACEFS)
        # An empty list of pids means everyone, so start from one that nothing has.
        nobody = int(pathlib.Path("/proc/sys/kernel/pid_max").read_text()) - 1
        for name, value in (
            ("tracing_on", 0),
            ("options/event-fork", 1),
            ("set_event_pid", nobody),
        ):
            (TRACEFS / name).write_text(str(value))
        yield


def build_load(folder: pathlib.Path) -> list[Argument]:
    subprocess.run(
        ["cc", "-O2", "-xc", "-", "-o", folder / "load"], input=LOAD, text=True, check=True
    )
    return ["taskset", "-c", "0", folder / "load"]


def run_traced(command: list[Argument]) -> None:
    subprocess.run(
        ["sh", "-c", 'echo $$ >"$0/set_event_pid" && exec "$@"', TRACEFS, *command], check=True
    )


def count(name: str) -> int:
    """One of the kernel's counters, summed over the CPUs."""
    return sum(
        int(re.findall(rf"^{name}: (\d+)", path.read_text(), re.M)[0])
        for path in TRACEFS.glob("per_cpu/*/stats")
    )
