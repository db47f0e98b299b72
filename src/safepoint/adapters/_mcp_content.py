"""Turns the blocks of an MCP result into the texts and files that a model is given."""

import json
import re
from base64 import b64decode

import mcp_types as types

from safepoint._messages import MEDIA_BYTES, MEDIA_TYPES, Media

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}


def content_of(result: types.CallToolResult) -> list[str | Media]:
    """The call has acted by now, so a block that cannot be passed on becomes a note."""
    items: list[str | Media] = []
    for block in result.content:
        item = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(item, types.TextContent | types.TextResourceContents):
            items.append(item.text)
        elif isinstance(item, types.ResourceLink):
            items.append(f"[{item.name}: {item.uri}]")
        elif result.is_error or isinstance(item, types.AudioContent):
            items.append(_note(item.mime_type))
        else:
            encoded = item.data if isinstance(item, types.ImageContent) else item.blob
            items.append(_file(encoded, item.mime_type))
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        items.append(json.dumps(result.structured_content, ensure_ascii=False))
    return items


def _file(encoded: str, declared: str | None) -> Media | str:
    try:
        data = b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        return _note(declared, ": it is not valid base64")
    # Servers mislabel files, and a provider refuses one whose bytes are of another type.
    found = (name for name, signature in _SIGNATURES.items() if re.match(signature, data))
    media_type = next(found, (declared or "").partition(";")[0].strip().lower())
    if media_type not in MEDIA_TYPES:
        return _note(declared)
    if not data:
        return _note(declared, ": it is empty")
    if len(data) > MEDIA_BYTES:
        return _note(declared, f": it is larger than {MEDIA_BYTES >> 20} MiB")
    return Media(data, media_type)


def _note(media_type: str | None, reason: str = "") -> str:
    return f"[{media_type or 'binary'} content, not shown{reason}]"
