"""A system to run commands on. This is the interface and its host form; guest_system.py has the
guest form. What is written on top of it, such as standing.Daemon, works on both."""
import abc
import fnmatch
import json
import os
import pathlib
import signal
import subprocess
import tempfile

from support import sanitizers
from support.peers import TIMEOUT_S
from support.product import SANITIZED, run
from support.trace import Trace

SERVICE_READY, PRODUCER_READY = "TRACED_NOTIFY_FD", "TRACED_PROBES_NOTIFY_FD"


class System(abc.ABC):
    """`work` is a folder that is empty when a test starts. In commands and scripts, `traceferry`
    is the build under test."""

    def __init__(self, work):
        self.work = work
        self._ours = []

    @abc.abstractmethod
    def run(self, script):
        """Runs a script with `sh -e`, and returns all that it printed. Raises if it fails."""

    @abc.abstractmethod
    def execute(self, *argv):
        """Runs one command, which may fail, and returns a subprocess.CompletedProcess."""

    @abc.abstractmethod
    def read(self, path):
        """Returns a file's bytes."""

    @abc.abstractmethod
    def write(self, path, text):
        """Makes or replaces a file."""

    @abc.abstractmethod
    def sanitizer_reports(self):
        """Returns what the sanitizers have found so far, in any process, as one text."""

    @abc.abstractmethod
    def _names(self, folder):
        """Returns the names in a folder, which must exist."""

    @abc.abstractmethod
    def _spawn(self, name, argv, ready):
        """Does the work of spawn."""

    def spawn(self, name, *argv, ready):
        """Starts a daemon, and returns once it has written to the descriptor that the variable
        `ready` names. Its output goes to NAME.log in `work`.

        The result has `pid`, `returncode`, `send_signal`, `terminate`, `kill` and `wait`, as a
        subprocess.Popen does, and `read_log` for what the daemon has printed."""
        process = self._spawn(name, argv, ready)
        if argv[0] == "traceferry":
            self._ours.append(process)
        return process

    def finish(self):
        """Stops each traceferry that the test has spawned and not waited for. It must end well,
        and no sanitizer may have found anything."""
        running = [process for process in reversed(self._ours) if process.returncode is None]
        for process in running:
            process.send_signal(signal.SIGCONT)
            process.terminate()
            process.wait(TIMEOUT_S)
        reports = self.sanitizer_reports()
        assert not reports, reports
        for process in running:
            assert process.returncode == 0, process.read_log()

    def list(self, folder, pattern="*"):
        """Returns the paths in a folder whose names match, sorted, without the hidden ones."""
        names = fnmatch.filter(self._names(folder), pattern)
        return [self.work / folder / name for name in sorted(names) if not name.startswith(".")]

    def trace(self, path):
        return Trace(self.read(path))

    def status(self):
        """Returns what `traceferry status --json` says of the running service."""
        result = self.execute("traceferry", "status", "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


class Host(System):
    """This machine, with the sanitized build and the private sockets of `peers`. A command that
    records must be given --tracefs, because this machine's kernel is not for tests."""

    def __init__(self, peers):
        super().__init__(peers.work)
        self.peers = peers
        # Apart from `work`, which a process of another user cannot enter.
        self._reports = tempfile.TemporaryDirectory()
        os.chmod(self._reports.name, 0o1777)
        peers.env |= sanitizers.environment(self._reports.name)

    def finish(self):
        with self._reports:
            super().finish()

    def run(self, script):
        result = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.work,
            env=self.peers.env | {"PATH": f"{SANITIZED.parent}:{os.environ['PATH']}"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=TIMEOUT_S,
        )
        if result.returncode:
            raise RuntimeError(f"status {result.returncode} on the host:\n{result.stdout}")
        return result.stdout.strip()

    def execute(self, *argv):
        return run(*argv[1:], program=self._program(argv[0]), env=self.peers.env)

    def read(self, path):
        return pathlib.Path(path).read_bytes()

    def write(self, path, text):
        pathlib.Path(path).write_text(text)

    def sanitizer_reports(self):
        return "".join(path.read_text() for path in self.list(self._reports.name))

    def _names(self, folder):
        return os.listdir(folder)

    def _spawn(self, name, argv, ready):
        (self.work / f"{name}.log").write_text("")
        process = self.peers.start(name, [self._program(argv[0]), *argv[1:]], ready)
        process.read_log = lambda: self.peers.log(name)
        return process

    @staticmethod
    def _program(name):
        return SANITIZED if name == "traceferry" else name
