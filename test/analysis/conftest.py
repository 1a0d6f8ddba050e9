import itertools

import pytest

from support.handmade_traces import trace_of


@pytest.fixture
def save(tmp_path):
    """Takes packets, and returns the path of a new trace that has them."""
    paths = (tmp_path / f"in{number}" for number in itertools.count())

    def saved(*packets):
        path = next(paths)
        path.write_bytes(trace_of(packets))
        return path

    return saved
