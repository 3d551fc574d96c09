"""Which environment variables commands may see."""

import re
from collections.abc import Collection, Mapping

_SECRET_NAME = re.compile(
    r"KEY|SECRET|TOKEN(?!IZ)|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|AUTH(?!OR_)|(^|_)(PASS|PAT|DSN|PWD|JWT)$"
    r"|^GIT_CONFIG_(COUNT|VALUE)",  # git fails if these are there without GIT_CONFIG_KEY_n
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"(?<!ssh)://[^/\s]+@|(passw(or)?d|pwd|secret|token|api[_.-]?key)\w*\s*=", re.IGNORECASE)


def without_secrets(variables: Mapping[str, str], keep: Collection[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if name in keep or not (_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))
    }
