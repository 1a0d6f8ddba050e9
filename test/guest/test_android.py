"""Support for Android, as far as a Debian guest with stand-in programs can test it."""
import os
import re
import subprocess

import pytest

from support import ROOT
from support.compiled import SOURCES, build
from support.marks import sanitized
from support.peers import ftrace
from support.product import OPTIMISED
from support.trace import Trace

pytestmark = pytest.mark.kernel("bookworm")
LAST_SYSCALL_OF_3_10 = 313
ATRACE = """#!/bin/sh
[ "$1" != --list_categories ] || exec echo "         gfx - Graphics"
printf '[%s]' "$@" >>/tmp/atrace.log; echo >>/tmp/atrace.log
case $* in *unknown*) echo 'error: unknown tracing category "unknown"' >&2; exit 1; esac
"""
GETPROP = """#!/bin/sh
case $1 in ro.build.version.sdk) cat /tmp/sdk;; ro.build.fingerprint) echo maker/phone;;
    ro.product.cpu.abi) echo x86_64;; esac
"""
VENDOR = "thermal_tj\n signal/signal_deliver\r\ngfx\n\n\tsignal/signal_generate\n absent/event\n"
USERSPACE = "[--only_userspace]"


@pytest.fixture
def phone(alone):
    """A guest with Android's folders, and scripts in place of its atrace and getprop."""
    for name, text in {"atrace": ATRACE, "getprop": GETPROP, "categories": VENDOR}.items():
        (alone.guest.share / name).write_text(text)
    alone.run(
        """mkdir -p /system/bin /vendor/etc/atrace /data/local/tmp; : >/tmp/atrace.log
        cp /share/atrace /share/getprop /system/bin; chmod +x /system/bin/*; echo 34 >/tmp/sdk
        cp /share/categories /vendor/etc/atrace/atrace_categories.txt"""
    )
    yield alone
    if alone.producer:
        alone.stop_producer()
    alone.run("rm -r /system /vendor /data")


def atrace(*categories, apps=(), prefer_sdk=()):
    fields = {"categories": categories, "apps": apps, "categories_prefer_sdk": prefer_sdk}
    return ftrace(
        config=" ".join(f'atrace_{key}: "{name}"' for key in fields for name in fields[key])
    )


def atrace_calls(phone):
    return phone.run("cat /tmp/atrace.log").splitlines()


@sanitized
def test_atrace_gets_the_union_of_the_sessions_and_the_vendors_events_are_added(phone):
    phone.start_producer()
    assert "Graphics" in phone.run("perfetto --query-raw")
    first = phone.start(atrace("gfx", apps=["com.a:remote", "$(reboot); b"]))
    phone.record(atrace("gfx"))
    phone.record(atrace("am"), "mark 'B|1|x'; kill -CONT $$")
    trace = first.stop()
    assert trace.names == {"print", "signal_generate"} and trace.stat(1, "atrace_errors") is None
    start = f"[--async_start]{USERSPACE}%s[gfx][-a][$(reboot); b,com.a:remote]"
    assert atrace_calls(phone) == [
        start % "",
        start % "[am]",
        start % "",
        f"[--async_stop]{USERSPACE}",
    ]


def test_atraces_errors_reach_the_trace_and_no_name_becomes_an_option(phone):
    phone.start_producer()
    trace = phone.record(atrace("unknown", "-o/tmp/x", apps=["a,b"]), "mark x")
    errors = trace.stats(1)["atrace_errors"]
    assert 'category "unknown"' in errors and '"-o/tmp/x" cannot' in errors and '"a,b"' in errors
    assert atrace_calls(phone)[0] == f"[--async_start]{USERSPACE}[unknown]" and trace.markers == [
        "x"
    ]


def test_a_session_that_wants_a_category_without_the_sdk_wins(phone):
    phone.run("echo 36 >/tmp/sdk")
    phone.start_producer()
    first = phone.start(atrace("am", "gfx", prefer_sdk=["am", "gfx"]))
    phone.record(atrace("gfx"))
    first.stop()
    lists = [
        line.removeprefix("[--prefer_sdk]") for line in atrace_calls(phone) if "prefer_sdk" in line
    ]
    assert lists == ["[am][gfx]", "[am]", "[am][gfx]", ""]


def test_before_android_9_atrace_runs_only_for_a_first_session(phone):
    phone.run("echo 27 >/tmp/sdk")
    phone.start_producer()
    first = phone.start(atrace("am"))
    assert "before Android 9" in phone.record(atrace("gfx")).stats(1)["atrace_errors"]
    first.stop()
    assert atrace_calls(phone) == ["[--async_start][am]", "[--async_stop]"]


def test_androids_sockets_and_tracefs_under_debugfs(phone):
    output = phone.run(
        """mkdir -p /dev/socket; cd /tmp
        unshare -m sh -ec '
            umount -l /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug
            service=$(traceferry service --background); producer=$(traceferry producer --background)
            until traceferry status | grep -q traced_probes; do usleep 50000; done
            traceferry record --system -e ftrace/print -o /tmp/out -- \\
                sh -c "echo x >/sys/kernel/debug/tracing/trace_marker"
            ls /dev/socket; kill $producer $service'
        until_true rmdir /dev/socket 2>/dev/null"""
    )
    trace = phone.trace("/tmp/out")
    assert trace.markers == ["x"] and output.split()[-2:] == ["traced_consumer", "traced_producer"]
    (system,) = trace.all("system_info")
    assert (system["android_build_fingerprint"], system["android_sdk_version"]) == (
        "maker/phone",
        34,
    )


def test_with_only_the_system_calls_of_linux_3_10(alone):
    alone.run(
        f"confined syscalls {LAST_SYSCALL_OF_3_10} traceferry record -e ftrace/print -o /tmp/out "
        "-- sh -c 'for i in $(seq 2000); do echo n$i >trace_marker; done'"
    )
    assert alone.trace("/tmp/out").markers == [f"n{i + 1}" for i in range(2000)]


ADB = """#!/usr/bin/env bash
# Hands each command to the test, through two pipes.
printf '%s\\0' "$@" >"$0.request" && cat "$0.reply"
"""


def serve_adb(phone, adb):
    """Runs one of adb's commands in the guest. Returns False when there are no more."""
    verb, *words = open(f"{adb}.request").read().split("\0")[:-1] or [None]
    if not verb:
        return False
    output = ""
    if verb == "shell":
        output = phone.run(f"PATH=$PATH:/system/bin; set +e; {words[0]}\ntrue")
    elif verb == "push":
        (phone.guest.share / "pushed").write_bytes((adb.parent / words[0]).read_bytes())
        phone.run(f"cp /share/pushed {words[1]}")
    else:
        (adb.parent / words[1]).write_bytes(phone.guest.fetch(words[0]))
    with open(f"{adb}.reply", "w") as reply:
        reply.write(output and f"{output}\r\n")
    return True


def test_the_script_pushes_records_and_pulls(phone, tmp_path):
    adb = tmp_path / "adb"
    adb.write_text(ADB)
    adb.chmod(0o755)
    for name in ("request", "reply"):
        os.mkfifo(f"{adb}.{name}")
    (tmp_path / "a config").write_text(atrace("am"))
    text = "it's $HOME; `x`"
    command = [ROOT / "tools/record-android", "--binary", OPTIMISED]
    command += ["-c", "a config", "-o", "a trace", "--"]
    command += ["sh", "-c", 'echo "$0" >/sys/kernel/tracing/trace_marker', text]
    with subprocess.Popen(
        ["sh", "-c", '"$@"; status=$?; : >adb.request; exit $status', "-", *command],
        cwd=tmp_path,
        start_new_session=True,
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
    ) as script:
        try:
            while serve_adb(phone, adb):
                continue
        except BaseException:
            os.killpg(script.pid, 9)
            raise
    assert script.returncode == 0 and Trace.read(tmp_path / "a trace").markers == [text]
    assert len(atrace_calls(phone)) == 2 and phone.run("ls /data/local/tmp") in ("", "traceferry-0")


def test_the_init_file_runs_standing_sessions(phone):
    """A helper stands in for init, which passes each socket under a name made of its file's."""
    rc = (ROOT / "packaging/android/traceferry.rc").read_text()
    (command,) = re.findall(r"^service \w+ /system/bin/(.*)", rc, re.M)
    sockets = " ".join(re.findall(r"^ +socket (\S+)", rc, re.M))
    build(phone.guest.share / "android_init", sources=[SOURCES / "android_init.c"])
    phone.run("mkdir -p /dev/socket /system/etc/traceferry")
    phone.write(
        "/system/etc/traceferry/traceferry.cfg",
        (ROOT / "packaging/android/traceferry.cfg").read_text(),
    )
    try:
        output = phone.run(
            f"""/share/android_init {sockets} -- {command} 2>/tmp/log & pid=$!
            until_true grep -q recording /tmp/log; traceferry status --check
            traceferry info $(traceferry snapshot); kill $pid; wait $pid"""
        )
    finally:
        phone.run("rm -r /dev/socket")
    assert (
        output.startswith("healthy")
        and "maker/phone" in output
        and "/data/misc/traceferry/crash-" in output
    )
