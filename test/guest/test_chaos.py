"""Seeded rounds of a counted load, with mixed faults. The judge is what `load` has made."""
import collections
import json
import random

import pytest

from support.loss import gap_causes
from support.machine import Background
from support.marks import long
from support.messages import NOTHING_LOST, says
from support.standing import Daemon, session

EVENT = "syscalls/sys_enter_getpgid"
FOLDER = "/mnt/traces"
STEP = 1500  # events before, during and after each fault
LOAD = f"load call {STEP} 2000"
BURST = 40000
FUNCTIONS = """
named() { grep -lx $1 /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3; }
inside() { (cd instances/traceferry* && eval "$1") 2>/dev/null || true; }
"""
# Each script makes STEP events, or BURST more, while its fault lasts. A fault with `gaps` leaves
# a gap of unknown size, of those causes. All others must be counted exactly. The kernel pauses a
# buffer while it clears or resizes it.
Fault = collections.namedtuple("Fault", "script gaps extra", defaults=["", 0])
FAULTS = {
    "overload": Fault(f"load call {BURST} 0; {LOAD}", extra=BURST),
    "second recorder": Fault(f"traceferry record -e {EVENT} -o /tmp/second -- {LOAD} 2>/tmp/said"),
    "other reader": Fault(f"inside 'exec timeout 1 cat trace_pipe' >/dev/null & {LOAD}; wait"),
    "pause": Fault(f"inside 'echo 0 >tracing_on'; {LOAD}", "pause"),
    "clear": Fault(f"{LOAD}; inside ': >trace'", "clear pause"),
    "resize": Fault(f"{LOAD}; inside 'echo 8 >buffer_size_kb'", "resize pause"),
    "disable": Fault(f"inside 'echo 0 >events/enable'; {LOAD}", "setting"),
    "frozen disk": Fault(f"fsfreeze --freeze /mnt; {LOAD}; sleep 1; fsfreeze --unfreeze /mnt"),
    **{
        f"stopped {name}": Fault(
            f"pid=$(named {name}); kill -STOP $pid; load call {BURST} 200; {LOAD}; kill -CONT $pid",
            extra=BURST,
        )
        for name in ("traceferry", "tf-producer", "tf-service")
    },
}
STANDING_FAULTS = {
    "full disk": Fault(
        f"""fallocate -l 64M /mnt/other 2>/dev/null || true
        cat /dev/zero >>/mnt/other 2>/dev/null || true; {LOAD}; sleep 0.5; rm /mnt/other"""
    ),
    "removed folder": Fault(f"rm -rf {FOLDER}; {LOAD}; sleep 0.5"),
    "reload": Fault(f"kill -HUP $(named traceferry); {LOAD}"),
    "changed session": Fault(
        f"""sed -i 's/quota_kb: 9/quota_kb: 8/' /tmp/service.cfg; kill -HUP $(named traceferry)
        {LOAD}; until_true grep -q reloaded /tmp/service.log""",
        "not_running",
    ),
}


class Round:
    def __init__(self, machine, files, number):
        self.machine, self.files, self.chance = machine, files, random.Random(number)
        self.kind = self.chance.choice(["record", "continuous", "continuous", "snapshot"])
        self.faults = FAULTS | (STANDING_FAULTS if self.kind == "continuous" else {})
        self.names = self.chance.sample(sorted(self.faults), self.chance.choice([0, 1, 1, 2, 3]))
        self.victim = None
        if self.kind != "snapshot" and self.chance.random() < 0.2:
            self.victim = self.chance.choice(["traceferry", "tf-producer", "tf-service"])
        self.buffer_kb = self.chance.choice([64, 256, 4096])
        self.made = 0

    def disturb(self):
        script = FUNCTIONS + LOAD
        self.made = STEP
        for name in self.names:
            script += f"\n{self.faults[name].script}\n{LOAD}"
            self.made += 2 * STEP + self.faults[name].extra
        if self.victim:
            script += f"""
            all="$(named traceferry; named tf-producer; named tf-service)"
            kill -9 $(named {self.victim}); {LOAD}; for pid in $all; do gone $pid; done"""
            self.made += STEP
        self.machine.run(script)

    def record(self):
        options = f"-e {EVENT} -b {self.buffer_kb} --json >/tmp/summary"
        recorder = Background(self.machine, "/mnt/out", options)
        self.disturb()
        log = self.machine.run(f"cat {recorder.log}") if self.victim else recorder.stop()
        found = self.files(*self.machine.list("/mnt", "out*"))
        assert not says(log, NOTHING_LOST) or found.events == self.made
        if not self.victim:
            assert json.loads(self.machine.read("/tmp/summary"))["loss"] == found.loss
        return found

    def standing(self, mode, more):
        rest = f'event: "{EVENT}" kernel_buffer_kb: {self.buffer_kb} quota_kb: 90000 {more}'
        daemon = Daemon(self.machine, FOLDER).start(session(mode=mode, rest=rest))
        self.disturb()
        return daemon

    def continuous(self):
        file_kb = 16384 if "removed folder" in self.names else self.chance.choice([64, 16384])
        compress = self.chance.choice(["true", "false"])
        mode = f"continuous {{ flush_period_ms: 200 file_kb: {file_kb} }}"
        daemon = self.standing(mode, f"compress: {compress}")
        if self.victim:
            assert daemon.wait() != 0
            daemon.start(session(rest=f'event: "{EVENT}"'))  # as its supervisor would
        daemon.stop()
        return self.files(*daemon.files())

    def snapshot(self):
        daemon = self.standing("flight_recorder { seconds: 600 }", "buffer_kb: 8192")
        path = daemon.snapshot()
        daemon.stop()
        return self.files(path)

    def judge(self, found):
        loss = found.loss
        assert found.verdict != "whole" or found.events == self.made
        assert found.events + loss["events"] <= self.made
        allowed = {cause for name in self.names for cause in self.faults[name].gaps.split()}
        if self.victim:
            assert found.verdict != "whole" and (gap_causes(loss) or loss["doubts"])
        elif allowed:
            assert gap_causes(loss) and gap_causes(loss) <= allowed
        else:
            found.check_balance(self.made)

    def play(self):
        found = getattr(self, self.kind)()
        print(f"  {found.events} of {self.made} events: {found.loss}")
        self.judge(found)
        if "second recorder" in self.names:
            second = self.files("/tmp/second")
            second.check_balance(STEP)
        if self.victim:
            self.machine.run("traceferry record -t 1ms -o /dev/null")  # puts tracefs back
        self.machine.run("rm -rf /mnt/*")


SERIES = [pytest.param(range(at, at + 20), marks=long) for at in range(0, 200, 20)]
SHORT = pytest.param(range(8), marks=pytest.mark.kernel("forky"))


@pytest.mark.parametrize("rounds", [SHORT, *SERIES], ids=lambda r: f"{r[0]}-{r[-1]}")
def test_the_account_balances_or_names_the_gap(alone, guest_kind, disk, files, rounds):
    before = alone.tracefs_state()
    for number in rounds:
        turn = Round(alone, files, f"{guest_kind} {number}")
        print(f"round {number}: {turn.kind}, {turn.buffer_kb} KiB, {turn.names}, {turn.victim}")
        turn.play()
        assert alone.tracefs_state() == before
