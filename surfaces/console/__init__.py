"""The web console's files, served on the daemon's port."""

from pathlib import Path

from callboard.supervisor.compose import plugin

STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".mjs": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}


class Console:
    def file(self, path: str) -> tuple[bytes, str] | None:
        """The content and media type of what is at this path of a URL."""
        if path != "/" and not path.startswith("/static/"):
            return None
        # Only what is found there is served, so no request can name another file.
        files = {f"/static/{it.relative_to(STATIC)}": it for it in STATIC.rglob("*") if it.suffix in _TYPES}
        found = files.get("/static/index.html" if path == "/" else path)
        return (found.read_bytes(), _TYPES[found.suffix]) if found else None


@plugin
async def console() -> Console:
    return Console()
