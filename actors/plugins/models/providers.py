"""The four providers: each is a dialect, a vendor's defaults, and a row's configuration."""

import contextlib
import functools
import re
from collections.abc import Callable

import attrs

from callboard.actors.plugins.models.catalogue import anthropic_choice, chat_choice, context_window, plain_choice
from callboard.actors.plugins.models.chat import Chat, DeepSeek
from callboard.actors.plugins.models.dialect import Dialect, present
from callboard.actors.plugins.models.encoder import Encoder
from callboard.actors.plugins.models.endpoint import Endpoint, parse_url, proxy_for
from callboard.actors.plugins.models.link import HttpLink
from callboard.actors.plugins.models.messages import Messages
from callboard.actors.plugins.models.replay import AFRESH
from callboard.actors.plugins.models.responses import Responses
from callboard.actors.seams.environment import Credentials, Environment
from callboard.actors.seams.models import Link, Models
from callboard.storage.events import Json, ModelChoice
from callboard.storage.transcript import Request
from callboard.supervisor.compose import Plugin, plugin
from callboard.supervisor.refusal import Refused

_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream",
    "accept-encoding": "identity",
    "user-agent": "callboard",
}


@attrs.frozen(eq=False, repr=False)
class Config:
    name: str | None = None
    """Makes this row a gateway: a provider of its own, with its own NAME_API_KEY and NAME_BASE_URL."""
    base_url: str | None = None
    """Wins over the variable."""
    key_variable: str | None = None
    """The variable that holds the key."""
    model: str | None = None
    """The model to use if this provider is chosen by default."""
    max_tokens: int | None = None
    """The output cap; the server's by default, where it has one."""
    effort: str | None = None
    """How hard to reason, in the vendor's words. `none` turns it off, or to `low` on models that always think."""
    images: bool | None = None
    """Whether the model takes images; by its name by default. If not, a note stands in for them."""
    context_window: int | None = None
    """In tokens; by the model's name, else 128,000. `CALLBOARD_CONTEXT_WINDOW` wins over it."""
    connect_timeout_s: float = 15.0
    """For the connection and its TLS handshake."""
    idle_timeout_s: float = 300.0
    """The longest silence. Keep-alive comments count as progress, and there is no overall deadline."""
    headers: dict[str, str] = attrs.Factory(dict)
    """Added to each request."""
    extra_body: Json = attrs.Factory(dict)
    """Fields laid over each request's body. They are not logged."""

    def __attrs_post_init__(self) -> None:
        if self.name is not None and not re.fullmatch(r"[\w.-]+", self.name, re.ASCII):
            raise ValueError("name may hold only letters, digits, dots, dashes and underscores")
        for field in "max_tokens", "context_window", "connect_timeout_s", "idle_timeout_s":
            if (value := getattr(self, field)) is not None and not value > 0:
                raise ValueError(f"{field} must be more than 0")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+:[!-~]([ -~]*[!-~])?", f"{name}:{value}", re.ASCII):
                raise ValueError(f"the header {name!r} is empty, or holds a character that HTTP does not allow")


@attrs.frozen(eq=False, repr=False)
class Vendor:
    name: str
    prefix: str
    """Of its variables."""
    base_url: str
    dialect: Dialect
    model: str
    choose: Callable[[str, str], ModelChoice] = plain_choice
    rank: int = 0
    rank_elsewhere: int = 0
    """Its rank when its base URL is set."""
    keyless_elsewhere: bool = False


class HttpProvider:
    def __init__(self, vendor: Vendor, config: Config, environment: Environment, credentials: Credentials) -> None:
        self._vendor, self._config, self._credentials = vendor, config, credentials
        self._variables = environment.variables
        self.name = config.name or vendor.name
        # A gateway is never sent the vendor's key, nor the vendor a gateway's, unless the row says so.
        self._is_gateway = self.name != vendor.name
        prefix = re.sub(r"\W", "_", self.name.upper()) if self._is_gateway else vendor.prefix
        self._key_variable = config.key_variable or f"{prefix}_API_KEY"
        self._url_variable = f"{prefix}_BASE_URL"
        self._located: tuple[object, Endpoint] | None = None
        self._choose = functools.lru_cache(64)(self._work_out)
        with contextlib.suppress(Refused):
            credentials.get(self._key_variable)  # so that it is kept out of the log from the start

    def choose(self, name: str) -> ModelChoice:
        return self._choose(name)

    def _work_out(self, name: str) -> ModelChoice:
        choice, config = self._vendor.choose(self.name, name), self._config
        images = choice.images if config.images is None else config.images
        window = config.context_window or context_window(name)
        given = present(max_tokens=config.max_tokens, effort=config.effort, context_window=window)
        return attrs.evolve(choice, images=images, **given)

    def offer(self) -> tuple[int, str] | None:
        vendor, model = self._vendor, self._config.model
        if not self._credentials.get(self._key_variable) and not (model and self.problem() is None):
            return None
        if self._is_gateway:
            return (100, model) if model else None
        return vendor.rank_elsewhere if self._base_url() else vendor.rank, model or vendor.model

    def problem(self) -> str | None:
        try:
            self._locate()
        except Refused as refusal:
            return str(refusal)
        return None

    def connect(self) -> Link:
        config = self._config
        return HttpLink(
            self._vendor.dialect, self._locate, config.extra_body, config.connect_timeout_s, config.idle_timeout_s
        )

    def encode(self, request: Request, replay: Json | None) -> bytes:
        return Encoder(self._vendor.dialect, self._config.extra_body).encode(request, afresh=AFRESH in (replay or {}))

    def _base_url(self) -> str | None:
        return (
            self._config.base_url
            or self._variables.get(self._url_variable, "").strip()
            or self._credentials.get(self._url_variable)
        )

    def _locate(self) -> Endpoint:
        settings = self._base_url(), self._credentials.get(self._key_variable)
        if not self._located or self._located[0] != settings:
            self._located = settings, self._endpoint(*settings)
        return self._located[1]

    def _endpoint(self, base_url: str | None, key: str | None) -> Endpoint:
        vendor = self._vendor
        if self._is_gateway and not base_url:
            raise Refused("config", f"{self.name} has no address. Set base_url in its row, or {self._url_variable}.")
        if not key and not (base_url and vendor.keyless_elsewhere and not self._config.key_variable):
            raise Refused("config", f"There is no key for {self.name}.\n{self._credentials.advice(self._key_variable)}")
        if key and (odd := re.search(r"[^!-~]", key)):
            where = f"a space, a line break or a character outside ASCII at position {odd.start() + 1}"
            raise Refused("config", f"{self._key_variable} has {where}. Copy the key again.")
        source = f"The base_url of {self.name}" if self._config.base_url else self._url_variable
        base = parse_url(base_url or vendor.base_url, source)
        url = base.copy_with(path=base.path.rstrip("/") + vendor.dialect.path)
        own = {name.lower(): value for name, value in self._config.headers.items()}
        return Endpoint(url, proxy_for(url, self._variables), _HEADERS | vendor.dialect.headers(key) | own, key)


def _plugin_for(vendor: Vendor) -> Plugin:
    @plugin
    async def provider(config: Config, models: Models, environment: Environment, credentials: Credentials) -> None:
        made = HttpProvider(vendor, config, environment, credentials)
        models.add(made.name, made)

    return provider


_DEEPSEEK = Vendor("deepseek", "DEEPSEEK", "https://api.deepseek.com", DeepSeek(), "deepseek-flash")
_ANTHROPIC = Vendor(
    "anthropic",
    "ANTHROPIC",
    "https://api.anthropic.com",
    Messages(),
    "claude-sonnet-5-6",
    choose=anthropic_choice,
    rank=10,
    rank_elsewhere=10,
)
# These two share a key. OpenAI's newer models reason and call tools only over Responses, which few other servers have.
_OPENAI = Vendor(
    "openai",
    "OPENAI",
    "https://api.openai.com/v1",
    Chat(),
    "gpt-5.5",
    choose=chat_choice,
    rank=30,
    rank_elsewhere=20,
    keyless_elsewhere=True,
)
_RESPONSES = attrs.evolve(
    _OPENAI,
    name="openai-responses",
    dialect=Responses(),
    model="gpt-6.2-sol",
    choose=plain_choice,
    rank=20,
    rank_elsewhere=30,
)

deepseek = _plugin_for(_DEEPSEEK)
anthropic = _plugin_for(_ANTHROPIC)
openai = _plugin_for(_OPENAI)
openai_responses = _plugin_for(_RESPONSES)
