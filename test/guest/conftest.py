"""Live recording in a guest, in which upstream's traced is running."""
import itertools
import pathlib
import platform
import shutil

import pytest

from support import guest as qemu
from support.compiled import SOURCES, build
from support.peers import with_buffer
from support.product import OPTIMISED, check_importable, missing
from support.trace import Trace

# The first has no BMI2, so the two kernels also cover both encoders.
GUESTS = {"bookworm": "qemu64", "forky": "max"}
STATE = """
grep -Hs '' /proc/sys/kernel/kptr_restrict kprobe_events uprobe_events synthetic_events \\
    tracing_on current_tracer trace_clock buffer_size_kb per_cpu/cpu[01]/buffer_size_kb \\
    buffer_percent set_event set_event_pid tracing_cpumask trace_options set_ftrace_filter \\
    set_graph_function max_graph_depth events/raw_syscalls/*/filter events/kmem/rss_stat/trigger \\
    events/power/suspend_resume/trigger events/sched/*/filter
ls instances
"""
HELPERS = """
mark() { echo "$*" >trace_marker; }
count() { # CPU PREFIX N [FILE]
    taskset $((1 << $1)) awk -v prefix="$2" -v n="$3" -v file="${4:-trace_marker}" \\
        'BEGIN { for (i = 0; i < n; i++) { print prefix i >file; fflush(file) } }'
}
gone() { while grep -qs '^State:.[^Z]' /proc/$1/status; do usleep 20000; done; }
until_true() {
    end=$(($(date +%s) + 60))
    while [ $(date +%s) -lt $end ]; do "$@" && return; usleep 50000; done
    echo "never: $*"; false
}
logged() { until [ "$(grep -c "$1" /tmp/producer.log)" -ge "${2:-1}" ]; do usleep 20000; done; }
"""


class Session:
    def __init__(self, machine, name, pid):
        self.machine, self.name, self.pid = machine, name, pid

    def stop(self, ours=True):
        self.machine.run(f"kill {self.pid}; gone {self.pid}")
        trace = Trace(self.machine.guest.fetch(f"/tmp/{self.name}.pftrace"))
        if ours:
            check_importable(trace)
        return trace


class Machine:
    def __init__(self, guest):
        self.guest, self.numbers = guest, itertools.count()
        self.producer = self.service = None

    def run(self, script):
        return self.guest.run(HELPERS + script)

    def start_service(self):
        self.service = self.run("traced >/tmp/service.log 2>&1 & echo $!")

    def start_producer(self, command="traceferry producer"):
        self.producer = self.run(
            "rm -f /tmp/ready; mkfifo /tmp/ready\n"
            f"TRACED_PROBES_NOTIFY_FD=4 {command} 4>/tmp/ready >/tmp/producer.log 2>&1 & echo $!\n"
            '[ "$(cat /tmp/ready)" = 1 ]'
        )

    def stop_producer(self, signal="TERM"):
        if self.producer:
            self.run(f"kill -{signal} {self.producer}; gone {self.producer}")
        self.producer = None

    def start(self, config):
        name = f"session{next(self.numbers)}"
        # Under emulation, putting tracefs back can take longer than a service waits by default.
        config += " data_source_stop_timeout_ms: 150000"
        (self.guest.share / f"{name}.cfg").write_text(with_buffer(config, 16384))
        return Session(
            self,
            name,
            self.run(
                f"perfetto --txt -c /share/{name}.cfg -o /tmp/{name}.pftrace "
                "--background-wait 2>/tmp/errors || { cat /tmp/errors; exit 1; }"
            ),
        )

    def record(self, config, script="", ours=True):
        session = self.start(config)
        self.output = self.run(script)
        return session.stop(ours)

    def state(self):
        return set(self.run(STATE).splitlines())

    @property
    def log(self):
        return self.run("cat /tmp/producer.log")


@pytest.fixture(
    scope="package",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in GUESTS],
)
def booted(request, fetch, perfetto, tmp_path_factory):
    if platform.machine() != "x86_64" or not shutil.which("qemu-system-x86_64"):
        missing("the guests need an x86-64 host with qemu-system-x86_64")
    work = tmp_path_factory.mktemp("guest")
    qemu.add_program(work / "root", OPTIMISED)
    qemu.add_program(work / "root", next(pathlib.Path("/usr/lib").glob("*/libdw.so.1")), True)
    qemu.add_perfetto(work / "root", perfetto)
    with qemu.boot(fetch("kernel", request.param), work, GUESTS[request.param]) as guest:
        machine = Machine(guest)
        # A buffer that has never been used cannot be put back into that state.
        machine.run("echo 1408 >buffer_size_kb; echo local >trace_clock")
        machine.start_service()
        yield machine
    shutil.rmtree(work)


@pytest.fixture
def machine(booted):
    """A running producer. Every test ends by checking that tracefs is as it was."""
    before = booted.state()
    booted.start_producer()
    yield booted
    after_sessions = booted.state()
    booted.stop_producer()
    assert after_sessions == before


@pytest.fixture
def alone(booted):
    """No producer is running. The test ends by checking that tracefs is as it was."""
    before = booted.state()
    yield booted
    assert booted.state() == before


@pytest.fixture(scope="package")
def confined(booted):
    """Puts test/programs/confined.c into the guest."""
    build(booted.guest.share / "confined", sources=[SOURCES / "confined.c"])
    booted.run("cp /share/confined /bin")
