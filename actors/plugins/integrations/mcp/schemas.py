"""Tool names and schemas that every vendor takes. One that is refused would fail every request of every session."""

import json
import re
from typing import Any

import jsonschema  # type: ignore[import-untyped]

from callboard.actors.seams.tools import NAME
from callboard.actors.trust import digest
from callboard.storage.codec import storable
from callboard.storage.events import Json, ToolSchema

LONGEST_DESCRIPTION = 8000
_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_NOT_AT_THE_TOP = {"oneOf", "anyOf", "allOf", "not", "enum", "const", "$ref"}


def tool_name(server: str, tool: str) -> str:
    """A name that has to be altered ends in a hash, so that it meets no other, whatever else is offered."""
    if NAME.fullmatch(name := f"mcp__{server}__{tool}"):
        return name
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", f"mcp__{server[:24]}__{tool}")
    return f"{legal[:55]}_{digest(json.dumps([server, tool]).encode())[:8]}"


def tool_schema(server: str, tool: str, description: str, given: Any) -> ToolSchema:
    name, description = tool_name(server, tool), description[:LONGEST_DESCRIPTION] or tool
    if (parameters := _accepted(given)) is None:
        # The model can still read what no vendor would parse, and the server checks the arguments.
        description += f"\n\nIts arguments follow this JSON schema: {json.dumps(given)[:LONGEST_DESCRIPTION]}"
        parameters = _accepted(_flattened(given)) or {"type": "object", "properties": {}, "additionalProperties": True}
    return storable(ToolSchema(name, description, parameters))


def _accepted(schema: Any) -> Json | None:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object" or schema.keys() & _NOT_AT_THE_TOP:
        return None
    try:
        # Patterns are ECMAScript's, which Python's `re` cannot judge.
        jsonschema.Draft202012Validator.check_schema(schema, format_checker=None)
        fixed: Json = storable({"type": "object", "properties": {}} | _with_items(schema), Json)
    except (jsonschema.SchemaError, RecursionError, TypeError):
        return None
    fixed.pop("$schema", None)
    return fixed if all(_PROPERTY.fullmatch(name) for name in fixed["properties"]) else None


def _flattened(schema: Any) -> Json | None:
    """An object with the properties of all its alternatives."""
    try:
        branches = [branch for key in ("allOf", "anyOf", "oneOf") for branch in schema.get(key, ())]
        properties = {name: it for part in (*branches, schema) for name, it in part.get("properties", {}).items()}
    except (AttributeError, TypeError):
        return None
    kept = {key: schema[key] for key in ("required", "$defs", "definitions") if key in schema}
    return {"properties": properties, **kept} if properties else None


def _with_items(schema: Any) -> Any:
    """OpenAI refuses an array that does not say what it holds."""
    if not isinstance(schema, dict):
        return schema
    fixed: Json = dict(schema)
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions"):
            fixed[key] = {name: _with_items(it) for name, it in value.items()}
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            fixed[key] = [_with_items(it) for it in value]
        elif key in ("items", "additionalProperties"):
            fixed[key] = _with_items(value)
    if "array" in schema.get("type", ()):
        fixed.setdefault("items", {})
    return fixed
