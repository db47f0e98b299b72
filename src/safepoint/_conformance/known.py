"""The cases that a runtime is expected to fail: a file of names and globs."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from safepoint._conformance.cases import parse
from safepoint._conformance.catalogue import is_glob, matching
from safepoint._errors import Refused

_MAX_BYTES = 1 << 20


class KnownFailing:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._patterns = patterns

    def __contains__(self, name: object) -> bool:
        return any(fnmatchcase(str(name), pattern) for pattern in self._patterns)

    def outdated(self, verdicts: Mapping[str, str]) -> set[str]:
        """The passing cases of each line under which nothing fails any more.

        A glob may cover cases that pass, and is judged only when all of its cases were tried.
        """
        names: set[str] = set()
        for pattern in self._patterns:
            covered = [case.name for case in matching(pattern)] if is_glob(pattern) else [pattern]
            if all(verdicts.get(name) in ("pass", "unsupported") for name in covered):
                names.update(name for name in covered if verdicts[name] == "pass")
        return names


def read_known_failing(path: Path, *, only_catalogue: bool = True) -> KnownFailing:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise Refused(
                f"{path} is larger than {_MAX_BYTES >> 20} MiB. Give one case name or glob a line."
            )
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8. Save it in that encoding.") from None
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.") from None
    patterns = []
    for number, line in enumerate(lines, 1):
        if pattern := line.partition("#")[0].strip():
            try:
                if not is_glob(pattern):
                    parse(pattern)
                elif only_catalogue and not matching(pattern):
                    raise ValueError(f"no case matches {pattern!r}")
            except ValueError as error:
                raise Refused(
                    f"{path}, line {number}: {error}. Give one case name or glob a line."
                ) from None
            patterns.append(pattern)
    return KnownFailing(patterns)
