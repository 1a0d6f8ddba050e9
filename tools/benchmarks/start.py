"""The CPU time that a new producer takes to start its first session, on the running kernel."""
import functools
import pathlib
import time

from support import peers

from . import live
from .measure import OURS, Figures, Measurements, cpu_ns, medians, peak_kb, private_peers

# The buffer is small, since allocating it costs the kernel the same for anyone.
SMALL = "buffer_size_kb: 256"
WITH_SYMBOLS = peers.ftrace(
    *live.SCHED, "workqueue/workqueue_execute_start", config=f"{SMALL} symbolize_ksyms: true"
)
AFTER_ANOTHER = "The same, after another producer has had them"
CASES = {
    "Scheduling": peers.ftrace(*live.SCHED, config=SMALL),
    "With work queues and kernel symbols": WITH_SYMBOLS,
    AFTER_ANOTHER: WITH_SYMBOLS,
    "Six whole groups of events": peers.ftrace(
        *(f"{group}/*" for group in "sched irq ext4 kmem timer workqueue".split()), config=SMALL
    ),
}


def _start(producer: list[peers.Argument], title: str) -> tuple[float, float]:
    """Milliseconds, and MiB."""
    with live.own_instance(), private_peers() as running:
        running.start_service()
        config = CASES[title]
        if title == AFTER_ANOTHER:
            other = running.start_producer(*producer)
            running.record(config).stop()
            other.terminate()
            other.wait()
        pid = running.start_producer(*producer).pid
        time.sleep(0.1)
        before = cpu_ns(pid)
        session = running.record(config)
        time.sleep(0.15)  # the first read is part of it
        cost = (cpu_ns(pid) - before) / 1e6, peak_kb(pid) / 1024
        session.stop()
        return cost


def run(runs: int) -> None:
    print(
        "\n| Starting a session | Upstream, ms | Ours | Upstream over ours | Upstream, peak MiB "
        "| Ours |\n|---|---|---|---|---|---|"
    )
    producers: list[list[peers.Argument]] = [
        [peers.fetch("perfetto") / "bin/traced_probes"],
        [OURS, "producer"],
    ]
    for title in CASES:
        pairs = [[_start(producer, title) for producer in producers] for _ in range(runs)]
        (their_ms, their_mib), (our_ms, our_mib) = map(medians, zip(*pairs))
        print(
            f"| {title} | {their_ms:.1f} | {our_ms:.1f} | {their_ms / our_ms:.1f} "
            f"| {their_mib:.1f} | {our_mib:.1f} |",
            flush=True,
        )


def measurements() -> Measurements:
    def figures(title: str, traceferry: pathlib.Path) -> Figures:
        milliseconds, mebibytes = _start([traceferry, "producer"], title)
        return {"ms": milliseconds, "peak MiB": mebibytes}

    return {f"Starting: {title}": functools.partial(figures, title) for title in CASES}
