"""Root writes through no link that another user has planted."""
import os

import pytest

from support.product import SANITIZED, run
from support.scripted import Consumer, config

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can plant another's link")
OTHER_UID = 12345


def plant(link, target, owner=OTHER_UID):
    link.symlink_to(target)
    os.lchown(link, owner, owner)
    return link


@pytest.fixture
def precious(peers):
    (peers.work / "precious").mkdir()
    yield peers.work / "precious"
    assert not os.listdir(peers.work / "precious")


@pytest.mark.parametrize("command", ["record", "convert", "convert --to ctf", "check", "probe"])
@pytest.mark.parametrize("place", ["folder", "behind_our_own", "device"])
def test_an_output_file(peers, kernel, precious, command, place):
    link = plant(peers.work / "link", "/dev/null" if place == "device" else precious)
    if place == "behind_our_own":
        link = plant(peers.work / "ours", "link", 0)
    path = link if place == "device" else link / "out"
    arguments = {
        "record": ["--tracefs", kernel.path, "-t", "1ms", "-o", path],
        "convert": [kernel.path, "-o", path],
        "convert --to ctf": [kernel.path, "-o", path],
        "check": ["-c", "-", "--encode", path],
        "probe": ["-x", SANITIZED, "--save", path, "main"],
    }[command]
    result = run(*command.split(), *arguments, env=peers.env, input="duration_ms: 1")
    assert result.returncode == 1 and f"a link that belongs to user {OTHER_UID}" in result.stderr


@pytest.mark.parametrize("ending", ["", "/", "/."])
def test_a_ctf_folder_that_is_a_link(peers, kernel, precious, ending):
    kernel.mark(1)
    link = plant(peers.work / "link", precious)
    result = run("convert", kernel.path, "--to", "ctf", "-o", f"{link}{ending}")
    assert result.returncode == 1 and f"a link that belongs to user {OTHER_UID}" in result.stderr


def test_another_users_pipe_in_a_shared_folder(peers, kernel):
    peers.work.chmod(0o1777)
    os.mkfifo(peers.work / "out")
    os.chown(peers.work / "out", OTHER_UID, OTHER_UID)
    assert "another user's pipe" in run("convert", kernel.path, "-o", peers.work / "out").stderr


@pytest.mark.parametrize("owner", [0, OTHER_UID])
def test_our_own_links_and_those_of_who_ran_sudo_are_followed(peers, kernel, owner):
    (peers.work / "real").mkdir()
    kernel.mark(1)
    path = plant(peers.work / "link", "./real/../real/", owner) / "out"
    result = run("convert", kernel.path, "-o", path, env=peers.env | {"SUDO_UID": str(OTHER_UID)})
    assert result.returncode == 0 and os.listdir(peers.work / "real") == ["out"]


def test_a_loop_of_links(peers, kernel):
    path = plant(peers.work / "link", "link", 0)
    assert "Too many levels" in run("convert", kernel.path, "-o", path).stderr


def test_the_daemons_folders_and_sockets(peers, kernel, precious):
    link = plant(peers.work / "link", precious)
    (peers.work / "config").write_text('directory: "link/new" session { name: "s" continuous {} }')
    for arguments, variables in [
        (["service", "-c", peers.work / "config", "--tracefs", kernel.path], {}),
        (["service"], {"PERFETTO_CONSUMER_SOCK_NAME": f"{link}/socket"}),
        (
            ["producer", "--cleanup-after-crash", "--tracefs", kernel.path],
            {"TRACEFERRY_JOURNAL_DIR": str(link)},
        ),
    ]:
        result = run(*arguments, env=peers.env | variables)
        assert result.returncode == 1 and "a link that belongs to" in result.stderr


def test_a_sessions_output_path(peers, start_service, precious):
    start_service()
    path = plant(peers.work / "link", precious) / "out"
    error = Consumer(peers).enable(config(write_into_file=1, output_path=str(path))).end()
    assert "a link that belongs to" in error
