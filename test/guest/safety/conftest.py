import pytest

from support.standing import Daemon


@pytest.fixture
def daemon(device):
    """With the folder and the session's name of the config that the package installs."""
    return Daemon(device, directory=None, name="crash")
