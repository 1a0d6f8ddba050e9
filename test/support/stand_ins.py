"""A root folder for programs that read a device's fixed paths. It has this machine's programs, and
the folders that a test shares."""

import os
import socket
import struct
import subprocess

from support.product import missing

# $0 is the root. The further folders to share stand before "--", and the command after it.
SCRIPT = """
share() {
    if [ -d "$1" ]; then mkdir -p "$0$1"; else touch "$0$1"; fi
    mount --rbind "$1" "$0$1"
}
while [ "$1" != -- ]; do share "$1"; shift; done
shift
exec chroot "$0" "$@"
"""


class Root:
    def __init__(self, work, *shared):
        self.path, self.shared = work / "root", [*shared]
        (self.path / "dev/socket").mkdir(parents=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.path / name).symlink_to(f"usr/{name}")
        if subprocess.run(self.wrap("true")).returncode:
            missing("this user cannot make a mount namespace")

    def wrap(self, *argv):
        """The command that runs argv in it, with a network of its own."""
        options = "-mn" if os.geteuid() == 0 else "-rmn"
        shared = ["/usr", "/proc", "/dev/null", "/dev/urandom", *self.shared]
        return ["unshare", options, "sh", "-ec", SCRIPT, self.path, *shared, "--", *argv]

    def write(self, files):
        for name, text in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755)


class Logd:
    """Listens in place of Android's log daemon."""

    def __init__(self, root):
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(os.fspath(root.path / "dev/socket/logdr"))
        self.listener.listen()
        self.listener.settimeout(60)

    def accept(self):
        """Returns the reader's command."""
        self.reader, _ = self.listener.accept()
        return self.reader.recv(1000).decode()

    def send(self, *entries):
        for entry in entries:
            self.reader.send(entry)


def log_entry(payload, time_ns=1_700_000_000_000_000_123, log_id=0, size=28):
    seconds, rest = divmod(time_ns, 10**9)
    header = struct.pack("=HHiIIIII", len(payload), size, 41, 42, seconds, rest, log_id, 1000)
    return header.ljust(size, b"\0")[:size] + payload


def text_entry(message, tag="Tag", priority=4, **settings):
    return log_entry(bytes([priority]) + f"{tag}\0{message}\0".encode(), **settings)


def binary_entry(tag, *values):
    """Each value is its type's number and its bytes."""
    payload = b"".join(bytes([kind]) + data for kind, data in values)
    return log_entry(struct.pack("=i", tag) + payload, log_id=2)
