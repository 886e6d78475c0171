"""Whatever happens to the disk gives a miss and a line in the log, and loses no handle."""

import contextlib
import fcntl
import http.client
import os
import random
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import TINY_TOKEN_BYTES, Server, bytes_on_disk, report, user
from workloads import prose

KILLS = int(os.environ.get("KILLS", "30"))
PROMPTS = [prose(100, n % 3) + prose(30 + 20 * n, n) for n in range(12)]


def answer(server, prompt):
    status, reply = server.send(
        "/v1/completions", {"prompt": prompt, "seed": 1, "max_tokens": 4, "logprobs": 5}
    )
    assert status == 200, reply
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def cold(tiny_file):
    with Server(tiny_file, "--no-prefix-cache") as server:
        return {prompt: answer(server, prompt)[0] for prompt in PROMPTS}


def use(server, handle):
    body = {"messages": user("Hello"), "max_tokens": 1, "reprise": {"cache": handle}}
    return server.send("/v1/chat/completions", body)[0]


def test_kills_at_random_moments_under_load(tiny_file, folder, cold):
    budget = 3 << 20
    flags = ["--cache-ram", 4000 * TINY_TOKEN_BYTES, "--cache-disk", budget]
    chance = random.Random(1)
    kept, hits = set(), []

    def ask(server, seed):
        for prompt in random.Random(seed).choices(PROMPTS, k=10000):
            choices, cached = answer(server, prompt)
            assert choices == cold[prompt]
            hits.append(cached)

    def keep_handles(server, _):
        while True:
            for handle in list(kept):
                assert server.send(f"/v1/caches/{handle}", {"ttl": "1h"})[0] == 200
            # Those whose making or deleting was cut short may be there too.
            listed = {each["id"] for each in server.send("/v1/caches")[1]["data"]}
            assert kept <= listed
            for handle in (listed - kept) | set(sorted(kept)[3:]):
                kept.discard(handle)
                server.send(f"/v1/caches/{handle}", method="DELETE")
            kept.add(server.send("/v1/caches", {"system": prose(20, len(hits))})[1]["id"])

    def until_killed(work, server, seed):
        with contextlib.suppress(OSError, http.client.HTTPException):
            work(server, seed)

    for kill in range(KILLS):
        with Server(tiny_file, *flags, folder=folder) as server, ThreadPoolExecutor(4) as pool:
            works = enumerate([ask, ask, ask, keep_handles], 4 * kill)
            runs = [pool.submit(until_killed, work, server, seed) for seed, work in works]
            time.sleep(chance.uniform(0, 0.3))
            server.kill()
            assert [each.result() for each in runs] == [None] * 4
            assert "dropped" not in server.log
        assert bytes_on_disk(folder) <= budget
    with Server(tiny_file, *flags, folder=folder) as server:
        assert {use(server, handle) for handle in kept} == {200}
    files = sum(path.is_file() for path in (folder / "pages-1/entries").rglob("*"))
    assert files <= report("cache", "stats", "--cache-dir", folder)["pages"]
    assert any(hits)


def flip(path):
    data = bytearray(path.read_bytes())
    for at in range(len(data) // 3, len(data), 5000):
        data[at] ^= 0xFF
    path.write_bytes(data)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [flip, truncate, os.remove])
@pytest.mark.parametrize("pattern", ["pages-1/entries/*/*", "pages-1/index.db"])
@pytest.mark.parametrize("running", [False, True])
def test_damaged_files(tiny_file, folder, cold, damage, pattern, running):
    def spoil():
        for path in [*folder.glob(pattern), *folder.glob("store/copies-1/*")]:
            damage(path)

    with Server(tiny_file, folder=folder) as server:
        handle = server.send("/v1/caches", {"system": prose(50, 0)})[1]["id"]
        for prompt in PROMPTS:
            answer(server, prompt)
    if not running:
        spoil()
    with Server(tiny_file, folder=folder) as server:
        if running:
            server.await_disk()
            spoil()
        assert [answer(server, prompt)[0] for prompt in PROMPTS] == list(cold.values())
        assert use(server, handle) == 200
        server.await_log(r"warning store: .* mended")
        # A flipped byte in the index may be one that nothing reads.
        if (damage, pattern) != (flip, "pages-1/index.db"):
            server.await_log(r"warning disk: .*(damaged|missing)")
        server.await_disk()
        for prompt in PROMPTS:
            answer(server, prompt)
    with Server(tiny_file, folder=folder) as server:
        for prompt in PROMPTS:
            choices, cached = answer(server, prompt)
            assert choices == cold[prompt]
            assert cached == len(prompt) - 1 or (damage, pattern) == (flip, "pages-1/index.db")


def files_cannot_grow():
    resource.setrlimit(resource.RLIMIT_FSIZE, (33_000, 33_000))


def test_a_full_disk(tiny_file, folder, cold):
    with Server(tiny_file, folder=folder) as server:
        handle = server.send("/v1/caches", {"system": prose(50, 0)})[1]["id"]
    with Server(tiny_file, folder=folder, preexec_fn=files_cannot_grow) as server:
        assert [answer(server, prompt)[0] for prompt in PROMPTS] == list(cold.values())
        server.await_log("warning disk: pages are not written")
        status, reply = server.send("/v1/caches", {"system": "é" * 4000 + "\x01" * 7000})
        assert status == 500 and "store" in reply["error"]["message"]
        assert [each["id"] for each in server.send("/v1/caches")[1]["data"]] == [handle]
    with Server(tiny_file, folder=folder) as server:
        assert use(server, handle) == 200
        assert [answer(server, prompt)[0] for prompt in PROMPTS] == list(cold.values())


def test_a_read_only_folder_is_still_read(tiny_file, folder, cold):
    with Server(tiny_file, folder=folder) as server:
        handle = server.send("/v1/caches", {"system": prose(50, 0)})[1]["id"]
        answer(server, PROMPTS[0])
    paths = [
        folder,
        folder / "pages-1",
        folder / "store",
        *(path for name in ("pages-1", "store") for path in folder.glob(name + "/**/*")),
    ]
    for path in paths:
        path.chmod(0o500 if path.is_dir() else 0o400)
    # Root writes whatever the mode, unless it gives that right up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    try:
        with Server(tiny_file, folder=folder, launcher=as_user) as server:
            assert answer(server, PROMPTS[0]) == (cold[PROMPTS[0]], len(PROMPTS[0]) - 1)
            assert answer(server, PROMPTS[1])[0] == cold[PROMPTS[1]]
            server.await_log("warning disk: pages are not written")
            assert use(server, handle) == 200
            assert server.send("/v1/caches", {"system": "x"})[0] == 500
    finally:
        for path in paths:
            path.chmod(0o700)


def test_a_folder_that_cannot_be_made(tiny_file, folder, cold):
    (folder / "file").touch()
    with Server(tiny_file, "--cache-dir", folder / "file/cache") as server:
        assert answer(server, PROMPTS[0])[0] == cold[PROMPTS[0]]
        server.await_log("warning disk: pages are not written")


def test_a_server_that_hangs_with_the_lock_holds_up_no_other(tiny_file, folder, cold):
    with Server(tiny_file, "--cache-ram", 2500 * TINY_TOKEN_BYTES, folder=folder) as server:
        server.await_disk()
        lock = os.open(folder / "pages-1", os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert [answer(server, prompt)[0] for prompt in PROMPTS] == list(cold.values())
        os.close(lock)


def test_sigterm_waits_for_a_slow_disk_and_sigint_says_that_it_does_not(tiny_file, folder):
    for number in signal.SIGINT, signal.SIGTERM:
        with Server(tiny_file, folder=folder) as server:
            server.await_disk()
            lock = os.open(folder / "pages-1", os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_EX)
            answer(server, PROMPTS[0])
            server.process.send_signal(number)
            if number == signal.SIGINT:
                server.await_log("the newest pages may not be stored")
                server.process.wait(30)
            else:
                time.sleep(3)  # Longer than SIGINT waits.
            os.close(lock)
            server.process.wait(30)
    with Server(tiny_file, folder=folder) as server:
        assert answer(server, PROMPTS[0])[1] >= len(PROMPTS[0]) - 1
