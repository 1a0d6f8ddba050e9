"""The guests are what the other tests take them for."""
import hashlib
import signal

import pytest

from support import encoders
from support.compiled import SOURCES, build
from support.guest_system import REPORTS
from support.marks import sanitized
from support.nested import run_pytest
from support.product import OPTIMISED, SANITIZED
from support.system import SERVICE_READY


@sanitized
def test_the_build_is_the_one_that_the_tests_name_says(alone, guest_kind):
    program = SANITIZED if guest_kind.is_sanitized else OPTIMISED
    digest = alone.run("md5sum $(which traceferry)").split()[0]
    assert digest == hashlib.md5(program.read_bytes()).hexdigest()


def test_each_encoder_has_a_kernel(alone, guest_kind):
    is_portable = encoders.has_only_portable(alone.run("cat /proc/cpuinfo"))
    assert is_portable == (guest_kind.kernel == "bookworm")


@sanitized
@pytest.mark.kernel("forky")
def test_the_sanitized_builds_findings_are_collected(alone, guest_kind):
    flags = ["-fsanitize=address,undefined"]
    build(alone.guest.share / "faulty", *flags, sources=[SOURCES / "faulty.c"])
    for fault in ("leak", "overflow", "undefined"):
        alone.execute("/share/faulty", fault)
        assert bool(alone.sanitizer_reports()) == guest_kind.is_sanitized, fault
        alone.run(f"rm -f {REPORTS}/*")


@pytest.mark.kernel("forky")
def test_the_host_and_a_guest_answer_alike(host, alone):
    for system in (host, alone):
        system.write(system.work / "file", "text")
        assert system.read(system.work / "file") == b"text"
        assert system.list(system.work, "f*") == [system.work / "file"]
        result = system.execute("sh", "-c", "echo out; echo err >&2; exit 3")
        assert (result.returncode, result.stdout, result.stderr) == (3, "out\n", "err\n")
        with pytest.raises(RuntimeError):
            system.run("false; true")
        for how, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)):
            service = system.spawn("service", "traceferry", "service", ready=SERVICE_READY)
            assert system.status()["sessions"] == []
            service.send_signal(how)
            assert service.wait() == status


def test_a_guest_is_replaced_after_a_failure_and_kept_after_a_pass(fetch, tmp_path):
    source = """
        pytestmark = pytest.mark.kernel("bookworm")
        boots = []

        def note_boot(alone):
            boots.append(alone.run("cat /proc/sys/kernel/random/boot_id"))

        def test_passes(alone):
            note_boot(alone)

        def test_fails(alone):
            note_boot(alone)
            alone.run("echo 1 >events/sched/enable; false")

        def test_leaves_tracefs_changed(alone):
            note_boot(alone)
            assert boots[0] == boots[1] != boots[2] and alone.run("cat set_event") == ""
            alone.run("mkdir instances/left")
    """
    outcome = run_pytest(tmp_path, source)
    passed = ["test_passes[bookworm]", "test_leaves_tracefs_changed[bookworm]"]
    assert outcome.tests("PASSED") == passed, outcome.output
    assert outcome.tests("FAILED") == ["test_fails[bookworm]"]
    assert outcome.tests("ERROR") == passed[1:]
