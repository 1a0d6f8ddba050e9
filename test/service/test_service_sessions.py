"""Sessions, flushes, triggers and clones, call by call, against both services where they agree."""
import platform
import re
import resource
import signal
import time

import pytest

from support import wire
from support.marks import both_services
from support.peers import wait_until
from support.scripted import Consumer, Producer, chunk, config, packet, texts
from support.trace import Trace

START, STOP, CLONE = 1, 2, 4
PROMISES = {"will_notify_on_start": 1, "will_notify_on_stop": 1}


def triggered(mode, timeout_ms=60000, **rule):
    return config(
        trigger_config={
            "trigger_mode": mode,
            "trigger_timeout_ms": timeout_ms,
            "triggers": [{"name": "t", **rule}],
        }
    )


@both_services
def test_a_source_gets_its_config_with_the_fields_that_we_do_not_know(peers, start_service, whose):
    start_service(whose)
    producer = Producer(peers)
    source = {"name": "test", "target_buffer_name": "second", "#7777": b"new", "legacy_config": "x"}
    forged = {"tracing_session_id": 99, "stop_timeout_ms": 1}
    Consumer(peers).enable(
        {
            "buffers": [{"size_kb": 64}, {"size_kb": 64, "name": "second"}],
            "data_sources": [{"config": source | forged}],
            "duration_ms": 50000,
        }
    ).socket.detach()
    wanted = source | {"target_buffer": 2, "trace_duration_ms": 50000}
    wanted |= {"tracing_session_id": 1, "stop_timeout_ms": 5000}
    assert wanted.items() <= producer.await_start().config.items()


@both_services
def test_the_packets_that_the_importer_needs(peers, start_service, whose):
    start_service(whose)
    producer = Producer(peers)
    before = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    consumer = Consumer(peers).enable(config(duration_ms=200, trace_uuid_msb=7, trace_uuid_lsb=-8))
    producer.await_start()
    started = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    assert producer.answer_flush()["flags"] == 0x12
    assert consumer.end() == ""
    packets = consumer.read()
    first = {key: value for found in reversed(packets) for key, value in found.items()}
    events = {key: p["timestamp"] for p in packets for key in p.get("service_event", {})}

    assert {p["trusted_packet_sequence_id"] for p in packets} == {1}
    assert list(events) == [
        "tracing_started",
        "all_data_sources_started",
        "flush_started",
        "all_data_sources_flushed",
        "tracing_disabled",
        "read_tracing_buffers_completed",
    ]
    assert before < events["tracing_started"] < started
    clocks = {c["clock_id"]: c["timestamp"] for c in first["clock_snapshot"]["clocks"]}
    assert set(range(1, 7)) <= set(clocks) and before < clocks[6] < started
    assert abs(clocks[1] - time.time_ns()) < 60e9
    assert first["clock_snapshot"]["primary_trace_clock"] == 6
    assert first["system_info"]["utsname"]["release"] == platform.release()
    assert first["trace_uuid"] == {"msb": 7, "lsb": -8}
    assert first["synchronization_marker"].hex() == "82477a76b28d42ba81dc33326d57a079"
    assert wire.decode(first["trace_config"], "TraceConfig")["duration_ms"] == 200
    assert first["trace_stats"]["final_flush_outcome"] == 1


@both_services
def test_builtin_packets_can_be_switched_off(peers, start_service, whose):
    start_service(whose)
    names = ["clock_snapshotting", "trace_config", "system_info", "service_events"]
    off = {f"disable_{name}": 1 for name in names}
    packets = Consumer(peers).enable(config(builtin_data_sources=off)).finish()
    found = {key for found in packets for key in found}
    assert not found & {"clock_snapshot", "trace_config", "system_info", "service_event"}


@both_services
def test_deferred_start_and_observed_events(peers, start_service, whose):
    start_service(whose)
    producer, consumer = Producer(peers, flags=PROMISES), Consumer(peers)
    stream = consumer.start("ObserveEvents", events_to_observe=[1, 2])
    consumer.enable(config(deferred_start=1))
    producer.command("setup_data_source")
    assert consumer.state()["tracing_sessions"][0]["state"] == "CONFIGURED"
    consumer.call("StartTracing")
    producer.await_start().call("NotifyDataSourceStarted", data_source_id=producer.instance)
    states, events = [], {}
    while "all_data_sources_started" not in events:
        events = consumer.reply(stream, "ObserveEvents")["events"]
        states += events.get("instance_state_changes", [])
    assert [state["state"] for state in states] == [1, 2]
    assert states[1]["producer_name"] == "scripted" and states[1]["data_source_name"] == "test"

    consumer.call("DisableTracing")
    producer.command("stop_data_source")
    producer.commit(chunk(0, packet("last words")))
    assert consumer.state()["tracing_sessions"][0]["state"] == "STOP_WAIT"
    producer.call("NotifyDataSourceStopped", data_source_id=producer.instance)
    assert consumer.end() == "" and texts(consumer.read()) == ["last words"]


@both_services
def test_producers_are_chosen_by_name_and_the_choice_can_widen(peers, start_service, whose):
    start_service(whose)
    producers = [Producer(peers, name) for name in ("app12", "app12x", "exact", "later")]
    entry = {
        "config": {"name": "test"},
        "producer_name_filter": ["exact"],
        "producer_name_regex_filter": [r"(?:app|b)\d+"],
    }
    consumer = Consumer(peers).enable(config(data_sources=[entry]))
    assert consumer.state()["tracing_sessions"][0]["num_data_sources"] == 2
    entry["producer_name_filter"].append("later")
    consumer.call("ChangeTraceConfig", trace_config=config(data_sources=[entry]))
    for index in (0, 2, 3):
        producers[index].await_start()
    assert consumer.state()["tracing_sessions"][0]["num_data_sources"] == 3


@both_services
def test_a_flush_answer_is_cumulative_across_sessions(peers, start_service, whose):
    start_service(whose)
    producer = Producer(peers)
    consumers = [Consumer(peers).enable(config()) for _ in range(2)]
    calls = []
    for consumer in consumers:
        calls.append(consumer.start("Flush", timeout_ms=50000))
        last = producer.command("flush")
    producer.call("CommitData", flush_request_id=last["request_id"])
    assert [c.reply(call, "Flush") for c, call in zip(consumers, calls)] == [{}, {}]


@both_services
def test_a_stuck_producer_delays_the_end_only_by_the_timeouts(peers, start_service, whose):
    start_service(whose)
    stuck, honest = Producer(peers, flags=PROMISES), Producer(peers)
    consumer = Consumer(peers).enable(
        config(duration_ms=300, flush_timeout_ms=200, data_source_stop_timeout_ms=200)
    )
    honest.await_start().commit(chunk(0, packet("a")))
    honest.answer_flush()
    assert consumer.end() == "" and texts(consumer.read()) == ["a"]
    assert consumer.stats()["final_flush_outcome"] == 2
    stuck.close()


@both_services
def test_periodic_flushes_and_clears(peers, start_service, whose):
    start_service(whose)
    producer = Producer(peers, flags={"handles_incremental_state_clear": 1})
    consumer = Consumer(peers).enable(
        config(flush_period_ms=100, incremental_state_config={"clear_period_ms": 50})
    )
    producer.await_start()
    assert [producer.answer_flush()["flags"] for _ in range(2)] == [0x11, 0x11]
    assert producer.command("clear_incremental_state") == {"data_source_ids": [producer.instance]}
    consumer.close()


def test_a_changed_config_can_add_a_clear_period(peers, start_service):
    start_service()
    producer = Producer(peers, flags={"handles_incremental_state_clear": 1})
    consumer = Consumer(peers).enable(config())
    producer.await_start()
    changed = config(incremental_state_config={"clear_period_ms": 50})
    assert consumer.call("ChangeTraceConfig", trace_config=changed, changes_triggers=True) == {}
    assert producer.command("clear_incremental_state") == {"data_source_ids": [producer.instance]}


@both_services
def test_registering_updating_and_unregistering(peers, start_service, whose):
    start_service(whose)
    consumer = Consumer(peers).enable(config())
    producer = Producer(peers, flags={"id": 5}).await_start()
    big = {
        "name": "test",
        "id": 5,
        "track_event_descriptor": wire.encode({"#50": b"x" * 100000}, "Trace"),
    }
    producer.call("UpdateDataSource", data_source_descriptor=big)
    producer.call("RegisterDataSource", data_source_descriptor=big | {"name": "other", "id": 6})
    sources = {
        s["ds_descriptor"]["name"]: s["ds_descriptor"] for s in consumer.state()["data_sources"]
    }
    assert (
        sources["test"]["track_event_descriptor"]
        == sources["other"]["track_event_descriptor"]
        == big["track_event_descriptor"]
    )
    producer.call("UnregisterDataSource", data_source_name="test")
    assert producer.command("stop_data_source") == {"instance_id": producer.instance}
    assert len(consumer.state()["data_sources"]) == 1


@both_services
@pytest.mark.parametrize(
    "bad, cause",
    [
        (config(0), "size_kb"),
        (config(4 << 20), "size_kb"),
        (config(buffers=[{"size_kb": 4}] * 129), "128 buffers"),
        (config(data_sources=[{"config": {"name": "a", "target_buffer": 1}}]), "target_buffer"),
        (config(data_sources=[{"config": {"target_buffer_name": "b"}}]), 'no buffer is named "b"'),
        (config(duration_ms=7 * 86400000 + 1), "duration_ms"),
        (triggered(STOP, 0), "trigger_timeout_ms"),
        (triggered(STOP) | {"duration_ms": 5}, "duration_ms"),
        (triggered(CLONE) | {"write_into_file": 1}, "write_into_file"),
        (config(write_into_file=1), "output_path"),
        (config(unique_session_name="taken"), "already exists"),
        (config(session_semaphores=[{"name": "s", "max_other_session_count": 9}]), "semaphore"),
    ],
)
def test_refused_configs(peers, start_service, whose, bad, cause):
    start_service(whose)
    first = Consumer(peers).enable(
        config(unique_session_name="taken", session_semaphores=[{"name": "s"}])
    )
    error = Consumer(peers).enable(bad).end()
    assert error and (whose == "upstream" or cause in error)
    assert first.state()["num_sessions"] == 1


def test_a_higher_exclusive_priority_ends_the_others(peers, start_service):
    start_service()
    plain = Consumer(peers).enable(config())
    exclusive = Consumer(peers).enable(config(exclusive_prio=2))
    assert "exclusive_prio" in plain.end()
    assert "exclusive_prio 2" in Consumer(peers).enable(config(exclusive_prio=2)).end()
    assert exclusive.state()["num_sessions"] == 1


@both_services
@pytest.mark.parametrize("mode", [START, STOP])
@pytest.mark.parametrize("veto", [{"producer_name_regex": "other.*"}, {"skip_probability": 1.0}])
def test_without_its_trigger_a_session_yields_nothing(peers, start_service, whose, mode, veto):
    start_service(whose)
    producer = Producer(peers, flags={"no_flush": 1})
    consumer = Consumer(peers).enable(triggered(mode, 500, **veto))
    producer.call("ActivateTriggers", trigger_names=["t", "unknown"])
    assert consumer.end() == "" and consumer.read() == []


@both_services
def test_max_per_24_h_counts_across_sessions(peers, start_service, whose):
    start_service(whose)
    producer, found = Producer(peers, source="none"), []
    for _ in range(2):
        consumer = Consumer(peers).enable(triggered(STOP, 500, max_per_24_h=1))
        producer.call("ActivateTriggers", trigger_names=["t"])
        consumer.end()
        found.append([p["trigger"]["trigger_name"] for p in consumer.read() if "trigger" in p])
    assert found == [["t"], []]


@both_services
@pytest.mark.parametrize(
    "flag, second", [("", ["a", "b"]), ("transfer_on_clone", ["b"]), ("clear_before_clone", ["b"])]
)
def test_what_a_second_clone_holds(peers, start_service, whose, flag, second):
    start_service(whose)
    producer = Producer(peers)
    buffer = {"size_kb": 64} | ({flag: 1} if flag else {})
    original = Consumer(peers).enable(config(buffers=[buffer], unique_session_name="name"))
    producer.await_start()
    found, uuids = [], set()
    for i, text in enumerate("ab"):
        cloner = Consumer(peers)
        call = cloner.start("CloneSession", unique_session_name="name")
        command = producer.command("flush")
        producer.commit(chunk(i, packet(text)))
        producer.call("CommitData", flush_request_id=command["request_id"])
        uuids.add(cloner.reply(call, "CloneSession")["uuid_msb"])
        found.append(texts(cloner.read()))
    assert command["flags"] == 0x13 and len(uuids) == 2 and found == [["a"], second]
    assert texts(original.finish()) == ([] if flag == "transfer_on_clone" else second)


@both_services
def test_a_bugreport_takes_the_best_score(peers, start_service, whose):
    start_service(whose)
    assert not Consumer(peers).call("CloneSession", session_id=2**64 - 1)["success"]
    sessions = [Consumer(peers).enable(config(bugreport_score=score)) for score in (1, 9, 5)]
    cloner = Consumer(peers)
    assert cloner.call("CloneSession", session_id=2**64 - 1)["success"]
    (echo,) = [p["trace_config"] for p in cloner.read() if "trace_config" in p]
    assert wire.decode(echo, "TraceConfig")["bugreport_score"] == 9 and sessions


def test_a_clone_of_a_file_session_has_the_file_so_far(peers, start_service, tmp_path):
    start_service()
    producer = Producer(peers, flags={"no_flush": 1})
    path = tmp_path / "original"
    original = Consumer(peers).enable(
        config(write_into_file=1, output_path=str(path), file_write_period_ms=100)
    )
    producer.await_start().commit(chunk(0, packet("written")))
    wait_until("it was written", lambda: b"written" in path.read_bytes())
    producer.commit(chunk(1, packet("later")))
    assert "descriptor" in Consumer(peers).call("CloneSession", session_id=1)["error"]
    with open(tmp_path / "clone", "wb") as file:
        reply = Consumer(peers).call("CloneSession", [file.fileno()], session_id=1)
    assert reply["was_write_into_file"]
    assert texts(Trace.read(tmp_path / "clone").packets) == ["written", "later"]
    assert original.call("ReadBuffers") is None


@both_services
def test_max_file_size_ends_the_session(peers, start_service, whose, tmp_path):
    start_service(whose)
    producer, path = Producer(peers, flags={"no_flush": 1}), tmp_path / "trace"
    settings = {"output_path": str(path), "file_write_period_ms": 100, "max_file_size_bytes": 30000}
    consumer = Consumer(peers).enable(config(write_into_file=1, **settings))
    producer.await_start().commit(*(chunk(i, packet("x" * 4000)) for i in range(20)))
    assert consumer.end() == ""
    assert 25000 < path.stat().st_size <= 30000 and len(texts(Trace.read(path).packets)) >= 6
    assert Consumer(peers).enable(config(write_into_file=1, **settings)).end()  # the file exists


def test_a_file_that_cannot_grow_is_left_whole_and_reported(peers, start_service, tmp_path):
    service = start_service()
    producer, path = Producer(peers, flags={"no_flush": 1}), tmp_path / "trace"
    consumer = Consumer(peers).enable(config(write_into_file=1, output_path=str(path)))
    resource.prlimit(service.pid, resource.RLIMIT_FSIZE, (50000, 50000))
    producer.await_start().commit(*(chunk(i, packet("x" * 4000)) for i in range(40)))
    assert "File too large" in consumer.end()
    assert len(texts(Trace.read(path).packets)) == 12


@pytest.mark.parametrize("how", ["consumer dies", "service ends"])
def test_a_file_gets_its_last_data(peers, start_service, tmp_path, how):
    service = start_service()
    producer, path = Producer(peers, flags={"no_flush": 1}), tmp_path / "trace"
    consumer = Consumer(peers).enable(
        config(write_into_file=1, output_path=str(path), file_write_period_ms=1000000)
    )
    producer.await_start().commit(chunk(0, packet("last")))
    if how == "consumer dies":
        consumer.close()
        wait_until("the session went", lambda: not Consumer(peers).state()["num_sessions"])
    else:
        service.send_signal(signal.SIGTERM)
        assert service.wait(60) == 0 and "shutting down" in consumer.end()
    assert texts(Trace.read(path).packets) == ["last"]


def record_into(peers, path):
    """Returns the consumer of a session that has a packet, and has not yet written to its file."""
    consumer = Consumer(peers).enable(
        config(write_into_file=1, output_path=str(path), file_write_period_ms=1000000)
    )
    producer = Producer(peers, flags={"no_flush": 1})
    producer.await_start().commit(chunk(0, packet("last")))
    producer.close()
    return consumer


@both_services
def test_a_file_session_that_is_displaced_writes_what_it_holds(
    peers, start_service, whose, tmp_path
):
    start_service(whose)
    consumer = record_into(peers, tmp_path / "trace")
    exclusive = Consumer(peers).enable(config(exclusive_prio=1))
    assert consumer.end() and exclusive
    assert texts(Trace.read(tmp_path / "trace").packets) == ["last"]


@both_services
def test_freeing_a_file_session_answers_the_call_that_began_it(
    peers, start_service, whose, tmp_path
):
    start_service(whose)
    consumer = record_into(peers, tmp_path / "trace")
    consumer.call("FreeBuffers")
    assert consumer.reply(consumer.ending, "EnableTracing")["disabled"]
    wait_until("the session went", lambda: not consumer.state()["num_sessions"])
    assert texts(Trace.read(tmp_path / "trace").packets) == ["last"]


def wake_ups(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(re.findall(r"^voluntary_ctxt_switches:\s+(\d+)", status.read(), re.M)[0])


def test_an_idle_service_has_no_timer(peers, start_service):
    service = start_service()
    producer = Producer(peers, flags={"no_flush": 1})
    used = Consumer(peers).enable(config(duration_ms=50, flush_period_ms=10))
    used.end()
    used.close()
    ring = Consumer(peers).enable(config())
    time.sleep(0.5)
    before = wake_ups(service.pid)
    # Its wait has no timeout: that is the fourth argument of epoll_wait and epoll_pwait.
    with open(f"/proc/{service.pid}/syscall") as call:
        assert int(call.read().split()[4], 16) & 0xFFFFFFFF == 0xFFFFFFFF
    time.sleep(1)
    assert wake_ups(service.pid) == before and producer and ring
