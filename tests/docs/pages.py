"""The code blocks and links of the Markdown pages."""

from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN, NO_RUN = "python", "{.python .no-run}"

_parser = MarkdownIt("commonmark").enable("table")


class Block(NamedTuple):
    place: str
    kind: str
    code: str
    output: str | None  # the text block that comes right after it


def python_blocks(page):
    tokens = _parser.parse(page.read_text("utf-8"))
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type == "fence" and "py" in token.info.lower():
            shown = following is not None and following.type == "fence" and following.info == "text"
            place = f"{page.name}:{token.map[0] + 1}"
            yield Block(place, token.info, token.content, following.content if shown else None)


def links(page):
    for token in _parser.parse(page.read_text("utf-8")):
        for child in token.children or ():
            if target := child.attrGet("href") or child.attrGet("src"):
                yield target


def headings(page):
    tokens = _parser.parse(page.read_text("utf-8"))
    return [tokens[i + 1].content for i, one in enumerate(tokens) if one.type == "heading_open"]
