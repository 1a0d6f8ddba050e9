"""What the marks, the options and the host's fixtures do to a test."""
import json
import re

import pytest

from support import sanitizers
from support.compiled import SOURCES, build
from support.marks import slow
from support.nested import run_pytest
from support.product import run


@slow
@pytest.mark.parametrize(
    "mark, fixtures",
    [
        ('kernel("bookwrom")', "alone"),
        ("kernel()", "alone"),
        ('kernle("forky")', "alone"),
        ('kernel("forky")', ""),
        ("sanitized", ""),
        ('parametrize("n", [])', "n"),
    ],
)
def test_a_mark_that_would_hide_its_test_stops_the_run(tmp_path, mark, fixtures):
    source = f"@pytest.mark.{mark}\ndef test_it({fixtures}): pass"
    status = run_pytest(tmp_path, source, "--collect-only").status
    assert status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERRUPTED)


@slow
def test_the_marks_choose_a_tests_guests(tmp_path):
    source = """
        def test_plain(alone): pass
        @pytest.mark.kernel("bookworm")
        def test_one(alone): pass
        @pytest.mark.sanitized
        def test_more(device): pass
    """
    output = run_pytest(tmp_path, source, "--collect-only", "-q").output
    assert sorted(re.findall(r"::test_(\S+)", output)) == [
        *["more[bookworm]", "more[forky-sanitized]", "more[forky]"],
        *["one[bookworm]", "plain[bookworm]", "plain[forky]"],
    ]


@slow
def test_a_quick_run_fails_a_test_that_lacks_its_mark(tmp_path):
    source = """
        from support.product import OPTIMISED, run
        def test_quick(): run("--version")
        def test_stale_build(): run("--version", program=OPTIMISED)
        def test_download(peers): peers.bin
        @pytest.mark.optimised
        def test_marked(): assert False
        def test_guest(alone): assert False
    """
    outcome = run_pytest(tmp_path, source, "--quick")
    assert outcome.tests("PASSED") == ["test_quick"] and outcome.tests("ERROR") == []
    assert outcome.tests("FAILED") == ["test_stale_build", "test_download"]


@slow
def test_a_failure_names_a_changed_version_and_only_a_pass_records_it(tmp_path):
    file = tmp_path / "versions.json"
    file.write_text('{"peer": "1.0"}')
    source = """
        from support import versions
        def test_it():
            versions.note("peer", "2.0")
            assert %s
    """
    options = [f"--versions-file={file}", "--update-versions"]
    output = run_pytest(tmp_path, source % False, *options).output
    assert re.search(r"Changed versions.*\npeer is 2\.0; .* 1\.0", output)
    assert json.loads(file.read_text()) == {"peer": "1.0"}
    assert "peer: 2.0" in run_pytest(tmp_path, source % True, *options).output
    assert json.loads(file.read_text()) == {"peer": "2.0"}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    path = tmp_path_factory.mktemp("faulty") / "faulty"
    return build(path, "-fsanitize=address,undefined", sources=[SOURCES / "faulty.c"])


@slow
@pytest.mark.parametrize("fault", ["leak", "overflow", "undefined", "none"])
def test_a_finding_fails_a_test_that_ignores_the_exit_status(tmp_path, faulty, fault):
    outcome = run_pytest(tmp_path, f"def test_it(host): host.run('{faulty} {fault} || true')")
    assert outcome.tests("ERROR") == ([] if fault == "none" else ["test_it"]), outcome.output
    assert outcome.tests("PASSED") == ["test_it"]  # the fixture fails after the test itself


@pytest.mark.parametrize("fault", ["leak", "overflow", "undefined"])
def test_a_finding_has_a_status_of_its_own(faulty, fault):
    assert run(fault, program=faulty).returncode == sanitizers.STATUS
