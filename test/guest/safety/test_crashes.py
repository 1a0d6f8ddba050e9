"""A trigger that fired ends in a file, whatever happens next."""
import pytest

from support.device import SHIPPED, oom_kill, shipped_with, victims
from support.manual import block
from support.marks import long, sanitized
from support.standing import DEFAULT_FOLDER, cause

pytestmark = pytest.mark.usual_kernel("forky")
forky = pytest.mark.kernel("forky")


def manuals_example():
    return block("docs/standing.md", "directory")


def crash_traces(device, daemon):
    """Reads the files of the session "crash", whether they are finished or not."""
    return [device.trace(path) for path in device.list(daemon.folder, "crash-*")]


def fatal_signals(trace):
    return [event.fields["sig"] for event in trace.named("signal_deliver")]


def test_a_second_oom_kill_is_saved_when_the_interval_ends(device, daemon):
    daemon.start(SHIPPED)
    first = oom_kill(device)
    daemon.wait_for_files(1)
    device.run("sleep 2")
    second = oom_kill(device)
    daemon.wait_for_files(2)
    assert [victims(trace) for trace in daemon.all_traces()] == [[first], [first, second]]


@forky
def test_kills_within_the_interval_share_a_snapshot_that_reaches_back_to_the_first(device, daemon):
    daemon.start(shipped_with("min_interval_seconds: 3600").replace("seconds: 30", "seconds: 1"))
    oom_kill(device)
    daemon.wait_for_files(1)
    kills = [int(device.run("sleep 3; oom")) for _ in range(3)]
    device.run("sleep 3")
    found = daemon.session()
    assert (found["snapshots"], found["pending_triggers"]) == (1, 3)
    daemon.stop()
    _, joined = daemon.all_traces()
    assert victims(joined)[-3:] == kills and len(joined.all("trigger")) == 3


@forky
def test_a_deferred_snapshot_keeps_a_kill_that_the_ring_has_overwritten(device, daemon):
    daemon.start(shipped_with("min_interval_seconds: 3600", 'event: "ftrace/print" buffer_kb: 256'))
    oom_kill(device)
    daemon.wait_for_files(1)
    kills = []
    for _ in range(2):
        kills.append(int(device.run("sleep 1.5; oom")))
        device.run(f"sleep 0.5; count 0 {'x' * 200} 4000")
    device.run("traceferry snapshot -o /tmp/out")
    assert not victims(device.trace("/tmp/out"))
    daemon.stop()
    assert [victims(trace)[-1] for trace in daemon.all_traces()[1:]] == kills


@sanitized
@pytest.mark.parametrize("end", ["stop", "reload"])
def test_a_delayed_snapshot_is_saved_before_a_stop_or_a_reload(device, daemon, end):
    daemon.start(shipped_with("delay_ms: 3600000", 'event: "ftrace/print"'))
    victim = oom_kill(device)
    device.run("sleep 1; mark later")
    assert daemon.folder_contents() == []
    if end == "stop":
        daemon.stop()
    else:
        daemon.reload(SHIPPED)
    (trace,) = daemon.all_traces()
    assert (victims(trace), trace.markers) == ([victim], ["later"])


def stop_with_a_slow_producer(device, daemon, session=""):
    """Returns the victim and the snapshot. The producer gets a seventh of a CPU for the end of the
    delay, so that it needs over 5 s in a guest, mostly to read the kernel's symbols."""
    daemon.start(shipped_with("delay_ms: 3600000", f'event: "ftrace/print" {session}'))
    victim = oom_kill(device)
    device.run(
        """sleep 3; mark later; cd /sys/fs/cgroup; echo +cpu >cgroup.subtree_control
        mkdir -p slow; echo 14000 100000 >slow/cpu.max
        grep -lx tf-producer /proc/[0-9]*/comm | cut -d/ -f3 >slow/cgroup.procs"""
    )
    daemon.stop()
    (trace,) = daemon.all_traces()
    return victim, trace


@long
@forky
def test_a_snapshot_waits_for_a_slow_producer(device, daemon):
    victim, trace = stop_with_a_slow_producer(device, daemon)
    assert (victims(trace), trace.markers) == ([victim], ["later"])


@long
@forky
def test_a_snapshot_that_misses_a_slow_producers_events_is_not_whole(device, daemon):
    _, trace = stop_with_a_slow_producer(device, daemon, "trace_config { flush_timeout_ms: 1000 }")
    assert trace.markers == ["later"] or "unverified" in daemon.log


@pytest.mark.parametrize("rounds", [3, pytest.param(12, marks=long)])
def test_a_crash_right_before_the_stop_is_saved_every_time(device, daemon, rounds):
    for _ in range(rounds):
        daemon.start(manuals_example())
        device.run(f"sh -c 'kill -SEGV $$' || kill {daemon.process.pid}")
        assert daemon.wait() == 0
    crashes = crash_traces(device, daemon)
    assert [fatal_signals(trace) for trace in crashes] == [[11]] * rounds


def test_a_crash_within_a_second_of_the_last_is_saved_before_the_stop(device, daemon):
    daemon.start(manuals_example())
    device.run(
        f"""sh -c 'kill -SEGV $$' || usleep 200000
        sh -c 'kill -ABRT $$' || kill {daemon.process.pid}"""
    )
    assert daemon.wait() == 0
    crashes = crash_traces(device, daemon)
    assert fatal_signals(crashes[-1]) == [11, 6] and len(crashes) <= 3


def test_the_manuals_example_does_not_fire_on_a_handled_signal_or_a_kill(device, daemon):
    daemon.start(manuals_example())
    device.run(
        """sh -c 'trap : SEGV ABRT; kill -SEGV $$; kill -ABRT $$'
        sh -c 'kill -TERM $$' || sh -c 'kill -KILL $$' || sleep 1"""
    )
    daemon.stop()
    assert crash_traces(device, daemon) == []


@sanitized
def test_the_ring_is_saved_when_the_producer_is_killed(device, daemon):
    daemon.start(shipped_with(session='event: "ftrace/print"'))
    device.run("count 0 n 50; sleep 2; kill -9 $(pidof tf-producer)")
    assert daemon.wait() == 1
    (trace,) = daemon.all_traces()
    assert trace.markers == [f"n{i}" for i in range(50)] and cause(trace) == "the producer died"


@forky
def test_the_oom_killer_chooses_the_recorder_last(device, daemon):
    daemon.start(SHIPPED)
    pids = f"{daemon.process.pid} $(pidof tf-service tf-producer)"
    assert (
        device.run(f"for pid in {pids}; do cat /proc/$pid/oom_score_adj; done").split()
        == ["-900"] * 3
    )


DISKS = {
    "tmpfs": f"mkdir -p {DEFAULT_FOLDER}; mount -t tmpfs -o size=4m none {DEFAULT_FOLDER}",
    "ext4": f"mkdir -p {DEFAULT_FOLDER}; mount -t ext4 /dev/sda {DEFAULT_FOLDER}\n"
    f"find {DEFAULT_FOLDER}/ -mindepth 1 -maxdepth 1 -exec rm -r {{}} +",
}
# Fills the disk. The loop uses up the last blocks, which ext4 gives out only to small writes.
FILL = f"""cat /dev/zero >>{DEFAULT_FOLDER}/.other 2>&- || true
    for _ in 1 2 3; do sync; dd if=/dev/zero bs=1k >>{DEFAULT_FOLDER}/.other 2>&- || true; done"""


@pytest.mark.parametrize("disk", DISKS)
def test_a_disk_that_another_program_fills_loses_no_snapshot_and_has_room_for_the_next(
    device, daemon, disk
):
    device.run(DISKS[disk])
    daemon.start(shipped_with("min_interval_seconds: 0"))
    earlier = [daemon.snapshot() for _ in range(5)]
    kills = []
    for count in (6, 7):
        device.run(FILL)
        kills.append(oom_kill(device))
        daemon.wait_for_files(count)
    assert daemon.folder_contents()[:5] == earlier and daemon.session()["deleted_files"] == 0
    assert victims(daemon.all_traces()[-1]) == kills


@forky
def test_a_snapshot_waits_for_a_disk_that_was_full_from_the_start(device, daemon):
    device.run(DISKS["tmpfs"])
    daemon.start(SHIPPED)
    earlier = [daemon.snapshot() for _ in range(3)]
    daemon.stop()
    device.run(FILL)
    daemon.start(SHIPPED)
    victim = oom_kill(device)
    daemon.wait_for_log("no room")
    found = daemon.session()
    assert found["pending_triggers"] == 1 and found["error"] and daemon.folder_contents() == earlier

    device.run(f"rm {DEFAULT_FOLDER}/.other")
    daemon.wait_for_files(4)
    assert victims(daemon.all_traces()[-1]) == [victim] and daemon.session()["error"] is None


@forky
def test_a_continuous_session_loses_no_finished_file_to_another_program(device, daemon):
    device.run(DISKS["tmpfs"])
    daemon.start(
        """session { name: "s" event: "ftrace/print"
        continuous { file_kb: 32 flush_period_ms: 100 } }"""
    )
    device.run(f"count 0 {'x' * 100} 2000")
    daemon.wait_for_files(3, "s")
    earlier = set(daemon.files("s"))
    device.run(f"{FILL}; count 0 {'x' * 100} 2000")
    daemon.wait_for_log("No space")
    assert earlier <= set(daemon.files("s"))


@forky
def test_sessions_that_outgrow_a_small_disk_go_on_and_log_each_deletion(device, daemon):
    """The default size of a continuous session's file is larger than this disk."""
    device.run(DISKS["tmpfs"].replace("4m", "1m"))
    daemon.start(
        """session { name: "all" event: "ftrace/print" continuous { flush_period_ms: 100 } }
        session { name: "ring" event: "ftrace/print" buffer_kb: 64 flight_recorder {} }"""
    )
    for _ in range(8):
        device.run(f"count 0 {'x' * 200} 1000")
        newest = daemon.snapshot()
    device.run(f"mark last; until_true sh -c 'grep -q last {DEFAULT_FOLDER}/all-*'")
    sessions = device.status()["sessions"]
    assert sessions[0]["loss"]["unwritten_bytes"] == 0 and newest in daemon.folder_contents()
    deleted = sum(entry["deleted_files"] for entry in sessions)
    assert deleted == daemon.count_in_log("deleted") > 0
