"""linux.systemd_journald, against a real journald that runs in a root folder of the test's own."""

import json
import socket
import struct
import subprocess
import uuid

import pytest

from support.marks import upstream
from support.peers import source, wait_until
from support.product import SANITIZED, run
from support.scripted_session import ScriptedSession
from support.stand_ins import Root
from support.trace import Trace
from support.trace_processor import Imported, needs_trace_processor


class Journal:
    def __init__(self, peers, root):
        self.peers, self.root = peers, root
        self.socket = root.path / "run/systemd/journal/socket"
        (root.path / "run/log/journal").mkdir(parents=True)
        # It must leave the kernel's log and auditing alone.
        settings = "[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\nRateLimitBurst=0\n"
        root.write(
            {"etc/systemd/journald.conf": settings, "etc/machine-id": uuid.uuid4().hex + "\n"}
        )

    def start(self):
        self.socket.unlink(missing_ok=True)
        self.process = self.peers.start(
            "journald", self.root.wrap("/lib/systemd/systemd-journald"), ""
        )
        wait_until("journald listens", lambda: self.socket.exists() or self.process.poll())
        self.send([{"MESSAGE": "it runs", "SYSLOG_IDENTIFIER": "ready", "PRIORITY": 7}])

    def entries(self):
        command = self.root.wrap("journalctl", "-q", "--all", "-o", "json")
        listed = subprocess.run(command, capture_output=True)
        return [json.loads(line) for line in listed.stdout.splitlines()]

    def send(self, entries):
        """Returns once the journal has them."""
        mark = uuid.uuid4().hex
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            for entry in entries:
                values = {key: str(value).encode() for key, value in entry.items()}
                values["MARK"] = mark.encode()
                fields = (
                    b"%s\n%s%s\n" % (k.encode(), struct.pack("<Q", len(v)), v)
                    for k, v in values.items()
                )
                sender.sendto(b"".join(fields), str(self.socket))
        wait_until(
            "the journal has them",
            lambda: sum(entry.get("MARK") == mark for entry in self.entries()) == len(entries),
        )


@pytest.fixture
def journal(peers):
    started = Journal(peers, Root(peers.work, peers.work, SANITIZED.parent, "/sys/fs/cgroup"))
    started.start()
    return started


ENTRIES = [
    {"MESSAGE": f"number {n}\nwith ünïcode", "PRIORITY": n % 8, "SYSLOG_IDENTIFIER": f"tag{n % 3}"}
    for n in range(300)
] + [{"MESSAGE": "x" * 20000, "PRIORITY": 0}]


def events_of(trace):
    return [
        (packet["timestamp"], packet["timestamp_clock_id"], packet["journald_event"])
        for packet in trace.packets
        if "message" in packet.get("journald_event", {})
    ]


@upstream
def test_the_entries_equal_upstreams(peers, start_service, journal):
    start_service()
    journal.root.shared.append(peers.bin.parent)
    peers.start_producer(*journal.root.wrap(peers.bin / "traced_probes"))
    peers.start_producer(*journal.root.wrap(SANITIZED, "producer", "--name", "ours"))
    journal.send(ENTRIES[:9])
    bodies = {
        "": 301,
        "min_prio: 2": 115,
        "min_prio: 0": 39,
        'filter_identifiers: "tag1" filter_identifiers: "tag2" min_prio: 6': 175,
        'filter_units: "none.service"': 0,
    }
    entry = 'data_sources {{ producer_name_filter: "{}" config {{ {} }} }}'
    sessions = [
        [
            ScriptedSession(
                peers,
                entry.format(name, f'name: "linux.systemd_journald" journald_config {{ {body} }}'),
            )
            for name in ("perfetto.traced_probes", "ours")
        ]
        for body in bodies
    ]
    journal.send(ENTRIES)
    for pair, count in zip(sessions, bodies.values()):
        theirs, ours = (Trace.read(session.stop()) for session in pair)
        assert events_of(ours) == events_of(theirs) and len(events_of(ours)) == count
        assert ours.all("journald_event")[-1] == theirs.all("journald_event")[-1]


def test_record_has_the_journal_across_a_restart(peers, journal, kernel):
    journal.root.shared.append(kernel.path.resolve())
    path = peers.work / "out"
    options = ["--tracefs", kernel.path, "-e", "ftrace/print", "--logs", "-o", path]
    recorder = peers.start("record", journal.root.wrap(SANITIZED, "record", *options), "")
    wait_until("it records", lambda: "recording" in peers.log("record") or recorder.poll())
    journal.send(ENTRIES[:2])
    journal.process.kill()
    journal.process.wait()
    journal.start()
    journal.send([ENTRIES[2], {"MESSAGE": "no priority", "SYSLOG_IDENTIFIER": "tag0"}])
    recorder.terminate()
    assert recorder.wait() == 0

    wanted = [e for e in journal.entries() if e.get("SYSLOG_IDENTIFIER", "").startswith("tag")]
    found = [event for event in events_of(Trace.read(path)) if event[2]["tag"].startswith("tag")]
    assert [(time, event["message"]) for time, _, event in found] == [
        (int(entry["__MONOTONIC_TIMESTAMP"]) * 1000, entry["MESSAGE"]) for entry in wanted
    ]
    assert len(found) == 4
    assert "log: priority=crit" in run("dump", path).stdout


@needs_trace_processor
def test_the_importer_takes_the_entries(peers, start_service, journal):
    start_service()
    peers.start_producer(*journal.root.wrap(SANITIZED, "producer"))
    session = ScriptedSession(peers, source("linux.systemd_journald"))
    journal.send(ENTRIES[:20])
    imported = Imported(session.stop())
    found = imported.column("msg", "FROM __intrinsic_logs WHERE tag GLOB 'tag*' ORDER BY ts")
    assert found == [entry["MESSAGE"] for entry in ENTRIES[:20]] and not imported.problems()
