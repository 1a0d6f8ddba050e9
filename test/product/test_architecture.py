"""The tree keeps to what docs/architecture.md says of it."""
import collections
import graphlib
import json
import pathlib
import re

import pytest

from support import ROOT
from support.compiled import tool

SRC, BUILD = ROOT / "src", ROOT / "build-sanitized"
FOLDERS = sorted(path.name for path in SRC.iterdir() if path.is_dir())
ROWS = re.findall(
    r"^\| `src/(\w+)/` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.M
)
pytestmark = pytest.mark.xdist_group("architecture")  # so that `uses` is worked out once
MAY_USE = {folder: set(re.findall(r"\w+", cell)) for folder, cell in ROWS}


def module_of(path):
    """A module is a .c file and its header, such as service/session."""
    return path.relative_to(SRC).with_suffix("")


def includes():
    """Pairs of a module and one that it includes. Generated headers are not modules."""
    return {
        (module_of(path), module_of(SRC / name))
        for path in SRC.rglob("*.[ch]")
        for name in re.findall(r'^#include "(.+)"', path.read_text(), re.M)
        if (SRC / name).exists()
    }


def symbols():
    """The modules that use each function or variable, and those that define it."""
    modules = {}  # by the path of the object file
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = (BUILD / entry["file"]).resolve()
        if source.is_relative_to(SRC):
            modules[str(BUILD / entry["output"])] = module_of(source)
    users, owners = collections.defaultdict(set), collections.defaultdict(set)
    for path, name, kind in re.findall(r"^(.+): (\S+) (\w)", tool("nm", "-gPA", *modules), re.M):
        (users if kind == "U" else owners)[name].add(modules[path])
    return users, owners


def references():
    """Pairs of a module and one whose function or variable it uses, through any header."""
    users, owners = symbols()
    return {(user, owner) for name in owners for user in users[name] for owner in owners[name]}


@pytest.fixture(scope="module")
def uses():
    included, referred = includes(), references()
    assert len(included) > 500 and len(referred) > 500
    return included | referred


def circle(pairs):
    """One circle among the pairs, as a list, or None."""
    sorter = graphlib.TopologicalSorter()
    for user, used in sorted(pairs):
        if user != used:
            sorter.add(user, used)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return [str(node) for node in reversed(error.args[1])]
    return None


def test_every_folder_has_a_row_and_uses_only_those_above_it():
    order = list(MAY_USE)
    assert sorted(order) == FOLDERS
    assert [name for at, name in enumerate(order) if MAY_USE[name] - set(order[:at])] == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_uses_exactly_what_its_row_says(folder, uses):
    used = {used.parts[0] for user, used in uses if user.parts[0] == folder}
    assert used - {folder} == MAY_USE[folder]


def test_a_circle_is_found():
    assert circle({("a", "b"), ("b", "c"), ("c", "c")}) is None
    assert circle({("a", "b"), ("b", "c"), ("c", "a")}) == ["a", "b", "c", "a"]


def test_modules_form_no_circle(uses):
    assert circle(uses) is None


def test_the_producers_core_uses_no_data_source(uses):
    """Only the table of sources names them."""
    core = pathlib.Path("producer")
    users = {
        user.name
        for user, used in uses
        if user.parent == core and used.parent != core and used.parts[0] in ("producer", "ftrace")
    }
    assert users == {"source_types"}


def test_no_name_is_defined_twice():
    """From a static library, the linker would take the first without a word."""
    _, owners = symbols()
    assert "main" in owners and [name for name in owners if len(owners[name]) > 1] == []


def test_every_exported_function_is_used():
    """The sanitized build inlines little, so a call within a file leaves a relocation too."""
    files = [
        BUILD / "src/libtraceferry.a",
        *BUILD.glob("traceferry.p/*.o"),
        *BUILD.glob("test/fuzz/*.p/*.o"),
    ]
    defined = set(re.findall(r" T (\w+)$", tool("nm", files[0]), re.M))
    referred = set(re.findall(r" R_\w+ +\w+ (\w+) [-+]", tool("readelf", "-rW", *files)))
    assert len(defined) > 500
    assert {name for name in defined - referred if not name.startswith("pb__")} == set()
