"""What is settled once for a machine: its sandbox, its credential stores and the environment of commands."""

import contextlib
import os
import pwd
import shutil
from collections.abc import Iterable

from callboard.actors.plugins.world.core import bubblewrap, landlock
from callboard.actors.plugins.world.core.bounds import Bounds

CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .oci .netrc .git-credentials .npmrc .pypirc .pgpass .my.cnf .vault-token
    .password-store .terraform.d/credentials.tfrc.json .cargo/credentials .cargo/credentials.toml .gem/credentials
    .m2/settings.xml .gradle/gradle.properties .s3cfg .boto .Xauthority .mozilla .bash_history .zsh_history
    .config/gcloud .config/gh .config/glab-cli .config/hub .config/op .config/rclone .config/sops .config/doctl
    .config/git/credentials .config/containers/auth.json .config/google-chrome .config/chromium
    .local/share/keyrings .cache/huggingface/token .callboard .claude .claude.json .codex .dsh .pi
    .aws/credentials .kube/config .docker/config.json .config/gh/hosts.yml .ssh/id_rsa .ssh/id_ecdsa .ssh/id_ed25519
""".split()  # noqa: SIM905
"""The last line is for files that are links out of their folders."""
STARTUP = """
    .gitconfig .config/git .profile .bashrc .bash_profile .bash_login .zshrc .zshenv .zprofile .config/fish
    .config/systemd .config/autostart
""".split()  # noqa: SIM905
"""What runs as the user logs in. It matters when the workspace is their home."""

_UNATTENDED = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0", "TERM": "dumb"}


class Machine:
    def __init__(self, home: str, sandbox: str, network: bool, writable: list[str], hidden: list[str]) -> None:
        self.home = os.path.realpath(home := os.path.expanduser(home))
        self.shell = shutil.which("bash", path=os.defpath) or shutil.which("bash") or "/bin/sh"
        self.scratch = os.path.join(self.home, "scratch")
        self.network = network
        self.environment = dict(os.environ) | _UNATTENDED
        self.writable = _real(writable)
        users = {os.path.expanduser("~")}
        with contextlib.suppress(KeyError):
            users.add(pwd.getpwuid(os.getuid()).pw_dir)
        self.hidden = _real(
            [
                home,
                f"{home}/credentials.env",
                *hidden,
                *(os.path.join(user, name) for user in users for name in CREDENTIALS),
            ]
        )
        self.startup = _real(os.path.join(user, name) for user in users for name in STARTUP)
        self.git_configs = [os.path.join(user, it) for user in users for it in (".gitconfig", ".config/git/config")]
        self.bwrap = bubblewrap.find() if sandbox in ("auto", "bubblewrap") else None
        self.landlock = landlock.version()
        usable = self.landlock >= landlock.OLDEST and sandbox in ("auto", "landlock")
        self.sandbox = "bubblewrap" if self.bwrap else "landlock" if usable else "none"

    def bounds(self, session: str, cwd: str, permission: str) -> Bounds:
        return Bounds(self, os.path.join(self.scratch, session), cwd, permission)

    def describe(self) -> dict[str, object]:
        gaps = {"bubblewrap": bubblewrap.GAPS, "landlock": landlock.gaps(self.landlock), "none": []}
        return {"name": self.sandbox, "network": self.network, "gaps": gaps[self.sandbox]}


def _real(paths: Iterable[str]) -> list[str]:
    return sorted({os.path.realpath(os.path.expanduser(path)) for path in paths})
