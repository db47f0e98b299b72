"""Links lead somewhere, the site builds, and its reference leaves nothing out."""

import ast
import re
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pytest
from markdown.extensions.toc import slugify

from tests.docs.pages import PAGES, ROOT, headings, links


def broken_links(page):
    for link in links(page):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists():
            yield link
        elif url.fragment and target.suffix == ".md" and target.name != "reference.md":
            anchors = {slugify(heading, "-") for heading in headings(target)}
            if url.fragment not in anchors:
                yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n\n[a](#a-title) [b](page.md#other) ![c](gone.svg)")
    assert list(broken_links(page)) == ["page.md#other", "gone.svg"]


def public_names():
    """Read from the source, so that no extra is imported."""
    for path in (ROOT / "src" / "safepoint").rglob("*.py"):
        parts = [p for p in path.relative_to(ROOT / "src").with_suffix("").parts if p != "__init__"]
        if not any(part.startswith("_") for part in parts):
            for node in ast.parse(path.read_text("utf-8")).body:
                if ast.unparse(node).startswith("__all__"):
                    yield from (".".join([*parts, name]) for name in ast.literal_eval(node.value))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return folder


@pytest.mark.slow
def test_the_reference_has_every_public_name(site):
    anchors = set(re.findall(r' id="([\w.]+)"', (site / "reference.html").read_text("utf-8")))
    # The built-in stores are exported twice, and shown once.
    anchors |= {
        name.replace("safepoint.", "safepoint.stores.") for name in anchors if "Store" in name
    }
    names = set(public_names())
    assert {"safepoint.Agent", "safepoint.machines.cancel.step"} <= names
    assert sorted(names - anchors) == []


@pytest.mark.slow
def test_the_reference_explains_every_type_that_it_mentions(site):
    page = (site / "reference.html").read_text("utf-8")
    api, _ = page.split('id="safepointmachines"')  # a machine's state is opaque
    unlinked = set(re.findall(r'<span title="(safepoint\.[\w.]+)"', api))
    type_variables = {"T", "P", "R", "Client"}
    assert sorted(n for n in unlinked if n.rpartition(".")[2] not in type_variables) == []


@pytest.mark.slow
def test_the_site_loads_nothing_from_elsewhere(site):
    remote = re.compile(r'<(?:link|script|img)\b[^>]*(?:href|src)="(?:https?:)?//|class="mermaid"')
    pages = list(site.rglob("*.html"))
    assert site / "spec" / "rules.html" in pages
    assert [page.name for page in pages if remote.search(page.read_text("utf-8"))] == []
