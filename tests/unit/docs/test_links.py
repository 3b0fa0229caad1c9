"""Every link in the manual leads to a file and a heading, and every page can be found."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import ROOT

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]


def prose(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    found = re.findall(r"\]\((?!https?://)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def broken(page: Path) -> list[str]:
    return [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    assert broken(page) == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "## Set `run.json`\n```\n# code\n```\n[a](#set-runjson) [b](a.md#code) [c](b.md) [d](#e)\n"
    )
    assert broken(page) == ["a.md#code", "b.md#", "a.md#e"]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(MANUAL) - {target for target, _ in links(index)} == {index}


def test_a_page_that_code_or_a_comment_names_exists():
    """A page of an earlier commit, as in COMMIT:docs/..., need not."""
    search = ["git", "grep", "-ohP", r"(?<![\w/.])(?<![0-9a-f]{7}:)docs/[\w/-]+\.md"]
    named = set(subprocess.check_output(search, cwd=ROOT, text=True).split())
    assert {path for path in named if not (ROOT / path).exists()} == set()


def test_a_file_that_a_contributor_is_sent_to_exists():
    text = prose(ROOT / "CONTRIBUTING.md") + prose(ROOT / "docs/explanation/architecture.md")
    named = set(re.findall(r"`([\w./-]+(?:/|\.py|\.md|\.yaml|\.toml))`", text))
    bases = (ROOT, ROOT / "operator/trainingrun")
    assert named
    assert {path for path in named if not any((base / path).exists() for base in bases)} == set()
