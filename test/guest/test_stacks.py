"""linux.perf on a whole system: planted faults, Perfetto's configs, standing sessions and loss."""
import json
import re

import pytest

from support.compiled import build, install, tool
from support.marks import sanitized
from support.messages import NOTHING_LOST
from support.other_tracers import succeed
from support.peers import source
from support.stacks import (
    PROGRAMS,
    all_have,
    build_cases,
    build_slow_library,
    running_in,
    samples,
    waits,
)
from support.standing import PRINT, flight, session
from support.trace_processor import PROGRAM, Imported

pytestmark = pytest.mark.usual_kernel("bookworm")
forky, bookworm = pytest.mark.kernel("forky"), pytest.mark.kernel("bookworm")
CPU_CLOCK, NOT_IN_SCOPE = 1, 4


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    return build_cases(folder), build_slow_library(folder)


@pytest.fixture(autouse=True)
def cases(alone, built):
    install(alone, *built)


def line_with(text):
    lines = (PROGRAMS / "cases.c").read_text().splitlines()
    return 1 + next(number for number, line in enumerate(lines) if text in line)


def report(machine, path="/tmp/out"):
    return json.loads(machine.run(f"traceferry report --json {path}"))


def check_imported(machine, tmp_path, path="/tmp/out"):
    """Returns None without a trace processor."""
    (tmp_path / "imported").write_bytes(machine.read(path))
    trace = Imported(tmp_path / "imported")
    assert not PROGRAM or trace.problems() == {}
    return trace if PROGRAM else None


@sanitized
def test_a_slow_constructor_and_a_lock_wait_are_found(alone, tmp_path):
    script = "/tmp/cases dlopen /tmp/libslow.so; /tmp/cases lock"
    trace = alone.record_once(f"--profile=200 --off-cpu -- sh -c '{script}'")
    found = samples(trace)
    in_library = [s for s in running_in(found, "spin") if s.has("slow_constructor")]
    all_have(in_library, "main", "dlopen", "slow_constructor", "spin")
    assert len(in_library) > 20 and trace.named("sched_switch"), alone.output
    assert any(sample.has("main", "do_syscall_64") for sample in found)
    assert {frame.address for s in found for frame in s.frames if frame.file == "/kernel"} == {0}

    all_have(
        locked := [s for s in waits(trace) if s.has("wait_for_lock")], "wait_for_lock", "schedule"
    )
    waited = int(re.search(r"waited (\d+)", alone.output)[1])
    total = sum(sample.fields["primary_weight"] for sample in locked)
    assert 0.9 * waited < total <= 1.05 * waited
    cpu, off_cpu = report(alone)["profiles"]
    assert (cpu["name"], off_cpu["name"]) == ("cpu-clock", "off-cpu")
    assert [row["total"] for row in off_cpu["functions"] if row["name"] == "wait_for_lock"] == [
        total
    ]
    folded = alone.run("traceferry report --folded=off-cpu /tmp/out 2>/dev/null").splitlines()
    assert (
        abs(sum(int(line.split()[-1]) for line in folded if "wait_for_lock" in line) - total / 1000)
        < 5
    )
    if imported := check_imported(alone, tmp_path):
        weights = imported.column(
            "c.value",
            "FROM counter c JOIN counter_track t ON c.track_id = t.id WHERE name = 'off-cpu'",
        )
        assert len(weights) == len(waits(trace))


def test_the_faulting_line_of_a_stripped_program_is_found_on_the_host(alone, built, tmp_path):
    tool("strip", "-o", tmp_path / "stripped", built[0])
    install(alone, tmp_path / "stripped")
    script = "/tmp/stripped signal; /tmp/stripped crash"
    trace = alone.record_once(f"--stacks 'signal_deliver if sig == 11' -- sh -c '{script}; :'")
    assert len(samples(trace)) == 1 and NOTHING_LOST in alone.output
    (tmp_path / "out").write_bytes(alone.read("/tmp/out"))
    succeed("convert", tmp_path / "out", "--symbols", built[0].parent, "-o", tmp_path / "named")
    stack = json.loads(
        succeed("dump", "--json", "-e", "signal_deliver", tmp_path / "named").stdout
    )["stack"]
    assert [(frame["function"], frame["line"]) for frame in stack if "line" in frame][:3] == [
        ("store", line_with("// FAULT")),
        ("crash", line_with("// CALL OF STORE")),
        ("main", line_with("crash((int *)")),
    ]


@sanitized
@pytest.mark.parametrize("scope", ["", "--only-command"])
def test_stacks_at_a_probe_with_a_filter(alone, scope):
    probe = "-x libc.so.6 -p 'malloc size=$arg1:u64' --stacks 'malloc if size == 12345'"
    found = samples(alone.record_once(f"{scope} {probe} -- /tmp/cases malloc 1000"))
    all_have(found, "main", "allocate", "malloc")
    assert len(found) == 10 and NOTHING_LOST in alone.output


@forky
def test_what_stands_in_the_way_is_named(alone):
    for option, message in {
        "--stacks sched_swich": "sched_switch",
        "--stacks 'sched_switch if prev_pit > 1'": "prev_pid",
        "--stacks 'sys*/*'": "the limit here is 32",
    }.items():
        output = alone.run(f"fails traceferry record -t 1s -o /tmp/out {option}")
        assert message in output and output.endswith("status 1")
    alone.write(
        "/tmp/cfg",
        source("linux.perf", "perf_event_config { timebase { counter: HW_CPU_CYCLES } }"),
    )
    assert "cannot sample cpu-cycles" in alone.run("fails traceferry check -c /tmp/cfg")
    assert re.search(r"Samples +yes\nUnwinding +yes", alone.run("traceferry check"))
    output = alone.run(
        "mkdir -p /etc; echo user:x:1000:1000::/:/bin/sh >/etc/passwd; "
        "fails su user -c 'traceferry check'"
    )
    assert "no; kernel.perf_event_paranoid is 3" in output


@bookworm
def test_a_container_has_its_own_files_and_its_own_map(alone, tmp_path):
    """Its /tmp/cases is another program than ours, and its processes exit at once."""
    install(
        alone, build_cases(tmp_path, "-static", "-w", "-Dspin=contained"), folder="/tmp/root/tmp"
    )
    alone.write(
        "/tmp/inside",
        """mount --bind /tmp/root/tmp /tmp
        for i in 1 2 3 4 5 6 7 8; do /tmp/cases spin 10; done; /tmp/cases jit plain; sleep 0.3""",
    )
    found = samples(alone.record_once("--profile=300 -- unshare -mpf sh /tmp/inside"))
    all_have(running_in(found, "contained"), "_start", "main", "contained")
    assert running_in(found, "JS:*hot a;b\033[2J") and not any(s.has("spin") for s in found)


# Calls getpid for ever through the vDSO, whose entry is AT_SYSINFO in the auxiliary vector.
VDSO_CALLS_32 = """
    .globl _start
_start: mov (%esp), %eax
    lea 8(%esp,%eax,4), %esi
1:  lodsl  # skips the environment
    test %eax, %eax
    jnz 1b
2:  lodsl
    cmp $32, %eax
    lodsl
    jne 2b
    mov %eax, %esi
3:  mov $20, %eax
    call *%esi
    jmp 3b
"""


@forky
def test_the_vdso_of_a_32_bit_program_is_not_taken_for_ours(alone, tmp_path):
    (tmp_path / "calls.s").write_text(VDSO_CALLS_32)
    flags = "-m32", "-nostdlib", "-static"
    install(alone, build(tmp_path / "calls32", *flags, sources=[tmp_path / "calls.s"]))
    script = "/tmp/calls32 & sleep 0.5; timeout 2 /tmp/cases vdso; kill $!"
    found = samples(alone.record_once(f"--profile=300 --only-command -- sh -c '{script}'"))
    frames = [(s, frame) for s in found for frame in s.frames if frame.file == "/[vdso]"]
    first = frames[0][0]
    later = [frame for sample, frame in frames if sample.fields["pid"] != first.fields["pid"]]
    # The kernel links its vDSO with a build id, which a frame has only if the file was read.
    assert first.is_cut and later and all(frame.build_id for frame in later)


def perf(settings):
    return source("linux.perf", f"perf_event_config {{ {settings} }}")


TWO_PROGRAMS = """cp /tmp/cases /tmp/other
taskset 1 /tmp/cases spin 400 & taskset 2 /tmp/other spin 400; wait $!"""


@sanitized
def test_upstreams_client_and_service_with_a_scope_and_followers(machine, tmp_path):
    config = perf(
        """timebase { frequency: 100 timestamp_clock: PERF_CLOCK_MONOTONIC_RAW }
        followers { counter: SW_PAGE_FAULTS }
        followers { tracepoint { name: "sched:sched_process_exec" } }
        callstack_sampling { scope { target_cmdline: "ca*" } }"""
    )
    found = samples(machine.record(config, TWO_PROGRAMS))
    with_stacks = [sample for sample in found if sample.frames]
    all_have(spinning := running_in(with_stacks, "spin"), "main", "spin")
    assert not any(
        frame.file in ("/kernel", "/tmp/other") for s in with_stacks for frame in s.frames
    )
    assert {sample.fields["cpu"] for sample in spinning} == {0}
    assert NOT_IN_SCOPE in {s.fields.get("sample_skipped_reason") for s in found if s.fields["cpu"]}
    counts = [s.fields["follower_counts"] for s in found if s.fields["cpu"] == 0]
    assert counts == sorted(counts) and counts[-1][0] > 10 and counts[-1][1] >= 1
    defaults = found[0].defaults
    assert defaults["timestamp_clock_id"] == 5
    assert defaults["perf_sample_defaults"]["timebase"]["counter"] == CPU_CLOCK
    if imported := check_imported(machine, tmp_path, "/tmp/session0.pftrace"):
        assert {"main", "spin"} <= set(imported.column("name", "FROM stack_profile_frame"))


@forky
def test_each_kind_of_timebase_scope_and_unwinding(machine, tmp_path):
    install(machine, build_cases(tmp_path, "-O0", "-fno-omit-frame-pointer", name="framed"))
    every = "timebase { period: 10000000 name: '%s' } callstack_sampling { %s }"
    only_framed = "scope { target_cmdline: '/tmp/fr*' }"
    config = "".join(
        perf(settings.replace("'", '"'))
        for settings in [
            every % ("pointers", f"{only_framed} user_frames: UNWIND_FRAME_POINTER"),
            every % ("skip", "kernel_frames: true user_frames: UNWIND_SKIP"),
            every % ("excluded", "scope { exclude_cmdline: 'cases' }") + " target_cpu: 1",
            """timebase { period: 1 name: 'faults' raw_event { type: 1 config: 2 }
               modifiers: EVENT_MODIFIER_COUNT_USERSPACE } callstack_sampling { %s }"""
            % only_framed,
            "timebase { poll_period_ms: 100 name: 'polled' counter: SW_CONTEXT_SWITCHES }",
            "timebase { counter: HW_INSTRUCTIONS } ignore_open_failure: true",
        ]
    )
    trace = machine.record(
        config, f"{TWO_PROGRAMS}; /tmp/framed deep 2; /tmp/framed touch 50; sleep 0.3"
    )
    named = {}
    for sample in samples(trace):
        named.setdefault(sample.defaults["perf_sample_defaults"]["timebase"]["name"], []).append(
            sample
        )
    assert all(
        s.has("main", "descend", "descend", "descend")
        for s in running_in(named["pointers"], "spin")
    )
    assert {frame.file for sample in named["skip"] for frame in sample.frames} == {"/kernel"}
    files = {frame.file for sample in named["excluded"] for frame in sample.frames}
    assert "/tmp/other" in files and "/tmp/cases" not in files
    assert {sample.fields["cpu"] for sample in named["excluded"]} == {1}
    assert len(running_in(named["faults"], "touch")) == 50
    polled = [s.fields["timebase_count"] for s in named["polled"] if s.fields["cpu"] == 0]
    assert polled == sorted(polled) and polled[-1] > polled[0]

    # Debian's client does not know this mode.
    machine.write("/tmp/cfg", perf(every % ("kernel", "user_frames: UNWIND_KERNEL_FRAME_POINTER")))
    found = running_in(samples(machine.record_once("-c /tmp/cfg -- /tmp/framed deep 2")), "spin")
    assert sum(sample.has("main", "descend", "descend", "descend") for sample in found) > 0.8 * len(
        found
    )


def test_each_lost_sample_is_counted(alone):
    """The sampler stands still while a program faults on 2,000 pages."""
    config = perf(
        "timebase { period: 1 counter: SW_PAGE_FAULTS } callstack_sampling { } "
        "ring_buffer_pages: 64"
    )
    alone.write("/tmp/cfg", config)
    script = "kill -STOP $(pidof tf-sampler); /tmp/cases touch 2000; kill -CONT $(pidof tf-sampler)"
    trace = alone.record_once(f"-c /tmp/cfg -- sh -c '{script}'")
    lost = report(alone)["loss"]["causes"]["perf_ring"]["events"]
    assert lost == sum(sample.get("kernel_records_lost", 0) for sample in trace.all("perf_sample"))
    found = samples(trace)
    counted = sum({s.fields["cpu"]: s.fields["timebase_count"] for s in found}.values())
    assert lost > 1900 and counted <= lost + len(found) < 2000 + 1500


@forky
def test_blocks_beyond_the_rate_are_counted(alone):
    config = source(
        "linux.perf", "legacy_config: 'off_cpu: true' perf_event_config { ring_buffer_pages: 32 }"
    )
    alone.write("/tmp/cfg", config)
    trace = alone.record_once(
        "-c /tmp/cfg -e 'sched_switch if prev_state & 3' -- /tmp/cases block 2000"
    )
    skipped = report(alone)["loss"]["causes"]["rate_limit"]["events"]
    # On a slow machine, a short sleep can be over before the thread has blocked.
    blocks = alone.run("traceferry dump /tmp/out -e sched_switch").count("prev_comm=cases ")
    assert 500 < blocks <= skipped + len(waits(trace)) and skipped > 500
    assert skipped <= len(trace.named("sched_switch"))


@sanitized
@forky
def test_a_killed_sampler_a_cpu_that_comes_online_and_the_limit_on_memory(alone):
    online = "/sys/devices/system/cpu/cpu1/online"
    script = (
        f"kill -9 $(pidof tf-sampler); echo 1 >{online}; sleep 2; taskset 2 /tmp/cases spin 300"
    )
    alone.run(f"echo 0 >{online}")
    found = samples(alone.record_once(f"--profile=100 -e ftrace/print -- sh -c '{script}'"))
    all_have(running_in(found, "spin"), "main", "spin")
    assert report(alone)["loss"]["causes"]["sampler"]["uncounted_gaps"] == 2

    alone.write("/tmp/cfg", perf("callstack_sampling { } max_daemon_memory_kb: 10"))
    trace = alone.record_once("-c /tmp/cfg -t 2500ms")
    assert {"producer_event": {"source_stop_reason": 1}} in trace.all("perf_sample")
    assert "max_daemon_memory_kb" in alone.output and report(alone)["loss"]["verdict"] == "lost"


STACKS = """stacks {
    profile_hz: 100 off_cpu: true event: 'signal_deliver if sig == 10' program: 'cases' stack_kb: 8
}"""


@sanitized
@forky
def test_standing_sessions_have_all_three_and_each_file_stands_alone(alone, daemon):
    """Six samplers share one emulated core. Whether a ring overflows while they first read a
    program depends on the host's speed, so the kernel's count says what the account must have."""
    daemon.start(session(rest=f"{PRINT} {STACKS}") + flight(name="f", rest=f"{PRINT} {STACKS}"))
    alone.run("renice -20 -p $(pidof tf-sampler)")
    alone.run("/tmp/cases signal; traceferry rotate s; /tmp/cases signal; /tmp/cases lock")
    alone.run("cp /tmp/cases /tmp/other; /tmp/other signal")
    snapshot = alone.trace(daemon.snapshot())
    daemon.stop()
    first, second = daemon.traces()
    for trace, signals in ((first, 1), (second, 1), (snapshot, 2)):
        found = samples(trace)
        all_have([s for s in running_in(found, "spin") if s.has("handler")], "main", "interrupted")
        assert (
            sum(
                s.has("interrupted", "get_signal")
                and "tracepoint" in s.defaults["perf_sample_defaults"]["timebase"]
                for s in found
            )
            == signals
        )
        assert not any(frame.file == "/tmp/other" for sample in found for frame in sample.frames)
    assert all(
        any(wait.has("wait_for_lock") for wait in waits(trace)) for trace in (second, snapshot)
    )
    loss = report(alone, " ".join(map(str, daemon.files())))["loss"]
    assert loss["causes"].keys() <= {"cut_stack", "perf_ring", "rate_limit"} and not loss["doubts"]
    assert sum(cause["events"] for cause in loss["causes"].values()) == sum(
        sample.get("kernel_records_lost", 0)
        for sample in first.all("perf_sample") + second.all("perf_sample")
    )


@forky
def test_a_producer_and_its_samplers_read_the_kernels_symbols_only_once(alone, daemon):
    daemon.start(session(rest=f"{PRINT} {STACKS}"))
    counts = "for pid in $(pidof tf-producer tf-sampler); do grep rchar /proc/$pid/io; done"
    bytes_read = sorted(map(int, re.findall(r"\d+", alone.run(counts))))
    daemon.stop()
    assert len(bytes_read) == 4
    assert bytes_read[-2] < int(alone.run("wc -c </proc/kallsyms")) <= bytes_read[-1]
