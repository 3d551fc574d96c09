"""Glob patterns, as in a search or in a line of .gitignore."""

import re

from callboard.actors.plugins.world.core.access import Refusal

MAX_ALTERNATIVES = 1000

_CLASS = r"\[[!^]?+\]?+[^\]/]*\]"
_BRACES = re.compile(rf"\\.|{_CLASS}|\{{((?:\\.|[^{{}}\\])*,(?:\\.|[^{{}}\\])*|[^{{}}\\]+)\}}", re.S)
_TOKENS = re.compile(rf"(?<![^/])\*\*/|\*+|\\.|{_CLASS}|.", re.S)


def alternatives(pattern: str) -> list[str]:
    """`*.{a,b}` is `*.a` and `*.b`."""
    done, waiting = [], [pattern]
    while waiting:
        pattern = waiting.pop()
        if braces := next((match for match in _BRACES.finditer(pattern) if match[1]), None):
            choices = re.split(r"(?<!\\),", braces[1])
            waiting += [pattern[: braces.start()] + choice + pattern[braces.end() :] for choice in choices]
        else:
            done.append(pattern)
        if len(done) + len(waiting) > MAX_ALTERNATIVES:
            raise Refusal(f"The pattern has more than {MAX_ALTERNATIVES} alternatives. Use a simpler one.")
    return done


def readings(pattern: str) -> list[str]:
    """What a search may mean: `*.a,*.b` is a list, and `[id].tsx` or `{{name}}.py` may be a file's very name."""
    parts, depth = [""], 0
    for token in _TOKENS.findall(pattern):
        depth += (token == "{") - (token == "}")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    meant = [pattern, *(part.strip() for part in parts if len(parts) > 1 and part.strip())]
    literal = (re.sub(r"(?<!\\)([][])" if "," in one else r"(?<!\\)([][{}])", r"\\\1", one) for one in meant)
    return list(dict.fromkeys([*meant, *literal]))


def to_regex(pattern: str) -> str:
    """Matches a whole relative path, and has no groups. A pattern with no slash matches a name at any depth."""
    choices = (
        ("" if "/" in choice else "(?:.*/)?") + "".join(map(_translate, _TOKENS.finditer(choice.removeprefix("/"))))
        for choice in alternatives(pattern)
    )
    return f"(?:{'|'.join(choices)})"


def _translate(match: re.Match[str]) -> str:
    token = match[0]
    if token == "**/":
        return "(?:.*/)?"
    if token[0] == "*":
        before, after = match.string[: match.start()], match.string[match.end() :]
        if before[-1:] not in ("", "/") or after[:1] not in ("", "/"):
            return "[^/]*"
        return ".+" if token == "**" else "[^/]+"
    if token == "?":
        return "[^/]"
    if token[0] == "[" and len(token) > 1:
        negated = token[1] in "!^"
        ranges = re.findall(r"(.)(?:-(.))?", token[1 + negated : -1], re.S)
        members = "".join(f"{re.escape(low)}-{re.escape(high or low)}" for low, high in ranges if low <= (high or low))
        return f"[^/{members}]" if negated else f"[{members}]" if members else "(?!)"
    return re.escape(token[-1])
