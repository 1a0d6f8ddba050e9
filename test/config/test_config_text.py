"""Configs in text format, against what upstream's perfetto sends for the same text."""
import os
import pathlib
import socket
import struct

import pytest

from support import wire
from support.marks import upstream
from support.product import run
from support.scripted import Producer
from support.scripted_session import encode_config

CLEAN = """
buffers { size_kb: 4096 fill_policy: RING_BUFFER }
buffers { size_kb: 256 fill_policy: DISCARD }
data_sources {
  config {
    name: "linux.ftrace"
    ftrace_config {
      ftrace_events: "sched/sched_switch"
      ftrace_events: "sched/sched_waking"
      compact_sched { enabled: true }
    }
  }
}
data_sources {
  config {
    name: "linux.sys_stats"
    target_buffer: 1
    sys_stats_config { meminfo_counters: MEMINFO_MEM_FREE vmstat_counters: VMSTAT_PGFAULT }
  }
}
duration_ms: 90000
"""
OTHER_PRODUCERS = r"""
buffers { size_kb: 64 }
data_sources {
  producer_name_regex_filter: "a\\.b.*"
  config {
    name: "track_event"
    track_event_config { enabled_categories: "a" disabled_categories: "*" }
    chrome_config { trace_config: "{\"record_mode\": \"x\"}\n" client_priority: USER_INITIATED }
    heapprofd_config { sampling_interval_bytes: 4096 continuous_dump_config { dump_phase_ms: 1 } }
    perf_event_config { timebase { frequency: 100 counter: HW_CPU_CYCLES } }
    android_log_config { log_ids: LID_EVENTS min_prio: PRIO_WARN }
    statsd_tracing_config { push_atom_id: ATOM_SCREEN_STATE_CHANGED }
    for_testing { dummy_fields {
      field_int32: -7 field_int64: -8 field_uint64: 9000000000000 field_fixed32: 10
      field_fixed64: 11 field_sfixed32: -12 field_sfixed64: -13 field_double: 0.5 field_float: 1.5
    } }
  }
}
trigger_config {
  trigger_mode: STOP_TRACING trigger_timeout_ms: 90000
  triggers { name: "t" skip_probability: 0.25 }
}
"""
# To check further configs, name folders that hold *.cfg here, with colons between them.
EXTRA = [
    path
    for folder in filter(None, os.environ.get("TRACEFERRY_EXTRA_CONFIGS", "").split(":"))
    for path in sorted(pathlib.Path(folder).glob("*.cfg"))
]


def parse(text):
    return wire.decode(encode_config(text), "TraceConfig")


def sent_by_upstream(peers, text):
    """The config in the EnableTracing call of upstream's perfetto."""
    with socket.create_server(
        peers.env["PERFETTO_CONSUMER_SOCK_NAME"], family=socket.AF_UNIX
    ) as server:
        server.settimeout(60)
        (peers.work / "config").write_text(text)
        peers.start(
            "consumer",
            [
                peers.bin / "perfetto",
                "--txt",
                "-c",
                peers.work / "config",
                "-o",
                peers.work / "out",
            ],
            "",
        )
        with server.accept()[0] as client:

            def receive():
                (size,) = struct.unpack("<I", client.recv(4, socket.MSG_WAITALL))
                return wire.decode(client.recv(size, socket.MSG_WAITALL), "IPCFrame")

            methods = [{"id": 1, "name": "EnableTracing"}, {"id": 2, "name": "ObserveEvents"}]
            bound = {"success": 1, "service_id": 1, "methods": methods}
            frame = wire.encode(
                {"request_id": receive()["request_id"], "msg_bind_service_reply": bound}, "IPCFrame"
            )
            client.sendall(struct.pack("<I", len(frame)) + frame)
            while (call := receive()["msg_invoke_method"])["method_id"] != 1:
                pass
    return wire.decode(call["args_proto"], "EnableTracingRequest")["trace_config"]


@upstream
@pytest.mark.parametrize(
    "text",
    [CLEAN, OTHER_PRODUCERS, *(path.read_text() for path in EXTRA)],
    ids=["clean", "others", *(path.name for path in EXTRA)],
)
def test_the_same_message_as_upstream(peers, text):
    theirs, ours = sent_by_upstream(peers, text), parse(text)
    del theirs["trace_uuid_msb"], theirs["trace_uuid_lsb"]
    # Its client sets these too after parsing, whatever the text says.
    for key in ("enable_extra_guardrails", "statsd_logging", "statsd_metadata"):
        del theirs[key]
        ours.pop(key, None)
    assert theirs["data_sources"] and ours == theirs


def test_zigzag_integers():
    text = (
        "data_sources{config{for_testing{dummy_fields{field_sint32:-2147483648 field_sint64:1}}}}"
    )
    fields = parse(text)["data_sources"][0]["config"]["for_testing"]["dummy_fields"]
    # The tests' decoder leaves a sint32 as it is on the wire. The value is protobuf's own example.
    assert fields == {"field_sint32": 4294967295, "field_sint64": 1}


EVENTS = 'ftrace_events: "sched/sched_switch"\n      ftrace_events: "sched/sched_waking"'


@pytest.mark.parametrize(
    "variant",
    [
        "# a { comment\n" + CLEAN.replace("\n", '  # "more\n') + "// the end",
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace('"', "'"),
        " ".join(CLEAN.split())
        .replace(" {", "{")
        .replace("{ ", "{")
        .replace(" }", "}")
        .replace(": ", ":"),
        CLEAN.replace(EVENTS, 'ftrace_events: ["sched/sched_switch", "sched/sched_waking",]'),
        CLEAN.replace("}\nbuffers {", "}, {")
        .replace("buffers {", "buffers: [{")
        .replace("DISCARD }", "DISCARD }]"),
        CLEAN.replace("{", "<").replace("}", ">"),
        CLEAN.replace(" {", ": {"),
        CLEAN.replace("}", "},").replace('"\n', '";\n').replace("90000", "90000,"),
        CLEAN.replace("4096", "0x1000").replace("90000", "0X15f90"),
        CLEAN.replace("RING_BUFFER", "ring_buffer").replace("MEMINFO_MEM_FREE", "Meminfo_Mem_Free"),
        CLEAN.replace("DISCARD", "2").replace("true", "True"),
        CLEAN.replace('"linux.ftrace"', "\"linux.\" 'ftrace'"),
    ],
)
def test_as_people_write_it(variant):
    assert variant != CLEAN and parse(variant) == parse(CLEAN)


def test_a_binary_config_is_taken_as_it_is():
    binary = wire.encode({"buffers": [{"size_kb": 10}], "#999": b"new"}, "TraceConfig")
    assert encode_config(binary) == binary


@pytest.mark.parametrize(
    "old, new, message",
    [
        (
            "size_kb: 256",
            "sise_kb: 256",
            r'3:11: TraceConfig.BufferConfig has no field "sise_kb"; the nearest is "size_kb"',
        ),
        (
            "DISCARD",
            "DISCRAD",
            '3:37: TraceConfig.BufferConfig.FillPolicy has no value "DISCRAD"; '
            'the nearest is "DISCARD"',
        ),
        ("duration_ms: 90000", "}", "21:1: this '}' closes nothing"),
        ("duration_ms: 90000", "buffers {", "21:9: this '{' is never closed"),
        ("90000", "10s", '21:14: duration_ms needs a whole number, not "10s"'),
        ("4096", "-1", "2:20: size_kb must be from 0 to 4294967295"),
        ("size_kb: 4096", "size_kb: 4194304", " size_kb of buffer 0 must be from 1 to 4194303"),
        (
            "target_buffer: 1",
            "target_buffer: 2",
            ' data source "linux.sys_stats": target_buffer is 2',
        ),
        ("duration_ms: 90000", "#" * (4 << 20), " larger than the limit of 4 MiB"),
        ('"sched/sched_waking"', f'"{"x" * 131072}"', " in binary form the config has"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_and_placed(tmp_path, old, new, message):
    (tmp_path / "my.cfg").write_text(CLEAN.replace(old, new))
    for command in (["check"], ["record", "-o", "out", "--tracefs", "."]):
        result = run(*command, "-c", "my.cfg", cwd=tmp_path)
        assert result.returncode == 2 and f"my.cfg:{message}" in result.stderr
    assert os.listdir(tmp_path) == ["my.cfg"]


def test_a_misspelt_first_field_still_tells_the_kind_of_config():
    assert 'the nearest is "session"' in run("check", "-c", "-", input="Sesion {}").stderr


def test_check_names_what_does_not_exist_here(kernel, tmp_path):
    path = tmp_path / "my.cfg"
    path.write_text(CLEAN)
    result = run("check", "-c", path, "--tracefs", kernel.path)
    assert result.returncode == 1 and "linux.sys_stats (its config sets no period)" in result.stdout

    path.write_text(CLEAN.replace("sys_stats_config {", "sys_stats_config { meminfo_period_ms: 99"))
    result = run("check", "-c", path, "--tracefs", kernel.path)
    assert result.returncode == 0 and "is valid" in result.stdout

    path.write_text(
        CLEAN.replace("sched/sched_waking", "shed/sched_wakng").replace('sys_stats"', 'sysstats"')
    )
    result = run("check", "-c", path, "--tracefs", kernel.path)
    assert result.returncode == 1
    assert (
        'sched_wakng (this kernel has none; the nearest is "sched/sched_waking")' in result.stdout
    )
    assert (
        'offers "linux.sysstats"; the nearest is "linux.sys_stats", '
        "of: android.log, android.packages_list" in result.stdout
    )


def test_check_and_list_know_a_running_services_sources(peers, start_service, kernel):
    start_service()
    producer = Producer(peers, source="track_event")
    check = "check", "--tracefs", kernel.path, "-c", "-"
    assert run(*check, input=OTHER_PRODUCERS).returncode == 1
    assert run(*check, input=OTHER_PRODUCERS, env=peers.env).returncode == 0
    assert run("list", "--sources", "t*_*t", env=peers.env).stdout == "track_event\n" and producer


@pytest.mark.parametrize(
    "pattern, listed",
    [
        ("sched", "sched/sched_switch\nsched/sched_waking\n"),
        ("sched:*_w*", "sched/sched_waking\n"),
        ("sched_switch", "sched/sched_switch\n"),
        ("execute", "workqueue/workqueue_execute_start\n"),
    ],
)
def test_list(kernel, pattern, listed):
    assert run("list", pattern, "--tracefs", kernel.path).stdout == listed


def test_list_shows_fields_and_suggests(kernel):
    fields = run("list", "--fields", "sched_waking", "--tracefs", kernel.path).stdout.split()
    assert fields == "sched/sched_waking comm char[] pid pid_t prio int target_cpu int".split()
    result = run("list", "shed/*", "--tracefs", kernel.path)
    assert result.returncode == 1 and 'the nearest is "sched/*"' in result.stderr


@pytest.mark.parametrize("start", ["", "\ufeff", "\r\n", "# buffers\r\n", "\ufeff// a\n\n\t"])
def test_the_first_field_tells_the_kind_of_config_however_the_file_starts(start):
    text = start + 'directory: "/d"\r\n'
    assert encode_config(text) == b"\x12\x02/d"
    assert encode_config(start + "duration_ms: 5\r\n") == b"\x18\x05"


@pytest.mark.parametrize(
    "binary",
    [b"\x18\x05", b"hdpd", b"\n0:." + b"n" * 46],
    ids=["no buffers", "only letters", "looks like a field"],
)
def test_a_binary_config_may_look_like_text(binary):
    assert encode_config(binary) == binary


@pytest.mark.parametrize(
    "text",
    ["\nbuffers { sise_kb: 1 }".ljust(100), "bufers { size_kb: 1 }".ljust(119)],
    ids=["after a newline", "misspelt first field"],
)
def test_mistaken_text_that_is_also_whole_protobuf_is_not_taken_for_binary(text):
    result = run("check", "-c", "-", "--encode", "-", input=text)
    assert result.returncode == 2 and "has no field" in result.stderr
