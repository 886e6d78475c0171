import os
import shutil
import subprocess

import pytest
from harness import BUILD, KINDS, REAL_MODEL, Server, new_cache_folder


@pytest.fixture(scope="session", autouse=True)
def private_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPRISE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("REPRISE_GPU_LAYERS", os.environ.get("REPRISE_GPU_LAYERS", "0"))
        yield


@pytest.fixture(scope="session")
def tiny_files(tmp_path_factory):
    files = {}
    for kind, architecture in KINDS.items():
        files[kind] = tmp_path_factory.mktemp("tiny") / f"{kind}.gguf"
        subprocess.run([BUILD / "reprise_tiny_model", architecture, files[kind]], check=True)
    return files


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
