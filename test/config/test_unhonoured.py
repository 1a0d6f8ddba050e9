"""`check` names the fields that the manual's tables call ignored.
Perfetto's own list of fields is the input."""
import csv
import re

import pytest

from support import ROOT, filters, wire
from support.manual import block
from support.marks import upstream
from support.product import run
from support.scripted import Consumer
from support.stand_ins import Root

with open(ROOT / "test/product/perfetto-v58.2/fields.tsv") as file:
    FIELDS = list(csv.DictReader((line for line in file if line[0] != "#"), delimiter="\t"))
SETTINGS = {
    "android.log": "android_log_config",
    "android.packages_list": "packages_list_config",
    "android.system_property": "android_system_property_config",
    "linux.frozen_ftrace": "frozen_ftrace_config",
    "linux.ftrace": "ftrace_config",
    "linux.inode_file_map": "inode_file_config",
    "linux.perf": "perf_event_config",
    "linux.process_stats": "process_stats_config",
    "linux.sys_stats": "sys_stats_config",
    "linux.sysfs_power": None,
    "linux.system_info": "system_info_config",
    "linux.systemd_journald": "journald_config",
    "traceferry.libraries": "ftrace_config",
}


def table(page, heading):
    """From each name in the first column to those in the last two: honoured, and ignored."""
    section = (ROOT / "docs" / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]
    names = re.compile(r"`([\w.]+)`").findall
    return {name: (names(row[-2]), names(row[-1])) for row in rows for name in names(row[0])}


SERVICE_TABLE = table("service.md", "Config fields")
SOURCE_TABLE = table("producer.md", "Data sources")
FOR_THE_SERVICE = SERVICE_TABLE["DataSourceConfig"][1]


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


def fields_of(message):
    return [row for row in FIELDS if row["message"] == message]


def every_field(message, but="", **given):
    """Sets each of the message's fields, in text format."""
    values = {"message": " {}", "string": ': "a"', "bytes": ': "a"', "bool": ": true"}
    given = {"priority_boost": "policy: 1 priority: 0"} | given
    rows = [row for row in fields_of(message) if row["field"] not in but.split()]
    assert rows
    return " ".join(
        f"{name} {{ {given[name]} }}" if name in given else name + values.get(kind, ": 1")
        for name, kind in ((row["field"], row["type"]) for row in rows)
    )


def source(name, settings="", entry=""):
    return f'data_sources {{ {entry} config {{ name: "{name}" {settings} }} }}'


def test_the_services_table_has_every_field():
    for message, (honoured, ignored) in SERVICE_TABLE.items():
        # The other fields of a DataSourceConfig are the settings of one source or another.
        wanted = [
            row["field"]
            for row in fields_of(message)
            if message != "DataSourceConfig" or int(row["number"]) < 100 or row["type"] != "message"
        ]
        assert sorted(honoured + ignored) == sorted(wanted), message


def test_check_names_the_fields_that_the_services_table_calls_ignored(check):
    places = {
        "": "TraceConfig",
        "buffers.": "TraceConfig.BufferConfig",
        "builtin_data_sources.": "TraceConfig.BuiltinDataSource",
        "compression.": "TraceConfig.CompressionConfig",
        "guardrail_overrides.": "TraceConfig.GuardrailOverrides",
        "incremental_state_config.": "TraceConfig.IncrementalStateConfig",
        "producers.": "TraceConfig.ProducerConfig",
        "session_semaphores.": "TraceConfig.SessionSemaphore",
    }
    nested = {place[:-1]: every_field(message) for place, message in places.items() if place}
    text = every_field("TraceConfig", but="data_sources trace_filter", **nested)
    want = [place + name for place, of in places.items() for name in SERVICE_TABLE[of][1]]
    assert check(text) == sorted(want)

    # These cannot stand beside all of the others.
    trigger = every_field("TraceConfig.TriggerConfig.Trigger")
    triggers = every_field("TraceConfig.TriggerConfig", but="trigger_mode", triggers=trigger)
    rules = f"rules {{ {every_field('TraceConfig.TraceFilter.StringFilterRule')} }}"
    chains = f"string_filter_chain {{ {rules} }} string_filter_chain_v54 {{ {rules} }}"
    text = filters.as_text({}, f'bytecode: "a" bytecode_overlay_v54: "" {chains}')
    text += source(
        "track_event",
        entry=every_field("TraceConfig.DataSource", but="config") + ' machine_name_filter: "host"',
    )
    assert check(f"{text} trigger_config {{ trigger_mode: 2 {triggers} }}") == []
    rest = set(SERVICE_TABLE) - {*places.values(), "DataSourceConfig"}
    assert len(rest) == 5 and not any(SERVICE_TABLE[message][1] for message in rest)


def test_the_producers_table_has_our_sources():
    assert run("list", "--sources").stdout.split() == sorted(SETTINGS)
    assert set(SETTINGS) < set(SOURCE_TABLE)
    assert not any(any(SOURCE_TABLE[name]) for name in set(SOURCE_TABLE) - set(SETTINGS))


@upstream
def test_the_producers_table_has_every_source_of_upstream(peers, start_service):
    start_service()
    root = Root(peers.work, peers.work, peers.bin.parent)
    peers.start_producer(*root.wrap(peers.bin / "traced_probes"))
    offered = {entry["ds_descriptor"]["name"] for entry in Consumer(peers).state()["data_sources"]}
    assert len(offered) > 15 and offered <= set(SOURCE_TABLE)


@pytest.mark.parametrize("name", [*SETTINGS, "track_event"])
def test_each_ignored_field_of_a_data_source_is_named(check, name):
    left_out = "name target_buffer target_buffer_name legacy_config"
    text = every_field("DataSourceConfig", but=left_out) + ' legacy_config: "version: 1"'
    if name in SETTINGS:
        want = {row["field"] for row in FIELDS if row["message"] == "DataSourceConfig"}
        want -= {"name", "target_buffer", "target_buffer_name", "buffer_exhausted_policy"}
        want -= {"priority_boost"}
        takes_options = SETTINGS[name] in ("ftrace_config", "perf_event_config")
        want -= {SETTINGS[name], "legacy_config" * takes_options}
    else:
        want = FOR_THE_SERVICE
    assert check(source(name, text)) == sorted(want)


@pytest.mark.parametrize("name, field", [item for item in SETTINGS.items() if item[1]])
def test_our_sources_take_their_settings_or_name_those_that_they_ignore(check, name, field):
    (message,) = (row["of"] for row in FIELDS if row["field"] == field)
    honoured, ignored = SOURCE_TABLE["linux.ftrace" if field == "ftrace_config" else name]
    assert sorted(honoured + ignored) == sorted(row["field"] for row in fields_of(message))
    want = sorted(f"{field}.{setting}" for setting in ignored)
    assert check(source(name, f"{field} {{ {every_field(message)} }}")) == want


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
    text = 'session { name: "a" continuous { } trace_config { notify_traceur: true } }'
    assert check(text) == ["notify_traceur"]


def test_what_we_ship_and_show_has_no_ignored_field(check):
    texts = [path.read_text() for path in ROOT.glob("packaging/configs/*.cfg")]
    texts += [block(f"docs/{page}.md", "data_sources {") for page in ("ftrace-config", "probes")]
    texts += [block(f"docs/{page}.md", "session {") for page in ("standing", "tutorial")]
    assert [check(text) for text in texts] == [[]] * len(texts)
