"""Rewrites a tool's JSON Schema into what every provider accepts. The tool still checks calls."""

from collections.abc import Mapping
from typing import Any

from safepoint.adapters._providers.jsontext import Json, encode

_COMBINATIONS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_COMBINATIONS, "not", "enum", "const", "$ref")
_DEFINITIONS = ("$defs", "definitions")


def portable_schema(schema: Mapping[str, Any]) -> Json:
    """A plain object at the top, and `items` in every array.

    What the top may not say in keywords, it says in its description.
    """
    top = dict(schema)
    if any(keyword in top for keyword in _NOT_AT_THE_TOP):
        properties, required = _members(top, top, frozenset())
        rules = {keyword: top.pop(keyword) for keyword in _NOT_AT_THE_TOP if keyword in top}
        note = f"The arguments must also match this schema: {encode(rules).decode()}"
        top["description"] = f"{top.get('description') or ''}\n\n{note}".lstrip()
        top["properties"] = properties
        if required:
            top["required"] = required
    top["type"] = "object"
    top["properties"] = top.get("properties") or {}
    result: Json = _with_items(top)
    return result


def _members(schema: Any, root: Json, visited: frozenset[str]) -> tuple[Json, list[str]]:
    """Every property that an object of this schema may have, and those that it must have."""
    if not isinstance(schema, Mapping):
        return {}, []
    properties = dict(schema.get("properties") or {})
    required = list(schema.get("required") or ())
    all_of = list(schema.get("allOf") or ())
    if (reference := schema.get("$ref")) and reference not in visited:
        visited |= {reference}
        section, _, name = reference.removeprefix("#/").partition("/")
        all_of.append(root.get(section, {}).get(name) if section in _DEFINITIONS else None)
    for options in ([part] for part in all_of), (schema.get(k) for k in ("anyOf", "oneOf")):
        for choice in filter(None, options):
            branches = [_members(branch, root, visited) for branch in choice]
            required += (n for n in branches[0][1] if all(n in names for _, names in branches))
            for name in dict.fromkeys(name for offered, _ in branches for name in offered):
                forms = {encode(p[name]): p[name] for p, _ in branches if name in p}.values()
                properties.setdefault(
                    name, {"anyOf": list(forms)} if len(forms) > 1 else next(iter(forms))
                )
    return properties, list(dict.fromkeys(required))


def _with_items(schema: Any) -> Any:
    """OpenAI refuses an array without `items`, which is how a tuple or a bare list is written."""
    if isinstance(schema, list):
        return [_with_items(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in ("properties", *_DEFINITIONS) and isinstance(value, dict):
            result[keyword] = {name: _with_items(part) for name, part in value.items()}
        elif keyword in ("items", "prefixItems", "additionalProperties", *_COMBINATIONS):
            result[keyword] = _with_items(value)
    kind = schema.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        result.setdefault("items", {})
    return result
