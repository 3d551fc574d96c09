"""What a test needs of the machine."""

import os

import pytest


def need(present, reason):
    """Skip without it, except in CI, which installs everything."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
