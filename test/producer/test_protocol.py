"""The producer against a scripted service that is old, odd or broken."""
import mmap
import os
import socket
import struct
import subprocess

import pytest

from support import wire
from support.messages import says
from support.product import SANITIZED

METHODS = [
    "InitializeConnection",
    "RegisterDataSource",
    "CommitData",
    "GetAsyncCommand",
    "NotifyDataSourceStarted",
    "NotifyDataSourceStopped",
]
FIRST_METHOD_ID = 50  # not upstream's, so they have to be looked up
INFO = {"name": "linux.system_info", "target_buffer": 9, "tracing_session_id": 1}


class Service:
    def __init__(self, listener, log):
        self.listener, self.log = listener, log

    def accept(self):
        self.socket, _ = self.listener.accept()
        self.socket.settimeout(60)
        methods = [{"id": FIRST_METHOD_ID + i, "name": name} for i, name in enumerate(METHODS)]
        self.send(
            {
                "request_id": self.receive()["request_id"],
                "msg_bind_service_reply": {"success": 1, "service_id": 7, "methods": methods},
            }
        )
        self.reply(self.next_call("InitializeConnection")[0], b"")
        self.stream = self.next_call("GetAsyncCommand")[0]

    def receive(self):
        (size,) = struct.unpack("<I", self.socket.recv(4, socket.MSG_WAITALL))
        return wire.decode(self.socket.recv(size, socket.MSG_WAITALL), "IPCFrame")

    def send(self, frame, fds=()):
        data = wire.encode(frame, "IPCFrame")
        data = struct.pack("<I", len(data)) + data
        socket.send_fds(self.socket, [data[:1]], fds)  # and a frame may come in pieces
        self.socket.sendall(data[1:])

    def reply(self, request_id, data, fds=(), more=0):
        self.send(
            {
                "request_id": request_id,
                "msg_invoke_method_reply": {"success": 1, "has_more": more, "reply_proto": data},
            },
            fds,
        )

    def command(self, fds=(), **command):
        for body in command.values():
            if isinstance(body.get("config"), dict):
                body["config"] = wire.encode(body["config"], "DataSourceConfig")
        self.reply(self.stream, wire.encode(command, "GetAsyncCommandResponse"), fds, more=1)

    def next_call(self, method):
        while True:
            frame = self.receive()
            call = frame["msg_invoke_method"]
            if METHODS[call["method_id"] - FIRST_METHOD_ID] == method:
                return frame["request_id"], call.get("args_proto", b"")

    def next_request(self, method):
        return wire.decode(self.next_call(method)[1], f"{method}Request")

    def share_memory(self, size=16384, page_kb=4):
        with open(os.memfd_create("smb"), "r+b") as file:
            file.truncate(size)
            self.command([file.fileno()], setup_tracing={"shared_buffer_page_size_kb": page_kb})
            return mmap.mmap(file.fileno(), size)


@pytest.fixture
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protocol")
    with socket.create_server(str(folder / "socket"), family=socket.AF_UNIX) as listener, open(
        folder / "log", "w"
    ) as log:
        listener.settimeout(60)
        producer = subprocess.Popen(
            [SANITIZED, "producer", "--tracefs", folder],
            stderr=log,
            env=os.environ | {"PERFETTO_PRODUCER_SOCK_NAME": f"{folder}/socket"},
        )
        try:
            scripted = Service(listener, folder / "log")
            scripted.accept()
            yield scripted
        finally:
            producer.terminate()
        assert producer.wait(60) == 0, scripted.log.read_text()
        scripted.socket.close()


def test_a_start_without_setup_writes_a_chunk_by_the_layout(service):
    memory = service.share_memory()
    service.command(start_data_source={"new_instance_id": 3, "config": INFO})
    assert service.next_request("NotifyDataSourceStarted") == {"data_source_id": 3}
    service.command(flush={"data_source_ids": [3], "request_id": 11})
    assert service.next_request("CommitData")["chunks_to_move"][0] == {
        "page": 0,
        "chunk": 0,
        "target_buffer": 9,
    }
    assert service.next_request("CommitData") == {"flush_request_id": 11}

    state, _, chunk_id, writer_id, count_and_flags = struct.unpack_from("<IIIHH", memory)
    assert (state, chunk_id, writer_id) == (1 << 28 | 3, 0, 1)
    # Each packet follows its size, which takes four bytes. The last may go on in the next chunk.
    packets, at = [], 16
    for _ in range((count_and_flags & 0x3FF) - (count_and_flags >> 11 & 1)):
        size, start = wire.read_varint(memory, at)
        assert start == at + 4
        packets.append(wire.decode(memory[start : start + size], "TracePacket"))
        at = start + size
    assert "checkpoint" in packets[0] and (count_and_flags >> 11 or "cpu_info" in packets[1])


def test_odd_commands_are_acknowledged_all_the_same(service):
    service.command(flush={"data_source_ids": [99], "request_id": 1})
    assert service.next_request("CommitData") == {"flush_request_id": 1}
    service.share_memory()
    service.reply(12345, b"never asked for")
    service.command()
    service.command(clear_incremental_state={"data_source_ids": [99]})
    service.command(start_data_source={"new_instance_id": 1, "config": {"name": "not.ours"}})
    assert service.next_request("NotifyDataSourceStarted") == {"data_source_id": 1}
    for id, name in enumerate(["ftrace", "process_stats", "sys_stats", "inode_file_map"], 2):
        service.command(
            setup_data_source={"new_instance_id": id, "config": {"name": f"linux.{name}"}}
        )
        service.command(stop_data_source={"instance_id": id})  # with no start
        assert service.next_request("NotifyDataSourceStopped") == {"data_source_id": id}


def test_the_limit_on_data_sources_holds_from_both_sides(service):
    service.share_memory()
    for id in range(1, 258):
        assert not says(service.log.read_text(), "data sources are running")
        service.command(setup_data_source={"new_instance_id": id, "config": INFO})
        service.command(flush={"request_id": id})
        service.next_request("CommitData")
    assert "256 data sources are running" in service.log.read_text()


@pytest.mark.parametrize(
    "misdeed, reason",
    [
        (lambda s: s.socket.sendall(struct.pack("<I", 131069)), "more than 128 KiB"),
        (lambda s: s.socket.sendall(b"\2\0\0\0\xff\xff"), "malformed frame"),
        (lambda s: s.reply(s.stream, b"\xff", more=1), "malformed command"),
        (lambda s: s.reply(s.stream, b""), "ended the stream"),
        (
            lambda s: s.command(setup_tracing={"shared_buffer_page_size_kb": 4}),
            "no usable shared memory",
        ),
        (lambda s: s.share_memory(page_kb=3), "is not valid"),
        (lambda s: s.share_memory(size=5000), "is not valid"),
        (lambda s: s.command(start_data_source={"config": INFO}), "before it sent shared memory"),
        (lambda s: s.socket.shutdown(socket.SHUT_RDWR), "the peer has gone"),
    ],
)
def test_a_broken_service_costs_only_the_connection(service, misdeed, reason):
    misdeed(service)
    with service.socket:
        service.accept()
    assert reason in service.log.read_text()
