"""The stated limits, each at its value and just past it, under a cap on memory and CPU time."""
import contextlib
import os
import resource
import struct

import pytest

from support import wire
from support.compiled import build
from support.marks import optimised
from support.peers import ftrace
from support.product import OPTIMISED, run
from support.scripted import Client, Consumer, Producer, chunk, config, packet, texts
from support.trace import Trace

pytestmark = optimised
CAPPED = ["prlimit", f"--as={512 << 20}", "--cpu=30", OPTIMISED]
KIB, MIB, OTHER_UID = 1 << 10, 1 << 20, 12345


def capped(*arguments, **options):
    return run(*CAPPED[1:], *arguments, program=CAPPED[0], **options)


@pytest.fixture
def service(peers):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    peers.env["PERFETTO_PRODUCER_SOCK_NAME"] = f"@{peers.work}/producer"
    peers.env["PERFETTO_CONSUMER_SOCK_NAME"] = f"@{peers.work}/consumer"
    options = "--set-socket-permissions", "0:0666:0:0666", "--max-buffer-kb", str(8 << 20)
    process = peers.start_service(*options, program=[*CAPPED, "service"])
    yield peers
    assert process.poll() is None, peers.log("service")


def refusal(peers, trace_config):
    consumer = Consumer(peers).enable(trace_config)
    return consumer.end() if consumer.replies[consumer.ending] else ""


def triggers(count):
    listed = [{"name": f"t{i}"} for i in range(count)]
    return config(
        trigger_config={"trigger_mode": 2, "trigger_timeout_ms": 9999, "triggers": listed}
    )


def of_size(size):
    bare = len(wire.encode(config() | {"#999": b"x" * 20000}, "TraceConfig")) - 20000
    return config() | {"#999": b"x" * (size - bare)}


@pytest.mark.parametrize(
    "limit, make, message",
    [
        (128, lambda n: config(buffers=[{"size_kb": 4}] * n), "128 buffers"),
        (4 * MIB - 1, config, "size_kb"),
        (127 * KIB, of_size, "127 KiB"),
        (1024, lambda n: config(sources=["s"] * n), "1024 data sources"),
        (1024, triggers, "1024 triggers"),
        (7 * 86400000, lambda n: config(duration_ms=n), "duration_ms"),
    ],
)
def test_a_session(service, limit, make, message):
    assert refusal(service, make(limit)) == "" and message in refusal(service, make(limit + 1))


@contextlib.contextmanager
def as_user(uid):
    if os.geteuid():
        pytest.skip("only root can be another user")
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def connections(peers, port, most):
    """As many as the service takes."""
    held = []
    with contextlib.suppress(KeyError, ConnectionError, EOFError):
        while len(held) <= most:
            held.append(Client(peers.env[f"PERFETTO_{port.upper()}_SOCK_NAME"], f"{port}Port"))
    return held


@pytest.mark.parametrize("port, each", [("Producer", 256), ("Consumer", 32)])
def test_connections(service, port, each):
    total = {"Producer": 1024, "Consumer": 256}[port]
    groups = []
    for uid in range(OTHER_UID, OTHER_UID + total * 3 // 4 // each + 1):
        with as_user(uid):
            groups.append(connections(service, port, each))
    assert [len(group) for group in groups] == [each] * (len(groups) - 1) + [0]
    assert len(connections(service, port, total)) == total // 4


def test_sessions(service):
    with as_user(OTHER_UID):
        held = [Consumer(service).enable(config(4)) for _ in range(16)]
        assert "16 sessions for one user" in refusal(service, config(4))
    held += [Consumer(service).enable(config(4)) for _ in range(48)]
    assert "64 sessions" in refusal(service, config(4)) and held[-1].state()["num_sessions"] == 64


def register(producer, name, size=0):
    bare = len(wire.encode({"name": name, "#999": b"x" * 20000}, "DataSourceDescriptor")) - 20000
    descriptor = {"name": name, "#999": b"x" * max(size - bare, 0)}
    return producer.call("RegisterDataSource", data_source_descriptor=descriptor).get("error", "")


def test_data_sources(service):
    producer = Producer(service)
    assert register(producer, "big", 127 * KIB) == "" and register(producer, "no", 127 * KIB + 1)
    assert [bool(register(producer, f"s{i}")) for i in range(1023)] == [False] * 1022 + [True]
    with as_user(OTHER_UID):
        producer = Producer(service)
    refusals = [register(producer, f"s{i}", 64 * KIB) for i in range(256)]
    assert not any(refusals[:-1]) and "16 MiB" in refusals[-1]  # each takes some bytes besides


def test_triggers_in_a_call_and_waiting_flushes(service):
    producer, consumer = Producer(service), Consumer(service).enable(config())
    replies = [producer.call("ActivateTriggers", trigger_names=["t"] * n) for n in (64, 65)]
    assert [reply is None for reply in replies] == [False, True]
    calls = [consumer.start("Flush", timeout_ms=600000) for _ in range(1001)]
    assert consumer.reply(calls[-1], "Flush") is None
    assert not any(consumer.replies[call] for call in calls)


def test_writers(service):
    producer = Producer(service, flags={"no_flush": 1})
    consumer = Consumer(service).enable(config(32768))
    producer.await_start()
    for first in range(1, 4098, 17):
        producer.commit(*(chunk(0, packet("x"), writer=first + i) for i in range(17)))
    assert consumer.stats()["buffer_stats"][0]["chunks_discarded"] == 1
    assert len(texts(consumer.finish())) == 4096


@pytest.mark.parametrize("asked, given", [(32 * MIB, 32 * MIB), (32 * MIB + 4096, 32 * MIB)])
def test_shared_memory(service, asked, given):
    producer = Producer(service, shared_memory_size_hint_bytes=asked)
    consumer = Consumer(service).enable(config())
    assert len(producer.await_start().memory) == given and consumer


def test_a_frame(service):
    client = Consumer(service)
    bind = {"request_id": 9, "msg_bind_service": {"service_name": "ConsumerPort"}}
    bare = 4 + len(wire.encode(bind | {"#999": b"x" * 20000}, "IPCFrame")) - 20000
    client.send(bind | {"#999": b"x" * (128 * KIB - bare)})
    assert client.receive()["request_id"] == 9
    with pytest.raises((EOFError, ConnectionError)):
        client.send(bind | {"#999": b"x" * (128 * KIB - bare + 1)})
        client.receive()


def own(options):
    return ftrace(options=options)


def events(count):
    return " ".join(f"kernel_event: 'e{i}'" for i in range(count))


def standing(*bodies):
    return "".join(f"session {{ {body} }}" for body in bodies)


@pytest.mark.parametrize(
    "limit, make, message",
    [
        (4 * MIB, lambda n: ftrace().ljust(n), "4 MiB"),
        (256, lambda n: own("self_describe: 'a' " * n), "256"),
        (16, lambda n: own("trigger { name: 'n' event: 'e' } " * n), "16"),
        (16, lambda n: standing(*(f"name: 's{i}' continuous {{}}" for i in range(n))), "16"),
        (64, lambda n: standing(f"name: '{'s' * n}' continuous {{}}"), "64"),
        (
            16,
            lambda n: standing("name: 's' flight_recorder {" + events(n) + "}"),
            "16",
        ),
        (-256, lambda n: standing(f"name: 's' continuous {{}} quota_kb: {-n}"), "256"),
        (-32, lambda n: standing(f"name: 's' continuous {{ file_kb: {-n} }}"), "32"),
        (-100, lambda n: standing(f"name: 's' continuous {{ flush_period_ms: {-n} }}"), "100"),
    ],
)
def test_a_config(kernel, limit, make, message):
    within, past = (
        capped("check", "--tracefs", kernel.path, "-c", "-", input=make(n))
        for n in (limit, limit + 1)
    )
    assert within.returncode in (0, 1) and not within.stderr
    assert past.returncode == 2 and message in past.stderr


@pytest.mark.parametrize(
    "limit, make, message",
    [
        (128, lambda n: "main" + "".join(f" a{i}=\\1" for i in range(n)), "128"),
        (16 * KIB, lambda n: "main".ljust(n), "16"),
    ],
)
def test_a_probes_definition(limit, make, message):
    within, past = (
        capped("probe", "-x", OPTIMISED, "--dry-run", make(n)) for n in (limit, limit + 1)
    )
    assert within.returncode == 0 and past.returncode == 2 and message in past.stderr


def test_probes_of_a_command(tmp_path):
    app = build(tmp_path / "app")
    within, past = (
        capped("probe", "-x", app, "--dry-run", *(f"e{i}=main" for i in range(count)))
        for count in (512, 513)
    )
    assert len(within.stdout.splitlines()) == 512 and "512" in past.stderr and past.returncode == 2


def converted(capture):
    result = capped("convert", capture.folder, "-o", capture.folder / "out")
    return Trace.read(capture.folder / "out"), result.stderr


def test_cpus(capture):
    for cpu in (1023, 1024):
        capture.add(capture.mark(f"on {cpu}"), cpu=cpu)
    trace, log = converted(capture)
    assert trace.markers == ["on 1023"] and "1024" in log


def test_fields_in_a_format(capture):
    for count in (1024, 1025):
        fields = [(f"u8 f{i}", "B") for i in range(count - 4)]  # and the common ones
        capture.add(capture.event(f"g/with_{count}", *fields)(*[1] * len(fields)))
    trace, log = converted(capture)
    assert trace.names == {"with_1024"} and "1024 fields" in log


def test_a_string_from_printk_formats(capture):
    event = capture.event("g/e", ("const char * text", "Q"))
    capture.write("printk_formats", f'0x10 : "{"a" * 4096}"\n0x20 : "{"b" * 4097}"\n')
    capture.add(event(0x10), event(0x20))
    assert [found.fields["text"] for found in converted(capture)[0].events] == [
        "a" * 4096,
        "b" * 4096,
    ]


def test_the_size_of_a_text_file(capture):
    capture.add(capture.event("g/e", ("const char * text", "Q"))(0x10))
    for size, text in (64 * MIB, "found"), (64 * MIB + 1, "0x10"):
        capture.write("printk_formats", '0x10 : "found"\n'.ljust(size))
        assert converted(capture)[0].events[0].fields["text"] == text


def test_the_size_of_a_sub_buffer(capture):
    header = (capture.folder / "events/header_page").read_text()
    for size, is_refused in (16 * MIB, False), (16 * MIB + 1, True):
        capture.write("events/header_page", header.replace("size:4080", f"size:{size - 16}"))
        capture.write("per_cpu/cpu0/trace_pipe_raw", struct.pack("<QQ", 1, 0).ljust(size, b"\0"))
        log = capped("convert", capture.folder, "-o", capture.folder / "out").stderr
        assert ("16 MiB" in log) == is_refused
