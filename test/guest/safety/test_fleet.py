"""A device of a fleet, with the running kernel and several users."""
import hmac
import json
import re
import shutil

import pytest

from support import ROOT
from support.device import ALICE, MALLORY, SHIPPED, oom_kill, victims
from support.manual import block
from support.product import run
from support.standing import DEFAULT_FOLDER, Daemon, flight, session

pytestmark = pytest.mark.kernel("forky")
MACHINE_ID = "0123456789abcdef0123456789abcdef"


@pytest.fixture
def daemon(device):
    return Daemon(device, directory=None, name="crash")


def test_a_crash_after_a_flood_is_saved_within_the_budget(device, daemon):
    flood = session("flood", rest='event: "syscalls/sys_enter_getpgid"')
    daemon.start(SHIPPED.replace("write_kb_per_day: 524288", "write_kb_per_day: 1024") + flood)
    device.run("until traceferry status --check | grep -q budget; do load call 30000; done")
    pid = oom_kill(device)
    daemon.wait_for_files(1)
    daemon.stop()
    assert victims(daemon.traces()[0]) == [pid]
    assert 700 << 10 < int(device.run(f"cat {DEFAULT_FOLDER}/*.pftrace | wc -c")) <= 1024 << 10


def test_one_limit_counts_what_the_kernel_has_allocated(device, daemon):
    rest = 'event: "sched/sched_process_exec" buffer_kb: 256'
    daemon.start("".join(session(f"s{n}", rest=rest) for n in range(5)), "--max-buffer-kb", "16384")
    sizes = device.run("cat instances/*/buffer_total_size_kb").split()
    assert len(sizes) == 5 and sum(map(int, sizes)) + 5 * 256 <= 16384


def test_the_identity_has_the_systems_facts_and_not_its_machine_id(device, daemon):
    device.write(
        "/etc/os-release", 'NAME=x\r\nPRETTY_NAME="A \\"B\\" 1"\nVERSION_ID=1\nBUILD_ID=\'b 7\'\n'
    )
    device.write("/etc/machine-id", MACHINE_ID + "\n")
    daemon.start(flight(name="crash"))
    try:
        device.run("hostname renamed")
        path = daemon.snapshot()
    finally:
        device.run("hostname '(none)'; rm /etc/os-release /etc/machine-id")
    info = json.loads(device.run(f"traceferry info --json {path}"))
    assert (info["host_name"], info["os_name"], info["os_build"]) == ("renamed", 'A "B" 1', "b 7")
    application = re.search(r"--app-specific=(\w+)", (ROOT / "docs/consuming.md").read_text())[1]
    digest = bytearray(
        hmac.digest(bytes.fromhex(MACHINE_ID), bytes.fromhex(application), "sha256")[:16]
    )
    digest[6], digest[8] = digest[6] & 0x0F | 0x40, digest[8] & 0x3F | 0x80
    assert info["device_id"] == digest.hex() and MACHINE_ID.encode() not in device.read(path)


def test_the_status_group_may_read_and_do_nothing_else(device, daemon):
    daemon.start(f"status_group: '{ALICE}'" + flight(name="crash"))
    assert (
        json.loads(device.run("alice traceferry status --check --json"))["sessions"][0]["state"]
        == "started"
    )
    for command in ("snapshot", "reload", "stop crash", "record --system -t 1ms -o /tmp/out"):
        assert "no permission" in device.run(f"fails alice traceferry {command}")
    device.run(
        """ln -s /run/perfetto/*-status /tmp/other-recorder
        fails alice env PERFETTO_CONSUMER_SOCK_NAME=/tmp/other traceferry stop crash"""
    )
    assert daemon.session()["state"] == "started"
    assert "status_group" in device.run("fails mallory traceferry status")
    daemon.reload(f"status_group: '{MALLORY}'" + flight(name="crash"))
    device.run("mallory traceferry status; fails alice traceferry status")


def test_the_file_group_takes_old_and_new_files_and_cannot_misuse_the_folder(device, daemon):
    daemon.start(flight(name="crash"))
    old = daemon.snapshot()
    daemon.reload(f"file_group: '{ALICE}'" + flight(name="crash"))
    device.run(f"echo kept >/tmp/target; alice ln -sf /tmp/target {DEFAULT_FOLDER}/.crash.state")
    new = daemon.snapshot()
    device.run(
        f"fails mallory cat {new}; alice cat {old} {new} >/dev/null; alice rm -f {old} {new}"
    )
    assert device.run("cat /tmp/target") == "kept" and daemon.files() == []


def test_a_folder_with_other_files_is_not_handed_over(device, daemon):
    device.run(f"mkdir {DEFAULT_FOLDER}; touch {DEFAULT_FOLDER}/.profile")
    daemon.start(f"file_group: '{ALICE}'" + flight(name="crash"))
    assert "is not given to file_group" in daemon.log
    device.run(f"fails alice rm -f {DEFAULT_FOLDER}/.profile")


def test_a_flight_recorder_that_could_not_write_is_known_beforehand(device, daemon):
    device.run(f"mkdir {DEFAULT_FOLDER}; mount -t tmpfs none {DEFAULT_FOLDER}")
    daemon.start(flight(name="crash"))
    device.run(
        f"""mount --bind -o ro {DEFAULT_FOLDER} {DEFAULT_FOLDER}
        mount -o remount,bind,ro {DEFAULT_FOLDER}"""
    )
    try:
        assert "cannot write in" in device.run("fails traceferry status --check")
    finally:
        device.run(f"umount {DEFAULT_FOLDER}")
    assert device.run("traceferry status --check") == "healthy"


def test_the_manuals_configs_under_the_init_script_and_its_saved_formats(device, tmp_path):
    page = "docs/fleet.md"
    configs = {
        "traceferry.cfg": SHIPPED,
        "conf.d/50.cfg": block(page, "50-power.cfg"),
        "conf.d/90.cfg": block(page, "90-device.cfg"),
        "conf.d/counters.cfg": (ROOT / "packaging/configs/counters.cfg").read_text(),
    }
    (tmp_path / "conf.d").mkdir()
    device.run(
        """mkdir -p /etc/traceferry/conf.d /usr/bin; ln -sf /bin/traceferry /usr/bin
        printf 'upload:x:5:\\nmonitor:x:6:\\n' >/etc/group"""
    )
    for name, text in configs.items():
        device.write(f"/etc/traceferry/{name}", text)
        (tmp_path / name).write_text(text)
    shutil.copy(ROOT / "packaging/busybox/S60traceferry", device.guest.share)
    try:
        output = device.run(
            """init() { sh /share/S60traceferry $1; }
            init start; init start; init status; traceferry start deep-dive; init reload
            traceferry info $(traceferry rotate power)
            init stop; fails init status; ls instances"""
        )
    finally:
        device.run("rm -r /etc/traceferry /etc/group")
    assert "healthy\ncrash: kept\n" in output and "team=power" in output and "fleet=beta" in output

    device.run(
        block(page, "/tmp/formats")
        + "tar -C /tmp -cf /share/formats.tar formats; rm -r /tmp/formats"
    )
    shutil.unpack_archive(device.guest.share / "formats.tar", tmp_path)
    result = run(
        "check", "--tracefs", "formats", "-c", "traceferry.cfg", "-c", "conf.d/", cwd=tmp_path
    )
    assert result.returncode == 0, result
