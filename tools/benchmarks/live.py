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

from support.peers import Argument

from . import instances

TRACEFS = pathlib.Path("/sys/kernel/tracing")
CLONE_NEWNS = 0x20000
SCHED = ["sched/sched_switch", "sched/sched_waking"]
SYSCALLS = ["raw_syscalls/sys_enter", "raw_syscalls/sys_exit"]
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
def _instances_folder() -> Iterator[pathlib.Path]:
    with contextlib.ExitStack() as undo:
        top = tempfile.mkdtemp()
        undo.callback(os.rmdir, top)
        subprocess.run(["mount", "-t", "tracefs", "nodev", top], check=True)
        undo.callback(_unmount, top)
        yield pathlib.Path(top, "instances")


def remove_left_over_instances() -> None:
    """Only after enter_private_mounts."""
    with _instances_folder() as folder:
        instances.remove_left_over(folder)


@contextlib.contextmanager
def own_instance() -> Iterator[None]:
    """Only after enter_private_mounts."""
    with contextlib.ExitStack() as undo:
        folder = undo.enter_context(_instances_folder())
        instance = undo.enter_context(instances.new_instance(folder))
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


def without_other_views(work: pathlib.Path) -> list[Argument]:
    """Goes before a tracer that looks for tracefs itself and resets what it finds. It then sees
    only our instance, can mount nothing, and writes to plain files in place of the filters of pids
    and the kernel's switch for function tracing."""
    (work / "no-pids").touch()
    (work / "ftrace_enabled").write_text("1\n")
    script = """
        awk '$3 ~ /^(trace|debug)fs$/ && $2 != "/sys/kernel/tracing" { print $2 }' /proc/mounts |
            sort -r | xargs -r umount -l
        for filter in /sys/kernel/tracing/set_event_pid /sys/kernel/tracing/set_ftrace_pid; do
            [ ! -f $filter ] || mount --bind "$0/no-pids" $filter
        done
        mount --bind -o ro /proc/sys /proc/sys
        switch=/proc/sys/kernel/ftrace_enabled
        [ ! -f $switch ] || mount --bind "$0/ftrace_enabled" $switch
        exec setpriv --bounding-set -sys_admin "$@"
    """
    return ["unshare", "-m", "sh", "-ec", script, work]


def build_load(folder: pathlib.Path, source: str = LOAD) -> list[Argument]:
    subprocess.run(
        ["cc", "-O2", "-xc", "-", "-o", folder / "load"], input=source, text=True, check=True
    )
    return ["taskset", "-c", "0", folder / "load"]


def traced(command: list[Argument]) -> list[Argument]:
    return ["sh", "-c", 'echo $$ >"$0/set_event_pid" && exec "$@"', TRACEFS, *command]


def run_traced(command: list[Argument], check: bool = True) -> bool:
    """Whether it succeeded."""
    return not subprocess.run(traced(command), check=check).returncode


def count(name: str) -> int:
    """One of the kernel's counters, summed over the CPUs."""
    return sum(
        int(re.findall(rf"^{name}: (\d+)", path.read_text(), re.M)[0])
        for path in TRACEFS.glob("per_cpu/*/stats")
    )
