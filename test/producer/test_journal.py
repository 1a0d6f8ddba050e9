"""The recovery journal, with plain files in place of tracefs."""
import os
import pathlib

import pytest

from support import wire
from support.marks import upstream
from support.peers import ftrace
from support.product import SANITIZED, run

SWITCH = "events/sched/sched_switch/enable"
BOOT_ID = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@pytest.fixture
def folder(peers):
    return pathlib.Path(peers.env["TRACEFERRY_JOURNAL_DIR"])


def settings(kernel):
    names = SWITCH, "tracing_on", "buffer_size_kb"
    return [(kernel.path / name).read_text().strip() for name in names]


def clean_up(peers, kernel):
    return run("producer", "--cleanup-after-crash", "--tracefs", kernel.path, env=peers.env)


def start_recording(peers, kernel):
    peers.start_service()
    producer = peers.start_producer(SANITIZED, "producer", "--tracefs", kernel.path)
    return producer, peers.record(ftrace("sched_switch", config="buffer_size_kb: 64"))


@upstream
@pytest.mark.parametrize("how", ["cleanup", "start"])
def test_what_kill_9_leaves_is_undone_and_nothing_else(peers, kernel, folder, how):
    before = settings(kernel)
    producer, session = start_recording(peers, kernel)
    assert clean_up(peers, kernel).returncode == 0 and settings(kernel) == ["1", "1", "64"]
    producer.kill()
    producer.wait()
    session.stop()
    anothers = kernel.path / "events/sched/sched_waking/enable"
    anothers.write_text("1")
    if how == "cleanup":
        assert clean_up(peers, kernel).returncode == 0
    else:
        peers.start_producer(SANITIZED, "producer", "--tracefs", kernel.path)
    assert settings(kernel) == before and anothers.read_text() == "1" and not os.listdir(folder)


@upstream
def test_it_stays_small_beside_a_lasting_session_and_goes_with_it(peers, kernel, folder):
    for number in range(300):
        kernel.capture.event(f"many/event_{number}")
        kernel.capture.write(f"events/many/event_{number}/enable", "0")
    before = settings(kernel)
    producer, _ = start_recording(peers, kernel)
    for _ in range(15):
        peers.record(ftrace("many/*")).stop()
    assert [path.stat().st_size < 100 << 10 for path in folder.iterdir()] == [True]
    producer.kill()
    producer.wait()
    (kernel.path / "events/many/event_7/enable").write_text("1")
    assert clean_up(peers, kernel).returncode == 0 and settings(kernel) == before
    assert (kernel.path / "events/many/event_7/enable").read_text() == "1"


def version_1(kernel, version=1, boot_id=BOOT_ID, inode=None, path=SWITCH):
    """By field numbers, so that it stays the first version whatever becomes of the schema."""

    def fields(*pairs):
        return b"".join(
            wire.varint(number << 3) + wire.varint(value)
            if isinstance(value, int)
            else wire.varint(number << 3 | 2) + wire.varint(len(value)) + value
            for number, value in pairs
        )

    status = kernel.path.stat()
    return fields(
        (1, version),
        (2, boot_id.encode()),
        (3, status.st_dev),
        (4, inode or status.st_ino),
        (5, fields((1, 1), (2, 2), (3, b"kprobe_events"), (4, b"-:g/e\n"), (5, 1))),
        (5, fields((1, 2), (2, 1), (3, b"instances/ours"))),
        (5, fields((1, 3), (2, 0), (3, path.encode()), (4, b"first"))),
        (5, fields((1, 4), (2, 0), (3, path.encode()), (4, b"second"))),
        (5, fields((1, 5), (2, 0), (3, b"tracing_on"), (4, b"undone before"))),
        (6, 5),
        (5, fields((1, 6), (2, 0), (3, b"buffer_size_kb"), (4, b"cut short"))),
    )[:-3]


def leave(kernel, folder, journal):
    (kernel.path / "instances/ours").mkdir(parents=True)
    kernel.capture.write("kprobe_events", "p:others/probe\n")
    folder.mkdir(mode=0o700)
    (folder / "1-0.journal").write_bytes(journal)


def test_a_journal_of_version_1_that_is_cut_short(peers, kernel, folder):
    leave(kernel, folder, version_1(kernel))
    assert clean_up(peers, kernel).returncode == 0 and settings(kernel) == ["first", "0", "4096"]
    assert (kernel.path / "kprobe_events").read_text() == "p:others/probe\n-:g/e\n"
    assert not os.listdir(kernel.path / "instances") and not os.listdir(folder)


@pytest.mark.parametrize(
    "change, is_kept, message",
    [
        ({"boot_id": "an earlier one"}, False, ""),
        ({"inode": 1}, True, ""),
        ({"version": 2}, True, "later version"),
    ],
)
def test_a_journal_that_is_not_for_here(peers, kernel, folder, change, is_kept, message):
    before = settings(kernel)
    leave(kernel, folder, version_1(kernel, **change))
    result = clean_up(peers, kernel)
    assert result.returncode == bool(message) and message in result.stderr
    assert settings(kernel) == before and bool(os.listdir(folder)) == is_kept


@pytest.mark.parametrize("path", ["{}/outside", "../outside"])
def test_it_cannot_name_a_file_outside_of_tracefs(peers, kernel, folder, path):
    (peers.work / "outside").write_text("data")
    leave(kernel, folder, version_1(kernel, path=path.format(peers.work)))
    assert "outside of tracefs" in clean_up(peers, kernel).stderr
    assert (peers.work / "outside").read_text() == "data"


@upstream
def test_a_folder_that_others_can_write_is_not_used_and_recording_goes_on(peers, kernel, folder):
    before = settings(kernel)
    leave(kernel, folder, version_1(kernel))
    folder.chmod(0o777)
    result = clean_up(peers, kernel)
    assert result.returncode == 1 and "open to other users" in result.stderr
    _, session = start_recording(peers, kernel)
    assert settings(kernel) == ["1", "1", "64"] and len(os.listdir(folder)) == 1
    session.stop()
    assert settings(kernel) == before and "after kill -9" in peers.log("producer")
