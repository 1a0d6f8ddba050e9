"""--background: when it returns, with what status, and where the log goes."""
import pytest

from support.device import shipped_with
from support.standing import cause


pytestmark = pytest.mark.kernel("forky")
START = "traceferry service -c /tmp/config --background"


def test_a_trigger_right_after_the_start_is_saved(device, daemon):
    device.write("/tmp/config", shipped_with('trigger: "app"'))
    # The session's ftrace instance is looked for first, since the shell needs no time for that.
    device.run(f"{START}; set -- instances/*; [ -d $1 ]; traceferry trigger app")
    daemon.wait_for_files(1)
    assert [cause(trace) for trace in daemon.all_traces()] == ["app"]


def test_a_recording_right_after_the_producers_start_has_events(device):
    device.run(
        """traceferry service --background && traceferry producer --background
        traceferry record --system -t 100ms -o /tmp/out"""
    )
    assert device.trace("/tmp/out").named("sched_switch")


def test_a_refused_reload_and_the_producers_death_reach_syslog(device):
    device.write("/tmp/config", shipped_with())
    pid = device.run(f"{START} 2>&-")
    device.run(
        f"""echo 'sesion {{}}' >/tmp/config; kill -HUP {pid}; until_true grep -q sesion /var/syslog
        kill -9 $(pidof tf-producer); gone {pid}; until_true grep -q 'signal 9' /var/syslog"""
    )
    errors = device.run(f"grep -F 'daemon.err traceferry[{pid}]' /var/syslog").splitlines()
    assert len(errors) == 2


def test_a_failure_after_the_fork_gives_its_message_and_status_and_no_pid(device):
    """The limit lets the daemon detach, but not start its helpers."""
    device.write(
        "/tmp/config",
        """directory: "/tmp/own" session { name: "s" continuous {}
        trace_config { data_sources { config { name: "linux.system_info" } } } }""",
    )
    output = device.run(f"fails alice sh -c 'ulimit -u 2; exec {START} >/tmp/pid'; cat /tmp/pid")
    assert "cannot start tf-producer" in output and output.endswith("status 1")


def test_a_producer_without_a_service_is_ready_and_connects_later(device):
    device.run(
        """timeout 30 traceferry producer --background; traceferry service --background
        until_true grep -q 'connected to /run/perfetto' /var/syslog"""
    )
    assert len(device.status()["producers"]) == 1
