"""Makes docs/demo.svg from what `safepoint demo` prints. Run it from the project's root."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

WIDTH = 96
THEME = TerminalTheme(
    (24, 26, 33),
    (222, 225, 232),
    [
        (24, 26, 33),
        (240, 113, 120),
        (134, 209, 130),
        (232, 197, 112),
        (122, 172, 255),
        (199, 146, 234),
        (104, 208, 220),
        (222, 225, 232),
    ],
)


def main() -> None:
    colour = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": "", "PYTHONIOENCODING": "utf-8"}
    printed = subprocess.run(
        [sys.executable, "-m", "safepoint", "demo"],
        env=os.environ | colour | {"COLUMNS": str(WIDTH)},
        stdout=subprocess.PIPE,
        check=True,
    ).stdout.decode()
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    console.print(Text.from_ansi(printed.rstrip("\n")))
    svg = console.export_svg(title="safepoint demo", theme=THEME, unique_id="demo")
    # The exporter links a font on the web. The reader's own fixed-width font serves as well.
    svg = re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", "Menlo, Consolas, DejaVu Sans Mono, monospace")
    Path("docs/demo.svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
