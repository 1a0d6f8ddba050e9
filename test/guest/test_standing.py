"""Standing sessions on real kernels."""
import pytest

from support.marks import sanitized
from support.standing import Daemon, cause

pytestmark = pytest.mark.usual_kernel("bookworm")


@sanitized
def test_an_oom_kill_saves_the_events_before_it(alone, daemon):
    daemon.start(
        """session { name: "oom" event: "ftrace/print" event: "sched/sched_process_exec"
        flight_recorder { seconds: 60 kernel_event: "oom/mark_victim if pid > 1" } }"""
    )
    alone.run("count 0 before 500; sleep 1")
    assert daemon.folder_contents() == []
    victim = alone.run(
        "sleep 100 & echo $!; echo 1000 >/proc/$!/oom_score_adj; echo f >/proc/sysrq-trigger"
    )
    daemon.wait_for("snapshots", 1)
    daemon.stop()
    (trace,) = daemon.all_traces()
    assert trace.markers == [f"before{i}" for i in range(500)]
    assert [event.fields["pid"] for event in trace.named("mark_victim")] == [int(victim.split()[0])]
    assert cause(trace) == "oom: oom/mark_victim if pid > 1"


def test_only_events_that_pass_the_filter_trigger_and_the_rate_is_limited(alone, daemon):
    daemon.start(
        """session { name: "sig" flight_recorder {
        kernel_event: 'signal_generate if sig == 12' min_interval_seconds: 1000 } }"""
    )
    alone.run("sh -c 'kill -USR1 $$' || true; sleep 1.5")
    assert daemon.session()["snapshots"] == 0
    alone.run("sh -c 'kill -USR2 $$' || true")
    daemon.wait_for("snapshots", 1)
    alone.run("sh -c 'kill -USR2 $$' || true")
    daemon.wait_for_log("put off")
    found = daemon.session()
    daemon.stop()
    assert (found["snapshots"], found["skipped_triggers"], found["pending_triggers"]) == (1, 1, 1)
    assert found["events_per_second"] > 0 and found["loss"]["kernel_events"] == 0
    _, trace = daemon.all_traces()
    assert [event.fields["sig"] for event in trace.named("signal_generate")].count(12) == 2
    assert trace.named("sched_switch") and trace.all("process_tree")


@sanitized
def test_rotation_keeps_its_quota_and_every_numbered_marker(alone, daemon):
    daemon.start(
        """session { name: "all" event: "ftrace/print" quota_kb: 512
        continuous { file_kb: 64 flush_period_ms: 200 } }"""
    )
    # The newest file is measured first, since it can only grow once older ones have gone.
    most = alone.run(
        f"""count 0 {"x" * 60} 12000 & writer=$!
        while kill -0 $writer 2>/dev/null; do
            cat $(ls -r {daemon.folder}/*) </dev/null | wc -c
        done 2>/dev/null | sort -n | tail -1"""
    )
    daemon.stop()
    files = daemon.all_traces()
    numbers = [int(text.lstrip("x")) for trace in files for text in trace.markers]
    assert 3000 < len(numbers) < 12000 and numbers == list(range(12000 - len(numbers), 12000))
    assert len(files) > 3 and max(int(most), sum(trace.size for trace in files)) <= 512 << 10
    for trace in files:
        assert trace.all("clock_snapshot") and trace.all("system_info")
        assert not trace.markers or trace.all("process_tree")


def test_a_small_disk_acts_as_the_quota_and_a_full_one_is_reported(alone):
    alone.run("mount -t tmpfs -o size=600k tmpfs /mnt; mkdir /mnt/traces")
    daemon = Daemon(alone, "/mnt/traces").start(
        """session { name: "all" event: "ftrace/print"
        continuous { file_kb: 64 flush_period_ms: 200 } }"""
    )
    # The producer then reads it all in one pass, which is more than the disk holds. Nothing may
    # read the files meanwhile: one that is open keeps its room when it is deleted.
    alone.run(
        f"""killall -STOP tf-producer; count 0 {'x' * 60} 10000; killall -CONT tf-producer
        traceferry rotate all; grep -qr x9999 /mnt"""
    )
    assert daemon.session()["loss"]["unwritten_bytes"] == 0
    alone.run("mv /mnt/traces/*.pftrace /mnt; cat /dev/zero >/mnt/other || true; count 0 lost 1000")
    daemon.wait_for_log("No space left")
    assert daemon.session()["loss"]["unwritten_bytes"] > 0
    alone.run("rm /mnt/other; mv /mnt/*.pftrace /mnt/traces")
    daemon.wait_for_log("traces again")
    alone.run("mark recovered")
    daemon.stop()
    markers = [text for trace in daemon.all_traces() for text in trace.markers]
    assert "x" * 60 + "9999" in markers and markers[-1] == "recovered"
    alone.run("umount /mnt")


def test_it_picks_up_a_buffer_that_was_recording_before(alone, daemon):
    alone.run(
        """mkdir instances/early; echo 1 >instances/early/events/sched/sched_process_exec/enable
        /bin/uname; echo early >instances/early/trace_marker"""
    )
    daemon.start('session { name: "boot" from_boot: true instance: "early" flight_recorder {} }')
    daemon.snapshot()
    daemon.stop()
    assert alone.run("cat instances/early/set_event") == "sched:sched_process_exec"
    alone.run("rmdir instances/early")
    (trace,) = daemon.all_traces()
    assert trace.named("sched_process_exec")[0].fields["filename"] == "/bin/uname"
    assert trace.markers == ["early"] and trace.stats(1)["preserve_ftrace_buffer"]
