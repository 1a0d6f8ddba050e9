"""Two recorders and other programs on one tracefs. The judge is what `load` has made."""
import pytest

from support.loss import gap_causes, lost_events, outcomes
from support.machine import Background
from support.marks import long, sanitized
from support.messages import NOTHING_LOST, says
from support.peers import ftrace
from support.standing import PRINT, flight, session
from support.trace import Trace

pytestmark = pytest.mark.usual_kernel("forky")
CALLS = "-e sys_enter_getpgid"
MARKERS = "-e ftrace/print"
CALL_EVENT = 'event: "syscalls/sys_enter_getpgid"'
bookworm, forky = pytest.mark.kernel("bookworm"), pytest.mark.kernel("forky")
# Runs in the instance of the only recording.
INSIDE = "cd /sys/kernel/tracing/instances/traceferry*; "


@forky
@sanitized
def test_two_recorders_both_get_all_markers(alone, files):
    first = Background(alone, "first", f"{MARKERS} {CALLS}")
    second = Background(alone, "second", MARKERS)
    alone.run("load mark 5000; load call 1000")
    assert NOTHING_LOST in second.stop()
    alone.run("load mark 100; load call 1000")
    assert NOTHING_LOST in first.stop()
    assert (files(first.path).events, files(second.path).events) == (7100, 5000)


@forky
def test_a_recorder_and_a_standing_session_both_get_all_markers(alone, daemon, files):
    daemon.start(session())
    alone.record_once(f"{MARKERS} -- load mark 3000")
    daemon.stop()
    for found in files("/tmp/out"), files(*daemon.files()):
        assert (found.events, found.verdict) == (3000, "whole")


@bookworm
def test_before_linux_6_16_the_later_one_is_refused_with_the_holders_name(alone, daemon, files):
    first = Background(alone, "first", f"{MARKERS} {CALLS}")
    refusal = alone.run(f"fails traceferry record -o /tmp/second {MARKERS} -- true")
    assert refusal.endswith("status 1") and f"-o /tmp/first {MARKERS} {CALLS}" in refusal
    assert f"pid {first.pid}" in refusal
    daemon.start(session())
    assert daemon.session()["state"] == "failed" and f"pid {first.pid}" in daemon.session()["error"]

    alone.record_once(f"{CALLS} -- sh -c 'load mark 2000; load call 1000'")
    assert NOTHING_LOST in first.stop()
    assert (files(first.path).events, files("/tmp/out").events) == (3000, 1000)
    daemon.wait_for("state", "started")


@bookworm
def test_a_session_that_reads_markers_at_the_top_level_disturbs_none_there(machine):
    at_top = machine.start(ftrace(config='syscall_events: "sys_getpgid"'))
    beside = machine.record(ftrace("ftrace/print", options="own_instance: true"), "load mark 10")
    machine.run("load call 100")
    trace = at_top.stop()
    assert (len(beside.markers), len(trace.named("sys_enter"))) == (10, 100)
    assert not says(machine.producer_log, "has disturbed the recording")
    assert not any(bundle.get("lost_events") for bundle in trace.bundles)


@pytest.mark.parametrize(
    "command, cause",
    [
        ("echo 0 >tracing_on", "pause"),
        pytest.param("echo 0 >tracing_on; echo 1 >tracing_on", "pause", marks=long),
        (": >trace", "clear"),
        pytest.param(": >per_cpu/cpu1/trace", "clear", marks=long),
        pytest.param("echo global >trace_clock", "clear", marks=long),
        ("echo 8 >buffer_size_kb", "resize"),
        ("echo 0 >events/enable", "setting"),
        pytest.param("echo >set_event", "setting", marks=long),
        ("echo 'pid == 5' >events/syscalls/sys_enter_getpgid/filter", "setting"),
        pytest.param("echo 1 >set_event_pid", "setting", marks=long),
        pytest.param("echo 1 >tracing_cpumask", "setting", marks=long),
    ],
)
def test_interference_is_a_gap_and_the_session_resumes(alone, daemon, files, command, cause):
    daemon.start(session(rest=CALL_EVENT, mode="continuous { flush_period_ms: 600000 }"))
    alone.run(f"load call 100; traceferry status; {INSIDE} {command}")
    daemon.wait_for_log("has disturbed")  # with no flush, so it was noticed by itself
    assert cause in gap_causes(daemon.session()["loss"])
    alone.run("taskset 2 load call 2000")
    daemon.stop()
    found = files(*daemon.files())
    # The kernel pauses a buffer while it clears or resizes it.
    assert found.events == 2100 and gap_causes(found.loss) | {"pause"} == {cause, "pause"}
    assert cause in gap_causes(found.loss)
    assert any(bundle.get("lost_events") for bundle in Trace.read(found.paths[0]).bundles)


def test_a_trigger_that_stops_the_buffer_is_a_pause(alone, files):
    recorder = Background(alone, "out", CALLS)
    alone.run(INSIDE + "echo traceoff:1 >events/syscalls/sys_exit_getpgid/trigger; load call 500")
    assert not says(recorder.stop(), NOTHING_LOST)
    assert gap_causes(files(recorder.path).loss) == {"pause"}


@sanitized
def test_what_another_reader_takes_is_counted(alone, files):
    recorder = Background(alone, "out", CALLS)
    taken = alone.run(
        f"""{INSIDE} cat trace_pipe >/tmp/taken & load call 4000; sleep 1; kill $!; wait
        grep -c getpgid /tmp/taken"""
    )
    assert "another reader" in recorder.stop()
    found = files(recorder.path)
    found.check_balance(4000)
    assert lost_events(found.loss) == {"other_reader": int(taken)}


@pytest.mark.parametrize("command", ["echo 0 >tracing_on; load mark 50", "cat trace_pipe & :"])
def test_interference_at_the_top_level_never_goes_untold(alone, files, command):
    recorder = Background(alone, "out", MARKERS)
    alone.run(
        f"""({command}; echo $! >/tmp/reader) >/dev/null; load mark 2000; sleep 0.5
        kill $(cat /tmp/reader) 2>/dev/null || true"""
    )
    log, found = recorder.stop(), files(recorder.path)
    alone.run("echo 1 >tracing_on")
    made = 2050 if "load" in command else 2000
    assert says(log, NOTHING_LOST) == (found.verdict == "whole")
    assert gap_causes(found.loss) or found.events + found.loss["events"] == made, found.loss


@pytest.mark.parametrize(
    "path, value, undo, hides_markers",
    [
        ("set_event_pid", "1", "", False),
        ("events/syscalls/sys_enter_getpgid/filter", "pid == 5", "0", False),
        ("tracing_cpumask", "1", None, "before 6.16"),
        ("options/markers", "0", "1", True),
    ],
)
def test_settings_left_at_the_top_level(alone, guest_kind, files, path, value, undo, hides_markers):
    if undo is None:
        undo, hides_markers = alone.run(f"cat {path}"), guest_kind.kernel == "bookworm"
    alone.run(f"echo '{value}' >{path}")
    trace = alone.record_once(
        f"{MARKERS} {CALLS} -- taskset 2 sh -c 'load mark 500; load call 1000'"
    )
    alone.run(f"echo '{undo}' >{path}")
    found = files("/tmp/out")
    assert len(trace.named("sys_enter_getpgid")) == 1000
    if hides_markers:
        assert trace.markers == [] and found.verdict != "whole" and path in alone.output
        assert "limited" in {result for _, result in outcomes(found.loss).values()}
    else:
        assert (len(trace.markers), found.verdict) == (500, "whole")


def test_a_filtered_trigger_does_not_keep_markers_from_its_session(alone, daemon):
    trigger = 'kernel_event: "signal/signal_generate if sig == 11"'
    daemon.start(flight(name="plain") + flight(trigger, name="crash"))
    assert daemon.command("check", "-c", daemon.config).returncode == 0
    alone.run("load mark 500; sh -c 'kill -SEGV $$' || true")
    daemon.wait_for_files(1, "crash")
    assert len(daemon.markers("crash")) == len(alone.trace(daemon.snapshot("plain")).markers) == 500


def test_check_has_the_kernel_test_a_filter_and_changes_nothing(alone, daemon):
    before = alone.tracefs_state()
    for text, message in ("signo == 11", 'the nearest is "sig"'), ("sig ~ 11", "sig ~ 11"):
        daemon.write(flight(f'kernel_event: "signal/signal_generate if {text}"'))
        result = daemon.command("check", "-c", daemon.config)
        assert result.returncode == 1 and message in result.stdout
    assert alone.tracefs_state() == before


@bookworm
@pytest.mark.parametrize(
    "rest, obstruct, release",
    [
        (PRINT, "echo blk >current_tracer", "echo nop >current_tracer"),
        (PRINT + ' instance: "later" from_boot: true', "true", "mkdir instances/later"),
    ],
)
def test_a_session_that_cannot_start_fails_and_is_tried_again(
    alone, daemon, rest, obstruct, release
):
    alone.run(obstruct)
    daemon.start(session(rest=rest))
    entry = daemon.session()
    assert entry["state"] == "failed" and entry["error"] and daemon.folder_contents() == []
    alone.run(release)
    daemon.wait_for("state", "started")
    alone.run("mark one; [ ! -d instances/later ] || echo one >instances/later/trace_marker")
    daemon.stop()
    alone.run("[ ! -d instances/later ] || rmdir instances/later")
    assert daemon.markers() == ["one"]


@bookworm
@pytest.mark.parametrize(
    "mode, rest, state",
    [
        (
            'flight_recorder { kernel_event: "signal/signal_generate if signo == 11" }',
            PRINT,
            "degraded",
        ),
        ("flight_recorder { }", 'event: "signal/signal_generate if signo == 11"', "failed"),
    ],
)
def test_a_mistaken_filter_fails_alone_and_replaces_no_session(alone, daemon, mode, rest, state):
    daemon.start(flight(name="good") + session("bad", mode, rest))
    alone.run("mark one")
    before = daemon.sessions()
    assert (before["good"]["state"], before["bad"]["state"]) == ("started", state)
    assert 'the nearest is "sig"' in before["bad"]["error"]

    for config in session("good", mode, rest), session("good", mode, rest) + flight(name="new"):
        daemon.write(config)
        assert "stays as it was" in daemon.command("reload").stderr
    assert daemon.sessions()["good"]["id"] == before["good"]["id"]
    assert alone.trace(daemon.snapshot("good")).markers == ["one"]


def test_a_trigger_works_again_after_a_reset_of_all_instances(alone, daemon):
    daemon.start(flight('kernel_event: "signal/signal_generate if sig == 11"', rest=CALL_EVENT))
    alone.run("for at in instances/*; do echo 0 >$at/tracing_on; echo >$at/set_event; done")
    daemon.wait_for_log("it works again")
    alone.run("sleep 1; sh -c 'kill -SEGV $$' || true")
    daemon.wait_for_files(1)


@bookworm
def test_a_list_of_threads_that_was_there_first_stays_its_owners(alone, files):
    alone.run("mkdir instances/theirs; echo 1 >instances/theirs/set_event_pid")
    alone.write("/tmp/config", ftrace("sys_enter_getpgid", config='instance_name: "theirs"'))
    load = "echo $$ >instances/theirs/set_event_pid; sleep 1; exec load call 500"
    alone.record_once(f"-c /tmp/config -- sh -c '{load}'")
    alone.run("rmdir instances/theirs")
    assert (files("/tmp/out").verdict, "set_event_pid" in alone.output) == ("unverified", True)
    assert len(alone.trace("/tmp/out").events) == 500
