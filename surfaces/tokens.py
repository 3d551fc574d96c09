"""Who may use a daemon. The owner's token is a file of its own; of named tokens only digests are kept."""

import contextlib
import fcntl
import hashlib
import hmac
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import orjson

from callboard.supervisor.refusal import Refused
from callboard.surfaces.home import write_private

FILE = "tokens.json"
MOST = 1000
LINK_S = 3600
"""How long a link logs in. It is printed, so it may end up in a service's log."""


class Grant(NamedTuple):
    name: str
    access: Literal["watch", "control"]
    session: str | None = None
    created: float = 0

    def meets(self, need: str) -> bool:
        controls = self.access == "control"
        return {"watch": True, "control": controls, "manage": controls and not self.session}.get(need, self == OWNER)

    def within(self, session: str | None) -> str | None:
        """The session that a request is narrowed to, if any."""
        if self.session and session not in (None, self.session):
            raise Refused("forbidden", f"The token {self.name!r} is for another session.")
        return self.session or session


OWNER = Grant("owner", "control")


def _digest(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


def owners_token(home: Path) -> str:
    """It outlives the daemon, so that clients can come back. Deleting the file makes a new one."""
    with contextlib.suppress(FileNotFoundError):
        if token := (home / "token").read_text().strip():
            return token
    write_private(home / "token", (token := secrets.token_urlsafe(32)).encode())
    return token


def seal(token: bytes, purpose: str) -> str:
    return hmac.new(token, purpose.encode(), "sha256").hexdigest()[:32]


def login_link(daemon: Mapping[str, Any]) -> str:
    """From the daemon's notice."""
    site = daemon.get("public_url") or "http" + daemon["url"].removeprefix("ws").removesuffix("/ws")
    until = int(time.time()) + LINK_S
    return f"{site.rstrip('/')}/login?code={until}-{seal(daemon['token'].encode(), str(until))}"


def is_login_code(code: bytes, token: bytes) -> bool:
    found = re.fullmatch(rb"(\d{1,12})-(\w+)", code)
    return bool(
        found and int(found[1]) > time.time() and hmac.compare_digest(found[2].decode(), seal(token, found[1].decode()))
    )


class Tokens:
    """The named tokens of a home. Any process may change them."""

    def __init__(self, home: Path) -> None:
        self._path = home / FILE
        self._stamp: object = None
        self._grants: dict[str, Grant] = {}

    def find(self, token: bytes) -> Grant | None:
        return self._current().get(_digest(token))

    def all(self) -> list[Grant]:
        return sorted(self._current().values())

    def create(self, name: str, access: Literal["watch", "control"], session: str | None) -> str:
        if not re.fullmatch(r"[\w.@-]{1,64}", name):
            raise Refused("invalid", "A token's name has 1 to 64 letters, digits, or any of `_.@-`.")
        with self._changing() as grants:
            if name in (it.name for it in (OWNER, *grants.values())):
                raise Refused("invalid", f"There is a token named {name!r} already.")
            if len(grants) >= MOST:
                raise Refused("overloaded", f"There are {MOST:,} tokens already. Revoke one first.")
            token = f"cb_{secrets.token_urlsafe(32)}"
            grants[_digest(token.encode())] = Grant(name, access, session, time.time())
        return token

    def revoke(self, name: str) -> None:
        with self._changing() as grants:
            if not (found := [digest for digest, it in grants.items() if it.name == name]):
                advice = " To change the owner's, delete the file `token` and restart." * (name == OWNER.name)
                raise Refused("not_found", f"There is no named token {name!r}.{advice}")
            del grants[found[0]]

    def _current(self) -> dict[str, Grant]:
        try:
            status = self._path.stat()
            if (stamp := (status.st_ino, status.st_size, status.st_ctime_ns)) != self._stamp:
                stored = orjson.loads(self._path.read_bytes())
                self._stamp, self._grants = stamp, {digest: Grant(**it) for digest, it in stored.items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise Refused("config", f"Cannot read {self._path}: {error}. Deleting it revokes all of them.") from None
        return self._grants

    @contextlib.contextmanager
    def _changing(self) -> Iterator[dict[str, Grant]]:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            self._stamp = None
            yield (grants := dict(self._current()))
            write_private(self._path, orjson.dumps({digest: it._asdict() for digest, it in grants.items()}), sync=True)
            os.fsync(folder)  # a power cut must not bring a revoked token back
        finally:
            os.close(folder)
