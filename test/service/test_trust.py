"""A program of another user records, but has no say over the kernel's data."""
import os
import pathlib
import shutil
import subprocess
import tempfile

import pytest

from support import versions, wire
from support.peers import ftrace, source, wait_until
from support.product import missing, run
from support.scripted import Consumer, Producer, chunk, config, packet, texts
from support.standing import session
from support.trace import Trace

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
OTHER_UID = 12345
NOTIFIES = {"will_notify_on_start": 1, "will_notify_on_stop": 1}
SHARED_RING = "trace_config { buffers { size_kb: 512 } %s }" % (ftrace("print") + source("test"))


@pytest.fixture(autouse=True)
def reachable_socket(peers):
    peers.env["PERFETTO_PRODUCER_SOCK_NAME"] = f"@{peers.work}/producer"


def untrusted_producer(peers, **settings):
    os.seteuid(OTHER_UID)
    try:
        return Producer(peers, **settings)
    finally:
        os.seteuid(0)


def flood(producer, count, first_id=0):
    for number in range(first_id, first_id + count):
        producer.commit(chunk(number, packet(f"{number:04000}")))


@pytest.mark.parametrize(
    "name, is_admitted",
    [
        ("linux.ftrace", False),
        ("linux.perf", False),
        ("traceferry.libraries", False),
        ("android.log", False),
        ("android.surfaceflinger.frametimeline", True),
        ("track_event", True),
        ("linuxcnc.motion", True),
    ],
)
def test_the_names_of_kernel_sources_are_reserved(peers, start_service, name, is_admitted):
    start_service()
    producer = untrusted_producer(peers, source=name)
    offered = [entry["ds_descriptor"]["name"] for entry in Consumer(peers).state()["data_sources"]]
    assert offered == [name] * is_admitted and producer


# By Perfetto's numbers: ftrace_events, process_tree, sys_stats, process_stats, ftrace_stats,
# trigger, perf_sample, clone_snapshot_trigger and generic_kernel_task_state_event.
@pytest.mark.parametrize("number", [1, 2, 7, 9, 34, 46, 66, 113, 117])
@pytest.mark.parametrize("is_trusted", [False, True])
def test_kernel_packets_pass_from_no_other_source_either(peers, start_service, number, is_trusted):
    start_service("ours", *["--trust-user", str(OTHER_UID)] * is_trusted)
    producer = untrusted_producer(peers)
    consumer = Consumer(peers).enable(config())
    forged = packet("forged") + wire.varint(number << 3 | 2) + b"\0"
    producer.await_start().commit(chunk(0, packet("own"), forged))
    assert texts(consumer.finish()) == ["own"] + ["forged"] * is_trusted


def test_an_unknown_user_cannot_be_trusted(peers):
    result = run("service", "--trust-user", "no such user", env=peers.env)
    assert result.returncode == 2 and "no such user" in result.stderr


@pytest.mark.parametrize("policy", [1, 2], ids=["ring", "discard"])
@pytest.mark.parametrize("trusted_comes", ["first", "last"])
def test_a_flood_leaves_half_of_a_shared_buffer(peers, start_service, policy, trusted_comes):
    start_service()
    trusted, untrusted = Producer(peers), untrusted_producer(peers)
    consumer = Consumer(peers).enable(config(256, policy))
    steps = [(trusted.await_start(), 30), (untrusted.await_start(), 200)]
    for producer, count in steps if trusted_comes == "first" else reversed(steps):
        flood(producer, count)
    packets = consumer.finish()
    ours, theirs = (
        list(map(int, texts(p for p in packets if p["trusted_uid"] == uid)))
        for uid in (0, OTHER_UID)
    )
    assert ours == list(range(30)) and 30 <= len(theirs) <= 34
    start = 200 - len(theirs) if policy == 1 else 0
    assert theirs == list(range(start, start + len(theirs)))


def test_alone_it_has_the_whole_buffer(peers, start_service):
    start_service()
    untrusted = untrusted_producer(peers)
    consumer = Consumer(peers).enable(config(256))
    flood(untrusted.await_start(), 60)
    assert len(texts(consumer.finish())) == 60


def test_it_neither_flushes_nor_holds_up_a_flight_recorder(daemon, peers):
    """It answers nothing, and the session would wait an hour for a trusted one to stop."""
    patient = SHARED_RING.replace("buffers", "data_source_stop_timeout_ms: 3600000 buffers")
    daemon.start(session(mode="flight_recorder {}", rest=patient))
    written = daemon.mark(100)
    daemon.command("snapshot")
    untrusted = untrusted_producer(peers, flags=NOTIFIES).await_start()
    flood(untrusted, 500)
    trace = Trace.read(pathlib.Path(daemon.command("snapshot").stdout.strip()))
    assert trace.markers == written and texts(trace.packets)[-1] == f"{499:04000}"
    times = {
        name: found["timestamp"]
        for found in trace.packets
        for name in found.get("service_event", {})
    }
    assert times["all_data_sources_flushed"] - times["flush_started"] < 4e9  # the default is 5 s

    daemon.reload(session(mode="flight_recorder { seconds: 9 }", rest=patient), "reloaded")
    daemon.stop()


@pytest.mark.long
def test_chromium_records_as_another_user(peers, start_service):
    """It is built on Perfetto's SDK. Its network namespace has no way out."""
    if not shutil.which("chromium"):
        missing("no chromium; run tools/install-packages long")
    versions.note_program("chromium")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.chown(home, OTHER_UID, OTHER_UID)
        peers.env["PERFETTO_PRODUCER_SOCK_NAME"] = f"{home}/producer.sock"
        start_service()
        options = "--headless --no-sandbox --disable-gpu --remote-debugging-port=0 --no-first-run"
        browser = subprocess.Popen(
            [
                *["unshare", "-n", "setpriv", f"--reuid={OTHER_UID}", f"--regid={OTHER_UID}"],
                *["--clear-groups", "chromium", *options.split(), f"--user-data-dir={home}"],
                *["--enable-features=EnablePerfettoSystemTracing", "about:blank"],
            ],
            env=peers.env | {"HOME": home},
            start_new_session=True,
        )
        try:
            wait_until("it connected", lambda: "track_event" in run("status", env=peers.env).stdout)
            arguments = ["record", "--system", "-c", "-", "-t", "3s", "-o", peers.work / "out"]
            assert run(*arguments, input=source("track_event"), env=peers.env).returncode == 0
        finally:
            os.killpg(browser.pid, 9)
            browser.wait()
    trace = Trace.read(peers.work / "out")
    users = {found["trusted_uid"] for found in trace.packets if "track_event" in found}
    assert users == {OTHER_UID}
    assert trace.all("trace_stats")[-1]["invalid_packets"] == 0
