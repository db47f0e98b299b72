"""The images and PDFs of a request: how they are written, and which to leave out if refused."""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from safepoint._messages import Media, Part, Text
from safepoint.adapters._providers.jsontext import Json

PDF = "application/pdf"
PDF_NAME = "document.pdf"  # OpenAI demands a name, and reads the type from it

_AS_MUCH_AS_A_FILE = 6000  # the bytes of text that take about as many tokens as one image
_MOST_SINGLES = 8


def base64_of(file: Media) -> str:
    return b64encode(file.data).decode()


def url_of(file: Media) -> str:
    return f"data:{file.media_type};base64,{base64_of(file)}"


def digest_of(file: Media) -> str:
    return hashlib.sha256(file.data).hexdigest()[:16]


def note_for(file: Media) -> str:
    """What the model reads in place of a file."""
    return (
        f"[A file ({file.media_type}, {len(file.data):,} bytes) was left out here, "
        "because your server did not accept it. You cannot see it.]"
    )


def parts_of(content: Iterable[Part], text_type: str, write: Callable[[Media], Json]) -> list[Json]:
    """Texts and files, as the list of parts that every protocol has. Blank ones are refused."""
    return [
        write(part) if isinstance(part, Media) else {"type": text_type, "text": part.text}
        for part in content
        if isinstance(part, Media) or (isinstance(part, Text) and part.text.strip())
    ]


class Files(NamedTuple):
    """Those in one request. A refusal seldom says which is at fault, so they are tried in turn."""

    all: Sequence[Media] = ()
    answered: int = 0
    """How many of them came before the last reply, and so were accepted once."""

    @property
    def new(self) -> Sequence[Media]:
        return self.all[self.answered :]

    @property
    def size(self) -> int:
        """Their bytes in the request."""
        return sum(len(file.data) for file in self.all) * 4 // 3

    def as_text(self, request_size: int) -> int:
        """The request's size for an estimate of tokens, which do not grow with a file's bytes."""
        return request_size - self.size + _AS_MUCH_AS_A_FILE * len(self.all)

    def suspects(self) -> Iterator[Sequence[Media]]:
        """What to leave out if one is bad: a new one, all new ones, an old one, and then all."""
        for group, whole in ((self.new, self.new), (self.all[: self.answered], self.all)):
            largest = sorted(dict.fromkeys(group), key=lambda file: -len(file.data))
            yield from ([file] for file in largest[:_MOST_SINGLES])
            yield whole

    def surplus(self) -> Iterator[Sequence[Media]]:
        """What to leave out if they are too much: one that outweighs the rest, then the oldest."""
        yield from ([file] for file in self.all if 2 * Files([file]).size > self.size)
        kept = len(self.all)
        while kept:
            kept //= 2
            yield self.all[: len(self.all) - kept]
