"""Live recording in a guest: with `traceferry record`, or with a producer under upstream's service
and client."""
import itertools
import signal

from support.guest_system import GuestSystem
from support.peers import with_buffer
from support.product import check_importable
from support.system import PRODUCER_READY, SERVICE_READY

CLEAN_UP = "rm -rf /etc /opt /run"
# Two tasks, "load" and then "sh", each write a marker under one pid.
REUSES_A_PID = """load mark 1 & wait; echo $(($! - 1)) >/proc/sys/kernel/ns_last_pid
(echo mine >trace_marker); :"""


class Session:
    """A recording by upstream's client, which runs in the background."""

    def __init__(self, machine, path, pid):
        self.machine, self.path, self.pid = machine, path, pid

    def stop(self, ours=True):
        """Returns the trace. `ours` says whether our producer wrote it."""
        self.machine.run(f"kill {self.pid}; gone {self.pid}")
        trace = self.machine.trace(self.path)
        if ours:
            check_importable(trace)
        return trace


class Background:
    """A `traceferry record` that has started. `name` is its file, from /tmp."""

    def __init__(self, machine, name, options):
        self.machine, self.path = machine, machine.work / name
        self.log = machine.work / f"{self.path.name}.log"
        self.pid = machine.run(
            f"""rm -f {self.log}; traceferry record -o {self.path} {options} 2>{self.log} & echo $!
            until_true grep -qs 'recording' {self.log}"""
        )

    def stop(self):
        """Returns what it has printed."""
        return self.machine.run(f"kill {self.pid}; gone {self.pid}; cat {self.log}")


class Machine(GuestSystem):
    """`output` is what the script or the command of the latest recording has printed."""

    def __init__(self, guest, is_sanitized=False):
        super().__init__(guest, is_sanitized)
        self.producer = self.service = self.output = None
        self._session_numbers, self._is_ours = itertools.count(), False

    def start_service(self):
        self.service = self.spawn("traced", "traced", ready=SERVICE_READY)

    def start_producer(self, command="traceferry producer"):
        """Starts upstream's service first, unless it is running."""
        if not self.service:
            self.start_service()
        self.producer = self.spawn("producer", *command.split(), ready=PRODUCER_READY)
        self._is_ours = command.startswith("traceferry")

    def stop_producer(self, how=signal.SIGTERM):
        producer, self.producer = self.producer, None
        producer.send_signal(how)
        status = producer.wait()
        if self._is_ours and how == signal.SIGTERM:
            assert status == 0, self.sanitizer_reports() + producer.read_log()

    @property
    def producer_log(self):
        return self.producer.read_log()

    def finish(self):
        super().finish()
        for process in (self.producer, self.service):
            if process and process.returncode is None:
                process.terminate()
                process.wait()

    def start(self, config):
        """Returns a Session, once every data source has started."""
        name = f"session{next(self._session_numbers)}"
        # Under emulation, putting tracefs back can take longer than a service waits by default.
        config += " data_source_stop_timeout_ms: 150000"
        (self.guest.share / f"{name}.cfg").write_text(with_buffer(config, 16384))
        pid = self.run(
            f"perfetto --txt -c /share/{name}.cfg -o /tmp/{name}.pftrace "
            "--background-wait 2>/tmp/errors || { cat /tmp/errors; exit 1; }"
        )
        return Session(self, f"/tmp/{name}.pftrace", pid)

    def record(self, config, script="", ours=True):
        """Returns what upstream's client records while the script runs."""
        session = self.start(config)
        self.output = self.run(script)
        return session.stop(ours)

    def record_once(self, arguments):
        """Returns what `traceferry record` records. The arguments are shell text."""
        self.output = self.run(f"traceferry record -o /tmp/out {arguments}")
        trace = self.trace("/tmp/out")
        check_importable(trace)
        return trace
