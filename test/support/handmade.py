"""Builds small captures by the kernel's rules for formats and ring-buffer pages."""
import struct
import time

from support import replay
from support.peers import wait_until

PID = 42
COMMON = [
    ("unsigned short common_type", 0, 2, 0),
    ("unsigned char common_flags", 2, 1, 0),
    ("unsigned char common_preempt_count", 3, 1, 0),
    ("int common_pid", 4, 4, 1),
]
SWITCH = [
    ("char prev_comm[16]", "16s"),
    ("pid_t prev_pid", "i"),
    ("int prev_prio", "i"),
    ("long prev_state", "q"),
    ("char next_comm[16]", "16s"),
    ("pid_t next_pid", "i"),
    ("int next_prio", "i"),
]
WAKING = [("char comm[16]", "16s"), ("pid_t pid", "i"), ("int prio", "i"), ("int target_cpu", "i")]


def locator(offset, size):
    return size << 16 | offset


class Capture:
    def __init__(self, folder, page_size=4096, long_size=8, order="<"):
        self.folder, self.page_size, self.long_size = folder, page_size, long_size
        self.order, self.last_id = order, 100
        self.write(
            "events/header_page",
            "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
            f"\tfield: local_t commit;\toffset:8;\tsize:{long_size};\tsigned:1;\n"
            f"\tfield: char data;\toffset:{8 + long_size};\tsize:{self.room};\tsigned:1;\n",
        )
        self.write("per_cpu/cpu0/trace_pipe_raw", b"")
        self.marker = self.event(
            "ftrace/print",
            ("unsigned long ip", "Q" if long_size == 8 else "I"),
            ("char buf[]", "0s"),
            id=5,
        )

    @property
    def room(self):
        return self.page_size - 8 - self.long_size

    def write(self, path, contents, mode="wb"):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        with open(self.folder / path, mode) as file:
            file.write(contents if isinstance(contents, bytes) else contents.encode())

    def event(self, name, *fields, id=None, print_format='""', common=COMMON):
        """Fields are (declaration, struct code), packed after the common ones; a declaration of
        None is a gap. Returns a function that makes a record from their values."""
        self.last_id += 1
        id = id or self.last_id
        lines, offset = list(common), 8
        for declaration, code in fields:
            size = struct.calcsize(self.order + code)
            if declaration:
                lines.append((declaration, offset, size, int(code[-1] in "bhiq")))
            offset += size
        self.write(
            f"events/{name}/format",
            f"name: {name.split('/')[1]}\nID: {id}\nformat:\n"
            + "".join("\tfield:%s;\toffset:%d;\tsize:%d;\tsigned:%d;\n" % line for line in lines)
            + f"\nprint fmt: {print_format}\n",
        )
        layout = self.order + "HBBi" + "".join(code for _, code in fields)

        def record(*values, tail=b"", pid=PID, flags=1):
            return struct.pack(layout, id, flags, 0, pid, *values) + tail

        return record

    def mark(self, text):
        return self.marker(0, b"", tail=f"{text}\n\0".encode())

    def header(self, kind, delta):
        return struct.pack(
            self.order + "I", delta << 5 | kind if self.order == "<" else kind << 27 | delta
        )

    def framed(self, record, delta=1):
        record += bytes(-len(record) % 4)
        start = b""
        if delta >> 27:
            start = self.header(30, delta % (1 << 27)) + struct.pack(self.order + "I", delta >> 27)
            delta = 0
        if len(record) <= 112:
            return start + self.header(len(record) // 4, delta) + record
        return (
            start + self.header(0, delta) + struct.pack(self.order + "I", len(record) + 4) + record
        )

    def page(self, data, time, size=None, lost=None):
        """`lost` is how many events the kernel overwrote before it; 0 for an unknown number."""
        word = self.order + ("Q" if self.long_size == 8 else "I")
        commit = len(data) if size is None else size
        if lost is not None:
            commit |= (3 if lost else 2) << 30 | (-1 << 32) % (1 << 8 * self.long_size)
            data += struct.pack(word, lost)
        start = struct.pack(self.order + "Q", time) + struct.pack(word, commit)
        return (start + data).ljust(self.page_size, b"\0")

    def pages(self, records, time=1000, lost=None, deltas=None):
        """By default each record is a nanosecond after the one before."""
        pages, data, start = [], b"", time
        for record, delta in zip(records, deltas or [1] * len(records)):
            framed = self.framed(record, delta)
            if len(data) + len(framed) > self.room - 8:
                pages.append(self.page(data, start, lost=lost))
                data, start, lost = b"", time, None
            data += framed
            time += delta
        return b"".join(pages) + self.page(data, start, lost=lost)

    def add_raw(self, data, cpu=0):
        self.write(f"per_cpu/cpu{cpu}/trace_pipe_raw", data, "ab")

    def add(self, *records, cpu=0, **options):
        self.add_raw(self.pages(records, **options), cpu)

    def convert(self, *options, status=0):
        from support.product import convert  # which needs pytest, and tools/fuzz runs without it

        return convert(self.folder, self.folder.with_suffix(".pftrace"), *options, status=status)

    def fields(self, *records, options=()):
        """What these records become."""
        self.add(*records)
        return [event.fields for event in self.convert(*options).trace.events]


class PlainKernel:
    """Plain files in place of tracefs, into which a test writes numbered markers as it goes."""

    def __init__(self, capture, folder):
        self.capture, self.count = capture, 0
        self.switch = capture.event("sched/sched_switch", *SWITCH)
        capture.event("sched/sched_waking", *WAKING)
        capture.write("kallsyms", "ffffffff81000000 T first\nffffffff81001000 T second\n")
        self.work = capture.event(
            "workqueue/workqueue_execute_start", ("void * work", "Q"), ("void * function", "Q")
        )
        self.path = capture.folder = replay.stage(capture.folder, folder)
        self.written, self._stats = 0, {"entries": 0, "overrun": 0, "read events": 0}
        for cpu in self.path.glob("per_cpu/*"):
            self._write_stats(cpu)

    def _write_stats(self, cpu):
        (cpu / "new").write_text("".join(f"{key}: {n}\n" for key, n in self._stats.items()))
        (cpu / "new").rename(cpu / "stats")

    def set_stats(self, **counters):
        """Changes the first CPU's `entries`, `overrun` or `read_events`."""
        self._stats |= {key.replace("_", " "): n for key, n in counters.items()}
        self._write_stats(self.path / "per_cpu/cpu0")

    def wait_until_read(self, pid):
        """Waits for that producer, and then counts the events as read, as the kernel would."""
        wait_until("every page was read", lambda: replay.has_read_everything(pid))
        self.set_stats(read_events=self.written)

    def write(self, records, lost=None):
        self.written += len(records)
        self.capture.add(*records, time=time.clock_gettime_ns(time.CLOCK_BOOTTIME), lost=lost)

    def mark(self, count, padding=0, lost=None):
        """Returns the markers' texts."""
        texts = [f"n{self.count + i}{'.' * padding}" for i in range(count)]
        self.count += count
        self.write([self.capture.mark(text) for text in texts], lost)
        return texts
