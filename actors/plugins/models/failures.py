"""From each vendor's way of saying no to one neutral code."""

import email.utils
import math
import re
from collections.abc import Mapping
from typing import Any

import orjson

from callboard.actors.seams.models import Code, Failure
from callboard.storage.codec import parse_json

# In order of trial. A spent quota is often a 429, and a limit on tokens a minute often speaks of length.
_QUOTA = r"insufficient.(quota|balance|credits)|credit.balance|billing_error|spend.limit|usage_limit_exceeded|api usage"
_RATE = r"rate.?limit|too many requests"
_OUTPUT_CAP = r"max_(completion_)?tokens\S* cannot be greater"  # no shorter history would cure it
_OVERFLOW = (
    r"context.(length|window).exceeded|maximum (context|prompt) length|(prompt|input) (is )?too long"
    r"|exceed_context_size|exceeds? (the )?(available )?context|longer than the (model's )?context length"
    r"|reduce the length|range of input length|input token count.*exceeds"
)
_FILTER = r"moderation|flagged|content.(filter|policy)"
_AUTH = r"authentication_error|permission_error|invalid_api_key|api key not valid"


def classify(error: Any, status: int | None = None, retry_after_s: float | None = None) -> Failure:
    """`error` is whatever the server sent, parsed if it was JSON. Within a stream there is no `status`."""
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    fields = error if isinstance(error, dict) else {"message": error}
    message = _text(fields.get("message") or fields.get("detail") or error)
    if isinstance(extra := fields.get("metadata"), dict) and extra.get("raw"):  # what a gateway was told upstream
        message += f": {_text(extra['raw'])}"
    words = " ".join([*(_text(fields.get(name)) for name in ("type", "code", "details")), message[:4000]]).lower()
    stated = status or (fields["code"] if isinstance(fields.get("code"), int) else None)
    code = _code(words, stated, temporary=retry_after_s is not None)
    if code is None:
        code = "BAD_REQUEST" if status and status < 500 and status != 409 else "SERVER"
    if status:
        message = f"HTTP {status}: {message}" if message else f"HTTP {status}, with no explanation."
    return Failure(code, message or "The stream reported an error, with no explanation.", retry_after_s)


def _code(words: str, status: int | None, temporary: bool) -> Code | None:
    if status == 402:
        return "RATE_LIMIT" if temporary else "QUOTA"
    if re.search(_QUOTA, words):
        return "QUOTA"
    if status == 429 or re.search(_RATE, words):
        return "RATE_LIMIT"
    if re.search(_OUTPUT_CAP, words):
        return "BAD_REQUEST"
    if re.search(_OVERFLOW, words) or (status in (400, 413) and not words.strip()):
        return "CONTEXT_WINDOW_EXCEEDED"
    if re.search(_FILTER, words):
        return "REFUSED"
    if status in (401, 403, 407) or re.search(_AUTH, words):
        return "AUTH"
    return "TIMEOUT" if status == 408 else None


def _text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else orjson.dumps(value).decode() if value else ""
    except orjson.JSONEncodeError:  # nested too deep to write
        return ""


def cause(error: BaseException) -> str:
    """The innermost words on it. The outer ones are empty, or say only that all attempts failed."""
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
    return (cause(inner) if isinstance(inner, Exception) else "") or str(error)


def read_error(body: bytes) -> Any:
    """An error body as data, or else as text without its markup."""
    try:
        return parse_json(body)
    except ValueError:
        return re.sub(r"<[^<>]*>", " ", body.decode(errors="replace")).strip()


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """How many seconds the server asked us to wait."""
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1.0):
        try:
            seconds = float(value := headers.get(name, "")) * unit
        except ValueError:
            try:
                seconds = email.utils.parsedate_to_datetime(value).timestamp() - now
            except (ValueError, OverflowError):
                continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None


def rejects_replay(failure: Failure) -> bool:
    """Whether the server would not take back its own reasoning, as when the key now belongs to another account."""
    about = r"signature|encrypted.content|thinking`? block|of type 'reasoning'"
    return failure.code == "BAD_REQUEST" and bool(re.search(about, failure.message, re.IGNORECASE))
