"""Makes the benchmark's ftrace instance, and removes those that killed runs left behind.

A run holds a lock on a folder in its instance. The kernel drops the lock when the run ends in
any way, so an instance of ours that nobody has locked is left over. The run's tracers may have
outlived it and hold the instance open. They are known by a variable in their environment.
"""
import contextlib
import errno
import fcntl
import os
import pathlib
import signal
import time
import uuid
from typing import Iterator

PREFIX = "traceferry-bench-"
OWNER_VARIABLE = "TRACEFERRY_BENCH_INSTANCE"
REMOVAL_TIMEOUT_S = 10
LOCK = "per_cpu"  # traceferry locks the instance's own folder, and is refused if it is taken


@contextlib.contextmanager
def _locked(folder: pathlib.Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


def _kill_users(name: str) -> None:
    """Kills the processes that were started for the instance of that name."""
    mark = f"{OWNER_VARIABLE}={name}".encode()
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # the process has ended, or is not ours to read
            if mark in (process / "environ").read_bytes().split(b"\0"):
                os.kill(int(process.name), signal.SIGKILL)


def _remove(instance: pathlib.Path) -> None:
    """The kernel refuses while a killed process has not yet closed the instance's files."""
    deadline = time.monotonic() + REMOVAL_TIMEOUT_S
    while True:
        _kill_users(instance.name)
        try:
            return instance.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def remove_left_over(instances: pathlib.Path) -> None:
    """The lock on the parent keeps out a run that has made its instance but not yet locked it."""
    with _locked(instances):
        for instance in instances.glob(f"{PREFIX}*"):
            with contextlib.suppress(BlockingIOError), _locked(instance / LOCK, fcntl.LOCK_NB):
                _remove(instance)


@contextlib.contextmanager
def new_instance(instances: pathlib.Path) -> Iterator[pathlib.Path]:
    """Processes that are started inside the block do not outlive it."""
    instance = instances / f"{PREFIX}{uuid.uuid4().hex}"
    with contextlib.ExitStack() as undo:
        with _locked(instances):
            instance.mkdir()
            undo.enter_context(_locked(instance / LOCK))
        undo.callback(_remove, instance)
        os.environ[OWNER_VARIABLE] = instance.name
        undo.callback(os.environ.pop, OWNER_VARIABLE)
        yield instance
