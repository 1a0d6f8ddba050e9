"""Small files of both versions, both byte orders and both word sizes, with every option."""
import pathlib
import shutil

from support import trace_dat
from support.handmade import SWITCH, WAKING, Capture

MAX_SIZE = 8192


def small_capture(order, long_size):
    shutil.rmtree("small", ignore_errors=True)
    capture = Capture(pathlib.Path("small"), 256, long_size, order)
    switch = capture.event("sched/sched_switch", *SWITCH)
    waking = capture.event("sched/sched_waking", *WAKING)
    other = capture.event("own/other", ("void * function", "I"), ("u16 list[2]", "2H"))
    capture.write("kallsyms", "81000000 T first\n")
    capture.write("saved_cmdlines", "42 task\n")
    records = [waking(b"b", 2, 120, 0), switch(b"a", 1, 120, 1, b"b", 2, 120)] * 2
    capture.add(*records, other(0x81000004, 1, 2), capture.mark("B|1|x"), lost=3)
    capture.add(*records, cpu=1, deltas=[1, 1 << 30, 1, 1])
    return capture.folder


def seeds():
    path = pathlib.Path("seed.dat")
    for choices, order, long_size in [(2, "<", 8), (3, ">", 8), (1, "<", 4), (4, ">", 4)]:
        folder = small_capture(order, long_size)
        layout = trace_dat.Layout.of(folder, order)
        shift = layout.pack("QIII9Q", 1, 1, 1, 3, 0, 1001, 2000, 5, 9, 7, 1, 1, 1)
        options = [(1, b"0x10\0"), (2, b"CPU: 0\noverrun: 3\n\0"), (4, b"[local]\0")]
        options += [(5, b"Linux h 6.1 x86_64\0"), (7, b"-5\0"), (12, shift)]
        options += [(14, layout.pack("IIQ", 3, 1, 0)), (3, layout.pack("Q", 0) + b"second\0")]
        for chosen in (options, options[2:4]):
            trace_dat.write_version_6(path, folder, layout, chosen)
            yield bytes([choices]) + path.read_bytes()
        for compression in ("none", "zlib", "zstd"):
            trace_dat.write_version_7(
                path, folder, layout, compression, options[: 7 * (choices % 2)]
            )
            yield bytes([choices]) + path.read_bytes()
            yield bytes([choices]) + path.read_bytes()[:-150]
