"""A trigger that fired ends in a file, whatever happens next."""
import pytest

from guest.test_docs import block

from .conftest import FOLDER, cause, shipped_with, victims

forky = pytest.mark.kernel("forky")


def manuals_example():
    return block("docs/standing.md", "directory")


def fatal_signals(trace):
    return [event.fields["sig"] for event in trace.named("signal_deliver")]


def test_a_second_oom_kill_is_saved_when_the_interval_ends(device):
    device.start()
    first = device.oom()
    device.run("until_true has_files 1; sleep 2")
    second = device.oom()
    device.run("until_true has_files 2")
    assert [victims(trace) for trace in device.snapshots()] == [[first], [first, second]]


@forky
def test_kills_within_the_interval_share_a_snapshot_that_reaches_back_to_the_first(device):
    device.start(shipped_with("min_interval_seconds: 3600").replace("seconds: 30", "seconds: 1"))
    device.run("oom; until_true has_files 1")
    kills = [int(device.run("sleep 3; oom")) for _ in range(3)]
    device.run("sleep 3")
    found = device.session()
    assert (found["snapshots"], found["pending_triggers"]) == (1, 3)
    device.stop()
    _, joined = device.snapshots()
    assert victims(joined)[-3:] == kills and len(joined.all("trigger")) == 3


@forky
def test_a_kill_that_is_put_off_outlives_the_ring(device):
    device.start(shipped_with("min_interval_seconds: 3600", 'event: "ftrace/print" buffer_kb: 256'))
    device.run("oom; until_true has_files 1")
    kills = []
    for _ in range(2):
        kills.append(int(device.run("sleep 1.5; oom")))
        device.run(f"sleep 0.5; count 0 {'x' * 200} 4000")
    device.run("traceferry snapshot -o /tmp/out")
    assert not victims(device.trace("/tmp/out"))
    device.stop()
    assert [victims(trace)[-1] for trace in device.snapshots()[1:]] == kills


@pytest.mark.parametrize("end", ["stop", "reload"])
def test_a_delayed_snapshot_is_saved_before_a_stop_or_a_reload(device, end):
    device.start(shipped_with("delay_ms: 3600000", 'event: "ftrace/print"'))
    victim = device.oom()
    device.run("sleep 1; mark later")
    assert device.files() == []
    if end == "stop":
        device.stop()
    else:
        device.write("/tmp/config", shipped_with())
        device.run(f"kill -HUP {device.pid}; until_true grep -q reloaded /tmp/log")
    (trace,) = device.snapshots()
    assert (victims(trace), trace.markers) == ([victim], ["later"])


def test_a_crash_right_before_the_stop_is_saved_every_time(device):
    for _ in range(12):
        device.start(manuals_example())
        device.run(f"sh -c 'kill -SEGV $$' || kill {device.pid}; gone {device.pid}")
    crashes = [device.trace(path) for path in device.files() if "/crash-" in path]
    assert [fatal_signals(trace) for trace in crashes] == [[11]] * 12


def test_a_crash_within_a_second_of_the_last_is_saved_before_the_stop(device):
    device.start(manuals_example())
    device.run(
        f"""sh -c 'kill -SEGV $$' || usleep 200000
        sh -c 'kill -ABRT $$' || kill {device.pid}; gone {device.pid}"""
    )
    crashes = [device.trace(path) for path in device.files() if "/crash-" in path]
    assert fatal_signals(crashes[-1]) == [11, 6] and len(crashes) <= 3


def test_the_manuals_example_does_not_fire_on_a_handled_signal_or_a_kill(device):
    device.start(manuals_example())
    device.run(
        """sh -c 'trap : SEGV ABRT; kill -SEGV $$; kill -ABRT $$'
        sh -c 'kill -TERM $$' || sh -c 'kill -KILL $$' || sleep 1"""
    )
    device.stop()
    assert [path for path in device.files() if "/crash-" in path] == []


def test_the_ring_is_saved_when_the_producer_is_killed(device):
    device.start(shipped_with(session='event: "ftrace/print"'))
    device.run(f"count 0 n 50; sleep 2; kill -9 $(pidof tf-producer); gone {device.pid}")
    (trace,) = device.snapshots()
    assert trace.markers == [f"n{i}" for i in range(50)] and cause(trace) == "the producer died"


@forky
def test_the_oom_killer_takes_the_recorder_last(device):
    device.start()
    pids = f"{device.pid} $(pidof tf-service tf-producer)"
    assert (
        device.run(f"for pid in {pids}; do cat /proc/$pid/oom_score_adj; done").split()
        == ["-900"] * 3
    )


DISKS = {
    "tmpfs": f"mkdir -p {FOLDER}; mount -t tmpfs -o size=4m none {FOLDER}",
    "ext4": f"mkdir -p {FOLDER}; mount -t ext4 /dev/sda {FOLDER}\n"
    f"find {FOLDER}/ -mindepth 1 -delete",
}
# The second part takes the last blocks, which ext4 gives out only in small writes.
FILL = f"""cat /dev/zero >>{FOLDER}/.other 2>&- || true
    for _ in 1 2 3; do sync; dd if=/dev/zero bs=1k >>{FOLDER}/.other 2>&- || true; done"""


@pytest.mark.parametrize("disk", DISKS)
def test_a_disk_that_another_program_fills_costs_no_snapshot_and_takes_the_next(device, disk):
    device.run(DISKS[disk])
    device.start(shipped_with("min_interval_seconds: 0"))
    earlier = device.run("for _ in 1 2 3 4 5; do traceferry snapshot; done").split()
    kills = []
    for count in (6, 7):
        device.run(FILL)
        kills.append(device.oom())
        device.run(f"until_true has_files {count}")
    assert device.files()[:5] == earlier and device.session()["deleted_files"] == 0
    assert victims(device.snapshots()[-1]) == kills


@forky
def test_a_snapshot_waits_for_a_disk_that_was_full_from_the_start(device):
    device.run(DISKS["tmpfs"])
    device.start()
    earlier = device.run("for _ in 1 2 3; do traceferry snapshot; done").split()
    device.stop()
    device.run(FILL)
    device.start()
    victim = device.oom()
    device.run("until_true grep -q 'no room' /tmp/log")
    found = device.session()
    assert found["pending_triggers"] == 1 and found["error"] and device.files() == earlier

    device.run(f"rm {FOLDER}/.other; until_true has_files 4")
    assert victims(device.snapshots()[-1]) == [victim] and device.session()["error"] is None


@forky
def test_a_continuous_session_loses_no_finished_file_to_another_program(device):
    device.run(DISKS["tmpfs"])
    device.start(
        """session { name: "s" event: "ftrace/print"
        continuous { file_kb: 32 flush_period_ms: 100 } }"""
    )
    device.run(f"count 0 {'x' * 100} 2000; until_true has_files 3")
    earlier = {path for path in device.files() if path.endswith(".pftrace")}
    device.run(f"{FILL}; count 0 {'x' * 100} 2000; until_true grep -q 'No space' /tmp/log")
    assert earlier <= set(device.files())


@forky
def test_sessions_that_outgrow_a_small_disk_go_on_and_tell_each_deletion(device):
    """The default size of a continuous session's file is larger than this disk."""
    device.run(DISKS["tmpfs"].replace("4m", "1m"))
    device.start(
        """session { name: "all" event: "ftrace/print" continuous { flush_period_ms: 100 } }
        session { name: "ring" event: "ftrace/print" buffer_kb: 64 flight_recorder {} }"""
    )
    for _ in range(8):
        newest = device.run(f"count 0 {'x' * 200} 1000; traceferry snapshot")
    device.run(f"mark last; until_true grep -q last {FOLDER}/all-*")
    sessions = device.status()["sessions"]
    assert sessions[0]["loss"]["unwritten_bytes"] == 0 and newest in device.files()
    deleted = sum(entry["deleted_files"] for entry in sessions)
    assert deleted == int(device.run("grep -c deleted /tmp/log")) > 0
