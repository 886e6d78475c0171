"""tiers.py [SHAPE [TOKENS]]: the rates at which a new server restores from disk and from Valkey.

A rate is a prompt's pages over the time to its first token, less that of a hit in RAM.
"""

import mmap
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from fleet import Valkey  # noqa: E402
from harness import BUILD, Server, cached, new_cache_folder, report, run  # noqa: E402

ROUNDS = 5


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def read_directly(path):
    buffer = mmap.mmap(-1, 2 << 20)
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        while file.readinto(buffer) == len(buffer):
            pass


def device_rate(folder):
    files = [path for path in (folder / "pages-1").glob("*/**/*") if path.is_file()]
    with ThreadPoolExecutor(4) as pool:
        took = seconds(lambda: list(pool.map(read_directly, files)))
    return sum(path.stat().st_size for path in files) / took


def restoring_seconds(server, prompt):
    def ask():
        assert cached(server.complete(prompt, max_tokens=1)) == len(prompt) - 1

    server.complete([2, 2], max_tokens=1)
    return seconds(ask) - seconds(ask)


def measure(model, tokens):
    prompt = [3 + at % 250 for at in range(tokens)]
    page_bytes = tokens * report("plan", model)["kv_bytes_per_token"]
    folder = new_cache_folder()
    rates = {"device": [], "disk": [], "Valkey": []}
    with Valkey() as valkey:
        remote = "--cache-remote", valkey.url
        with Server(model, *remote, folder=folder) as server:
            server.complete(prompt, max_tokens=1)
            valkey.await_writes()
        os.sync()
        for _ in range(ROUNDS):
            rates["device"].append(device_rate(folder))
            for tier, flags in ("disk", ()), ("Valkey", (*remote, "--cache-disk", 0)):
                with Server(model, *flags, folder=folder) as server:
                    rates[tier].append(page_bytes / restoring_seconds(server, prompt))
    print(f"{tokens} tokens in {page_bytes / 1e6:.0f} MB")
    for name, values in rates.items():
        print(f"{name:8}{statistics.median(values) / 1e6:6.0f} MB/s")


if __name__ == "__main__":
    shape, depth = sys.argv[1:] + ["qwen3-0.6b", 4096][len(sys.argv) - 1 :]
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        os.environ["REPRISE_CACHE_DIR"] = scratch
        file = Path(scratch) / "model.gguf"
        run("bench", "shape", shape, file).check_returncode()
        measure(file, int(depth))
