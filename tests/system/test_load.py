"""More requests than the server can take."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from harness import Server, user, wait_for
from soak import soak


def test_mixed_traffic_in_small_budgets_gets_the_answers_of_cold_runs(tiny_file):
    result = soak(tiny_file, 5, 24)
    assert result["same_as_cold"] >= 5 and result["requests"]["whole"] >= 5


def test_past_the_queues_length_a_request_is_refused_with_a_time_to_retry(tiny_file):
    with Server(tiny_file, "--max-queue", 3) as server:
        # One request takes half of the engine's 64 places, so four of its choices wait.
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


def test_a_burst_that_the_engine_has_places_for_is_not_refused(tiny_file):
    def ask(letter):
        return server.send("/v1/completions", {"prompt": letter * 300, "max_tokens": 1})[0]

    flags = "--max-queue", 1, "--no-prefix-cache"
    with Server(tiny_file, *flags) as server, ThreadPoolExecutor(24) as pool:
        assert set(pool.map(ask, "abcdefghijklmnopqrstuvwx")) == {200}
