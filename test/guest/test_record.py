"""traceferry record on real kernels."""
import pytest

from support.marks import sanitized
from support.messages import NOTHING_LOST, complaints
from support.peers import ftrace

pytestmark = pytest.mark.usual_kernel("bookworm")


@sanitized
def test_the_default_is_a_useful_system_trace(alone):
    trace = alone.record_once("-- sh -c 'for i in 1 2 3; do sleep 0.2; done'")
    assert {"sched_switch", "sched_waking", "cpu_idle", "task_rename"} <= trace.names
    processes = [entry for tree in trace.all("process_tree") for entry in tree.get("processes", [])]
    assert 1 in {entry["pid"] for entry in processes}
    assert f"recorded {len(trace.events):,} kernel events" in alone.output
    assert NOTHING_LOST in alone.output and complaints(alone.output) == []


def test_it_leaves_the_top_level_and_another_recording_alone(alone):
    state = "cat tracing_on current_tracer set_event buffer_size_kb"
    alone.run(
        "echo 1 >events/signal/enable\n"
        "echo do_exit >set_ftrace_filter; echo function >current_tracer"
    )
    try:
        before = alone.run(state)
        inner = f"traceferry record -e signal_generate -o /tmp/inner -- sh -c '{state} >/tmp/seen'"
        trace = alone.record_once(f"-e 'sched:sched_process_e*' -- {inner}")
    finally:
        alone.run("echo nop >current_tracer; echo >set_ftrace_filter; echo 0 >events/signal/enable")
    assert alone.run("cat /tmp/seen") == before
    assert trace.names == {"sched_process_exec", "sched_process_exit"}
    assert alone.trace("/tmp/inner").names == {"signal_generate"}


def test_markers_need_the_top_level(alone):
    trace = alone.record_once("-e ftrace/print -- sh -c 'echo hello >trace_marker'")
    assert trace.markers == ["hello"]


@pytest.mark.parametrize("level", ["", "-e ftrace/print"])
def test_a_filter_is_applied_in_the_kernel(alone, level):
    wanted = (
        "-e 'sched_process_exec if filename ~ \"*true\"' "
        "-e 'sched_process_exec if filename == \"/bin/sync\"'"
    )
    trace = alone.record_once(f"{level} {wanted} -- sh -c '/bin/true; /bin/ls /; /bin/sync'")
    events = sorted(trace.events, key=lambda event: event.time)
    assert [event.fields["filename"] for event in events] == ["/bin/true", "/bin/sync"]
    stats = trace.stats(2)["cpu_stats"]
    assert sum(cpu["read_events"] for cpu in stats) == 2


def test_a_refused_filter_stops_it_with_the_reason(alone):
    output = alone.run(
        "traceferry record -o /tmp/none -e 'sched_switch if nosuch == 1' "
        "-- touch /tmp/ran || echo $?\n"
        "[ ! -e /tmp/none ] && [ ! -e /tmp/ran ]"
    )
    assert 'has no field "nosuch"' in output and output.endswith("\n1")


@sanitized
def test_only_the_command_and_its_children(alone):
    noise = alone.run("(while :; do /bin/sync; done) >/dev/null & echo $!")
    try:
        trace = alone.record_once(
            "--only-command -e sched_process_exec -- sh -c '/bin/sleep 0.5; (/bin/true; :)'"
        )
    finally:
        alone.run(f"kill {noise}; gone {noise}")
    assert [event.fields["filename"] for event in trace.named("sched_process_exec")] == [
        "/bin/sh",
        "/bin/sleep",
        "/bin/true",
    ]


def test_what_the_kernel_loses_is_counted(alone):
    load = """kill -STOP $(pidof tf-producer)
        for i in $(seq 5000); do echo $i >&3; done 3>trace_marker
        kill -CONT $(pidof tf-producer)"""
    trace = alone.record_once(f"-b 16 -e ftrace/print -- sh -c '{load}'")
    missing = 5000 - len(trace.markers)
    assert missing and f"lost {missing:,} events in the kernel" in alone.output


def test_kill_9_leaves_no_instance(alone):
    alone.run(
        """traceferry record -o /tmp/killed 2>/tmp/record.log & pid=$!
        until_true grep -q recording /tmp/record.log
        [ -n "$(ls instances)" ]
        kill -9 $pid
        until_true sh -c '! pidof tf-producer'; rm /tmp/killed*"""
    )
    assert alone.run("ls instances") == ""


@sanitized
def test_a_full_disk_keeps_what_was_written(alone):
    output = alone.run(
        """mount -t tmpfs -o size=200k tmpfs /mnt
        traceferry record -o /mnt/out -e 'raw_syscalls/*' -t 60s || echo "status $?"
        cp /mnt/out /tmp/out; umount /mnt"""
    )
    assert "No space left on device" in output and "status 1" in output
    assert len(alone.trace("/tmp/out").events) > 100


def test_without_permission_or_tracefs_it_says_what_to_run(alone):
    output = alone.run(
        """mkdir -p /etc; echo 'user:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
        su user -c 'traceferry record -t 1s -o /dev/null' || true
        cd /; unshare -m sh -c 'umount /sys/kernel/tracing
            traceferry record -t 1s -o /dev/null' || true"""
    )
    assert "as with sudo" in output and "mount -t tracefs nodev /sys/kernel/tracing" in output


def test_through_upstreams_service(machine):
    trace = machine.record_once("--system -t 1s")
    assert trace.named("sched_switch") and NOTHING_LOST in machine.output


def test_a_kernel_event_stops_a_session_of_upstreams(machine):
    options = "own_instance: true trigger { name: 'boom' event: 'signal_generate if sig == 12' }"
    session = machine.start(
        ftrace("sched_process_exec", options=options)
        + """trigger_config { trigger_mode: STOP_TRACING trigger_timeout_ms: 100000
        triggers { name: "boom" } }"""
    )
    machine.run(f"/bin/true; sh -c 'kill -USR2 $$' || true; gone {session.pid}")
    trace = machine.trace(session.path)
    assert [event.fields["sig"] for event in trace.named("signal_generate")] == [12]
    assert "/bin/true" in [event.fields["filename"] for event in trace.named("sched_process_exec")]
