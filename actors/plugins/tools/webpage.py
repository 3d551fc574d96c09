"""From the body of a response to text.

Run as a program: a page of 3 MB can be made to take seconds and gigabytes, which a thread would take from every session
and could not be made to give back. It imports nothing of ours, so that it starts quickly.
"""

import codecs
import contextlib
import functools
import gzip
import io
import json
import re
import resource
import sys
import zlib
from urllib.parse import urljoin

import turbohtml
from turbohtml import Markdown
from turbohtml.detect import detect

MEMORY = 1 << 30
GROWTH = 4
"""The text may have this many characters for each byte allowed. Links grow as they are made absolute."""
_TEXT = re.compile(r"text/.*|.*(json|xml|javascript|yaml|toml)")
_BINARY = re.compile(rb"\A%PDF-|[\0-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)[\s>]", re.IGNORECASE)
_UNREAD = "script, style, noscript, template, svg, iframe, nav, head"
_STYLE = Markdown(
    inline=Markdown.Inline(sub="~", sup="^"),
    images=Markdown.Images(mode="alt"),
    tables=Markdown.Tables(cell_blocks="text"),
    escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False),
)


def read(body: bytes, url: str, kind: str, charset: str | None, packing: str, limit: int) -> tuple[str | None, str]:
    """The text, or None if it is not text, and a note on what is missing. A body past `limit` was cut off."""
    cut, note = len(body) > limit, ""
    if packing in ("gzip", "x-gzip"):
        body, note = _unpacked(body, limit)
    elif packing not in ("", "identity"):
        return None, f"It is packed as {packing}, which cannot be read as text."
    if cut or len(body) > limit:
        body, note = body[:limit], f"Only its first {limit:,} bytes were fetched."
    if note:  # half a character would speak against UTF-8, where no encoding is declared
        body = body[:-4] + re.sub(rb"[\xc0-\xff][\x80-\xbf]*\Z", b"", body[-4:])
    wide = body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not _TEXT.fullmatch(kind) and not wide and _BINARY.search(body[:1445]):
        return None, f"It is {kind or 'binary data'}, which cannot be read as text."
    try:
        codecs.lookup(f"whatwg-{charset}")
    except (LookupError, ValueError):
        charset = "utf-8" if kind.endswith("json") else None
    if "html" in kind or (not kind and _HTML.match(body)):
        text = _markdown(turbohtml.parse(body, encoding=charset, detect_encoding=True, positions=False), url)
    else:
        found = detect(body[:3] if charset else body)
        codec = f"whatwg-{charset}" if charset and not found.bom else found.codec
        text = body.decode(codec or "utf-8", "replace").removeprefix("\ufeff")
    if len(text) > GROWTH * limit:
        return text[: GROWTH * limit], f"{note} Only its first {GROWTH * limit:,} characters were kept.".strip()
    return text, note


def _unpacked(packed: bytes, limit: int) -> tuple[bytes, str]:
    body = bytearray()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            while len(body) <= limit and (data := file.read1(1 << 16)):
                body += data
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return bytes(body), "Its gzip data is cut short or damaged, so text may be missing."
    return bytes(body), ""


def _markdown(page: turbohtml.Document, url: str) -> str:
    with contextlib.suppress(ValueError):
        url = page.base_url(url)

    @functools.cache
    def absolute(link: str) -> str:
        try:
            return urljoin(url, link)
        except ValueError:  # with which `resolve_links` would give up on all the rest
            return link

    title = page.select_one("head > title")
    heading = " ".join(title.text.split()) if title else ""
    page.remove(_UNREAD).rewrite_links(absolute)
    for table in page.select("table:has(pre)"):  # such as code beside line numbers; a Markdown cell is one line
        for part in (table, *table.select("thead, tbody, tfoot, tr, th, td")):
            part.tag = "div"
    for part in page.select("table, table [class], table [style]"):  # with merged or missing cells it stays HTML
        for name in "class", "style":
            part.attrs.pop(name, None)
    return f"{heading}\n\n{page.to_markdown(_STYLE)}".strip()


if __name__ == "__main__":
    with contextlib.suppress(ValueError):  # it is lower already
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    about = json.loads(sys.stdin.buffer.readline())
    sys.stdout.buffer.write(json.dumps(read(sys.stdin.buffer.read(), **about), ensure_ascii=False).encode())
