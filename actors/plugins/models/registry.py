"""The registry that providers join."""

import attrs

from callboard.actors.plugins.models.credentials import KEYS
from callboard.actors.seams.environment import Credentials, Environment
from callboard.actors.seams.models import Models
from callboard.supervisor import compose


@attrs.frozen
class Config:
    default: str | None = None
    """`provider/model`. `CALLBOARD_MODEL` wins over it."""


@compose.plugin
async def plugin(config: Config, environment: Environment, credentials: Credentials) -> Models:
    default = environment.variables.get("CALLBOARD_MODEL", "").strip() or config.default
    return Models(default, credentials.advice(f"{', '.join(KEYS[:-1])} or {KEYS[-1]}"))
