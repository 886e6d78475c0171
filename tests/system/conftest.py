import subprocess

import pytest
from harness import BUILD, REAL_MODEL, Server


@pytest.fixture(scope="session", autouse=True)
def private_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPRISE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
    subprocess.run([BUILD / "reprise_tiny_model", "llama", path], check=True)
    return path


@pytest.fixture(scope="module")
def tiny(tiny_file):
    """A model with random weights, for which each byte is a token."""
    with Server(tiny_file) as server:
        yield server


@pytest.fixture(scope="module")
def real():
    with Server(REAL_MODEL + ":Q8_0") as server:
        yield server
