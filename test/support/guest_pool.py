"""Lends a booted guest to one test after another, for as long as they leave it as it was."""
import contextlib
import dataclasses
import pathlib
import platform
import shutil
import time
import warnings

from support import device, guest as qemu, machine, versions
from support.compiled import SOURCES, build
from support.guest_system import HARNESS, REPORTS, SANITIZED_FOLDER, GuestSystem
from support.product import OPTIMISED, SANITIZED, missing

# QEMU's CPU for each kernel. The first gets the portable encoder, and the second a tuned one.
KERNELS = {"bookworm": "qemu64", "forky": "max"}
SANITIZED_KERNEL = "forky"
# Emulation is slow at the defences against speculation, and a guest runs only our tests.
ARGUMENTS = ["mitigations=off"]
# A buffer that has never been used cannot be put back into that state, so it is used first.
SET_UP = f"""
mkdir {HARNESS}; mkdir -m 1777 {REPORTS}
echo 1408 >buffer_size_kb; echo local >trace_clock
"""
CLEAN_UP = f"""
: >/sys/kernel/tracing/trace; rm -f {HARNESS}/process*
find /tmp -mindepth 1 -maxdepth 1 ! -name script ! -name output -exec rm -rf {{}} +
"""
SETTINGS = """
ls -d /* /lib/*; cat /proc/mounts; cut -d' ' -f1 /proc/modules
grep -H '' /sys/devices/system/cpu/online /proc/sys/kernel/perf_event_paranoid
"""
KERNEL_THREADS_PARENT = "2"


@dataclasses.dataclass(frozen=True)
class GuestKind:
    kernel: str
    is_sanitized: bool = False

    def __str__(self):
        return f"{self.kernel}-sanitized" if self.is_sanitized else self.kernel


KINDS = [*map(GuestKind, KERNELS), GuestKind(SANITIZED_KERNEL, is_sanitized=True)]


def _processes(guest):
    """Returns the living processes, without the kernel's threads and the script that asks."""
    script, *lines = guest.run("echo $$; cat /proc/[0-9]*/stat 2>/dev/null || true").splitlines()
    found = set()
    for line in lines:
        pid_and_name, _, rest = line.rpartition(") ")
        state, parent = rest.split()[:2]
        family = {pid_and_name.split()[0], parent}
        if state != "Z" and not family & {KERNEL_THREADS_PARENT, script}:
            found.add(f"process {pid_and_name})")
    return found


def _settings_and_processes(guest):
    return set(guest.run(SETTINGS).splitlines()) | _processes(guest)


class _Booted:
    """A guest, and how it was before its first test. A dirty guest is not lent again."""

    def __init__(self, key, guest):
        self.key, self.guest, self.is_dirty = key, guest, False
        self.version = guest.run("uname -rv")
        self.tracefs = GuestSystem(guest).tracefs_state()
        self.rest = _settings_and_processes(guest)

    def leftovers(self):
        """Returns what differs from the start. A process may take a moment to end after the one
        that it served, so a difference is looked at again."""
        for _ in range(3):
            changed = _settings_and_processes(self.guest) ^ self.rest
            if not changed:
                break
            time.sleep(0.5)
        return changed


class GuestPool:
    """Keeps at most one guest running."""

    def __init__(self):
        self._booted, self._resources = None, contextlib.ExitStack()

    def note_failure(self):
        """Called when any phase of a test has failed. Its fixtures may still use the guest."""
        if self._booted:
            self._booted.is_dirty = True

    def discard(self):
        self._booted = None
        self._resources.close()

    def _boot(self, key, fetch, work):
        kernel, is_device = key
        self._resources.callback(shutil.rmtree, work)
        root = work / "root"
        qemu.add_program(root, SANITIZED)
        (root / SANITIZED_FOLDER[1:]).mkdir()
        (root / "bin/traceferry").rename(root / SANITIZED_FOLDER[1:] / "traceferry")
        qemu.add_program(root, OPTIMISED)
        for name in ("confined", "load"):
            qemu.add_program(root, build(work / name, sources=[SOURCES / f"{name}.c"]))
        for name in ("libdw.so.1", "libunwind-x86_64.so.8"):
            qemu.add_program(
                root, next(pathlib.Path("/usr/lib").glob(f"*/{name}")), is_library=True
            )
        qemu.add_perfetto(root, fetch("perfetto"))
        booting = qemu.boot(fetch("kernel", kernel), work, KERNELS[kernel], ARGUMENTS)
        guest = self._resources.enter_context(booting)
        guest.run(SET_UP)
        if is_device:
            guest.run(device.SET_UP)
        self._booted = _Booted(key, guest)

    @contextlib.contextmanager
    def lend(self, kind, is_device, fetch, tmp_path_factory):
        """Yields a machine.Machine, or a GuestSystem that is set up as device.py says.

        Afterwards the test fails if tracefs is not as it was. If a mount, a module, a CPU, a
        process or the list of top-level folders is not, the test passes, but the next one gets a
        freshly booted guest."""
        if platform.machine() != "x86_64" or not shutil.which("qemu-system-x86_64"):
            missing("the guests need an x86-64 host with qemu-system-x86_64")
        key = kind.kernel, is_device
        if not self._booted or self._booted.is_dirty or self._booted.key != key:
            self.discard()
            self._boot(key, fetch, tmp_path_factory.mktemp("guest"))
        booted = self._booted
        versions.note(f"kernel {kind.kernel}", booted.version)
        versions.note_perfetto(fetch("perfetto"))
        if is_device:
            system = GuestSystem(booted.guest, kind.is_sanitized, device.FUNCTIONS)
        else:
            system = machine.Machine(booted.guest, kind.is_sanitized)

        yield system

        if booted.is_dirty:
            if not booted.guest.is_silent:
                print(system.sanitizer_reports(), end="")  # which may be why the test failed
            return
        system.finish()
        system.run((device.CLEAN_UP if is_device else machine.CLEAN_UP) + CLEAN_UP)
        for path in booted.guest.share.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        reports = system.sanitizer_reports()  # of the daemons that the clean-up has stopped
        assert not reports, reports
        changed = system.tracefs_state() ^ booted.tracefs
        assert not changed, f"the test has left tracefs changed: {sorted(changed)}"
        if left := booted.leftovers():
            booted.is_dirty = True
            warnings.warn(f"the next test needs a fresh guest, because of: {sorted(left)}")
