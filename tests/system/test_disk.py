"""The disk tier across restarts, and `reprise cache`."""

import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    KINDS,
    REAL_MODEL,
    TINY_TOKEN_BYTES,
    Server,
    bytes_on_disk,
    cached,
    failure,
    report,
    run,
    user,
)
from workloads import prose, system


def answer(server, messages):
    reply = server.chat(messages, seed=1, max_tokens=6, logprobs=True, top_logprobs=20)
    return reply.choices[0].model_dump(), cached(reply)


def follow_ups(server):
    """A repeat, an added turn and an edited last turn."""
    first = system(300) + user(prose(60, 1))
    added = [*first, {"role": "assistant", "content": "Done."}, *user("And then?")]
    return [answer(server, messages) for messages in (first, added, system(300) + user("Edited."))]


@pytest.mark.parametrize(
    ("kind", "engine"), [*((kind, "auto") for kind in [*KINDS, "real"]), ("window", "llama")]
)
def test_after_a_kill_reuse_and_answers_are_as_without_it(tiny_files, folder, kind, engine):
    model = tiny_files.get(kind, REAL_MODEL + ":Q8_0"), "--engine", engine
    with Server(*model, "--cache-disk", 0) as server:
        answer(server, system(300) + user(prose(60, 1)))
        expected = follow_ups(server)
    with Server(*model, folder=folder) as server:
        answer(server, system(300) + user(prose(60, 1)))
        server.await_disk()
        server.kill()
    is_native = engine == "auto" and kind != "recurrent"
    threads = ["--threads", 1] if is_native else []  # libllama's bits depend on it.
    with Server(*model, "--ctx-size", 4000, *threads, folder=folder) as server:
        found = follow_ups(server)
        assert f" disk={found[0][1]} " in server.log
    assert [tokens for _, tokens in found] == [tokens for _, tokens in expected]
    assert found[0][0]["message"] == expected[0][0]["message"]
    if is_native:
        assert found == expected


@pytest.mark.parametrize("kind", ["dense", "convolution"])
def test_conversations_that_push_each_other_out_of_ram_come_back_from_disk(tiny_files, kind):
    token_bytes = report("plan", tiny_files[kind])["kv_bytes_per_token"]
    prompts = [f"{number} {prose(900, number)}"[:3000] for number in range(4)]
    with Server(tiny_files[kind], "--cache-ram", 4000 * token_bytes) as server:
        for turn in range(3):
            for prompt in prompts:
                reply = server.complete(prompt + " more" * 8 * turn, max_tokens=1)
                # In a full cache, a checkpoint one token after another is not worth its room.
                assert turn == 0 or reply.usage.prompt_tokens - cached(reply) in (40, 41)


def test_a_conversation_larger_than_the_cache_says_so(tiny_files):
    with Server(tiny_files["dense"], "--engine", "llama", "--cache-ram", "1MiB") as server:
        server.complete("x" * 9000, max_tokens=1)
        assert int(server.await_log(r"no_room=(\d+)")[1]) > 0


def test_only_the_same_weights_and_kv_type_hit(tiny_file, folder, tmp_path):
    model = tmp_path / "model.gguf"
    first = tiny_file.read_bytes()
    second = first[:-4000] + bytes(2000) + first[-2000:]
    assert first != second

    def reused(weights, *flags):
        model.write_bytes(weights)
        os.utime(model, (0, 0))
        with Server(model, *flags, folder=folder) as server:
            if weights == second:
                server.await_log("warning disk: the pages of model are of other weights")
            return cached(server.complete("x" * 300, max_tokens=1))

    assert reused(first) == reused(second) == 0
    assert reused(first, "--engine", "llama") == reused(first, "--kv-type", "q8_0") == 0
    assert reused(first) == reused(first, "--kv-type", "q8_0") == 299


def test_two_servers_share_a_folder_within_its_budget(tiny_file, folder):
    budget = 4 << 20

    def traffic(server, seed):
        for number in range(seed, seed + 40):
            server.complete(f"{number} {prose(200, number)}", max_tokens=1)

    flags = ["--cache-disk", budget, "--threads", 1]
    with (
        Server(tiny_file, *flags, folder=folder) as one,
        Server(tiny_file, *flags, folder=folder) as other,
        ThreadPoolExecutor(2) as pool,
    ):
        runs = [pool.submit(traffic, one, 0), pool.submit(traffic, other, 100)]
        sizes = []
        while not all(each.done() for each in runs):
            # Standing still, they cannot free a file that is counted and write one that will be.
            with one.paused(), other.paused():
                sizes.append(bytes_on_disk(folder))
        assert [each.result() for each in runs] == [None, None]
        assert budget / 2 < max(sizes) <= budget
        one.await_disk()  # The pauses have left writes waiting, which could evict the next.
        one.complete("y" * 500, max_tokens=1)
        one.await_disk()
        assert cached(other.complete("y" * 500, max_tokens=1)) == 499
        assert "warning" not in one.log + other.log


def test_only_the_owner_can_read_pages_and_handles(tiny_file, folder):
    (folder / "pages-1").mkdir(0o755)
    with Server(tiny_file, folder=folder, umask=0) as server:
        assert server.send("/v1/caches", {"system": "x" * 300})[0] == 200
    for name in "pages-1", "store":
        paths = [folder / name, *(folder / name).rglob("*")]
        assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600, 0o700}


def test_cache_lists_sums_up_and_clears_beside_a_running_server(tiny_file, folder):
    def cache(*arguments):
        return report("cache", *arguments, env={"REPRISE_CACHE_DIR": str(folder)})

    assert "no folder" in failure("cache", "clear", "--cache-dir", folder / "typo")
    assert cache("ls")["namespaces"] == [] and cache("clear")["freed_bytes"] == 0
    with Server(tiny_file, folder=folder) as server:
        server.complete("x" * 300, max_tokens=1)
        handle = server.send("/v1/caches", {"system": "y" * 100, "cache_salt": "s"})[1]
        server.await_disk()
        assert {row["tokens"] for row in cache("ls")["namespaces"]} == {300, handle["tokens"]}
        assert "dense on native" in run("cache", "ls", "--cache-dir", folder).stdout
        stats = cache("stats")
        assert (stats["pages"], stats["handles"]) == (7, 1)
        assert cache("clear")["freed_bytes"] == stats["bytes"] > 400 * TINY_TOKEN_BYTES
        assert (cache("stats")["pages"], cache("stats")["handles"]) == (0, 1)
        # What RAM still has is written again when it is next used.
        server.complete("x" * 300, max_tokens=1)
    assert cache("stats")["tokens"] == 300
    assert cache("clear", "--handles")["handles_removed"] == 1
    assert cache("stats")["handles"] == 0


def test_a_folder_that_is_removed_under_a_server_is_made_again(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        server.await_disk()
        shutil.rmtree(folder)
        server.complete("x" * 300, max_tokens=1)
    assert report("cache", "stats", "--cache-dir", folder)["tokens"] == 300


def test_a_budget_that_holds_nothing_is_refused(tiny_file):
    result = run("serve", tiny_file, "--port", 0, "--cache-disk", "1000")
    assert result.returncode == 1 and "0 for none" in result.stderr
    assert "--cache-disk" in failure("serve", tiny_file, "--cache-disk", "lots")
