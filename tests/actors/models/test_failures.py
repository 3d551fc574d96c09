import pytest

from callboard.actors.plugins.models.failures import classify, read_error, retry_after

OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (400, error("This model's maximum context length is 1048576 tokens.", code="invalid_request_error"), OVERFLOW),
        (400, error(code="context_length_exceeded"), OVERFLOW),
        (400, error("prompt is too long: 210000 tokens > 200000 maximum"), OVERFLOW),
        (400, error(type="exceed_context_size_error", code=400), OVERFLOW),
        (400, {"error": "the input is longer than the context length"}, OVERFLOW),
        (400, {"error": "prompt too long; exceeded max context length by 5 tokens"}, OVERFLOW),
        (400, {"code": "x", "error": "This model's maximum prompt length is 131072"}, OVERFLOW),
        (400, error("Please reduce the length of the messages or completion."), OVERFLOW),
        (400, error("Range of input length should be [1, 98304]"), OVERFLOW),
        (400, error("Provider returned error", metadata={"raw": "prompt is too long"}), OVERFLOW),
        (400, [error("The input token count (9) exceeds the maximum number of tokens allowed (8).")], OVERFLOW),
        (400, "", OVERFLOW),
        (413, "", OVERFLOW),
        (413, error("Request exceeds the maximum allowed number of bytes.", type="request_too_large"), "BAD_REQUEST"),
        (400, {"message": "max_tokens=9000 cannot be greater than max_model_len=4096."}, "BAD_REQUEST"),
        (402, error("Insufficient Balance"), "QUOTA"),
        (402, error(type="billing_error"), "QUOTA"),
        (429, error(type="insufficient_quota"), "QUOTA"),
        (429, error(code="credit_balance_exhausted"), "QUOTA"),
        (429, error(code="project_spend_limit_exceeded"), "QUOTA"),
        (429, error(code="organization_usage_limit_exceeded"), "QUOTA"),
        (400, error("You have reached your specified workspace API usage limits."), "QUOTA"),
        (400, error("Your credit balance is too low to access the Anthropic API."), "QUOTA"),
        (429, error("You have reached your API usage limits for this month.", type="rate_limit_error"), "QUOTA"),
        (429, error("Slow down, or see /settings/billing."), "RATE_LIMIT"),
        (413, error("Too many tokens a minute: reduce the length.", code="rate_limit_exceeded"), "RATE_LIMIT"),
        (401, error(), "AUTH"),
        (403, error(), "AUTH"),
        (403, error("Your input was flagged by moderation.", code=403), "REFUSED"),
        (404, "", "BAD_REQUEST"),
        (408, error(code=408), "TIMEOUT"),
        (422, {"detail": [{"msg": "bad parameter"}]}, "BAD_REQUEST"),
        (500, None, "SERVER"),
        (502, "Bad Gateway", "SERVER"),
        (503, error(type="unavailable_error"), "SERVER"),
        (529, error(type="overloaded_error"), "SERVER"),
    ],
)
def test_each_vendors_error_gets_a_neutral_code(status, body, code):
    assert classify(body, status).code == code


def test_a_402_that_names_a_wait_is_temporary():
    failure = classify(error("Insufficient credits for now"), 402, retry_after_s=3)
    assert (failure.code, failure.retry_after_s) == ("RATE_LIMIT", 3)


def test_the_message_is_the_servers_without_markup():
    assert classify(read_error(b"<h1>Bad Gateway</h1>"), 502).message == "HTTP 502: Bad Gateway"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, None),
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Thu, 01 Jan 1970 00:02:00 GMT"}, 20),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after(headers, now=100) == seconds
