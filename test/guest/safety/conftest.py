import pytest

from support.standing import POLICIES, Daemon


@pytest.fixture(params=POLICIES)
def daemon(device, request):
    """With the folder and the session's name of the config that the package installs."""
    return Daemon(device, directory=None, name="crash", policy=request.param)
