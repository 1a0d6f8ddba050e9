"""Stacks of real programs, beside perf's and beside what the programs' sources say."""
import collections
import json
import os
import re
import shutil

import pytest

from support import matrix
from support.compiled import build, tool
from support.marks import long, slow
from support.other_tracers import succeed
from support.product import run
from support.stacks import (
    NO_FRAME_POINTERS,
    PROGRAMS,
    all_have,
    build_cases,
    build_slow_library,
    running_in,
)

STARTS = {"main", "start_thread", "clone", "clone3", "__clone", "__clone3", "runtime.goexit"}
# What each program's two hottest functions are called, and which function calls the first.
NAMES = {
    "c": ("heavy", "light", "main"),
    "cc": ("work::Mill::heavy", "work::light", "work::repeat"),
    "rs": ("burn::Mill::heavy", "burn::light", "burn::main"),
    "go": ("main.heavy", "main.light", "main.repeat"),
}


def build_burner(folder, language):
    source, path = PROGRAMS / f"burn.{language}", folder / "burn"
    if language == "go":
        matrix.go(folder, "build", "-o", path, source)
    elif language == "rs":
        tool(matrix.compiler_path("rustc"), "-O", "--edition=2021", "-o", path, source)
    else:
        compiler = "g++" if language == "cc" else "gcc"
        build(path, *NO_FRAME_POINTERS, "-fno-inline", sources=[source], compiler=compiler)
    return path


def stacks_of_perf(program, folder):
    """The outermost function first."""
    data = folder / "perf.data"
    tool(
        "perf",
        "record",
        "-N",
        "-e",
        "cpu-clock:u",
        "-F1000",
        "--call-graph=dwarf",
        "-o",
        data,
        program,
    )
    text = tool("perf", "script", "-i", data, "-F", "ip,sym", "--no-inline")
    return [
        re.findall(r"^\s*\w+ (.*)", block, re.M)[::-1]
        for block in text.split("\n\n")
        if block.strip()
    ]


def share(stacks, condition):
    return sum(map(condition, stacks)) / len(stacks)


@slow
@pytest.mark.parametrize("language", NAMES)
def test_stacks_reach_the_start_and_the_hottest_functions_are_perfs(profile, tmp_path, language):
    program = build_burner(tmp_path, language)
    theirs = stacks_of_perf(program, tmp_path)
    found = [sample for sample in profile(program) if sample.user_names]
    ours = [sample.user_names for sample in found]

    def reaches_start(names):
        return any(name.removesuffix(".abi0") in STARTS for name in names)

    # A few samples are of the dynamic linker, before there is a main.
    assert share(ours, reaches_start) >= 0.98 * share(theirs, reaches_start)
    assert share(found, lambda sample: not sample.is_cut) >= 0.99
    heavy, light, caller = NAMES[language]
    hottest = [
        [name for name, _ in collections.Counter(s[-1] for s in stacks).most_common(2)]
        for stacks in (ours, theirs)
    ]
    assert hottest[0] == [heavy, light]
    assert [re.sub(r"<.*>", "", name) for name in hottest[1]] == [heavy, light]
    all_have(running_in(found, heavy), caller, heavy)


@pytest.mark.parametrize("flags", ["", "-static", "-no-pie -fuse-ld=lld -Wl,-z,now"])
def test_through_a_signals_handler(profile, tmp_path, flags):
    found = profile(f"{build_cases(tmp_path, '-w', *flags.split())} signal")
    all_have(running_in(found, "spin"), "_start", "main", "interrupted", "handler", "spin")


def test_through_the_vdso(profile, cases):
    found = [s for s in profile(f"{cases} vdso") if s.frames and s.frames[-1].file == "/[vdso]"]
    all_have(found, "main", "ask_the_time", "clock_gettime")


def test_a_library_that_is_loaded_after_an_exec(profile, cases, tmp_path):
    library = build_slow_library(tmp_path)
    found = running_in(profile(f"env {cases} dlopen {library}"), "spin")
    all_have(found, "main", "dlopen", "slow_constructor", "spin")
    (build_id,) = re.findall(r"Build ID: (\w+)", tool("readelf", "-n", library))
    frames = [frame for sample in found for frame in sample.frames if frame.name == "spin"]
    assert {(frame.file, frame.build_id) for frame in frames} == {(str(library), build_id)}
    start, size = re.search(r"(\w+) (\w+) t spin$", tool("nm", "-S", library), re.M).groups()
    assert all(0 <= frame.address - int(start, 16) < int(size, 16) for frame in frames)


def test_processes_that_exit_at_once(profile, cases):
    found = running_in(profile(f"sh -c 'for i in $(seq 60); do {cases} spin 3; done'"), "spin")
    all_have(found, "_start", "main", "spin")
    assert len({sample.fields["pid"] for sample in found}) > 40


def test_a_deep_stack_says_that_it_is_cut_and_none_of_it_is_in_the_trace(profile, cases):
    found = profile(f"{cases} deep 40")
    assert all(sample.is_cut and not sample.has("main") for sample in running_in(found, "spin"))
    assert b"hunter" not in profile.path.read_bytes()
    cut = sum(sample.is_cut for sample in found)
    assert f"lost the outer frames of {cut} stacks" in profile.output
    report = json.loads(succeed("report", "--json", profile.path).stdout)
    assert report["loss"]["causes"]["cut_stack"]["uncounted_gaps"] == cut
    assert (report["loss"]["verdict"], report["profiles"][0]["cut"]) == ("lost", cut)

    found = running_in(profile(f"{cases} deep 40", "--profile --stack-kb 60"), "spin")
    all_have(found, "main", *["descend"] * 41, "spin")


GENERATED = "JS:*hot a;b\033[2J"


def in_generated_code(profile, command):
    """The samples in the code that `cases jit` makes. Removes the maps that it leaves."""
    found = profile(command)
    for path in re.findall(r"^/tmp/perf-\d+\.map$", profile.output, re.M):
        os.unlink(path)
    return [sample for sample in found if sample.frames and sample.frames[-1].file == "/[anon]"]


def test_generated_code_has_the_names_of_its_map_which_stay_text(profile, cases):
    all_have(in_generated_code(profile, f"{cases} jit plain"), "main", "run_generated", GENERATED)
    folded = succeed("report", "--folded", profile.path).stdout
    assert re.search(r"^cases;_start;.*;run_generated;JS:\*hot a:b\\x1b\[2J \d+$", folded, re.M)
    for command in (["report"], ["dump"], ["dump", "--json"], ["report", "--json"]):
        text = succeed(*command, profile.path).stdout
        assert "JS:*hot" in text and "\033" not in text


@pytest.mark.parametrize("script", ["exec {}", "for i in $(seq 10); do {}; done; sleep 0.3"])
def test_generated_code_is_named_after_its_process_has_exited(profile, cases, script):
    command = script.format(f"{cases} jit brief")
    all_have(in_generated_code(profile, f"sh -c '{command}'"), "run_generated", GENERATED)


def test_a_map_that_is_a_link_is_not_read(profile, cases):
    found = in_generated_code(profile, f"{cases} jit link")
    assert len(found) > 100 and {sample.names[-1] for sample in found} == {""}


def test_a_program_that_is_replaced_keeps_its_own_names_or_none(profile, cases, tmp_path):
    program = shutil.copy(cases, tmp_path / "program")
    other = build_cases(tmp_path, "-Dspin=other", "-O0", name="other")
    shutil.copy(other, tmp_path / "renamed")
    found = profile(f"{program} replace {tmp_path}/renamed")
    assert not any(sample.has("other") for sample in found)
    if json.loads(run("check", "--json").stdout)["system"]["Samples"] == "yes":
        all_have(running_in(found, "spin"), "main", "spin")

    # Written over in place, just after each run.
    script = (
        f"for i in $(seq 20); do cp {cases} {program}; {program} spin 5; cp {other} {program}; done"
    )
    assert not any(sample.has("other") for sample in profile(f"sh -c '{script}'"))


def test_damaged_rules_cost_only_the_frames_from_there_on(profile, cases, tmp_path):
    library = build_slow_library(tmp_path)
    offset, size = re.search(
        r"\.eh_frame +\w+ +\w+ (\w+) (\w+)", tool("readelf", "-SW", library)
    ).groups()
    with open(library, "r+b") as file:
        file.seek(int(offset, 16) + 12)
        file.write(bytes(range(251, 0, -1))[: int(size, 16) - 12])
    found = profile(f"sh -c '{cases} dlopen {library}; {cases} signal'")
    all_have([sample for sample in found if sample.has("handler")], "main", "interrupted")
    damaged = [s for s in running_in(found, "spin") if s.frames[-1].file == str(library)]
    assert damaged and all(sample.is_cut for sample in damaged)


def build_endless_library(tmp_path):
    """Each part of this C++ name stands for two of the one before."""
    parts = [f"S{number}_" for number in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    name = "_Z1f1AIiiE" + "".join(f"S_I{part}{part}E" for part in parts)
    return build_slow_library(tmp_path, f"-Dspin={name}")


@long
def test_a_kill_from_outside_is_not_blamed_on_the_file_that_was_being_read(
    profile, cases, tmp_path
):
    """So the next sampler reads the file again, and ends too."""
    library = build_endless_library(tmp_path)
    (tmp_path / "script").write_text(
        f"""{cases} dlopen {library}; sleep 3
        children() {{ cat /proc/$1/task/*/children; }}
        for helper in $(children $PPID); do for child in $(children $helper); do
            [ "$(cat /proc/$child/comm 2>&-)" != tf-sampler ] || kill -9 $child
        done; done
        {cases} dlopen {library}; {cases} spin 13000"""
    )
    profile(f"sh {tmp_path}/script", "--profile=20")
    assert "2 gaps" in profile.output


@slow
def test_a_file_that_ends_the_sampler_is_not_read_again(profile, cases, tmp_path):
    library = build_endless_library(tmp_path)
    found = profile(f"sh -c '{cases} dlopen {library}; {cases} spin 13000'", "--profile=20")
    all_have(running_in(found, "spin"), "main", "spin")
    assert not any(frame.name for s in found for frame in s.frames if frame.file == str(library))
    assert sum(sample.is_cut for sample in found) > 1
    assert "the sampler was not running" in profile.output


def test_stacks_at_page_faults_are_one_for_each(profile, cases):
    found = profile(f"{cases} touch 100", "--stacks page-faults")
    all_have(touches := running_in(found, "touch"), "main", "touch")
    assert len(touches) == 100
