"""What a service answers to our producer and to our consumer."""
from fuzz.support import seeds as made
from support import wire

MAX_SIZE = 2048
PRODUCER, CONSUMER = 0, 1


def bound(connection, source):
    methods = [{"id": id, "name": name} for name, id in made.methods(source).items()]
    answer = {"success": True, "service_id": 1, "methods": methods}
    return made.step(connection, request_id=1, msg_bind_service_reply=answer)


def reply(connection, request_id, method, has_more=False, manner=made.SEND_FRAME, **fields):
    message = wire.encode(fields, f"{method}Response") if fields else b""
    answer = {"success": True, "has_more": has_more, "reply_proto": message}
    return made.step(connection, manner, request_id=request_id, msg_invoke_method_reply=answer)


def command(**fields):
    return reply(PRODUCER, 3, "GetAsyncCommand", True, **fields)


def seeds():
    source = {"new_instance_id": 1, "config": wire.encode({"name": "test"}, "DataSourceConfig")}
    for is_remote in (False, True):
        yield made.parts(
            bound(PRODUCER, "src/service/producer_calls.c"),
            reply(PRODUCER, 2, "InitializeConnection", use_shmem_emulation=is_remote),
            reply(PRODUCER, 5, "Sync"),
            command(manner=made.SEND_WITH_MEMORY, setup_tracing={"shared_buffer_page_size_kb": 4}),
            command(setup_data_source=source),
            command(start_data_source=source),
            command(flush={"data_source_ids": [1], "request_id": 1}),
            command(clear_incremental_state={"data_source_ids": [1]}),
            command(stop_data_source={"instance_id": 1}),
        )
    events = {"all_data_sources_started": True, "clone_trigger_hit": {"trigger_name": "t"}}
    slices = [{"data": b"ab"}, {"data": b"c", "last_slice_for_packet": True}]
    yield made.parts(
        bound(CONSUMER, "src/service/consumer_calls.c"),
        reply(CONSUMER, 2, "ObserveEvents", True, events=events),
        reply(CONSUMER, 4, "Flush"),
        reply(CONSUMER, 5, "ReadBuffers", True, slices=slices),
        reply(CONSUMER, 5, "ReadBuffers", slices=slices[1:]),
        reply(CONSUMER, 6, "GetTraceStats", trace_stats={}),
        reply(CONSUMER, 7, "CloneSession", error="no"),
        reply(CONSUMER, 3, "EnableTracing", disabled=True, error="why"),
    )
    yield made.step(CONSUMER, request_id=0, msg_request_error={"error": "too many"})
