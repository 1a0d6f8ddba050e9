"""Probes and library loads on real kernels. The values are those that test/programs pass."""
import json
import pathlib
import re
import shutil
import zlib

import pytest

from support import ROOT
from support.compiled import SOURCES, build, build_id, tool
from support.guest_system import SANITIZED_FOLDER
from support.marks import sanitized, threads
from support.messages import NOTHING_LOST, errors, says
from support.peers import ftrace, source
from support.trace import timeline

pytestmark = pytest.mark.usual_kernel("bookworm")
CALLS = 10000


@pytest.fixture(scope="module")
def built_programs(tmp_path_factory):
    folder, loader = tmp_path_factory.mktemp("opt"), [SOURCES / "loader.c"]
    shared = ["-shared", "-fPIC"]
    build(folder / "app")
    build(folder / "app0", "-O0")
    build(folder / "lib/libdep.so", *shared, "-DDEPENDENCY", sources=loader)
    build(folder / "lib/private/libbeside.so", *shared, "-DDEPENDENCY", "-O1", sources=loader)
    build(folder / "lib/libunresolved.so", *shared, "-DLIBRARY", sources=loader)
    top = build(
        folder / "lib/libtop.so",
        *shared,
        "-DLIBRARY",
        "-L.",
        "-ldep",
        "-Wl,-rpath,$ORIGIN:$ORIGIN/private",
        sources=loader,
    )
    tool("objcopy", "--only-keep-debug", top, folder / "top.debug")
    tool("objcopy", f"--add-gnu-debuglink={folder}/top.debug", top)
    build(folder / "loader", "-Wl,-rpath,$ORIGIN/lib", sources=loader)
    shutil.copy(next(pathlib.Path("/usr/lib").glob("*/gconv/UTF-16.so")), folder)
    (folder / "gconv-modules").write_text("module INTERNAL UTF-16// UTF-16 1\n")
    return folder


@pytest.fixture
def programs(alone, built_programs):
    """Copies the programs to /opt in the guest, and returns their folder on the host."""
    shutil.copytree(built_programs, alone.guest.share / "opt")
    # A new namespace loads the dynamic linker by its bare name.
    alone.run("cp -r /share/opt /opt; cp /lib64/ld-linux* /lib")
    yield built_programs
    alone.run("rm /lib/ld-linux*")


def record(machine, arguments):
    """Returns the slices and the counters that `traceferry record` records."""
    machine.output = machine.run(f"traceferry record -o /tmp/out {arguments}")
    return timeline(machine.trace("/tmp/out"))


def named(slices, name):
    return [found for found in slices if found.name == name]


def check_every_call(slices):
    calls = named(slices, "work")
    assert [found.args for found in calls] == [
        {
            "n": i,
            "b_c": 3 * i,
            "b_d": i / 4,
            "c": 5,
            "s": f"/none/{i}",
            "arr": f"{{{i},1,2,3}}",
            "b5": 3,
            "minus": -2,
            "counter": 7,
            "retval": 4 * i,
        }
        for i in range(CALLS)
    ]
    (thread,) = {(found.thread["pid"], found.thread["tid"]) for found in calls}
    assert thread[0] != thread[1] and all(found.duration and not found.depth for found in calls)
    # The site outside the function is reached only while the semaphore is raised.
    for depth in (0, 1):
        marks = [found.args for found in named(slices, "app:req") if found.depth == depth]
        assert [(args["arg1"], args["arg3"]) for args in marks] == [(i, -i) for i in range(CALLS)]
    opens = [found for found in named(slices, "do_sys_openat2") if found.thread["tid"] == thread[1]]
    assert [found.args["path"] for found in opens] == [f"/none/{i}" for i in range(CALLS)]


ENTRY = "work n a->b a->p->c a->s:string a->arr a->b5 a->minus counter"
OPEN = "do_sys_openat2 path=$arg2:ustring"


def test_every_call_under_our_service(alone, programs):
    slices, counters = record(
        alone,
        f"-b 16384 --only-command -p '{OPEN}' -x /opt/app -p '{ENTRY}' -p 'work%return $retval' "
        f"-p app:req --plot work.b_d -- /opt/app {CALLS}",
    )
    check_every_call(slices)
    assert counters == {"work.b_d": [i / 4 for i in range(CALLS)]}
    assert NOTHING_LOST in alone.output


def test_every_call_under_upstreams_service(alone, programs):
    options = f"probe {{ definition: '{OPEN}' }}" + "".join(
        f" probe {{ binary: '/opt/app' definition: '{text}' }}"
        for text in (ENTRY, "work%return $retval", "app:req")
    )
    alone.start_producer("traceferry producer --allow-probes")
    try:
        trace = alone.record(
            ftrace(config="buffer_size_kb: 16384", options=options), f"/opt/app {CALLS}"
        )
    finally:
        alone.stop_producer()
    check_every_call(timeline(trace)[0])


@sanitized
@pytest.mark.parametrize("program", ["app", "app0"])
def test_recursion_nests_and_missed_returns_leave_other_slices_intact(alone, programs, program):
    slices, _ = record(
        alone, f"-x /opt/{program} -p 'deep%return $params $retval' -- /opt/{program} 0 70"
    )
    shapes = [(found.args["n"], found.depth, found.args.get("retval")) for found in slices]
    assert shapes[:5] == [(2, 0, 2), (1, 1, 1), (0, 2, 0), (1, 0, None), (0, 1, None)]
    # The kernel's own return probes would go only 64 deep.
    assert shapes[5:] == [(70 - depth, depth, 70 - depth) for depth in range(71)]
    assert all(("retval" in found.args) != ("missed_end" in found.args) for found in slices)
    assert "2 slices had only a beginning or an end" in alone.output


def test_values_in_parts_of_registers_and_in_a_marker(alone, programs):
    slices, _ = record(alone, "-x /opt/app -p 'mixed p' -p app:odd -- /opt/app 0 0")
    assert [found.args for found in slices] == [
        {"p_x": 3, "p_y": -4},
        {"arg1": 42, "arg2": 7, "arg4": 2.5},
    ]


def test_globals_at_odd_and_even_addresses(alone, programs):
    slices, _ = record(
        alone, "-x /opt/app -p 'work bytes[1] bytes[2]' -p 'work%return counter' -- /opt/app 1"
    )
    assert [sorted(found.args.values()) for found in slices] == [[7, 11, 12]]


def test_the_examples_in_the_manual(alone, programs):
    page = (ROOT / "docs/probes.md").read_text()
    alone.run("rm -rf /tmp/manual; mkdir /tmp/manual; cp /opt/app /tmp/manual")
    (alone.guest.share / "jobs.cfg").write_text(re.findall(r"```\n(data_s.*?)```", page, re.S)[0])
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S))
    assert errors(alone.run(f"cd /tmp/manual; cp /share/jobs.cfg .\n{script}")) == []
    shown = {
        name: timeline(alone.trace(f"/tmp/manual/{name}.pftrace"))
        for name in ("opens", "work", "markers", "libraries", "jobs", "saved")
    }
    assert "/proc/version" in [found.args["path"] for found in shown["opens"][0]]
    assert [found.args["retval"] for found in shown["work"][0]] == [0, 4, 8]
    assert shown["work"][1] == {"work.n": [0, 1, 2]}
    assert len(named(shown["markers"][0], "app:req")) == 6 and named(shown["libraries"][0], "load")
    assert named(shown["jobs"][0], "softirq") and shown["jobs"][1]["new priority"]
    assert [found.args for found in shown["saved"][0]] == [{"c": 0}, {"c": 3}, {"c": 6}]


def test_many_sleeping_calls_all_return(alone):
    slices, _ = record(
        alone,
        "--only-command -p 'hrtimer_nanosleep%return $arg1 $retval:s32' "
        "-- sh -c 'for i in $(seq 30); do usleep 3000000 & done; wait'",
    )
    assert [found.args["retval"] for found in slices] == [0] * 30


@sanitized
@threads
def test_a_probe_stays_with_its_file_and_two_sessions_share_it(alone, programs):
    config = ftrace(options="probe { binary: '/tmp/pinned' definition: 'work n' }")
    alone.run("cp /opt/app /tmp/pinned; ln -f /tmp/pinned /tmp/original")
    alone.start_producer("traceferry producer --allow-probes")
    try:
        first, second = alone.start(config), alone.start(config)
        assert len(alone.run("cat uprobe_events").splitlines()) == 1
        alone.run("rm /tmp/pinned; cp /opt/app0 /tmp/pinned; /tmp/pinned 5; /tmp/original 2")
        traces = [first.stop()]
        alone.run("/tmp/original 1")
        traces.append(second.stop())
    finally:
        alone.stop_producer()
    assert [[found.args["n"] for found in timeline(trace)[0]] for trace in traces] == [
        [0, 1],
        [0, 1, 0],
    ]


def test_saved_probes_need_no_dwarf_but_the_same_build(alone, programs):
    tool("strip", "-o", alone.guest.share / "stripped", programs / "app")
    alone.run(
        "cp /share/stripped /tmp; traceferry probe -x /opt/app --save /tmp/saved 'work a->b.c'"
    )
    slices, _ = record(alone, "-x /tmp/stripped --load-probes /tmp/saved -- /tmp/stripped 2")
    assert [found.args for found in slices] == [{"c": 0}, {"c": 3}]
    output = alone.run(
        "traceferry record -o /tmp/no -x /opt/app0 --load-probes /tmp/saved -- true || echo $?"
    )
    assert f"resolved for the build id {build_id(programs / 'app')}" in output and output.endswith(
        "1"
    )


def test_a_bad_saved_file_costs_all_its_probes_and_no_others(alone, programs, tmp_path):
    """One file has a malformed last probe. The other has a return of version 1 in a program with
    compressed symbols, whose reading loads a stand-in for liblzma that aborts."""
    share = alone.guest.share
    (tmp_path / "abort.c").write_text(
        "#include <stdlib.h>\n__attribute__((constructor)) static void go(void) { abort(); }"
    )
    build(share / "broken/liblzma.so.5", "-shared", "-fPIC", sources=[tmp_path / "abort.c"])
    section = f"--add-section=.gnu_debugdata={tmp_path}/abort.c"
    tool("objcopy", "--strip-all", section, programs / "app", share / "broken/app")
    (share / "broken/old").write_text(
        'version: 1 probe { group: "g" event: "e" title: "f" binary: "/tmp/broken/app" '
        'build_id: "00" on_return: true }'
    )
    alone.run(
        """cp -r /share/broken /tmp; rm -r /share/broken
        traceferry probe -x /opt/app --save /tmp/good work
        traceferry probe -x /opt/app --save /tmp/half main
        echo 'probe { }' >>/tmp/half"""
    )
    options = " ".join(f"saved_probes: '/tmp/{name}'" for name in ("good", "half", "broken/old"))
    alone.start_producer("env LD_LIBRARY_PATH=/tmp/broken traceferry producer --allow-probes")
    try:
        trace = alone.record(ftrace(options=options), "/opt/app 2")
    finally:
        alone.stop_producer()
    assert [found.name for found in timeline(trace)[0]] == ["work"] * 2
    malformed, crashed = trace.stat(1, "failed_ftrace_events")
    assert "/tmp/half" in malformed and "broken/app was ended by signal 6" in crashed


@sanitized
def test_add_list_and_delete_leave_others_probes_alone(alone, programs):
    alone.run("echo 'p:probe/vfs_read vfs_write' >>kprobe_events")
    added = alone.run(
        "traceferry probe --add 'vfs_read%return $arg3' -x /opt/app 'work n' app:odd 2>/dev/null"
    )
    assert added.split() == [
        "probe/vfs_read_1",
        "probe/vfs_read__return",
        "probe_app/work",
        "sdt_app/odd",
    ]
    listed = json.loads(alone.run("traceferry probe --list --json"))
    assert [(row["definition"].split(" arg1")[0], row["binary"]) for row in listed] == [
        ("probe:vfs_read=vfs_write", None),
        ("probe:vfs_read_1=vfs_read arg3=$arg3", None),
        ("probe:vfs_read__return=vfs_read%return", None),
        ("probe_app:work=work n=%si:s32", "/opt/app"),
        ("sdt_app:odd=app:odd", "/opt/app"),
    ]
    alone.run("traceferry probe --del 'probe:vfs_read_*' work sdt_app/odd")
    assert alone.run("cat kprobe_events uprobe_events") == "p:probe/vfs_read vfs_write"
    alone.run("traceferry probe --del vfs_read")


def test_the_kernels_refusal_is_shown_and_nothing_stays(alone):
    output = alone.run("traceferry probe --add vfs_write 'vfs_read x=%nope' || echo $?")
    assert 'Invalid register name, at "%nope"' in output and output.endswith("1")
    assert "instruction" in alone.run("traceferry probe --add vfs_read+1 || true")


def test_a_kernel_function_whose_name_is_not_unique(alone):
    name, count = alone.run(
        'awk \'$2 == "t" && NF == 3 { n[$3]++ } END { print "type_show", n["type_show"] }\' '
        "/proc/kallsyms"
    ).split()
    lines = alone.run(f"traceferry probe --dry-run {name}").splitlines()
    assert len({line.split()[1] for line in lines}) >= int(count) > 1 and " _text+" in lines[0]


def check_loader(slices, bases, programs):
    pid = named(slices, "dlmopen")[0].thread["pid"]
    own = [found for found in slices if found.thread["pid"] == pid]
    calls = []
    for found in own[[found.name for found in own].index("dlopen") :]:
        file = found.args.get("path", "").rpartition("/")[2]
        if found.depth:
            calls[-1][2].append(f"{found.name} {file}")
        else:
            calls.append((found.name, file, [], found.args))
    assert [call[:3] for call in calls] == [
        ("dlopen", "libtop.so", ["load libtop.so", "load libdep.so"]),
        ("dlopen", "libtop.so", []),
        ("dlopen", "libmissing.so", []),
        ("dlopen", "libunresolved.so", ["load libunresolved.so", "unload libunresolved.so"]),
        ("dlopen", "libbeside.so", ["load libbeside.so"]),
        ("dlclose", "", []),
        ("dlclose", "", ["unload libtop.so", "unload libdep.so"]),
        ("dlmopen", "libtop.so", ["load libtop.so", "load libdep.so", "load libc.so.6"]),
        ("load", "UTF-16.so", []),
    ]
    opens = [calls[index][3] for index in (0, 1, 2, 3, 7)]
    assert [args.get("base_address", 0) for args in opens] == bases
    assert [
        (args["flags"], args["failed"], args["objects_loaded"], args.get("namespace"))
        for args in opens
    ] == [(2, 0, 2, 0), (1, 0, 0, 0), (2, 1, 0, None), (2, 1, 1, None), (2, 0, 3, 1)]
    assert [found.args.get("namespace") for found in named(own, "load")[-4:]] == [1, 1, 1, None]

    for found in named(own, "load"):
        if found.args["path"].startswith(("/bin/", SANITIZED_FOLDER)):
            continue  # mapped before the exec; the host has no such file
        path = programs / found.args["path"].removeprefix("/opt/")
        segments = re.findall(r"LOAD +\w+ (\w+) \w+ \w+ (\w+)", tool("readelf", "-lW", path))
        assert found.args["build_id"] == build_id(path)
        assert found.args["memory_size"] == sum(int(text, 16) for text in segments[-1])
    link = opens[0]["debug_link"], opens[0]["debug_link_crc"]
    assert link == ("top.debug", zlib.crc32((programs / "top.debug").read_bytes()))
    return own


@sanitized
def test_library_loads_of_a_command(alone, programs):
    slices, _ = record(
        alone, "--libraries --only-command -- sh -c 'GCONV_PATH=/opt /opt/loader >/tmp/bases'"
    )
    assert not says(alone.output, "exited with status") and NOTHING_LOST in alone.output
    check_loader(slices, list(map(int, alone.run("cat /tmp/bases").split())), programs)


def test_a_pinned_recorder_follows_the_other_cpus_with_musls_sysconf(alone, programs):
    source_file = SOURCES / "musl_sysconf.c"
    shim = build(programs / "musl_sysconf.so", "-shared", "-fPIC", sources=[source_file])
    shutil.copy(shim, alone.guest.share)
    alone.run("cp /share/musl_sysconf.so /opt")
    alone.run(
        "LD_PRELOAD=/opt/musl_sysconf.so taskset 1 traceferry record -o /tmp/out --libraries -- "
        "taskset 2 env -u LD_PRELOAD sh -c 'GCONV_PATH=/opt /opt/loader >/tmp/bases'"
    )
    slices = timeline(alone.trace("/tmp/out"))[0]
    check_loader(slices, list(map(int, alone.run("cat /tmp/bases").split())), programs)


def test_library_loads_of_a_process_that_is_already_running(machine, programs):
    machine.run(
        """rm -f /tmp/go /tmp/status
        (until_true [ -e /tmp/go ] | GCONV_PATH=/opt /opt/loader >/tmp/bases
        echo $? >/tmp/status) &
        until_true pidof loader"""
    )
    trace = machine.record(
        source("traceferry.libraries"), "touch /tmp/go; until_true [ -s /tmp/status ]"
    )
    assert machine.run("cat /tmp/status") == "0"
    own = check_loader(
        timeline(trace)[0], list(map(int, machine.run("cat /tmp/bases").split())), programs
    )
    assert "/opt/loader" in [
        found.args["path"] for found in own if found.args.get("already_loaded")
    ]
