"""Usage, exit statuses, and what a failed run leaves behind."""
import os
import resource
import subprocess

import pytest

from support.product import SANITIZED, run
from support.trace import Trace


@pytest.mark.parametrize(
    "command",
    "record service snapshot trigger status check list probe producer convert dump report".split()
    + ["explain", "diff", "watch", "info"],
)
def test_each_command_is_listed_and_has_help_with_examples(command):
    assert command in run("--help").stdout
    result = run(command, "--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert "Example" in result.stdout


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((), "Usage:"),
        (("covert",), 'the nearest is "convert"'),
        (("convert",), "name an input"),
        (("convert", "x"), "-o FILE"),
        (("convert", "x", "-o"), "-o needs a value"),
        (("convert", "-z"), "unknown option -z"),
        (("convert", "x", "-o", "y", "--to", "json"), 'perfetto, ctf or csv, not "json"'),
        (("convert", "x", "-o", "-", "--to", "ctf"), "is a folder"),
        (("convert", "x", "-o", "y", "--to", "ctf", "--old-generic"), "keeps every field"),
        (("dump",), "name an input"),
        (("dump", "--json", "-cpu", "0"), "unknown option -c;"),
        (("dump", "--json=1"), "unknown option --json=1"),
        (("dump", "--help=1"), "unknown option --help=1"),
        (("dump", "x", "--pid", "3-1"), "--pid takes"),
        (("dump", "x", "--cpu", "0-99999"), "--cpu takes up to 4096"),
        (("dump", "x", "--from", "1ms"), "--from takes seconds"),
        (("report",), "name an input"),
        (("report", "x", "--top", "many"), "--top"),
        (("producer", "--nope"), "unknown option --nope"),
        (("producer", "x"), 'unexpected "x"'),
    ],
)
def test_wrong_usage_is_status_2(arguments, message):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_under_upstreams_name_it_is_the_producer(tmp_path):
    (tmp_path / "traced_probes").symlink_to(SANITIZED)
    assert "--reset-ftrace" in run("--help", program=tmp_path / "traced_probes").stdout
    assert run("--version", program=tmp_path / "traced_probes").stdout.startswith("traceferry 0.")


@pytest.mark.parametrize(
    "case, message",
    [
        ("absent", "No such file"),
        ("other folder", "is not a capture"),
        ("empty", "holds no events"),
        ("live", "is a live tracefs"),
        ("pattern", 'matches "nope/*"'),
        ("header", "not 4 or 8"),
        ("disk full", "File too large"),
    ],
)
def test_a_failed_conversion_says_why_and_keeps_the_old_output(capture, tmp_path, case, message):
    if case != "empty":
        capture.add(*map(capture.mark, range(500)))
    if case == "live":
        capture.write("tracing_on", "1")
        capture.write("trace_pipe", "")
    if case == "header":
        capture.write("events/header_page", "x commit; size:3;\nx data; offset:11; size:4085;")
    folder = {"absent": tmp_path / "absent", "other folder": tmp_path}.get(case, capture.folder)
    limit = 1000 if case == "disk full" else resource.RLIM_INFINITY
    (tmp_path / "out").write_text("old")
    result = run(
        "convert",
        folder,
        "-o",
        tmp_path / "out",
        *(["--self-describe", "nope/*"] if case == "pattern" else []),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert result.returncode == 1 and message in result.stderr
    assert (tmp_path / "out").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["capture", "out"]


@pytest.mark.parametrize("option", ["--help", "--version", "record --help"])
def test_help_that_cannot_be_written_is_a_failure(option):
    with open("/dev/full", "w") as full:
        result = subprocess.run([SANITIZED, *option.split()], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1 and b"No space left" in result.stderr


def test_a_trace_can_go_to_a_pipe_but_not_to_a_terminal(capture):
    capture.add(capture.mark("piped"))
    argv = [SANITIZED, "convert", capture.folder, "-o", "-"]
    assert Trace(subprocess.check_output(argv)).markers == ["piped"]
    ours, theirs = os.openpty()
    result = subprocess.run(argv, stdout=theirs, stderr=subprocess.PIPE, text=True)
    os.close(ours)
    os.close(theirs)
    assert result.returncode == 1 and "redirect standard output" in result.stderr


def test_text_from_the_input_cannot_drive_the_terminal(tmp_path):
    result = run("convert", "\x1b[2J\nforged", "-o", tmp_path / "out")
    assert "\\x1b[2J\\x0aforged" in result.stderr and result.stderr.count("\n") == 1


def test_saved_tgids_group_threads_into_processes(capture):
    capture.add(capture.mark("x"))
    capture.write("saved_tgids", "42 40\n")
    assert capture.convert().trace.all("process_tree") == [{"threads": [{"tid": 42, "tgid": 40}]}]


def test_files_that_never_end_do_not_hang_a_conversion(capture):
    capture.add(capture.mark("x"))
    (capture.folder / "per_cpu/cpu1").mkdir()
    for name in ("per_cpu/cpu1/trace_pipe_raw", "kallsyms", "saved_cmdlines"):
        (capture.folder / name).symlink_to("/dev/zero")
    os.mkfifo(capture.folder / "uname")
    result = capture.convert(status=1)
    assert result.trace.markers == ["x"]
    assert "not a plain file" in result.log and "kallsyms: File too large" in result.log
