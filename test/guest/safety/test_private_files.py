"""Only its owner can read a file or folder that holds recorded data."""
import pytest

from support.device import ALICE, MALLORY, SHIPPED
from support.standing import DEFAULT_FOLDER


pytestmark = pytest.mark.kernel("forky")
RECORD = "traceferry record -t 100ms"
OWNERS = pytest.mark.parametrize("sudo, owner", [("", 0), ("sudo", ALICE)])


@OWNERS
def test_a_recording_and_its_partial_file(device, sudo, owner):
    partial = device.run(
        f"{sudo} traceferry record -o /tmp/out -- sh -c 'stat -c %a:%u /tmp/out.partial-*' 2>&-"
    )
    assert partial == f"600:{owner}" and device.access("/tmp/out") == (0o600, owner, owner)
    assert device.run("fails mallory traceferry report /tmp/out").endswith("status 1")
    if sudo:
        device.run("alice traceferry report /tmp/out")


@OWNERS
def test_a_copy_of_a_flight_recorder_and_the_sessions_own_files(device, daemon, sudo, owner):
    daemon.start(SHIPPED)
    path = device.run(f"{sudo} traceferry snapshot -o /tmp/out 2>&-; traceferry snapshot 2>&-")
    assert device.access("/tmp/out") == (0o600, owner, owner)
    assert (device.access(path), device.access(DEFAULT_FOLDER)) == ((0o640, 0, 0), (0o750, 0, 0))


@OWNERS
def test_a_file_that_the_service_writes(device, sudo, owner):
    device.write(
        "/tmp/config",
        'buffers { size_kb: 64 } duration_ms: 100 write_into_file: true output_path: "/tmp/out"',
    )
    device.run(
        f"""{sudo} traceferry service --background; until_true traceferry status
        perfetto --txt -c /tmp/config"""
    )
    assert device.access("/tmp/out") == (0o600, owner, owner)


@pytest.mark.parametrize("output", ["-", "/dev/stdout"])
def test_standard_output_that_a_shell_has_sent_to_a_file(device, output):
    device.run(f"ln -sfn /proc/self/fd/1 /dev/stdout; {RECORD} -o {output} >/tmp/out")
    assert device.access("/tmp/out")[0] == 0o600 and device.trace("/tmp/out").events
    assert device.run("readlink /dev/stdout") == "/proc/self/fd/1"


@pytest.mark.parametrize("owner", [0, MALLORY])
def test_a_file_that_is_replaced_passes_on_no_mode(device, owner):
    device.run(f": >/tmp/out; chown {owner} /tmp/out; chmod 666 /tmp/out; {RECORD} -o /tmp/out")
    assert device.access("/tmp/out") == (0o600, 0, 0)


@OWNERS
def test_a_conversion(device, sudo, owner):
    device.run(
        f"""cd /tmp; {RECORD} -o in; {sudo} traceferry convert in -o out
        {sudo} traceferry convert in --to ctf -o ctf"""
    )
    assert device.access("/tmp/ctf") == (0o700, owner, owner)
    for path in ["/tmp/out", *device.run("ls /tmp/ctf/*").split()]:
        assert device.access(path) == (0o600, owner, owner)


@pytest.mark.parametrize(
    "owner, mode, after", [(0, 0o700, 0o700), (0, 0o750, 0o750), (MALLORY, 0o777, 0o700)]
)
def test_a_ctf_folder_keeps_its_mode_unless_another_user_chose_it(device, owner, mode, after):
    device.run(
        f"""cd /tmp; {RECORD} -o in; mkdir -m {mode:o} ctf; chown {owner} ctf
        traceferry convert in --to ctf -o ctf"""
    )
    assert device.access("/tmp/ctf") == (after, 0, 0)


@pytest.mark.parametrize("directory", ["/tmp/planted", "/tmp/planted/below"])
def test_a_session_refuses_a_folder_that_another_user_made_in_tmp(device, directory):
    """With the set-group-ID bit, its files would belong to that user's group."""
    device.write("/tmp/config", f'directory: "{directory}" session {{ name: "s" continuous {{}} }}')
    output = device.run(
        """mallory mkdir -m 2777 /tmp/planted
        fails timeout 20 traceferry service -c /tmp/config; find /tmp/planted -type f"""
    )
    assert f"mallory ({MALLORY})" in output and output.endswith("status 1")


def test_a_trace_that_cannot_be_renamed_is_kept(device):
    output = device.run("fails traceferry record -o /tmp/out -- mkdir /tmp/out")
    (kept,) = device.run("ls /tmp/out.partial-*").split()
    assert kept.removeprefix("/tmp/") in output and output.endswith("status 1")
    assert device.trace(kept).events
