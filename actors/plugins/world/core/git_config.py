"""Telling the lines of a git configuration that can run nothing from all others."""

import os
import re
from collections.abc import Iterator

_SECTION = re.compile(r'\[(\w+)(?: "[^"\\]*")?\]')
_SETTING = re.compile(r"([\w-]+) ?= ?[^\\]*")
_HARMLESS = {
    "core": "repositoryformatversion filemode bare logallrefupdates symlinks ignorecase autocrlf worktree "
    "sparsecheckout sparsecheckoutcone",
    "extensions": "objectformat refstorage worktreeconfig partialclone",
    "index": "sparse",
    "user": "name email signingkey",
    "remote": "url pushurl fetch tagopt promisor partialclonefilter gh-resolved",
    "branch": "remote merge rebase pushremote description vscode-merge-base",
    "submodule": "url active",
    "commit": "gpgsign",
    "pull": "rebase ff",
    "push": "default autosetupremote",
    "fetch": "prune",
    "init": "defaultbranch",
    "lfs": "repositoryformatversion",
}


def _lines(config: bytes) -> Iterator[tuple[str, str]]:
    """Each line, with the header that it is under."""
    header = ""
    for line in os.fsdecode(config).split("\n"):
        header = line.strip() if line.lstrip().startswith("[") else header
        yield header, line


def _harmless(header: str, line: str) -> bool:
    section, setting = _SECTION.fullmatch(header), _SETTING.fullmatch(line)
    if not line or (section and line == header):
        return True
    return bool(section and setting and setting[1].lower() in _HARMLESS.get(section[1].lower(), "").split())


def sift(config: bytes, before: bytes) -> bytes:
    """`config`, less each line that was not there before and is not known to run nothing."""
    old = set(_lines(before))
    return os.fsencode(
        "\n".join(line for header, line in _lines(config) if (header, line) in old or _harmless(header, line.strip()))
    )
