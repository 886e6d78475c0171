import os
import shutil

import pytest
from fleet import Valkey, worker
from harness import KINDS, REAL_MODEL, Server, new_cache_folder, write_tiny


@pytest.fixture(scope="session", autouse=True)
def private_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPRISE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("REPRISE_GPU_LAYERS", os.environ.get("REPRISE_GPU_LAYERS", "0"))
        yield


@pytest.fixture(scope="session")
def tiny_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return {kind: write_tiny(folder / f"{kind}.gguf", kind) for kind in KINDS}


@pytest.fixture(scope="session")
def tiny_file(tiny_files):
    return tiny_files["dense"]


@pytest.fixture(scope="module")
def tiny(tiny_file):
    """A model with random weights, for which each byte is a token."""
    with Server(tiny_file) as server:
        yield server


@pytest.fixture(scope="module")
def real():
    with Server(REAL_MODEL + ":Q8_0") as server:
        yield server


@pytest.fixture
def folder():
    """A cache folder for several servers in turn."""
    path = new_cache_folder()
    yield path
    shutil.rmtree(path)


@pytest.fixture
def valkey():
    with Valkey() as valkey:
        yield valkey


@pytest.fixture
def pair(tiny_file, valkey):
    """Two workers that share it."""
    with worker(tiny_file, valkey) as one, worker(tiny_file, valkey) as other:
        yield one, other
