"""`safepoint conform --init`: a driver that runs as it is, and a pytest file that runs it."""

from importlib.resources import files
from pathlib import Path

from safepoint._errors import Refused

_TEST_FILE = "test_conformance.py"
_KNOWN_FILE = "known-failing.txt"
_PYTHON_COMMAND = 'sys.executable, str(HERE / "driver.py")'


def write_starter(language: str, folder: Path) -> str:
    """Write the files, unless any is there already, and say what to do next."""
    templates = files("safepoint._conformance") / "templates"
    program, driver = ("python", "driver.py") if language == "python" else ("node", "driver.mjs")
    texts = {name: (templates / name).read_text("utf-8") for name in (driver, _KNOWN_FILE)}
    test = (templates / _TEST_FILE).read_text("utf-8")
    if program == "node":
        test = test.replace("import sys\n", "").replace(
            _PYTHON_COMMAND, f'"node", str(HERE / "{driver}")'
        )
    texts[_TEST_FILE] = test
    if taken := [name for name in texts if (folder / name).exists()]:
        raise Refused(f"{taken[0]} exists, so nothing was written. Use another directory.")
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")
    return (
        f"Wrote {', '.join(texts)}. Try them with either of:\n\n"
        f"    safepoint conform -- {program} {driver}\n"
        f"    pytest {_TEST_FILE}\n\n"
        f"Then put your runtime in place of the small loop in {driver}."
    )
