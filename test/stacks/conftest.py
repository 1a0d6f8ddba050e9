"""These tests sample their own commands on this machine, and enable nothing in its tracefs."""
import json

import pytest

from support import stacks
from support.peers import source
from support.product import missing, run
from support.trace import Trace


@pytest.fixture(scope="session", autouse=True)
def may_sample():
    answer = json.loads(run("check", "--json").stdout)["system"]["Samples"]
    if answer.startswith("no"):
        missing(f"this user cannot sample: {answer}")


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    return stacks.build_cases(tmp_path_factory.mktemp("cases"))


@pytest.fixture
def profile(host):
    """Runs a shell command under `record --profile`, and returns the samples."""
    (host.work / "bare.cfg").write_text(source("linux.system_info"))

    def record(command, options="--profile=1000"):
        record.output = host.run(
            f"traceferry record -c bare.cfg --only-command {options} -o out -- {command}"
        )
        return stacks.samples(Trace.read(record.path))

    record.path = host.work / "out"
    return record
