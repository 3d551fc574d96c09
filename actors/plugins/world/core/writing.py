"""`write` and `edit`: each changes a file that the model has seen, once for each token."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from callboard.actors.plugins.world.core import diffs, editing
from callboard.actors.plugins.world.core.access import Access, Refusal
from callboard.actors.plugins.world.core.document import LINE_ENDS_KEPT, Document
from callboard.actors.plugins.world.core.encoding import Binary
from callboard.actors.plugins.world.core.opening import (
    missing,
    open_file,
    printable,
    shown,
    size_in_words,
    stamp,
    stamp_of,
)
from callboard.actors.plugins.world.core.receipts import Receipt, open_receipt
from callboard.actors.plugins.world.core.replacing import Original, replace, tidy

MAX_FILE = 256 * 1024 * 1024

Revise = Callable[[str, bytes | None], tuple[Document, bytes, int]]
"""From a real path and its bytes, if it exists: the text before, the bytes after, and the number of replacements."""


def write(access: Access, path: str, content: str, seen: dict[str, str], token: str | None) -> dict[str, Any]:
    def revise(real: str, data: bytes | None) -> tuple[Document, bytes, int]:
        document = _text_or_nothing(data or b"")
        return document, document.rewritten(content), 0

    if path.endswith("/"):
        raise Refusal(f"{path} names a folder. Give the path of a file; its folders are made as needed.")
    _require_unicode(content)
    return _change(access, path, seen, token, revise)


def edit(
    access: Access, path: str, old: str, new: str, replace_all: bool, seen: dict[str, str], token: str | None
) -> dict[str, Any]:
    def revise(real: str, data: bytes | None) -> tuple[Document, bytes, int]:
        if data is None:
            raise Refusal(f"{missing(access, real)} Use write to create a file.")
        document = Document(data)
        return document, *editing.substitute(document, shown(access, real), old, new, replace_all)

    _require_unicode(old + new)
    return _change(access, path, seen, token, revise)


def _change(access: Access, path: str, seen: dict[str, str], token: str | None, revise: Revise) -> dict[str, Any]:
    real = access.writable(path)
    if token is None:
        return _plan(access, real, seen, revise)[0]
    with open_receipt(access.scratch) as receipt:
        tidy(access, receipt)
        if (receipt.facts.get("token"), receipt.facts.get("path")) == (token, real) and _was_made(access, receipt):
            return {**receipt.facts["change"], "stamp": receipt.facts["after"]}
        change, old, new = _plan(access, real, seen, revise)
        try:
            receipt.clear()
            receipt.note(token=token, path=real, before=old and old.stamp, change=change)
            replace(access, receipt, real, old, new)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not receipt.staged():
                raise Refusal(f"{shown(access, real)} was not changed: {error.strerror}.") from None
            raise
        return {**change, "stamp": receipt.facts["after"]}


def _was_made(access: Access, receipt: Receipt) -> bool:
    real, now = receipt.facts["path"], None
    if os.path.lexists(real):
        with open_file(access, real) as file:
            now = stamp_of(file)
    if now == receipt.facts["before"] or not receipt.facts.keys() & {"after", "staged"}:
        return False
    if now == receipt.facts.get("after", ""):
        return True
    raise Refusal(
        f"This change was interrupted, and {shown(access, real)} is now neither as it was before nor as the change "
        "would leave it. Read it to see what is still to do."
    )


def _plan(
    access: Access, real: str, seen: dict[str, str], revise: Revise
) -> tuple[dict[str, Any], Original | None, bytes]:
    old = _original(access, real, seen) if os.path.lexists(real) else None
    document, new, replacements = revise(real, old.data if old else None)
    if old and old.data == new:
        advice = f", line ends aside: {LINE_ENDS_KEPT}" if document.hides_cr else "."
        raise Refusal(f"Nothing was changed. {shown(access, real)} already has this content{advice}")
    after = Document(new, document.encoding)
    change = {
        "path": printable(real),
        "stamp": old.stamp if old else "",
        "diff": diffs.unified(shown(access, real), document.view if old else None, after.view),
        "created": old is None,
        "replacements": replacements,
    }
    return change, old, new


def _original(access: Access, real: str, seen: dict[str, str]) -> Original:
    name = shown(access, real)
    with open_file(access, real) as file:
        status = os.fstat(file.fileno())
        # A rename needs no permission on the file, and root needs none at all.
        if not status.st_mode & 0o222 or not os.access(real, os.W_OK):
            raise Refusal(f"{name} is read-only. If it is meant to change, make it writable first.")
        if status.st_size > MAX_FILE:
            raise Refusal(f"{name} is over {size_in_words(MAX_FILE)}, too large to change this way. Use a command.")
        if (known := seen.get(printable(real))) is None:
            raise Refusal(f"{name} exists and has not been read. Read it first, then repeat the change.")
        data = file.read()
    if stamp(data, status) != known:
        raise Refusal(f"{name} has changed since it was read. Read it again, then repeat the change.")
    return Original(data, status, known)


def _text_or_nothing(data: bytes) -> Document:
    with suppress(Binary):
        return Document(data)
    return Document(b"")


def _require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Refusal(
            f"The text holds {text[error.start]!r}, half of a surrogate pair. Send whole characters."
        ) from None
