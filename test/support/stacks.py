"""Samples and their stacks, decoded from a trace's packets without traceferry's reader."""
import collections
import dataclasses

from support.compiled import SOURCES, build

PROGRAMS = SOURCES / "stacks"
NO_FRAME_POINTERS = ["-fomit-frame-pointer", "-Wl,--build-id"]
CLEARED = 1
TABLES = "function_names", "mapping_paths", "build_ids", "mappings", "frames", "callstacks"


def build_cases(folder, *flags, name="cases", compiler="gcc"):
    sources = [PROGRAMS / "cases.c"]
    return build(folder / name, *NO_FRAME_POINTERS, *flags, sources=sources, compiler=compiler)


def build_slow_library(folder, *flags, compiler="gcc"):
    flags = "-DLIBRARY", "-shared", "-fPIC", *flags
    return build_cases(folder, *flags, name="libslow.so", compiler=compiler)


@dataclasses.dataclass
class Frame:
    name: str
    file: str
    build_id: str
    address: int


@dataclasses.dataclass
class Sample:
    fields: dict
    defaults: dict
    time: int
    frames: list  # the outermost first

    @property
    def names(self):
        return [frame.name for frame in self.frames]

    @property
    def user_names(self):
        return [frame.name for frame in self.frames if frame.file != "/kernel"]

    @property
    def is_cut(self):
        assert ("unwind_error" in self.fields) == (self.names[:1] == ["[cut]"])
        return "unwind_error" in self.fields

    def has(self, *names):
        """True if the stack has these functions, in this order."""
        rest = iter(self.names)
        return all(name in rest for name in names)


def _text(tables, table, iid):
    return tables[table][iid].get("str", b"") if iid else b""


def _frame(tables, iid):
    frame = tables["frames"][iid]
    mapping = tables["mappings"][frame["mapping_id"]]
    parts = [_text(tables, "mapping_paths", part) for part in mapping.get("path_string_ids", [])]
    return Frame(
        _text(tables, "function_names", frame.get("function_name_id")).decode(),
        "".join(f"/{part.decode()}" for part in parts),
        _text(tables, "build_ids", mapping.get("build_id")).hex(),
        frame["rel_pc"],
    )


def samples(trace, kind="perf_sample"):
    """Fails if one refers to anything that its sequence has not defined."""
    found, sequences = [], collections.defaultdict(lambda: collections.defaultdict(dict))
    for packet in trace.packets:
        tables = sequences[packet.get("trusted_packet_sequence_id")]
        if packet.get("sequence_flags", 0) & CLEARED:
            tables.clear()
            tables["defaults"] = packet.get("trace_packet_defaults")
        for table in TABLES:
            for entry in packet.get("interned_data", {}).get(table, []):
                tables[table][entry["iid"]] = entry
        fields = packet.get(kind)
        if fields and not {"kernel_records_lost", "producer_event"} & fields.keys():
            iid = fields.get("callstack_iid")
            ids = tables["callstacks"][iid]["frame_ids"] if iid else []
            frames = [_frame(tables, each) for each in ids]
            found.append(Sample(fields, tables["defaults"], packet["timestamp"], frames))
    return found


def waits(trace):
    return samples(trace, "stack_sample")


def running_in(found, function):
    """The samples whose innermost frame outside the kernel is that function. There must be some."""
    chosen = [sample for sample in found if sample.user_names[-1:] == [function]]
    assert len(chosen) >= 5, collections.Counter(tuple(sample.names) for sample in found)
    return chosen


def all_have(found, *names):
    wrong = [sample.names for sample in found if sample.is_cut or not sample.has(*names)]
    assert found and not wrong, wrong
