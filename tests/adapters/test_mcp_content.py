"""What the model gets of the blocks of an MCP result."""

from base64 import b64encode

import mcp_types as types
import pytest

import safepoint as sp
from safepoint._messages import MEDIA_BYTES
from safepoint.adapters._mcp_content import content_of

JPEG, PDF = b"\xff\xd8\xff\xe0", b"%PDF-1.7"


def image(data, mime_type="image/png"):
    text = data if isinstance(data, str) else b64encode(data).decode()
    return types.ImageContent(data=text, mime_type=mime_type)


def blob(data, mime_type):
    fields = {"uri": "file:///a", "blob": b64encode(data).decode(), "mime_type": mime_type}
    return types.EmbeddedResource(resource=types.BlobResourceContents(**fields))


def read(*blocks, **options):
    return content_of(types.CallToolResult(content=list(blocks), **options))


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (image(b"png", "Image/PNG; x=1"), sp.Media(b"png", "image/png")),
        (image("cG\nln\n"), sp.Media(b"pig", "image/png")),
        (image(JPEG), sp.Media(JPEG, "image/jpeg")),
        (blob(JPEG, "image/jpg"), sp.Media(JPEG, "image/jpeg")),
        (blob(PDF, None), sp.Media(PDF, "application/pdf")),
        (blob(b"PK", "application/zip"), "[application/zip content, not shown]"),
        (image(b"<svg/>", "image/svg+xml"), "[image/svg+xml content, not shown]"),
        (types.AudioContent(data="AAAA", mime_type="audio/wav"), "[audio/wav content, not shown]"),
        (image(b""), "[image/png content, not shown: it is empty]"),
        (image("é?"), "[image/png content, not shown: it is not valid base64]"),
    ],
)
def test_a_file_becomes_media_or_a_note(block, expected):
    assert read(types.TextContent(text="See:"), block) == ["See:", expected]


def test_a_file_past_the_limit_becomes_a_note():
    too_large = image("AAAA" * (MEDIA_BYTES // 3 + 1))
    assert read(too_large) == ["[image/png content, not shown: it is larger than 20 MiB]"]


def test_an_error_names_its_files():
    assert read(image(JPEG), is_error=True) == ["[image/png content, not shown]"]
