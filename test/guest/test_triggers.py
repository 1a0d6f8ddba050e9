"""Each trigger's fault, planted once among thousands of harmless events."""
import json
import signal

import pytest

from support import ROOT
from support.compiled import build, install
from support.loss import loss_of
from support.marks import long, sanitized
from support.stacks import samples
from support.standing import Daemon, session
from support.trace import timeline
from support.triggers import SLOW_NS, SWAP, all_ways, build_trouble, causes

HANDLE = 'slow_call { function: "handle" binary: "/tmp/trouble" ms: 1000 }'
CONTROL = 'slow_wakeup { thread: "control" ms: 700 }'
# A thread begins a slice, and exits. With an argument, the process then exits too.
HANDOVER = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
#include "traceferry.h"

static int marker_fd;

static void *begin(void *unused)
{
    TRACEFERRY_ASYNC_BEGIN("job", 1);
    dprintf(marker_fd, "S|%d|job|1", getpid());
    printf("%d\n", gettid());
    usleep(600000);
    return unused;
}

int main(int argc, char **argv)
{
    marker_fd = open("/sys/kernel/tracing/trace_marker", O_WRONLY);
    pthread_t thread;
    pthread_create(&thread, NULL, begin, argv);
    pthread_join(thread, NULL);
    if (argc > 1)
        return 0;
    sleep(3);
    TRACEFERRY_ASYNC_END("job", 1);
    dprintf(marker_fd, "F|%d|job|1", getpid());
}
"""
pytestmark = pytest.mark.usual_kernel("bookworm")
forky = pytest.mark.kernel("forky")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_trouble(tmp_path_factory.mktemp("trouble"))


@pytest.fixture
def daemon(alone, built):
    install(alone, built)
    return Daemon(alone, options=["--allow-probes"])


def start(daemon, way, trigger, rest=""):
    mode = f"flight_recorder {{ {way} {trigger} min_interval_seconds: 0 }}"
    daemon.start(session(mode=mode, rest=rest))
    assert daemon.session()["loss"]["outcomes"] == [], daemon.log


def only_snapshot(daemon):
    """Returns its trace and its cause."""
    daemon.wait_for_files(1)
    daemon.stop()
    (trace,) = daemon.all_traces()
    (cause,) = causes(trace)
    (path,) = daemon.files()
    assert json.loads(daemon.command("info", "--json", path).stdout)["loss"]["verdict"] == "whole"
    return trace, cause


def about(duration):
    """The trigger's instance and the session's each read the clock for their copy of an event."""
    return pytest.approx(duration, abs=50 * 10**6)


def plant(daemon, case):
    return int(daemon.system.run(f"/tmp/trouble {case} || true").split()[0])


@sanitized
@all_ways
def test_a_slow_call_under_recursion_and_after_thousands_of_threads(daemon, way):
    start(daemon, way, HANDLE)
    tid = plant(daemon, "call")
    trace, cause = only_snapshot(daemon)
    assert (cause["kind"], cause["subject"], cause["tid"]) == ("slow_call", "handle", tid)
    slices = [s for s in timeline(trace)[0] if s.thread["tid"] == tid]
    assert [s.depth for s in slices] == [0] + [1] * 10
    assert SLOW_NS <= slices[0].duration == about(cause["duration"])
    assert len(timeline(trace)[0]) == 2500 + 11


@all_ways
def test_a_call_that_never_returns(alone, daemon, way):
    start(daemon, way, HANDLE)
    pid = alone.run("/tmp/trouble hang >/dev/null & echo $!")
    trace, cause = only_snapshot(daemon)
    alone.run(f"kill {pid}; gone {pid}")
    assert cause["tid"] == int(pid) and cause["is_unfinished"] and cause["duration"] >= 10**9
    assert [(s.name, s.duration) for s in timeline(trace)[0]] == [("handle", None)]


@all_ways
@pytest.mark.parametrize(
    "case, what",
    [
        ("header", 'slice: "frame" binary: "/tmp/trouble"'),
        ("marker", 'slice: "frame"'),
        ("sleep", 'function: "hrtimer_nanosleep"'),
    ],
    ids=["header", "marker", "kernel"],
)
def test_a_slow_slice_or_kernel_function(daemon, way, case, what):
    start(daemon, way, f"slow_call {{ {what} ms: 1000 }}")
    tid = plant(daemon, case)
    trace, cause = only_snapshot(daemon)
    assert cause["tid"] == tid and cause["duration"] >= SLOW_NS
    if case == "marker":
        assert trace.markers.count(f"B|{tid}|frame") == trace.markers.count(f"E|{tid}") == 2511
    else:
        assert max(s.duration or 0 for s in timeline(trace)[0]) == about(cause["duration"])


@pytest.mark.parametrize("binary", ["", 'binary: "/tmp/handover"'], ids=["marker", "header"])
def test_a_slice_across_threads_outlives_its_thread_but_not_its_process(daemon, tmp_path, binary):
    source = tmp_path / "handover.c"
    source.write_text(HANDOVER)
    install(daemon.system, build(tmp_path / "handover", f"-I{ROOT}/include", sources=[source]))
    start(daemon, SWAP, f'slow_call {{ slice: "job" {binary} ms: 1000 }}')
    tid = int(daemon.system.run("/tmp/handover exit >/dev/null; sleep 2; /tmp/handover"))
    _, cause = only_snapshot(daemon)
    assert (cause["subject"], cause["tid"]) == ("job", tid) and cause["duration"] >= 10**9


@sanitized
@all_ways
def test_a_thread_that_waits_for_its_cpu(daemon, way):
    start(daemon, way, CONTROL)
    tid = plant(daemon, "wakeup")
    trace, cause = only_snapshot(daemon)
    assert (cause["kind"], cause["tid"], cause["comm"]) == ("slow_wakeup", tid, "control")
    began = cause["time"] - cause["duration"]
    woken = [e.time for e in trace.named("sched_waking") if e.fields["pid"] == tid]
    assert min(abs(time - began) for time in woken) < 50 * 10**6 and len(woken) > 1000
    ran = [e.time for e in trace.named("sched_switch") if e.fields["next_pid"] == tid]
    assert not [time for time in ran if began + 10**6 < time < cause["time"] - 10**6]


@sanitized
@all_ways
def test_a_crash_but_no_handled_signal_kill_or_exit(alone, daemon, way):
    start(daemon, way, "crash: true")
    alone.run("for s in KILL TERM; do sleep 9 & kill -$s $!; wait $! || true; done; ! /bin/false")
    tid = plant(daemon, "crash")
    trace, cause = only_snapshot(daemon)
    assert (cause["tid"], cause["signal"]) == (tid, signal.SIGSEGV) and cause["pid"] != tid
    assert cause["fault_address"] == 0x1234
    (stack,) = samples(trace)
    assert stack.has("crash_now", "write_to")
    assert [e.pid for e in trace.named("signal_deliver")] == [tid]
    (path,) = daemon.files()
    assert "SIGSEGV at address 0x1234" in daemon.command("info", path).stdout
    assert "fault_address=0x1234" in daemon.command("dump", "-e", "trigger", path).stdout


@all_ways
def test_a_probe_with_a_filter_on_its_argument(daemon, way):
    probe = 'probe { definition: "handle ms" binary: "/tmp/trouble" }'
    start(daemon, way, 'kernel_event: "handle if ms == 7"', probe)
    tid = plant(daemon, "argument")
    trace, cause = only_snapshot(daemon)
    assert cause["tid"] == tid and "ms=7" in cause["text"]
    assert [s.args["ms"] for s in timeline(trace)[0]][:1251] == [0] * 1250 + [7]


@all_ways
def test_pressure_that_lasts_fires_once(alone, daemon, way):
    start(daemon, way, "pressure { cpu_percent: 90 }")
    alone.run("load call 3000; sleep 2")
    assert daemon.files() == []
    spin = "timeout 7 sh -c 'while :; do :; done'"
    alone.run(f'for i in 1 2 3 4 5 6 7 8; do {spin} & all="$all $!"; done; wait $all || true')
    trace, cause = only_snapshot(daemon)
    assert (cause["kind"], cause["subject"], cause["percent"]) == ("pressure", "cpu", 90)
    assert any(e.fields["next_comm"] == "sh" for e in trace.named("sched_switch"))


@forky
def test_a_slow_call_places_no_probe_unless_allowed(alone, built):
    install(alone, built)
    daemon = Daemon(alone)
    daemon.start(session(mode=f"flight_recorder {{ {HANDLE} crash: true }}", rest=""))
    assert alone.run("cat uprobe_events") == ""
    (outcome,) = daemon.session()["loss"]["outcomes"]
    assert "--allow-probes" in outcome["text"]


def test_a_trigger_that_cannot_work_fails_alone(alone, daemon):
    missing = 'slow_call { function: "no_such_function" ms: 5 }'
    daemon.start(session(mode=f"flight_recorder {{ {missing} crash: true }}", rest=""))
    (outcome,) = daemon.session()["loss"]["outcomes"]
    assert "no_such_function" in outcome["name"]
    checked = daemon.command("check", "-c", daemon.config)
    assert checked.returncode == 1 and "no_such_function" in checked.stdout + checked.stderr
    plant(daemon, "crash")
    daemon.wait_for_files(1)


@sanitized
@pytest.mark.parametrize(
    "trigger, case, kind",
    [
        ("crash", "crash", "crash"),
        pytest.param(HANDLE, "call", "slow_call", marks=long),
        pytest.param(CONTROL, "wakeup", "slow_wakeup", marks=long),
        pytest.param("signal_generate if sig == 11", "crash", "kernel_event", marks=long),
    ],
    ids=["crash", "call", "wakeup", "event"],
)
def test_record_stops_on_a_trigger_and_keeps_the_time_before(alone, daemon, trigger, case, kind):
    script = f"echo old >trace_marker; sleep 4; echo new >trace_marker; /tmp/trouble {case}"
    keep = "2s" if case == "crash" else "1h"
    options = f"-o /tmp/out --stop-on '{trigger}' --keep {keep} -e ftrace/print"
    output = alone.run(f"traceferry record {options} -- sh -c '{script}; exec sleep 99'")
    trace = alone.trace("/tmp/out")
    assert "stopped by" in output and causes(trace)[0]["kind"] == kind
    assert trace.markers == (["new"] if keep == "2s" else ["old", "new"])
    alone.run("until_true killall sleep")


@forky
def test_record_writes_its_trace_also_if_no_trigger_fires(alone, tmp_path):
    trace = alone.record_once("--stop-on crash -e ftrace/print -- load mark 300")
    assert "no trigger has fired" in alone.output and len(trace.markers) == 300
    (tmp_path / "out").write_bytes(alone.read("/tmp/out"))
    assert loss_of(tmp_path / "out")["verdict"] == "whole"


@forky
def test_a_slow_call_costs_no_wakeup_while_the_function_is_not_called(alone, daemon):
    start(daemon, SWAP, f"{HANDLE} crash: true")
    ours = "$(pidof traceferry | sed 's|[0-9]\\+|/proc/&/task/*/status|g')"
    count = f"cat {ours} | grep ctxt_switches"
    alone.run("sleep 2")
    before = alone.run(count)
    alone.run("load call 20000; sleep 6")
    assert alone.run(count) == before
