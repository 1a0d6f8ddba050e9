"""Where %return goes, judged by objdump on whole libraries of each architecture."""
import collections
import json
import pathlib
import re

import pytest

from support.compiled import build, offsets, tool
from support.marks import long, slow
from support.product import SANITIZED, missing, run
from support.resolved import Resolved

# The prefix of binutils, the library, and objdump's text for a return and for any other jump.
LIBRARIES = {
    "x86-64": ("", "/usr/lib/x86_64-linux-gnu/libc.so.6", r"(repz )?ret", r"(bnd |notrack )?jmp"),
    "x86-64 C++": ("", "/usr/lib/x86_64-linux-gnu/libstdc++.so.6", "ret", r"(bnd |notrack )?jmp"),
    "arm64": ("aarch64-linux-gnu-", "/usr/aarch64-linux-gnu/lib/libc.so.6", "ret", r"br?\s"),
    "s390x": (
        "s390x-linux-gnu-",
        "/usr/s390x-linux-gnu/lib/libc.so.6",
        r"br\s+%r14",
        r"(jg?|br)\s",
    ),
}


def disassemble(prefix, path):
    listing = tool(f"{prefix}objdump", "-d", "--no-show-raw-insn", path)
    return {int(at, 16): text for at, text in re.findall(r"^ +(\w+):\t(.*)", listing, re.M)}


def without_dead_code(function, returns, jumps):
    """Where nothing is called and every jump has a fixed target, code that follows a return or a
    jump runs only from a target on."""
    text = "\n".join(function.values())
    live, is_live = [], True
    for at, instruction in function.items():
        is_live = is_live or f"{at:x} <" in text
        live += [at] * is_live
        is_live = is_live and not re.match(f"{returns}|{jumps}", instruction)
    leads_anywhere = r"\*|call|\bbl?r?\s+x|\bbl\s|bras|\bbr?\s.*%r(?!14)"
    return list(function) if any(re.search(leads_anywhere, function[at]) for at in live) else live


def check(instructions, path, returns, jumps):
    """Returns how many functions got exits, and the reasons for the others."""
    accepted, refused = 0, collections.Counter()
    for row in map(json.loads, tool(SANITIZED.parent / "test/exits", path).splitlines()):
        if "refused" in row or not row["exits"]:
            refused[re.sub(r"0x\w+", "", row.get("refused", "the kernel's"))] += 1
            continue
        accepted += 1
        for address, kind, is_shared in row["exits"]:
            # A shared jump can be the stub that a conditional one leads to.
            pattern = {"return": returns, "jump": "" if is_shared else jumps}[kind]
            assert re.match(pattern, instructions[address]), (row, instructions[address])
        own = [at for at in range(row["start"], row["start"] + row["size"]) if at in instructions]
        live = without_dead_code({at: instructions[at] for at in own}, returns, jumps)
        theirs = {at for at in live if re.match(returns, instructions[at])}
        assert theirs <= {exit[0] for exit in row["exits"]}, row
    return accepted, refused


@slow
@pytest.mark.parametrize(
    "name",
    ["x86-64", "arm64", *(pytest.param(name, marks=long) for name in ("x86-64 C++", "s390x"))],
)
def test_every_function_of_a_library(name):
    prefix, path, returns, jumps = LIBRARIES[name]
    if not pathlib.Path(path).exists():
        missing(f"there is no {path}")
    accepted, refused = check(disassemble(prefix, path), path, returns, jumps)
    assert accepted > 1500 and accepted > 10 * refused.total(), refused


@pytest.mark.parametrize(
    "target, returns, jumps",
    [
        ("armv7-linux-gnueabihf", r"bx\w*\s+lr|pop\w*\s+\{.*pc", r"bx?\w*\s"),
        ("riscv64-linux-gnu", "ret", r"jr?\s"),
        ("i386-linux-gnu", "ret", "jmp"),
    ],
)
def test_other_architectures(tmp_path, target, returns, jumps):
    (tmp_path / "cross.c").write_text(
        """volatile int sink;
        __attribute__((noinline)) int leaf(int n) { if (n < 3) return 0x12fff1e; return sink + n; }
        int tail(int n, int (*next)(int)) { return n ? leaf(n + 0x08bd8000) : next(sink); }
        int _start(int n) {
            switch (leaf(n)) { case 0: return sink; case 1: sink = 3; case 2: return leaf(7) + 1;
                case 3: sink++; break; case 4: return 9; case 5: sink ^= 5; }
            for (int i = 0; i < n; i++) sink += leaf(i);
            return 1;
        }"""
    )
    flags = [f"--target={target}", "-nostdlib", "-static", "-fuse-ld=lld", "-mno-relax", "-w"]
    path = build(tmp_path / "cross", *flags, sources=[tmp_path / "cross.c"], compiler="clang")
    listing = tool("llvm-objdump", "-d", "--no-show-raw-insn", path)
    found = {int(at, 16): text for at, text in re.findall(r"^ *(\w+): +\t(.*)", listing, re.M)}
    assert check(found, path, returns, jumps) == (3, {})


@pytest.mark.parametrize(
    "code, outcome",
    [
        ("jmp 1f; .byte 0xc3, 0x06; 1: ret", [4]),
        ("jz 1f + 1; 1: mov $0xc3c3c3c3, %eax; ret", "no instruction that is known"),
        (".byte 0x0f, 0x04; ret", "no instruction that is known"),
        ("1: jmp 1b", "never returns"),
    ],
    ids=["data", "overlap", "unknown", "endless"],
)
def test_a_byte_that_only_looks_like_a_return(tmp_path, code, outcome):
    (tmp_path / "odd.s").write_text(f".type f, @function; f: {code}; .size f, . - f\n")
    path = build(tmp_path / "odd", "-nostdlib", "-shared", "-g0", sources=[tmp_path / "odd.s"])
    result = run("probe", "-x", path, "--dry-run", "f", "f%return")
    if isinstance(outcome, str):
        assert result.returncode == 2 and outcome in result.stderr
    else:
        entry, *exits = (int(line.rpartition(":")[2], 16) for line in result.stdout.splitlines())
        assert [exit - entry for exit in exits] == outcome


@pytest.mark.parametrize(
    "code",
    [
        "ldr w0, 1f; b done; 1: .word 0",
        "ldrsw x0, 1f; b done; 1: .word 0",
        "ldr s0, 1f; b done; 1: .word 0",
        "prfm plil1keep, done",
        # After the jump of a switch, all that is not known to be data is taken for a case.
        "ldr x0, 1f; add x1, x1, x2; br x1; 1: nop; ret",
        "ldr d0, 1f; add x1, x1, x2; br x1; 1: nop; ret",
        "ldr q0, 1f; add x1, x1, x2; br x1; 1: nop; nop; nop; ret",
    ],
    ids=lambda code: code.partition(",")[0],
)
def test_a_constant_among_arm64_code_has_the_size_of_its_load(tmp_path, code):
    (tmp_path / "pool.s").write_text(f".type f, %function; f: {code}; done: ret; .size f, . - f\n")
    flags = ["--target=aarch64-linux-gnu", "-nostdlib", "-shared", "-fuse-ld=lld", "-g0"]
    path = build(tmp_path / "pool", *flags, sources=[tmp_path / "pool.s"], compiler="clang")
    assert Resolved(path, "f%return").offsets == offsets(path, "done")


@pytest.mark.parametrize("load", ["ldr r2, 2f", "ldrd r2, r3, 1f", "vldr d0, 1f"])
def test_a_constant_among_arm_code_has_the_size_of_its_load(tmp_path, load):
    code = f"{load}; add pc, pc, r0, lsl #2; 1: nop; 2: bx lr"
    (tmp_path / "pool.s").write_text(
        f".type f, %function; f: {code}; done: bx lr; .size f, . - f\n"
    )
    flags = ["--target=armv7a-linux-gnueabihf", "-nostdlib", "-shared", "-fuse-ld=lld", "-g0"]
    path = build(tmp_path / "pool", *flags, sources=[tmp_path / "pool.s"], compiler="clang")
    assert Resolved(path, "f%return").offsets == offsets(path, "done")


@pytest.mark.parametrize(
    "before, after",
    [
        ("push %rbx; call *%rdi; add $8, %r12", "pop %rbx"),
        ("add $-128, %rsp", "sub $-128, %rsp"),
        ("add $-4096, %rsp", "sub $-4096, %rsp"),
    ],
    ids=["r12", "short distance", "long distance"],
)
def test_a_jump_inside_a_frame_is_no_tail_call(tmp_path, before, after):
    """An interpreter's computed goto, whose handler returns."""
    code = f"test %esi, %esi; jnz 1f; call *%rdx; ud2; 1: {before}; jmp *%rax; {after}; done: ret"
    (tmp_path / "goto.s").write_text(f".type f, @function; f: {code}; .size f, . - f\n")
    path = build(tmp_path / "goto", "-nostdlib", "-shared", "-g0", sources=[tmp_path / "goto.s"])
    resolved = Resolved(path, "f%return")
    assert (resolved.events, resolved.offsets) == (["f__return"], offsets(path, "done"))
