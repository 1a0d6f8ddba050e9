"""What a trace_filter and each compression add to a service's CPU time."""

import pathlib
import statistics
import tempfile
import time

from support import filters, peers, replay, wire
from support.filters import KEEP, Redact, Rules

from .cost import MIXED
from .measure import OURS, SERVICE_BUFFER_KB, cpu_ns, medians, private_peers

REPLAY_BYTES = 100 << 20
RULE = (
    "string_filter_chain { rules { policy: SFP_ATRACE_MATCH_REDACT_GROUPS "
    r'atrace_payload_starts_with: "" regex_pattern: "B\\|\\d+\\|(.*)\\n?" } }'
)


def usual_filter() -> Rules:
    """Lists the fields of every kernel event but a switch's names, and redacts markers."""
    event: Rules = {number: {range(1, 20): KEEP} for number in range(5, 700)}
    event |= {1: KEEP, 2: KEEP, 3: {2: Redact()}, 4: dict.fromkeys([2, 3, 4, 6, 7], KEEP)}
    return {1: {1: KEEP, 2: event, 3: KEEP}, 10: KEEP}


def hand_over(capture: pathlib.Path, service: list[peers.Argument], more: str) -> list[float]:
    """The service's CPU time for giving the trace to its consumer, the trace's size, and its
    number of packets."""
    size = sum(path.stat().st_size for path in capture.glob("per_cpu/*/trace_pipe_raw"))
    with private_peers() as running:
        running.use_as_client(OURS)  # Debian's upstream cannot read a config with zstd
        tracefs = replay.stage(capture, running.work / "tracefs", REPLAY_BYTES // size)
        pid = running.start_service(program=service).pid
        upstream = running.bin / "traced_probes"
        producer = running.start_producer(*replay.in_place_of_tracefs(tracefs), upstream).pid
        config = peers.with_buffer(replay.config_of(capture), SERVICE_BUFFER_KB)
        session = running.record(config + more)
        peers.wait_until("every page was read", lambda: replay.has_read_everything(producer))
        time.sleep(0.3)
        before_ns = cpu_ns(pid)
        data = session.stop().read_bytes()
        return [cpu_ns(pid) - before_ns, len(data), len(list(wire.fields_of(data)))]


def idle_kb(program: list[peers.Argument]) -> int:
    with private_peers() as running:
        status = pathlib.Path(f"/proc/{running.start_service(program=program).pid}/status")
        return int(status.read_text().split("VmRSS:")[1].split()[0])


def run(runs: int) -> None:
    services: dict[str, list[peers.Argument]] = {
        "Upstream": [peers.fetch("perfetto") / "bin/traced"],
        "Ours": [OURS, "service"],
    }
    settings = {
        "Plain": "",
        "Filter": filters.as_text(usual_filter(), RULE),
        "Deflate": "compression_type: COMPRESSION_TYPE_DEFLATE",
        "zstd": "compression { zstd {} }",
    }
    cases = [(whose, how) for whose in services for how in settings]
    cases.remove(("Upstream", "zstd"))  # which came with v58
    with tempfile.TemporaryDirectory() as folder:
        capture = replay.unpack(MIXED, pathlib.Path(folder))
        rounds = [
            {case: hand_over(capture, services[case[0]], settings[case[1]]) for case in cases}
            for _ in range(runs)
        ]
    results = {case: medians(found[case] for found in rounds) for case in cases}
    print("\n| Service | Setting | Added CPU time, us for each packet | Size of the trace |")
    print("|---|---|---|---|")
    for (whose, how), (used_ns, size, _) in results.items():
        plain_ns, plain_size, packets = results[whose, "Plain"]
        if how != "Plain":
            added_us = (used_ns - plain_ns) / packets / 1000
            print(f"| {whose} | {how} | {added_us:.0f} | {size / plain_size:.2%} |")
    idle = [statistics.median(idle_kb(p) for _ in range(runs)) for p in services.values()]
    print(
        f"\nResident memory of an idle service: upstream {idle[0]:.0f} KiB, ours {idle[1]:.0f} KiB"
    )
