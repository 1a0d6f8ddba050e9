"""Probes on the programs of several toolchains, which print what they pass and must not notice."""
import json
import shutil

import pytest

from support import matrix
from support.compiled import SOURCES, build, install
from support.marks import long, sanitized
from support.messages import NOTHING_LOST
from support.other_tracers import succeed
from support.trace import timeline

pytestmark = pytest.mark.usual_kernel("forky")
WITH_LIBRARIES = "env LD_LIBRARY_PATH=/tmp"


def record(machine, probes, command):
    """Runs the command alone and then probed. Returns the slices, and what it printed."""
    script = f"{WITH_LIBRARIES} {command}; echo status $?"
    machine.write("/tmp/command", script)
    alone = machine.run("sh /tmp/command 2>&1")
    trace = machine.record_once(f"-e task_rename {probes} -- sh -c 'sh /tmp/command &>/tmp/said'")
    assert machine.run("cat /tmp/said") == alone and NOTHING_LOST in machine.output
    machine.slices, machine.counters = timeline(trace)
    return machine.slices, alone.splitlines()


def results(slices, name):
    return [found.args.get("retval", found.args) for found in slices if found.name == name]


@sanitized
@pytest.mark.kernel("bookworm")
@pytest.mark.parametrize("builds", matrix.GROUPS)
def test_the_matrix_records_what_each_program_passes(alone, tmp_path_factory, tmp_path, builds):
    folder = tmp_path_factory.getbasetemp() / "matrix"
    folder.mkdir(exist_ok=True)
    for number, each in enumerate(builds):
        program = each.make(folder)
        function, arguments, _ = matrix.PROBES[each.language]
        definitions = [f"{function} {arguments}", f"{function}%return $retval"]
        result = succeed(
            "probe", "-x", program, "--save", tmp_path / f"{number}.probes", *definitions
        )
        assert not result.stderr
        shutil.copy(program, tmp_path / str(number))
    install(alone, *tmp_path.iterdir())
    probes = " ".join(f"-x /tmp/{n} --load-probes /tmp/{n}.probes" for n in range(len(builds)))
    command = f"sh -c 'for n in $(seq 0 {len(builds) - 1}); do /tmp/$n; echo $?; done'"
    slices, lines = record(alone, probes, command)

    assert lines[3::4] == ["3"] * len(builds), "\n".join(lines)
    assert len(slices) == 3 * len(builds) and all(found.duration for found in slices)
    got, want = {}, {}
    for number, each in enumerate(builds):
        calls = lines[4 * number :][:3]
        want[str(each)] = [(matrix.PROBES[each.language][2], json.loads(call)) for call in calls]
        got[str(each)] = [(found.name, found.args) for found in slices[3 * number :][:3]]
    wrong = [f"{name}: {got[name]}, not {want[name]}" for name in want if got[name] != want[name]]
    assert not wrong, "\n".join(wrong)


@pytest.mark.kernel("forky")
def test_an_exception_passes_a_probed_function(alone, tmp_path):
    install(alone, build(tmp_path / "throw", "-O0", sources=[SOURCES / "throw.cc"], compiler="g++"))
    slices, lines = record(alone, "-x /tmp/throw -p 'parse%return'", "/tmp/throw")
    assert lines == ["caught", "done", "status 0"]
    assert [(found.name, found.args) for found in slices if found.duration] == [
        ("parse", {}),
        ("parse", {"unwound": True}),
        ("parse", {}),
    ]


@sanitized
@pytest.mark.parametrize(
    "flags", [[], pytest.param(["-fno-pie", "-no-pie"], marks=long)], ids=["pie", "fixed"]
)
def test_switched_stacks_return_addresses_and_tail_calls(alone, tmp_path, flags):
    install(alone, build(tmp_path / "stacks", *flags, sources=[SOURCES / "stacks.c"]))
    names = "yield is_called_from_here count_frames shared ends_with_* choose run_bytecode"
    probes = "".join(f" -p '{name}%return $retval'" for name in names.split())
    probes += " -p nothing%return -p count_down%return --plot ends_with_shared.retval"
    slices, lines = record(alone, f"-x /tmp/stacks {probes}", "/tmp/stacks")

    assert lines[0].split() == ["1", str(results(slices, "count_frames")[0])]
    assert results(slices, "is_called_from_here") == [1]
    # The call that it ends with is inside its slice, and no other call of that function is.
    assert results(slices, "shared") == [3, 6, 12, 54] and results(slices, "ends_with_shared") == [
        6
    ]
    assert [found.depth for found in slices if found.name == "shared"] == [0, 1, 0, 1]
    assert alone.counters == {"ends_with_shared.retval": [6]}
    assert results(slices, "ends_with_pointer") == [{"tail_call": True}]
    assert "ends_with_pointer can end with a jump" in alone.output
    assert results(slices, "choose") == [50, 51, 52, 53, 54, 55, -1]
    assert results(slices, "run_bytecode") == [6]
    assert results(slices, "nothing") == results(slices, "count_down") == [{}]
    assert lines[-4:] == ["main 10", "coroutine 11", "main 10", "status 0"]
    returned = [
        found.args["retval"] for found in slices if "yield" in found.name and "retval" in found.args
    ]
    assert sorted(returned) == [10, 10, 11]


@pytest.mark.kernel("forky")
def test_a_jump_into_the_c_library_keeps_its_result_and_its_caller(alone, tmp_path):
    library = build(tmp_path / "libown.so", "-shared", "-fPIC", sources=[SOURCES / "ship.c"])
    install(alone, library, folder="/tmp/private")
    flags = ["-Wl,-rpath,$ORIGIN/private"]
    install(alone, build(tmp_path / "wrappers", *flags, sources=[SOURCES / "wrappers.c"]))
    probes = "".join(f" -p '{name}%return $retval'" for name in ("measure", "nap", "load"))
    slices, lines = record(
        alone,
        f"-x /tmp/wrappers {probes} -x libc -p 'dlopen%return $retval'",
        "/tmp/wrappers libown.so",
    )
    assert lines == ["9", "0", "1", "status 0"]
    assert [found.name for found in slices] == ["measure", "nap", "load", "dlopen"]
    assert [found.args for found in slices[:3]] == [
        {"retval": 9},
        {"retval": 0},
        {"tail_call": True},
    ]
    assert slices[1].duration >= 200e6 and slices[3].args["retval"]


@pytest.mark.kernel("forky")
@pytest.mark.parametrize("flags", ["", "-s -w"], ids=["plain", "stripped"])
def test_gos_registers_and_names(alone, tmp_path, flags):
    matrix.go(
        tmp_path.parent, "build", f"-ldflags={flags}", "-o", tmp_path / "add", SOURCES / "add.go"
    )
    install(alone, tmp_path / "add")
    saved = alone.guest.share / "saved"
    succeed(
        "probe",
        "-x",
        tmp_path / "add",
        "--save",
        saved,
        "main.*%return $arg1:s $arg2:s $retval:s64",
    )
    slices, lines = record(alone, "-x /tmp/add --load-probes /share/saved", "/tmp/add")
    assert lines == ["33", "status 0"] and [found.name for found in slices] == [
        "main.main",
        "main.add",
    ]
    assert slices[1].args == {"arg1": 11, "arg2": 22, "retval": 33} and slices[1].depth == 1


@pytest.mark.parametrize(
    "flags, hits",
    [("bfd", 3), ("lld -Wl,-z,separate-loadable-segments", 3), ("lld", 0)],
    ids=["bfd", "lld with the flag", "lld"],
)
@pytest.mark.kernel("bookworm")
def test_a_semaphore_is_raised_or_the_linkers_flag_is_named(alone, tmp_path, flags, hits):
    install(
        alone, build(tmp_path / "a", *f"-fuse-ld={flags}".split(), sources=[SOURCES / "marker.c"])
    )
    slices, _ = record(alone, "-x /tmp/a -p 'shop:sale n=$arg1:s32' --plot shop:sale.n", "/tmp/a")
    assert [found.args for found in slices] == [{"n": n} for n in range(hits)]
    assert alone.counters.get("shop:sale.n", []) == [*range(hits)]
    assert ("-Wl,-z,separate-loadable-segments" in alone.output) == (not hits)


@sanitized
@pytest.mark.kernel("bookworm")
def test_two_markers_are_a_slice_on_a_thread_or_by_a_key(alone, tmp_path):
    (tmp_path / "till.c").write_text(
        """#include <sys/sdt.h>
        int main(void) {
            STAP_PROBE2(shop, open, 1, "ann"); STAP_PROBE2(shop, open, 2, "bob");
            STAP_PROBE2(shop, close, 1, 10); STAP_PROBE2(shop, close, 2, 20);
        }"""
    )
    install(alone, build(tmp_path / "till", sources=[tmp_path / "till.c"]))
    definitions = ["shop:open id=$arg1 who=$arg2:string", "shop:close id=$arg1 paid=$arg2"]
    probes = "-x /tmp/till" + "".join(f" -p '{text}'" for text in definitions)
    slices, _ = record(alone, f"{probes} --slice shop:open,shop:close", "/tmp/till")
    assert [(found.name, found.depth, found.args["paid"]) for found in slices] == [
        ("shop:open", 0, 20),
        ("shop:open", 1, 10),
    ]
    options = "".join(
        f"probe {{ binary: '/tmp/till' definition: '{text}' }}" for text in definitions
    )
    options += "slice { begin: 'shop:open' end: 'shop:close' key: 'id' name: 'sale' }"
    alone.write(
        "/tmp/config",
        f'data_sources {{ config {{ name: "linux.ftrace" legacy_config: "{options}" }} }}',
    )
    slices, _ = record(alone, "-c /tmp/config", "/tmp/till")
    assert [(found.name, found.args) for found in slices] == [
        ("sale", {"id": 1, "who": "ann", "paid": 10}),
        ("sale", {"id": 2, "who": "bob", "paid": 20}),
    ]


@sanitized
def test_a_kernel_functions_arguments_by_btf(alone):
    alone.run("echo 12345 >/tmp/known")
    read = "vfs_read count file->f_flags name=file->f_path.dentry->d_name.name:string"
    timer = "hrtimer_nanosleep%return $params $retval"
    alone.record_once(
        f"--only-command -p '{read}' -p 'vfs_read%return $retval' -p '{timer}' -- "
        "sh -c 'dd if=/tmp/known of=/dev/null bs=77 count=1; usleep 1234'"
    )
    slices = timeline(alone.trace("/tmp/out"))[0]
    o_largefile = 0o100000
    assert {"count": 77, "f_flags": o_largefile, "name": "known", "retval": 6} in [
        found.args for found in slices
    ]
    assert [found.args for found in slices if found.name == "hrtimer_nanosleep"] == [
        {"rqtp": 1234000, "mode": "HRTIMER_MODE_REL", "clockid": 0, "retval": 0}
    ]


def test_a_modules_arguments_by_btf_and_a_file_of_btf(alone):
    alone.run("cp /sys/kernel/btf/vmlinux /tmp/btf; echo >/share/known_name")
    lookup = "v9fs_vfs_lookup name=dentry->d_name.name:string"
    alone.record_once(f"-m 9p -p '{lookup}' -- cat /share/known_name")
    assert {"name": "known_name"} in [found.args for found in timeline(alone.trace("/tmp/out"))[0]]
    assert alone.run(f"traceferry probe --dry-run '{lookup}'") == alone.run(
        f"traceferry probe -m 9p --dry-run '{lookup}'"
    )
    assert alone.run("traceferry probe -k /tmp/btf --vars vfs_read | cut -f2-").splitlines() == [
        "file\tstruct file *",
        "buf\tchar *",
        "count\tsize_t",
        "pos\tloff_t *",
    ]


def test_a_glob_records_what_the_kernel_takes_and_lists_the_rest(alone):
    # The kernel forbids probes in its handler of breakpoints.
    alone.record_once("-e task_rename -p 'do_[is][ny][ts][3_]*' -- cat /proc/version")
    output = alone.output
    assert "do_int3" in output and NOTHING_LOST in output
    assert "do_sys_openat2" in {found.name for found in timeline(alone.trace("/tmp/out"))[0]}
    assert "status 1" in alone.run("fails traceferry record -o /tmp/no -p 'do_int[3]' -- true")
    added = alone.run("traceferry probe --add 'do_[is][ny][ts][3_]*'; traceferry probe --del '*'")
    assert "do_int3 is left out" in added and "probe/do_sys_openat2" in added


@pytest.mark.kernel("bookworm")
def test_an_added_return_is_one_event_and_lists_its_binarys_path(alone, tmp_path):
    program = build(tmp_path / "stacks", sources=[SOURCES / "stacks.c"])
    install(alone, program, folder="'/tmp/my #1 app'")
    added = alone.run("traceferry probe -x /tmp/my*/stacks --add 'choose%return $retval'")
    assert added.split() == ["probe_stacks/choose__return", "probe_stacks/choose__tail_call"]
    listed = json.loads(alone.run("traceferry probe --list --json"))
    assert {row["binary"] for row in listed} == {"/tmp/my #1 app/stacks"}
    assert alone.run("ls /tmp | grep -c traceferry= || true") == "0"
    alone.record_once("-e 'probe_stacks/*' -- /tmp/my*/stacks")
    alone.run("traceferry probe --del 'choose*'")
    events = [event for event in alone.trace("/tmp/out").events if "choose" in event.name]
    assert [event.fields.get("retval") for event in events] == [50, 51, 52, 53, None, 55, -1]
