"""The shipped bundles, as their entry points name them."""

from pathlib import Path

BASE, DAEMON, HEADLESS, WEB = (Path(__file__).with_name(f"{it}.toml") for it in ("base", "daemon", "headless", "web"))
