"""Names, lines and debug information of several toolchains, judged by gdb and nm.
test/guest/test_toolchains.py records the same programs."""
import json
import platform
import random
import re
import shutil

import pytest

from support import ROOT, matrix, versions
from support.compiled import SOURCES, addresses, build, file_offset, offsets, tool
from support.marks import slow
from support.product import run
from support.resolved import Resolved

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="it expects x86-64's registers"
)
SHIP = [SOURCES / "ship.c"]


def by_gdb(path, *locations):
    """For each location, the file offset of its breakpoint."""
    versions.note_program("gdb")
    commands = [f"-ex=break {location}" for location in locations]
    listing = tool("gdb", "-nx", "-batch", "-iex=set auto-load off", *commands, path)
    found = re.findall(r"^Breakpoint \d+ at (0x\w+)", listing, re.M)
    assert len(found) == len(locations), listing
    return [file_offset(path, int(address, 16)) for address in found]


def listed(path, *options):
    result = run("probe", "-x", path, "--json", *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@slow
@pytest.mark.parametrize("each", matrix.EACH)
def test_the_matrix_has_gdbs_lines_and_nms_functions(tmp_path_factory, each):
    folder = tmp_path_factory.getbasetemp() / "matrix"
    folder.mkdir(exist_ok=True)
    path, function = each.make(folder), matrix.PROBES[each.language][0]
    line = f"shop.{each.language}:{each.line}"
    assert Resolved(path, line).offsets[:1] == by_gdb(path, line)

    symbols = f"{path}.debug" if "debug_link" in each.after else path
    (address,) = addresses(symbols, r"(?:.*::)?(?:weigh|main.*Weigh)(?:\(.*\)|\.(?!cold).*)?")
    (offset,) = Resolved(path, function).offsets
    if each.language == "go":  # after the check of the stack
        listing = tool(
            "objdump", "-d", f"--start-address={address}", f"--stop-address={address + 40}", path
        )
        address = int(re.search(r"jbe .*\n +(\w+):", listing)[1], 16)
    assert offset == file_offset(path, address)


def test_clangs_file_0(tmp_path):
    path = build(tmp_path / "ship", "-O0", sources=SHIP, compiler="clang")
    got = [Resolved(path, location).offsets for location in ("ship.c:5", "ship:2", "ship.c:3")]
    assert got == [[offset] for offset in by_gdb(path, "ship.c:5", "ship.c:4", "ship.c:3")]
    assert Resolved(path, "ship@ship.c").offsets == offsets(path, "ship")


def test_mini_debug_info(tmp_path):
    path = build(tmp_path / "ship", sources=SHIP)
    want = offsets(path, "ship")
    matrix.mini_debug_info(path)
    assert Resolved(path, "ship").offsets == want == by_gdb(path, "*ship")
    assert Resolved(path, "ship%return").offsets > want
    (tmp_path / "bad").write_text("not xz")
    tool("objcopy", f"--update-section=.gnu_debugdata={tmp_path}/bad", path)
    assert ".gnu_debugdata is damaged" in run("probe", "-x", path, "--dry-run", "ship").stderr


@slow
@pytest.mark.parametrize("flags", [[], ["-Csymbol-mangling-version=v0"]], ids=["legacy", "v0"])
def test_rusts_names_are_nms(tmp_path, flags):
    path = tmp_path / "depot"
    (tmp_path / "depot.rs").write_text(
        (SOURCES / "depot.rs").read_text().replace("std::hint::black_box(a)", "a * a")
    )
    tool(matrix.compiler_path("rustc"), "-g", *flags, "-o", path, tmp_path / "depot.rs")
    for name in ("depot::depot::weigh", "weigh", "depot::*::wei*"):
        resolved = Resolved(path, name)
        assert resolved.offsets == offsets(path, "depot::depot::weigh") != []
        assert (resolved.titles, resolved.events) == (["depot::depot::weigh"], ["weigh"])

    def plain(name):
        """Without generic arguments, and with closures spelt in one way."""
        name = re.sub(r"\{+(closure|shim)[^}]*\}+", "{}", name.replace("->", ""))
        kept, depth = "", 0
        for at, letter in enumerate(name):
            opens = re.search(r"[\w}](::)?$", name[:at]) and not name.startswith("<impl ", at)
            depth += letter == "<" and bool(depth or opens)
            kept += "" if depth else letter
            depth -= letter == ">" and depth > 0
        return re.sub(r"\W|mut |const |; \d+|\.llvm.*", "", kept)

    rows = [line.split(" ", 2) for line in tool("nm", "-p", "--defined-only", path).splitlines()]
    theirs = [
        line.split(" ", 2)[2] for line in tool("nm", "-pC", "--defined-only", path).splitlines()
    ]
    want = {row[2]: name for row, name in zip(rows, theirs, strict=True)}
    functions = [row for row in listed(path, "--functions") if row["symbol"][:2] in ("_Z", "_R")]
    assert len(functions) > 300
    assert [plain(row["name"]) for row in functions] == [
        plain(want[row["symbol"]]) for row in functions
    ]


def assembled(folder, *symbols, flags=()):
    text = "".join(
        f'.type "{name}", @function\n"{name}": ret\n.size "{name}", 1\n' for name in symbols
    )
    (folder / "names.s").write_text(text)
    return build(
        folder / "names", "-nostdlib", "-shared", "-g0", *flags, sources=[folder / "names.s"]
    )


@pytest.mark.parametrize(
    "symbol, definition, title",
    [
        ("_ZN12_GLOBAL__N_13fooEi", "foo", "foo"),
        ("_ZNK2ns1VIiE3getB5cxx11Ev", "V::get", "ns::V::get"),
        ("_ZN2ns1VplERKS0_", "V::operator+", "ns::V::operator+"),
        ("_ZN9operators3runEv", "run", "operators::run"),
        ("_ZZN2ns1fEiENKUlvE_clEv", "_ZZN2ns1fEiENKUlvE_clEv", "ns::f::operator()"),
        ("_Z1fi.isra.0", "f", "f"),
        (
            "_ZN44_$LT$a..T$LT$U$GT$$u20$as$u20$b..Display$GT$3fmt17h0123456789abcdefE.llvm.7",
            "<T as Display>::fmt",
            "a::T::fmt",
        ),
        ("_ZN1a10T$LT$U$GT$3new17h0123456789abcdefE", "T::new", "a::T::new"),
        ("_RNvMCs1_1aNtB2_1T3new", "a::T::new", "a::T::new"),
        ("_RINvCs1_1a4swaplE", "swap::<i32>", "a::swap"),
    ],
)
def test_short_names(tmp_path, symbol, definition, title):
    assert Resolved(assembled(tmp_path, symbol), definition).titles == [title]


@pytest.mark.parametrize(
    "symbol, name",
    [
        ("apply_operator", "apply_operator"),
        ("operator", "operator"),
        ("_ZN2ns1VplERKS0_", "V::operator+"),
        ("_ZN2ns1VrmERKS0_", "V::operator%"),
        ("_ZN2ns1VppEv", "V::operator++"),
        ("_ZeqRK1VS1_", "operator=="),
        ("_ZplRK1VS1_", "operator+"),
    ],
)
def test_the_word_operator_does_not_swallow_a_modifier(tmp_path, symbol, name):
    """The function is one return instruction, so that all four are at its address."""
    path = assembled(tmp_path, symbol)
    resolved = Resolved(path, name, f"{name}%return", f"{name}+0", f"by_operator={name}")
    assert resolved.offsets == offsets(path, ".*operator.*") * 4
    assert resolved.events[1].endswith("__return") and resolved.events[3] == "by_operator"


def test_gos_packages_methods_and_generics(tmp_path):
    folder = tmp_path / "store"
    folder.mkdir()
    (tmp_path / "go.mod").write_text("module example.org/shop/v2\ngo 1.18\n")
    (folder / "store.go").write_text(
        "package store\ntype Till struct{ N int }\nvar Total int\n"
        "//go:noinline\nfunc (t *Till) Add(n int) { Total += t.N + n }\n"
        "//go:noinline\nfunc Max[T int | uint](a, b T) T { if a > b { return a }; return b }\n"
    )
    (tmp_path / "main.go").write_text(
        'package main\nimport "example.org/shop/v2/store"\n'
        "func main() { new(store.Till).Add(store.Max(1, 2)) }\n"
    )
    matrix.go(tmp_path, "build", "-o", "shop")
    path = tmp_path / "shop"
    for name in ("store.(*Till).Add", "store.Till.Add", "example.org/shop/v2/store.(*Till).A*"):
        resolved = Resolved(path, f"{name} n t.N Total")
        assert resolved.offsets == offsets(path, r".*Till\)\.Add")
        assert (resolved.titles, resolved.events) == (["store.(*Till).Add"], ["Till_Add"])
        assert resolved.arguments.startswith("n=%bx:s64 N=+0(%ax):s64 Total=@+")
    assert set(Resolved(path, "store.Max").titles) == {"store.Max"}


def test_split_dwarf_that_is_missing_or_packed(tmp_path):
    path = build(tmp_path / "ship", "-gsplit-dwarf", "-gdwarf-4", sources=SHIP)
    want = Resolved(path, "ship.c:5 copies").lines
    tool("dwp", "-e", path)
    (part,) = tmp_path.glob("*.dwo")
    part.unlink()
    result = run("probe", "-x", path, "--dry-run", "ship.c:5 copies")
    assert result.stdout.splitlines() == want or "ship.dwp needs libdw 0.191" in result.stderr
    (tmp_path / "ship.dwp").unlink()
    for definition in ("ship.c:5", "ship copies"):
        assert (
            f"{part.name}, which is missing"
            in run("probe", "-x", path, "--dry-run", definition).stderr
        )


def test_dwarf_that_is_compressed_with_zstd(tmp_path):
    path = build(tmp_path / "ship", sources=SHIP)
    want = Resolved(path, "ship copies").lines
    tool("objcopy", "--compress-debug-sections=zstd", path)
    result = run("probe", "-x", path, "--dry-run", "ship copies")
    assert result.stdout.splitlines() == want or "needs libdw 0.189" in result.stderr


def test_a_structure_that_another_unit_defines_and_a_global_after_lto(tmp_path):
    (tmp_path / "a.c").write_text(
        "struct box; int peek(struct box *);\n"
        "__attribute__((noinline, used)) int use(struct box *b) { return peek(b) + 1; }"
    )
    (tmp_path / "b.c").write_text(
        "struct box { long pad; int n; } one; int use(struct box *); int seen;\n"
        "int peek(struct box *b) { return seen += b->n; } int main(void) { return use(&one); }"
    )
    for flags in ("-O2", "-flto"):
        path = build(tmp_path / flags / "app", flags, "-rdynamic", sources=tmp_path.glob("*.c"))
        assert Resolved(path, "use b->n seen").arguments == (
            f"n=+8(%di):s32 seen=@+{addresses(path, 'seen')[0]:#x}:s32"
        )


def test_a_glob_leaves_out_what_cannot_be_probed(tmp_path):
    path = build(tmp_path / "ship", sources=SHIP)
    resolved = Resolved(path, "*[ia][pi]* grams")
    assert (
        resolved.titles == ["ship"] and "main is left out: there is no variable" in resolved.notices
    )
    resolved = Resolved(path, "*s[ht][ia]*%return")
    assert set(resolved.titles) == {"ship"} and re.search(
        "_start is left out: .*never returns", resolved.notices
    )
    assert run("probe", "-x", path, "--dry-run", "mai* grams").returncode == 2


def test_a_markers_arguments_are_listed_named_and_typed(tmp_path):
    path = build(tmp_path / "marker", sources=[SOURCES / "marker.c"])
    assert [(row["name"], row["type"]) for row in listed(path, "--vars", "shop:sale")] == [
        ("$arg1", "s32")
    ]
    place = Resolved(path, "shop:sale").arguments.removeprefix("arg1=").removesuffix(":s32")
    for given, want in (
        ("n=$arg1", "n={}:s32"),
        ("$arg1:x", "arg1={}:x32"),
        ("n=$arg1:u8", "n={}:u8"),
    ):
        assert Resolved(path, f"shop:sale {given}").arguments == want.format(place)
    assert "has only 1" in run("probe", "-x", path, "--dry-run", "shop:sale $arg2").stderr


@pytest.mark.parametrize(
    "target, operands, fetches",
    [
        (
            "x86_64",
            "%r8d %r10 %r15b %sil %al %bx %eax",
            ["%r8", "%r10", "%r15", "%si", "%ax", "%bx", "%ax"],
        ),
        ("i386", "speed distance+4 %esi", [None, None, "%si"]),
        ("aarch64", "x30 w30 w3 [x29,-8] [sp,8]", ["%lr", "%lr", "%x3", "-8(%x29)", "+8(%sp)"]),
        ("armv7", "[r11,#-8] [fp,#-8] r12 r10", ["-8(%fp)", "-8(%fp)", "%ip", "%r10"]),
    ],
    ids=["x86_64", "i386", "aarch64", "armv7"],
)
def test_a_markers_registers_get_the_kernels_names(tmp_path, target, operands, fetches):
    """The names are those of regoffset_table in each architecture's ptrace.c."""
    word = ".8byte" if "64" in target else ".4byte"
    arguments = " ".join(f"4@{operand}" for operand in operands.split())
    (tmp_path / "note.s").write_text(
        f""".globl _start; _start: nop
        .section .note.stapsdt, "", %note; .balign 4; .4byte 8, 2f - 1f, 3; .asciz "stapsdt"
        1: {word} _start, 0, 0; .asciz "p", "m", "{arguments}"; 2: .balign 4\n"""
    )
    flags = [f"--target={target}-linux-gnu", "-nostdlib", "-static", "-fuse-ld=lld", "-g0", "-w"]
    path = build(tmp_path / "note", *flags, sources=[tmp_path / "note.s"], compiler="clang")
    assert Resolved(path, "p:m").arguments.split() == [
        f"arg{number}={fetch}:u32" for number, fetch in enumerate(fetches, 1) if fetch
    ]


@pytest.mark.parametrize("compiler", ["gcc", "g++", "clang++"])
def test_a_value_of_the_header_may_point_at_a_function(tmp_path, compiler):
    (tmp_path / "app.c").write_text(
        """#include <traceferry.h>
        static void done(void) {}
        int main(void) { TRACEFERRY_INSTANT("call", "a", done, "b", &done); }"""
    )
    sources = ["-xc++" if "+" in compiler else "-xc", tmp_path / "app.c"]
    path = build(tmp_path / "app", f"-I{ROOT}/include", sources=sources, compiler=compiler)
    version, pointer = 1, 6  # as the manual numbers them
    assert f"4@${version | pointer << 3 | pointer << 6}\n" in tool("readelf", "-n", path)


def test_a_crash_inside_libdw_is_an_error(tmp_path):
    """A stand-in for libdw aborts as it is loaded."""
    (tmp_path / "abort.c").write_text(
        "#include <stdlib.h>\n__attribute__((constructor)) static void go(void) { abort(); }"
    )
    build(tmp_path / "libdw.so.1", "-shared", "-fPIC", sources=[tmp_path / "abort.c"])
    path, env = build(tmp_path / "ship", sources=SHIP), {"LD_LIBRARY_PATH": str(tmp_path)}
    for action, status in (("--dry-run", 2), ("--vars", 1)):
        result = run("probe", "-x", path, action, "ship.c:5", env=env)
        assert result.returncode == status and "was ended by signal 6" in result.stderr


@slow
def test_damaged_dwarf_is_an_error_at_worst(tmp_path):
    path, dice = build(tmp_path / "shop", sources=[SOURCES / "matrix/shop.c"]), random.Random(1)
    start, size = (
        int(text, 16)
        for text in re.findall(r"debug_info +\w+ +\w+ (\w+) (\w+)", tool("readelf", "-SW", path))[0]
    )
    statuses = set()
    for _ in range(30):
        data = bytearray(path.read_bytes())
        for _ in range(6):
            data[start + dice.randrange(2 * size)] = dice.randrange(256)
        (tmp_path / "damaged").write_bytes(data)
        result = run(
            "probe", "-x", tmp_path / "damaged", "--dry-run", "weigh $vars *item", "weigh:3"
        )
        statuses.add(result.returncode)
    assert statuses == {0, 2}


KERNEL = """
enum mode { OFF = -1, ON };
struct pair { long a, b; };
struct file { long pad; union { unsigned flags; }; int low : 3, high : 5;
              char name[8]; struct file *next; };
long opened(struct file *f, enum mode m, struct pair p, _Bool last) { return 0; }
struct big { long words[3]; };
void large(int before, struct big b, int after) {}
"""


@pytest.mark.parametrize("is_raw", [False, True], ids=["section", "raw"])
def test_a_file_of_btf_gives_what_dwarf_gives(tmp_path, is_raw):
    (tmp_path / "kernel.c").write_text(KERNEL)
    sources = [tmp_path / "kernel.c"]
    compiled = build(tmp_path / "kernel.o", "-c", "-gbtf", sources=sources)
    tool("objcopy", f"--dump-section=.BTF={tmp_path}/raw", compiled)
    tool(
        "objcopy",
        "-I",
        "binary",
        "-O",
        "elf64-x86-64",
        "--rename-section=.data=.BTF",
        "raw",
        "only",
        cwd=tmp_path,
    )
    btf = tmp_path / ("raw" if is_raw else "only")
    members = "opened f->flags f->high f->name f->next->low"
    (tmp_path / "kernel.c").write_text(KERNEL.replace("return 0;", "return f->pad;"))
    by_dwarf = Resolved(build(tmp_path / "kernel", "-shared", sources=sources), members)
    assert Resolved(btf, members, option="-k").arguments == by_dwarf.arguments.replace(
        "%di", "$arg1"
    )

    resolved = Resolved(
        btf, "opened%return $params $retval", "large%return $params $retval", option="-k"
    )
    assert [line.split()[2:] for line in resolved.lines] == [
        [
            "f=$arg1:u64",
            resolved.lines[0].split()[3],
            "p_a=$arg3:s64",
            "p_b=$arg4:s64",
            "last=$arg5:u8",
        ],
        ["retval=$retval:s64"],
        ["before=$arg1:s32"],
        [],
    ]
    assert re.fullmatch(r"m=\$arg2:[su]32", resolved.lines[0].split()[3])
    assert "after is left out" in resolved.notices and "returns nothing" in resolved.notices
    shutil.copy(SOURCES / "ship.c", btf)
    assert "neither an ELF file nor" in run("probe", "-k", btf, "--dry-run", "opened").stderr
