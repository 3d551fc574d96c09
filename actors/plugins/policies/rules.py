"""Rules that name tool calls: `tool`, or `tool(pattern)` for a command or a path, where `*` matches anything."""

import os
import re
import shlex
from urllib.parse import urlsplit

import attrs

from callboard.supervisor.refusal import Refused

_RULE = re.compile(r"([\w*-]+)(?:\((.+)\))?", re.DOTALL)
_JOINS = re.compile(r"&&|\|\||[;|\n]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`\\]*\"")
_PLAIN = re.compile(r"[\w \t./:=@%+,~*?\0-]*")
_BREAKS = re.compile(r"[;&|\n(){}`<>]")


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

    @property
    def names_address(self) -> bool:
        """Whether it is for an IP address, a range such as `10.0.*`, or localhost."""
        address = r"localhost|\d+(\.\d+){3}|(\d+\.)+\*|\[[\da-f:]+[*\]]\]?"
        return bool(re.search(rf"\(({address})(:\d+)?\)$", self.text.strip()))

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if not (found := _RULE.fullmatch(text.strip())):
            raise Refused("config", f'{text!r} is not a rule. Write a tool\'s name, or one like "bash(git log *)".')
        return cls(
            text, _pattern(found[1]), *((found[2] and _pattern(found[2], it)) or None for it in (" ", r" (?:\S+ )*?"))
        )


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


def host(tool: str, url: str) -> Subject:
    name, port = re.sub(r":\d+$", "", whole := site(url)).rstrip("."), re.findall(r":\d+$", whole)
    return Subject(tool, [spellings := [name, name + "".join(port)]], spellings)


def path(tool: str, cwd: str, given: str, real: str) -> Subject:
    """A path is allowed for where it really leads, and caught for that or for how it was written."""

    def spellings(absolute: str) -> list[str]:
        inside = absolute.startswith(cwd.rstrip("/") + "/")
        home = [re.sub(f"^{re.escape(os.path.expanduser('~'))}/", "~/", absolute)]
        return [absolute, *home, *([os.path.relpath(absolute, cwd)] if inside else [])]

    return Subject(tool, [spellings(real)], [*spellings(real), *spellings(os.path.normpath(os.path.join(cwd, given)))])
