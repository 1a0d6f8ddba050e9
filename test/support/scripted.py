"""A producer and a consumer that do, byte by byte, what a test tells them."""
import collections
import fcntl
import mmap
import os
import socket
import struct
import time

from support import wire

SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
LAYOUTS = {1: 1, 2: 2, 4: 3, 7: 4, 14: 5}
BEING_WRITTEN, COMPLETE = 1, 3
CONTINUED, CONTINUES, NEEDS_PATCH = 1, 2, 4
FOR_TESTING = "#900"  # a field of TracePacket that no service looks into


def connect(name):
    if name[0] != "@" and ":" in name:
        host, port = name.split(":")
        return socket.create_connection((host, int(port)), 60)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    try:
        connection.connect(name.replace("@", "\0", name[0] == "@"))
    except OSError:
        connection.close()
        raise
    return connection


def packet(text):
    return wire.encode({FOR_TESTING: text}, "TracePacket")


def texts(packets):
    return [found[FOR_TESTING].decode() for found in packets if FOR_TESTING in found]


def padded(size):
    return bytes([size & 127 | 128, size >> 7 & 127 | 128, size >> 14 & 127 | 128, size >> 21])


def chunk(chunk_id, *fragments, writer=1, flags=0, count=None, header=padded):
    count = len(fragments) if count is None else count
    body = b"".join(header(len(fragment)) + fragment for fragment in fragments)
    return struct.pack("<IHH", chunk_id, writer, count | flags << 10) + body


class Client:
    def __init__(self, name, port):
        self.socket, self.fds, self.last_id = connect(name), [], 1
        self.replies = collections.defaultdict(collections.deque)
        self.send({"request_id": 1, "msg_bind_service": {"service_name": port}})
        bound = self.receive()["msg_bind_service_reply"]
        self.service_id = bound["service_id"]
        self.methods = {method["name"]: method["id"] for method in bound["methods"]}

    def close(self):
        self.socket.close()

    def send(self, frame, fds=()):
        data = wire.encode(frame, "IPCFrame")
        data = struct.pack("<I", len(data)) + data
        socket.send_fds(self.socket, [data[:1]], fds)
        self.socket.sendall(data[1:])

    def receive_bytes(self, size):
        data = b""
        while len(data) < size:
            part, fds, _, _ = socket.recv_fds(self.socket, size - len(data), 1)
            if not part:
                raise EOFError
            data += part
            self.fds += fds
        return data

    def receive(self):
        (size,) = struct.unpack("<I", self.receive_bytes(4))
        assert size + 4 <= 128 << 10
        return wire.decode(self.receive_bytes(size), "IPCFrame")

    def start(self, method, fds=(), **fields):
        """Returns the call's id."""
        self.last_id += 1
        call = {"service_id": self.service_id, "method_id": self.methods[method]}
        if fields:
            kind = method.replace("Update", "Register")
            call["args_proto"] = wire.encode(fields, f"{kind}Request")
        self.send({"request_id": self.last_id, "msg_invoke_method": call}, fds)
        return self.last_id

    def reply(self, call_id, method):
        """The next reply to that call, or None for a refusal. Sets has_more."""
        while not self.replies[call_id]:
            frame = self.receive()
            self.replies[frame["request_id"]].append(frame["msg_invoke_method_reply"])
        reply = self.replies[call_id].popleft()
        self.has_more = reply.get("has_more")
        kind = f"{method}Response"
        if not reply.get("success"):
            return None
        return wire.decode(reply.get("reply_proto", b""), wire.MESSAGES.get(kind, {}))

    def call(self, method, fds=(), **fields):
        return self.reply(self.start(method, fds, **fields), method)


class Producer(Client):
    def __init__(self, peers, name="scripted", source="test", flags={}, fds=(), **settings):
        super().__init__(peers.env["PERFETTO_PRODUCER_SOCK_NAME"], "ProducerPort")
        self.welcome = self.call("InitializeConnection", fds, producer_name=name, **settings)
        self.commands = self.start("GetAsyncCommand")
        self.call("RegisterDataSource", data_source_descriptor={"name": source, **flags})

    def command(self, kind):
        """Waits for one of that kind, and maps the memory on the way."""
        while True:
            ((found, body),) = self.reply(self.commands, "GetAsyncCommand").items()
            if found == "setup_tracing":
                self.page_size = body.get("shared_buffer_page_size_kb", 0) * 1024
                if self.fds:
                    with open(self.fds.pop(), "r+b") as file:
                        self.seals = fcntl.fcntl(file, fcntl.F_GET_SEALS)
                        self.memory = mmap.mmap(file.fileno(), 0)
            if found == kind:
                return body

    def await_start(self):
        command = self.command("start_data_source")
        self.instance = command["new_instance_id"]
        self.config = wire.decode(command["config"], "DataSourceConfig")
        self.buffer = self.config["target_buffer"]
        return self

    def word(self, page):
        return struct.unpack_from("<I", self.memory, page * self.page_size)[0]

    def put(self, data, page=0, index=0, of=1, state=COMPLETE):
        start = page * self.page_size + 8 + index * ((self.page_size - 8) // of & ~3)
        self.memory[start : start + len(data)] = data
        word = self.word(page) & ~(3 << 2 * index) | LAYOUTS[of] << 28 | state << 2 * index
        struct.pack_into("<I", self.memory, page * self.page_size, word)
        return {"page": page, "chunk": index, "target_buffer": self.buffer}

    def commit(self, *chunks, **changes):
        moves = [self.put(data, page) | changes for page, data in enumerate(chunks)]
        self.call("CommitData", chunks_to_move=moves)

    def answer_flush(self):
        command = self.command("flush")
        self.call("CommitData", flush_request_id=command["request_id"])
        return command


def config(size_kb=256, policy=1, sources=("test",), **fields):
    return {
        "buffers": [{"size_kb": size_kb, "fill_policy": policy}],
        "data_sources": [{"config": {"name": name}} for name in sources],
        **fields,
    }


class Consumer(Client):
    def __init__(self, peers):
        super().__init__(peers.env["PERFETTO_CONSUMER_SOCK_NAME"], "ConsumerPort")

    def enable(self, trace_config, fds=()):
        self.ending = self.start("EnableTracing", fds, trace_config=trace_config)
        self.call("QueryCapabilities")
        return self

    def end(self):
        """Waits for the session's end, and gives the error, if any."""
        return self.reply(self.ending, "EnableTracing").get("error", "")

    def read(self, pause_s=0):
        return [wire.decode(data, "TracePacket") for data in self.read_bytes(pause_s)]

    def read_bytes(self, pause_s=0):
        """Returns each packet that the buffers hold, not decoded. The pause comes between the
        request and the reading of its replies."""
        call_id, packets, parts = self.start("ReadBuffers"), [], b""
        time.sleep(pause_s)
        while True:
            for piece in self.reply(call_id, "ReadBuffers").get("slices", []):
                parts += piece.get("data", b"")
                if piece.get("last_slice_for_packet"):
                    packets.append(parts)
                    parts = b""
            if not self.has_more:
                return packets

    def finish(self, pause_s=0):
        self.call("DisableTracing")
        assert self.end() == ""
        return self.read(pause_s)

    def stats(self):
        return self.call("GetTraceStats")["trace_stats"]

    def state(self):
        call_id, merged = self.start("QueryServiceState"), collections.defaultdict(list)
        while True:
            for key, value in self.reply(call_id, "QueryServiceState")["service_state"].items():
                merged[key] = merged[key] + value if isinstance(value, list) else value
            if not self.has_more:
                return merged


def sealed_memory(size, seals=SEALS):
    file = open(os.memfd_create("smb", os.MFD_ALLOW_SEALING), "r+b")
    file.truncate(size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file
