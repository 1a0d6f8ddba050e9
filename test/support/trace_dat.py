"""Writes trace.dat files, as trace-cmd.dat(5) lays them out, from the files of a capture."""
import dataclasses
import pathlib
import re
import struct
import zlib
from typing import BinaryIO, Iterable, Optional

CHUNK_PAGES, ZSTD_BLOCK = 10, 1 << 17
Option = tuple[int, bytes]


@dataclasses.dataclass
class Layout:
    order: str
    long_size: int
    page_size: int

    @classmethod
    def of(cls, capture: pathlib.Path, order: str = "<") -> "Layout":
        text = (capture / "events/header_page").read_text()
        sizes = re.findall(r"offset:(\d+);\s*size:(\d+)", text)
        return cls(order, int(sizes[1][1]), sum(map(int, sizes[-1])))

    def pack(self, codes: str, *values: int) -> bytes:
        return struct.pack(self.order + codes, *values)

    def sized(self, code: str, data: bytes) -> bytes:
        return self.pack(code, len(data)) + data

    def start(self, version: int) -> bytes:
        sizes = self.pack("BBI", self.order == ">", self.long_size, self.page_size)
        return b"\x17\x08\x44tracing%d\0" % version + sizes

    def options(self, options: Iterable[Option]) -> bytes:
        return b"".join(self.pack("H", number) + self.sized("I", data) for number, data in options)


def _parts(capture: pathlib.Path, layout: Layout) -> list[bytes]:
    def read(name: str) -> bytes:
        return (capture / name).read_bytes() if (capture / name).exists() else b""

    def formats(group: pathlib.Path) -> bytes:
        texts = [path.read_bytes() for path in sorted(group.glob("*/format"))]
        return layout.pack("I", len(texts)) + b"".join(layout.sized("Q", text) for text in texts)

    groups = [path for path in sorted(capture.glob("events/*/")) if path.name != "ftrace"]
    return [
        b"".join(
            name.encode() + b"\0" + layout.sized("Q", read(f"events/{name}"))
            for name in ("header_page", "header_event")
        ),
        formats(capture / "events/ftrace"),
        layout.pack("I", len(groups))
        + b"".join(group.name.encode() + b"\0" + formats(group) for group in groups),
        layout.sized("I", read("kallsyms")),
        layout.sized("I", read("printk_formats")),
        layout.sized("Q", read("saved_cmdlines")),
    ]


def pages_of(capture: pathlib.Path) -> list[bytes]:
    """Each CPU's."""
    count = len(list(capture.glob("per_cpu/cpu*")))
    return [(capture / f"per_cpu/cpu{cpu}/trace_pipe_raw").read_bytes() for cpu in range(count)]


def _align(out: BinaryIO, layout: Layout) -> int:
    out.write(bytes(-out.tell() % layout.page_size))
    return out.tell()


def write_version_6(
    path: pathlib.Path,
    capture: pathlib.Path,
    layout: Layout,
    options: Iterable[Option] = (),
    cpus: Optional[list[Iterable[bytes]]] = None,
) -> None:
    """`cpus` has the pieces of each CPU's pages, in place of the capture's."""
    cpus = cpus or [[pages] for pages in pages_of(capture)]
    with open(path, "wb") as out:
        out.write(layout.start(6) + b"".join(_parts(capture, layout)) + layout.pack("I", len(cpus)))
        out.write(b"options  \0" + layout.options(options) + b"\0\0flyrecord\0")
        table, entries = out.tell(), b""
        out.write(bytes(16 * len(cpus)))
        for pieces in cpus:
            start = _align(out, layout)
            out.writelines(pieces)
            entries += layout.pack("QQ", start, out.tell() - start)
        out.seek(table)
        out.write(entries)


def zstd_frame(data: bytes) -> bytes:
    """One frame of blocks that are stored as they are, by RFC 8878."""
    blocks = [data[at : at + ZSTD_BLOCK] for at in range(0, len(data) + 1, ZSTD_BLOCK)]
    return struct.pack("<IBI", 0xFD2FB528, 0xA0, len(data)) + b"".join(
        (len(block) << 3 | (len(block) < ZSTD_BLOCK)).to_bytes(3, "little") + block
        for block in blocks
    )


def write_version_7(
    path: pathlib.Path,
    capture: pathlib.Path,
    layout: Layout,
    compression: str,
    options: Iterable[Option] = (),
) -> None:
    """Debian's trace-cmd is built without zlib, so only this writes such files."""
    is_packed, step = compression != "none", CHUNK_PAGES * layout.page_size

    def stored(data: bytes) -> bytes:
        packed = zlib.compress(data) if compression == "zlib" else zstd_frame(data)
        return layout.pack("II", len(packed), len(data)) + packed if is_packed else data

    with open(path, "wb") as out:
        out.write(layout.start(7) + compression.encode() + b"\0\0")
        pointer, listed = out.tell(), list(options)
        out.write(bytes(8))
        for number, part in enumerate(_parts(capture, layout), 16):
            listed.append((number, layout.pack("Q", out.tell())))
            out.write(layout.pack("HHI", number, is_packed, 0) + layout.sized("Q", stored(part)))
        section, cpus = out.tell(), pages_of(capture)
        buffer = layout.pack("Q", section) + b"\0local\0"
        buffer += layout.pack("II", layout.page_size, len(cpus))
        out.write(bytes(16))
        for cpu, pages in enumerate(cpus):
            chunks = [stored(pages[at : at + step]) for at in range(0, len(pages), step)]
            buffer += layout.pack("IQQ", cpu, _align(out, layout), sum(map(len, chunks)))
            out.write(layout.pack("I", len(chunks)) * is_packed + b"".join(chunks))
        end, last = out.tell(), layout.options([*listed, (3, buffer), (0, bytes(8))])
        out.write(layout.pack("HHI", 0, 0, 0) + layout.sized("Q", last))
        out.seek(section)
        out.write(layout.pack("HHIQ", 3, is_packed, 0, end - section - 16))
        out.seek(pointer)
        out.write(layout.pack("Q", end))
