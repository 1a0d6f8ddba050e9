"""CTF 2, with the LTTng and the libbabeltrace2 of Debian testing."""

import json
import os
import pathlib
import shutil
import struct
import subprocess
import uuid

import pytest

from support.product import SANITIZED, missing, run

# It records only programs of its own, in namespaces of its own, and leaves the kernel alone.
RECORD = """
mount --bind "$0/usr" usr; mount -t proc proc proc; mount --bind /dev/null dev/null
HOME=/tmp chroot . /usr/bin/dash -ec '
lttng-sessiond --daemonize --no-kernel
lttng create t -o /tmp/out; lttng enable-event -u "lttng_ust_libc:*"
lttng add-context -u -t vpid -t vtid -t procname; lttng start
for round in 1 2; do
    LD_PRELOAD=liblttng-ust-libc-wrapper.so.1 ls -lR /usr/lib >/dev/null
    [ $round = 2 ] || lttng rotate
done
lttng stop; lttng destroy'
"""


@pytest.fixture(scope="module")
def testing(fetch):
    """Runs a program with the libraries of Debian testing, and returns what it prints."""
    if os.uname().machine != "x86_64":
        pytest.skip("the packages are for x86-64")
    root = (
        fetch(
            "packages",
            "forky",
            "amd64",
            "babeltrace2",
            "lttng-tools",
            "liblttng-ust-dev",
            "dash",
            "coreutils",
        )
        / "root"
    )
    libraries = root / "usr/lib/x86_64-linux-gnu"

    def run_there(program, *arguments):
        loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
        plugins = {"BABELTRACE_PLUGIN_PATH": str(libraries / "babeltrace2/plugins")}
        command = [*loader, root / "usr/bin" / program, *arguments]
        result = subprocess.run(command, env=os.environ | plugins, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    run_there.root = root
    return run_there


@pytest.fixture(scope="module")
def lttng_trace(testing, tmp_path_factory):
    if os.geteuid():
        missing("only root can run this LTTng in a root folder")
    work = tmp_path_factory.mktemp("lttng")
    for folder in ("usr", "proc", "dev/shm", "tmp", "var/run", "etc"):
        (work / folder).mkdir(parents=True)
    for name in ("lib", "lib64", "bin"):
        (work / name).symlink_to(f"usr/{name}")
    (work / "dev/null").touch()
    (work / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/sh\n")
    command = ["unshare", "-mnpf", "sh", "-ec", RECORD, testing.root]
    subprocess.run(command, cwd=work, check=True, capture_output=True, timeout=120)
    assert next(work.glob("tmp/out/**/metadata")).read_bytes().startswith(b"\x1e")
    return work / "tmp/out"


def events_in(path):
    events = map(json.loads, run("dump", "--json", path).stdout.splitlines())
    return [(event["name"], event["fields"]) for event in events]


def test_an_lttng_trace_has_the_events_that_babeltrace2_lists(testing, lttng_trace, tmp_path):
    lines = testing("babeltrace2", "--clock-cycles", "--no-delta", lttng_trace).splitlines()
    wanted = sorted(line.split()[2].rstrip(":") for line in lines)
    testing(SANITIZED, "convert", lttng_trace, "-o", tmp_path / "out.pftrace")
    found = [name for name, _ in events_in(tmp_path / "out.pftrace")]
    assert len(wanted) > 1000 and sorted(found) == wanted


def test_traces_of_two_boots_are_kept_apart(testing, lttng_trace, tmp_path):
    boot_id = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    shutil.copytree(lttng_trace, tmp_path / "other")
    path, _ = tmp_path.glob("other/**/metadata")  # one for each side of the rotation
    path.write_text(path.read_text().replace(boot_id, str(uuid.uuid4())))
    report = json.loads(testing(SANITIZED, "report", "--json", tmp_path / "other"))
    assert len(report["machines"]) == 2


def integer(length, kind="unsigned-integer", **more):
    return {"type": f"fixed-length-{kind}", "length": length, "byte-order": "little-endian", **more}


def structure(**members):
    listed = [{"name": name, "field-class": kind} for name, kind in members.items()]
    return {"type": "structure", "member-classes": listed}


@pytest.fixture
def handmade(tmp_path):
    """Two events, with each kind of field that CTF 1.8 lacks."""
    place = {"origin": "event-record-payload"}
    payload = structure(
        flag=integer(8, "boolean"),
        bits=integer(8, "bit-array"),
        size={"type": "variable-length-unsigned-integer"},
        blob={"type": "dynamic-length-blob", "length-field-location": place | {"path": ["size"]}},
        maybe={
            "type": "optional",
            "selector-field-location": place | {"path": ["size"]},
            "selector-field-ranges": [[1, 9]],
            "field-class": integer(8),
        },
    )
    header = structure(time=integer(64, roles=["default-clock-timestamp"]))
    pieces = [
        {"type": "preamble", "version": 2},
        {"type": "clock-class", "id": "c", "frequency": 10**9},
        {
            "type": "data-stream-class",
            "default-clock-class-id": "c",
            "packet-context-field-class": header,
            "event-record-header-field-class": header,
        },
        {"type": "event-record-class", "name": "kinds", "payload-field-class": payload},
    ]
    folder = tmp_path / "trace"
    folder.mkdir()
    (folder / "metadata").write_text("".join(f"\x1e{json.dumps(piece)}\n" for piece in pieces))
    events = struct.pack("<Q", 10) + b"\1\x81\2\xab\x00\7" + struct.pack("<Q", 20) + b"\0\0\0"
    (folder / "stream").write_bytes(struct.pack("<Q", 0) + events)
    return folder


def test_the_new_kinds_of_field(testing, handmade, tmp_path):
    testing(SANITIZED, "convert", handmade, "-o", tmp_path / "out.pftrace")
    assert [fields for _, fields in events_in(tmp_path / "out.pftrace")] == [
        {"flag": True, "bits": 0x81, "size": 2, "blob": "ab00", "maybe": {"value": 7}},
        {"flag": False, "bits": 0, "size": 0, "blob": "", "maybe": {}},
    ]


def test_an_older_library_names_the_version_that_is_needed(handmade):
    version = subprocess.check_output(["pkg-config", "--modversion", "babeltrace2"], text=True)
    if not version.startswith("2.0"):
        pytest.skip("this system's library reads CTF 2")
    result = run("dump", handmade)
    assert result.returncode == 1 and "is CTF 2" in result.stderr and "2.1" in result.stderr
