"""From definitions to the kernel's lines, judged by perf probe where it is right, or binutils."""
import json
import os
import platform
import random
import re
import shutil
import subprocess

import pytest

from support import versions
from support.compiled import (
    SOURCES,
    addresses,
    build,
    build_id,
    file_offset,
    line_of,
    offsets,
    tool,
)
from support.product import SANITIZED, run
from support.resolved import Resolved

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="it expects x86-64's registers"
)
BUILDS = {
    "pie": [],
    "fixed": ["-no-pie"],
    "lld": ["-fuse-ld=lld"],
    "O0": ["-O0"],
    "gz": ["-gz"],
    "dwarf4": ["-gdwarf-4"],
    "split": ["-gsplit-dwarf"],
    "plain": ["-g0"],
    "clang": [],
}
WORK = line_of("int work(")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="module")
def app(folder):
    return lambda kind="pie": build(
        folder / kind / "app", *BUILDS[kind], compiler="clang" if kind == "clang" else "gcc"
    )


@pytest.fixture(scope="module")
def library(folder):
    (folder / "versions").write_text("V1 { global: vfn; ifn; local: *; }; V2 { global: vfn; } V1;")
    flags = ["-shared", "-fPIC", f"-Wl,--version-script={folder}/versions"]
    return build(folder / "libv.so", *flags, sources=[SOURCES / "versions.c"])


@pytest.fixture(scope="module")
def classes(folder):
    return build(folder / "classes", sources=[SOURCES / "classes.cc"], compiler="g++")


def perf(binary, definition, folder):
    """Without tracefs, so that it neither reads nor changes the kernel's state."""
    versions.note_program("perf")
    env = os.environ | {"HOME": str(folder), "DEBUGINFOD_URLS": ""}
    argv = ["perf", "--debugfs-dir", folder, "probe", "-x", binary, "-D", definition]
    return tool(*argv, env=env, cwd=folder).splitlines()


@pytest.mark.parametrize(
    "kind, definition",
    [
        ("pie", "work"),
        ("fixed", "work"),
        ("lld", "work"),
        ("gz", "work n"),
        ("plain", "work"),
        ("pie", "grp:ev=work"),
        ("pie", "helper"),
        ("pie", "hel*"),
        ("pie", "helper@b.c"),
        ("pie", "work:4"),
        ("pie", f"a.c:{WORK + 4}"),
        ("pie", "work;sink=sum*"),
        ("pie", "inl"),
        ("pie", "work n a->b.c q=a->p->c"),
        ("pie", "work a->arr[2] a->s:string n:x32"),
        ("pie", "work $params"),
        ("pie", "many g h"),
        ("O0", "work n"),
        ("pie", "work first=%di second=+8(%si):s16"),
    ],
)
def test_the_same_as_perf(app, folder, kind, definition):
    def parts(lines):
        # perf numbers the sites of one name only as it adds them.
        return sorted(re.sub(r"_1 ", " ", line) for line in lines)

    theirs = [re.sub(r":x64\b", ":u64", line) for line in perf(app(kind), definition, folder)]
    assert theirs and parts(Resolved(app(kind), definition).lines) == parts(theirs)


def test_an_offset_is_taken_exactly_where_an_instruction_starts(app, folder):
    listing = tool("objdump", "--disassemble=work", "--no-show-raw-insn", app())
    starts = [int(found, 16) for found in re.findall(r"^ +(\w+):\t", listing, re.M)]
    for offset in range(starts[-1] - starts[0] + 1):
        result = run("probe", "-x", app(), "--dry-run", f"work+{offset}")
        if starts[0] + offset in starts:
            assert result.stdout.splitlines() == perf(app(), f"work+{offset}", folder)
        else:
            assert result.returncode == 2 and "inside an instruction" in result.stderr


def test_every_instruction_of_the_c_library_has_objdumps_length():
    (libc,) = re.findall(r"(/\S+libc\.so\S*)", tool("ldd", "/bin/sh"))
    listing = tool("objdump", "-d", "--insn-width=16", libc)
    # objdump joins a wait to the instruction after it.
    codes = sorted(set(re.findall(r"^ +\w+:\t(?!9b)([0-9a-f ]+?) *\t(?!\(bad)", listing, re.M)))
    sizes = tool(SANITIZED.parent / "test/x86_sizes", input="\n".join(codes) + "\n").split()
    assert len(codes) > 50000
    assert [
        code for code, size in zip(codes, sizes, strict=True) if int(size) != len(code.split())
    ] == []


@pytest.mark.parametrize(
    "target, register", [("aarch64", "%x1"), ("armv7", "%r1"), ("thumbv7", None)]
)
def test_other_architectures(folder, target, register):
    (folder / "cross.c").write_text("int _start(int a, int n) { return a + n; }")
    path = build(
        folder / target,
        f"--target={target}-linux-gnueabihf" if "v7" in target else "--target=aarch64-linux-gnu",
        "-marm" if register else "-mthumb",
        "-w",
        "-nostdlib",
        "-static",
        "-fuse-ld=lld",
        sources=[folder / "cross.c"],
        compiler="clang",
    )
    if not register:
        assert "Thumb code" in run("probe", "-x", path, "--dry-run", "_start").stderr
        return
    instruction = 4
    entry = int(re.findall(r"Entry point address: +(\w+)", tool("readelf", "-h", path))[0], 16)
    resolved = Resolved(path, "_start n $arg2", f"_start+{instruction}")
    assert resolved.arguments == f"n={register}:s32 arg2={register}"
    assert resolved.offsets == [file_offset(path, entry) + step for step in (0, instruction)]
    assert run("probe", "-x", path, "--dry-run", f"_start+{instruction // 2}").returncode == 2


@pytest.mark.parametrize("how", ["link", "build id"])
def test_a_stripped_program_with_its_debug_file_from_anywhere(app, tmp_path, how):
    identity = build_id(app())
    debug = tmp_path / (
        "app.debug" if how == "link" else f".build-id/{identity[:2]}/{identity[2:]}.debug"
    )
    debug.parent.mkdir(parents=True, exist_ok=True)
    tool("objcopy", "--only-keep-debug", app(), debug)
    tool(
        "objcopy",
        "--strip-all",
        *[f"--add-gnu-debuglink={debug}"] * (how == "link"),
        app(),
        tmp_path / "app",
    )
    settings = {"cwd": "/", "env": os.environ | {"TRACEFERRY_DEBUG_DIR": str(tmp_path)}}
    for definition in ("work n a->b.c", "many g"):
        got, want = Resolved(tmp_path / "app", definition, **settings), Resolved(app(), definition)
        assert (got.offsets, got.arguments) == (want.offsets, want.arguments)

    tool("objcopy", "--only-keep-debug", app("O0"), debug)
    assert run("probe", "-x", tmp_path / "app", "--dry-run", "work", **settings).returncode == 2


def markers(path, name):
    notes = tool("readelf", "-n", path)
    return re.findall(
        rf"Name: {name}\n +Location: (\w+), Base: \w+, Semaphore: (\w+)\n +Arguments: (.*)", notes
    )


@pytest.mark.parametrize("definition", ["app:req", "%sdt_app:req", "sdt_app:r*"])
def test_a_marker_at_every_site_with_its_semaphore(app, definition):
    resolved, sites = Resolved(app(), definition), markers(app(), "req")
    assert resolved.events == ["req", "req_1"] and resolved.probes[0]["event"] == "sdt_app/req"
    for line, (address, semaphore, _) in zip(resolved.lines, sites, strict=True):
        places = [file_offset(app(), int(text, 16)) for text in (address, semaphore)]
        assert f"{app()}:{places[0]:#x}({places[1]:#x}) arg1=" in line
    assert sites[0][2] == "-4@%esi 8@%rdx -8@(%rdi)"
    assert resolved.arguments == "arg1=%si:s32 arg2=%dx:u64 arg3=+0(%di):s64"


def test_a_markers_constant_global_indexed_and_real_arguments(app):
    resolved = Resolved(app(), "app:odd")
    counter = addresses(app(), "counter")[0]
    assert re.fullmatch(
        rf"arg1=\\42:s32 arg2=@\+{counter:#x}:s32 arg4=%\w+:x64", resolved.arguments
    )
    assert re.search(r"arg3 of app:odd is left out: .*\(%rdi,%rsi,4\)", resolved.notices)


@pytest.mark.parametrize("stripped", [False, True])
def test_every_version_of_a_function(library, tmp_path, stripped):
    bodies = offsets(library, "old_body") + offsets(library, "new_body")
    path = shutil.copy(library, tmp_path)
    tool("strip" if stripped else "true", path)
    resolved = Resolved(path, "vfn")
    assert sorted(zip(resolved.titles, resolved.events, resolved.offsets)) == [
        ("vfn@V1", "vfn_V1", bodies[0]),
        ("vfn@V2", "vfn_V2", bodies[1]),
    ]
    assert Resolved(path, "vfn@V1").offsets == bodies[:1]
    assert "ifn is an IFUNC" in run("probe", "-x", path, "--dry-run", "ifn").stderr


@pytest.mark.parametrize(
    "definition, symbol",
    [
        ("run", r"ns::W::run\(.*"),
        ("ns::W::run", r"ns::W::run\(.*"),
        ("W::run(char const*)", r"ns::W::run\(char.*"),
        ("_ZN2ns1W3runEi", r"ns::W::run\(int\)"),
        ("tw", r"\w+ tw<.*"),
        ("tw*", r"\w+ tw<.*"),
        ("tw<long>", r"long tw<.*"),
    ],
)
def test_cxx_names(classes, definition, symbol):
    resolved = Resolved(classes, definition)
    assert sorted(resolved.offsets) == offsets(classes, symbol) != []
    assert set(resolved.titles) == {"tw" if "tw" in symbol else "ns::W::run"}
    assert all(re.fullmatch(r"(run|tw)(_1)?", event) for event in resolved.events)


def test_an_inherited_member(classes):
    assert Resolved(classes, "run this->base").arguments == "base=+8(%di):s32"


@pytest.mark.parametrize(
    "kind, definition, arguments",
    [
        ("pie", "work a->b5", "b5=+56(%di):b5@3/32"),
        ("dwarf4", "work a->b5", "b5=+56(%di):b5@3/32"),
        ("pie", "work a->arr", "arr=+40(%di):s32[4]"),
        ("pie", "work a->b", "b_c=+8(%di):s32 b_d=+16(%di):x64"),
        ("pie", "work a->b.c a->p->c", "c=+8(%di):s32 c_1=+0(+24(%di)):s32"),
        ("plain", "work $arg1 $arg7 s=$arg3:string", "arg1=%di arg7=+8(%sp) s=+0(%dx):string"),
        ("pie", "work *s", "s=+0(%dx):s8"),
        ("pie", "mixed p.y", "y=%si:b32@32/64"),
        ("clang", "work n a->b5", "n=%si:s32 b5=+56(%di):b5@3/32"),
        ("split", "work n", "n=%si:s32"),
    ],
)
def test_arguments_that_perf_gets_wrong(app, kind, definition, arguments):
    resolved = Resolved(app(kind), definition)
    assert resolved.arguments == arguments
    assert resolved.offsets == offsets(app(kind), re.split(r"\W", definition)[0])


@pytest.mark.parametrize("kind", ["pie", "fixed", "lld", "clang"])
def test_a_global_counts_from_the_start_of_the_codes_mapping(app, kind):
    path = app(kind)
    distance = addresses(path, "counter")[0] - addresses(path, "work")[0] + offsets(path, "work")[0]
    assert Resolved(path, "work counter").arguments == f"counter=@+{distance:#x}:s32"


def test_parameters_on_a_return_make_a_probe_of_the_entry(app):
    resolved = Resolved(app(), "work%return $params $retval")
    assert resolved.events == ["work", "work__return"]
    assert resolved.arguments == "a=%di:u64 n=%si:s32 s=%dx:u64"
    assert resolved.lines[1].endswith(" retval=%ax:s32")
    assert Resolved(app("plain"), "work%return $retval").arguments == "retval=%ax"


def test_a_parameter_that_cannot_be_read_costs_only_itself(app):
    resolved = Resolved(app(), "mixed $params")
    assert resolved.arguments == "n=%di:s32 p_x=%si:s32 p_y=%si:b32@32/64"
    assert "ratio is left out of mixed: it is in a floating-point" in resolved.notices


@pytest.mark.parametrize("kind", ["pie", "plain"])
def test_a_clone_is_found_by_its_functions_name(app, kind):
    assert Resolved(app(kind), "cp").offsets == offsets(app(kind), r"cp\.constprop.*") != []


def test_a_clones_lost_parameters_are_reported(app):
    resolved = Resolved(app(), "cp $params")
    assert resolved.arguments == "fixed=\\9:s32" and "unused is left out" in resolved.notices


def test_the_returns_of_two_sites_have_one_name(app):
    assert Resolved(app(), "helper%return").events == ["helper__return", "helper__return_1"]
    assert Resolved(app(), "helper").events == ["helper", "helper_1"]


def test_a_line_is_one_probe_and_one_without_code_moves_on(app):
    assert len(Resolved(app(), f"a.c:{line_of('DTRACE_PROBE3(app, req, n')}").lines) == 1
    resolved = Resolved(app(), "work:2")
    assert resolved.offsets == Resolved(app(), "work:3").offsets
    assert (
        f"line {WORK + 2} has no code of its own, so the probe is at line {WORK + 3}"
        in resolved.notices
    )


@pytest.mark.parametrize(
    "definition, column, message",
    [
        ("work+9999", 5, "work ends at"),
        ("work+4:2", 7, "exclude one another"),
        ("work:2%return", 7, "exclude one another"),
        ("work%return+4", 12, "exclude one another"),
        ("a.c", 1, "needs a line"),
        ("a.c:99999", 4, "no function has code"),
        ("wrok", 1, "no such function"),
        ("9x=work", 1, "letters, digits"),
        ("work%return n", 13, "gone at the return"),
        ("work $retval", 6, "needs %return"),
        ("work:4 $arg1", 8, "no register is known"),
        ("work n:bogus", 8, "the types are"),
        ("work tls", 6, "thread-local"),
        ("work a->arr[9]", 6, "only 4 elements"),
        ("work a.x", 6, "needs '->'"),
        ("work a->nope", 6, 'no member "nope"'),
        ("work nope", 6, "no variable nope"),
        ("mixed%return $retval", 14, "floating-point"),
        ("inl%return", 1, "inl is inlined into main, many"),
        ("app:nope", 1, "no such marker"),
        ("work %di\np:x/y", 12, "the types are"),
        ("work %di;-:other", 6, "expected a variable"),
        ("work" + " %di" * 129, 518, "128 arguments"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_says_why_and_where(app, definition, column, message):
    result = run("probe", "-x", app(), "--dry-run", definition)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"column {column} " in result.stderr and message in result.stderr


def test_a_library_by_name_and_in_a_running_process(library, folder):
    assert "IFUNC" in run("probe", "-x", "libc", "--dry-run", "strlen").stderr
    assert {line[0] for line in Resolved("c", "dlopen%return").lines} == {"p"}
    unique = shutil.copy(library, folder / f"libonly{os.getpid()}.so.1")
    with subprocess.Popen(["cat"], stdin=-1, stdout=-1, env={"LD_PRELOAD": str(unique)}) as holder:
        holder.stdin.write(b"\n"), holder.stdin.flush(), holder.stdout.readline()
        assert Resolved(f"only{os.getpid()}", "vfn").probes[0]["binary"] == str(unique)


def test_the_library_path_may_have_semicolons(library):
    env = os.environ | {"LD_LIBRARY_PATH": f"/none;{library.parent}"}
    assert Resolved("libv", "vfn", env=env).probes[0]["binary"] == str(library)


def test_a_kernel_image_and_a_module(folder):
    source = folder / "kernel.c"
    source.write_text(
        "struct file { long pad; int mode; }; int pad = 1, limit = 2;\n"
        "int first(void) { return pad; }\n"
        "int opened(struct file *f)\n{\n\tpad = f->mode;\n\treturn first() + limit;\n}\n"
    )
    image = build(folder / "vmlinux", "-O0", "-nostdlib", "-static", "-no-pie", sources=[source])
    module = build(
        folder / "my-mod.ko", "-O0", "-c", "-fno-asynchronous-unwind-tables", sources=[source]
    )
    rows = tool("objdump", "--dwarf=decodedline", image)
    offset = int(re.findall(r"kernel.c +6 +(\w+)", rows)[0], 16) - addresses(image, "opened")[0]
    tail = f"opened+{offset} mode=+8(-8(%bp)):s32 limit=@limit+0:s32"
    definition = "kernel.c:6 f->mode limit"
    assert Resolved(image, definition, option="-k").lines == [f"p:probe/opened {tail}"]
    assert Resolved(module, definition, option="-m").lines == [f"p:probe/opened my_mod:{tail}"]


def test_the_running_kernel_needs_no_root_or_tracefs():
    result = run("probe", "--dry-run", "vfs_read%return size=$arg3:u64 $retval:s32")
    assert result.stdout.splitlines() == [
        "p:probe/vfs_read vfs_read+0 size=$arg3:u64",
        "r:probe/vfs_read__return vfs_read+0 retval=$retval:s32",
    ]


def test_a_last_target_applies_only_to_definitions_that_have_none(app):
    result = run("probe", "--dry-run", "--json", "work", "-x", "kernel", "vfs_read", "-x", app())
    assert result.returncode == 0, result.stderr
    assert [probe["binary"] for probe in json.loads(result.stdout)] == [str(app()), None]


def test_listings(app, library):
    def listed(binary, *options):
        return json.loads(run("probe", "-x", binary, "--json", *options).stdout)

    assert [row["name"] for row in listed(app(), "--functions", "he*")] == ["helper"] * 2
    assert {
        (row["name"], row["version"], row["kind"]) for row in listed(library, "--functions", "?fn")
    } == {("vfn", "V1", None), ("vfn", "V2", None), ("ifn", "V1", "ifunc")}
    assert [row["arguments"] for row in listed(app(), "--markers", "*req")] == [
        site[2] for site in markers(app(), "req")
    ]
    assert {row["name"]: row["type"] for row in listed(app(), "--vars", "work:4")} == {
        "a": "struct out *",
        "n": "int",
        "s": "const char *",
        "sum": "int",
    }
    assert listed(app(), "--markers", "none") == []


SAVED_BY_VERSION_1 = """version: 1
probe { group: "g" event: "e" title: "f" binary: "/bin/x" offset: 0x10 semaphore: 0x20
  build_id: "00" on_return: true function: "f@10" stack_is_lower: true
  argument { name: "a" fetch: "+0(%di):b4@8/32" shown: POINTER signed_bits: 4 } }
"""


def test_saved_probes(app, tmp_path):
    definitions = ["work%return $params $retval", "app:req"]
    assert run("probe", "-x", app(), "--save", tmp_path / "saved", *definitions).returncode == 0
    assert f'build_id: "{build_id(app())}"' in (tmp_path / "saved").read_text()
    assert (
        Resolved(app(), "--load", tmp_path / "saved").lines == Resolved(app(), *definitions).lines
    )

    def load(text):
        return run("probe", "--dry-run", "--load", "-", input=text)

    assert load(SAVED_BY_VERSION_1).stdout == "r:g/e /bin/x:0x10(0x20) a=+0(%di):b4@8/32\n"
    assert "later version" in load(SAVED_BY_VERSION_1.replace("version: 1", "version: 3")).stderr
    assert "malformed" in load(SAVED_BY_VERSION_1.replace("/32", "/32\\n-:victim")).stderr


def test_a_return_saved_by_version_1_moves_to_its_exits_even_if_stripped(app, tmp_path):
    tool("strip", "-o", tmp_path / "app", app())
    (tmp_path / "saved").write_text(
        f"""probe {{ group: "g" event: "work__return" title: "work" binary: "/opt/app"
        offset: {offsets(app(), "work")[0]} build_id: "{build_id(app())}" on_return: true
        function: "work@1" argument {{ name: "retval" fetch: "$retval:s32" }} }}"""
    )
    resolved = Resolved(tmp_path / "app", "--load", tmp_path / "saved")
    listing = tool("objdump", "--disassemble=work", app())
    assert resolved.offsets == [int(at, 16) for at in re.findall(r"(\w+):.*\tret", listing)]
    assert (
        resolved.lines[0].startswith("p:g/work__return") and resolved.arguments == "retval=%ax:s32"
    )


def test_a_kernel_event_is_removed_if_its_second_site_is_refused(kernel):
    for name in ("kprobe_events", "uprobe_events"):
        kernel.capture.write(name, "")
    site = 'probe {{ group: "g" event: "e" title: "f" symbol: "f" function: "f+0" {} }}'
    too_long = f'argument {{ name: "a" fetch: "@{"x" * 4096}" }}'
    saved = site.format("") + site.format(too_long)
    result = run("probe", "--add", "--tracefs", kernel.path, "--load", "-", input=saved)
    assert result.returncode == 1 and "the kernel takes 4094" in result.stderr
    assert (kernel.path / "kprobe_events").read_text() == "p:g/e f+0\n-:g/e\n"
    assert (kernel.path / "uprobe_events").read_text() == ""


def test_a_damaged_binary_is_an_error_at_worst(app, tmp_path):
    whole, dice = app("plain").read_bytes(), random.Random(1)
    for _ in range(40):
        data = bytearray(whole[: dice.choice([len(whole)] * 3 + [dice.randrange(len(whole))])])
        for _ in range(40 * bool(data)):
            data[
                dice.choice([dice.randrange(1500), -1 - dice.randrange(5000)]) % len(data)
            ] = dice.randrange(256)
        (tmp_path / "app").write_bytes(data)
        assert run("probe", "-x", tmp_path / "app", "--dry-run", "app:*", "w*+3").returncode in (
            0,
            2,
        )
