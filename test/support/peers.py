"""A service and a producer, ours or upstream's, and upstream's consumer, on private sockets."""
import contextlib
import functools
import os
import pathlib
import select
import subprocess
import time
from typing import Any, Callable, Iterator, Sequence, Union

from . import ROOT

Argument = Union[str, pathlib.Path]
TIMEOUT_S = int(os.environ.get("TRACEFERRY_TEST_TIMEOUT_S", 120))


@functools.cache
def fetch(*what: str) -> pathlib.Path:
    """The folder that tools/fetch has unpacked something into."""
    return pathlib.Path(
        subprocess.run(
            [ROOT / "tools/fetch", *what], check=True, text=True, stdout=subprocess.PIPE
        ).stdout.strip()
    )


def wait_until(what: str, condition: Callable[[], Any], seconds: float = TIMEOUT_S) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out before {what}")
        time.sleep(0.02)


def named_children(pid: int) -> Iterator[tuple[str, int]]:
    for path in pathlib.Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = path.read_text().partition("(")[2].rpartition(")")
            if int(rest.split()[1]) == pid:
                yield name, int(path.parent.name)


def children(pid: int) -> dict[str, int]:
    """Their ids, by name."""
    return dict(named_children(pid))


def source(name: str, body: str = "") -> str:
    return f'data_sources {{ config {{ name: "{name}" {body} }} }}\n'


def ftrace(*events: str, config: str = "", options: str = "") -> str:
    """A linux.ftrace data source in text format. `options` are traceferry's own."""
    listed = " ".join(f'ftrace_events: "{event}"' for event in events)
    own = f' legacy_config: "{options}"' if options else ""
    return source("linux.ftrace", f"ftrace_config {{ {listed} {config} }}{own}")


def with_buffer(config: str, size_kb: int = 65536) -> str:
    return (
        config
        if "buffers {" in config
        else (f"buffers {{ size_kb: {size_kb} fill_policy: DISCARD }}\n{config}")
    )


class Session:
    def __init__(self, process: "subprocess.Popen[bytes]", path: pathlib.Path) -> None:
        self.process, self.path = process, path

    def stop(self) -> pathlib.Path:
        self.process.terminate()
        return self.wait()

    def wait(self) -> pathlib.Path:
        if self.process.wait(TIMEOUT_S):
            raise RuntimeError(f"perfetto exited with {self.process.returncode}")
        return self.path


class Peers:
    def __init__(self, get_perfetto: Callable[[], pathlib.Path], work: pathlib.Path) -> None:
        self.get_perfetto, self.work = get_perfetto, work
        self.processes: list[subprocess.Popen[bytes]] = []
        self.env = dict(
            os.environ,
            PERFETTO_PRODUCER_SOCK_NAME=f"{work}/producer.sock",
            PERFETTO_CONSUMER_SOCK_NAME=f"{work}/consumer.sock",
            TRACEFERRY_JOURNAL_DIR=f"{work}/journals",
        )

    @property
    def bin(self) -> pathlib.Path:
        """The folder of upstream's programs, which are fetched only if they are used."""
        return self.get_perfetto() / "bin"

    def use_as_client(self, program: pathlib.Path) -> None:
        """Has that program take the place of upstream's clients."""
        for name in ("perfetto", "trigger_perfetto"):
            (self.work / name).symlink_to(program)

    def client(self, name: str) -> pathlib.Path:
        return self.work / name if (self.work / name).is_symlink() else self.bin / name

    def log(self, name: str) -> str:
        return (self.work / f"{name}.log").read_text(errors="replace")

    def start(self, name: str, argv: Sequence[Argument], ready: str) -> "subprocess.Popen[bytes]":
        """Returns once the program has written to a pipe. `ready` is the environment variable or
        the option by which it learns of that pipe, or empty not to wait."""
        reading, writing = os.pipe()
        env = self.env | {ready: str(writing)} if ready.isupper() else self.env
        option = [ready, str(writing)] if ready.startswith("--") else []
        with open(self.work / f"{name}.log", "ab") as log, open(reading, "rb", 0) as pipe:
            process = subprocess.Popen(
                [*argv, *option],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writing],
            )
            self.processes.append(process)
            os.close(writing)
            if ready and not (select.select([pipe], [], [], TIMEOUT_S)[0] and pipe.read(1)):
                raise RuntimeError(f"{name} did not start:\n{self.log(name)}")
        return process

    def start_service(
        self, *options: Argument, program: Sequence[Argument] = ()
    ) -> "subprocess.Popen[bytes]":
        """The program is upstream's, unless one is given."""
        argv = [*(program or [self.bin / "traced"]), *options]
        return self.start("service", argv, "TRACED_NOTIFY_FD")

    def start_producer(self, *argv: Argument) -> "subprocess.Popen[bytes]":
        return self.start("producer", argv, "TRACED_PROBES_NOTIFY_FD")

    def record(self, config: str, wait: bool = True) -> Session:
        """With `wait`, returns once every data source has acknowledged its start."""
        path = self.work / f"{len(self.processes)}.pftrace"
        path.with_suffix(".cfg").write_text(with_buffer(config))
        argv: list[Argument] = [
            self.client("perfetto"),
            "--txt",
            "-c",
            path.with_suffix(".cfg"),
            "-o",
            path,
        ]
        return Session(self.start("consumer", argv, "--notify-fd" * wait), path)


@contextlib.contextmanager
def peers(
    work: pathlib.Path, get_perfetto: Callable[[], pathlib.Path] = lambda: fetch("perfetto")
) -> Iterator[Peers]:
    running = Peers(get_perfetto, work)
    try:
        yield running
    finally:
        for process in reversed(running.processes):
            process.kill()
            process.wait()
