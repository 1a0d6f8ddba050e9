"""Sessions as the service's tests hold them, between them with every method."""
import struct

from fuzz.support import seeds as made
from support import wire
from support.scripted import CONTINUED, CONTINUES, NEEDS_PATCH, chunk, config, packet

MAX_SIZE = 4096
PRODUCER, CONSUMER, OTHER_CONSUMER = 0, 2, 3
METHODS = made.methods("src/service/producer_calls.c") | made.methods(
    "src/service/consumer_calls.c"
)
WAIT = made.step(0, made.LET_TIME_PASS)


def call(connection, method, manner=made.SEND_FRAME, **fields):
    kind = method.replace("Update", "Register") + "Request"
    invoke = {"service_id": 1, "method_id": METHODS[method]}
    invoke["args_proto"] = wire.encode(fields, kind) if fields else b""
    return made.step(connection, manner, request_id=2, msg_invoke_method=invoke)


def producer():
    flags = ["will_notify_on_start", "will_notify_on_stop", "handles_incremental_state_clear"]
    descriptor = {"name": "test", "id": 1} | dict.fromkeys(flags, True)
    return [
        made.step(PRODUCER, request_id=1, msg_bind_service={"service_name": "ProducerPort"}),
        call(
            PRODUCER,
            "InitializeConnection",
            made.SEND_WITH_MEMORY,
            producer_name="fuzz",
            producer_provided_shmem=True,
            shared_memory_page_size_hint_bytes=4096,
            smb_scraping_mode=1,
        ),
        call(PRODUCER, "GetAsyncCommand"),
        call(PRODUCER, "RegisterDataSource", data_source_descriptor=descriptor),
        call(PRODUCER, "UpdateDataSource", data_source_descriptor=descriptor),
    ]


def data():
    whole = packet("some text")
    page = struct.pack("<HQ", 0, 1 << 28 | 3) + chunk(0, whole[:6], flags=CONTINUES | NEEDS_PATCH)
    unfinished = struct.pack("<HQ", 4096, 1 << 28 | 1) + chunk(2, whole, whole)
    moves = [{"page": 0}, {"data": chunk(1, whole[6:], flags=CONTINUED)}]
    patch = {"writer_id": 1, "chunk_id": 0, "patches": [{"offset": 4, "data": whole[:4]}]}
    return [
        call(PRODUCER, "NotifyDataSourceStarted", data_source_id=1),
        call(PRODUCER, "RegisterTraceWriter", trace_writer_id=1, target_buffer=1),
        made.step(PRODUCER, made.FILL_MEMORY, page),
        made.step(PRODUCER, made.FILL_MEMORY, unfinished),
        call(
            PRODUCER,
            "CommitData",
            chunks_to_move=[move | {"target_buffer": 1} for move in moves],
            chunks_to_patch=[patch | {"target_buffer": 1}],
        ),
    ]


def seeds():
    flushed = call(PRODUCER, "CommitData", flush_request_id=1)
    stopped = call(PRODUCER, "NotifyDataSourceStopped", data_source_id=1)
    read, activate = call(CONSUMER, "ReadBuffers"), call(
        PRODUCER, "ActivateTriggers", trigger_names=["t"]
    )
    clone = [call(OTHER_CONSUMER, "CloneSession", session_id=1, max_age_ms=[5]), flushed]
    plain = ["GetTraceStats", "QueryServiceState", "QueryCapabilities", "SaveTraceForBugreport"]
    sessions = [
        (config(), [call(CONSUMER, "Flush"), flushed, read, call(CONSUMER, "DisableTracing")]),
        (config(compression_type=1), [*clone, call(OTHER_CONSUMER, "ReadBuffers")]),
        (config(write_into_file=True, duration_ms=9000), [WAIT, flushed, *clone, WAIT]),
        (
            config(flush_period_ms=900, incremental_state_config={"clear_period_ms": 800}),
            [WAIT, WAIT, *(call(CONSUMER, method) for method in plain), call(PRODUCER, "Sync")],
        ),
        (
            config(
                deferred_start=True, unique_session_name="n", session_semaphores=[{"name": "s"}]
            ),
            [
                call(CONSUMER, "StartTracing"),
                call(CONSUMER, "ChangeTraceConfig", trace_config=config()),
                call(CONSUMER, "Detach", key="k"),
                call(OTHER_CONSUMER, "Attach", key="k"),
                call(OTHER_CONSUMER, "FreeBuffers"),
            ],
        ),
        (
            config(exclusive_prio=1, lockdown_mode=2),
            [
                call(OTHER_CONSUMER, "EnableTracing", trace_config=config(exclusive_prio=2)),
                call(PRODUCER, "UnregisterTraceWriter", trace_writer_id=1),
                call(PRODUCER, "UnregisterDataSource", data_source_name="test"),
                made.step(PRODUCER, made.SEND_RAW, struct.pack("<I", 2), request_id=3),
                made.step(PRODUCER, made.HANG_UP),
            ],
        ),
    ]
    for mode in (1, 2, 4):
        trigger = {
            "name": "t",
            "stop_delay_ms": 700,
            "max_per_24_h": 2,
            "producer_name_regex": "f.*",
        }
        triggers = {"trigger_mode": mode, "trigger_timeout_ms": 9000, "triggers": [trigger]}
        sessions.append((config(trigger_config=triggers), [activate, WAIT, flushed]))
    for trace_config, steps in sessions:
        yield made.parts(
            *producer(),
            call(CONSUMER, "ObserveEvents", events_to_observe=[1, 2, 4]),
            call(CONSUMER, "EnableTracing", trace_config=trace_config),
            *data(),
            *steps,
            stopped,
            read,
        )
