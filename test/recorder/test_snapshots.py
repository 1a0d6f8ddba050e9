"""A flight recorder's triggers, when rings wrap, memory is short and writes fail."""
import os
import resource
import time

import pytest

from support.marks import threads
from support.peers import wait_until
from support.scripted import Consumer, config
from support.standing import PRINT, flight, session
from support.trace import Trace

pytestmark = threads
LIMITED = 'trigger: "t" min_interval_seconds: 3600'


def fire(daemon):
    """Writes a marker for the trigger, and gives its text."""
    (text,) = daemon.mark(1)
    assert daemon.command("trigger", "t").stderr == ""
    return text


def await_saved(daemon, count):
    wait_until(f"{count} were saved", lambda: daemon.sessions()["s"]["snapshots"] == count)


def await_pending(daemon, count):
    wait_until(f"{count} were pending", lambda: daemon.sessions()["s"]["pending_triggers"] == count)
    # Its clone is asked for at once. This one's flush ends after that one's.
    assert daemon.command("snapshot", "-o", os.devnull).returncode == 0


def test_triggers_that_are_put_off_share_a_file_and_are_no_sessions(daemon):
    daemon.start(flight(LIMITED))
    first = fire(daemon)
    await_saved(daemon, 1)
    later = [fire(daemon) for _ in range(3)]
    assert daemon.command("trigger", *["t"] * 400).returncode == 0
    assert [entry["state"] for entry in daemon.sessions().values()] == ["started"]
    daemon.stop()
    assert [Trace.read(path).markers for path in daemon.files()] == [[first], [first, *later]]
    assert len(Trace.read(daemon.files()[1]).all("trigger")) == 256


# A ring and one snapshot of it, and for each CPU the kernel's buffer and the ring of names.
LEAST_KB = 2 * 1024 + os.sysconf("SC_NPROCESSORS_ONLN") * (32 + 68)


@pytest.mark.parametrize("memory", [[], ["--max-buffer-kb", str(LEAST_KB)]], ids=["ample", "least"])
def test_no_trigger_loses_its_events_to_a_ring_that_wraps(daemon, memory):
    buffer = "kernel_buffer_kb: 32 trace_config { buffers { size_kb: 1024 } }"
    daemon.start(
        session(mode=f"flight_recorder {{ {LIMITED} }}", rest=f"{PRINT} {buffer}"), *memory
    )
    fired = [fire(daemon)]
    await_saved(daemon, 1)
    for count in range(1, 5):
        daemon.mark(5000, 300)
        fired.append(fire(daemon))
        await_saved(daemon, count)
        time.sleep(2 if memory else 0.5)  # without the memory, the clone is tried again after 1 s
    daemon.stop()
    assert [Trace.read(path).markers[-1] for path in daemon.files()] == fired


def test_a_delay_longer_than_the_ring_keeps_the_event_and_the_end(daemon):
    daemon.start(flight('trigger: "t" delay_ms: 3600000'))
    event = fire(daemon)
    await_pending(daemon, 1)
    after = daemon.mark(10000, 300)
    daemon.stop()
    assert [Trace.read(path).markers[-1] for path in daemon.files()] == [event, after[-1]]


def test_a_delay_ends_by_itself(daemon):
    daemon.start(flight('trigger: "t" delay_ms: 3000'))
    written = [fire(daemon), *daemon.mark(3)]
    await_saved(daemon, 1)
    trace = Trace.read(daemon.files()[0])
    assert trace.markers == written and trace.all("trigger")[0]["stop_delay_ms"] == 3000


def test_a_buffer_that_a_clone_empties_loses_nothing(daemon):
    buffer = "trace_config { buffers { size_kb: 1024 transfer_on_clone: true } }"
    daemon.start(session(mode=f"flight_recorder {{ {LIMITED} }}", rest=f"{PRINT} {buffer}"))
    fired = [fire(daemon)]
    await_saved(daemon, 1)
    fired += [fire(daemon) for _ in range(3)]
    daemon.stop()
    assert daemon.markers() == fired and len(daemon.files()) == 2


def test_a_write_that_fails_is_tried_again_with_the_same_events(daemon):
    daemon.start(flight(LIMITED))
    written = daemon.mark(1000, 300)
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (100000, unlimited[1]))
    written.append(fire(daemon))
    wait_until("it failed", lambda: daemon.sessions()["s"]["error"])
    assert not daemon.files()
    daemon.mark(10000, 300)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, unlimited)
    await_saved(daemon, 1)
    assert daemon.markers() == written


def test_a_snapshot_that_outgrows_the_quota_keeps_its_newest_events(daemon, kernel):
    """The ring is as large as the quota, and a long config comes on top of it."""
    padding = f'producers {{ producer_name: "{os.urandom(50000).hex()}" }}'
    rest = f"{PRINT} quota_kb: 256"
    buffer = f"trace_config {{ buffers {{ size_kb: 256 }} {padding} }}"
    daemon.start(session(mode="flight_recorder {}", rest=f"{rest} {buffer}"))
    written = [os.urandom(300).hex() for _ in range(1000)]
    kernel.write([kernel.capture.mark(text) for text in written])
    written += daemon.mark(1)
    assert daemon.command("snapshot").returncode == 0
    (path,) = daemon.files()
    kept = daemon.markers()
    assert 100 < len(kept) and kept == written[-len(kept) :] and path.stat().st_size <= 256 << 10


def test_an_exclusive_session_ends_the_recording_but_not_what_is_pending(daemon, peers):
    daemon.start(flight(LIMITED))
    fire(daemon)
    await_saved(daemon, 1)
    event = fire(daemon)
    await_pending(daemon, 1)
    Consumer(peers).enable(config(exclusive_prio=1))
    wait_until("it was saved", lambda: len(daemon.files()) == 2)
    assert Trace.read(daemon.files()[1]).markers[-1] == event


def test_a_finished_snapshot_takes_no_more_blocks_than_its_size(daemon):
    daemon.start(flight())
    assert daemon.sessions()["s"]["reserved_bytes"] > 1 << 20
    daemon.command("snapshot")
    status = daemon.files()[0].stat()
    assert status.st_blocks * 512 < status.st_size + (64 << 10)
    assert daemon.sessions()["s"]["reserved_bytes"] > 1 << 20 and sorted(
        os.listdir(daemon.folder)
    ) == [".s.state", daemon.files()[0].name]


def test_the_reserve_for_untrusted_snapshots_goes_with_the_last_trigger(daemon):
    daemon.start(flight())
    one = daemon.session()["reserved_bytes"]
    daemon.reload(flight('trigger: "t"'))
    assert daemon.session()["reserved_bytes"] == 2 * one > 0
    daemon.reload(flight())
    assert daemon.session()["reserved_bytes"] == one
