"""Checks that the links in the docs, and the pages that the sources name, exist."""

import re

from harness import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
SOURCE_FOLDERS = [".ci", "bench", "cmake", "examples", "include", "scripts", "src", "tests"]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page):
    """Each relative link of a page, as a path and an anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_anchor_exists():
    found = [(page, path, anchor) for page in PAGES for path, anchor in links(page)]
    assert len(found) > len(PAGES)
    broken = [
        f"{page.relative_to(ROOT)}: {path.name}#{anchor}"
        for page, path, anchor in found
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index, *(path for path, _ in links(index))}
    assert set(ROOT.glob("docs/**/*.md")) - listed == set()


def test_every_page_that_the_sources_name_exists():
    files = [*PAGES, ROOT / "Makefile", ROOT / "CMakeLists.txt"]
    files += [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    named = [
        (str(path.relative_to(ROOT)), name.decode())
        for path in files
        if path.is_file() and path.suffix != ".pyc"
        for name in re.findall(rb"\bdocs/[\w/-]+\.(?:md|svg)", path.read_bytes())
    ]
    assert any(source.startswith("src/") for source, _ in named)
    assert [(source, name) for source, name in named if not (ROOT / name).exists()] == []
