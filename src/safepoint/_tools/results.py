"""Turns what a tool returns into the text that the model reads."""

import json
from typing import Any

import pydantic_core


def as_text(value: Any) -> str:
    """What the model reads of a tool's return value."""
    if type(value) is str:
        return value
    if isinstance(value, str):
        return str.__str__(value[:])
    try:
        return pydantic_core.to_json(value, fallback=str).decode()
    except ValueError:  # a lone surrogate, bytes that are not text, or a cycle
        try:
            return json.dumps(value, ensure_ascii=False, default=str)
        except (TypeError, ValueError):
            return str(value)
