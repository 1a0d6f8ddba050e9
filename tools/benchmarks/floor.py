"""What it costs only to take the pages from the kernel. No producer can do with less."""
import os
import subprocess
import time

from . import live
from .measure import private_peers

BATCH_PAGES, PERIOD_S = 16, 0.1


def _read(pipes: list[int], load: "subprocess.Popen[bytes]") -> None:
    pages = [bytearray(os.sysconf("SC_PAGESIZE")) for _ in range(BATCH_PAGES)]
    is_running = True
    while is_running:
        is_running = load.poll() is None
        time.sleep(PERIOD_S)
        for pipe in pipes:
            try:
                while os.readv(pipe, pages) == BATCH_PAGES * len(pages[0]):
                    pass
            except BlockingIOError:
                pass


def reading_ns(events: list[str], buffer_kb: int) -> float:
    """For each event of the usual load, read from the other CPU."""
    with live.own_instance(), private_peers() as running:
        settings = {"trace_clock": "boot", "buffer_size_kb": buffer_kb}
        settings |= {f"events/{event}/enable": 1 for event in events} | {"tracing_on": 1}
        for name, value in settings.items():
            (live.TRACEFS / name).write_text(str(value))
        command = live.traced(live.build_load(running.work))
        paths = live.TRACEFS.glob("per_cpu/*/trace_pipe_raw")
        pipes = [os.open(path, os.O_RDONLY | os.O_NONBLOCK) for path in paths]
        cpus = os.sched_getaffinity(0)
        try:
            with subprocess.Popen(command) as load:
                os.sched_setaffinity(0, {1})
                before = time.process_time_ns()
                _read(pipes, load)
                return (time.process_time_ns() - before) / live.count("read events")
        finally:
            os.sched_setaffinity(0, cpus)
            for pipe in pipes:
                os.close(pipe)
