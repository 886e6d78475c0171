"""Explicit handles under /v1/caches."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import REAL_MODEL, TINY_TOKEN_BYTES, Server, cached, report, user, wait_for
from workloads import prose

TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
HISTORY = [*user("Hello."), {"role": "assistant", "content": "Hello to you."}]


def create(server, **body):
    """Through the official client, as the docs show."""
    return server.client.post("/caches", body=body, cast_to=object)


def ask(server, handle, messages=None, **fields):
    return server.chat(
        user("What now?") if messages is None else messages,
        seed=1,
        max_tokens=5,
        logprobs=True,
        extra_body={"reprise": {"cache": handle["id"]}} | fields,
    )


@pytest.mark.parametrize("kind", ["real", "window", "hybrid"])
def test_a_request_sends_only_the_rest_and_gets_the_answer_to_the_whole(tiny_files, kind):
    with Server(tiny_files.get(kind, REAL_MODEL + ":Q8_0")) as server:
        handle = create(server, system=prose(300, 1), tools=TOOLS, messages=HISTORY, name="rules")
        short = ask(server, handle)
        messages = [{"role": "system", "content": prose(300, 1)}, *HISTORY, *user("What now?")]
        whole = server.chat(messages, tools=TOOLS, seed=1, max_tokens=5, logprobs=True)
        assert cached(short) == handle["tokens"] > 300
        assert cached(whole) == short.usage.prompt_tokens - 1
        assert short.choices == whole.choices
        assert cached(ask(server, handle, tools=TOOLS)) == cached(whole)


def test_a_handle_that_ends_with_a_question_needs_no_more_messages(tiny):
    handle = create(tiny, messages=user("x" * 300))
    assert cached(ask(tiny, handle, [])) > 300


def test_list_extend_and_delete(tiny_file):
    with Server(tiny_file) as server:
        handle = create(server, system="x" * 200, ttl="5m", name="one")
        path = "/v1/caches/" + handle["id"]
        assert 300 <= handle["expires_at"] - time.time() + 2 <= 304
        assert server.send("/v1/caches")[1]["data"] == [handle] == [server.send(path)[1]]
        for method, ttl, seconds in ("POST", 7200, 7200), ("PATCH", " 2 D", 172800):
            extended = server.send(path, {"ttl": ttl}, method=method)[1]
            assert abs(extended["expires_at"] - time.time() - seconds) < 3
        assert server.send(path, {"ttl": 5, "name": "two"})[1]["error"]["param"] == "name"
        assert server.send(path, method="DELETE")[1]["deleted"]
        assert server.send(path, method="DELETE")[0] == server.send(path)[0] == 404
        with pytest.raises(openai.NotFoundError, match="there is no handle"):
            ask(server, handle)


def test_one_that_has_expired_is_gone(tiny):
    handle = create(tiny, system="x", ttl=1)
    wait_for(lambda: tiny.send("/v1/caches/" + handle["id"])[0] == 404, 10)
    assert handle["id"] not in [each["id"] for each in tiny.send("/v1/caches")[1]["data"]]


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_it_survives_a_kill_and_the_loss_of_its_pages(tiny_files, folder, kind):
    with Server(tiny_files[kind], folder=folder) as server:
        handle = create(server, system=prose(200, 1), cache_salt="s")
        server.await_disk()
        server.kill()
    with Server(tiny_files[kind], folder=folder) as server:
        warm = ask(server, handle)
    shutil.rmtree(folder / "pages-1")
    with Server(tiny_files[kind], folder=folder) as server:
        again = ask(server, handle)
    assert (cached(warm), cached(again)) == (handle["tokens"], 0)
    assert warm.choices[0].message == again.choices[0].message


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_it_stays_in_ram_through_a_flood_and_starves_nobody(tiny_files, kind):
    token_bytes = report("plan", tiny_files[kind])["kv_bytes_per_token"]
    with (
        Server(
            tiny_files[kind],
            "--cache-ram",
            8000 * token_bytes,
            "--cache-disk",
            0,
            "--ctx-size",
            7900,
        ) as server,
        ThreadPoolExecutor(6) as pool,
    ):
        handle = create(server, system="x" * 3000)
        prompts = [f"{n // 4} {prose(500, n // 4)}" for n in range(48)]
        list(pool.map(lambda prompt: server.complete(prompt, max_tokens=3), prompts))
        assert cached(ask(server, handle)) == handle["tokens"]
        assert server.complete("y" * 7800, max_tokens=3).usage.prompt_tokens == 7800


def test_a_handle_from_a_larger_server_works_but_is_not_pinned(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        handle = create(server, system="x" * 1000)
    with Server(tiny_file, "--cache-pins", 500 * TINY_TOKEN_BYTES, folder=folder) as server:
        assert cached(ask(server, handle)) == handle["tokens"]
        assert "is not pinned" in server.log


def test_each_tenant_has_its_own_handles_and_quota(tiny_file):
    def call(key, path="", body=None, method=None):
        return server.send("/v1/caches" + path, body, {"x-api-key": key}, method)

    flags = ["--cache-ram", 8192 * TINY_TOKEN_BYTES, "--api-key", "a", "--api-key", "b"]
    with Server(tiny_file, *flags) as server:
        handle = call("a", body={"system": "x" * 1500})[1]
        path = "/" + handle["id"]
        status, refusal = call("a", body={"system": "y" * 1500})
        assert (status, refusal["error"]["code"]) == (400, "cache_quota_exceeded")

        assert call("b")[1]["data"] == []
        for body, method in (None, "GET"), ({"ttl": 1}, "POST"), (None, "DELETE"):
            assert call("b", path, body, method)[0] == 404
        server.client = server.client.with_options(api_key="b")
        with pytest.raises(openai.NotFoundError):
            ask(server, handle)
        assert call("b", body={"system": "x" * 1500})[0] == 200
        assert server.computed(2) == 2 * handle["tokens"]

        assert call("a", path, method="DELETE")[0] == 200
        assert call("a", body={"system": "y" * 1500})[0] == 200


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "messages"),
        ({"system": 5}, "system"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages[0].role"),
        ({"system": "x" * 20000}, "messages"),
        ({"system": "x", "name": "n" * 300}, "name"),
        *[({"system": "x", "ttl": ttl}, "ttl") for ttl in (0, -1, "soon", "31d", "nan", "5w", [])],
    ],
)
def test_a_bad_handle_is_refused(tiny, body, field):
    status, reply = tiny.send("/v1/caches", body)
    assert (status, reply["error"]["param"]) == (400, field)


def test_a_request_that_contradicts_its_handle_is_refused(tiny):
    handle = create(tiny, system="x", cache_salt="s")
    for field, value in ("tools", TOOLS), ("cache_salt", "other"):
        with pytest.raises(openai.BadRequestError, match=field):
            ask(tiny, handle, **{field: value})
    body = {"prompt": "x", "reprise": {"cache": handle["id"]}}
    assert tiny.send("/v1/completions", body)[1]["error"]["param"] == "reprise.cache"
    with pytest.raises(openai.NotFoundError):
        ask(tiny, {"id": f"../copies-1/{handle['id']}"})
