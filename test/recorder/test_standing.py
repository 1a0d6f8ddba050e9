"""traceferry service -c, with plain files in place of tracefs."""
import os
import resource
import signal
import time

import pytest

from support.marks import threads, upstream
from support.peers import children, ftrace, wait_until
from support.scripted import Producer, chunk, packet, texts
from support.standing import PRINT, flight, session
from support.trace import Trace

pytestmark = threads


@pytest.mark.parametrize("compress", ["false", "true"])
def test_rotation_keeps_the_quota_and_loses_nothing_between_files(daemon, compress):
    daemon.folder.mkdir()
    other_files = [
        daemon.folder / name for name in ("notes.txt", "s-1-0000000001-20260101T000000Z.pftrace")
    ]
    for path in other_files:
        path.write_bytes(b"")
    daemon.start(
        session(
            mode="continuous { file_kb: 128 flush_period_ms: 100 }",
            rest=f"{PRINT} quota_kb: 1024 compress: {compress}",
        )
    )
    written = []
    for _ in range(12):
        texts = [f"n{len(written) + i} {os.urandom(100).hex()}" for i in range(1000)]
        daemon.kernel.write([daemon.kernel.capture.mark(text) for text in texts])
        written += texts + daemon.mark(1)
        assert daemon.sessions()["s"]["disk_bytes"] <= 1 << 20
    daemon.stop()

    kept = daemon.markers()
    assert 2000 < len(kept) < len(written) and kept == written[-len(kept) :]
    assert 700 << 10 < sum(path.stat().st_size for path in daemon.files()) <= 1 << 20
    traces = [Trace.read(path) for path in daemon.files()]
    assert len({str(trace.all("trace_uuid")) for trace in traces}) == len(traces) > 4
    for trace in traces:
        assert all(trace.all(key) for key in ("clock_snapshot", "system_info", "cpu_info"))
    assert all(path.exists() for path in other_files)


def test_each_file_has_the_names_that_its_events_use(daemon, kernel):
    daemon.start(
        session(mode="continuous { file_kb: 32 flush_period_ms: 100 }", rest='event: "workqueue/*"')
    )
    with open("/proc/kallsyms") as symbols:
        address = next(int(line.split()[0], 16) for line in symbols if line.endswith(" schedule\n"))
    for _ in range(5):
        kernel.write([kernel.work(1, address, pid=os.getpid())] * 5000)
        time.sleep(0.3)
    daemon.stop()
    traces = [Trace.read(path) for path in daemon.files()]
    assert len(traces) > 2 and sum(len(trace.events) for trace in traces) == 25000
    for trace in filter(lambda trace: trace.events, traces):
        if address:  # it reads 0 to those who may not see it
            assert {event.symbols.get(event.fields["function"]) for event in trace.events} == {
                "schedule"
            }
        trees = trace.all("process_tree")
        assert os.getpid() in {
            entry["pid"] for tree in trees for entry in tree.get("processes", [])
        }


def test_a_sequence_changes_files_only_where_it_starts_afresh(daemon, peers):
    other = 'trace_config { data_sources { config { name: "test" } } }'
    daemon.start(session(mode="continuous { file_kb: 32 flush_period_ms: 100 }", rest=other))
    producer = Producer(peers, flags={"handles_incremental_state_clear": 1}).await_start()
    afresh = b"\x68\x01"  # sequence_flags: state cleared
    producer.commit(
        chunk(0, afresh + packet("state 1")), *(chunk(i, packet("1" * 4000)) for i in range(1, 20))
    )
    while "clear_incremental_state" not in (
        command := producer.reply(producer.commands, "GetAsyncCommand")
    ):
        producer.call("CommitData", flush_request_id=command["flush"]["request_id"])
    producer.commit(chunk(20, packet("1"), afresh + packet("state 2"), packet("2")))
    producer.close()
    daemon.stop()
    assert [[text[:7] for text in texts(Trace.read(path).packets)] for path in daemon.files()] == [
        ["state 1", *["1111111"] * 19, "1"],
        ["state 2", "2"],
    ]


def test_files_can_rotate_by_age(daemon):
    daemon.start(session(mode="continuous { file_seconds: 1 flush_period_ms: 100 }"))
    written = daemon.mark(10)
    wait_until("two files were finished", lambda: len(daemon.files()) >= 2)
    assert daemon.markers() == written


def test_what_kill_9_leaves_is_recovered(daemon, kernel):
    daemon.start(session())
    written = daemon.mark(100)
    (partial,) = daemon.folder.glob("*.partial")
    wait_until("it was written", lambda: b"n99" in partial.read_bytes())
    daemon.process.kill()
    daemon.process.wait()
    wait_until("the helpers went", lambda: not (daemon.peers.work / "consumer.sock").exists())
    assert Trace.read(partial).markers == written
    with open(partial, "ab") as file:
        file.write(b"\x0a\x80\x10 a packet cut short")

    (kernel.path / "per_cpu/cpu0/trace_pipe_raw").write_bytes(b"")
    daemon.start(session())
    written += daemon.mark(5)
    daemon.stop()
    assert daemon.markers() == written and len(daemon.files()) == 2 and "recovered" in daemon.log


def test_a_failing_disk_is_reported_and_recording_goes_on_after(daemon):
    daemon.start(session())
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (400000, unlimited[1]))
    written = daemon.mark(5000, 300)
    wait_until("it failed", lambda: daemon.sessions()["s"]["error"])
    assert daemon.sessions()["s"]["loss"]["unwritten_bytes"] and "File too large" in daemon.log
    kept = daemon.markers()
    assert kept and kept == written[: len(kept)]

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, unlimited)
    wait_until("it wrote again", lambda: not daemon.sessions()["s"]["error"])
    later = daemon.mark(10)
    daemon.stop()
    assert daemon.markers() == kept + later


def test_an_old_file_that_cannot_be_finished_costs_the_next_no_events(daemon):
    daemon.start(session())
    daemon.mark(1)
    (partial,) = daemon.folder.glob("*.partial")
    partial.with_suffix("").mkdir()  # no file can be renamed to that
    daemon.command("rotate", "s")
    daemon.wait_for_log("traces again")
    partial.with_suffix("").rmdir()
    partial.unlink()
    later = daemon.mark(10)
    daemon.stop()
    assert daemon.markers() == later


def test_a_flight_recorder_saves_on_command_trigger_and_signal(daemon):
    daemon.start(flight('trigger: "crash" min_interval_seconds: 0'))
    written = daemon.mark(10)
    assert not daemon.files()
    result = daemon.command("snapshot")
    assert result.stdout == f"{daemon.files()[0]}\n"
    assert daemon.command("trigger", "crash").stderr == ""
    wait_until("the trigger was obeyed", lambda: len(daemon.files()) == 2)
    later = daemon.mark(10)
    daemon.process.send_signal(signal.SIGUSR1)
    wait_until("the signal was obeyed", lambda: len(daemon.files()) == 3)

    traces = [Trace.read(path) for path in daemon.files()]
    assert [trace.markers for trace in traces] == [written, written, written + later]
    causes = [trace.all("clone_snapshot_trigger")[0]["trigger_name"] for trace in traces]
    assert causes == ["traceferry snapshot", "crash", "SIGUSR1"]
    assert "no session is waiting" in daemon.command("trigger", "crahs").stderr


def test_the_rate_limit_counts_what_it_puts_off_and_spares_the_command(daemon):
    daemon.start(flight('trigger: "t" min_interval_seconds: 1000'))
    for _ in range(3):
        daemon.command("trigger", "t")
    daemon.process.send_signal(signal.SIGUSR1)
    wait_until("three were put off", lambda: daemon.sessions()["s"]["skipped_triggers"] == 3)
    assert daemon.command("snapshot", "s").returncode == 0
    wait_until("two were saved", lambda: daemon.sessions()["s"]["snapshots"] == 2)
    assert len(daemon.files()) == 2 and daemon.sessions()["s"]["pending_triggers"] == 3
    daemon.stop()
    assert len(daemon.files()) == 3


def test_a_snapshot_has_the_last_seconds_and_the_old_names(daemon):
    daemon.start(flight("seconds: 2"))
    old = daemon.mark(1000, 300)
    time.sleep(3)
    recent = daemon.mark(1000, 300)
    path = daemon.peers.work / "copy"
    assert daemon.command("snapshot", "-o", path).returncode == 0
    trace = Trace.read(path)
    assert trace.markers[-1000:] == recent and not set(old[:500]) & set(trace.markers)
    assert trace.all("process_tree") and trace.all("cpu_info")


def test_snapshots_keep_the_quota_and_a_wrapped_ring_is_no_loss(daemon):
    daemon.start(flight(rest=PRINT + " quota_kb: 3500"))
    written = daemon.mark(10000, 300)
    paths = [daemon.command("snapshot").stdout.strip() for _ in range(5)]
    assert list(map(str, daemon.files())) == paths[-3:]
    kept = Trace.read(daemon.files()[-1]).markers
    assert 2000 < len(kept) < 4000 and kept == written[-len(kept) :]
    assert "lost: nothing" in daemon.command("status").stdout


def test_a_reload_touches_only_what_changed_and_a_bad_file_nothing(daemon):
    daemon.start(flight(name="same") + session("changed") + session("removed"))
    first, before = daemon.mark(10), daemon.sessions()
    for bad in ("session {", session(rest="buffer_kb: 0")):
        daemon.reload(bad, "the config stays as it was")
    assert {name: entry["id"] for name, entry in daemon.sessions().items()} == {
        name: entry["id"] for name, entry in before.items()
    }
    assert "service.cfg:2:9: this '{' is never closed" in daemon.log

    daemon.reload(
        flight(name="same") + session("changed", rest=PRINT + " buffer_kb: 2048") + session("new"),
        "reloaded",
    )
    after = daemon.sessions()
    assert set(after) == {"same", "changed", "new"} and after["same"]["id"] == before["same"]["id"]
    assert after["changed"]["id"] != before["changed"]["id"]
    second = daemon.mark(10)
    daemon.command("snapshot")
    daemon.stop()
    assert daemon.markers("same") == daemon.markers("changed") == first + second
    assert (daemon.markers("removed"), daemon.markers("new")) == (first, second)


def test_status_shows_rates_and_loss(daemon, kernel):
    daemon.start(session())
    daemon.mark(1000, 100)
    kernel.set_stats(overrun=25)
    wait_until("it was logged", lambda: "s has lost 25 events in the kernel" in daemon.log)
    entry = daemon.sessions()["s"]
    assert (entry["mode"], entry["state"], entry["events"]) == ("continuous", "started", 1025)
    assert entry["loss"]["kernel_events"] == 25 and entry["bytes"] > 100000
    assert entry["events_per_second"] == 1025 * 1000 // entry["elapsed_ms"]
    assert "25 events in the kernel" in daemon.command("status").stdout


@upstream
def test_other_consumers_can_use_it_too(daemon, peers):
    daemon.start(flight())
    other = peers.record(ftrace("print"))
    written = daemon.mark(10)
    assert Trace.read(other.stop()).markers == written


def test_a_helpers_death_ends_it_with_its_files_finished(daemon):
    daemon.start(session())
    written = daemon.mark(10)
    wait_until("it was written", lambda: b"n9" in next(daemon.folder.glob("s-*")).read_bytes())
    os.kill(children(daemon.process.pid)["tf-service"], signal.SIGKILL)
    assert daemon.process.wait(60) == 1 and daemon.markers() == written


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "from 1 to 16 blocks"),
        ("version: 2 " + session(), "version 2"),
        (session("../escape"), "needs a name"),
        (session() * 2, "another session has that name"),
        (session(mode=""), "either continuous"),
        (session(mode="continous {}"), 'the nearest is "continuous"'),
        (session(mode="continuous { file_kb: 600 }", rest="quota_kb: 1024"), "half of quota_kb"),
        (flight(rest="quota_kb: 512"), "quota_kb must be at least"),
        (session(rest="trace_config { duration_ms: 5 }"), "duration_ms has no place"),
        (session(rest="trace_config { trace_filter {} }"), "trace_filter"),
        (session(rest="buffer_kb: 4000000"), "--max-buffer-kb"),
    ],
)
def test_an_invalid_config_starts_nothing(daemon, kernel, text, message):
    daemon.write(text)
    result = daemon.command(
        "service", "-c", daemon.config, "--tracefs", kernel.path, "--max-buffer-kb", "100000"
    )
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    assert not daemon.folder.exists()
