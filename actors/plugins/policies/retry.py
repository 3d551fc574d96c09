"""Which failed model requests are tried again, and when."""

import random

import attrs
from attrs.validators import ge, gt

from callboard.actors.seams.agent import REQUEST_ERROR, Remedy, RequestError, Retry
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks, Next

OUTAGES = ("RATE_LIMIT", "SERVER", "NETWORK", "TIMEOUT")
ODDITIES = ("MALFORMED", "EMPTY")


@attrs.frozen(eq=False, repr=False)
class Config:
    patience_s: float = attrs.field(default=3600, validator=ge(0))
    """The most that one step spends backing off. Waits that a server asks for are not counted."""
    first_delay_s: float = attrs.field(default=0.5, validator=gt(0))
    """The first pause, which doubles each time."""
    max_delay_s: float = attrs.field(default=60, validator=gt(0))
    """The longest pause."""
    max_retry_after_s: float = attrs.field(default=6 * 3600, validator=ge(0))
    """The most that one step waits, in all, because a server asked it to."""
    paid_attempts: int = 5
    """Retries of malformed or empty replies, which are billed and seldom mend themselves."""


@plugin
async def retry(hooks: Hooks, config: Config) -> None:
    def backoff(attempt: int) -> float:
        return min(config.first_delay_s * 2.0 ** min(attempt, 30), config.max_delay_s)

    @hooks.on(REQUEST_ERROR)
    async def decide(error: RequestError, next: Next[RequestError, Remedy]) -> Remedy:
        if (other := await next(error)) is not None:
            return other
        code, before = error.failure.code, error.retries
        if code not in OUTAGES + ODDITIES:
            return None
        if code in ODDITIES and sum(it.error.code in ODDITIES for it in before) >= config.paid_attempts:
            return None
        if sum(backoff(attempt) for attempt in range(len(before) + 1)) > config.patience_s:
            return None
        # Jitter keeps sessions that failed together from coming back together.
        delay = max(backoff(len(before)) * random.uniform(0.75, 1), error.failure.retry_after_s or 0)
        if sum(it.delay_s for it in before) + delay > config.patience_s + config.max_retry_after_s:
            return None
        return Retry(round(delay, 3))
