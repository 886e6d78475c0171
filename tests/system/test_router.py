"""Workers behind SGLang's router."""

import functools
import http.client
import json
import os
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import quote

import anthropic
import openai
import pytest
from fleet import Router, Valkey, worker
from harness import ROOT, Gateway, Server, answers, cached, free_port, user, wait_for
from skills import extra
from workloads import prose, system

EXACT = {"max_tokens": 4, "temperature": 0, "logprobs": True, "top_logprobs": 20}
SALT = "x-request-id-cache-salt"
BARE = "--allow-bare-router"
OURS = "--provider", "reprise"
JSON = {"Content-Type": "application/json"}
CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
BODIES = {
    CHAT: {"messages": user("Hi"), "max_tokens": 9},
    COMPLETIONS: {"prompt": "Hi", "max_tokens": 9},
    RESPONSES: {"input": "Hi", "max_output_tokens": 9},
}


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
        workers = [stack.enter_context(worker(tiny_file, valkey)) for _ in range(4)]
        router = stack.enter_context(Router(workers, policy))
        converse(stack.enter_context(Gateway(router.url, *OURS)), kinds)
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
    with worker(tiny_file, None, BARE, *keys) as one, Router([one]) as router:
        assert [hit(router, key, {SALT: "0"}) for key in "aab"] == [False, True, False]
        for _ in range(12):  # These must not make the router give the worker up.
            with pytest.raises(openai.AuthenticationError):
                hit(router, "c")
        assert [hit(router, "a", {SALT: quote(salt)}) for salt in ("é 1", "é 1", "2")] == [0, 1, 0]
        assert hit(one, "a", extra_body={"cache_salt": "é 1"})
        with pytest.raises(openai.BadRequestError, match="differs from the header"):
            hit(one, "a", {SALT: "1"}, extra_body={"cache_salt": "2"})

        with Gateway(router.url, *OURS) as gateway:
            assert [hit(gateway, "a") for _ in range(2)] == [False, True]
            salts = "4", "4", "é 1"
            assert [hit(gateway, "a", extra_body={"cache_salt": s}) for s in salts] == [0, 1, 1]
            headers = {"Authorization": "Bearer a"}
            handle = one.send("/v1/caches", {"system": prose(99, 5)}, headers)[1]
            fields = {"max_tokens": 1, "extra_headers": headers} | extra(cache=handle["id"])
            assert cached(gateway.chat(user("Hi"), **fields)) >= handle["tokens"]


@pytest.fixture(scope="module")
def fleet(tiny_file, tmp_path_factory):
    """A gateway, the router, a worker, and its log of bodies. The tenants' keys are a and b."""
    log = tmp_path_factory.mktemp("fleet") / "bodies.jsonl"
    keys = "--api-key", "a", "--api-key", "b"
    with (
        worker(tiny_file, None, *keys, "--record", log) as one,
        Router([one]) as router,
        Gateway(router.url, *OURS, "--optimize", *keys) as gateway,
    ):
        yield gateway, router, one, log


def as_tenant(key, headers=JSON):
    return headers | {"Authorization": f"Bearer {key}"}


def records_at(server):
    return json.dumps(server.send("/v1/cache/requests", headers=as_tenant("a"))[1])


@pytest.mark.parametrize("path", BODIES)
def test_a_worker_refuses_what_the_router_has_rewritten(fleet, path):
    _, router, one, _ = fleet
    body = BODIES[path] | {"model": "any", "cache_salt": "s"}
    for stream, salt in (False, {}), (True, {SALT: "s"}):
        status, reply = router.send(path, body | {"stream": stream}, as_tenant("a") | salt)
        assert status == 400 and "--provider reprise" in reply["error"]["message"]
    assert one.send(path, body, as_tenant("a") | {"User-Agent": ""})[0] == 200


@pytest.mark.parametrize("path", BODIES)
def test_a_worker_gets_the_body_that_the_client_sent_to_the_gateway(fleet, path):
    gateway, _, _, log = fleet
    unknown = {"invented": [577777777777777777777777, 'é"\n'], "store": False, "seed": 5}
    body = BODIES[path] | unknown | {"guided_choice": ["yes"]}
    status, reply = gateway.send(path, body, as_tenant("a"))
    assert status == 200 and '"yes"' in json.dumps(reply.get("choices") or reply["output"])
    got = wait_for(
        lambda: [
            line["body"]
            for line in map(json.loads, log.read_text().splitlines())
            if line["path"] == path and "invented" in line["body"]
        ]
    )
    assert got == [body | {"model": got[0]["model"]}]
    error = gateway.send(path, body | {"mirostat": 2}, as_tenant("a"))[1]["error"]
    assert error["param"] == "mirostat"


def test_messages_and_handles_pass_the_router(fleet):
    gateway = fleet[0]
    client = anthropic.Anthropic(base_url=gateway.url, api_key="a", max_retries=0)
    asked = {"model": "any", "messages": user("Hi")}
    with client.messages.stream(
        **asked, max_tokens=9, extra_body={"guided_regex": "yes"}
    ) as stream:
        assert stream.get_final_text() == "yes"
    assert client.messages.count_tokens(**asked).input_tokens > 2
    assert gateway.send("/v1/messages", {"messages": 5}, as_tenant("a"))[1]["type"] == "error"
    handle = "/v1/caches/" + gateway.send("/v1/caches", {"system": "Hi"}, as_tenant("a"))[1]["id"]
    steps = ("b", "GET"), ("a", "GET"), ("a", "DELETE"), ("a", "GET")
    statuses = [gateway.send(handle, None, as_tenant(key), method)[0] for key, method in steps]
    assert statuses == [404, 200, 200, 404]


def test_a_deletion_at_the_gateway_erases_there_and_at_the_worker(fleet):
    gateway, _, one, _ = fleet

    def shown():
        records = [at.send("/v1/cache/requests", headers=as_tenant("a")) for at in (gateway, one)]
        return ["herring" in json.dumps(record) for record in records]

    for word in "marlin", "herring":
        body = BODIES[RESPONSES] | {"instructions": f"{word} 09:41 {prose(300, 4)}"}
        path = f"{RESPONSES}/{gateway.send(RESPONSES, body, as_tenant('a'))[1]['id']}"
    assert gateway.send(path, None, as_tenant("b"), "DELETE")[0] == 404
    assert gateway.send(path, None, as_tenant("a"))[0] == 200 and shown() == [True, True]
    assert gateway.send(path, None, as_tenant("a"), "DELETE")[1]["deleted"]
    assert one.send(path, None, as_tenant("a"))[0] == 404 and shown() == [False, False]


def long_history(seed):
    reply = {"role": "assistant", "content": "So."}
    return [m for n in range(12) for m in (*user(prose(200, seed + n)), reply)] + user("And?")


@pytest.mark.parametrize("at", [0, 2], ids=["gateway", "worker"])
@pytest.mark.parametrize("named", ["/v1/caches", RESPONSES])
def test_a_summary_goes_with_the_text_that_its_request_only_named(fleet, named, at):
    server = fleet[at]
    made = BODIES[RESPONSES] if named == RESPONSES else {"system": "Rules"}
    stored = server.send(named, made, as_tenant("a"))[1]["id"]
    body = {"input": long_history(90), "store": False, "max_output_tokens": 1, "temperature": 0}
    body["reprise"] = {"compact_at": 600}
    if named == RESPONSES:
        body["previous_response_id"] = stored
    else:
        body["reprise"]["cache"] = stored

    def summaries():
        with closing(sqlite3.connect(server.folder / "store/store.db")) as store:
            return store.execute("SELECT count(*) FROM items WHERE key LIKE 'turn:%'").fetchone()[0]

    assert server.send(RESPONSES, body | {"guided_regex": "Gist"}, as_tenant("a"))[0] == 200
    assert summaries() > 0
    assert server.send(f"{named}/{stored}", None, as_tenant("a"), "DELETE")[0] == 200
    assert summaries() == 0


def test_a_summary_that_the_gateway_asked_for_goes_with_its_response(fleet):
    gateway, _, one, _ = fleet
    body = {"input": long_history(70), "max_output_tokens": 1, "temperature": 0}
    summarized = body | {"guided_regex": "Gist", "reprise": {"compact_at": 600}}
    reply = gateway.send(RESPONSES, summarized, as_tenant("a"))[1]
    assert "summary_for" in records_at(gateway)
    assert gateway.send(f"{RESPONSES}/{reply['id']}", None, as_tenant("a"), "DELETE")[0] == 200
    usage = one.send(RESPONSES, body, as_tenant("a"))[1]["usage"]
    assert usage["input_tokens_details"]["cached_tokens"] < 32


@pytest.mark.parametrize("path", [CHAT, RESPONSES, "/v1/messages"])
def test_the_gateways_excerpts_go_with_the_handle_that_their_requests_named(fleet, path):
    gateway = fleet[0]
    handle = gateway.send("/v1/caches", {"system": "Rules"}, as_tenant("a"))[1]["id"]

    def ask(word, **fields):
        turn = {"input" if path == RESPONSES else "messages": user(f"{word} 09:41 {prose(300, 6)}")}
        body = BODIES.get(path, BODIES[CHAT]) | turn | fields
        assert gateway.send(path, body, as_tenant("a"))[0] == 200

    for word in "sprat", "turbot":
        ask(word, reprise={"cache": handle})
    for key, is_shown in ("b", True), ("a", False):
        gateway.send(f"/v1/caches/{handle}", None, as_tenant(key), "DELETE")
        assert ("turbot" in records_at(gateway)) == is_shown
    ask("dab")
    assert "turbot" not in records_at(gateway) and "sprat" not in records_at(gateway)


def test_the_gateways_excerpts_of_a_cancelled_response_go_with_the_next_deletion(fleet):
    gateway = fleet[0]
    client = openai.OpenAI(base_url=gateway.url + "/v1", api_key="a", max_retries=0)
    stored = client.responses.create(model="any", input="Hi", max_output_tokens=1)
    for word in "pike", "zander":
        asked = {"model": "any", "input": "Hi", "instructions": f"{word} 09:41 {prose(300, 8)}"}
        with client.responses.create(
            **asked, stream=True, extra_body={"ignore_eos": True}
        ) as reply:
            next(reply)
        record = "/v1/cache/requests/" + reply.response.headers["x-reprise-id"]
        wait_for(lambda at=record: gateway.send(at, None, as_tenant("a"))[0] == 200)
    gateway.send(f"{RESPONSES}/{stored.id}", None, as_tenant("b"), "DELETE")
    assert "zander" in records_at(gateway)
    client.responses.delete(stored.id)
    assert "zander" not in records_at(gateway) and "pike" not in records_at(gateway)


def answer_of(server, path, body=None, headers=None):
    """The status, the content type, and the error or else the reply's keys."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        method = "GET" if body is None else "POST"
        connection.request(method, path, data, JSON | (headers or as_tenant("a")))
        reply = connection.getresponse()
        fields = json.loads(reply.read())
    return reply.status, reply.getheader("Content-Type"), fields.get("error", sorted(fields))


def assert_as_at_a_worker(fleet, status, *request):
    gateway, _, one, _ = fleet
    direct = answer_of(one, *request)
    assert direct[0] == status, direct
    assert answer_of(gateway, *request) == direct


def test_the_gateway_takes_the_requests_that_a_worker_takes(fleet):
    made = {"system": "Rules", "messages": user("Hi")}
    handle = {"cache": fleet[0].send("/v1/caches", made, as_tenant("a"))[1]["id"]}
    for field in handle, handle | {"volatile": {"day": 1}, "sources": ["A"], "compact_at": 600}:
        for path in CHAT, "/v1/messages":
            body = {"messages": [], "max_tokens": 1, "reprise": field}
            assert_as_at_a_worker(fleet, 200, path, body)
        body = BODIES[RESPONSES] | {"input": [], "reprise": field}
        assert_as_at_a_worker(fleet, 200, RESPONSES, body)
    body = BODIES[COMPLETIONS] | {"reprise": {"reuse": "blend"}}
    assert_as_at_a_worker(fleet, 200, COMPLETIONS, body)


@pytest.mark.parametrize("path", [*BODIES, "/v1/messages"])
def test_an_unreadable_body_gets_a_workers_reason(fleet, path):
    for body in b'{"a":', b"[1]", b"", b'{"a": \xff}':
        assert_as_at_a_worker(fleet, 400, path, body)
    assert_as_at_a_worker(fleet, 400, path, b"{}", as_tenant("a") | {"Content-Encoding": "gzip"})
    assert_as_at_a_worker(fleet, 413, path, b" " * (33 << 20))


def test_a_worker_answers_for_models_and_stored_responses(fleet):
    gateway, _, one, _ = fleet
    stored = gateway.send(RESPONSES, BODIES[RESPONSES], as_tenant("a"))[1]["id"]
    for path in "/v1/models", "/v1/models/any", f"{RESPONSES}/{stored}":
        got, direct = (at.send(path, None, {"x-api-key": "a"}) for at in (gateway, one))
        assert got == direct and got[0] == 200


def test_an_envelope_keeps_keys_and_the_shape_of_errors(fleet):
    for headers in (
        {"x-api-key": "a", "Authorization": "Bearer dummy"},
        {"x-api-key": "dummy", "Authorization": "Bearer a"},
        {"x-reprise-key": "a"},
        {"x-reprise-key": "a", "Authorization": "Bearer dummy"},
        {"x-reprise-key": "a", "x-api-key": "dummy"},
    ):
        assert_as_at_a_worker(fleet, 200, CHAT, BODIES[CHAT], headers)
    versioned = as_tenant("a") | {"anthropic-version": "2023-06-01"}
    assert_as_at_a_worker(fleet, 400, "/v1/caches", {"ttl": "never"}, versioned)
    assert_as_at_a_worker(fleet, 400, CHAT, BODIES[CHAT] | {"stream": True, "mirostat": 2})


@pytest.mark.parametrize("path", [*BODIES, "/v1/messages"])
def test_the_gateway_finds_a_record_by_the_id_in_the_replys_body(fleet, path):
    gateway = fleet[0]
    reply = gateway.send(path, BODIES.get(path, BODIES[CHAT]), as_tenant("a"))[1]
    record = f"/v1/cache/requests/{reply['id']}"
    assert [gateway.send(record, None, as_tenant(key))[0] for key in "ab"] == [200, 404]


def test_an_envelope_gives_no_more_than_its_own_key_does(fleet):
    gateway, router, one, _ = fleet
    stored = f"{RESPONSES}/{gateway.send(RESPONSES, BODIES[RESPONSES], as_tenant('a'))[1]['id']}"
    marked = JSON | {"x-request-id-envelope": "1"}

    def envelope(**changes):
        request = {"method": "GET", "target": stored, "body": "", "headers": as_tenant("a")}
        return {"model": "any", "prompt": "", "reprise": {"request": request | changes}}

    for entry in gateway, router, one:
        statuses = [entry.send(COMPLETIONS, envelope(), as_tenant(key, marked))[0] for key in "abc"]
        assert statuses == [200, 404, 401]
    assert one.send("/health", None, marked)[0] == 400
    for changes in {"method": "GET / HTTP/1.1"}, {"target": "/v1/..#"}, {"target": "/%2e%2e/a"}:
        assert gateway.send(COMPLETIONS, envelope(**changes), as_tenant("a", marked))[0] == 400


def test_an_envelope_holds_a_body_of_the_largest_size(fleet):
    body = BODIES[CHAT] | {"padding": '"' * ((16 << 20) - 100)}
    assert fleet[0].send("/v1/messages/count_tokens", body, as_tenant("a"))[0] == 200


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
            headers = as_tenant("sk-a")
            hits = []
            for salt in "aab":
                reply = front.send("/v1/chat/completions", body | {"cache_salt": salt}, headers)[1]
                hits.append(reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 0)
            assert hits == [False, True, False]
            assert front.send("/v1/cache/requests")[0] == 401
            keys.write_text("team sk-b")
            fleet.send_signal(signal.SIGHUP)
            wait_for(lambda: front.send("/v1/chat/completions", body, as_tenant("sk-b"))[0] == 200)
            assert not answers(f"http://127.0.0.1:{port + 2}/workers")
            second = subprocess.run(
                [ROOT / "scripts/fleet", tiny_file], env=env, capture_output=True
            )
            assert second.returncode == 1 and b"is in use" in second.stderr
        finally:
            fleet.send_signal(signal.SIGTERM)
    assert not any(answers(f"http://127.0.0.1:{port + step}/health") for step in (0, 2, 4, 5))
