"""More requests than the server can take."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from harness import Server, user, wait_for
from soak import TENANTS, soak


def test_mixed_traffic_in_small_budgets_gets_the_answers_of_cold_runs(tiny_file):
    result = soak(tiny_file, 5, 24)
    assert result["same_as_cold"] >= 5 and result["requests"]["whole"] >= 5


def test_agents_whose_prompts_are_ten_times_the_ram_all_get_the_answers_of_cold_runs(tiny_file):
    result = soak(tiny_file, 5, 128, agents=True)
    assert result["same_as_cold"] >= 5 and result["requests"]["disk"] > 0
    assert all(result["requests"][key] > 0 for key in TENANTS)


def test_a_hybrid_model_that_is_killed_under_load_still_gives_the_answers_of_cold_runs(tiny_files):
    result = soak(tiny_files["hybrid"], 8, 16, agents=True, kills=1)
    assert result["same_as_cold"] >= 5 and result["requests"]["disk"] > 0


def test_one_tenants_flood_leaves_another_a_slot_and_its_part_of_the_queue(tiny_file):
    def chat(key, **fields):
        headers = {"Authorization": f"Bearer {key}"}
        return server.chat(user("a"), extra_headers=headers, **fields)

    def load():
        return server.send("/get_load", headers={"x-api-key": "sk-a"})[1][0]

    endless = {"max_tokens": 16000, "extra_body": {"ignore_eos": True}, "stream": True}
    flags = "--api-key", "sk-a", "--api-key", "sk-b", "--max-queue", 100
    with Server(tiny_file, *flags) as server, contextlib.ExitStack() as streams:
        for _ in range(2):
            streams.enter_context(chat("sk-a", n=90, **endless))
        wait_for(lambda: load()["num_waiting_reqs"] == 2 * 90 - 64)
        with pytest.raises(openai.RateLimitError):
            chat("sk-a", max_tokens=1)
        assert chat("sk-b", max_tokens=1).usage.completion_tokens == 1
        wait_for(lambda: load()["num_reqs"] == 2 * 90)

        # Of the 64 slots it gets 32 at most, so it then has its half of the queue.
        streams.enter_context(chat("sk-b", n=90, **endless))
        with pytest.raises(openai.RateLimitError):
            chat("sk-b", max_tokens=1)


def test_past_the_queues_length_a_request_is_refused_with_a_time_to_retry(tiny_file):
    with Server(tiny_file, "--max-queue", 3) as server:
        # One request takes half of the engine's 64 slots, so four of its choices wait.
        endless = {"max_tokens": 16000, "extra_body": {"ignore_eos": True}, "stream": True}
        with server.chat(user("a"), n=36, **endless):
            wait_for(lambda: server.send("/get_load")[1][0]["num_waiting_reqs"] == 4)
            with pytest.raises(openai.RateLimitError, match="--max-queue") as refusal:
                server.chat(user("hello"), max_tokens=1, stream=True)
            assert refusal.value.response.headers["retry-after"] == "2"
            with pytest.raises(anthropic.RateLimitError) as refusal:
                server.message(user("hello"))
            assert refusal.value.type == "rate_limit_error"
            assert server.send("/v1/caches", {"system": "Rules."})[0] == 429
            assert server.send("/health")[0] == 200
        wait_for(lambda: "end=cancelled" in server.log)
        wait_for(lambda: server.send("/v1/completions", {"prompt": "a"})[0] == 200)


def test_a_burst_that_the_engine_has_slots_for_is_not_refused(tiny_file):
    def ask(letter):
        return server.send("/v1/completions", {"prompt": letter * 300, "max_tokens": 1})[0]

    flags = "--max-queue", 1, "--no-prefix-cache"
    with Server(tiny_file, *flags) as server, ThreadPoolExecutor(24) as pool:
        assert set(pool.map(ask, "abcdefghijklmnopqrstuvwx")) == {200}
