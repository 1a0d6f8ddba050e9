"""The marks that tests share. pytest.ini says what each means."""
import pytest

from support.product import CAPTURES

long = pytest.mark.long
optimised = pytest.mark.optimised
sanitized = pytest.mark.sanitized
slow = pytest.mark.slow
threads = pytest.mark.threads
upstream = pytest.mark.upstream

# Whose service a test runs against, as the fixture `start_service` takes it.
SERVICES = [pytest.param("upstream", marks=upstream), "ours"]
both_services = pytest.mark.parametrize("whose", SERVICES)
# The folders of the two builds.
BUILDS = [pytest.param("build", marks=optimised), "build-sanitized"]
# Comparing every event of a capture takes seconds, so a quick run does it for only one of them.
QUICK_CAPTURE = "x86_64-6.1-mixed"
assert QUICK_CAPTURE in CAPTURES


def each_capture(names=CAPTURES):
    """Runs a test once for each of those captures, which it gets as `name`."""
    cases = [name if name == QUICK_CAPTURE else pytest.param(name, marks=slow) for name in names]
    return pytest.mark.parametrize("name", cases)
