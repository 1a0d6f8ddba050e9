"""traceferry record, with plain files in place of tracefs."""
import os
import pathlib
import pty
import re
import resource
import signal
import subprocess
import time

import pytest

from support import wire
from support.compiled import build
from support.marks import both_services
from support.messages import NOTHING_LOST, says
from support.peers import children, ftrace, wait_until, with_buffer
from support.product import SANITIZED, check_importable, run
from support.recorder import PRINT
from support.scripted_session import start_session
from support.trace import Trace


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_a_complete_trace_and_a_summary(recorder, kernel, how):
    recorder.start(*PRINT)
    written = kernel.mark(12345)
    trace = recorder.catch_up().stop(how=how)
    check_importable(trace)
    assert trace.markers == written and trace.all("process_tree") and trace.all("system_info")
    assert re.search(r"recorded 12,345 kernel events .* nothing was lost", recorder.log)
    assert f"to {recorder.path}; open it at https://ui.perfetto.dev" in recorder.log
    assert (kernel.path / "tracing_on").read_text().strip() == "0"


def test_the_default_asks_for_what_the_kernel_has(recorder, kernel):
    switch = kernel.switch(b"a", 1, 120, 0, b"b", 2, 120)
    recorder.start()
    kernel.write([switch] * 3001)
    trace = recorder.stop()
    config = wire.decode(trace.all("trace_config")[0], "TraceConfig")
    events = config["data_sources"][0]["config"]["ftrace_config"]["ftrace_events"]
    assert events == ["sched/sched_switch", "sched/sched_waking"]
    assert len(trace.named("sched_switch")) == 3001 and "recorded 3,001 kernel" in recorder.log


def test_a_time_limit_and_streaming_and_compression(recorder, kernel):
    written = kernel.mark(2000, 100)
    argv = recorder.arguments([*PRINT, "-t", "300ms", "-z", "-o", "-"])
    data = subprocess.run([SANITIZED, *argv], capture_output=True, check=True, timeout=60).stdout
    assert Trace(data).markers == written and len(data) < 2000 * 100 / 2


def test_a_commands_output_stays_out_of_a_streamed_trace(recorder, kernel):
    argv = recorder.arguments([*PRINT, "-o", "-", "--", "sh", "-c", "echo hello; exit 3"])
    result = subprocess.run([SANITIZED, *argv], capture_output=True, check=True, timeout=60)
    assert Trace(result.stdout).all("system_info") and b"hello" in result.stderr
    assert b"sh exited with status 3" in result.stderr
    assert b"the trace has no kernel event" in result.stderr


def test_a_command_inherits_neither_signal_settings_nor_descriptors(recorder):
    probe = ["sh", "-c", "grep '^Sig[BI]' /proc/self/status; ls /proc/self/fd"]
    plain = subprocess.run(probe, capture_output=True, text=True).stdout
    assert recorder.run(*PRINT, "--", *probe).stdout == plain


def test_a_childs_crash_is_seen_though_sigchld_was_inherited_as_ignored(tmp_path):
    """The child that reads the program loads a stand-in for libdw, which aborts."""
    source = tmp_path / "abort.c"
    source.write_text(
        "#include <stdlib.h>\n__attribute__((constructor)) static void go(void) { abort(); }"
    )
    library = build(tmp_path / "libdw.so.1", "-g", "-shared", "-fPIC", sources=[source])
    result = run(
        *("probe", "-x", library, "--vars", "go"),
        env={"LD_LIBRARY_PATH": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )
    assert result.returncode == 1 and "was ended by signal 6" in result.stderr


@pytest.mark.parametrize(
    "options, status, message",
    [
        (["-e", "sched_swtch"], 2, 'has none; the nearest is "sched/sched_switch"'),
        (["-e", "sched_switch where pid"], 2, "'EVENT if FILTER'"),
        (["-e", "../../etc"], 2, '"../../etc": this kernel has none'),
        (["-e", "sched_switch", "sched_waking"], 2, "an event needs its own -e"),
        (["stray", "--", "true"], 2, 'unexpected "stray"'),
        (["-t", "5x"], 2, "is no time"),
        (["-t", "0"], 2, "is no time"),
        (["-b", "1M"], 2, "needs a number"),
        (["--only-command"], 2, "needs a command"),
        (["-c", "absent.cfg"], 2, "cannot read absent.cfg"),
        (["--", "/no/such/program"], 1, "cannot run /no/such/program"),
        (["-o", "/no/such/folder/file"], 1, "cannot create /no/such/folder/file"),
        (["--tracefs", "/no/such/tracefs"], 1, "/no/such/tracefs"),
        (["--system"], 1, "start one with `traceferry service`"),
    ],
)
def test_a_failure_is_explained_and_leaves_the_old_file(recorder, options, status, message):
    recorder.path.write_text("old")
    result = recorder.run(*options)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr
    assert recorder.path.read_text() == "old" and not list(recorder.path.parent.glob("*partial*"))


@pytest.mark.parametrize(
    "config, status, message",
    [
        (ftrace("print") + "trace_filter { bytecode: 'x' }", 2, "trace_filter"),
        ('data_sources { config { name: "track_event" } }', 2, "need a running service"),
        ("# nothing yet", 2, "is empty"),
        ('activate_triggers: "a"', 2, "traceferry trigger"),
        ('session { name: "a" }', 2, "traceferry service -c"),
        (ftrace("print", config='instance_name: "absent"'), 1, "instances/absent"),
        (
            ftrace("print")
            + "trigger_config { trigger_mode: STOP_TRACING trigger_timeout_ms: 99 }",
            1,
            "no trigger came",
        ),
    ],
)
def test_a_config_that_gives_nothing_writes_no_file(recorder, config, status, message):
    result = recorder.run(*recorder.config(config))
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr
    assert not recorder.path.exists()


@pytest.mark.parametrize("name", ["x" * 255, "x" + "é" * 127], ids=["ascii", "utf-8"])
def test_the_output_may_have_the_longest_name(recorder, kernel, name):
    recorder.path = recorder.path.with_name(name)
    recorder.start(*PRINT)
    (partial,) = recorder.path.parent.glob("*.partial-*")
    assert name.startswith(partial.stem)  # no character is cut in two
    written = kernel.mark(10)
    assert recorder.catch_up().stop().markers == written


def test_a_binary_config_with_its_duration(recorder, kernel):
    source = {"name": "linux.ftrace", "ftrace_config": {"ftrace_events": ["print", "gone/event"]}}
    config = {
        "buffers": [{"size_kb": 1024}],
        "data_sources": [{"config": source}],
        "duration_ms": 500,
    }
    (recorder.peers.work / "binary").write_bytes(wire.encode(config, "TraceConfig"))
    written = kernel.mark(10)
    result = recorder.run("-c", recorder.peers.work / "binary")
    assert result.returncode == 0 and "not recorded: gone/event" in result.stderr
    assert Trace.read(recorder.path).markers == written


def test_loss_in_the_kernel_is_counted_with_its_remedy(recorder, kernel):
    kernel.set_stats(overrun=1000)
    recorder.start(*PRINT)
    kernel.set_stats(overrun=1077)
    kernel.mark(5, lost=77)
    recorder.stop()
    assert re.search(r"lost 77 events in the kernel.*raise -b", recorder.log)
    assert not says(recorder.log, NOTHING_LOST)


def test_loss_in_shared_memory_is_counted(recorder, kernel):
    recorder.start(*PRINT)
    service = children(recorder.process.pid)["tf-service"]
    os.kill(service, signal.SIGSTOP)
    written = kernel.mark(20000, 300)
    recorder.catch_up()
    os.kill(service, signal.SIGCONT)
    missing = len(written) - len(recorder.stop().markers)
    assert missing and f"lost {missing:,} events in shared memory" in recorder.log


def test_a_configs_ring_keeps_the_end_and_says_so(recorder, kernel):
    recorder.start(*recorder.config("buffers { size_kb: 512 }" + ftrace("print")))
    written = kernel.mark(5000, 300)
    kept = recorder.stop().markers
    assert 500 < len(kept) < 2000 and kept == written[-len(kept) :]
    assert f"lost {len(written) - len(kept):,} events in the service's buffer" in recorder.log


def test_max_file_size_ends_the_recording(recorder, kernel):
    config = with_buffer(ftrace("print")) + "write_into_file: true max_file_size_bytes: 300000"
    recorder.start(*recorder.config(config))
    written = kernel.mark(5000, 300)
    assert recorder.process.wait(60) == 0 and "stopped at max_file_size_bytes" in recorder.log
    trace = Trace.read(recorder.path)
    assert trace.size <= 300000 and trace.markers == written[: max(len(trace.markers), 1)]


def test_a_file_that_cannot_grow_keeps_what_was_written(recorder, kernel):
    recorder.start(*PRINT)
    resource.prlimit(recorder.process.pid, resource.RLIMIT_FSIZE, (500000, 500000))
    written = kernel.mark(5000, 300)
    assert recorder.process.wait(60) == 1 and "File too large" in recorder.log
    kept = Trace.read(recorder.path).markers
    assert kept and kept == written[: len(kept)]


def test_after_kill_9_the_file_opens_and_tracefs_is_put_back(recorder, kernel):
    recorder.start("-e", "sched_switch", *PRINT)
    written, switch = kernel.mark(100), kernel.path / "events/sched/sched_switch/enable"
    (partial,) = recorder.path.parent.glob("out.pftrace.partial-*")
    wait_until("it was written", lambda: b"n99" in partial.read_bytes())
    assert switch.read_text() == "1"
    recorder.process.kill()
    wait_until("it was put back", lambda: switch.read_text() == "0")
    assert Trace.read(partial).markers == written


def sleeps(pid):
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", status, re.M)[1])


def test_a_quiet_recording_sleeps_until_the_next_event(recorder, kernel):
    def is_asleep():
        before = sleeps(recorder.process.pid)
        time.sleep(1.5)  # longer than from one flush to the next
        return sleeps(recorder.process.pid) == before

    recorder.start(*PRINT)
    (partial,) = recorder.path.parent.glob("out.pftrace.partial-*")
    written = []
    for count in 1, 50_000:
        wait_until("it slept", is_asleep)
        written += kernel.mark(count)
        wait_until("it was written", lambda: written[-1].encode() in partial.read_bytes())
    assert recorder.catch_up().stop().markers == written and says(recorder.log, NOTHING_LOST)


@pytest.mark.parametrize("helper", ["service", "producer"])
def test_a_helpers_death_is_a_failure_that_keeps_the_data(recorder, kernel, helper):
    recorder.start(*PRINT)
    written = kernel.mark(100)
    (partial,) = recorder.path.parent.glob("out.pftrace.partial-*")
    wait_until("it was written", lambda: b"n99" in partial.read_bytes())
    os.kill(children(recorder.process.pid)[f"tf-{helper}"], signal.SIGKILL)
    assert recorder.process.wait(60) == 1 and f"the {helper} was ended by signal 9" in recorder.log
    assert Trace.read(recorder.path).markers == written and not says(recorder.log, NOTHING_LOST)


def test_progress_is_shown_on_a_terminal_only(recorder, kernel):
    kernel.mark(1234)
    ours, theirs = pty.openpty()
    argv = [SANITIZED, *recorder.arguments([*PRINT, "-t", "700ms"])]
    subprocess.run(argv, stderr=theirs, check=True, timeout=60)
    shown = os.read(ours, 65536).decode()
    os.close(ours), os.close(theirs)
    assert re.search(r"\d\.\d s  1,234 events  [\d.]+ KiB  no loss", shown)
    assert "\x1b" not in recorder.run(*PRINT, "-t", "300ms").stderr


@both_services
def test_through_a_running_service(recorder, peers, start_service, kernel, whose):
    start_service(whose)
    result = recorder.run("--system")
    assert result.returncode == 1 and "run `traceferry producer" in result.stderr
    producer = peers.start_producer(SANITIZED, "producer", "--tracefs", kernel.path)
    recorder.start("--system", *PRINT)
    written = kernel.mark(3000, 200)
    kernel.wait_until_read(producer.pid)
    assert not children(recorder.process.pid)
    assert "started" in run("status", env=peers.env).stdout
    assert recorder.stop().markers == written and NOTHING_LOST in recorder.log


@both_services
def test_trigger_and_snapshot_work_on_any_service(peers, start_service, kernel, whose):
    start_service(whose)
    peers.start_producer(SANITIZED, "producer", "--tracefs", kernel.path)
    session = start_session(
        peers,
        whose,
        ftrace("print")
        + """unique_session_name: "ring" trigger_config {
        trigger_mode: STOP_TRACING trigger_timeout_ms: 100000 triggers { name: "end" } }""",
    )
    written = kernel.mark(10)
    assert run("snapshot", "ring", "-o", peers.work / "copy", env=peers.env).returncode == 0
    assert run("snapshot", "other", "-o", peers.work / "none", env=peers.env).returncode == 1
    assert Trace.read(peers.work / "copy").markers == written and not (peers.work / "none").exists()
    assert run("trigger", "end", env=peers.env).returncode == 0
    assert Trace.read(session.wait()).markers == written
