"""What a tool answered, as text and images that the history can keep."""

import base64
import json
import zlib

from mcp import types

from callboard.actors import attachments, images
from callboard.storage.events import Image, Result
from callboard.supervisor.refusal import Refused


def result_of(answer: types.CallToolResult) -> Result:
    shown: list[Image] = []
    texts = [text for block in answer.content if (text := _text(block, shown))]
    # A server that gives both should give the same in each.
    if answer.structured_content is not None and not any(isinstance(it, types.TextContent) for it in answer.content):
        texts.append(json.dumps(answer.structured_content, ensure_ascii=False))
    return Result("\n".join(texts) or "(no output)", "error" if answer.is_error else "ok", tuple(shown))


def _text(block: types.ContentBlock, shown: list[Image]) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return _show(block.data, shown)
        case types.ResourceLink():
            return f"[Resource {block.name} at {block.uri}] {block.description or ''}".strip()
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[Resource {resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            if (blob.mime_type or "").startswith("image/"):
                return f"[Resource {blob.uri}] {_show(blob.blob, shown)}"
            if (blob.mime_type or "").startswith("text/"):
                return f"[Resource {blob.uri}]\n{_decode(blob.blob).decode(errors='replace')}"
            return f"[Resource {blob.uri} is left out: it is {blob.mime_type or 'binary'}.]"
    return f"[Content of type {block.type} is left out.]"


def _show(encoded: str, shown: list[Image]) -> str:
    data = _decode(encoded)
    try:
        image = attachments.encoded(
            "It", _without_damaged_extras(data) if images.media_type(data) == "image/png" else data
        )
        attachments.check((*shown, image))
    except Refused as refusal:
        return f"[An image is left out. {refusal}]"
    shown.append(image)
    return f"[Image {len(shown)}]"


def _without_damaged_extras(png: bytes) -> bytes:
    """Viewers skip an optional chunk whose checksum is wrong, so servers ship such images unawares."""
    kept, at = [png[:8]], 8
    while at + 12 <= len(png):
        chunk = png[at : (at := at + 12 + int.from_bytes(png[at : at + 4]))]
        if chunk[4:5].isupper() or chunk[-4:] == zlib.crc32(chunk[4:-4]).to_bytes(4):
            kept.append(chunk)
    return b"".join(kept)


def _decode(encoded: str) -> bytes:
    try:
        return base64.b64decode(encoded)
    except ValueError:
        return b""
