"""What the service says of itself: slow sources, other sessions, causes of loss, and its priority.
Where Debian's upstream lacks a feature, the values are those of Perfetto v58.2's schema."""

import pathlib
import re
import time

import pytest

from support import wire
from support.filters import bytecode
from support.marks import both_services, long, slow
from support.scripted import CONTINUED, CONTINUES, Consumer, Producer, chunk, config, packet, texts
from support.trace import ZSTD_COMPRESSED, Trace

NAMED = {"data_source": [{"producer_name": "scripted", "data_source_name": "test"}]}


def events(packets, name):
    return [p["service_event"][name] for p in packets if name in p.get("service_event", {})]


@both_services
def test_a_source_that_misses_the_last_flush_is_named(peers, start_service, whose):
    start_service(whose)
    producer = Producer(peers)
    consumer = Consumer(peers).enable(config(duration_ms=50, flush_timeout_ms=50))
    producer.await_start()
    consumer.end()
    assert events(consumer.read(), "last_flush_slow_data_sources") == [NAMED]


@both_services
def test_a_source_that_has_missed_only_an_earlier_flush_is_not_named(peers, start_service, whose):
    start_service(whose)
    producer, recovered = Producer(peers), Producer(peers, "recovered")
    owner = Consumer(peers).enable(config(unique_session_name="s", flush_timeout_ms=2000))
    assert owner.call("Flush", timeout_ms=50) is None
    recovered.command("flush")
    clone = Consumer(peers)
    call = clone.start("CloneSession", unique_session_name="s")
    recovered.answer_flush()
    assert clone.reply(call, "CloneSession")["success"]
    assert events(clone.read(), "last_flush_slow_data_sources") == [NAMED] and producer


@both_services
def test_a_clone_tells_of_its_own_start_and_flush(peers, start_service, whose):
    start_service(whose)
    producer = Producer(peers)
    owner = Consumer(peers).enable(config(unique_session_name="s", flush_timeout_ms=50))
    producer.await_start()
    for _ in range(2):
        clone = Consumer(peers)
        assert clone.call("CloneSession", unique_session_name="s")["success"]
        packets = clone.read()
        assert events(packets, "clone_started") == [True]
        assert events(packets, "last_flush_slow_data_sources") == [NAMED]
    assert not events(owner.finish(), "clone_started")


@slow
@pytest.mark.parametrize("is_stopping", [False, True])
def test_a_clone_waits_beyond_5_s_for_a_producer_that_is_at_work(peers, start_service, is_stopping):
    start_service()
    producer = Producer(peers, flags={"will_notify_on_stop": True})
    owner = Consumer(peers).enable(
        config(unique_session_name="s", data_source_stop_timeout_ms=60000)
    )
    producer.await_start()
    if is_stopping:
        owner.call("DisableTracing")
    clone = Consumer(peers)
    call = clone.start("CloneSession", unique_session_name="s")
    for _ in range(65):  # each turn takes a little CPU time
        time.sleep(0.1)
    producer.commit(chunk(0, packet("late")))
    if is_stopping:
        producer.call("NotifyDataSourceStopped", data_source_id=producer.instance)
    else:
        producer.answer_flush()
    assert clone.reply(call, "CloneSession")["success"]
    packets = clone.read()
    assert texts(packets) == ["late"] and not events(packets, "last_flush_slow_data_sources")


def test_a_clone_names_a_source_that_is_too_slow_to_stop(peers, start_service):
    start_service()
    producer = Producer(peers, flags={"will_notify_on_stop": True})
    owner = Consumer(peers).enable(
        config(unique_session_name="s", flush_timeout_ms=50, data_source_stop_timeout_ms=60000)
    )
    producer.await_start()
    owner.call("DisableTracing")
    clone = Consumer(peers)
    assert clone.call("CloneSession", unique_session_name="s")["success"]
    assert events(clone.read(), "last_flush_slow_data_sources") == [NAMED]


@long
@both_services
def test_a_source_that_has_not_started_in_20_s_is_named(peers, start_service, whose):
    start_service(whose)
    producer = Producer(peers, flags={"will_notify_on_start": True, "no_flush": True})
    consumer = Consumer(peers).enable(config(duration_ms=21000))
    producer.await_start()
    consumer.end()
    assert events(consumer.read(), "slow_starting_data_sources") == [NAMED]


def test_concurrent_sessions(peers, start_service):
    start_service()
    earlier = Consumer(peers).enable(config(unique_session_name="earlier"))
    builtins = {"enable_concurrent_session_events": True}
    listener = Consumer(peers).enable(config(builtin_data_sources=builtins))
    later = Consumer(peers).enable(config(unique_session_name="later"))
    assert not any("concurrent_session_event" in found for found in later.finish())
    earlier.call("FreeBuffers")
    told = [
        p["concurrent_session_event"] for p in listener.finish() if "concurrent_session_event" in p
    ]
    disabled, configured, started, stopping = 1, 2, 3, 4
    assert [(event["session_name"], event["state"]) for event in told] == [
        ("earlier", started),
        *(("later", state) for state in (configured, started, stopping, disabled)),
        ("earlier", disabled),
    ]


@pytest.mark.parametrize(
    "chunks, bits",
    [
        ([chunk(2, packet("after"))], 2),
        ([chunk(1, b"abc", header=lambda _: b"\xff\x7f"), chunk(2, packet("after"))], 4),
        ([chunk(1, b"end", packet("after"), flags=CONTINUED)], 8),
        ([chunk(1, b"start", flags=CONTINUES), chunk(3, packet("after"))], 16 | 2),
        ([chunk(1, b"start", flags=CONTINUES), chunk(2, packet("after"))], 32),
        ([chunk(n, packet("x" * 3000)) for n in range(1, 40)], 64),
    ],
)
def test_a_mark_of_loss_gives_its_cause(peers, start_service, chunks, bits):
    start_service()
    producer = Producer(peers)
    consumer = Consumer(peers).enable(config(64))
    producer.await_start().commit(chunk(0, packet("first")))
    consumer.read()
    producer.commit(*chunks)
    marks = [
        p["previous_packet_dropped"] for p in consumer.finish() if "previous_packet_dropped" in p
    ]
    assert marks == [1 | bits]


def test_the_service_compresses_with_zstd(peers, start_service):
    start_service()
    producer = Producer(peers)
    consumer = Consumer(peers).enable(config(compression={"zstd": {"level": -3}}))
    producer.await_start().commit(chunk(0, packet("x" * 3000)))
    consumer.call("DisableTracing")
    consumer.end()
    (packed,) = consumer.read_bytes()
    assert list(dict(wire.fields_of(packed))) == [ZSTD_COMPRESSED] and len(packed) < 1500
    assert texts(Trace(b"\x0a" + wire.varint(len(packed)) + packed).packets) == ["x" * 3000]


@both_services
def test_an_invalid_priority_boost_is_refused(peers, start_service, whose):
    start_service(whose)
    for policy, priority in [(0, 1), (1, 21), (2, 0), (2, 100)]:
        boost = {"policy": policy, "priority": priority}
        assert (
            "priority" in Consumer(peers).enable(config(priority_boost=boost, duration_ms=1)).end()
        )


@both_services
def test_a_duration_that_counts_suspends(peers, start_service, whose):
    service = start_service(whose)
    producer = Producer(peers, flags={"no_flush": True})
    settings = config(duration_ms=2000, prefer_suspend_clock_for_duration=True)
    consumer = Consumer(peers).enable(settings)
    assert producer.await_start().config["prefer_suspend_clock_for_duration"]

    def has_boot_timer():
        infos = pathlib.Path(f"/proc/{service.pid}/fdinfo").iterdir()
        return any("clockid: 7\n" in info.read_text() for info in infos)

    assert has_boot_timer() and consumer.end() == ""


@both_services
def test_the_sizes_of_each_writers_chunks(peers, start_service, whose):
    start_service(whose)
    producer = Producer(peers)
    consumer = Consumer(peers).enable(config())
    fragments = [packet("x" * size) for size in (1, 25, 26, 3000, 3500)]
    producer.await_start().commit(*(chunk(n, data) for n, data in enumerate(fragments)))
    stats = [p["trace_stats"] for p in consumer.finish() if "trace_stats" in p][-1]
    assert stats["chunk_payload_histogram_def"][:7] == [8, 32, 128, 512, 1024, 2048, 4096]
    (writer,) = stats["writer_stats"]
    sizes = [4 + len(data) for data in fragments]
    assert writer["chunk_payload_histogram_counts"] == [1, 1, 1, 0, 0, 0, 2, 0, 0, 0, 0]
    assert sum(writer["chunk_payload_histogram_sum"]) == sum(sizes)


def test_no_library_is_loaded_before_its_use(peers, start_service):
    def loaded():
        maps = pathlib.Path(f"/proc/{service.pid}/maps").read_text()
        return set(re.findall(r"/lib(zstd|pcre2|systemd)", maps))

    service = start_service()
    Consumer(peers).enable(config(trace_filter={"bytecode": bytecode({})})).finish()
    assert not loaded()
    Consumer(peers).enable(config(compression={"zstd": {}}))
    assert loaded() == {"zstd"}
