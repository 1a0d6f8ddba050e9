"""The limits on a device's disk, writes, memory and CPU, and the signs of health."""
import json
import os
import pathlib
import shutil
import signal
import socket
import struct
import time

import pytest

from support.loss import loss_of, lost_events
from support.marks import threads
from support.other_tracers import succeed
from support.peers import children, wait_until
from support.standing import PRINT, cause, flight, session

pytestmark = threads
KIB = 1024
SMALL_FILES = "continuous { file_kb: 32 flush_period_ms: 100 }"
BUDGET = "write_kb_per_day: 1024\n"


def size_of(daemon):
    return sum(path.stat().st_size for path in daemon.folder_contents())


def flood(daemon, kb):
    """Returns the number of events."""
    return sum(len(daemon.mark(500, 200)) for _ in range(kb // 100))


def check(daemon):
    result = daemon.command("status", "--check")
    return result.returncode, result.stdout


@pytest.mark.parametrize("removed", ["files", "folder"])
def test_names_never_repeat(daemon, removed):
    daemon.start(flight())
    first = daemon.snapshot()
    if removed == "folder":
        shutil.rmtree(daemon.folder)
    daemon.stop()
    first.unlink(missing_ok=True)
    daemon.start(flight())
    second = daemon.snapshot()
    info = json.loads(succeed("info", "--json", second).stdout)
    assert second.name.startswith("s-0000000002-") and info["file_number"] == 2
    assert (
        info["trigger"] == "traceferry snapshot"
        and abs(info["wall_time_ns"] / 1e9 - time.time()) < 60
    )


def test_numbers_go_on_in_a_folder_that_comes_late_without_tracefs(daemon):
    daemon.options = ["--tracefs", daemon.system.work / "absent"]
    config = session(rest="counters: [memory] autostart: false")
    other = daemon.system.work / "other.cfg"  # the service needs one folder that it can use
    other.write_text('directory: "other"' + session("other", rest="counters: [memory]"))
    daemon.start(config)
    assert daemon.command("start", "s").returncode == 0
    daemon.stop()
    (first,) = daemon.files()
    first.unlink()

    away = daemon.folder.rename(daemon.system.work / "away")
    daemon.folder.write_text("")
    daemon.start(config, "-c", other)
    daemon.folder.unlink()
    away.rename(daemon.folder)
    assert daemon.command("start", "s").returncode == 0
    daemon.stop()
    assert [path.name[:12] for path in daemon.files()] == ["s-0000000002"]


def test_a_stray_file_with_the_highest_number_does_not_lift_the_quota(daemon):
    daemon.folder.mkdir()
    (daemon.folder / "s-9999999999-20260101T000000Z.pftrace").write_bytes(b"")
    daemon.start(session(mode=SMALL_FILES, rest=f"{PRINT} quota_kb: 256"))
    flood(daemon, 1000)
    daemon.stop()
    assert 0 < size_of(daemon) <= 256 * KIB


@pytest.mark.parametrize("compress", ["false", "true"])
def test_a_flood_stays_within_the_budget_and_what_is_withheld_is_counted(daemon, compress):
    config = BUDGET + session(rest=f"{PRINT} compress: {compress}") + flight('trigger: "t"', "f")
    daemon.start(config)
    made = 0
    for _ in range(10):
        daemon.kernel.write([daemon.kernel.capture.mark(os.urandom(200).hex()) for _ in range(500)])
        made += 500 + len(daemon.mark(1))

    def fails_for_the_budget():
        status, output = check(daemon)
        return status == 1 and "budget" in output

    # A compressed file can cost less than was charged, so the failure need not last.
    wait_until("the budget was spent", fails_for_the_budget)
    assert "budget" in daemon.sessions()["s"]["loss"]["causes"]
    # A packet is refused by its size before compression, and one can have all 500 of a write.
    assert 768 * KIB - 500 * 400 < size_of(daemon) <= 768 * KIB
    last = daemon.mark(1)
    daemon.trigger("t")
    daemon.stop()

    assert lost_events(loss_of(*daemon.files())) == {"budget": made + 1 - len(daemon.markers())}
    (snapshot,) = daemon.files("f")
    assert daemon.markers("f")[-1:] == last and set(loss_of(snapshot)["causes"]) == {"budget"}
    daemon.start(config)
    flood(daemon, 300)
    daemon.stop()
    assert size_of(daemon) <= 1024 * KIB


def test_a_crash_of_the_service_gives_no_budget_back(daemon):
    for _ in range(4):
        daemon.start(BUDGET + session(mode=SMALL_FILES))
        flood(daemon, 400)
        daemon.session()
        helpers = children(daemon.process.pid).values()
        daemon.process.kill()
        daemon.wait()
        wait_until(
            "its helpers ended",
            lambda: not any(os.path.exists(f"/proc/{pid}/exe") for pid in helpers),
        )
    assert 512 * KIB < size_of(daemon) <= 1024 * KIB


def test_stopping_a_session_costs_no_budget(daemon):
    """A crash would cost a 64th, which is 10 MiB."""
    daemon.start("write_kb_per_day: 655360 " + session() + session("other"))
    daemon.mark(10)
    assert daemon.command("stop", "other").returncode == 0
    assert daemon.system.status()["config"]["written_today_bytes"] < size_of(daemon) + 64 * KIB


def test_one_sessions_flood_leaves_the_others_their_share(daemon):
    daemon.start(BUDGET + session() + session("quiet", rest='event: "workqueue/*"'))
    flood(daemon, 2000)
    wait_until("the budget was spent", lambda: "budget" in check(daemon)[1])
    daemon.kernel.write([daemon.kernel.work(1, 2)])
    daemon.mark(0)
    assert daemon.sessions()["quiet"]["error"] is None
    daemon.stop()
    assert sum(len(trace.events) for trace in daemon.traces("quiet")) == 1


def age_state(path, field, change):
    """Each field of protos/folder_state.proto is a tag and eight bytes."""
    data = bytearray(path.read_bytes())
    (value,) = struct.unpack_from("<Q", data, 9 * field - 8)
    struct.pack_into("<Q", data, 9 * field - 8, value + change)
    path.write_bytes(data)


@pytest.mark.parametrize("field, change", [(4, 86400 - 3), (5, 3 - 86400)], ids=["running", "date"])
def test_the_next_day_has_a_new_budget(daemon, field, change):
    daemon.start(BUDGET + session())
    flood(daemon, 1500)
    daemon.stop()
    age_state(daemon.folder / ".s.state", field, change)
    daemon.start(BUDGET + session())
    wait_until("the day was over", lambda: check(daemon)[0] == 0)
    written = daemon.mark(5)
    daemon.stop()
    assert daemon.markers()[-5:] == written


def test_a_snapshot_without_budget_is_counted_and_the_next_file_tells(daemon):
    daemon.start("write_kb_per_day: 256 crash_percent: 0 " + flight())
    flood(daemon, 1000)
    results = [daemon.command("snapshot") for _ in range(10)]
    withheld = sum("withheld" in result.stderr for result in results)
    assert results[0].returncode == 0 and withheld == daemon.session()["withheld_snapshots"] > 0
    assert check(daemon)[0] == 1 and daemon.session()["loss"]["causes"]["budget"]["events"] > 4000
    daemon.reload(flight())
    assert check(daemon)[0] == 0
    assert (
        daemon.system.trace(daemon.snapshot()).all("identity")[0]["withheld_snapshots"] == withheld
    )


def test_a_snapshot_that_cannot_be_created_takes_no_room_in_the_folder(daemon):
    config = "quota_kb: 4096 " + flight()
    daemon.start(config)
    flood(daemon, 500)
    for second in range(120):  # folders take each name that the file could get
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() + second))
        (daemon.folder / f"s-0000000001-{date}.pftrace.partial").mkdir()
    assert "cannot create" in daemon.command("snapshot").stderr
    orphan = daemon.folder / "old-0000000001-20260101T000000Z.pftrace"
    orphan.write_bytes(bytes(4000 * KIB))
    daemon.reload(config)
    assert orphan.exists()


def test_the_folders_quota_counts_the_files_of_sessions_that_are_gone(daemon):
    daemon.start(session("old", SMALL_FILES))
    flood(daemon, 900)
    daemon.stop()
    (daemon.folder / "notes").write_text("")
    old = daemon.files("old")
    daemon.start("quota_kb: 1024 " + session(mode=SMALL_FILES) + flight(name="f"))
    assert [entry["quota_bytes"] for entry in daemon.sessions().values()] == [512 * KIB] * 2
    snapshot = daemon.snapshot()
    for _ in range(8):
        flood(daemon, 200)
        daemon.sessions()
    daemon.stop()
    left = daemon.files("old")
    # Room is kept for the next file, and is made by removing whole files.
    largest = max(path.stat().st_size for path in daemon.folder.iterdir())
    assert 1024 * KIB - 2 * largest < size_of(daemon) <= 1024 * KIB
    assert left == old[-len(left) :] != old
    assert snapshot.exists() and (daemon.folder / "notes").exists()


def test_one_limit_counts_the_kernels_buffers(daemon):
    sessions = "".join(session(f"s{n}", rest=f"{PRINT} buffer_kb: 256") for n in range(5))
    daemon.start(sessions, "--max-buffer-kb", "16384")
    cpus, size_kb = os.sysconf("SC_NPROCESSORS_ONLN"), int(
        (daemon.kernel.path / "buffer_size_kb").read_text()
    )
    assert (
        5 * (256 + cpus * size_kb) * KIB
        <= daemon.system.status()["config"]["memory_bytes"]
        <= 16384 * KIB
    )
    daemon.write(session(rest=f"{PRINT} buffer_kb: 256 kernel_buffer_kb: 16384"))
    result = daemon.command("reload")
    assert result.returncode == 2 and "the kernel's buffers" in result.stderr

    daemon.reload("memory_kb: 8192 " + session())
    recording = "record", "--system", "-c", daemon.config, "-t1ms", "-o", daemon.system.work / "out"
    daemon.config.write_text(
        "buffers { size_kb: 8192 } data_sources { config { name: 'linux.system_info' } }"
    )
    assert "the limit is" in daemon.command(*recording).stderr


def test_every_thread_has_the_configs_priority(daemon):
    def priorities():
        pids = [daemon.process.pid, *children(daemon.process.pid).values()]
        tasks = [task for pid in pids for task in pathlib.Path(f"/proc/{pid}/task").iterdir()]
        return {os.getpriority(os.PRIO_PROCESS, int(task.name)) for task in tasks}

    daemon.start("nice: 18 " + session())
    assert priorities() == {18}
    daemon.reload("nice: 19 " + session())
    assert priorities() == {19}


def test_status_has_recent_rates_and_the_times_of_the_last_event_and_write(daemon):
    daemon.start(session())
    assert daemon.session()["last_event_age_ms"] is None
    before = time.time() * 1000
    daemon.mark(1000)
    after = time.time() * 1000
    time.sleep(1)
    entry = daemon.session()
    assert (
        before - 5 <= entry["last_event_unix_ms"] <= after + 500
        and entry["last_write_unix_ms"] >= before
    )
    # The source has run for over a second, and at most as long as the session.
    assert 0.9 * 10**6 / entry["elapsed_ms"] <= entry["recent_events_per_second"] <= 1000


@pytest.mark.slow
def test_recent_rates_forget_an_old_burst(daemon):
    daemon.start(session())
    daemon.mark(5000)
    wait_until(
        "the rate fell",
        lambda: time.sleep(2) or daemon.session()["recent_events_per_second"] == 0,
        40,
    )
    assert daemon.session()["events_per_second"] > 100


def test_the_watchdog_is_fed_only_while_the_producer_answers(daemon):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(daemon.system.work / "notify"))
        manager.settimeout(30)
        daemon.peers.env |= {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "900000"}
        daemon.start(flight())
        assert [manager.recv(99) for _ in range(4)].count(b"WATCHDOG=1") >= 3
        written, producer = daemon.mark(3), children(daemon.process.pid)["tf-producer"]
        daemon.session()
        os.kill(producer, signal.SIGSTOP)
        try:
            daemon.wait_for_log("no longer fed")
            manager.settimeout(1)
            with pytest.raises(TimeoutError):
                for _ in range(20):
                    manager.recv(99)
            assert check(daemon) == (1, "s: a producer is stalled: it does not answer\n")
            daemon.wait_for_files(1)
        finally:
            os.kill(producer, signal.SIGCONT)
        manager.settimeout(30)
        assert manager.recv(99) == b"WATCHDOG=1"
    trace = daemon.traces()[0]
    assert (trace.markers, cause(trace)) == (written, "the producer is stalled")


def test_a_stalled_service_is_not_blamed_on_the_producer(daemon):
    daemon.peers.env["WATCHDOG_USEC"] = "6000000"
    daemon.start(flight())
    service = children(daemon.process.pid)["tf-service"]
    os.kill(service, signal.SIGSTOP)
    try:
        daemon.wait_for_log("the service does not answer")
    finally:
        os.kill(service, signal.SIGCONT)
    daemon.wait_for_files(1)
    assert cause(daemon.traces()[0]) == "the service is stalled"
