"""The registry that providers join."""

import re

import attrs

from callboard.actors.plugins.models.credentials import KEYS
from callboard.actors.seams.environment import Credentials, Environment
from callboard.actors.seams.models import Models, Prices
from callboard.supervisor import compose
from callboard.supervisor.refusal import Refused


@attrs.frozen(eq=False, repr=False)
class Config:
    default: str | None = None
    """`provider/model`. `CALLBOARD_MODEL` wins over it."""
    prices: dict[str, Prices] = attrs.Factory(dict)
    """By `provider/model`, for `callboard usage`."""


@compose.plugin
async def plugin(config: Config, environment: Environment, credentials: Credentials) -> Models:
    default = environment.variables.get("CALLBOARD_MODEL", "").strip() or config.default
    window = environment.variables.get("CALLBOARD_CONTEXT_WINDOW", "").strip()
    if window and not re.fullmatch(r"[1-9][0-9]{0,9}", window):
        raise Refused("config", f"CALLBOARD_CONTEXT_WINDOW is a number of tokens, such as 128000, not {window!r}.")
    advice = credentials.advice(f"{', '.join(KEYS[:-1])} or {KEYS[-1]}")
    return Models(default, advice, int(window) if window else None, config.prices)
