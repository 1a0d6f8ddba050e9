"""Drives `traceferry service -c`, with plain files in place of tracefs."""
import json
import signal

from support import replay
from support.peers import children, wait_until
from support.product import run
from support.trace import Trace

PRINT = 'event: "ftrace/print"'


def session(name="s", mode="continuous { flush_period_ms: 100 }", rest=PRINT):
    return f'session {{ name: "{name}" {mode} {rest} }}\n'


def flight(settings="", name="s", rest=PRINT):
    return session(name, f"flight_recorder {{ {settings} }}", rest + " buffer_kb: 1024")


class Daemon:
    def __init__(self, peers, kernel, start_service):
        self.peers, self.kernel, self.start_service = peers, kernel, start_service
        self.config, self.folder = peers.work / "service.cfg", peers.work / "traces"

    def write(self, text):
        self.config.write_text(f'directory: "traces"\n{text}')

    def start(self, text, *options):
        self.write(text)
        self.process = self.start_service(
            "ours", "-c", self.config, "--tracefs", self.kernel.path, *options
        )
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log
        assert not list(self.folder.glob("*.partial")) and not list(self.peers.work.glob("*.sock*"))

    def reload(self, text, outcome):
        before = self.log.count(outcome)
        self.write(text)
        self.process.send_signal(signal.SIGHUP)
        wait_until(outcome, lambda: self.log.count(outcome) > before)

    def mark(self, count, padding=0):
        written = self.kernel.mark(count, padding)
        producer = children(self.process.pid)["tf-producer"]
        wait_until("every page was read", lambda: replay.has_read_everything(producer))
        return written

    def command(self, *arguments):
        return run(*arguments, env=self.peers.env)

    def sessions(self):
        status = json.loads(self.command("status", "--json").stdout)
        return {entry["name"]: entry for entry in status["sessions"]}

    def files(self, name="s"):
        return sorted(self.folder.glob(f"{name}-0*.pftrace"))

    def markers(self, name="s"):
        return [text for path in self.files(name) for text in Trace.read(path).markers]

    @property
    def log(self):
        return self.peers.log("service")
