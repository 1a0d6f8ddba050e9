"""What users have stored with version 1 of each format. test/traces/version-1.tar.xz has files that
the first release wrote in a guest: 20 markers under standing.cfg, and `cat /proc/version` under
options.cfg and saved.probes."""
import json
import pathlib
import shutil

import pytest

from support import wire
from support.product import run

MARKERS = [f"n{i}" for i in range(20)]


@pytest.fixture
def stored(recorded):
    return recorded / "version-1"


def dump(path):
    result = run("dump", "--json", path)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    members = value.items() if isinstance(value, dict) else []
    return {path} | {key for name, item in members for key in keys(item, f"{path}.{name}")}


@pytest.mark.parametrize("name", ["crash", "all"])
def test_the_files_of_standing_sessions(stored, name):
    (path,) = stored.glob(f"traces/{name}-*")
    assert [event["fields"]["buf"].strip() for event in dump(path)] == MARKERS


def test_a_trace_with_probes_and_the_json_of_dump_and_report(stored):
    events = dump(stored / "probes.pftrace")
    then = [json.loads(line) for line in (stored / "dump.json").read_text().splitlines()]
    assert [{key: new[key] for key in old} for old, new in zip(then, events, strict=True)] == then
    report = json.loads(run("report", "--json", stored / "probes.pftrace").stdout)
    assert keys(json.loads((stored / "report.json").read_text())) <= keys(report)


def test_the_config_runs_on_its_old_files_and_status_keeps_its_keys(stored, daemon):
    shutil.copytree(stored / "traces", daemon.folder)
    daemon.start((stored / "standing.cfg").read_text().replace('directory: "traces"', ""))
    assert daemon.command("snapshot").stdout.startswith(f"{daemon.folder}/crash-0000000002-")
    status = json.loads(daemon.command("status", "--json").stdout)
    assert keys(json.loads((stored / "status.json").read_text())) <= keys(status)
    assert (status["version"], daemon.sessions()["crash"]["files"]) == (1, 2)


def test_options_and_saved_probes(stored, kernel):
    kernel.capture.event("sched/sched_process_exec")
    assert run("check", "-c", stored / "options.cfg", "--tracefs", kernel.path).returncode == 0
    assert run("probe", "--dry-run", "--load", stored / "saved.probes").stdout.split() == [
        *"p:probe/do_sys_openat2 do_sys_openat2+0 path=+0($arg2):ustring".split(),
        *"r:probe/do_sys_openat2__return do_sys_openat2+0 retval=$retval:s32".split(),
    ]


def test_a_journal(stored, peers, kernel):
    """Later fields win, so these make it a journal of this boot and this tracefs."""
    status = kernel.path.stat()
    boot_id = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    here = {"boot_id": boot_id, "device": status.st_dev, "inode": status.st_ino}
    folder = pathlib.Path(peers.env["TRACEFERRY_JOURNAL_DIR"])
    folder.mkdir(mode=0o700)
    journal = (stored / "killed.journal").read_bytes() + wire.encode(here, "Journal")
    (folder / "1-0.journal").write_bytes(journal)
    result = run("producer", "--cleanup-after-crash", "--tracefs", kernel.path, env=peers.env)
    settings = [(kernel.path / name).read_text().strip() for name in ("trace_clock", "tracing_on")]
    assert result.returncode == 0 and settings == ["local", "1"]
