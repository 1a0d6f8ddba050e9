"""Several config files, reloads, and the commands for one session."""
import concurrent.futures
import hashlib
import json
import os
import shutil
import signal

import pytest

from support.marks import threads
from support.other_tracers import dump
from support.peers import children, wait_until
from support.product import run
from support.standing import PRINT, RELOAD_REFUSED, cause, flight, session

pytestmark = threads
MALI = 'kernel_event: "mali/mali_fault"'


@pytest.fixture
def teams(daemon):
    """The daemon, which also reads the folder `daemon.others`."""
    daemon.others = daemon.system.work / "conf.d"
    daemon.others.mkdir()
    daemon.options = [*daemon.options, "-c", daemon.others]
    return daemon


def states(daemon):
    return {name: entry["state"] for name, entry in daemon.sessions().items()}


def outcome(daemon, *arguments):
    result = daemon.command(*arguments)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize(
    "broken, reason",
    [
        ("session { nmae: 'x' }", "b.cfg:1:11"),
        ("session { name: 'x' }", "either continuous"),
        (session("a"), "another session has that name"),
        ("version: 2", "of version 2"),
        ("memory_kb: 1024", "the limit is 1024"),
        (flight(MALI, "x"), "mali/mali_fault"),
        (session("x", rest='event: "mali/none"'), "mali/none"),
        ('directory: "/proc/none"' + session("x"), "/proc/none"),
        ("file_group: 'no-such-group'", "no-such-group"),
    ],
)
def test_a_broken_file_fails_alone(teams, broken, reason):
    for name, text in {
        "a.cfg": session("a"),
        "b.cfg": broken,
        "c.conf": session("c"),
        "d.cfg~": "junk",
    }.items():
        (teams.others / name).write_text(text)
    teams.start(session(rest=f"{PRINT} buffer_kb: 2048"))
    assert {name for name, state in states(teams).items() if state == "started"} == set("sac")
    status, text = outcome(teams, "status", "--check")
    assert status == 1 and reason in text and len(text.splitlines()) == 1
    written = teams.mark(5)

    (teams.others / "b.cfg").unlink()
    assert outcome(teams, "reload")[0] == 0 and outcome(teams, "status", "--check") == (
        0,
        "healthy\n",
    )
    teams.stop()
    assert teams.markers("a") == teams.markers("c") == written


def test_a_file_that_breaks_later_keeps_its_earlier_text(teams):
    text = flight(name="a")
    (teams.others / "a.cfg").write_text(text)
    teams.start(session())
    written = teams.mark(5)
    (teams.others / "a.cfg").write_text("}")
    status, said = outcome(teams, "reload")
    assert status == 1 and "a: kept" in said and "earlier text stays in force" in said
    _, file = teams.system.status()["config"]["files"]
    assert (
        file["sha256"] == hashlib.sha256(text.encode()).hexdigest() and "a.cfg:1:1" in file["error"]
    )
    assert teams.command("status", "--config").stdout.endswith(text)
    assert teams.system.trace(teams.snapshot()).markers == written

    teams.write("}")
    status, said = outcome(teams, "reload")
    assert status == 2 and "service.cfg:2:1" in said and set(states(teams)) == {"s", "a"}


def test_check_uses_every_config(tmp_path):
    for name, text in {
        "bad": "session { name: 'b' }",
        "good": session(),
        "twin": session(),
    }.items():
        (tmp_path / name).write_text(text)
    for first, second in ["bad", "good"], ["good", "bad"], ["good", "twin"]:
        result = run("check", "--no-tracefs", "--json", "-c", first, "-c", second, cwd=tmp_path)
        found = json.loads(result.stdout)
        assert (result.returncode, found["valid"], len(found["errors"])) == (2, False, 1)
    assert run("record", "-c", "good", "-c", "good", "-o", "out", cwd=tmp_path).returncode == 2


@pytest.mark.parametrize("text", ["session { name: 'a' }", session() * 2])
def test_an_invalid_config_is_not_encoded(tmp_path, text):
    assert run("check", "-c", "-", "--encode", tmp_path / "out", input=text).returncode == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "text, without, with_formats",
    [
        (session(rest='event: "sched/sched_switch if prev_pid == 1" instance: "boot"'), 0, 0),
        (session(rest='event: "sched/sched_swtich"'), 0, 1),
        (session(rest='event: "sched/sched_switch if nope == 1"'), 0, 1),
        (session(rest='optional_event: "mali/*"'), 0, 0),
        (flight(MALI), 0, 1),
        (flight(f"optional_{MALI}"), 0, 0),
        (flight("""kernel_event: 'ftrace/print if buf ~ "SNAP*"'"""), 1, 1),
        (session(rest="trace_config { data_sources { config { name: 'track_event' } } }"), 0, 0),
        (session(rest="trace_config { data_sources { config { name: 'linux.ftrce' } } }"), 1, 1),
    ],
)
def test_check_on_a_build_host(captured, text, without, with_formats):
    formats = captured("x86_64-6.1-mixed")
    for options, status in (["--no-tracefs"], without), (["--tracefs", formats], with_formats):
        result = run("check", "--json", "-c", "-", *options, input=text)
        assert result.returncode == status == bool(json.loads(result.stdout)["findings"]), result


def test_optional_events_are_no_fault_and_are_taken_once_they_exist(daemon):
    daemon.start(session(rest='optional_event: "mali/job"') + flight(f"optional_{MALI}", "f"))
    assert outcome(daemon, "status", "--check") == (0, "healthy\n")
    job = daemon.kernel.capture.event("mali/job", ("int n", "i"))
    assert outcome(daemon, "reload")[0] == 0
    daemon.kernel.write([job(5)])
    daemon.mark(0)
    daemon.stop()
    assert [e["fields"] for e in dump(*daemon.files(), "-e", "job")] == [{"n": 5}]


def test_a_reload_keeps_a_ring_whatever_else_changes(daemon):
    daemon.start(flight('seconds: 600 trigger: "old"'))
    written, first = daemon.mark(5), daemon.session()["id"]
    rest = f"{PRINT} quota_kb: 9000 compress: true label {{ key: 'k' value: 'v' }}"
    daemon.config.write_text(
        'directory: "moved"'
        + flight('seconds: 30 trigger: "new" delay_ms: 1 min_interval_seconds: 1', rest=rest)
    )
    assert outcome(daemon, "reload") == (0, "s: kept\n")
    assert (daemon.session()["id"], daemon.session()["quota_bytes"]) == (first, 9000 << 10)
    assert "no session is waiting" in outcome(daemon, "trigger", "old")[1]
    daemon.trigger("new")
    daemon.folder = daemon.system.work / "moved"
    daemon.wait_for_files(1)
    (trace,) = daemon.traces()
    assert (trace.markers, cause(trace)) == (written, "new")
    assert trace.all("identity")[0]["label"] == [{"key": "k", "value": "v"}]

    daemon.write(flight(rest=f'{PRINT} event: "sched/sched_switch"'))
    assert outcome(daemon, "reload") == (0, "s: restarted\n")


@pytest.mark.parametrize("way", ["path", "name"])
def test_a_reload_notices_a_probed_program_that_was_overwritten(daemon, way):
    program = daemon.system.work / "app"
    shutil.copy("/bin/true", program)
    daemon.peers.env["PATH"] += f":{program.parent}"
    markers = f'markers: "{program if way == "path" else program.name}"'
    daemon.start(flight(rest=f"{PRINT} {markers}"), "--allow-probes")
    assert daemon.command("reload").stdout == "s: kept\n"
    shutil.copy("/bin/false", program)  # which keeps the inode
    assert daemon.command("reload").stdout == "s: restarted\n"


def test_a_reload_is_not_told_the_refusal_of_a_later_one(teams):
    (teams.others / "notes").write_text("")  # each reading of the config logs this name
    teams.start(flight())
    producer = children(teams.process.pid)["tf-producer"]
    teams.write(flight(rest=f'{PRINT} event: "sched/sched_switch"'))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        os.kill(producer, signal.SIGSTOP)  # so that the session cannot restart yet
        try:
            first = pool.submit(outcome, teams, "reload")
            wait_until("the config was read", lambda: teams.count_in_log("passing over") == 2)
            teams.reload("}", RELOAD_REFUSED)
        finally:
            os.kill(producer, signal.SIGCONT)
        assert first.result() == (0, "s: restarted\n")


def test_start_stop_and_rotate_act_on_one_session(daemon):
    daemon.start(
        session(mode="continuous { }", rest=f"{PRINT} autostart: false") + flight(name="f")
    )
    assert (
        states(daemon) == {"s": "stopped", "f": "started"}
        and outcome(daemon, "status", "--check")[0] == 0
    )
    assert (
        outcome(daemon, "rotate", "s")[0]
        == outcome(daemon, "rotate", "f")[0]
        == outcome(daemon, "start", "x")[0]
        == 1
    )
    before = daemon.mark(1)
    assert outcome(daemon, "start", "s") == outcome(daemon, "start", "s") == (0, "")
    first = daemon.kernel.mark(3)
    status, path = outcome(daemon, "rotate", "s")
    assert status == 0 and daemon.system.trace(path.strip()).markers == first
    assert outcome(daemon, "reload") == (0, "s: kept\nf: kept\n")
    second = daemon.mark(2)
    assert outcome(daemon, "stop", "s") == (0, "")
    assert daemon.markers() == first + second and daemon.folder_contents() == daemon.files()
    assert daemon.system.trace(daemon.snapshot()).markers == before + first + second

    assert outcome(daemon, "stop", "f") == (0, "") and outcome(daemon, "reload")[0] == 0
    assert (
        states(daemon) == {"s": "stopped", "f": "stopped"}
        and outcome(daemon, "snapshot", "f")[0] == 1
    )


def test_counters_take_one_line(daemon):
    daemon.start(session(rest="counters: [cpu, memory, processes] counter_period_ms: 100"))
    wait_until("it had polled", lambda: daemon.session()["last_event_age_ms"] is not None)
    daemon.stop()
    events = dump(*daemon.files())
    assert {"cpu0.idle_ns", "meminfo.MemFree_kb", "process.user_ns"} <= {e["name"] for e in events}
    assert "kernel" not in {e["kind"] for e in events}
    assert [e for e in events if e["name"] == "process.vm_rss_kb" and e["pid"] == os.getpid()]


def test_status_has_the_producers_own_pid(daemon):
    daemon.start(session())
    (producer,) = daemon.system.status()["producers"]
    assert producer["pid"] == children(daemon.process.pid)["tf-producer"]
