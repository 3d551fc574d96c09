"""Keys, from the environment or from `credentials.env` in the home."""

import contextlib
import os
import shlex
import stat

from callboard.actors.seams.environment import Credentials, Environment
from callboard.storage.codec import clean
from callboard.storage.secrets import Secrets
from callboard.supervisor import compose
from callboard.supervisor.refusal import Refused

FILE = "credentials.env"
KEYS = ("DEEPSEEK_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY")


class Keyring:
    def __init__(self, environment: Environment, secrets: Secrets) -> None:
        self._variables, self._secrets = environment.variables, secrets
        self._path = environment.home / FILE
        self._stamp: object = None
        self._stored: dict[str, str] = {}
        self._private = True
        for name in KEYS:
            secrets.hide(name, self._given(name))
        with contextlib.suppress(Refused):  # it is said when a key is wanted
            self._refresh()

    def get(self, name: str) -> str | None:
        value = self._given(name) or self._from_file(name)
        # A gateway's address may stand beside its key. If it were ignored, the key would go to the vendor.
        if value and not name.endswith("_BASE_URL"):
            self._secrets.hide(name, value)
        return value

    def advice(self, name: str) -> str:
        return f"Set {name} in the environment, or as a NAME=value line in {self._path} (mode 0600)."

    def _given(self, name: str) -> str:
        return clean(self._variables.get(name, "")).strip()

    def _from_file(self, name: str) -> str | None:
        self._refresh()
        if name in self._stored and not self._private:
            raise Refused("config", f"Other users can reach your keys. Run: chmod 600 {shlex.quote(str(self._path))}")
        return self._stored.get(name)

    def _refresh(self) -> None:
        try:
            status = os.stat(self._path)
            stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if not stat.S_ISREG(status.st_mode):
                raise Refused("config", f"{self._path} is not a file.")
            if stamp != self._stamp:
                self._stored, self._stamp = self._read(), stamp
            self._private = not status.st_mode & 0o077
        except FileNotFoundError:
            self._stored, self._stamp = {}, None
        except OSError as error:
            raise Refused("config", f"Cannot read {self._path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise Refused("config", f"Cannot read {self._path}: save it as UTF-8.") from None

    def _read(self) -> dict[str, str]:
        import dotenv  # most homes have no such file, and start faster without this

        values = dotenv.dotenv_values(self._path, interpolate=False, encoding="utf-8-sig")
        stored = {name: value.strip() for name, value in values.items() if value and value.strip()}
        for name, value in stored.items():
            if name.endswith(("KEY", "TOKEN", "SECRET", "PASSWORD")):
                self._secrets.hide(name, value)
        return stored


@compose.plugin
async def plugin(environment: Environment, secrets: Secrets) -> Credentials:
    return Keyring(environment, secrets)
