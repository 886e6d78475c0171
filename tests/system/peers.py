"""What the benchmarks beside llama-server share."""

import contextlib
import os
import subprocess
import tempfile

from harness import answers, free_port, wait_for


@contextlib.contextmanager
def own_cache_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["REPRISE_CACHE_DIR"] = folder
        yield


@contextlib.contextmanager
def peer(program, model, *flags):
    """Gives the URL of a llama-server on all cores."""
    port = free_port()
    command = [program, "-m", model, "--port", port, "-t", len(os.sched_getaffinity(0)), *flags]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"), 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
