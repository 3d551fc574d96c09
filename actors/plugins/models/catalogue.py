"""What a model's name says about it. A name that says nothing gets the plainest request."""

import re

from callboard.storage.events import ModelChoice


def claude_version(name: str) -> tuple[int, int]:
    """(0, 0) for anything but Claude 4 and later."""
    found = re.search(r"claude-[a-z]+-(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)", name)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def thinks_adaptively(name: str) -> bool:
    return claude_version(name) >= (4, 6)


def always_thinks(name: str) -> bool:
    """These refuse `thinking: disabled`."""
    return bool(re.search("claude-(fable|mythos)", name)) or (claude_version(name) >= (5, 5) and "haiku" not in name)


def is_openai_reasoner(name: str) -> bool:
    return bool(re.match(r"o\d|gpt-([5-9]|[1-9]\d(?!-turbo))", name)) and "-chat" not in name


def takes_images(name: str) -> bool:
    seeing = r"deepseek-(v4-)?flash|claude-|gpt-(4o|4\.1|[5-9])|o[34](?!-mini)|o4-mini"
    return bool(re.match(seeing, name.rpartition("/")[2]))


def context_window(name: str) -> int | None:
    """On the low side where a family has several: too small a window only brings compaction forward."""
    windows = {
        r"deepseek-(flash|v[4-9])": 1_000_000,
        r"claude-|o[134]": 200_000,
        r"gpt-4\.1": 1_000_000,
        r"gpt-[5-9]": 272_000,
    }
    return next((size for family, size in windows.items() if re.match(family, name.rpartition("/")[2])), None)


def plain_choice(provider: str, name: str) -> ModelChoice:
    return ModelChoice(provider, name, images=takes_images(name))


def chat_choice(provider: str, name: str) -> ModelChoice:
    # Over chat completions, this family takes tools only with reasoning turned off.
    return ModelChoice(provider, name, effort="none" if name.startswith("gpt-5.6") else None, images=takes_images(name))


def anthropic_choice(provider: str, name: str) -> ModelChoice:
    max_tokens = 64_000 if thinks_adaptively(name) else 32_000 if claude_version(name) >= (4, 0) else 8192
    return ModelChoice(provider, name, max_tokens, images=takes_images(name))
