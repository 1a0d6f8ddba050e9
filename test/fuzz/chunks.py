"""Chunks as the service's tests write them: split, patched, scraped, late and missing."""
import struct

from fuzz.support.seeds import parts
from support.scripted import CONTINUED, CONTINUES, NEEDS_PATCH, chunk, packet

MAX_SIZE = 2048
SHARED, COPY, SCRAPE, PATCH, CLOSE_WRITER, CLOSE_PRODUCER, BEGIN, READ, CLONE, CLEAR, WAIT = (
    bytes([action]) for action in range(11)
)


def seeds():
    whole = packet("some text")
    for first in (0, 1000, 2**32 - 2):
        a, b, c = ((first + i) % 2**32 for i in range(3))
        start = COPY + chunk(a, whole, whole[:6], flags=CONTINUES | NEEDS_PATCH)
        middle = COPY + chunk(b, whole[6:8], flags=CONTINUED | CONTINUES)
        end = chunk(c, whole[8:], whole, whole, flags=CONTINUED)
        patch = PATCH + struct.pack("<IHQB", a, 1, len(whole) + 8, 0) + whole[:4]
        shared = SHARED + struct.pack("<IBB", 3 << 28 | 3 << 2, 0, 1) + chunk(0, whole, writer=2)
        read, wait = parts(BEGIN, READ + b"\x10"), WAIT + struct.pack("<H", 6000)
        for steps in (
            [start, middle, COPY + end, read, patch, shared, read, CLOSE_WRITER + b"\1"],
            [start, patch, SCRAPE + end, read, CLONE, middle, BEGIN, READ, COPY + end, read],
            [start, patch, COPY + end, read, wait, read, CLEAR, middle, CLOSE_PRODUCER, shared],
        ):
            for size, discards in ((100, 0), (5, 0), (5, 1)):
                yield bytes([size, discards]) + parts(*steps)
