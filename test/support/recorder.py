"""Drives `traceferry record` on the host, with plain files in place of tracefs."""
import signal

from support.peers import children, wait_until
from support.product import SANITIZED, run
from support.trace import Trace

PRINT = ["-e", "ftrace/print"]


class Recorder:
    def __init__(self, peers, kernel):
        self.peers, self.kernel, self.path = peers, kernel, peers.work / "out.pftrace"

    def arguments(self, options):
        output = [] if "-o" in options else ["-o", self.path]
        return ["record", "--tracefs", self.kernel.path, *output, *options]

    def run(self, *options, **settings):
        return run(*self.arguments(options), env=self.peers.env, **settings)

    def start(self, *options):
        (self.peers.work / "record.log").write_text("")
        self.process = self.peers.start("record", [SANITIZED, *self.arguments(options)], "")
        wait_until("it recorded", lambda: "recording" in self.log or self.process.poll())
        return self

    def config(self, text):
        (self.peers.work / "config").write_text(text)
        return ["-c", self.peers.work / "config"]

    def catch_up(self):
        self.kernel.wait_until_read(children(self.process.pid)["tf-producer"])
        return self

    def stop(self, status=0, how=signal.SIGINT):
        self.process.send_signal(how)
        assert self.process.wait(60) == status, self.log
        return Trace.read(self.path)

    @property
    def log(self):
        return self.peers.log("record")
