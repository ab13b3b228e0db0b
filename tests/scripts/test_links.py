"""Every link between the pages leads somewhere."""

import re

import pytest

from harness.paths import SOURCE_DIR

PAGES = sorted([*SOURCE_DIR.glob("*.md"), *SOURCE_DIR.glob("docs/*.md")])


def anchors(page):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
