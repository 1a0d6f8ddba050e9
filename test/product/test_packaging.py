"""What `meson install` gives, and the sources under another C library."""
import glob
import json
import os
import re
import shlex
import subprocess

import pytest

from support import ROOT
from support.compiled import build_installed_example, build_marked, tool
from support.marks import optimised
from support.product import OPTIMISED, run
from support.trace import Trace

pytestmark = [optimised, pytest.mark.xdist_group("packaging")]


def install(build, root):
    tool("meson", "install", "-C", build, "--no-rebuild", "--destdir", root)
    return next(root.rglob("bin/traceferry")).parent.parent


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(OPTIMISED.parent, tmp_path_factory.mktemp("installed"))


def commands():
    names = re.findall(r"^  ([a-z]+) ", run("--help").stdout, re.M)
    assert {"record", "report"} <= set(names)
    return names


def test_every_command_has_a_man_page_with_all_of_its_options(prefix):
    for command in commands():
        page = subprocess.run(
            ["man", "--warnings", "-M", prefix / "share/man", f"traceferry-{command}"],
            capture_output=True,
            text=True,
            env={"PATH": os.environ["PATH"], "MANWIDTH": "200"},
        )
        assert page.returncode == 0 and not page.stderr and "](" not in page.stdout, command
        listed = re.findall(r"^  (?:(-\w), )?(--[a-z-]+)", run(command, "--help").stdout, re.M)
        absent = [names for names in listed if not any(n and n in page.stdout for n in names)]
        assert not absent, command
        assert listed or command in ("trigger", "reload", "start", "stop", "rotate"), command


def test_installing_again_keeps_an_edited_config(prefix):
    config = next(prefix.rglob("etc/traceferry/traceferry.cfg"))
    config.write_text("edited")
    install(OPTIMISED.parent, prefix.parent.parent)
    assert config.read_text() == "edited"


def test_the_installed_schema_compiles(prefix):
    tool("protoc", "-o/dev/null", "traceferry.proto", cwd=prefix / "share/traceferry")


def test_the_installed_header_builds_the_installed_example_for_perf_and_gdb(prefix, tmp_path):
    program = build_installed_example(prefix, tmp_path)
    assert "libtraceferry" not in tool("readelf", "-d", program) and tool(program) == ""
    probes = tool("gdb", "-nx", "-batch", "-ex=info probes", program)
    assert {"scope_begin", "counter", "trigger"} <= set(re.findall(r"traceferry +(\w+)", probes))
    env = os.environ | {"HOME": str(tmp_path), "DEBUGINFOD_URLS": ""}
    perf = [
        "perf",
        "--debugfs-dir",
        tmp_path,
        "probe",
        "-x",
        program,
        "-D",
        "%sdt_traceferry:counter",
    ]
    ours = run("probe", "-x", program, "--dry-run", "traceferry:counter").stdout
    assert tool(*perf, env=env).split()[1:4] == ours.split()[1:4]
    page = tool("man", "--warnings", "-M", prefix / "share/man", "traceferry.h")
    assert "TRACEFERRY_SCOPE" in page


@pytest.mark.parametrize("compiler", ["gcc", "clang++"])
def test_the_headers_markers_can_be_compiled_out_and_refuse_a_lone_key(tmp_path, compiler):
    program, _ = build_marked(tmp_path, compiler, "-DTRACEFERRY_DISABLE")
    assert tool(program) == "0 0\n" and "stapsdt" not in tool("readelf", "-S", program)
    result = subprocess.run(
        [
            compiler,
            f"-I{ROOT}/include",
            "-fsyntax-only",
            "-xc++" if "+" in compiler else "-xc",
            "-",
        ],
        input='#include <traceferry.h>\nvoid f(void) { TRACEFERRY_INSTANT("a", "key"); }',
        capture_output=True,
        text=True,
    )
    assert result.returncode and "NEEDS_PAIRS_OF_KEY_AND_VALUE" in result.stderr


def test_the_sample_configs_are_valid(prefix, tmp_path):
    samples = list(prefix.glob("share/doc/traceferry/examples/*.cfg"))
    results = [run("check", "-c", sample, "--encode", tmp_path / "out") for sample in samples]
    assert [result.stderr for result in results] == [""] * 5


@pytest.mark.parametrize(
    "line, offered",
    [
        ("rec", ["record"]),
        ("record --on", ["--only-command"]),
        ("producer --rel", ["--relay"]),
        ("rep", ["report"]),
        ("dump --f", ["--from"]),
    ],
)
def test_bash_completion(prefix, line, offered):
    script = """source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _traceferry "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    completion = prefix / "share/bash-completion/completions/traceferry"
    assert tool("bash", "-c", script, completion, OPTIMISED, *line.split()).split() == offered


def test_segments_allow_pages_of_16_kib():
    alignments = re.findall(r"LOAD .* (0x\w+)$", tool("readelf", "-lW", OPTIMISED), re.M)
    assert min(int(text, 16) for text in alignments) >= 16 << 10


def test_the_sources_compile_against_musl_with_small_frames(tmp_path):
    """Only the libraries' and the kernel's headers are let in from this system."""
    triplet = tool("gcc", "-dumpmachine").strip()
    for name in "linux asm-generic uv uv.h protobuf-c zlib.h zconf.h elfutils dwarf.h".split() + [
        *"libelf.h gelf.h zstd.h zstd_errors.h babeltrace2 pcre2.h systemd".split(),
        f"{triplet}/asm",
        *glob.glob("**/libunwind*.h", root_dir="/usr/include", recursive=True),
    ]:
        (tmp_path / os.path.basename(name)).symlink_to(f"/usr/include/{name}")
    entries = json.loads(OPTIMISED.with_name("compile_commands.json").read_text())
    sources = {entry["file"] for entry in entries if entry["file"].startswith("../src/")}
    flags = next(entry["command"] for entry in entries if entry["file"].endswith("cli/main.c"))
    options = [word for word in shlex.split(flags) if re.match(r"-(D|I|W|std)", word)]
    options += ["-isystem", tmp_path, "-Wframe-larger-than=8192", "-Werror", "-S", "-o", "-"]
    assert len(sources) > 100
    complaints = ""
    for source in sorted(sources):
        result = subprocess.run(
            ["musl-gcc", *options, source],
            cwd=OPTIMISED.parent,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        complaints += f"{source}:\n{result.stderr}" * bool(result.returncode)
    assert not complaints, complaints


def test_it_records_with_a_stack_of_128_kib(peers, kernel):
    written = kernel.mark(1000)
    arguments = [
        "record",
        "--tracefs",
        kernel.path,
        "-e",
        "print",
        "-zt1ms",
        "-o",
        peers.work / "t",
    ]
    tool("prlimit", f"--stack={128 << 10}", OPTIMISED, *arguments, env=peers.env)
    assert Trace.read(peers.work / "t").markers == written


@pytest.mark.long
def test_a_build_says_which_of_its_readers_is_absent(recorded, tmp_path):
    program, packed = tmp_path / "traceferry", recorded / "trace-cmd-amd64/zstd.dat"
    options = ["-Dctf=disabled", "-Dzstd=disabled", "-Dzlib=disabled", "-Dtests=disabled"]
    tool("meson", "setup", *options, "-Dwerror=true", "-Dbuildtype=plain", tmp_path, ROOT)
    tool("ninja", "-C", tmp_path, "traceferry")
    assert run("report", packed.with_name("v7.dat"), program=program).returncode == 0
    for source, option in [(packed, "zstd"), (recorded / "lttng-ust", "ctf")]:
        result = run("dump", source, program=program)
        assert result.returncode == 1 and f"-D{option}=enabled" in result.stderr

    tool("meson", "configure", "-Dconvert=disabled", tmp_path)
    tool("ninja", "-C", tmp_path, "traceferry")
    assert "-Dconvert=enabled" in run("report", packed, program=program).stderr
    trace = tmp_path / "trace"
    assert run("convert", packed, "-o", trace).returncode == 0
    assert run("explain", trace, "--thread", "rcu_preempt", program=program).returncode == 0

    tool("meson", "configure", "-Dinspect=disabled", "-Dstacks=disabled", tmp_path)
    tool("ninja", "-C", tmp_path, "traceferry")
    for command in ("convert", "dump", "report", "explain", "diff", "watch"):
        result = run(command, packed, program=program)
        assert result.returncode == 1 and f"{command} is not in this build" in result.stderr


@pytest.mark.long
@pytest.mark.parametrize("origin", ["clone", "tarball"])
def test_a_release_builds_installs_and_records(peers, kernel, tmp_path, origin):
    """Of what is committed."""
    source = tmp_path / "clone"
    tool("git", "clone", f"file://{ROOT}", source)
    if origin == "tarball":
        tool("meson", "setup", tmp_path / "dist", source)
        tool("meson", "dist", "-C", tmp_path / "dist", "--no-tests")
        tool("tar", "-C", tmp_path, "-xf", next(tmp_path.glob("dist/meson-dist/*.tar.xz")))
        source = next(tmp_path.glob("traceferry-*"))
    prefix = tmp_path / "prefix"
    tool("meson", "setup", "-Dperfetto_names=true", f"--prefix={prefix}", source / "build", source)
    tool("meson", "install", "-C", source / "build")
    tool("rm", "-r", source)

    peers.start_service(program=[prefix / "bin/traced"])
    peers.start_producer(prefix / "bin/traced_probes", "--tracefs", kernel.path)
    written = kernel.mark(100)
    arguments = ["record", "--system", "-e", "ftrace/print", "--tracefs", kernel.path, "-t1ms"]
    tool(prefix / "bin/traceferry", *arguments, "-o", tmp_path / "out", env=peers.env)
    assert Trace.read(tmp_path / "out").markers == written
