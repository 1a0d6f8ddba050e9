"""The manual's links and quotations. guest/test_docs.py runs its examples."""
import re

from support import ROOT


def test_the_messages_that_troubleshooting_quotes_are_in_the_sources():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    quoted = re.findall(r"^\| `([^`]+)`(?: \||.* \.\.\. )", page, re.M)
    assert len(quoted) > 20
    # Some are only in the board build, so this looks in the sources, with adjacent strings joined.
    sources = "".join(path.read_text() for path in ROOT.glob("src/**/*.c"))
    strings = "\n".join(re.findall(r'".*"', re.sub(r'"\s+"', "", sources)))
    assert [text for text in quoted if text not in strings] == []


def test_the_readme_lists_every_page_and_every_link_leads_somewhere():
    pages = sorted(ROOT.glob("docs/*.md"))
    readme = ROOT / "README.md"
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("test/*.md"), *pages]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert not anchor or anchor in anchors, (page.name, path, anchor)
