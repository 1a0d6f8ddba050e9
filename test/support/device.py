"""A guest that is set up like a device: several users, a syslog, and the default folders."""
from support import ROOT
from support.standing import DEFAULT_FOLDER

SHIPPED = (ROOT / "packaging/configs/traceferry.cfg").read_text()
ALICE, MALLORY = 1000, 1001  # an ordinary user, and one whom nobody trusts
SET_UP = f"""
mkdir -p /etc /run /var/lib /var/tmp; chmod 1777 /var/tmp
printf '%s\\n' root:x:0:0::/:/bin/sh alice:x:{ALICE}:{ALICE}::/:/bin/sh \\
    mallory:x:{MALLORY}:{MALLORY}::/:/bin/sh >/etc/passwd
mount -o remount,hidepid=2 /proc; echo 2 >/proc/sys/kernel/kptr_restrict
mount -t cgroup2 none /sys/fs/cgroup; echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/small; echo 4M >/sys/fs/cgroup/small/memory.max
syslogd -O /var/syslog; until [ -S /dev/log ]; do usleep 20000; done
"""
FUNCTIONS = f"""
umask 022
alice() {{ confined uid {ALICE} "$@"; }}
mallory() {{ confined uid {MALLORY} "$@"; }}
sudo() {{ SUDO_UID={ALICE} SUDO_GID={ALICE} "$@"; }}
# Prints the pid of a process that outgrows its cgroup, once the kernel has killed it.
oom() {{
    sh -c 'echo $$; echo $$ >/sys/fs/cgroup/small/cgroup.procs; exec tail /dev/zero' >/tmp/victim &
    wait $! 2>/dev/null || [ $? = 137 ]; cat /tmp/victim
}}
"""
# Tests of a device start daemons as a user does, with --background, and leave them running.
CLEAN_UP = f"""
cd /; killall -q -CONT traceferry || true
pids="$(pidof traceferry) $(cat /tmp/*.pid 2>/dev/null)" || true
kill $pids 2>/dev/null || true
for pid in $pids; do gone $pid; done
umount {DEFAULT_FOLDER} 2>/dev/null || true
rm -rf {DEFAULT_FOLDER} /run/perfetto /var/tmp/*; : >/var/syslog
"""


def shipped_with(flight_recorder="", session=""):
    """The config that the package installs, with further settings in those two blocks."""
    assert "flight_recorder {" in SHIPPED
    return SHIPPED.replace("flight_recorder {", f"{session} flight_recorder {{ {flight_recorder}")


def oom_kill(device):
    """Makes the kernel kill a process for want of memory, and returns its pid."""
    return int(device.run("oom"))


def victims(trace):
    return [event.fields["pid"] for event in trace.named("mark_victim")]
