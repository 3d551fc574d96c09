import contextlib

import pytest

from support.sshd import Sshd


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with contextlib.closing(Sshd(tmp_path_factory.mktemp("sshd"))) as started:
        yield started
