"""Time and memory with logs of 1 GB, a ledger of a million rows, and a million pages. For Linux."""

import contextlib
import itertools
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from harness import BUILD, Server, cached, new_cache_folder, user, write_tiny  # noqa: E402
from workloads import prose, system  # noqa: E402

MILLION = 1_000_000


def requests(system_words, turns):
    """Conversations, of which every fifth has the time on top."""
    rules = prose(system_words, 0)
    for number in itertools.count():
        history = []
        for turn in range(turns):
            top = f"Current time: 9:{turn:02}\n" * (number % 5 == 0)
            history += user(f"{number}: {prose(system_words // 20, turn)}")
            yield {
                "model": "any",
                "messages": [{"role": "system", "content": top + rules}, *history],
            }
            history.append({"role": "assistant", "content": f"Done with {number}."})


def explain(log, bodies, size):
    with open(log, "w") as file:
        count = written = 0
        while written < size:
            written += file.write(json.dumps(next(bodies)) + "\n")
            count += 1
    start = time.monotonic()
    command = [BUILD / "reprise", "explain", log]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        peak = 0
        # The usage that wait() reports would include this program's own memory.
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                peak = int(line.split()[1]) if line.startswith("VmHWM") else peak
            time.sleep(0.05)
    assert process.returncode == 0
    seconds = time.monotonic() - start
    print(f"explain, {size / 1e9} GB of {count} requests: {seconds:.1f} s, {peak // 1024} MiB")


def ledger(model):
    folder = new_cache_folder()
    with Server(model, folder=folder) as server:
        for top in "9:01", "9:01", "9:01", "9:01", "9:02":
            server.chat(
                [{"role": "system", "content": f"{top} {prose(300, 0)}"}, *user("Go")], max_tokens=1
            )
    file = folder / "ledger/ledger.db"
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        names = [row[1] for row in database.execute("PRAGMA table_info(requests)")][3:]
        database.execute(
            "WITH RECURSIVE n(i) AS (SELECT ? UNION ALL SELECT i - 1 FROM n WHERE i > 1)"
            " INSERT INTO requests SELECT NULL, hex(randomblob(12)), time - i * 10000,"
            f" {', '.join(names)} FROM n CROSS JOIN (SELECT * FROM requests LIMIT 5)",
            [MILLION // 5],
        )
    print(f"a ledger of a million rows: {file.stat().st_size >> 20} MiB")
    with Server(model, "--ledger-size", "2GiB", folder=folder) as server:
        for route in "summary", "requests", "requests?reason=timestamp", "requests.csv":
            start = time.monotonic()
            with urllib.request.urlopen(f"{server.url}/v1/cache/{route}") as reply:
                size = sum(map(len, iter(lambda: reply.read(1 << 20), b"")))
            print(f"  {route}: {size} bytes in {1000 * (time.monotonic() - start):.0f} ms")


def disk(model, pages):
    folder = new_cache_folder()
    subprocess.run([BUILD / "reprise_fill_disk", folder, str(pages)], check=True)
    os.sync()  # Or the server's writes would wait behind these.
    starts, restores = [], []
    for run in range(6):
        start = time.monotonic()
        with Server(model, "--cache-disk", "20GiB", folder=folder) as server:
            starts.append(time.monotonic() - start)
            reply = server.chat(system(900) + user("Go"), max_tokens=1)
            assert run == 0 or cached(reply) > 4000, server.log
            restores.append(server.record(reply)["ttft_ms"])
    start, restore = statistics.median(starts[1:]), statistics.median(restores[1:])
    print(f"{pages} other pages: starts in {start:.2f} s, restores in {restore:.0f} ms")


with tempfile.TemporaryDirectory() as scratch:
    os.environ["REPRISE_CACHE_DIR"] = scratch
    tiny = write_tiny(Path(scratch) / "tiny.gguf")
    ledger(tiny)
    for shape, size in itertools.product([(3000, 20), (120, 3)], [25 * 10**7, 10**9]):
        explain(Path(scratch) / "log.jsonl", requests(*shape), size)
    for pages in 0, MILLION:
        disk(tiny, pages)
