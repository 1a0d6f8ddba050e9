"""Makes the benchmark's ftrace instance, and removes those that killed runs left behind.

A run holds a lock on the folder of its instance. The kernel drops the lock when the run ends in
any way, so an instance of ours that nobody has locked is left over. The run's tracers may have
outlived it and hold the instance open. They are known by a variable in their environment.
"""
import contextlib
import errno
import fcntl
import os
import pathlib
import signal
import struct
import time
import uuid
from typing import Iterator

PREFIX = "traceferry-bench-"
OWNER_VARIABLE = "TRACEFERRY_BENCH_INSTANCE"
REMOVAL_TIMEOUT_S = 10
FLOCK = struct.Struct("hhqqi4x")  # the type, then whence, start, length and pid


@contextlib.contextmanager
def _opened(folder: pathlib.Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: pathlib.Path) -> Iterator[None]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _in_use(instance: pathlib.Path) -> Iterator[None]:
    """This lock is of fcntl's kind, since traceferry takes a flock for another recorder's."""
    with _opened(instance) as descriptor:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
        yield


def _is_in_use(instance: pathlib.Path) -> bool:
    with _opened(instance) as descriptor:
        found = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
        return bool(FLOCK.unpack(found)[0] != fcntl.F_UNLCK)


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
            if not _is_in_use(instance):
                _remove(instance)


@contextlib.contextmanager
def new_instance(instances: pathlib.Path) -> Iterator[pathlib.Path]:
    """Processes that are started inside the block do not outlive it."""
    instance = instances / f"{PREFIX}{uuid.uuid4().hex}"
    with contextlib.ExitStack() as undo:
        with _locked(instances):
            instance.mkdir()
            undo.enter_context(_in_use(instance))
        undo.callback(_remove, instance)
        os.environ[OWNER_VARIABLE] = instance.name
        undo.callback(os.environ.pop, OWNER_VARIABLE)
        yield instance
