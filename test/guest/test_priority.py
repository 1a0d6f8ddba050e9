"""priority_boost, which needs a root that may raise its limits."""

import pytest

from support.peers import source


@pytest.mark.kernel("forky")
def test_the_highest_boost_holds_until_its_session_ends(alone):
    boost = "priority_boost {{ policy: POLICY_SCHED_{} priority: {} }}".format
    buffers = "buffers { size_kb: 64 } "
    alone.write(
        "/tmp/low", buffers + boost("OTHER", 7) + source("linux.system_info", boost("FIFO", 3))
    )
    alone.write("/tmp/high", buffers + boost("FIFO", 40))
    output = alone.run(
        """
        ln -sf $(which traceferry) /tmp/perfetto
        service=$(traceferry service --background); producer=$(traceferry producer --background)
        show() { cut -d' ' -f19,40,41 /proc/$service/stat /proc/$producer/stat | xargs; }
        has() { [ "$(show)" = "$1" ]; }
        low=$(/tmp/perfetto -D --txt -c /tmp/low -o /tmp/a); show
        high=$(/tmp/perfetto -D --txt -c /tmp/high -o /tmp/b); show
        kill $high; until_true has "-7 0 0 0 3 1"
        renice -n 4 -p $producer >/dev/null
        kill $low; until_true has "0 0 0 4 0 0"
        kill $producer $service; until_true [ ! -e /run/perfetto ]
        """
    )
    # For each process its nice value, its real-time priority and its policy.
    shown = [line for line in output.splitlines() if not line.startswith("traceferry:")]
    assert shown == ["-7 0 0 0 3 1", "0 40 1 0 3 1"]
