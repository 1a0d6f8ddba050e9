"""Standing sessions on real kernels."""
import contextlib
import json

from support.trace import Trace

OWN_SOCKETS = (
    "export PERFETTO_PRODUCER_SOCK_NAME=/tmp/p.sock PERFETTO_CONSUMER_SOCK_NAME=/tmp/c.sock\n"
)


@contextlib.contextmanager
def service(machine, sessions, directory="/tmp/traces"):
    (machine.guest.share / "service.cfg").write_text(f'directory: "{directory}"\n{sessions}')
    pid = machine.run(
        OWN_SOCKETS + "rm -rf /tmp/ready /tmp/traces; mkfifo /tmp/ready\n"
        "TRACED_NOTIFY_FD=4 traceferry service -c /share/service.cfg 4>/tmp/ready "
        "2>/tmp/log & echo $!\n"
        '[ "$(cat /tmp/ready)" = 1 ] || { cat /tmp/log; false; }'
    )
    try:
        yield
    finally:
        machine.run(f"kill {pid}; gone {pid}")


def traces(machine, directory="/tmp/traces"):
    return [Trace(machine.guest.fetch(path)) for path in machine.run(f"ls {directory}/*").split()]


def status(machine):
    return json.loads(machine.run(OWN_SOCKETS + "traceferry status --json"))["sessions"][0]


def test_an_oom_kill_saves_the_events_before_it(alone):
    sessions = """session { name: "oom" event: "ftrace/print" event: "sched/sched_process_exec"
        flight_recorder { seconds: 60 kernel_event: "oom/mark_victim if pid > 1" } }"""
    with service(alone, sessions):
        alone.run('count 0 before 500; sleep 1; [ -z "$(ls /tmp/traces)" ]')
        victim = alone.run(
            "sleep 100 & echo $!; echo 1000 >/proc/$!/oom_score_adj; echo f >/proc/sysrq-trigger\n"
            "until_true grep -q saved /tmp/log"
        )
    (trace,) = traces(alone)
    assert trace.markers == [f"before{i}" for i in range(500)]
    assert [event.fields["pid"] for event in trace.named("mark_victim")] == [int(victim.split()[0])]
    assert (
        trace.all("clone_snapshot_trigger")[0]["trigger_name"] == "oom: oom/mark_victim if pid > 1"
    )


def test_only_events_that_pass_the_filter_trigger_and_the_rate_is_limited(alone):
    sessions = """session { name: "sig" flight_recorder {
        kernel_event: 'signal_generate if sig == 12' min_interval_seconds: 1000 } }"""
    with service(alone, sessions):
        alone.run("sh -c 'kill -USR1 $$' || true; sleep 1.5")
        assert status(alone)["snapshots"] == 0
        alone.run("sh -c 'kill -USR2 $$' || true; until_true grep -q saved /tmp/log")
        alone.run("sh -c 'kill -USR2 $$' || true; until_true grep -q 'put off' /tmp/log")
        found = status(alone)
    assert (found["snapshots"], found["skipped_triggers"], found["pending_triggers"]) == (1, 1, 1)
    assert found["events_per_second"] > 0 and found["loss"]["kernel_events"] == 0
    _, trace = traces(alone)
    assert [event.fields["sig"] for event in trace.named("signal_generate")].count(12) == 2
    assert trace.named("sched_switch") and trace.all("process_tree")


def test_rotation_keeps_its_quota_and_every_numbered_marker(alone):
    sessions = """session { name: "all" event: "ftrace/print" quota_kb: 512
        continuous { file_kb: 64 flush_period_ms: 200 } }"""
    with service(alone, sessions):
        most = alone.run(
            f"""count 0 {"x" * 60} 12000 & writer=$!
            while kill -0 $writer 2>/dev/null; do cat /tmp/traces/* 2>/dev/null | wc -c; done |
                sort -n | tail -1"""
        )
    files = traces(alone)
    numbers = [int(text.lstrip("x")) for trace in files for text in trace.markers]
    assert 3000 < len(numbers) < 12000 and numbers == list(range(12000 - len(numbers), 12000))
    assert len(files) > 3 and max(int(most), sum(trace.size for trace in files)) <= 512 << 10
    for trace in files:
        assert trace.all("clock_snapshot") and trace.all("system_info")
        assert not trace.markers or trace.all("process_tree")


def test_a_small_disk_acts_as_the_quota_and_a_full_one_is_reported(alone):
    sessions = """session { name: "all" event: "ftrace/print"
        continuous { file_kb: 64 flush_period_ms: 200 } }"""
    alone.run("mount -t tmpfs -o size=600k tmpfs /mnt; mkdir /mnt/traces")
    try:
        with service(alone, sessions, "/mnt/traces"):
            alone.run(f"count 0 {'x' * 60} 10000; until_true grep -qr x9999 /mnt")
            assert status(alone)["loss"]["unwritten_bytes"] == 0
            alone.run(
                """mv /mnt/traces/*.pftrace /mnt; cat /dev/zero >/mnt/other || true
                count 0 lost 1000
                until_true grep -q 'No space left' /tmp/log"""
            )
            assert status(alone)["loss"]["unwritten_bytes"] > 0
            alone.run("rm /mnt/other; mv /mnt/*.pftrace /mnt/traces")
            alone.run("until_true grep -q 'traces again' /tmp/log; mark recovered")
        markers = [text for trace in traces(alone, "/mnt/traces") for text in trace.markers]
        assert "x" * 60 + "9999" in markers and markers[-1] == "recovered"
    finally:
        alone.run("umount /mnt")


def test_it_picks_up_a_buffer_that_was_recording_before(alone):
    alone.run(
        """mkdir instances/early; echo 1 >instances/early/events/sched/sched_process_exec/enable
        /bin/uname; echo early >instances/early/trace_marker"""
    )
    try:
        with service(
            alone, 'session { name: "boot" from_boot: true instance: "early" flight_recorder {} }'
        ):
            alone.run(OWN_SOCKETS + "traceferry snapshot")
        assert alone.run("cat instances/early/set_event") == "sched:sched_process_exec"
    finally:
        alone.run("rmdir instances/early")
    (trace,) = traces(alone)
    assert trace.named("sched_process_exec")[0].fields["filename"] == "/bin/uname"
    assert trace.markers == ["early"] and trace.stats(1)["preserve_ftrace_buffer"]
