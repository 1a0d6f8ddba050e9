"""Drives `traceferry service -c`, on the host or in a guest."""
import pathlib
import signal

import pytest

from support.marks import long
from support.peers import children, wait_until
from support.system import SERVICE_READY

DEFAULT_FOLDER = pathlib.PurePosixPath("/var/lib/traceferry")
PRINT = 'event: "ftrace/print"'
RELOADED, RELOAD_REFUSED = "reloaded", "the config stays as it was"

# The first is what a config chooses by itself: either, by whether it sets buffer_kb.
POLICIES = [
    pytest.param("", id="default"),
    pytest.param("in_kernel: true", id="in_kernel", marks=long),
    pytest.param("in_kernel: false", id="copied", marks=long),
]


def session(name="s", mode="continuous { flush_period_ms: 100 }", rest=PRINT):
    return f'session {{ name: "{name}" {mode} {rest} }}\n'


def flight(settings="", name="s", rest=PRINT):
    return session(name, f"flight_recorder {{ {settings} }}", rest + " buffer_kb: 1024")


def cause(trace):
    """Returns the name of the trigger that a snapshot was saved for."""
    (trigger,) = trace.all("clone_snapshot_trigger")
    return trigger["trigger_name"]


class Daemon:
    """`directory` goes into each config. If it is None, the files are in the default folder.
    `name` is the session whose files are meant where a call names no other. A `policy` goes into
    each flight recorder."""

    def __init__(self, system, directory="traces", name="s", options=(), policy=""):
        self.policy = policy
        self.system, self.name, self.options, self.process = system, name, options, None
        self.config = system.work / "service.cfg"
        self.folder = system.work / (directory or DEFAULT_FOLDER)
        self._first_line = f'directory: "{directory}"\n' if directory else ""

    def write(self, text):
        if self.policy:
            text = text.replace("flight_recorder {", f"flight_recorder {{ {self.policy}")
        self.system.write(self.config, self._first_line + text)

    def start(self, text, *options):
        """Returns once the sessions record."""
        self.write(text)
        argv = ["traceferry", "service", "-c", self.config, *self.options, *options]
        self.process = self.system.spawn("service", *argv, ready=SERVICE_READY)
        # The daemon is ready after 20 s in any case, and a start in a guest can take longer.
        if "is still being set up" in self.log:
            wait_until(
                "every session had started",
                lambda: all(entry["state"] != "starting" for entry in self.sessions().values()),
            )
        return self

    def wait(self):
        """Returns the exit status of a daemon that is ending."""
        return self.process.wait(120)

    def stop(self):
        self.process.terminate()
        assert self.wait() == 0, self.system.sanitizer_reports() + self.log
        assert self.system.list(self.folder, "*.partial") == []

    def reload(self, text, outcome=RELOADED):
        """Returns once the log has told of that outcome."""
        before = self.log.count(outcome)
        self.write(text)
        self.process.send_signal(signal.SIGHUP)
        wait_until(f'it logged "{outcome}"', lambda: self.log.count(outcome) > before)

    def command(self, *arguments):
        """Runs a traceferry command, which may fail."""
        return self.system.execute("traceferry", *arguments)

    def trigger(self, *names):
        """Fires triggers, each of which a session must be waiting for."""
        result = self.command("trigger", *names)
        assert (result.returncode, result.stderr) == (0, "")

    def snapshot(self, *arguments):
        """Saves the one flight recorder among its own files, and returns the new file's path."""
        result = self.command("snapshot", *arguments)
        assert result.returncode == 0, result.stderr
        (path,) = result.stdout.splitlines()
        return self.folder / path

    def sessions(self):
        """Returns each session's entry in `status --json`, by its name."""
        return {entry["name"]: entry for entry in self.system.status()["sessions"]}

    def session(self):
        """Returns the entry of the only session."""
        (entry,) = self.system.status()["sessions"]
        return entry

    def wait_for(self, key, value):
        """Waits until the only session's entry has that value."""
        wait_until(f"{key} was {value}", lambda: self.session()[key] == value)

    def folder_contents(self):
        """Returns the paths in the folder, of any session and whether finished or not."""
        return self.system.list(self.folder)

    def files(self, name=None):
        """Returns the paths of a session's finished files, oldest first."""
        return self.system.list(self.folder, f"{name or self.name}-0*.pftrace")

    def wait_for_files(self, count, name=None):
        try:
            wait_until(f"there were {count} files", lambda: len(self.files(name)) >= count)
        except TimeoutError as error:
            error.add_note(self.log + self.command("status").stdout)
            raise

    def count_in_log(self, text):
        """Returns the number of lines that hold the text."""
        return sum(text in line for line in self.log.splitlines())

    def wait_for_log(self, text):
        wait_until(f'it logged "{text}"', lambda: text in self.log)

    def traces(self, name=None):
        return [self.system.trace(path) for path in self.files(name)]

    def all_traces(self):
        """Reads every file in the folder, so that a stray one fails the test."""
        return [self.system.trace(path) for path in self.folder_contents()]

    def markers(self, name=None):
        return [text for trace in self.traces(name) for text in trace.markers]

    @property
    def log(self):
        return self.process.read_log()


class HostDaemon(Daemon):
    """On the host, where the plain files of a handmade.PlainKernel stand in for tracefs."""

    def __init__(self, host, kernel):
        super().__init__(host, options=["--tracefs", kernel.path])
        self.peers, self.kernel = host.peers, kernel

    def stop(self):
        super().stop()
        assert self.system.list(self.system.work, "*.sock*") == []

    def mark(self, count, padding=0):
        """Writes markers, and returns their texts once the producer has read them."""
        written = self.kernel.mark(count, padding)
        self.kernel.wait_until_read(children(self.process.pid)["tf-producer"])
        return written
