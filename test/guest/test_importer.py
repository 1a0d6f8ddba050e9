"""Live traces, as Perfetto's trace processor imports them. test/importer has the converted ones."""
import itertools
import re

import pytest

from support import device as devices, matrix
from support.compiled import SOURCES, build, build_installed_example, install, tool
from support.machine import REUSES_A_PID
from support.peers import ftrace, source
from support.product import OPTIMISED
from support.standing import flight, session
from support.trace_processor import (
    COUNTERS,
    THREAD_SLICES,
    Imported,
    argument,
    needs_trace_processor,
    notices_about,
)

pytestmark = needs_trace_processor


@pytest.fixture
def load(tmp_path):
    """Copies a trace out of the guest."""
    numbers = itertools.count()

    def copy(system, path):
        local = tmp_path / f"{next(numbers)}.pftrace"
        local.write_bytes(system.read(path))
        return Imported(local)

    return copy


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def record(machine, load, arguments):
    machine.record_once(arguments)
    return load(machine, "/tmp/out")


def record_config(machine, load, config, command):
    machine.write("/tmp/config", config)
    return record(machine, load, f"-c /tmp/config -- {command}")


@pytest.mark.parametrize("options", ["", "-z", "--only-command"])
def test_a_recording_has_the_commands_process_and_its_time_on_a_cpu(alone, load, options):
    trace = record(alone, load, f"{options} -- sh -c 'echo $$ >/tmp/pid; exec sleep 0.5'")
    pid = int(alone.run("cat /tmp/pid"))
    threads = f"FROM thread t JOIN process p USING (upid) WHERE tid = {pid}"
    assert trace.rows("t.name, p.pid", threads) == [("sleep", pid)]
    states = f"FROM thread_state JOIN thread USING (utid) WHERE tid = {pid} AND state = 'S'"
    assert trace.column("max(dur) > 4e8", states) == [True]
    assert trace.column("str_value", "FROM metadata WHERE name = 'system_release'") == [
        alone.run("uname -r")
    ]
    assert trace.problems() == trace.notices_about_threads(options)


def test_probes_are_slices_with_arguments_instants_and_counters(alone, load):
    build(alone.guest.share / "app")
    alone.run("cp /share/app /tmp")
    probes = "-p 'work n a->s:string' -p 'work%return $retval' -p app:req --plot work.n"
    trace = record(alone, load, f"--only-command -x /tmp/app {probes} -- /tmp/app 50")
    arguments = ", ".join(argument(f"debug.{name}") for name in ("n", "s", "retval"))
    calls = f"{THREAD_SLICES} WHERE s.name = 'work' AND dur > 0 ORDER BY ts"
    assert trace.rows(arguments, calls) == [(i, f"/none/{i}", 4 * i) for i in range(50)]
    inside = f"{THREAD_SLICES} WHERE s.name = 'app:req' AND depth = 1 ORDER BY ts"
    assert trace.rows(f"dur, {argument('debug.arg3')}", inside) == [(0, -i) for i in range(50)]
    assert trace.column("value", f"{COUNTERS} WHERE name = 'work.n' ORDER BY ts") == [*range(50)]
    assert trace.problems() == trace.notices_about_threads("--only-command")


def test_a_program_built_against_the_installed_header_needs_no_option(alone, load, tmp_path):
    tool("meson", "install", "-C", OPTIMISED.parent, "--no-rebuild", "--destdir", tmp_path / "root")
    prefix = next(tmp_path.rglob("bin/traceferry")).parent.parent
    install(alone, build_installed_example(prefix, tmp_path))
    trace = record(alone, load, "-- /tmp/pipeline")
    decodes = f"{THREAD_SLICES} WHERE s.name = 'decode' AND dur > 2e6 ORDER BY ts"
    assert trace.rows(f"t.name, {argument('debug.job')}, {argument('debug.path')}", decodes) == [
        ("pipeline", job, f"/media/{job}.png") for job in (1, 2, 3)
    ]
    slept = f"""{THREAD_SLICES} JOIN thread_state w USING (utid)
        WHERE s.name = 'decode' AND w.state = 'S' AND w.ts BETWEEN s.ts AND s.ts + s.dur"""
    assert trace.column("count(DISTINCT s.id)", slept) == [3]
    owner = "JOIN process p USING (upid) WHERE p.pid = (SELECT tid " + THREAD_SLICES
    owner += " WHERE s.name = 'submit')"
    jobs = f"FROM slice s JOIN process_track k ON track_id = k.id {owner} AND dur > 0 ORDER BY ts"
    assert trace.rows(f"s.name, {argument('debug.result')}", jobs) == [
        ("job", n) for n in (0, -1, 0)
    ]
    counts = f"FROM counter JOIN process_counter_track k ON track_id = k.id {owner} ORDER BY ts"
    assert trace.rows("k.name, value", counts) == [("submitted", n) for n in (1, 2, 3)]
    assert trace.problems() == {}


def test_a_goroutines_calls_are_slices_of_its_process(alone, load, tmp_path):
    install(alone, matrix.Build("go", "go", "").make(tmp_path))
    trace = record(alone, load, "-x /tmp/shop -p 'main.Scale.Weigh%return $params' -- /tmp/shop")
    calls = "FROM slice s JOIN process_track k ON track_id = k.id WHERE dur > 0 ORDER BY ts"
    assert trace.rows(f"k.name, {argument('debug.grams')}", calls) == [
        ("goroutine", -250 - n) for n in range(3)
    ]
    assert trace.problems() == {}


def test_a_library_load_is_inside_its_dlopen(alone, load):
    loader = [SOURCES / "loader.c"]
    build(alone.guest.share / "libtop.so", "-shared", "-fPIC", "-DLIBRARY", sources=loader)
    build(alone.guest.share / "libdep.so", "-shared", "-fPIC", "-DDEPENDENCY", sources=loader)
    build(alone.guest.share / "loader", "-Wl,-rpath,/tmp", sources=loader)
    alone.run("cp /share/lib*.so /share/loader /tmp")
    script = "LD_PRELOAD=/tmp/libdep.so /tmp/loader >/tmp/bases"
    trace = record(alone, load, f"--libraries --only-command -- sh -c '{script}'")
    loads = "FROM slice s JOIN slice p ON s.parent_id = p.id WHERE s.name = 'load' ORDER BY s.ts"
    first, *_ = trace.rows(
        f"p.name, {argument('debug.path')}, {argument('debug.base_address')}", loads
    )
    assert first == ("dlopen", "/tmp/libtop.so", int(alone.run("head -n 1 /tmp/bases")))
    assert trace.problems() == trace.notices_about_threads("--only-command")


def test_polled_counters(alone, load):
    config = source("linux.sys_stats", "sys_stats_config { meminfo_period_ms: 100 }") + source(
        "linux.process_stats",
        "process_stats_config { scan_all_processes_on_start: true proc_stats_poll_ms: 100 }",
    )
    trace = record_config(alone, load, config, "sleep 1")
    total_kb = int(re.search(r"MemTotal: +(\d+)", alone.run("cat /proc/meminfo"))[1])
    assert set(trace.column("value", f"{COUNTERS} WHERE name = 'MemTotal'")) == {1024 * total_kb}
    of_init = (
        "FROM counter c JOIN process_counter_track k ON c.track_id = k.id "
        "JOIN process USING (upid) WHERE pid = 1 AND k.name = 'mem.virt'"
    )
    size_kb = int(re.search(r"VmSize:\s+(\d+)", alone.run("cat /proc/1/status"))[1])
    assert set(trace.column("value", of_init)) == {1024 * size_kb}
    assert trace.problems() == {}


@pytest.mark.parametrize(
    "config",
    [
        'kprobe_events { probe: "version_proc_show" type: KPROBE_TYPE_BOTH }',
        'enable_function_graph: true symbolize_ksyms: true function_filters: "version_proc_show"',
    ],
    ids=["kprobe", "function graph"],
)
def test_a_kernel_function_is_a_slice_on_its_thread(alone, load, config):
    script = "sh -c 'echo $$ >/tmp/pid; exec cat /proc/version'"
    trace = record_config(alone, load, ftrace(config=config), script)
    assert trace.rows("s.name, t.tid, dur > 0", THREAD_SLICES) == [
        ("version_proc_show", int(alone.run("cat /tmp/pid")), True)
    ]
    assert trace.problems() == {}


def test_a_trace_through_upstreams_service(machine, load):
    recording = machine.start(ftrace("ftrace/print"))
    machine.run("count 0 n 500")
    recording.stop()
    trace = load(machine, recording.path)
    assert trace.markers() == numbered("n", 500)
    assert trace.problems() == notices_about(numbered("n", 500))


def test_an_overrun_is_a_loss(machine, load):
    recording = machine.start(ftrace("ftrace/print", config="buffer_size_kb: 16"))
    machine.run(f"kill -STOP {machine.producer.pid}; count 0 n 5000")
    machine.run(f"kill -CONT {machine.producer.pid}")
    recording.stop()
    trace = load(machine, recording.path)
    (lost,) = trace.column("sum(value)", "FROM stats WHERE name = 'ftrace_cpu_overrun_delta'")
    assert lost > 0 and trace.problems()["ftrace_cpu_has_data_loss"] == 1
    assert trace.markers() == numbered("n", 5000)[lost:]


@pytest.mark.parametrize("compress", ["false", "true"])
def test_each_rotated_file_opens_alone(alone, daemon, load, compress):
    mode = "continuous { file_kb: 32 flush_period_ms: 100 }"
    daemon.start(session(mode=mode, rest=f'event: "ftrace/print" compress: {compress}'))
    alone.run("count 0 n 20000")
    daemon.stop()
    traces = [load(alone, path) for path in daemon.files()]
    assert len(traces) > 1
    assert [text for trace in traces for text in trace.markers()] == numbered("n", 20000)
    for trace in traces:
        assert trace.problems() == notices_about(trace.markers())


def test_a_snapshot_of_a_ring_that_has_wrapped(alone, daemon, load):
    daemon.start(flight())
    alone.run(f"count 0 {'n' * 100} 15000")
    trace = load(alone, daemon.snapshot())
    daemon.stop()
    markers = trace.markers()
    assert 1000 < len(markers) < 15000 and markers == numbered("n" * 100, 15000)[-len(markers) :]
    assert trace.problems() == notices_about(markers)


def test_the_snapshots_of_a_crash_and_of_another_users_trigger(device, load):
    device.write("/tmp/cfg", devices.shipped_with('trigger: "app"'))
    device.run("traceferry service -c /tmp/cfg --background")
    victim = devices.oom_kill(device)
    device.run("mallory traceferry trigger app")
    folder = devices.DEFAULT_FOLDER
    device.run(f'until_true sh -c "[ \\$(ls {folder}/*.pftrace | wc -l) = 2 ]"')
    causes = set()
    for path in device.list(folder, "*.pftrace"):
        trace = load(device, path)
        victims = "FROM ftrace_event s WHERE name = 'mark_victim'"
        assert trace.column(argument("pid"), victims) == [victim]
        assert trace.problems() == {}
        causes |= set(trace.column("str_value", "FROM metadata WHERE name = 'trace_trigger'"))
    assert len(causes) == 2 and "app" in causes


@pytest.mark.parametrize("choice", ["", "--only-command", "-e sched_switch -e ftrace/print"])
def test_a_pid_that_is_used_again_is_two_threads_and_no_more(alone, load, choice):
    trace = record(alone, load, f"{choice} -- sh -c '{REUSES_A_PID}'")
    (tid,) = trace.column("tid", "FROM thread WHERE tid GROUP BY tid HAVING count(*) > 1")
    assert trace.column("name", f"FROM thread WHERE tid = {tid} ORDER BY utid") == ["load", "sh"]
    assert trace.problems() == notices_about(trace.markers()) | trace.notices_about_threads(choice)
