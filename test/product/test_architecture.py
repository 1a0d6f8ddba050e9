"""The tree keeps to what docs/architecture.md says of it."""
import re

import pytest

from support import ROOT
from support.compiled import tool

FOLDERS = sorted(path.name for path in (ROOT / "src").iterdir() if path.is_dir())
ROWS = re.findall(
    r"^\| `src/(\w+)/` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.M
)
MAY_USE = {folder: set(re.findall(r"\w+", cell)) for folder, cell in ROWS}


def test_every_folder_has_a_row_and_uses_only_those_above_it():
    order = list(MAY_USE)
    assert sorted(order) == FOLDERS
    assert [name for at, name in enumerate(order) if MAY_USE[name] - set(order[:at])] == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_includes_exactly_what_its_row_says(folder):
    used = {
        name
        for path in (ROOT / "src" / folder).rglob("*.[ch]")
        for name in re.findall(r'^#include "([\w.]+)/', path.read_text(), re.M)
    }
    assert used - {folder} == MAY_USE[folder]


def test_every_exported_function_is_used():
    """The sanitized build inlines little, so a call within a file leaves a relocation too."""
    build = ROOT / "build-sanitized"
    files = [
        build / "src/libtraceferry.a",
        *build.glob("traceferry.p/*.o"),
        *build.glob("test/fuzz/*.p/*.o"),
    ]
    defined = set(re.findall(r" T (\w+)$", tool("nm", files[0]), re.M))
    referred = set(re.findall(r" R_\w+ +\w+ (\w+) [-+]", tool("readelf", "-rW", *files)))
    assert len(defined) > 500
    assert {name for name in defined - referred if not name.startswith("pb__")} == set()


def test_the_readme_lists_every_page_and_every_link_leads_somewhere():
    pages = sorted(ROOT.glob("docs/*.md"))
    readme = ROOT / "README.md"
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []
    for page in [readme, ROOT / "CHANGELOG.md", *pages]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert not anchor or anchor in anchors, (page.name, path, anchor)
