"""The markers of traceferry.h, on real kernels. The values are those of test/programs/marked.c."""
import pytest

from support import ROOT
from support.compiled import build, build_marked, install
from support.marks import long, sanitized
from support.marked import check_marked
from support.messages import NOTHING_LOST, says
from support.standing import cause
from support.trace import timeline

PIPELINE = ROOT / "examples/pipeline.c"


def install_built(system, folder, source, *flags):
    install(system, build(folder / "app", f"-I{ROOT}/include", *flags, sources=[source]))


@sanitized
@pytest.mark.kernel("bookworm")
@pytest.mark.parametrize(
    "toolchain",
    [
        "gcc -std=c99",
        "clang++ -std=c++11 -flto -fuse-ld=lld -ffunction-sections -Wl,--gc-sections",
        *(
            pytest.param(toolchain, marks=long)
            for toolchain in ("gcc -O0 -s", "gcc -flto", "clang -O0 -fuse-ld=lld", "g++ -O0", "g++")
        ),
    ],
)
def test_a_command_and_its_library_need_no_option(alone, tmp_path, toolchain):
    install(alone, *build_marked(tmp_path, *toolchain.split()))
    assert alone.run("LD_LIBRARY_PATH=/tmp /tmp/marked") == "0 0"
    output = alone.run("LD_LIBRARY_PATH=/tmp traceferry record -o /tmp/out -- sh -c /tmp/marked")
    assert "1 1" in output.splitlines() and NOTHING_LOST in output
    check_marked(alone.trace("/tmp/out"))


@pytest.mark.kernel("bookworm")
def test_a_preloaded_library_in_lists_with_the_loaders_other_separators(alone, tmp_path):
    (tmp_path / "plain.c").write_text("int main(void) {}")
    (tmp_path / "early.c").write_text(
        """#include <traceferry.h>
        __attribute__((constructor)) static void start(void) { TRACEFERRY_INSTANT("early"); }"""
    )
    flags = [f"-I{ROOT}/include", "-shared", "-fPIC"]
    library = build(tmp_path / "libearly.so", *flags, sources=[tmp_path / "early.c"])
    install(alone, library, build(tmp_path / "plain", sources=[tmp_path / "plain.c"]))
    alone.run(
        "LD_LIBRARY_PATH='/none;/tmp' LD_PRELOAD='libc.so.6 libearly.so' "
        "traceferry record -o /tmp/out -- /tmp/plain"
    )
    assert [found.name for found in timeline(alone.trace("/tmp/out"))[0]] == ["early"]


@pytest.mark.kernel("forky")
def test_markers_beside_probes_and_across_threads(alone, tmp_path):
    install_built(alone, tmp_path, PIPELINE, "-O0")
    alone.record_once("--only-command -x /tmp/app -p 'decode%return $retval' -- /tmp/app")
    slices, counters = timeline(alone.trace("/tmp/out"))
    decodes = [found for found in slices if found.name == "decode"]
    assert [found.args for found in decodes[::2]] == [{"retval": n} for n in (0, -1, 0)]
    assert [found.args for found in decodes[1::2]] == [
        {"job": n, "path": f"/media/{n}.png"} for n in (1, 2, 3)
    ]
    jobs = [found for found in slices if found.name == "job"]
    assert [found.args for found in jobs] == [{"id": n, "result": -(n == 2)} for n in (1, 2, 3)]
    for job, decode in zip(jobs, decodes[::2], strict=True):
        assert (
            job.start < decode.start and job.start + job.duration > decode.start + decode.duration
        )
    assert counters == {"submitted": [1, 2, 3]}


@pytest.mark.kernel("forky")
def test_a_running_program_its_plug_in_and_two_recordings_at_once(alone, tmp_path):
    (tmp_path / "host.c").write_text(
        """#include <dlfcn.h>
        #include <unistd.h>
        int main(void) {
            void (*call)(int) = dlsym(dlopen("/tmp/libmarked.so", RTLD_NOW), "in_library");
            for (write(1, "up", 2); access("/tmp/end", F_OK); usleep(20000)) call(1);
        }"""
    )
    install(
        alone, build_marked(tmp_path)[1], build(tmp_path / "host", sources=[tmp_path / "host.c"])
    )
    refusal = alone.run("fails traceferry record -x /tmp/host -t 1s -o /tmp/no")
    assert says(refusal, "nor its libraries have markers") and "status 2" in refusal
    alone.run(
        """/tmp/host >/tmp/up & until_true [ -s /tmp/up ]
        traceferry record -x /tmp/host -o /tmp/outer -- sh -c '
            traceferry record -x /tmp/host -t 300ms -o /tmp/inner; sleep 0.2'
        touch /tmp/end; wait"""
    )
    inner, outer = (
        [found.start for found in timeline(alone.trace(path))[0] if found.name == "in_library"]
        for path in ("/tmp/inner", "/tmp/outer")
    )
    assert len(inner) > 3 and len([time for time in outer if time > inner[-1] + 1e7]) > 3


@sanitized
@pytest.mark.kernel("bookworm")
def test_a_programs_trigger_saves_one_snapshot_of_each_session_that_lists_it(
    alone, daemon, tmp_path
):
    install_built(alone, tmp_path, PIPELINE)
    daemon.start(
        "".join(
            f'session {{ name: "{name}" markers: "/tmp/app" event: "task/task_rename" '
            f'flight_recorder {{ trigger: "{trigger}" }} }}'
            for name, trigger in (("s", "damaged_input"), ("t", "damaged_input"), ("u", "other"))
        )
    )
    alone.run("/tmp/app")
    for name in "st":
        daemon.wait_for_files(1, name)
    sessions = daemon.sessions()
    daemon.stop()
    assert [sessions[name]["skipped_triggers"] for name in "stu"] == [0, 0, 0]
    assert not daemon.files("u")
    for name in "st":
        (trace,) = daemon.traces(name)
        assert cause(trace) == "damaged_input"
        shown = {found.name: found.args for found in timeline(trace)[0]}
        assert shown["damaged"] == {"ratio": 0.5} and shown["damaged_input"] == {"trigger": True}


@pytest.mark.kernel("bookworm")
def test_a_thousand_markers_are_a_few_events(alone, tmp_path):
    lines = "".join(f'TRACEFERRY_INSTANT("m{n}", "n", {n});' for n in range(1000))
    (tmp_path / "many.c").write_text(f"#include <traceferry.h>\nint main(void) {{ {lines} }}")
    install_built(alone, tmp_path, tmp_path / "many.c", "-O0")
    count = "cut -d' ' -f1 uprobe_events | sort -u | wc -l"
    output = alone.run(f'traceferry record -e task_rename -o /tmp/out -- sh -c "/tmp/app; {count}"')
    assert "1" in output.splitlines()
    assert [(found.name, found.args) for found in timeline(alone.trace("/tmp/out"))[0]] == [
        (f"m{n}", {"n": n}) for n in range(1000)
    ]
