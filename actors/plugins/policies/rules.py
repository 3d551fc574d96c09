"""Rules that name tool calls: `tool`, or `tool(pattern)` for a command, a path or a host, where `*` is anything."""

import contextlib
import ipaddress
import os
import re
import shlex
import socket
from urllib.parse import urlsplit

import attrs

from callboard.supervisor.refusal import Refused

_RULE = re.compile(r"([\w*-]+)(?:\((.+)\))?", re.DOTALL)
_JOINS = re.compile(r"&&|\|\||[;|\n]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`\\]*\"")
_PLAIN = re.compile(r"[\w \t./:=@%+,~*?\0-]*")
_BREAKS = re.compile(r"[;&|\n(){}`<>]")
_SITE = re.compile(r"(\[[\da-f:.*]+\]|\[[\da-f:*]*\*|[\w*-]+(?:\.[\w*-]+)*)(?::(\d{1,5}|[\d*]+))?", re.ASCII)


def _pattern(text: str, space: str = " ") -> re.Pattern[str]:
    """`git log *` also matches `git log`."""
    stem = text.removesuffix(" *")
    return re.compile(
        ".*".join(map(re.escape, stem.split("*"))).replace("\\ ", space) + ("( .*)?" if stem != text else ""), re.DOTALL
    )


@attrs.frozen
class Rule:
    text: str
    tool: re.Pattern[str]
    subject: re.Pattern[str] | None
    loosely: re.Pattern[str] | None
    """With any words between its own, as `git push --force` is in `git -C a push origin --force`."""
    names_address: bool
    """Whether it is for an IP address, a range such as `10.0.*`, or localhost."""

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if not (found := _RULE.fullmatch(text.strip())):
            raise Refused("config", f'{text!r} is not a rule. Write a tool\'s name, or one like "bash(git log *)".')
        tool, subject = _pattern(found[1]), found[2]
        if not subject:
            return cls(text, tool, None, None, False)
        if found[1].strip("*") and tool.fullmatch("web_fetch"):
            subject = _site_in(text, subject)
        address = re.fullmatch(r"(localhost|\d+(\.\d+){3}|(\d+\.)+\*|\[[\da-f:]+[*\]]\]?)(:[\d*]+)?", subject)
        return cls(text, tool, _pattern(subject), _pattern(subject, r" (?:\S+ )*?"), bool(address))


def _site_in(rule: str, subject: str) -> str:
    if found := _site_pattern(subject):
        return found
    meant = re.sub(r"^(\S*://|domain:|host:)?([^/]*@)?|[/?#].*", "", subject.strip(), flags=re.IGNORECASE)
    meant = _site_pattern(re.sub(r"^\.", "*.", meant)) or _site_pattern(f"[{meant}]") or "example.com"
    if re.fullmatch(r"[\da-f.:]+/\d+", subject):  # a network, of which one address is not what was meant
        meant = "10.0.*"
    raise Refused(
        "config",
        f"The rule {rule!r} can never match. It takes a host, perhaps with a port or a *, and no scheme or path:"
        f' write one like "web_fetch({meant})".',
    )


def _site_pattern(text: str) -> str | None:
    """In the spelling that calls are held against, or None if no address can have it."""
    name = text if text.count("[") > text.count("]") else re.sub(r":[\d*]+\Z", "", text)
    port = text.removeprefix(name)
    if re.fullmatch(r"[\d.]+", name) and not re.fullmatch(r"\d+(\.\d+){3}\.?", name):
        return None  # `10.0.3` would be read as 10.0.0.3
    if not name.isascii():
        import idna

        try:
            name = ".".join(it if it.isascii() else idna.encode(it, uts46=True).decode() for it in name.split("."))
        except UnicodeError:
            return None
    if not (found := _SITE.fullmatch((name := plain_host(name)) + port)):
        return None
    if "*" not in name and re.fullmatch(r"[\d.]+|\[.*", name):
        try:
            ipaddress.ip_address(name.strip("[]"))
        except ValueError:
            return None
    if (found[2] or "").isdigit():
        return f"{name}:{int(found[2])}" if int(found[2]) < 65536 else None
    return name + port


@attrs.frozen
class Subject:
    """What a rule's pattern is held against."""

    tool: str
    parts: list[list[str]] | None
    """To be allowed, each part must match in one of its spellings. None if the parts cannot be known for sure."""
    glimpses: list[str]
    """To be denied or asked about, it is enough that one of these matches."""
    like: str = ""
    """Another tool, whose rules for denying and asking catch it too."""

    def allowed_by(self, rules: list[Rule]) -> bool:
        patterns = [rule.subject for rule in rules if rule.tool.fullmatch(self.tool)]
        if None in patterns:
            return True
        return bool(self.parts) and all(
            any(pattern and pattern.fullmatch(spelling) for pattern in patterns for spelling in part)
            for part in self.parts or ()
        )

    def caught_by(self, rules: list[Rule]) -> Rule | None:
        for rule in rules:
            named = rule.tool.fullmatch(self.tool) or (self.like and rule.tool.fullmatch(self.like))
            if named and (not rule.loosely or any(map(rule.loosely.fullmatch, self.glimpses))):
                return rule
        return None


def command(tool: str, text: str) -> Subject:
    glimpses: list[str] = []
    for piece in _BREAKS.split(re.sub(r"""\\\n|["'\\]""", "", text)):
        words = piece.split()  # from any word on, so that `sudo rm`, `X=1 rm` and `/bin/rm` are all `rm`
        for index, word in enumerate(words):
            rest = words[index + 1 : index + 100]
            glimpses += {" ".join([word, *rest]), " ".join([os.path.basename(word), *rest])}
    return Subject(tool, _simple_commands(text), glimpses)


def _simple_commands(text: str) -> list[list[str]] | None:
    """The commands that this line joins, unless it has a substitution, a redirection or anything else subtle."""
    masked = _QUOTED.sub(lambda found: "\0" * len(found[0]), text)
    parts, start = [], 0
    for end, after in [*(found.span() for found in _JOINS.finditer(masked)), (len(text), len(text))]:
        if not _PLAIN.fullmatch(re.sub(r" 2>&1(?= |$)", "", masked[start:end])):
            return None
        if words := shlex.split(text[start:end]):
            parts.append([" ".join(words)])
        start = after
    return parts


def site(url: str) -> str:
    """Of an address in its normal form: the host, with its port unless that is the usual one."""
    return urlsplit(url).netloc


def plain_host(name: str) -> str:
    """One spelling for each host: in lower case, with no final dot, and an IP address in its usual form."""
    name = name.lower().rstrip(".")
    with contextlib.suppress(ValueError):
        address = ipaddress.IPv6Address(name.strip("[]"))
        return str(address.ipv4_mapped or f"[{address}]")
    with contextlib.suppress(OSError):
        if re.fullmatch(r"[\da-fx.]+", name):
            return socket.inet_ntoa(socket.inet_aton(name))
    return name


def host(tool: str, url: str) -> Subject:
    parts = urlsplit(url)
    name, usual = plain_host(parts.hostname or ""), 443 if parts.scheme == "https" else 80
    return Subject(tool, [spellings := [name, f"{name}:{parts.port or usual}"]], spellings)


def path(tool: str, cwd: str, given: str, real: str) -> Subject:
    """A path is allowed for where it really leads, and caught for that or for how it was written."""

    def spellings(absolute: str) -> list[str]:
        inside = absolute.startswith(cwd.rstrip("/") + "/")
        home = [re.sub(f"^{re.escape(os.path.expanduser('~'))}/", "~/", absolute)]
        return [absolute, *home, *([os.path.relpath(absolute, cwd)] if inside else [])]

    return Subject(tool, [spellings(real)], [*spellings(real), *spellings(os.path.normpath(os.path.join(cwd, given)))])
