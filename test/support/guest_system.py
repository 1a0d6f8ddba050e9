"""The guest form of system.System, and the shell functions that its scripts may use."""
import itertools
import pathlib
import shlex
import signal
import subprocess

from support import sanitizers
from support.peers import TIMEOUT_S
from support.system import System

HARNESS = "/harness"  # the driver's own files, apart from the test's
REPORTS = f"{HARNESS}/reports"
SANITIZED_FOLDER = "/sanitized"
# mark TEXT                    writes one marker
# count CPU PREFIX N [FILE]    writes N numbered markers on that CPU
# gone PID                     waits until a process has ended
# until_true COMMAND...        repeats a command until it succeeds, and fails after a minute
# logged PATTERN [N]           waits until N lines of the producer's log match
# fails COMMAND...             runs a command that may fail, and prints "status N"
FUNCTIONS = """
mark() { echo "$*" >trace_marker; }
count() {
    taskset $((1 << $1)) awk -v prefix="$2" -v n="$3" -v file="${4:-trace_marker}" \\
        'BEGIN { for (i = 0; i < n; i++) { print prefix i >file; fflush(file) } }'
}
gone() { while grep -qs '^State:.[^Z]' /proc/$1/status; do usleep 20000; done; }
until_true() {
    end=$(($(date +%s) + 60))
    while [ $(date +%s) -lt $end ]; do "$@" && return; usleep 50000; done
    echo "never: $*"; false
}
has_logged() { [ "$(grep -c "$1" /tmp/producer.log)" -ge "${2:-1}" ]; }
logged() { until_true has_logged "$@"; }
fails() { status=0; "$@" || status=$?; echo "status $status"; }
"""
TRACEFS_STATE = """
grep -Hs '' /proc/sys/kernel/kptr_restrict kprobe_events uprobe_events synthetic_events \\
    tracing_on current_tracer trace_clock buffer_size_kb per_cpu/cpu[01]/buffer_size_kb \\
    buffer_percent set_event set_event_pid tracing_cpumask trace_options set_ftrace_filter \\
    set_graph_function max_graph_depth events/raw_syscalls/*/filter events/kmem/rss_stat/trigger \\
    events/power/suspend_resume/trigger events/sched/*/filter
ls instances
"""


def _quoted(argv):
    return shlex.join(map(str, argv))


class GuestProcess:
    """A shell in the guest waits for the process, and writes its status to a file."""

    def __init__(self, system, pid, log, status_file):
        self.system, self.pid, self.returncode = system, pid, None
        self._log, self._status_file = log, status_file

    def send_signal(self, number):
        name = signal.Signals(number).name.removeprefix("SIG")
        self.system.run(f"[ -e {self._status_file} ] || kill -{name} {self.pid} || true")

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def wait(self, timeout=TIMEOUT_S):
        loop = f"until [ -s {self._status_file} ]; do usleep 20000; done"
        status = int(self.system.run(f"timeout {timeout} sh -c '{loop}'; cat {self._status_file}"))
        self.returncode = 128 - status if status > 128 else status
        return self.returncode

    def read_log(self):
        return self.system.run(f"cat {self._log}")


class GuestSystem(System):
    """A booted guest, for the length of one test. Scripts start in the tracefs folder."""

    def __init__(self, guest, is_sanitized=False, functions=""):
        super().__init__(pathlib.PurePosixPath("/tmp"))
        self.guest, self._numbers = guest, itertools.count()
        self._preamble = FUNCTIONS + functions
        if is_sanitized:
            variables = sanitizers.environment(REPORTS)
            variables["ASAN_OPTIONS"] += ":quarantine_size_mb=16"  # a guest has little memory
            settings = _quoted(f"{name}={value}" for name, value in variables.items())
            self._preamble += f"export PATH={SANITIZED_FOLDER}:$PATH {settings}\n"

    def run(self, script):
        return self.guest.run(self._preamble + script)

    def execute(self, *argv):
        status = self.run(
            f"""({_quoted(argv)}) >{HARNESS}/stdout 2>{HARNESS}/stderr && echo 0 || echo $?
            cp {HARNESS}/stdout {HARNESS}/stderr /share"""
        )
        stdout, stderr = (
            (self.guest.share / name).read_text(errors="replace") for name in ("stdout", "stderr")
        )
        return subprocess.CompletedProcess(argv, int(status), stdout, stderr)

    def read(self, path):
        return self.guest.fetch(str(path))

    def write(self, path, text):
        (self.guest.share / "written").write_text(text)
        self.run(f"cat /share/written >{path}")

    def sanitizer_reports(self):
        return self.run(f"find {REPORTS} -type f -exec cat {{}} +")

    def tracefs_state(self):
        """Returns the settings of tracefs, as a set of lines."""
        return set(self.run(TRACEFS_STATE).splitlines())

    def access(self, path):
        """Returns a file's mode, owner and group."""
        mode, uid, gid = self.run(f"stat -c '%a %u %g' {path}").split()
        return int(mode, 8), int(uid), int(gid)

    def _names(self, folder):
        # Unlike ls, a glob does not fail if a file is renamed meanwhile.
        names = self.run(f"cd {folder}; printf '%s\\n' .* *").splitlines()
        return [name for name in names if name not in (".", "..", ".*", "*")]

    def _spawn(self, name, argv, ready):
        files, log = f"{HARNESS}/process{next(self._numbers)}", self.work / f"{name}.log"
        become = f'echo $$ >{files}.pid; exec "$@" 4>{files}.ready >{log} 2>&1'
        pid = self.run(
            f"""mkfifo {files}.ready
            (set +e; {ready}=4 sh -c '{become}' - {_quoted(argv)}; echo $? >{files}.status) \\
                >/dev/null 2>&1 &
            [ "$(head -c 1 {files}.ready)" = 1 ] || {{ cat {log}; false; }}
            cat {files}.pid"""
        )
        return GuestProcess(self, int(pid), log, f"{files}.status")
