"""Peers that are broken, stuck or too many, and the service's sockets."""
import json
import os
import socket
import stat
import struct
import subprocess
import sys

import pytest

from support import wire
from support.peers import wait_until
from support.product import SANITIZED, run
from support.scripted import Client, Consumer, Producer, chunk, config, connect, packet, texts
from support.trace import Trace


def still_serves(peers):
    producer = Producer(peers, source="proof")
    consumer = Consumer(peers).enable(config(sources=["proof"]))
    producer.await_start().commit(chunk(0, packet("alive")))
    return texts(consumer.finish()) == ["alive"]


def is_dropped(connection):
    try:
        while connection.recv(65536):
            pass
    except ConnectionResetError:
        pass
    return True  # else it timed out


@pytest.mark.parametrize("port", ["PRODUCER", "CONSUMER"])
@pytest.mark.parametrize(
    "data, cause",
    [
        (struct.pack("<I", 128 << 10), "more than 128 KiB"),
        (struct.pack("<I", 3) + b"\xff\xff\xff", "malformed frame"),
    ],
)
def test_garbage_costs_its_connection(peers, start_service, port, data, cause):
    start_service()
    with connect(peers.env[f"PERFETTO_{port}_SOCK_NAME"]) as half, connect(
        peers.env[f"PERFETTO_{port}_SOCK_NAME"]
    ) as broken:
        half.sendall(struct.pack("<I", 100) + b"the rest never comes")
        broken.sendall(data)
        assert is_dropped(broken) and still_serves(peers)
    assert cause in peers.log("service")


@pytest.mark.parametrize("port", ["Producer", "Consumer"])
def test_every_call_with_odd_arguments_and_out_of_turn(peers, start_service, port):
    start_service()
    client = Client(peers.env[f"PERFETTO_{port.upper()}_SOCK_NAME"], f"{port}Port")
    odd = [
        b"",
        b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
        b"\x0a\x02\x0a\x7f",
        b"\x0a\x00\x12\x00",
    ]
    for arguments in odd * 2:
        for method_id in reversed(range(len(client.methods) + 2)):
            call = {"service_id": 1, "method_id": method_id, "args_proto": arguments}
            client.send({"request_id": 1000, "msg_invoke_method": call})
    for change in ({"args_proto": b"\x0a\x7f"}, {"service_id": 9}, {"method_id": 99}):
        client.send(
            {"request_id": 7, "msg_invoke_method": {"service_id": 1, "method_id": 2} | change}
        )
        assert client.reply(7, "Any") is None
    assert still_serves(peers)


def test_a_producer_that_never_reads_is_dropped(peers, start_service):
    start_service()
    producer = Producer(peers)
    bind = wire.encode(
        {"request_id": 1, "msg_bind_service": {"service_name": "ProducerPort"}}, "IPCFrame"
    )
    with pytest.raises(ConnectionError):
        for _ in range(10000):
            producer.socket.sendall((struct.pack("<I", len(bind)) + bind) * 1000)
    assert still_serves(peers) and "stopped reading" in peers.log("service")


def test_a_consumer_that_does_not_read_holds_up_nobody(peers, start_service):
    start_service()
    producer, consumer = Producer(peers), Consumer(peers).enable(config(32768))
    producer.await_start()
    for turn in range(60):
        producer.commit(*(chunk(turn * 64 + i, packet("x" * 4000)) for i in range(64)))
    call_id, count = consumer.start("ReadBuffers"), 0
    assert still_serves(peers)
    while True:
        pieces = consumer.reply(call_id, "ReadBuffers").get("slices", [])
        count += sum(piece["data"].count(b"x") for piece in pieces)
        if not consumer.has_more:
            break
    assert count >= 60 * 64 * 4000


def test_a_read_goes_on_when_another_reply_has_emptied_its_backlog(peers, start_service):
    service = start_service()
    producer, consumer = Producer(peers, flags={"no_flush": 1}), Consumer(peers).enable(
        config(4096)
    )
    producer.await_start()
    for turn in range(8):
        producer.commit(*(chunk(turn * 64 + i, packet("x" * 4000)) for i in range(64)))
    call_id = consumer.start("ReadBuffers")
    assert still_serves(peers)  # by now the socket is full
    # Less than it takes to make the socket writable again, but enough for a send to succeed.
    while consumer.reply(call_id, "ReadBuffers") and consumer.has_more:
        consumer.start("QueryCapabilities")
    assert service.poll() is None and texts(consumer.finish()) == []


def test_a_state_that_is_larger_than_the_backlog_reaches_a_slow_consumer(peers, start_service):
    start_service()
    producer, consumer = Producer(peers), Consumer(peers)
    for i in range(200):
        descriptor = {"name": f"s{i}", "#999": b"x" * 60000}
        assert producer.call("RegisterDataSource", data_source_descriptor=descriptor) == {}
    call_id, count = consumer.start("QueryServiceState"), 0
    assert still_serves(peers)  # by now every part is queued
    while True:
        state = consumer.reply(call_id, "QueryServiceState")["service_state"]
        count += sum("#999" in found["ds_descriptor"] for found in state.get("data_sources", []))
        if not consumer.has_more:
            break
    assert count == 200


def test_a_full_pipe_holds_up_nobody_and_loses_nothing(peers, start_service):
    start_service()
    producer = Producer(peers, flags={"no_flush": 1})
    reading, writing = os.pipe()
    consumer = Consumer(peers).enable(config(512, write_into_file=1), [writing])
    os.close(writing)
    producer.await_start().commit(*(chunk(i, packet("x" * 4000)) for i in range(64)))
    consumer.call("DisableTracing")
    assert still_serves(peers)
    with subprocess.Popen(["cat"], stdin=reading, stdout=subprocess.PIPE) as cat:
        os.close(reading)
        data = cat.stdout.read(64 * 4000)
        assert consumer.end() == ""
        consumer.close()
        assert len(texts(Trace(data + cat.stdout.read()).packets)) == 64


def test_the_limits_on_memory_and_sessions(peers, start_service):
    start_service("ours", "--max-buffer-kb", "1024")
    first = Consumer(peers).enable(config(768))
    error = Consumer(peers).enable(config(260)).end()
    assert "needs 260 KiB" in error and "--max-buffer-kb" in error
    others = [Consumer(peers).enable(config(4)) for _ in range(63)]
    assert "64 sessions" in Consumer(peers).enable(config(4)).end()
    first.call("FreeBuffers")
    assert still_serves(peers) and others


def test_the_limit_on_connections(peers, start_service):
    start_service()
    held = [Consumer(peers) for _ in range(256)]
    result = run("status", env=peers.env)
    assert result.returncode == 1 and "limit of 256 connections" in result.stderr
    held.pop().close()
    wait_until("there was room", lambda: run("status", env=peers.env).returncode == 0)


def test_the_limits_on_data_sources_and_the_log(peers, start_service):
    start_service()
    producer = Producer(peers)
    replies = [
        producer.call("RegisterDataSource", data_source_descriptor={"name": f"s{i}"})
        for i in range(1100)
    ]
    assert replies[1022] == {} and "1024" in replies[1023]["error"]
    assert len(peers.log("service").splitlines()) < 30


def test_a_producers_name_cannot_drive_the_terminal_or_break_the_json(peers, start_service):
    start_service()
    producer = Producer(peers, b'a\x1b[2J"\\\n\xff\xc2\x9b')
    assert '"a\\x1b[2J"\\\\x0a\\xff\\xc2\\x9b"' in run("status", env=peers.env).stdout
    status = json.loads(run("status", "--json", env=peers.env).stdout)
    assert status["producers"][0]["name"] == 'a\x1b[2J"\\\n\ufffd\x9b' and producer


def mode_of(peers, port):
    return stat.S_IMODE(os.stat(peers.env[f"PERFETTO_{port}_SOCK_NAME"]).st_mode)


def test_only_our_user_may_consume_unless_told_otherwise(peers, start_service):
    service = start_service()
    assert (mode_of(peers, "PRODUCER"), mode_of(peers, "CONSUMER")) == (0o666, 0o600)
    service.terminate()
    assert service.wait() == 0 and not list(peers.work.glob("*.sock"))
    start_service("ours", "--set-socket-permissions", f"{os.getgid()}:0620:{os.getgid()}:0660")
    assert (mode_of(peers, "PRODUCER"), mode_of(peers, "CONSUMER")) == (0o620, 0o660)


AS_NOBODY = """
import os, socket, sys
os.setgid(65534); os.setuid(65534)
connection = socket.socket(socket.AF_UNIX)
connection.connect("\\0" + sys.argv[1][1:])
print(connection.recv(1000))
"""


def test_an_abstract_consumer_socket_is_private_too(peers, start_service):
    if os.geteuid():
        pytest.skip("only root can be another user")
    name = peers.env["PERFETTO_CONSUMER_SOCK_NAME"] = f"@{peers.work}/consumer"
    start_service()
    answer = subprocess.check_output([sys.executable, "-c", AS_NOBODY, name], text=True, timeout=60)
    assert "this user may not use the socket" in answer and still_serves(peers)


def test_a_stale_socket_is_replaced_but_no_live_one_and_no_file(peers, start_service):
    first = start_service()
    result = run("service", env=peers.env)
    assert result.returncode == 1 and "another service is listening" in result.stderr
    assert still_serves(peers)
    first.kill()
    first.wait()
    start_service()
    assert still_serves(peers)

    precious = peers.work / "precious"
    precious.write_text("data")
    result = run("service", env=peers.env | {"PERFETTO_CONSUMER_SOCK_NAME": str(precious)})
    assert result.returncode == 1 and precious.read_text() == "data"


def test_as_traced_with_descriptors_from_init(peers):
    (peers.work / "traced").symlink_to(SANITIZED)
    env, fds = dict(peers.env), []
    for port in ("producer", "consumer"):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(env.pop(f"PERFETTO_{port.upper()}_SOCK_NAME"))
        fds.append(listener.detach())
        env[f"ANDROID_SOCKET_traced_{port}"] = str(fds[-1])
    pid = int(
        subprocess.check_output([peers.work / "traced", "--background"], env=env, pass_fds=fds)
    )
    try:
        assert still_serves(peers)
    finally:
        os.kill(pid, 15)
        for fd in fds:
            os.close(fd)


def test_several_producer_sockets(peers, start_service):
    names = [f"{peers.work}/one.sock", f"@{peers.work}/two"]
    peers.env["PERFETTO_PRODUCER_SOCK_NAME"] = ",".join(names)
    start_service()
    for name in names:
        peers.env["PERFETTO_PRODUCER_SOCK_NAME"] = name
        assert still_serves(peers)
