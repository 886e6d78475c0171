"""large_stores.py [ledger] [logs] [disk], for Linux.

Time and memory with a ledger of a million rows, logs of 1 GB, and a million pages.
"""

import contextlib
import itertools
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
import log_formats  # noqa: E402
from harness import BUILD, Server, cached, new_cache_folder, user, write_tiny  # noqa: E402
from playwright.sync_api import sync_playwright  # noqa: E402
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


def write_plain(log, bodies, size):
    with open(log, "w") as file:
        while file.tell() < size:
            file.write(json.dumps(next(bodies)) + "\n")
    return log


def write_format(log, format, size):
    def calls(count):
        for number in range(count):
            yield from log_formats.conversation(3 * number, f"Mend part {number}.")

    return log_formats.write(
        log, format, calls(size * 100 // log_formats.write(log, format, calls(100)).stat().st_size)
    )


def explain(name, log):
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
    print(
        f"explain, {log.stat().st_size / 1e9:.2f} GB of {name}: {seconds:.1f} s, {peak // 1024} MiB"
    )


def fill_ledger(model):
    """10,000 conversations of 100 turns, in the last 23 days. A fifth of the turns are misses."""
    folder = new_cache_folder()
    with Server(model, folder=folder) as server:
        for top in "9:01", "9:01", "9:01", "9:01", "9:02":
            server.chat(
                [{"role": "system", "content": f"{top} {prose(300, 0)}"}, *user("Go")], max_tokens=1
            )
    file = folder / "ledger/ledger.db"
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        columns = {row[1]: row[1] for row in database.execute("PRAGMA table_info(requests)")}
        columns |= {
            "number": "NULL",
            "id": "printf('%024x', i * 2654435761)",
            "time": f"time - ({MILLION} - i) * 2000",
            # A hundred conversations go on at a time.
            "conversation": "printf('%024x', (i / 10000 * 10000 + i % 100) * 2654435761)",
            "title": "iif(i % 10000 < 100, 'Mend part ' || i, '')",
            "lost_tokens": "lost_tokens * iif(i / 10000 * 10000 + i % 100 = 370042, 2, 1)",
        }
        database.execute(
            "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?)"
            f" INSERT INTO requests SELECT {', '.join(columns.values())}"
            " FROM n CROSS JOIN requests ON number = 1 + i / 100 % 5",
            [MILLION],
        )
    print(f"a ledger of a million rows: {file.stat().st_size >> 20} MiB")
    return folder


def time_clicks(url):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        worst = page.locator("#conversations a").first
        for name, act, place, text in (
            ("opening", lambda: page.goto(url), worst, "Mend part"),
            ("a month", lambda: page.get_by_label("Last").select_option("month"), worst, "370042"),
            ("the worst", worst.click, page.locator("#detail"), "timestamp"),
            ("a search", lambda: page.get_by_role("searchbox").fill("part 99001"), worst, "99001"),
        ):
            start = time.monotonic()
            act()
            place.filter(has_text=text).wait_for()
            print(f"  dashboard, {name}: {1000 * (time.monotonic() - start):.0f} ms")


def ledger(model):
    with Server(model, "--ledger-size", "2GiB", folder=fill_ledger(model)) as server:
        time_clicks(server.url)
        for route in "summary", "conversations", "requests?outcome=failed", "requests.csv":
            start = time.monotonic()
            with urllib.request.urlopen(f"{server.url}/v1/cache/{route}") as reply:
                size = sum(map(len, iter(lambda: reply.read(1 << 20), b"")))
            print(f"  {route}: {size} bytes in {1000 * (time.monotonic() - start):.0f} ms")


def logs(log):
    for size in 25 * 10**7, 10**9:
        for name, shape in ("long bodies", (3000, 20)), ("short bodies", (120, 3)):
            explain(name, write_plain(log, requests(*shape), size))
        for format in log_formats.FORMATS:
            explain(format.__name__, write_format(log, format, size))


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
    parts = sys.argv[1:] or ["ledger", "logs", "disk"]
    if "ledger" in parts:
        ledger(tiny)
    if "logs" in parts:
        logs(Path(scratch) / "log")
    for pages in [0, MILLION] * ("disk" in parts):
        disk(tiny, pages)
