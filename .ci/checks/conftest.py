import pytest
from harness import Lab


@pytest.fixture
def lab(tmp_path_factory):
    # A short name, because sockets go in it.
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab
