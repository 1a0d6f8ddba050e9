"""A guest that is set up like a device: several users, a syslog, and nothing else running.

It uses the default sockets, folders and config, so it cannot share the other tests' guest.
"""
import json
import platform
import shutil

import pytest

from guest.conftest import GUESTS, HELPERS, STATE
from support import ROOT, guest as qemu
from support.compiled import SOURCES, build
from support.product import OPTIMISED, missing
from support.trace import Trace

SHIPPED = (ROOT / "packaging/configs/traceferry.cfg").read_text()
FOLDER = "/var/lib/traceferry"
ALICE, MALLORY = 1000, 1001
SET_UP = f"""
mkdir -p /etc /run /var/lib /var/tmp; chmod 1777 /var/tmp
printf '%s\\n' root:x:0:0::/:/bin/sh alice:x:{ALICE}:{ALICE}::/:/bin/sh \\
    mallory:x:{MALLORY}:{MALLORY}::/:/bin/sh >/etc/passwd
mount -o remount,hidepid=2 /proc; echo 2 >/proc/sys/kernel/kptr_restrict
mount -t cgroup2 none /sys/fs/cgroup; echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/small; echo 4M >/sys/fs/cgroup/small/memory.max
syslogd -O /var/syslog; echo 1408 >buffer_size_kb; echo local >trace_clock
"""
COMMANDS = f"""
umask 022
alice() {{ confined uid {ALICE} "$@"; }}
mallory() {{ confined uid {MALLORY} "$@"; }}
sudo() {{ SUDO_UID={ALICE} SUDO_GID={ALICE} "$@"; }}
fails() {{ status=0; "$@" || status=$?; echo "status $status"; }}
# Prints the pid of a process that outgrows its cgroup, once the kernel has killed it.
oom() {{
    sh -c 'echo $$; echo $$ >/sys/fs/cgroup/small/cgroup.procs; exec tail /dev/zero' >/tmp/victim &
    wait $! 2>/dev/null || [ $? = 137 ]; cat /tmp/victim
}}
has_files() {{ [ "$(ls {FOLDER} | grep -c 'pftrace$')" -ge $1 ]; }}
"""
CLEAN_UP = f"""
cd /; killall -q -CONT traceferry || true
pids="$(pidof traceferry) $(cat /tmp/*.pid 2>/dev/null)" || true
kill $pids 2>/dev/null || true
for pid in $pids; do gone $pid; done
umount {FOLDER} 2>/dev/null || true
rm -rf {FOLDER} /run/perfetto /var/tmp/* $(ls -d /tmp/* | grep -vE '/(script|output)$')
: >/var/syslog; : >/sys/kernel/tracing/trace
"""


class Device:
    def __init__(self, guest):
        self.guest = guest

    def run(self, script):
        return self.guest.run(HELPERS + COMMANDS + script)

    def write(self, path, text):
        (self.guest.share / "written").write_text(text)
        self.run(f"cat /share/written >{path}")

    def start(self, config=SHIPPED, options=""):
        """Starts `service -c` with its log in /tmp/log, and returns once its sessions record."""
        self.write("/tmp/config", config)
        self.pid = self.run(
            "rm -f /tmp/ready; mkfifo /tmp/ready\n"
            f"TRACED_NOTIFY_FD=4 traceferry service -c /tmp/config {options} "
            "4>/tmp/ready >/tmp/log 2>&1 & echo $!\n"
            '[ "$(cat /tmp/ready)" = 1 ] || { cat /tmp/log; false; }'
        )

    def stop(self):
        self.run(f"kill {self.pid}; gone {self.pid}")

    def status(self):
        return json.loads(self.run("traceferry status --json"))

    def session(self):
        return self.status()["sessions"][0]

    def access(self, path):
        mode, uid, gid = self.run(f"stat -c '%a %u %g' {path}").split()
        return int(mode, 8), int(uid), int(gid)

    def trace(self, path):
        return Trace(self.guest.fetch(path))

    def files(self):
        return [f"{FOLDER}/{name}" for name in self.run(f"ls {FOLDER}").split()]

    def snapshots(self):
        return [self.trace(path) for path in self.files()]

    def oom(self):
        return int(self.run("oom"))


def victims(trace):
    return [event.fields["pid"] for event in trace.named("mark_victim")]


def cause(trace):
    (trigger,) = trace.all("clone_snapshot_trigger")
    return trigger["trigger_name"]


def shipped_with(flight_recorder="", session=""):
    return SHIPPED.replace("flight_recorder {", f"{session} flight_recorder {{ {flight_recorder}")


@pytest.fixture(
    scope="package",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in GUESTS],
)
def booted(request, fetch, perfetto, tmp_path_factory):
    if platform.machine() != "x86_64" or not shutil.which("qemu-system-x86_64"):
        missing("the guests need an x86-64 host with qemu-system-x86_64")
    work = tmp_path_factory.mktemp("device")
    for program in OPTIMISED, build(work / "confined", sources=[SOURCES / "confined.c"]):
        qemu.add_program(work / "root", program)
    qemu.add_perfetto(work / "root", perfetto)
    with qemu.boot(fetch("kernel", request.param), work, GUESTS[request.param]) as guest:
        guest.run(SET_UP)
        yield Device(guest)
    shutil.rmtree(work)


@pytest.fixture
def device(booted):
    """Every test ends by stopping what it started, and checking that tracefs is as it was."""
    before = booted.run(STATE)
    yield booted
    booted.run(CLEAN_UP)
    assert booted.run(STATE) == before
