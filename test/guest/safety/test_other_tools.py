"""Events that another tool has left unread survive our recordings."""
import re

import pytest

from support.device import ALICE
from support.marks import sanitized
from support.peers import ftrace, with_buffer
from support.standing import DEFAULT_FOLDER

pytestmark = pytest.mark.usual_kernel("forky")


THEIRS = [f"theirs{i}" for i in range(500)]
RECORD = "traceferry record -e ftrace/print"
MARK = "sh -c 'echo ours >/sys/kernel/tracing/trace_marker'"

# From Linux 6.16, a recording of markers has no need of the top-level buffer.
bookworm = pytest.mark.kernel("bookworm")


def markers_in(device, path):
    return re.findall(r"tracing_mark_write: (.*)", device.run(f"cat {path}"))


def saved_path(log):
    (path,) = re.findall(r"saved in (\S+)", log)
    return path


@pytest.fixture(autouse=True)
def unread_markers(device):
    device.run("count 0 theirs 500")


@pytest.mark.kernel("forky")
def test_from_linux_6_16_a_recording_of_markers_leaves_them(device):
    device.run(f"{RECORD} -o /var/tmp/out -- {MARK}")
    assert markers_in(device, "trace")[:500] == THEIRS and device.run("ls /var/tmp") == "out"
    assert device.trace("/var/tmp/out").markers == ["ours"]


@sanitized
def test_a_recording_at_the_top_level_saves_them_beside_its_trace(device):
    device.write("/tmp/config", ftrace("ftrace/print", options="own_instance: false"))
    record = f"traceferry record -c /tmp/config -o /tmp/out -- {MARK}"
    path = saved_path(device.run(f"sudo {record}"))
    assert markers_in(device, path) == THEIRS and device.trace("/tmp/out").markers == ["ours"]
    assert path.startswith("/tmp/out") and device.access(path) == (0o600, ALICE, ALICE)

    again = saved_path(device.run(f"mark more; {record}"))
    assert (markers_in(device, path), markers_in(device, again)) == (THEIRS, ["more"])


@bookworm
@pytest.mark.parametrize("output", ["- >/tmp/out", "/dev/null"])
def test_without_a_file_they_go_among_the_temporary_ones(device, output):
    path = saved_path(device.run(f"{RECORD} -t 100ms -o {output}"))
    assert path.startswith("/var/tmp/") and markers_in(device, path) == THEIRS


@bookworm
def test_if_they_cannot_be_saved_they_are_left(device):
    output = device.run(f"TMPDIR=/nowhere fails {RECORD} -t 100ms -o /dev/null")
    assert output.endswith("status 1") and markers_in(device, "trace") == THEIRS


@pytest.mark.parametrize("options", ["", "--libraries", "-p 'vfs_read%return'"])
def test_other_recordings_leave_them_where_they_are(device, options):
    device.run(f"traceferry record {options} -o /var/tmp/out -- cat /proc/version")
    assert markers_in(device, "trace") == THEIRS and device.run("ls /var/tmp") == "out"


@bookworm
def test_the_kernels_snapshot_buffer_is_saved_too(device):
    output = device.run(f"echo 1 >snapshot; {RECORD} -t 100ms -o /tmp/out; echo 0 >snapshot")
    assert markers_in(device, saved_path(output)) == THEIRS


@bookworm
def test_a_standing_session_saves_them_once_and_a_second_reader_needs_no_copy(device, daemon):
    session = 'session { name: "%s" event: "ftrace/print" continuous { } }'
    daemon.start(session % "a")
    writer = device.run("while [ ! -f /tmp/enough ]; do mark busy; done >/dev/null 2>&1 & echo $!")
    daemon.reload(session % "a" + session % "b")
    output = device.run(
        f"""traceferry record --system -e ftrace/print -t 100ms -o /tmp/out
        touch /tmp/enough; gone {writer}"""
    )
    path = saved_path(f"{daemon.log}\n{output}")
    assert path.startswith(f"{DEFAULT_FOLDER}/") and markers_in(device, path) == THEIRS


def test_a_perfetto_config_gets_a_cleared_buffer_and_the_count_is_logged(device):
    device.write("/tmp/config", with_buffer(ftrace("ftrace/print") + "duration_ms: 100", 1024))
    device.run(
        """traceferry service --background; traceferry producer --background
        perfetto --txt -c /tmp/config -o /tmp/out"""
    )
    assert device.trace("/tmp/out").markers == []
    assert re.findall(r"(\d+) unread events", device.run("cat /var/syslog")) == ["500"]
