"""Workers behind SGLang's router."""

import functools
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import quote

import openai
import pytest
from fleet import Router, Valkey, worker
from harness import ROOT, Gateway, Server, answers, cached, free_port, user, wait_for
from skills import extra
from workloads import prose, system

EXACT = {"max_tokens": 4, "temperature": 0, "logprobs": True, "top_logprobs": 20}
SALT = "x-request-id-cache-salt"
BARE = "--allow-bare-router"


def converse(server, kinds, turns=10):
    """32 conversations at once, under so many system prompts."""

    def run(number):
        history = system(400, number % kinds)
        for turn in range(turns):
            history += user(f"{number}: {prose(100, 100 * number + turn)}")
            server.chat(history, max_tokens=1)
            history.append({"role": "assistant", "content": "So."})

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(run, range(32)))


def computed(servers):
    for server in servers:
        server.send("/v1/cache/summary")
    return sum(server.computed(0) for server in servers)


@functools.cache
def least(model, kinds):
    with worker(model, None) as alone:
        converse(alone, kinds)
        return computed([alone])


# By the router's policy and whether there is Valkey: the tokens computed, over one cache's. With
# neither Valkey nor routing by prefix it is about 2.9, so each of the two must bring it below 2.
RATIOS = {
    ("round_robin", False): (2.2, 4),
    ("round_robin", True): (0.95, 2),
    ("cache_aware", False): (0.95, 2),
    ("cache_aware", True): (0.95, 1.5),
}
WAYS = [("round_robin", True, 1), ("cache_aware", False, 1)]
if "ALL_WAYS" in os.environ:
    WAYS = [(*way, kinds) for way in RATIOS for kinds in (1, 5)]


@pytest.mark.parametrize("policy, shares, kinds", WAYS)
def test_four_workers_compute_about_what_one_cache_would(tiny_file, policy, shares, kinds):
    with ExitStack() as stack:
        valkey = stack.enter_context(Valkey()) if shares else None
        workers = [stack.enter_context(worker(tiny_file, valkey, BARE)) for _ in range(4)]
        converse(stack.enter_context(Router(workers, policy)), kinds)
        ratio = computed(workers) / least(tiny_file, kinds)
        print(f"{ratio:.2f}", [server.log.count(" computed=") for server in workers])
        assert any(" remote=" in server.log for server in workers) == shares
    low, high = RATIOS[policy, shares]
    assert low < ratio < high


def test_keys_and_salts_arrive_through_the_router(tiny_file):
    def hit(server, key, headers=None, **fields):
        headers = {"Authorization": f"Bearer {key}"} | (headers or {})
        reply = server.respond(prose(200, 1), max_output_tokens=1, extra_headers=headers, **fields)
        chat = server.chat(system(200), max_tokens=1, extra_headers=headers, **fields)
        (is_hit,) = {reply.usage.input_tokens_details.cached_tokens > 99, cached(chat) > 99}
        return is_hit

    keys = "--api-key", "a", "--api-key", "b"
    with worker(tiny_file, None, *keys) as one, Router([one]) as router:
        assert [hit(router, key, {SALT: "0"}) for key in "aab"] == [False, True, False]
        for _ in range(12):  # These must not make the router give the worker up.
            with pytest.raises(openai.AuthenticationError):
                hit(router, "c")
        assert [hit(router, "a", {SALT: quote(salt)}) for salt in ("é 1", "é 1", "2")] == [0, 1, 0]
        assert hit(one, "a", extra_body={"cache_salt": "é 1"})
        with pytest.raises(openai.BadRequestError, match="differs from the header"):
            hit(one, "a", {SALT: "1"}, extra_body={"cache_salt": "2"})

        with Gateway(router.url) as gateway:
            assert [hit(gateway, "a") for _ in range(2)] == [False, True]
            salts = "4", "4", "é 1"
            assert [hit(gateway, "a", extra_body={"cache_salt": s}) for s in salts] == [0, 1, 1]
            headers = {"Authorization": "Bearer a"}
            handle = one.send("/v1/caches", {"system": prose(99, 5)}, headers)[1]
            fields = {"max_tokens": 1, "extra_headers": headers} | extra(cache=handle["id"])
            assert cached(gateway.chat(user("Hi"), **fields)) >= handle["tokens"]


def test_a_worker_refuses_what_came_through_the_router_and_no_gateway(tiny_file):
    bodies = {
        "/v1/chat/completions": {"messages": user("Hi"), "max_tokens": 1},
        "/v1/completions": {"prompt": "Hi", "max_tokens": 1},
        "/v1/responses": {"input": "Hi", "max_output_tokens": 1},
    }
    json = {"Content-Type": "application/json"}
    with worker(tiny_file, None) as one, Router([one]) as router, Gateway(router.url) as gateway:
        for path, body in bodies.items():
            body |= {"model": "any", "cache_salt": "s"}
            for stream in False, True:
                status, reply = router.send(path, body | {"stream": stream}, json)
                assert status == 400 and "reprise gateway" in reply["error"]["message"]
            assert gateway.send(path, body, json)[0] == 200
            assert one.send(path, body, json | {"User-Agent": ""})[0] == 200


def test_a_killed_workers_conversation_goes_on_elsewhere_with_the_same_logits(tiny, tiny_file):
    history = system(500) + user("One")
    with ExitStack() as stack:
        valkey = stack.enter_context(Valkey())
        workers = [stack.enter_context(worker(tiny_file, valkey, BARE)) for _ in range(2)]
        router = stack.enter_context(Router(workers))
        first = router.chat(history, **EXACT)
        valkey.await_writes()
        (warm,) = [server for server in workers if computed([server])]
        warm.kill()
        history += [{"role": "assistant", "content": "So."}, *user("Two")]
        second = router.chat(history, **EXACT)
    assert cached(second) >= first.usage.prompt_tokens
    cold = tiny.chat(history, **EXACT)
    assert cached(cold) == 0 and second.choices[0].logprobs == cold.choices[0].logprobs


def test_one_command_starts_a_fleet_and_stops_all_of_it(tiny_file, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("team sk-a")
    port = 20000 + free_port() % 10000
    env = os.environ | {"PORT": str(port)}
    with subprocess.Popen(
        [ROOT / "scripts/fleet", tiny_file, "--keys-file", keys], env=env
    ) as fleet:
        try:
            front = Server.__new__(Server)
            front.url = f"http://127.0.0.1:{port}"
            wait_for(lambda: answers(front.url + "/health") or fleet.poll() is not None, 120)
            body = {"model": "any", "messages": system(200), "max_tokens": 1}
            json = {"Content-Type": "application/json", "Authorization": "Bearer sk-a"}
            hits = []
            for salt in "aab":
                reply = front.send("/v1/chat/completions", body | {"cache_salt": salt}, json)[1]
                hits.append(reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 0)
            assert hits == [False, True, False]
            assert front.send("/v1/cache/requests")[0] == 401
            keys.write_text("team sk-b")
            fleet.send_signal(signal.SIGHUP)
            json["Authorization"] = "Bearer sk-b"
            wait_for(lambda: front.send("/v1/chat/completions", body, json)[0] == 200)
            assert not answers(f"http://127.0.0.1:{port + 2}/workers")
            second = subprocess.run(
                [ROOT / "scripts/fleet", tiny_file], env=env, capture_output=True
            )
            assert second.returncode == 1 and b"is in use" in second.stderr
        finally:
            fleet.send_signal(signal.SIGTERM)
    assert not any(answers(f"http://127.0.0.1:{port + step}/health") for step in (0, 2, 4, 5))
