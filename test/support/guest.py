"""A Debian kernel under QEMU's software emulation, with busybox and no network.

The guest runs shell scripts that it finds in a shared folder, and is told of them over a serial
port. Nothing in it can touch the host's tracing.
"""
import contextlib
import pathlib
import re
import shutil
import socket
import subprocess
from typing import Iterable, Iterator

from .peers import fetch

# By Debian's name: the emulator, the bus of its virtio devices, and the console.
FOREIGN = {
    "arm64": ("qemu-system-aarch64 -M virt -cpu neoverse-n1", "device", "ttyAMA0"),
    "armhf": ("qemu-system-arm -M virt -cpu cortex-a15", "device", "ttyAMA0"),
    "s390x": ("qemu-system-s390x -M s390-ccw-virtio", "ccw", "ttysclp0"),
}
TIMEOUT_S = 180
DISK_BYTES = 64 << 20
START_LTTNG = """
export HOME=/tmp LTTNG_CONSUMERD64_BIN=/bin/lttng-consumerd
mkdir -p /dev/shm /var/run /etc
echo root:x:0:0::/tmp:/bin/sh >/etc/passwd
ip link set lo up
lttng-sessiond --daemonize --no-kernel
"""
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin:/perfetto/bin
# systemd cannot confine a unit on the kernel's initial file system.
if [ -x /lib/systemd/systemd ] && mkdir /new; then
    mount -t tmpfs -o mode=755 root /new
    cp -a $(ls | grep -vx new) /new
    mkdir /new/new
    exec switch_root /new /init
fi
mkdir -p /proc /sys /dev /tmp /share /mnt
chmod 1777 /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t tracefs tracefs /sys/kernel/tracing
for module in $(grep -v dummy /modules/order); do insmod "/modules/$module" 2>/dev/null; done
mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144 share /share
if [ "$(uname -m)" = x86_64 ]; then
    exec 3<>/dev/ttyS1
    stty raw -echo <&3
else
    until [ -e /dev/vport*p1 ]; do usleep 20000; done
    exec 3<>"$(echo /dev/vport*p1)"
fi
serve() {
    echo ready >&3
    while read -r _ <&3; do
        cp /share/script /tmp/script
        rm -f /tmp/output
        (cd /sys/kernel/tracing && exec sh -e /tmp/script) </dev/null >/tmp/output 2>&1 3>&-
        status=$?
        cat /tmp/output >/share/output
        echo "$status" >&3
    done
}
[ -x /lib/systemd/systemd ] || serve
serve &
exec /lib/systemd/systemd --unit=basic.target 3>&-
"""


def _copy(source: pathlib.Path, target: pathlib.Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def add_program(root: pathlib.Path, program: pathlib.Path, is_library: bool = False) -> None:
    """Copies a program built for this system to /bin, or a library to /lib, with all it needs."""
    _copy(program, root / ("lib" if is_library else "bin") / program.name)
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    for library in re.findall(r"(/\S+) \(0x", listing):
        _copy(pathlib.Path(library), root / library[1:])


def add_lttng(root: pathlib.Path) -> None:
    """This system's LTTng, which START_LTTNG starts."""
    shutil.copytree("/usr/share/xml/lttng", root / "usr/share/xml/lttng")
    consumer = next(pathlib.Path("/usr/lib").glob("*/lttng/libexec/lttng-consumerd"))
    for program in (str(consumer), "/usr/bin/lttng", "/usr/bin/lttng-sessiond"):
        add_program(root, pathlib.Path(program))
    add_program(root, next(pathlib.Path("/lib").glob("*/libgcc_s.so.1")), is_library=True)


def add_perfetto(root: pathlib.Path, perfetto: pathlib.Path) -> None:
    shutil.copytree(
        perfetto,
        root / "perfetto",
        symlinks=True,
        ignore=shutil.ignore_patterns("share", "gconv", "etc"),
    )


class Guest:
    def __init__(self, share: pathlib.Path, console: pathlib.Path, port: socket.socket) -> None:
        self.share, self.console, self.port = share, console, port
        self.replies = port.makefile("r")
        self.is_silent = False  # a script has not ended, so no other can run

    def reply(self) -> str:
        try:
            line = self.replies.readline()
        except TimeoutError:
            line = ""
        if not line:
            raise RuntimeError(f"the guest is silent:\n{self.console.read_text(errors='replace')}")
        return line.strip()

    def run(self, script: str) -> str:
        """Runs a script with `sh -e` in the tracefs folder, and gives its output."""
        if self.is_silent:
            raise RuntimeError("the guest has not finished an earlier script")
        (self.share / "script").write_text(script)
        self.is_silent = True
        self.port.sendall(b"go\n")
        status = self.reply()
        self.is_silent = False
        output = (self.share / "output").read_text(errors="replace")
        if status != "0":
            raise RuntimeError(f"status {status} in the guest:\n{output}")
        return output.strip()

    def reset_by(self, script: str) -> None:
        """Runs a script that resets a guest which may reboot, and returns once that is up again."""
        (self.share / "script").write_text(script)
        self.port.sendall(b"go\n")
        if not (reply := self.reply()).endswith("ready"):
            raise RuntimeError(f"the guest has not been reset, but has said {reply}")

    def fetch(self, path: str) -> bytes:
        self.run(f"cat {path} >/share/fetched")
        return (self.share / "fetched").read_bytes()


def _pack(root: pathlib.Path, initrd: pathlib.Path) -> None:
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    with open(initrd, "wb") as out:
        subprocess.run(
            ["cpio", "--quiet", "-o", "-H", "newc", "-R", "0:0"],
            cwd=root,
            input=names.encode(),
            stdout=out,
            check=True,
        )


def _make_disk(path: pathlib.Path) -> None:
    with open(path, "wb") as disk:
        disk.truncate(DISK_BYTES)
    subprocess.run(["/sbin/mkfs.ext4", "-q", path], check=True)


def _hardware(architecture: str, cpu: str) -> str:
    """QEMU's name and options, to be run in the work folder."""
    share = "-fsdev local,id=share,path=share,security_model=none"
    if architecture == "amd64":
        # With a thread for each CPU, QEMU can run a stale breakpoint while the kernel patches a
        # tracepoint, and the guest panics.
        return (
            f"qemu-system-x86_64 -accel tcg,thread=single -cpu {cpu} -smp 2,maxcpus=3 "
            f"-serial chardev:port {share} -device virtio-9p-pci,fsdev=share,mount_tag=share "
            "-drive file=disk,format=raw,if=ide"
        )
    emulator, bus, _ = FOREIGN[architecture]
    return (
        f"{emulator} -accel tcg -smp 2 {share} -device virtio-9p-{bus},fsdev=share,mount_tag=share "
        f"-device virtio-serial-{bus} -device virtserialport,chardev=port"
    )


def _lay_out(root: pathlib.Path, kernel: pathlib.Path, architecture: str) -> None:
    if architecture == "amd64":
        add_program(root, pathlib.Path(shutil.which("busybox") or "/bin/busybox"))
    else:
        busybox = fetch("packages", "bookworm", architecture, "busybox-static")
        _copy(busybox / "root/bin/busybox", root / "bin/busybox")
    shutil.copytree(kernel / "modules", root / "modules")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)


@contextlib.contextmanager
def boot(
    kernel: pathlib.Path,
    work: pathlib.Path,
    cpu: str = "qemu64",
    arguments: Iterable[str] = (),
    architecture: str = "amd64",
    reboots: bool = False,
) -> Iterator[Guest]:
    """Boots with whatever the caller has put under work/root. On amd64, /dev/sda is an empty ext4
    disk, and a third CPU is listed as possible but is absent."""
    (work / "share").mkdir()
    _lay_out(work / "root", kernel, architecture)
    _pack(work / "root", work / "initrd")
    _make_disk(work / "disk")

    ours, theirs = socket.socketpair()
    ours.settimeout(TIMEOUT_S)
    console = FOREIGN[architecture][2] if architecture in FOREIGN else "ttyS0"
    command_line = [f"console={console}", "quiet", "no_hash_pointers", "panic=-1", *arguments]
    emulator, *hardware = _hardware(architecture, cpu).split()
    common = (
        f"-m 768 -nic none -display none -monitor none {'' if reboots else '-no-reboot'} "
        f"-serial file:console -chardev socket,id=port,fd={theirs.fileno()} -initrd initrd"
    ).split()
    with ours, theirs, subprocess.Popen(
        [
            emulator,
            *common,
            *hardware,
            "-kernel",
            kernel / "vmlinuz",
            "-append",
            " ".join(command_line),
        ],
        cwd=work,
        stdin=subprocess.DEVNULL,
        pass_fds=[theirs.fileno()],
    ) as qemu:
        theirs.close()
        try:
            guest = Guest(work / "share", work / "console", ours)
            guest.reply()
            yield guest
        finally:
            qemu.kill()
