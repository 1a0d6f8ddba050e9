"""What did not start is said to have failed. Plain files stand in for tracefs."""
import os
import shutil
import signal

import pytest

from support.loss import loss_of, outcomes
from support.marks import both_services, slow
from support.peers import ftrace, wait_until
from support.product import SANITIZED
from support.recorder import PRINT
from support.standing import flight, session

GOOD = 'kernel_event: "sched/sched_waking if pid == 11"'
FLAWS = {
    'kernel_event: "sched/sched_waking if pit == 11"': 'the nearest is "pid"',
    'kernel_event: "sched_swich if a == 1"': 'the nearest is "sched/sched_switch"',
}
each_flaw = pytest.mark.parametrize("flaw", FLAWS)


def check(daemon, text):
    daemon.write(text)
    return daemon.command("check", "-c", daemon.config, "--tracefs", daemon.kernel.path)


@each_flaw
def test_check_names_a_triggers_mistake_and_the_nearest_name(daemon, flaw):
    result = check(daemon, flight(flaw))
    assert result.returncode == 1 and FLAWS[flaw] in result.stdout
    assert check(daemon, flight(GOOD)).returncode == 0


@slow
def test_a_failed_session_is_tried_again(daemon, kernel):
    daemon.start(session(rest='event: "late/event"'))
    assert daemon.session()["state"] == "failed" and daemon.folder_contents() == []
    kernel.capture.event("late/event")
    kernel.capture.write("events/late/event/enable", "0")
    daemon.wait_for("state", "started")
    assert daemon.session()["error"] is None


def test_an_unknown_atrace_category_is_named(recorder, daemon, kernel):
    config = ftrace("print", config='atrace_categories: "nonesuch" atrace_categories: "sched"')
    daemon.config.write_text(config)
    result = daemon.command("check", "-c", daemon.config, "--tracefs", kernel.path)
    (finding,) = result.stdout.splitlines()
    assert result.returncode == 1 and "nonesuch" in finding
    kernel.mark(1)
    result = recorder.run("-c", daemon.config, "-t", "100ms")
    assert "nonesuch" in result.stderr
    assert outcomes(loss_of(recorder.path))["nonesuch"] == ("atrace", "absent")


def test_two_instances_with_equally_many_unread_events_are_both_saved(recorder, kernel):
    kernel.set_stats(entries=1)
    shutil.copytree(kernel.path, recorder.peers.work / "copy")
    (kernel.path / "instances").mkdir()
    config = ""
    for name in ("first", "second"):
        shutil.copytree(recorder.peers.work / "copy", kernel.path / "instances" / name)
        (kernel.path / "instances" / name / "trace").write_text(f"event of the {name}\n")
        config += ftrace("print", config=f'instance_name: "{name}"')
    recorder.run("-t", "10ms", *recorder.config(config))
    saved = sorted(path.read_text() for path in recorder.peers.work.glob("out.pftrace.unread-*"))
    assert saved == ["event of the first\n", "event of the second\n"]


@pytest.mark.long
@both_services
def test_a_start_that_is_never_confirmed_is_a_failure(recorder, peers, start_service, whose):
    start_service(whose)
    producer = peers.start_producer(SANITIZED, "producer", "--tracefs", recorder.kernel.path)
    os.kill(producer.pid, signal.SIGSTOP)
    result = recorder.run("--system", *PRINT, "--", "touch", peers.work / "ran")
    os.kill(producer.pid, signal.SIGCONT)
    assert result.returncode == 1 and "was not confirmed" in result.stderr
    assert not (peers.work / "ran").exists() and not recorder.path.exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
@slow
def test_a_stalled_output_holds_up_neither_the_end_nor_a_signal(recorder, peers, kernel, how):
    os.mkfifo(peers.work / "fifo")
    reader = os.open(peers.work / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    recorder.start(*PRINT, "-t", "2s", "-o", peers.work / "fifo")
    kernel.mark(20000, 300)
    wait_until("tracing ended", lambda: (kernel.path / "tracing_on").read_text().strip() == "0")
    assert recorder.process.poll() is None
    recorder.process.send_signal(how)
    assert recorder.process.wait(60) == 1 and "has taken nothing" in recorder.log
    os.close(reader)
