"""`check` names the fields that traceferry ignores. Perfetto's own list of fields is the input."""
import csv
import re

import pytest

from support import ROOT, wire
from support.manual import block
from support.product import run

with open(ROOT / "test/product/perfetto-v58.2/fields.tsv") as file:
    FIELDS = list(csv.DictReader((line for line in file if line[0] != "#"), delimiter="\t"))
SETTINGS = {
    "linux.frozen_ftrace": "frozen_ftrace_config",
    "linux.ftrace": "ftrace_config",
    "linux.inode_file_map": "inode_file_config",
    "linux.perf": "perf_event_config",
    "linux.process_stats": "process_stats_config",
    "linux.sys_stats": "sys_stats_config",
    "linux.system_info": "system_info_config",
    "traceferry.libraries": "ftrace_config",
}
# As docs/stacks.md lists them.
IGNORED = {"linux.perf": ["perf_event_config.cpuid", "perf_event_config.target_installed_by"]}
# Perfetto's service overwrites the first five, and is the one to act on the last.
FOR_THE_SERVICE = {
    *"trace_duration_ms tracing_session_id enable_extra_guardrails stop_timeout_ms".split(),
    *"session_initiator protovm_config".split(),
}


@pytest.fixture
def check(kernel, tmp_path):
    """Returns the result of checking a config, and the names of the fields that it ignores."""

    def function(config):
        path = tmp_path / "config"
        path.write_bytes(config if isinstance(config, bytes) else config.encode())
        result = run("check", "-c", path, "--tracefs", kernel.path)
        assert result.returncode in (0, 1), result.stderr
        found = re.findall(r"traceferry ignores (?:the machines of )?([\w.]+)", result.stdout)
        assert result.returncode == 1 or not found
        return sorted(found)

    return function


def every_field(message, but=""):
    """Sets each of the message's fields, in text format."""
    values = {"message": " {}", "string": ': "a"', "bytes": ': "a"', "bool": ": true"}
    rows = [row for row in FIELDS if row["message"] == message and row["field"] not in but.split()]
    assert rows
    return " ".join(row["field"] + values.get(row["type"], ": 1") for row in rows)


def source(name, settings="", entry=""):
    return f'data_sources {{ {entry} config {{ name: "{name}" {settings} }} }}'


def test_each_ignored_field_of_the_session_is_named(check):
    nested = {
        "buffers": "BufferConfig",
        "builtin_data_sources": "BuiltinDataSource",
        "guardrail_overrides": "GuardrailOverrides",
        "incremental_state_config": "IncrementalStateConfig",
        "producers": "ProducerConfig",
        "session_semaphores": "SessionSemaphore",
    }
    text = every_field("TraceConfig", but=" ".join([*nested, "data_sources"]))
    for field, message in nested.items():
        text += f" {field} {{ {every_field('TraceConfig.' + message)} }}"
    assert check(text) == [
        "android_report_config",
        "buffers.experimental_mode",
        "builtin_data_sources.enable_concurrent_session_events",
        "builtin_data_sources.prefer_suspend_clock_for_snapshot",
        "cmd_trace_start_delay",
        "incident_report_config",
        "notify_traceur",
        "prefer_suspend_clock_for_duration",
        "priority_boost",
        "statsd_logging",
    ]


def test_each_of_our_sources_is_tested_here():
    assert run("list", "--sources").stdout.split() == sorted(SETTINGS)


@pytest.mark.parametrize("name", [*SETTINGS, "track_event"])
def test_each_ignored_field_of_a_data_source_is_named(check, name):
    left_out = "name target_buffer target_buffer_name legacy_config"
    text = every_field("DataSourceConfig", but=left_out) + ' legacy_config: "version: 1"'
    if name in SETTINGS:
        want = {row["field"] for row in FIELDS if row["message"] == "DataSourceConfig"}
        want -= {"name", "target_buffer", "target_buffer_name", "buffer_exhausted_policy"}
        takes_options = SETTINGS[name] in ("ftrace_config", "perf_event_config")
        want -= {SETTINGS[name], "legacy_config" * takes_options}
    else:
        want = FOR_THE_SERVICE
    assert check(source(name, text)) == sorted(want)


@pytest.mark.parametrize("name, field", SETTINGS.items())
def test_our_sources_take_their_settings_or_name_those_that_they_ignore(check, name, field):
    (message,) = (row["of"] for row in FIELDS if row["field"] == field)
    assert check(source(name, f"{field} {{ {every_field(message)} }}")) == IGNORED.get(name, [])


@pytest.mark.parametrize(
    "machines, want", [('"board"', ["machine_name_filter"]), ('["board", "host"]', [])]
)
def test_a_filter_that_leaves_out_this_machine_is_named(check, machines, want):
    assert check(source("track_event", entry=f"machine_name_filter: {machines}")) == want


def test_a_field_that_asks_for_nothing_is_not_named(check):
    assert check("notify_traceur: false statsd_logging: STATSD_LOGGING_DISABLED") == []


def test_a_field_from_a_later_perfetto_is_named_once_by_its_number(check):
    def field(number, data=b""):
        return wire.varint(number << 3 | 2) + wire.varint(len(data)) + data

    ours = field(1, b"linux.ftrace") + field(100, field(900) + field(12, field(901)))
    theirs = field(1, b"track_event") + field(902)
    config = field(2, field(1, ours)) + field(2, field(1, theirs)) + field(903) * 2
    assert check(config) == ["903", "ftrace_config.900", "ftrace_config.compact_sched.901"]


def test_a_standing_sessions_config_is_checked(check):
    text = 'session { name: "a" continuous { } trace_config { priority_boost { priority: 1 } } }'
    assert check(text) == ["priority_boost"]


def test_what_we_ship_and_show_has_no_ignored_field(check):
    texts = [path.read_text() for path in ROOT.glob("packaging/configs/*.cfg")]
    texts += [block(f"docs/{page}.md", "data_sources {") for page in ("ftrace-config", "probes")]
    texts += [block(f"docs/{page}.md", "session {") for page in ("standing", "tutorial")]
    assert [check(text) for text in texts] == [[]] * len(texts)
