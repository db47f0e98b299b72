"""MkDocs hooks that let a page link outside docs/, by the path that works in a checkout.

The specification, the examples and CONTRIBUTING.md become pages of the site. A link to anything
else in the checkout keeps its text alone, for the site has nowhere to send it.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
PAGES = ("CONTRIBUTING.md", "spec/**/*.md", "models/*.md")
LINK = re.compile(r"^```.*?^```|\[([^\[\]]*)\]\((?!\w+:|#)([^()\s#]+)(#[^()\s]*)?\)", re.M | re.S)


def on_files(files, config):
    for path in sorted(path for pattern in PAGES for path in ROOT.glob(pattern)):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, content=path.read_text("utf-8")))
    for path in sorted(ROOT.glob("examples/**/*.py")):
        name = path.relative_to(ROOT).as_posix()
        content = f"# {name}\n\n````python\n{path.read_text('utf-8')}````\n"
        files.append(File.generated(config, f"{name}.md", content=content))
    return files


def on_page_markdown(markdown, page, config, files):
    on_site = posixpath.dirname(page.file.src_uri)
    in_checkout = on_site if page.file.generated_by else posixpath.join("docs", on_site)

    def relink(link):
        text, target, anchor = link.groups("")
        path = posixpath.normpath(posixpath.join(in_checkout, target))
        if not target or not (ROOT / path).exists():  # code, or a fault for MkDocs to report
            return link[0]
        for name in (path.removeprefix("docs/"), f"{path}.md"):
            if files.get_file_from_path(name):
                return f"[{text}]({posixpath.relpath(name, on_site or '.')}{anchor})"
        return text

    return LINK.sub(relink, markdown)
