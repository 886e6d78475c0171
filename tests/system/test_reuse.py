"""What the cache saves, and that it changes no answer."""

import http.client
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import workloads
from harness import KINDS, REAL_MODEL, TINY_TOKEN_BYTES, Server, cached, report, user
from transformers import AutoTokenizer
from workloads import prose

ENDLESS = {"ignore_eos": True}


@pytest.mark.parametrize(
    "workload", [workloads.interleaved, workloads.burst, workloads.edit_and_return]
)
def test_no_prompt_token_is_computed_twice(workload):
    tokenizer = AutoTokenizer.from_pretrained(REAL_MODEL)
    with Server(REAL_MODEL + ":Q8_0") as server:
        sent = workload(server, 400)
        computed = server.computed(len(sent))
    prompts = [
        tokenizer.apply_chat_template(m, add_generation_prompt=True)["input_ids"] for m in sent
    ]
    print("computed", computed, "of", workloads.least_possible(prompts))
    # Generated tokens are cached too, which this bound does not count on.
    assert computed <= workloads.least_possible(prompts)


def test_real_weights_give_the_same_logprobs_cold_warm_and_in_a_crowd(real):
    def answer(server, messages):
        reply = server.chat(messages, seed=1, max_tokens=8, logprobs=True, top_logprobs=20)
        return reply.choices[0].model_dump()

    prompts = [workloads.system(600) + user(f"Question {number}?") for number in range(4)]
    with Server(real.file, "--no-prefix-cache", "--threads", 1) as uncached:
        cold = [answer(uncached, messages) for messages in prompts]
        assert cached(uncached.chat(prompts[0], max_tokens=1)) == 0
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda messages: answer(real, messages), prompts)) == cold
    assert [answer(real, messages) for messages in prompts] == cold


def test_eight_long_prompts_finish_in_memory_for_two(tiny_file, tiny):
    def answer(server, number):
        prompt = (f"{number} " + prose(900, number))[:3000]
        return server.complete(prompt, seed=1, max_tokens=200, extra_body=ENDLESS).choices[0].text

    with (
        Server(tiny_file, "--cache-ram", 6144 * TINY_TOKEN_BYTES) as small,
        ThreadPoolExecutor(8) as pool,
    ):
        crowded = list(pool.map(lambda number: answer(small, number), range(8)))
        assert "context: 6144 tokens" in small.log
    assert crowded == [answer(tiny, number) for number in range(8)]


def test_choices_share_their_prompt(tiny_file):
    with Server(tiny_file) as server:
        server.complete("x" * 1000, n=5, max_tokens=2)
        assert server.computed(1) == 1000 + 4


def test_max_tokens_is_clamped_to_the_context(tiny_file):
    with Server(tiny_file, "--ctx-size", 100) as server:
        reply = server.complete("x" * 60, max_tokens=32000, extra_body=ENDLESS)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (40, "length")


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_stops_the_work_and_keeps_the_pages(real, stream):
    prompt = real.tokenize(prose(3000 + stream, 9 + stream))
    connection = http.client.HTTPConnection(real.url.removeprefix("http://"))
    body = {"prompt": prompt, "stream": stream, "max_tokens": 5000} | ENDLESS
    connection.request("POST", "/v1/completions", json.dumps(body))
    # This one waits for the prefix that the other computes, or computes it for the other.
    real.complete(prompt[:600], max_tokens=20, extra_body=ENDLESS)
    connection.close()
    line = real.await_log(rf"prompt={len(prompt)} cached=(\d+) computed=(\d+) .*end=cancelled")
    reached = int(line[1]) + int(line[2])
    assert reached > 600
    assert cached(real.complete(prompt[:reached], max_tokens=1)) == reached - 1


@pytest.mark.parametrize(
    ("kind", "engine"),
    [
        ("hybrid", "native"),
        ("window", "native"),
        *((kind, "llama") for kind in KINDS if kind != "hybrid"),
    ],
)
@pytest.mark.parametrize(
    "workload",
    [workloads.interleaved, workloads.burst, workloads.skills_in_turn, workloads.edit_and_return],
)
def test_each_kind_of_model_computes_close_to_the_least_possible(
    tiny_files, kind, engine, workload
):
    with Server(tiny_files[kind], "--engine", engine) as server:
        sent = workload(server, 300)
        computed = server.computed(len(sent))
        prompts = [server.send("/tokenize", {"messages": m})[1]["tokens"] for m in sent]
    ratio = computed / workloads.least_possible(prompts)
    print("computed", kind, workload.__name__, round(ratio, 3))
    assert ratio <= (1.0 if kind == "dense" else 1.1)


@pytest.mark.parametrize(
    ("kind", "one_off"),
    [("dense", 12000), *itertools.product(["dense", "window", "hybrid"], [500, 4000])],
)
def test_a_skill_used_three_times_survives_floods_with_no_disk(tiny_files, kind, one_off):
    token_bytes = report("plan", tiny_files[kind])["kv_bytes_per_token"]
    numbers = itertools.count()

    def send(start, size):
        number = next(numbers)
        return cached(
            server.complete(start + f"{number} {prose(size, number)}"[:size], max_tokens=2)
        )

    skill = "Skill: " + prose(3000, 0)[:2993]
    with Server(tiny_files[kind], "--cache-ram", 16000 * token_bytes, "--cache-disk", 0) as server:
        for _ in range(3):
            send(skill, 40)
        for _ in range(2):
            for _ in range(24000 // one_off):
                send("", one_off)
            assert send(skill, 40) >= (3000 if kind == "dense" else 2900)
        assert not (server.folder / "pages-1").exists()
