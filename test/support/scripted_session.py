"""Records from a config in text format without upstream's client, so that no download is needed."""
import subprocess

from support import wire
from support.peers import TIMEOUT_S, with_buffer
from support.product import SANITIZED
from support.scripted import Consumer

ALL_DATA_SOURCES_STARTED = 2  # of ObservableEvents.Type
TRACE_PACKET_TAG = b"\x0a"


def encode_config(text):
    """Returns the binary form of a config, as `traceferry check` writes it."""
    result = subprocess.run(
        [SANITIZED, "check", "-c", "-", "--encode", "-"],
        input=text if isinstance(text, bytes) else text.encode(),
        capture_output=True,
        timeout=TIMEOUT_S,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


class ScriptedSession:
    """Makes the calls that upstream's client makes, and is used as peers.Session is."""

    def __init__(self, peers, config):
        """Returns once every data source has acknowledged its start."""
        self.consumer = Consumer(peers)
        self.path = peers.work / f"scripted{id(self)}.pftrace"
        events = self.consumer.start("ObserveEvents", events_to_observe=[ALL_DATA_SOURCES_STARTED])
        self.consumer.enable(encode_config(with_buffer(config)))
        reply = self.consumer.reply(events, "ObserveEvents")
        assert reply["events"]["all_data_sources_started"]

    def stop(self):
        self.consumer.call("Flush")
        self.consumer.call("DisableTracing")
        return self.wait()

    def wait(self):
        assert self.consumer.end() == ""
        with open(self.path, "wb") as file:
            for packet in self.consumer.read_bytes():
                file.write(TRACE_PACKET_TAG + wire.varint(len(packet)) + packet)
        self.consumer.close()
        return self.path


def start_session(peers, whose, config):
    """Starts a session with upstream's client if `whose` is "upstream", else with a script."""
    return peers.record(config) if whose == "upstream" else ScriptedSession(peers, config)
