"""Workers that share a Valkey."""

import signal
import socket
import threading
import time
from contextlib import ExitStack, suppress

import openai
import pytest
from fleet import Valkey, worker
from harness import (
    REAL_MODEL,
    Server,
    cached,
    failure,
    free_port,
    report,
    user,
    wait_for,
    write_tiny,
)
from prometheus_client.parser import text_string_to_metric_families
from skills import SPELLS_Z, extra, skill_body, write_skill
from tools import named
from workloads import prose, system

EXACT = {"max_tokens": 4, "temperature": 0, "logprobs": True, "top_logprobs": 20}


def scores(reply):
    return reply.choices[0].logprobs.content


@pytest.mark.parametrize("kind", ["dense", "window", "hybrid"])
def test_another_worker_resumes_to_the_token_with_the_same_logits(tiny_files, valkey, kind):
    model, messages = tiny_files[kind], system(500) + user("One")
    with worker(model, valkey) as one, worker(model, valkey) as other:
        first = one.chat(messages, **EXACT)
        valkey.await_writes()
        one.kill()
        again = other.chat(messages, **EXACT)
        assert cached(again) == again.usage.prompt_tokens - 1 and scores(again) == scores(first)
        assert other.record(again)["tier"] == "remote" and f"remote={cached(again)}" in other.log
    with worker(model, valkey) as third:
        fork = third.chat(system(500) + user("Other"), max_tokens=1)
        assert cached(fork) >= len(prose(500, 0)) + (17 if kind == "dense" else 0)


def test_tenants_salts_and_models_share_nothing(tiny_files, valkey):
    def hit(server, key, **fields):
        headers = {"Authorization": f"Bearer {key}"}
        return cached(server.chat(system(300), max_tokens=1, extra_headers=headers, **fields)) > 0

    keys = "--api-key", "a", "--api-key", "b"
    with ExitStack() as stack:
        one, other, third = (
            stack.enter_context(worker(tiny_files[kind], valkey, *keys))
            for kind in ("dense", "dense", "window")
        )
        hit(one, "a")
        valkey.await_writes()
        assert not hit(other, "b") and not hit(third, "a")
        assert not hit(other, "a", extra_body={"cache_salt": "s"}) and hit(other, "a")


def test_a_damaged_or_evicted_entry_is_computed_and_mended(tiny_file, valkey, pair):
    one, other = pair
    first = one.chat(system(500), **EXACT)
    valkey.await_writes()
    script = "for i, k in ipairs(redis.call('KEYS', '*:entry:*')) do if i % 3 == 0 then {} end end"
    valkey.ask("EVAL", script.format("redis.call('LSET', k, 0, 'xx')"), "0")
    again = other.chat(system(500), **EXACT)
    assert scores(again) == scores(first) and "damaged" in other.log
    valkey.ask("EVAL", script.format("redis.call('DEL', k)"), "0")
    valkey.ask(
        "EVAL",
        "for _, k in ipairs(redis.call('KEYS', '*:entry:*')) do redis.call('DEL', k) end",
        "0",
    )
    other.chat(system(500), **EXACT)
    valkey.await_writes()
    with worker(tiny_file, valkey) as third:
        mended = third.chat(system(500), **EXACT)
    assert cached(mended) == mended.usage.prompt_tokens - 1 and scores(mended) == scores(first)


def test_a_full_valkey_evicts_pages_and_keeps_handles(tiny_file):
    with Valkey("--maxmemory", "6mb") as valkey, worker(tiny_file, valkey) as one:
        handle = one.send("/v1/caches", {"system": "Rules"})[1]
        for seed in range(12):
            one.chat(system(400, seed), max_tokens=1)
        valkey.await_writes()
        assert "evicted_keys:0" not in valkey.ask("INFO", "stats")
        with worker(tiny_file, valkey) as other:
            assert other.send("/v1/caches/" + handle["id"]) == (200, handle)


def test_a_slow_link_is_not_fetched_from(tiny_file, valkey, pair):
    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(8192):
                time.sleep(len(data) / 100_000)
                target.sendall(data)

    def accept():
        with suppress(OSError):
            while near := link.accept()[0]:
                far = socket.create_connection(("127.0.0.1", valkey.port))
                for ends in (near, far), (far, near):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    pair[0].chat(system(1500), max_tokens=1)
    with socket.create_server(("127.0.0.1", 0)) as link:
        threading.Thread(target=accept, daemon=True).start()
        url = valkey.url.replace(str(valkey.port), str(link.getsockname()[1]))
        with Server(tiny_file, "--cache-remote", url, "--threads", 1) as slow:
            valkey.await_writes()
            keys = int(valkey.ask("DBSIZE"))
            slow.chat(user(prose(100, 1)), max_tokens=1)
            wait_for(lambda: int(valkey.ask("DBSIZE")) > keys + 8)
            assert cached(slow.chat(system(1500), max_tokens=1)) < 64
            assert "since fetching takes" in slow.log
            slow.kill()


def test_handles_resolve_on_any_worker(pair):
    one, other = pair
    handle = one.send("/v1/caches", {"system": prose(200, 1)})[1]
    path, fields = "/v1/caches/" + handle["id"], {"max_tokens": 1} | extra(cache=handle["id"])
    assert other.send("/v1/caches")[1]["data"] == [handle]
    assert other.chat(user("Hi"), **fields).usage.prompt_tokens > handle["tokens"]
    extended = other.send(path, {"ttl": "9h"})[1]
    assert one.send(path)[1] == extended != handle
    assert other.send(path, method="DELETE")[0] == 200
    assert one.send("/v1/caches")[1]["data"] == []
    with pytest.raises(openai.NotFoundError):
        one.chat(user("Hi"), **fields)


def test_responses_and_records_resolve_on_any_worker(tiny_file, valkey, pair):
    chain = [None]
    for turn in range(4):
        reply = pair[turn % 2].respond(
            f"Turn {turn}", previous_response_id=chain[-1], max_output_tokens=1
        )
        assert pair[1 - turn % 2].record(reply) == pair[turn % 2].record(reply)
        chain.append(reply.id)
    pair[0].client.responses.delete(chain[2])
    with worker(tiny_file, valkey) as third:
        prompt = third.prompt({"input": "?", "previous_response_id": chain[-1]}, "/v1/responses")
        assert all(f"Turn {turn}" in prompt for turn in range(4))
        third.client.responses.delete(chain[-1])
        for server in third, *pair:
            statuses = [server.send(f"/v1/responses/{id}")[0] for id in chain[1:]]
            assert statuses == [200, 404, 200, 404]


def test_unseen_rounds_resolve_on_any_worker(tiny_file, valkey, tmp_path):
    flags = "--skills", write_skill(tmp_path, "pdf")
    with worker(tiny_file, valkey, *flags) as one, worker(tiny_file, valkey, *flags) as other:
        one.chat(user("Go"), tool_choice=named("load_skill"), **SPELLS_Z)
        messages = [*user("Go"), {"role": "assistant", "content": ""}, *user("On")]
        assert skill_body("pdf") in other.prompt({"messages": messages})


@pytest.mark.parametrize("how", ["killed", "stalled"])
def test_no_request_fails_without_valkey_and_sharing_resumes(valkey, pair, how):
    one, other = pair
    kept = one.send("/v1/caches", {"system": prose(99, 1)})[1]["id"]
    first = one.respond("One", max_output_tokens=1)
    other.send("/v1/caches")
    with ExitStack() as outage:
        valkey.kill() if how == "killed" else outage.enter_context(valkey.stalled())
        for seed, server in enumerate(pair * 3):
            server.chat(user(prose(200, seed)), max_tokens=1, **extra(cache=kept))
        second = one.respond("Two", previous_response_id=first.id, max_output_tokens=1)
    if how == "killed":
        valkey.start()
    for server in pair:
        server.await_log("is back")
    one.respond("Three", previous_response_id=second.id, max_output_tokens=1)
    assert other.client.responses.retrieve(second.id) == second
    assert [handle["id"] for handle in other.send("/v1/caches")[1]["data"]] == [kept]
    one.chat(system(300, 9), max_tokens=1)
    valkey.await_writes()
    assert cached(other.chat(system(300, 9), max_tokens=1)) > 1000


def test_values_over_valkeys_longest_string_are_shared(tmp_path):
    model, text = write_tiny(tmp_path / "model.gguf"), "é" * 600_000
    with (
        Valkey("--proto-max-bulk-len", "1mb") as valkey,
        worker(model, valkey) as one,
        worker(model, valkey) as other,
    ):
        tool = {"type": "web_search", "search_context_size": text}
        body = {"input": "Go", "max_output_tokens": 1, "tools": [tool]}
        response = one.send("/v1/responses", body)[1]
        assert other.send("/v1/responses/" + response["id"]) == (200, response)
        assert "is down" not in one.log + other.log


def test_pages_over_valkeys_longest_string_are_shared():
    model, messages = REAL_MODEL + ":Q8_0", system(200)
    with Valkey("--proto-max-bulk-len", "1mb") as valkey, worker(model, valkey) as one:
        assert 64 * report("plan", model)["kv_bytes_per_token"] > 1 << 20
        first = one.chat(messages, **EXACT)
        valkey.await_writes()
        with worker(model, valkey) as other:
            again = other.chat(messages, **EXACT)
        assert cached(again) > 128 and scores(again) == scores(first)
        assert "is down" not in one.log


def test_a_user_without_the_dangerous_commands_can_do_all(tiny_file, valkey):
    valkey.ask("ACL", "SETUSER", "worker", "on", ">secret", "~reprise:*", "+@all", "-@dangerous")
    flags = "--cache-remote", f"valkey://worker:secret@127.0.0.1:{valkey.port}/2"
    with Server(tiny_file, *flags) as one, Server(tiny_file, *flags) as other:
        response = one.respond(prose(300, 0), max_output_tokens=1)
        valkey.await_writes()
        assert cached(other.chat(user(prose(300, 0)), max_tokens=1)) > 1000
        other.client.responses.delete(response.id)
        assert one.send("/v1/responses/" + response.id)[0] == 404
        assert "warning" not in one.log + other.log


def test_a_cluster_is_refused(tiny_file, tmp_path):
    with Valkey(
        "--cluster-enabled", "yes", "--cluster-port", str(free_port()), "--dir", tmp_path
    ) as valkey:
        url = valkey.url.removesuffix("/2")
        assert "cluster mode" in failure("serve", tiny_file, "--port", 0, "--cache-remote", url)


def test_a_wrong_url_or_password_is_named_without_the_password(tiny_file, valkey):
    for url, words in (
        (valkey.url.replace("p%40ss", "SECRET"), "WRONGPASS"),
        (f"redis://127.0.0.1:{valkey.port}", "NOAUTH"),
        ("rediss://:SECRET@127.0.0.1", "TLS"),
        ("http://:SECRET@127.0.0.1", "must be like"),
    ):
        message = failure("serve", tiny_file, "--port", 0, "--cache-remote", url)
        assert words in message and "SECRET" not in message


def test_a_router_reads_the_load_and_no_tenants_counts(tiny_file):
    def names(server, headers):
        reply = server.client._client.get(server.url + "/metrics", headers=headers)
        return {family.name for family in text_string_to_metric_families(reply.text)}

    with Server(tiny_file, "--api-key", "k", "--public-load") as server:
        public = names(server, {})
        assert {"vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"} < public
        assert "reprise_prompt_tokens" in names(server, {"x-api-key": "k"}) - public
        assert server.send("/get_load")[1][0]["num_tokens"] == 0
        assert server.send("/v1/models")[0] == 401


def test_sigterm_lets_a_stream_finish(tiny_file):
    with Server(tiny_file) as server:
        stream = server.chat(
            user("Go"), max_tokens=9000, stream=True, extra_body={"ignore_eos": True}
        )
        next(stream)
        server.process.send_signal(signal.SIGTERM)
        assert list(stream)[-1].choices[0].finish_reason == "length"
        assert server.process.wait(30) == 0 and "finishing 1 open" in server.log
