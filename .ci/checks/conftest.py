import os
import subprocess

import pytest
from harness import BINARY, Lab


@pytest.fixture
def lab(tmp_path_factory):
    # A short name, because sockets go in it.
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="session")
def ocr_models(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    subprocess.run([BINARY, "setup", "ocr"], env=os.environ | {"XDG_DATA_HOME": str(data)}, check=True)
    return data / "dutbroker/ocr"
