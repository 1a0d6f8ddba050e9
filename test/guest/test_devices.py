"""The device profile and the Debian package, in guests that are booted for them."""
import json
import shutil

import pytest

from support import ROOT, guest as qemu, stacks, versions
from support.boards import COMPILERS, build_device
from support.compiled import SOURCES, build, tool
from support.manual import block
from support.marked import check_marked
from support.marks import long
from support.messages import NOTHING_LOST, complaints
from support.product import OPTIMISED, check_importable
from support.standing import flight, session
from support.trace import Trace, timeline

MARK = "i=0; while [ $i -lt 2000 ]; do echo n$i >trace_marker; i=$((i + 1)); done; sleep 0.1"


def add_probed_programs(folder, architecture):
    compiler, marked = f"{COMPILERS[architecture]}-gcc", SOURCES / "marked.c"
    flags = ["-static", "-g0", f"-I{ROOT}/include"]
    library = build(
        folder.parent.parent / "o", *flags, "-c", "-DLIBRARY", sources=[marked], compiler=compiler
    )
    build(folder / "marked", *flags, sources=[marked, library], compiler=compiler)
    flags += ["-marm"] * (architecture == "armhf")
    build(folder / "ship", *flags, sources=[SOURCES / "ship.c"], compiler=compiler)


def check_probes(guest, architecture):
    """Markers, a return, and the kernel's BTF, which Debian's kernels for armhf and s390x lack."""
    record = "traceferry record -o /tmp/out -e task_rename"
    assert NOTHING_LOST in guest.run(f"{record} -- marked")
    check_marked(Trace(guest.fetch("/tmp/out")))
    by_btf = "-p 'vfs_write count'" * (architecture == "arm64")
    ship = "-x /bin/ship -p 'ship%return $arg1:s32 $retval:s32'"
    guest.run(f"{record} --only-command {by_btf} {ship} -- sh -c 'ship; echo 1234 >/dev/null'")
    assert [found.args for found in timeline(Trace(guest.fetch("/tmp/out")))[0]] == [
        {"arg1": 251, "retval": 257}
    ] + [{"count": 5}] * bool(by_btf)


def add_sampled_programs(fetch, root, architecture):
    """With Debian's C library. Compilers for 32-bit Arm write unwinding rules only if asked."""
    compiler, flags = f"{COMPILERS[architecture]}-gcc", ["-funwind-tables"]
    libraries = fetch("packages", "bookworm", architecture, "libc6") / "root/lib"
    shutil.copytree(libraries, root / "lib", symlinks=True)
    stacks.build_cases(root / "bin", *flags, compiler=compiler)
    flags += stacks.NO_FRAME_POINTERS
    build(root / "bin/burn", *flags, sources=[stacks.PROGRAMS / "burn.c"], compiler=compiler)


def check_stacks(guest, architecture):
    load = "timeout 2 burn 1000000; cases signal"  # as many samples on a fast host as on a slow one
    guest.run(f"traceferry record --profile=100 -o /tmp/out -- sh -c '{load}'")
    found = stacks.samples(Trace(guest.fetch("/tmp/out")))
    for function, callers in {
        "heavy": ["main", "qsort_r"],
        "light": ["helper"],
        "spin": ["main", "interrupted", "handler"],
    }.items():
        running = stacks.running_in(found, function)
        # `readelf -u` shows that Debian's C library for armhf has no rule for a thread's start.
        is_cut = architecture == "armhf" and function == "light"
        whole = [each for each in running if each.has(*callers) and each.is_cut == is_cut]
        # Arm's rules do not hold in the few instructions that build and remove a frame.
        assert running and len(whole) >= 0.9 * len(running), [each.names for each in running]


@pytest.mark.parametrize(
    "architecture, kernel, page_size",
    [
        ("arm64", ("trixie", "arm64-16k"), 16384),
        pytest.param("armhf", ("bookworm", "armhf"), 4096, marks=long),
        pytest.param("s390x", ("bookworm", "s390x"), 4096, marks=long),
    ],
    ids=list(COMPILERS),
)
def test_a_static_build_records_live(fetch, tmp_path, architecture, kernel, page_size):
    program = build_device("--static", architecture)
    assert program.stat().st_size <= 2_300_000
    (tmp_path / "root/bin").mkdir(parents=True)
    shutil.copy(program, tmp_path / "root/bin")
    add_probed_programs(tmp_path / "root/bin", architecture)
    has_unwinder = architecture != "s390x"
    if has_unwinder:
        add_sampled_programs(fetch, tmp_path / "root", architecture)
    with qemu.boot(fetch("kernel", *kernel), tmp_path, architecture=architecture) as guest:
        check_probes(guest, architecture)
        if has_unwinder:
            check_stacks(guest, architecture)
        output = guest.run(
            "traceferry record -z -o /tmp/out -e ftrace/print -e sched_switch -e hrtimer_start "
            f"-e kmalloc -- sh -c '{MARK}'"
        )
        trace = Trace(guest.fetch("/tmp/out"))
        versions.note(f"kernel {' '.join(kernel)}", guest.run("uname -rv"))
    check_importable(trace)
    assert trace.markers == [f"n{i}" for i in range(2000)] and NOTHING_LOST in output
    assert trace.all("system_info")[0]["page_size"] == page_size
    assert "sleep" in {event.fields["next_comm"] for event in trace.named("sched_switch")}
    timers = trace.named("hrtimer_start")
    assert "hrtimer_wakeup" in {event.symbols.get(event.fields["function"]) for event in timers}


@long
@pytest.mark.parametrize("architecture", ["armhf", "s390x"])
def test_32_bits_and_big_endian_convert_as_this_machine_does(
    fetch, recorded, tmp_path, architecture
):
    """The device profile leaves these formats out, but a distribution's build has them."""
    program = build_device("--static", architecture, tmp_path / "build", "-Dconvert=enabled")
    (tmp_path / "root/bin").mkdir(parents=True)
    shutil.copy(program, tmp_path / "root/bin")
    inputs = shutil.copytree(recorded, tmp_path / "root/traces")
    script = """for input in trace-cmd-*/v6.dat; do
        traceferry convert $input -o out 2>/dev/null
        traceferry convert out --to ctf -o ctf 2>/dev/null
        { cat ctf/*; traceferry dump $input; traceferry report --json out; } >all
        wc -c <all; md5sum <all
    done"""
    kernel = fetch("kernel", "bookworm", architecture)
    with qemu.boot(kernel, tmp_path, architecture=architecture) as guest:
        got = guest.run(f"cd /traces; {script}")
    want = tool("sh", "-c", f"PATH={OPTIMISED.parent}:$PATH; {script}", cwd=inputs).split()
    assert got.split() == want and min(map(int, want[::3])) > 100_000


@long
def test_the_tree_for_a_board_follows_new_options(tmp_path):
    root = tmp_path / "root"
    for options in [], ["-Dperfetto_names=true"], []:
        build_device("native", tmp_path, *options)
        assert (root / "usr/bin/traced").exists() == bool(options)
    for path in (
        "etc/traceferry/traceferry.cfg",
        "etc/traceferry/conf.d",
        "etc/init.d/S60traceferry",
        "usr/lib/systemd/system/traceferry.service",
    ):
        assert (root / path).exists()


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """The Debian package, built from the last commit."""
    work = tmp_path_factory.mktemp("package")
    tool("git", "clone", ROOT, work / "source")
    tool("dpkg-buildpackage", "-b", "--no-sign", cwd=work / "source")
    return next(work.glob("traceferry_*.deb"))


@pytest.fixture
def systemd(fetch, package, tmp_path_factory):
    """A freshly booted guest that runs systemd, with the package installed."""
    work = tmp_path_factory.mktemp("systemd")
    system = fetch("packages", "bookworm", "amd64", "systemd", "mount", "libuv1", "libprotobuf-c1")
    shutil.copytree(system / "root", work / "root", symlinks=True)
    tool("dpkg-deb", "-x", package, work / "root")
    (work / "root/etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
    (work / "root/etc/machine-id").write_text("")
    (work / "root/var/tmp").mkdir(parents=True, exist_ok=True)
    with qemu.boot(fetch("kernel", "bookworm"), work) as guest:
        guest.run(
            "ln -s /usr/bin/traceferry /bin; echo 1408 >buffer_size_kb\n"
            "until systemctl -q is-active basic.target; do sleep 1; done"
        )
        versions.note("kernel bookworm", guest.run("uname -rv"))
        yield guest
    shutil.rmtree(work)


def in_guest(guest, script):
    """Runs a script, and shows the end of systemd's journal if it fails."""
    try:
        return guest.run(script)
    except RuntimeError as error:
        pytest.fail(f"{error}\n{guest.run('journalctl -n 40')}")


@long
@pytest.mark.xdist_group("systemd")
def test_the_unit_with_standing_sessions(systemd):
    in_guest(systemd, "systemctl start traceferry; sleep 0.5; systemctl reload traceferry")
    trace = Trace(systemd.fetch(in_guest(systemd, "traceferry snapshot 2>/dev/null")))
    assert "sleep" in {event.fields["next_comm"] for event in trace.named("sched_switch")}
    assert json.loads(in_guest(systemd, "traceferry status --json"))["sessions"][0][
        "reserved_bytes"
    ]
    in_guest(systemd, "traceferry record --system --libraries -o /tmp/out -- systemctl --version")
    assert b"libsystemd-shared" in systemd.fetch("/tmp/out")

    # All three processes at once, so that only the journal can put tracefs back.
    in_guest(
        systemd,
        """old=$(ls instances | head -n 1); systemctl kill -s KILL traceferry
        until [ ! -d instances/$old ] && systemctl -q is-active traceferry; do sleep 0.2; done
        traceferry snapshot; systemctl stop traceferry""",
    )
    assert in_guest(systemd, "systemctl show -P Result traceferry; ls instances") == "success"


def put(guest, path, text):
    (guest.share / "put").write_text(text)
    guest.run(f"mkdir -p $(dirname {path}); cat /share/put >{path}")


@long
@pytest.mark.xdist_group("systemd")
def test_a_broken_drop_in_fails_alone_and_the_watchdog_restarts_a_frozen_producer(systemd):
    for name, text in {
        "a": session("a"),
        "b": "session { name 'b' }",
        "c": flight(name="c"),
    }.items():
        put(systemd, f"/etc/traceferry/conf.d/{name}.cfg", text)
    put(
        systemd, "/etc/systemd/system/traceferry.service.d/fast.conf", "[Service]\nWatchdogSec=24\n"
    )
    status = json.loads(
        in_guest(
            systemd, "systemctl daemon-reload; systemctl start traceferry; traceferry status --json"
        )
    )
    assert {s["name"]: s["state"] for s in status["sessions"]} == dict.fromkeys(
        ["crash", "a", "c"], "started"
    )
    problem, status = in_guest(systemd, "traceferry status --check || echo $?").splitlines()
    assert "conf.d/b.cfg:1:" in problem and status == "1"
    output = in_guest(
        systemd,
        """systemctl reload traceferry 2>/dev/null || echo refused
        rm /etc/traceferry/conf.d/b.cfg; systemctl reload traceferry
        sleep 30; systemctl show -P NRestarts traceferry; kill -STOP $(pidof tf-producer)
        until [ $(systemctl show -P NRestarts traceferry) = 1 ]; do sleep 1; done
        until systemctl -q is-active traceferry; do sleep 1; done
        traceferry status --check; traceferry info /var/lib/traceferry/crash-*
        journalctl -o cat -u traceferry""",
    )
    assert output.startswith("refused\n0\nhealthy\n") and "Watchdog timeout" in output
    assert "Trigger   the producer is stalled" in output


@long
@pytest.mark.xdist_group("systemd")
def test_the_manuals_uploader_takes_every_finished_file_once(systemd):
    for path in (
        "/etc/systemd/system/trace-upload.path",
        "/etc/systemd/system/trace-upload.service",
        "/usr/local/bin/trace-upload",
    ):
        put(systemd, path, block("docs/fleet.md", f"# {path}"))
    put(
        systemd,
        "/usr/local/bin/send",
        '#!/bin/sh\ncp "$1" /tmp && echo "$(id -u) ${1##*/}" >>/tmp/sent\n',
    )
    put(
        systemd,
        "/etc/traceferry/conf.d/a.cfg",
        "file_group: 'upload'" + session(mode="continuous { file_kb: 32 flush_period_ms: 100 }"),
    )
    sent = in_guest(
        systemd,
        f"""echo upload:x:500:500::/:/bin/sh >>/etc/passwd; echo upload:x:500: >>/etc/group
        chmod +x /usr/local/bin/*; systemctl daemon-reload
        systemctl start traceferry trace-upload.path
        for round in 1 2; do
            {MARK}; traceferry rotate s >/dev/null; traceferry snapshot >/dev/null 2>&1
            systemctl restart traceferry
        done
        traceferry stop s; while ls /var/lib/traceferry | grep -q .; do sleep 1; done
        cat /tmp/sent""",
    )
    users, names = zip(*map(str.split, sent.splitlines()))
    assert set(users) == {"500"}
    for name in ("s", "crash"):
        numbers = sorted(int(path.split("-")[1]) for path in names if path.startswith(f"{name}-"))
        assert numbers == [*range(1, len(numbers) + 1)] and len(numbers) >= 2
    markers = [
        text
        for name in sorted(names)
        if name[0] == "s"
        for text in Trace(systemd.fetch(f"/tmp/{name}")).markers
    ]
    assert markers == [f"n{i}" for i in range(2000)] * 2


@long
@pytest.mark.xdist_group("systemd")
def test_the_producers_unit_alone_starts_and_refuses_an_untrusted_service(systemd):
    output = in_guest(
        systemd,
        """rm -rf /run/perfetto; echo mallory:x:1001:1001::/:/bin/sh >>/etc/passwd
        pid=$(su mallory -c 'traceferry service --background')
        systemctl start traceferry-producer; su mallory -c 'traceferry status --json'
        systemctl stop traceferry-producer; kill $pid; journalctl -o cat -u traceferry-producer""",
    )
    assert '"producers":[]' in output and "mallory (1001)" in output


@long
@pytest.mark.xdist_group("systemd")
def test_the_units_in_place_of_upstreams(systemd):
    units = "traceferry-service traceferry-producer"
    output = in_guest(
        systemd,
        f"""systemctl start {units}
        traceferry record --system -e ftrace/print -o /tmp/out -- sh -c '{MARK}'
        systemctl stop {units}; systemctl show -P Result {units}""",
    )
    assert Trace(systemd.fetch("/tmp/out")).markers == [f"n{i}" for i in range(2000)]
    assert output.split()[-2:] == ["success"] * 2 and complaints(output) == []
