"""Sessions, CPUs and services coming and going on a real kernel."""
import signal

import pytest

from support.marks import sanitized
from support.messages import complaints, says
from support.peers import ftrace

pytestmark = pytest.mark.usual_kernel("bookworm")
PRINT = "ftrace/print"
EVERYTHING = ftrace(
    PRINT,
    "sched/*",
    "kmem/rss_stat",
    "synthetic/suspend_resume_minimal",
    config='syscall_events: "sys_read" throttle_rss_stat: true buffer_size_kb: 512 '
    'use_monotonic_raw_clock: true drain_buffer_percent: 30 tracing_cpumask: "1" '
    'tids_to_trace: 1 tracefs_options { name: "event-fork" state: STATE_ENABLED } '
    'kprobe_events { probe: "vfs_read" type: KPROBE_TYPE_BOTH } enable_function_graph: true '
    'function_filters: "vfs_open" function_graph_roots: "vfs_open" function_graph_max_depth: 2',
)


def numbered(prefix, count):
    return [f"{prefix}{i}" for i in range(count)]


def test_numbered_markers_all_arrive_in_order(machine):
    trace = machine.record(
        ftrace(PRINT, "sched_switch", "sched_waking"), "count 0 a 20000 & count 1 b 20000; wait"
    )
    for cpu, prefix in enumerate("ab"):
        assert [
            event.fields["buf"].strip()
            for event in trace.events
            if event.name == "print" and event.cpu == cpu
        ] == numbered(prefix, 20000)
    assert not any(bundle.get("lost_events") for bundle in trace.bundles)
    assert len(trace.events) == sum(
        end["read_events"] - start["read_events"]
        for start, end in zip(trace.stats(1)["cpu_stats"], trace.stats(2)["cpu_stats"])
    )
    assert "awk" in {event.fields["next_comm"] for event in trace.named("sched_switch")}
    assert complaints(machine.producer_log) == []


@sanitized
def test_overlapping_sessions_each_get_their_own_events(machine):
    first = machine.start(ftrace(PRINT, "sched/sched_process_exec"))
    machine.run("count 0 early 500")
    second = machine.start(ftrace(PRINT, "task/task_rename"))
    machine.run("count 0 both 500")
    one = first.stop()
    assert machine.run("cat set_event") == "task:task_rename"
    machine.run("count 0 late 500")
    two = second.stop()
    assert (one.names, two.names) == ({"print", "sched_process_exec"}, {"print", "task_rename"})
    assert one.markers == numbered("early", 500) + numbered("both", 500)
    assert two.markers == numbered("both", 500) + numbered("late", 500)


@sanitized
def test_a_cpu_goes_offline_and_returns(machine):
    trace = machine.record(
        ftrace(PRINT),
        """
        count 1 before 300; echo 0 >/sys/devices/system/cpu/cpu1/online
        count 0 without 300; sleep 1.2
        echo 1 >/sys/devices/system/cpu/cpu1/online; count 1 after 300""",
    )
    assert trace.markers == numbered("before", 300) + numbered("without", 300) + numbered(
        "after", 300
    )
    assert [event.cpu for event in trace.named("print")] == [1] * 300 + [0] * 300 + [1] * 300
    assert complaints(machine.producer_log) == []


def test_a_cpu_that_starts_offline_brings_no_old_events(machine):
    machine.run("count 1 stale 50; echo 0 >/sys/devices/system/cpu/cpu1/online")
    trace = machine.record(
        ftrace(PRINT), "echo 1 >/sys/devices/system/cpu/cpu1/online; count 1 new 50"
    )
    assert trace.markers == numbered("new", 50)


@sanitized
def test_the_service_is_killed_and_restarted(machine):
    before = machine.tracefs_state()
    session = machine.start(EVERYTHING)
    machine.service.kill()
    machine.service.wait()
    machine.run(f"logged 'lost the connection'; gone {session.pid}")
    assert machine.tracefs_state() == before
    machine.start_service()
    machine.run("logged 'connected to' 2")
    assert machine.record(ftrace(PRINT), "count 0 n 100").markers == numbered("n", 100)


@sanitized
def test_sigterm_in_a_session_puts_everything_back(machine):
    before = machine.tracefs_state()
    session = machine.start(EVERYTHING)
    changed = machine.tracefs_state() - before
    assert len(changed) > 20
    machine.stop_producer()
    assert machine.tracefs_state() == before
    assert session.stop().stat(1, "failed_ftrace_events") is None


@sanitized
def test_an_overrun_is_reported_with_its_size(machine):
    trace = machine.record(
        ftrace(PRINT, config="buffer_size_kb: 16"),
        f"kill -STOP {machine.producer.pid}; count 0 n 5000; kill -CONT {machine.producer.pid}",
    )
    kept = len(trace.markers)
    assert 0 < kept < 5000 and trace.markers == numbered("n", 5000)[-kept:]
    assert trace.bundles[0]["lost_events"]
    assert trace.bundles[0].get("lost_event_count") in (None, 5000 - kept)
    assert trace.stats(2)["cpu_stats"][0]["overrun"] == 5000 - kept
    assert "events in the kernel, whose buffer overflowed" in machine.producer_log


def test_a_loss_that_no_page_marks_is_reported(machine):
    trace = machine.record(
        ftrace(
            PRINT,
            config="buffer_size_kb: 16 drain_period_ms: 60000 "
            'tracefs_options { name: "overwrite" state: STATE_DISABLED }',
        ),
        "for i in $(seq 1000); do mark $i 2>/dev/null || true; done",
    )
    dropped = sum(cpu["dropped_events"] for cpu in trace.stats(2)["cpu_stats"])
    assert dropped > 0 and f"lost {dropped:,} events in the kernel" in machine.producer_log


def test_what_others_had_set_is_put_back(machine):
    machine.run(
        """
        echo 0 >tracing_on; echo mono >trace_clock; echo 1 >events/irq/softirq_entry/enable
        echo 'id == 3' >events/raw_syscalls/sys_enter/filter; echo vfs_write >set_ftrace_filter
        echo 64 >per_cpu/cpu1/buffer_size_kb; echo 1 >set_event_pid
        echo 'hist:keys=common_pid' >events/kmem/rss_stat/trigger"""
    )
    before = machine.tracefs_state()
    assert "irq:softirq_entry" in machine.run("cat set_event").split()
    assert "softirq_entry" not in machine.record(EVERYTHING, "cat set_event").names
    assert "irq:softirq_entry" not in machine.output.split()
    assert machine.tracefs_state() == before
    machine.run(
        """
        echo '!hist:keys=common_pid' >>events/kmem/rss_stat/trigger; echo >set_event
        echo 0 >events/raw_syscalls/sys_enter/filter; echo >set_ftrace_filter; echo >set_event_pid
        echo 1408 >buffer_size_kb; echo local >trace_clock; echo 1 >tracing_on"""
    )


def test_another_programs_tracer_is_left_alone(machine):
    machine.run("echo vfs_open >set_ftrace_filter; echo function >current_tracer")
    trace = machine.record(ftrace(PRINT), "cat current_tracer")
    assert machine.output == "function"
    assert "another program runs the function tracer" in trace.stats(1)["failed_ftrace_events"][0]
    machine.run("echo nop >current_tracer; echo >set_ftrace_filter")


def test_after_a_crash_the_reset_stops_tracing_and_the_next_session_works(machine):
    session = machine.start(ftrace("sched/*", config='syscall_events: "sys_read"'))
    machine.stop_producer(signal.SIGKILL)
    session.stop()
    assert (
        machine.run(
            "traceferry producer --reset-ftrace --cleanup-after-crash 2>/dev/null; "
            "cat tracing_on set_event events/raw_syscalls/sys_enter/filter"
        )
        == "0\nnone"
    )
    machine.run("echo 1 >events/sched/enable")
    machine.start_producer("traceferry producer --reset-ftrace")
    assert machine.run("cat set_event") == ""
    assert machine.record(ftrace(PRINT), "mark x").markers == ["x"]
    machine.run(
        "echo 1408 >buffer_size_kb; echo local >trace_clock; echo 50 >buffer_percent; "
        "echo 1 >tracing_on"
    )


def test_every_event_of_the_kernel_can_be_recorded_at_once(machine):
    trace = machine.record(ftrace("*/*", config="buffer_size_kb: 16384"), "mark x")
    assert len(trace.names) > 30 and trace.markers == ["x"]
    assert not any("error" in bundle for bundle in trace.bundles)
    for text in ("bad page", "bad format", "was left out"):
        assert not says(machine.producer_log, text)
