"""kill -9 at random times, long runs, and overload."""
import random
import re
import signal

import pytest

from support.marks import long, sanitized
from support.messages import NOTHING_LOST, says
from support.peers import ftrace, source
from support.product import check_importable
from support.system import PRODUCER_READY, SERVICE_READY

pytestmark = pytest.mark.usual_kernel("bookworm")
# Changes tracefs in each way that we can: the top level, a filter, an instance, a trigger, and
# three kinds of probe.
BUSY = ftrace(
    "sched/sched_process_*",
    config='syscall_events: "sys_read" buffer_size_kb: 256 tracing_cpumask: "1" '
    'kprobe_events { probe: "vfs_write" type: KPROBE_TYPE_KPROBE }',
    options="own_instance: false",
) + ftrace(
    "kmem/rss_stat",
    config="throttle_rss_stat: true buffer_size_kb: 256",
    options="own_instance: true probe { binary: 'libc' definition: 'sync' }",
)
JOURNALS = "/run/traceferry"
OTHER_TOOLS_STATE = """cat kprobe_events; cd instances/other
cat tracing_on set_event buffer_size_kb; grep -c 'their own marker' trace"""


class Daemons:
    """Our service and our producer in a guest. Scripts know them as $service and $producer."""

    def __init__(self, machine):
        self.machine, self.processes, self.output = machine, {}, None

    def run(self, script):
        variables = "".join(f"{name}={process.pid}\n" for name, process in self.processes.items())
        return self.machine.run(variables + script)

    def start(self, name):
        """Starts "service" or "producer". An earlier one of that name must have been killed."""
        if name in self.processes:
            assert self.processes[name].wait() == -signal.SIGKILL
        options, ready = [], SERVICE_READY
        if name == "producer":
            options, ready = ["--allow-probes"], PRODUCER_READY
        self.processes[name] = self.machine.spawn(name, "traceferry", name, *options, ready=ready)

    def record(self, options, script):
        self.output = self.run(
            f"until_true sh -c 'traceferry status | grep -q traced_probes'\n"
            f"traceferry record --system -o /tmp/next {options} -- sh -c '{script}'"
        )
        return self.machine.trace("/tmp/next")

    def footprint(self):
        """Returns each daemon's private memory in KiB, and its number of open descriptors."""
        script = "awk '/RssAnon/ { print $2 }' status; ls fd | wc -l"
        outputs = (self.run(f"cd /proc/${name}; {script}") for name in self.processes)
        return [tuple(map(int, output.split())) for output in outputs]


@pytest.fixture
def daemons(alone):
    running = Daemons(alone)
    running.start("service")
    running.start("producer")
    return running


@pytest.fixture
def another_tool(alone):
    """Sets up an instance and a kprobe as another tool would, and returns their state."""
    alone.run(
        """mkdir instances/other; echo 'p:theirs/probe do_exit' >>kprobe_events; cd instances/other
        echo 1 >events/theirs/probe/enable; mark their own marker"""
    )
    yield alone.run(OTHER_TOOLS_STATE)
    alone.run("rmdir instances/other; echo -:theirs/probe >>kprobe_events")


def measure_session(daemons):
    """Returns how long a session takes to start, and then to stop, in seconds."""
    times = daemons.run(
        "now='cut -d. -f1,2 /proc/uptime'; $now\n"
        "traceferry record --system -c /share/busy.cfg -o /tmp/timed -- $now 2>/dev/null; $now"
    )
    before, started, stopped = (float(line.split()[0]) for line in times.splitlines())
    return started - before, stopped - started


@sanitized
def test_each_kind_of_change_is_undone_after_kill_9(alone, another_tool, daemons):
    (alone.guest.share / "busy.cfg").write_text(BUSY)
    before = alone.tracefs_state()
    daemons.run(
        """until_true sh -c 'traceferry status | grep -q traced_probes'
        traceferry record --system -c /share/busy.cfg -o /tmp/out &
        until_true sh -c 'grep -q 1 instances/traceferry*/events/traceferry*/enable'
        grep -q throttled instances/traceferry*/events/kmem/rss_stat/trigger
        kill -9 $producer $!
        gone $producer"""
    )
    assert alone.list(JOURNALS, "*.journal")
    daemons.run("traceferry producer --cleanup-after-crash")
    after = alone.tracefs_state()
    daemons.start("producer")
    assert after == before and alone.run(OTHER_TOOLS_STATE) == another_tool


@pytest.mark.parametrize(
    "rounds", [3, pytest.param(100, marks=[long, pytest.mark.kernel("bookworm")])]
)
def test_kill_9_at_random_times(alone, another_tool, daemons, rounds):
    (alone.guest.share / "busy.cfg").write_text(BUSY)
    before, chance = alone.tracefs_state(), random.Random(rounds)
    starting, stopping = measure_session(daemons)
    for number in range(rounds):
        victim = ("producer", "service", "consumer")[number % 3]
        daemons.run(
            f"""rm -f /tmp/killed*
            traceferry record --system -c /share/busy.cfg -t 300ms -o /tmp/killed 2>/dev/null &
            consumer=$!; sleep {chance.uniform(0, starting + 0.3 + stopping):.3f}
            kill -9 ${victim} || true; gone ${victim}; gone $consumer"""
        )
        if victim == "producer" and number % 2:
            daemons.run("traceferry producer --cleanup-after-crash")
            assert alone.tracefs_state() == before, number
        if victim != "consumer":
            daemons.start(victim)
        assert daemons.record("-e ftrace/print", "echo next >trace_marker").markers == ["next"]
        assert (
            alone.tracefs_state() == before and alone.run(OTHER_TOOLS_STATE) == another_tool
        ), number
        if alone.run("ls /tmp/killed 2>/dev/null || true"):
            check_importable(alone.trace("/tmp/killed"))
    assert alone.list(JOURNALS, "*.journal") == []


def assert_no_growth(before, after):
    print("KiB and descriptors of the service and the producer:", before, after)
    for (memory, descriptors), (later_memory, later_descriptors) in zip(before, after):
        assert later_descriptors == descriptors and later_memory <= memory + 128


@long
@pytest.mark.kernel("bookworm")
def test_a_thousand_sessions_in_a_row(alone, daemons):
    config = ftrace("sched_switch", "ftrace/print", config="buffer_size_kb: 64")
    (alone.guest.share / "brief.cfg").write_text(config + source("linux.process_stats"))
    script = """cp /share/brief.cfg /tmp; for i in $(seq 20); do
        traceferry record --system -c /tmp/brief.cfg -o /tmp/out -t 1ms 2>/dev/null; done"""
    footprints = [(daemons.run(script), daemons.footprint())[1] for _ in range(50)]
    assert_no_growth(footprints[2], footprints[-1])


@long
@pytest.mark.kernel("forky")
def test_ten_minutes_at_full_load_with_a_stalled_consumer(daemons):
    consumer, load = daemons.run(
        """traceferry record --system -e 'raw_syscalls/*' -o /dev/null >/tmp/stalled 2>&1 & echo $!
        until_true grep -q recording /tmp/stalled; kill -STOP $!
        dd if=/dev/zero of=/dev/null bs=1 >/dev/null 2>&1 & echo $!
        until_true sh -c 'traceferry status --json | grep -q "overwritten_bytes.: *[1-9]"'"""
    ).split()
    footprints = [(daemons.run("sleep 60"), daemons.footprint())[1] for _ in range(11)]
    summary = daemons.run(
        f"kill {load}; kill -CONT {consumer}; kill {consumer}; gone {consumer}; cat /tmp/stalled"
    )
    assert_no_growth(footprints[0], footprints[-1])
    assert "lost" in summary and not says(summary, NOTHING_LOST)


def test_under_overload_each_event_is_delivered_or_reported_lost(alone, daemons):
    """The kernel's buffer overruns while the producer is stopped, and shared memory fills while
    the service is."""
    (alone.guest.share / "small.cfg").write_text(
        "producers { producer_name: 'perfetto.traced_probes' shm_size_kb: 128 page_size_kb: 32 }"
        + ftrace("ftrace/print", config="buffer_size_kb: 256").replace(
            "ftrace_config", "buffer_exhausted_policy: BUFFER_EXHAUSTED_DROP ftrace_config"
        )
    )
    write = (
        'awk "BEGIN { for (; i < 10000; i++) { printf \\"%60d\\", i; fflush() } }" >trace_marker'
    )
    script = "; ".join(
        f"kill -STOP {process.pid}; {write}; sleep 0.3; kill -CONT {process.pid}; sleep 0.3"
        for process in daemons.processes.values()
    )
    trace = daemons.record("-c /share/small.cfg", script)
    cpus = trace.stats(2)["cpu_stats"]
    lost = [sum(cpu.get(key, 0) for cpu in cpus) for key in ("overrun", "dropped_by_producer")]
    assert all(lost) and len(trace.markers) + sum(lost) == 20000
    told = re.findall(r"lost ([\d,]+) events", daemons.output)
    assert sorted(int(text.replace(",", "")) for text in told) == sorted([*lost, sum(lost)])
