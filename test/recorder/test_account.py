"""The account of loss, with plain files in place of tracefs. The judge is the markers put in."""
import itertools
import json
import os
import random
import signal

import pytest

from support import wire
from support.loss import gap_causes, loss_of, lost_events, outcomes
from support.marks import both_services, long, slow, threads
from support.messages import NOTHING_LOST, says
from support.other_tracers import succeed
from support.peers import children, ftrace, source, wait_until, with_buffer
from support.product import SANITIZED
from support.recorder import PRINT
from support.standing import flight, session
from support.trace import Trace, count_events, packets_of

pytestmark = threads
SMALL_FILES = "continuous { file_kb: 64 flush_period_ms: 100 }"


def joined(packets):
    return b"".join(b"\x0a" + wire.varint(len(packet)) + packet for packet in packets)


def one_recording(recorder, daemon):
    polled = source("linux.sys_stats", "sys_stats_config { stat_period_ms: 20 }")
    config = with_buffer(ftrace("print") + polled) + "write_into_file: true flush_period_ms: 100"
    recorder.start(*recorder.config(config))
    for _ in range(6):
        recorder.kernel.mark(700, 100)
        recorder.catch_up()
    recorder.stop()
    return recorder.path


def rotated_file(recorder, daemon):
    """The plain files' counters lag, so a file is whole only if it ends while all is quiet."""
    daemon.start(session(mode="continuous { file_seconds: 2 flush_period_ms: 100 }"))
    for number in itertools.count(1):
        daemon.wait_for_files(number)
        for _ in range(4):
            daemon.mark(1000, 100)
        if len(daemon.files()) == number:
            daemon.wait_for_files(number + 1)
            return daemon.files()[number]


def snapshot(recorder, daemon):
    daemon.start(flight())
    for _ in range(12):
        daemon.mark(1000, 100)
    return daemon.snapshot()


def choose_dropped(chance, count):
    """Single packets, a run, the beginning, the end, or a scattering."""
    at, other = chance.randrange(count), chance.randrange(count)
    share = chance.random()
    return chance.choice(
        [
            {at},
            {at, other},
            set(range(min(at, other), max(at, other) + 1)),
            set(range(at + 1)),
            set(range(at, count)),
            {index for index in range(count) if chance.random() < share},
        ]
    )


@pytest.mark.parametrize("rounds", [40, pytest.param(400, marks=long)])
@pytest.mark.parametrize("make", [one_recording, rotated_file, snapshot])
def test_a_trace_that_lacks_any_event_is_never_whole(recorder, daemon, tmp_path, make, rounds):
    path = make(recorder, daemon)
    assert loss_of(path)["verdict"] == "whole"
    packets = list(packets_of(path.read_bytes()))
    events = [count_events(joined([packet])) for packet in packets]
    chance, exact = random.Random(rounds), 0
    for _ in range(rounds):
        dropped = choose_dropped(chance, len(packets))
        missing = sum(events[index] for index in dropped)
        if missing == sum(events):
            continue  # what is left may be no trace at all
        kept = [packet for index, packet in enumerate(packets) if index not in dropped]
        (tmp_path / "rest").write_bytes(joined(kept))
        loss = loss_of(tmp_path / "rest")
        assert loss["verdict"] != "whole" or not missing, sorted(dropped)
        if all(events[index] for index in dropped):
            assert loss["events"] == missing, sorted(dropped)
            exact += 1
    assert exact or rounds < 100


def test_record_and_report_give_one_verdict(recorder, kernel):
    recorder.start(*PRINT, "--json")
    kernel.mark(100)
    kernel.set_stats(overrun=40)
    kernel.mark(100, lost=40)
    recorder.catch_up().stop()
    summary = json.loads(recorder.log.splitlines()[-1])
    assert summary["loss"] == loss_of(recorder.path) and summary["events"] == 200
    assert lost_events(summary["loss"]) == {"kernel_buffer": 40}


def test_events_that_the_kernel_gave_to_another_reader_are_counted(recorder, kernel):
    recorder.start(*PRINT)
    kernel.mark(100)
    recorder.catch_up()
    kernel.set_stats(read_events=130)
    recorder.stop()
    assert lost_events(loss_of(recorder.path)) == {"other_reader": 30}


def test_events_that_the_kernel_counts_and_never_gives_are_lost(recorder, kernel):
    recorder.start(*PRINT)
    kernel.mark(100)
    recorder.catch_up()
    kernel.set_stats(entries=45)
    recorder.stop()
    assert lost_events(loss_of(recorder.path)) == {"unknown": 45}


def test_without_the_kernels_counters_nothing_is_proved(recorder, kernel):
    kernel.capture.write("per_cpu/cpu0/stats", "entries: 0\n")
    recorder.start(*PRINT)
    kernel.mark(100)
    recorder.stop()
    assert loss_of(recorder.path)["verdict"] == "unverified"
    assert not says(recorder.log, NOTHING_LOST)


def test_a_stopped_recorder_is_told_how_many_events_it_missed(recorder, kernel):
    config = with_buffer(ftrace("print"), 512) + "write_into_file: true"
    recorder.start(*recorder.config(config))
    recorder.process.send_signal(signal.SIGSTOP)
    for _ in range(20):
        kernel.mark(500, 300)
        recorder.catch_up()
    recorder.process.send_signal(signal.SIGCONT)
    missing = kernel.count - len(recorder.stop().markers)
    loss = loss_of(recorder.path)
    assert (lost_events(loss), gap_causes(loss)) == ({"service_buffer": missing}, set())
    assert f"lost {missing:,} events" in recorder.log


@both_services
def test_a_buffer_that_discards_is_not_called_whole(recorder, peers, start_service, kernel, whose):
    start_service(whose)
    producer = peers.start_producer(SANITIZED, "producer", "--tracefs", kernel.path)
    config = "buffers { size_kb: 256 fill_policy: DISCARD }" + ftrace("print")
    recorder.start("--system", *recorder.config(config))
    for _ in range(8):
        kernel.mark(500, 300)
        kernel.wait_until_read(producer.pid)
    missing = kernel.count - len(recorder.stop().markers)
    loss = loss_of(recorder.path)
    assert missing and loss["verdict"] == "lost" and set(loss["causes"]) == {"service_buffer"}
    # Upstream's service keeps no copy of the last checkpoint, which the buffer has refused.
    assert loss["events"] == missing if whose == "ours" else loss["uncounted_gaps"]


@both_services
def test_a_producer_that_leaves_early_leaves_a_gap(recorder, peers, start_service, kernel, whose):
    start_service(whose)
    producer = peers.start_producer(SANITIZED, "producer", "--tracefs", kernel.path)
    recorder.start("--system", *PRINT)
    kernel.mark(100)
    kernel.wait_until_read(producer.pid)
    producer.terminate()
    assert producer.wait(60) == 0 and len(recorder.stop().markers) == 100
    assert gap_causes(loss_of(recorder.path)) == {"not_running"}


def test_a_killed_recording_is_as_long_with_compression(recorder, kernel):
    recorder.start(*PRINT, "-z")
    written = kernel.mark(2000)
    (partial,) = recorder.path.parent.glob("out.pftrace.partial-*")
    wait_until("it was written", lambda: count_events(partial.read_bytes()) == 2000)
    recorder.process.kill()
    assert Trace.read(partial).markers == written and loss_of(partial)["verdict"] == "unverified"


def test_a_trace_that_has_lost_every_event_is_still_reported_on(recorder, kernel):
    recorder.start(*PRINT)
    kernel.set_stats(overrun=9)
    assert recorder.stop().events == []
    assert lost_events(loss_of(recorder.path)) == {"kernel_buffer": 9}


def test_traces_without_an_account_say_only_that_no_loss_was_reported(recorded, capture):
    capture.add(capture.mark("a"))
    capture.convert()
    stored = recorded / "version-1"
    traces = [*stored.glob("traces/*"), stored / "probes.pftrace"]
    for path in [*traces, capture.folder.with_suffix(".pftrace")]:
        assert loss_of(path)["verdict"] == "unverified"
        assert "no loss was reported" in succeed("report", path).stdout


def test_rotated_files_add_up_and_a_missing_one_shows(daemon, kernel):
    daemon.start(session(mode=SMALL_FILES))
    for turn in range(1, 11):
        kernel.set_stats(overrun=turn * 100)
        kernel.mark(1, lost=100)
        daemon.mark(600, 100)
    daemon.stop()
    files = daemon.files()
    each = [loss_of(path)["events"] for path in files]
    assert len(files) > 4 and sum(each) == 1000 and max(each) < 1000
    assert lost_events(loss_of(*files)) == {"kernel_buffer": 1000}
    left_out = count_events(files[2].read_bytes())
    assert lost_events(loss_of(*files[:2], *files[3:]))["missing_file"] == left_out


def test_a_last_file_with_only_the_services_statistics_has_lost_nothing(daemon):
    """These repeat the totals of the whole session, and come before the file's own positions."""
    daemon.start(session(mode=SMALL_FILES))
    daemon.mark(1500, 100)
    daemon.stop()
    packets = [packet for path in daemon.files() for packet in packets_of(path.read_bytes())]
    decoded = [wire.decode(packet, "TracePacket") for packet in packets]
    stats = [packet for packet, fields in zip(packets, decoded) if "trace_stats" in fields][-1]
    last = daemon.files()[-1]
    last.write_bytes(joined([stats]) + last.read_bytes())
    assert len(daemon.files()) > 1 and loss_of(last)["causes"] == {}


def test_each_snapshot_has_its_own_loss(daemon, kernel):
    daemon.start(flight())
    kernel.set_stats(overrun=70)
    kernel.mark(1, lost=70)
    daemon.mark(10)
    first = json.loads(daemon.command("snapshot", "--json").stdout)
    assert lost_events(first["loss"]) == {"kernel_buffer": 70}
    assert first["loss"] == loss_of(first["path"])
    for _ in range(10):
        daemon.mark(1000, 300)
    assert loss_of(daemon.snapshot())["verdict"] == "whole"


def test_the_time_between_two_recordings_is_a_gap(daemon, kernel):
    for _ in range(2):
        (kernel.path / "per_cpu/cpu0/trace_pipe_raw").write_bytes(b"")
        daemon.start(session())
        daemon.mark(10)
        daemon.stop()
    assert [loss_of(path)["verdict"] for path in daemon.files()] == ["whole"] * 2
    assert gap_causes(loss_of(*daemon.files())) == {"not_running"}
    assert gap_causes(loss_of(*reversed(daemon.files()))) == {"not_running"}


def test_a_removed_folder_is_made_again_and_its_events_are_counted(daemon):
    daemon.start(session())
    daemon.mark(300)
    wait_until("it was written", lambda: b"n299" in next(daemon.folder.glob("s-*")).read_bytes())
    daemon.system.run(f"rm -r {daemon.folder}")
    daemon.wait_for_log("was removed")
    later = daemon.mark(200)
    assert lost_events(daemon.session()["loss"]) == {"disk": 300}
    daemon.stop()
    assert daemon.markers() == later and lost_events(loss_of(*daemon.files())) == {"disk": 300}


def test_the_oldest_events_give_way_to_the_quota(daemon):
    events = ftrace("print", config="drain_period_ms: 1")
    rest = f"quota_kb: 256 trace_config {{ buffers {{ size_kb: 256 }} {events} }}"
    daemon.start(session(mode="flight_recorder { }", rest=rest))
    written = []
    while len(written) < 3000:
        written += daemon.mark(30, 70)
    path = daemon.snapshot()
    kept = Trace.read(path).markers
    assert len(kept) > 1000 and kept == written[-len(kept) :] and path.stat().st_size <= 256 << 10
    assert set(loss_of(path)["causes"]) <= {"quota"}


def test_status_shows_what_a_flight_recorder_lost_in_shared_memory(daemon, kernel):
    daemon.start(flight())
    service = children(daemon.process.pid)["tf-service"]
    os.kill(service, signal.SIGSTOP)
    daemon.mark(20000, 300)
    os.kill(service, signal.SIGCONT)
    loss = daemon.session()["loss"]
    assert loss["verdict"] == "lost" and set(lost_events(loss)) == {"shared_memory"}


@slow
def test_a_stopped_producer_is_stalled_and_its_snapshot_is_not_whole(daemon):
    daemon.start(flight())
    daemon.mark(10)
    daemon.snapshot()
    producer = children(daemon.process.pid)["tf-producer"]
    os.kill(producer, signal.SIGSTOP)
    entry, result = daemon.session(), daemon.command("snapshot", "--json")
    os.kill(producer, signal.SIGCONT)
    assert (entry["state"], entry["loss"]["verdict"]) == ("stalled", "unverified")
    assert entry["error"] and result.returncode == 1
    assert loss_of(json.loads(result.stdout)["path"])["verdict"] == "unverified"
    daemon.wait_for("state", "started")
    assert loss_of(daemon.snapshot())["verdict"] == "whole"


def test_an_event_that_cannot_be_recorded_keeps_a_trace_from_being_whole(recorder, kernel):
    kernel.capture.write("events/sched/sched_waking/format", "damaged")
    recorder.start(*recorder.config(ftrace("print", "sched_waking", "no/such")))
    kernel.mark(10)
    recorder.catch_up().stop()
    loss = loss_of(recorder.path)
    assert loss["verdict"] == "unverified"
    assert outcomes(loss)["sched/sched_waking"] == ("event", "failed")
    assert outcomes(loss)["no/such"] == ("event", "absent")
