"""Polled counters and the process table in `dump`, `report` and `convert`; and `info`."""
import csv
import io
import json

import pytest

from support.handmade_traces import bundle, mark, of_service, switch
from support.other_tracers import babeltrace, dump, report, succeed, to_ctf

S = 10**9
SYSTEM = {
    "meminfo": [{"key": 2, "value": 1000}],
    "vmstat": [{"key": 1, "value": 11}],
    "cpu_stat": [{"cpu_id": 1, "user_ns": 12, "steal_ns": 13}],
    "num_forks": 14,
    "num_irq_total": 15,
    "num_irq": [{"irq": 9, "count": 16}],
    "num_softirq": [{"irq": 3, "count": 17}],
    "devfreq": [{"key": "bus", "value": 18}],
    "cpufreq_khz": [0, 19],
    "buddy_info": [{"node": "0", "zone": "DMA", "order_pages": [20, 21]}],
    "disk_stat": [{"device_name": "sda", "write_sectors": 22}],
    "psi": [{"resource": 4, "total_ns": 23}],
    "thermal_zone": [{"name": "thermal_zone0", "type": "soc", "temp": 24}],
    "cpuidle_state": [{"cpu_id": 1, "cpuidle_state_entry": [{"state": "C1", "duration_us": 25}]}],
    "gpufreq_mhz": [26],
    "slab_info": [{"name": "dentry", "num_slabs": 27}],
}
NAMES = """vmstat.nr_free_pages cpu1.user_ns cpu1.steal_ns forks irq.total irq.9 softirq.3
    devfreq.bus_hz cpu1.frequency_khz buddyinfo.node0.DMA.order0 buddyinfo.node0.DMA.order1
    disk.sda.write_sectors psi.io_full_ns thermal_zone0.soc_celsius cpu1.idle.C1_us
    gpu0.frequency_mhz slab.dentry.slabs""".split()
WANT = {"meminfo.MemFree_kb": 1000} | dict(zip(NAMES, range(11, 28), strict=True))


def process(name="app"):
    entry = {"pid": 7, "ppid": 1, "uid": 0, "cmdline": [name, "-v"]}
    return {"timestamp": S, "process_tree": {"processes": [entry]}}


def usage(time, **values):
    return {"timestamp": time, "process_stats": {"processes": [{"pid": 7} | values]}}


def rows(*paths):
    text = succeed("convert", *paths, "--to", "csv", "-o", "-").stdout
    heading, *rest = csv.reader(io.StringIO(text))
    assert heading == ["time", "name", "value"]
    return rest


def test_every_polled_value_is_a_counter(save, tmp_path):
    path = save({"timestamp": 2 * S + 5, "sys_stats": SYSTEM})
    assert {e["name"]: e["fields"]["value"] for e in dump(path)} == WANT
    assert {(e["kind"], e["time"]) for e in dump(path)} == {("counter", 2 * S + 5)}
    assert {row["name"]: row["last"] for row in report(path)["counters"]} == WANT
    assert sorted(rows(path)) == sorted(["2.000000005", k, str(v)] for k, v in WANT.items())
    to_ctf(path, tmp_path / "ctf")
    assert len(babeltrace(tmp_path / "ctf")[0]) == len(WANT)


def test_a_process_has_its_entry_and_its_counters(save):
    path = save(
        process(), usage(2 * S, vm_rss_kb=300, oom_score_adj=-900), usage(4 * S, vm_rss_kb=100)
    )
    assert [(e["name"], e["pid"], e["comm"], e["fields"]) for e in dump(path)] == [
        ("process", 7, "app", {"ppid": 1, "uid": 0, "cmdline": ["app", "-v"]}),
        ("process.vm_rss_kb", 7, "app", {"value": 300}),
        ("process.oom_score_adj", 7, "app", {"value": -900}),
        ("process.vm_rss_kb", 7, "app", {"value": 100}),
    ]
    summary = report(path)
    assert (summary["events"], summary["samples"], summary["duration"]) == (0, 3, 2 * S)
    assert summary["process_table"] == [
        {"pid": 7, "ppid": 1, "uid": 0, "peak_rss_kb": 300, "cmdline": ["app", "-v"]}
    ]
    sums = {"count": 2, "first": 300, "last": 100, "min": 100, "mean": 200, "max": 300}
    assert {"name": "process.vm_rss_kb (app 7)"} | sums in summary["counters"]
    assert "app -v" in succeed("report", path).stdout


def test_samples_change_nothing_that_is_said_of_kernel_events(save):
    events = bundle(0, switch(5 * S, 0, 7), switch(6 * S, 7, 0))
    alone, both = save(events), save(
        process(), usage(S, vm_rss_kb=1), events, usage(9 * S, vm_rss_kb=2)
    )
    for key in ("start", "end", "events", "event_types", "cpus"):
        assert report(both)[key] == report(alone)[key]
    assert "process" not in {e["name"] for e in dump(both)}
    assert dump(both, "--processes")[0]["name"] == "process"


def test_a_later_sample_does_not_stretch_the_events_to_the_filters_end(save):
    events = bundle(0, switch(5 * S, 0, 7), mark(6 * S, 7, "x"))
    summary = report(save(events, usage(9 * S, vm_rss_kb=2)), "--to", "8")
    assert (summary["end"], summary["threads"][0]["cpu_time"]) == (6 * S, S)


def test_a_markers_counter_is_chosen_by_its_own_name(save):
    texts = ["C|7|depth|1", "C|7|other|2", "C|7", "", "B|7|depth", "C|7|depth|3"]
    path = save(bundle(0, *(mark(n * S, 7, text) for n, text in enumerate(texts, 1))))

    def counters(*options):
        return [(row["name"], row["count"]) for row in report(path, *options)["counters"]]

    assert counters("-e", "depth") == [("depth (7)", 2)]
    assert counters("-e", "depth", "--from", "2") == [("depth (7)", 1)]
    assert counters("-e", "depth", "--cpu", "1") == []


@pytest.mark.parametrize(
    "name, cell",
    [
        ("=1+1", "'=1+1"),
        ("@x", "'@x"),
        ("-2", "'-2"),
        ("1/2", "'1/2"),
        ('a,"b', 'a,"b'),
        ("a;=1", "a;'=1"),
        ("\t=1", "'\\x09=1"),
    ],
)
def test_text_stays_text_in_a_spreadsheet(save, name, cell):
    path = save(bundle(0, mark(S, 7, f"C|7|{name}|-5\n"), mark(2 * S, 7, f"C|7|{name}|0.25")))
    assert rows(path) == [
        ["1.000000000", f"{cell} (7)", "-5"],
        ["2.000000000", f"{cell} (7)", "0.25"],
    ]


def test_a_trace_without_counters_gives_no_table(save, tmp_path):
    path = save(bundle(0, mark(S, 7, "C|7|no number|x")))
    result = succeed("convert", path, "--to", "csv", "-o", tmp_path / "out", status=1)
    assert "no counters" in result.stderr and not (tmp_path / "out").exists()


@pytest.mark.parametrize("option", ["--old-generic", "--no-compact-sched", "--self-describe=*"])
def test_an_encoding_that_cannot_be_applied_is_refused(save, tmp_path, option):
    path = save(bundle(0, mark(S, 7, "x")))
    result = succeed("convert", path, option, "-o", tmp_path / "out", status=1)
    assert "already encoded" in result.stderr and not (tmp_path / "out").exists()


def test_info_of_merged_files_has_what_they_share(save):
    def identity(number, **more):
        label = [{"key": 'a"b', "value": "\x1b[0m"}]
        return {"identity": {"host_name": "h", "file_number": number, "label": label} | more}

    forged = identity(9, host_name="forged")
    path = save(
        of_service(**identity(1)), forged, of_service(**identity(2)), bundle(0, mark(S, 7, "x"))
    )
    info = json.loads(succeed("info", "--json", path).stdout)
    assert (info["host_name"], info["file_number"], info["events"]) == ("h", None, 1)
    assert info["labels"] == {'a"b': "\x1b[0m"}
    assert [part["file_number"] for part in info["merged"]] == [1, 2]
    assert "\\x1b[0m" in succeed("info", path).stdout


def test_info_of_a_file_of_the_first_release(recorded):
    (path,) = recorded.glob("version-1/traces/crash-*")
    info = json.loads(succeed("info", "--json", path).stdout)
    assert (info["session"], info["host_name"], info["events"]) == ("crash", None, 20)
    assert info["kernel_release"] and "linux.ftrace" in info["data_sources"]
