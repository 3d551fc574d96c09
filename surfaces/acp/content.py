"""From what an editor sends to what the runtime takes."""

from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from callboard.storage.codec import structure
from callboard.storage.events import Image, Json
from callboard.supervisor.refusal import Refused

T = TypeVar("T")
_WORDS: dict[type, str] = {str: "a string", list: "a list"}


def field(params: Json, name: str, kind: type[T], default: T | None = None) -> T:
    value = default if params.get(name) is None else params[name]
    if not isinstance(value, kind):
        raise Refused("invalid", f"{name} must be {_WORDS[kind]}.")
    return value


def _place(uri: str) -> str:
    parts = urlsplit(uri) if uri.startswith("file://") else None
    return unquote(parts.path) + f"#{parts.fragment}" * bool(parts.fragment) if parts else uri


def prompt(blocks: list[Any]) -> tuple[str, tuple[Image, ...]]:
    """A mention stands where it was typed, and what was attached for it follows the text."""
    text, attached, images = "", "", []
    for block in blocks:
        match block:
            case {"type": "text", "text": str(said)}:
                text += said
            case {"type": "resource_link", "uri": str(uri)}:
                text += " " * bool(text[-1:].strip()) + f"`{_place(uri)}`"
            case {"type": "resource", "resource": {"uri": str(uri), "text": str(content)}}:
                text += " " * bool(text[-1:].strip()) + f"`{_place(uri)}`"
                attached += f'\n\n<attached from="{_place(uri)}">\n{content}\n</attached>'
            case {"type": "image", "mimeType": kind, "data": data} | {"resource": {"mimeType": kind, "blob": data}}:
                images.append(structure({"media_type": kind, "data": data}, Image))
            case _:
                raise Refused("invalid", "A prompt can have text, images, links and embedded text, and nothing else.")
    return text + attached, tuple(images)


def servers(params: Json) -> Json:
    """The client's MCP servers, as mcp.json would have them."""
    try:
        return {
            it["name"]: it
            | {key: {pair["name"]: pair["value"] for pair in it.get(key) or ()} for key in ("env", "headers")}
            for it in field(params, "mcpServers", list, [])
        }
    except (KeyError, TypeError, AttributeError):
        raise Refused(
            "invalid", "Each of mcpServers has a name, and its env or headers are names with values."
        ) from None
