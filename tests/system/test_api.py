"""The official client against real weights."""

import http.client
import json
import math
import urllib.request

import pytest
from harness import REAL_MODEL, cached, user

QUESTION = user("What is the capital of France?")
STORY = user("Tell me a long story about a fox.")


def text_of(reply):
    return reply.choices[0].message.content


def test_a_question_is_answered(real):
    reply = real.chat(QUESTION, temperature=0, stop=".")
    assert text_of(reply) == "The capital of France is Paris"
    assert reply.choices[0].finish_reason == "stop"
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens


def test_a_reply_ends_at_the_models_end_token_whatever_max_tokens_an_agent_sends(real):
    reply = real.chat(user("Hello!"), temperature=0, max_tokens=32000)
    assert reply.choices[0].finish_reason == "stop"
    assert "<|im_end|>" not in text_of(reply)


def test_the_next_turn_computes_only_its_new_tokens(real):
    history = user("Name a colour.")
    first = real.chat(history, temperature=0, max_tokens=12)
    history += [{"role": "assistant", "content": text_of(first)}, *user("Name another.")]
    assert cached(real.chat(history, max_tokens=1)) == first.usage.total_tokens - 1


def test_a_stream_says_what_the_whole_reply_says(real):
    fields = {"seed": 3, "max_tokens": 30, "logprobs": True, "top_logprobs": 2}
    whole = real.chat(STORY, **fields)
    *chunks, last = real.chat(STORY, stream=True, stream_options={"include_usage": True}, **fields)
    choices = [chunk.choices[0] for chunk in chunks]
    assert choices[0].delta.role == "assistant"
    assert "".join(choice.delta.content or "" for choice in choices) == text_of(whole)
    assert [s for c in choices for s in c.logprobs.content] == whole.choices[0].logprobs.content
    assert [c.finish_reason for c in choices if c.finish_reason] == ["length"]
    assert last.choices == [] and last.usage.completion_tokens == 30
    assert cached(last) == last.usage.prompt_tokens - 1
    assert all(chunk.usage is None for chunk in chunks)


def test_the_clients_stream_helper_assembles_several_choices(real):
    fields = {"model": "any", "messages": STORY, "n": 3, "seed": 1, "max_tokens": 12}
    with real.client.chat.completions.stream(**fields) as stream:
        for _ in stream:
            pass
        streamed = stream.current_completion_snapshot
    whole = real.client.chat.completions.create(**fields)
    texts = [choice.message.content for choice in whole.choices]
    assert [choice.message.content for choice in streamed.choices] == texts
    assert len(set(texts)) == 3
    assert whole.usage.completion_tokens == 36


def test_a_seed_repeats_a_reply_and_no_seed_does_not(real):
    def story(**fields):
        return text_of(real.chat(STORY, max_tokens=30, temperature=1.5, **fields))

    assert story(seed=-5) == story(seed=-5)
    assert story() != story()


def test_a_stop_string_may_span_tokens(real):
    chunks = real.chat(QUESTION, temperature=0, stop=["nowhere", "ance is Pa"], stream=True)
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == "The capital of Fr"


def test_logit_bias_forces_a_token(real):
    [token] = real.tokenize(" banana")
    assert text_of(real.chat(QUESTION, max_tokens=2, logit_bias={token: 100})) == " banana banana"


def test_logprobs_rank_the_alternatives(real):
    reply = real.chat(QUESTION, temperature=0, max_tokens=5, logprobs=True, top_logprobs=20)
    scores = reply.choices[0].logprobs.content
    assert bytes(byte for score in scores for byte in score.bytes).decode() == text_of(reply)
    for score in scores:
        top = [alternative.logprob for alternative in score.top_logprobs]
        assert top == sorted(top, reverse=True) and top[0] == score.logprob
        assert 0.9 < sum(map(math.exp, top)) <= 1.0001


def test_parts_and_the_developer_role_mean_the_same_as_plain_messages(real):
    plain = real.chat([{"role": "system", "content": "Be brief."}, *QUESTION], max_tokens=1)
    parts = [{"type": "text", "text": QUESTION[0]["content"]}]
    other = real.chat([{"role": "developer", "content": "Be brief."}, *user(parts)], max_tokens=1)
    assert cached(other) + 1 == other.usage.prompt_tokens == plain.usage.prompt_tokens


@pytest.mark.parametrize("as_tokens", [False, True])
def test_completions_take_several_prompts_of_text_or_tokens(real, as_tokens):
    prompts = ["One, two, three,", "Monday, Tuesday,"]
    sent = [real.tokenize(prompt) for prompt in prompts] if as_tokens else prompts
    reply = real.complete(sent, temperature=0, max_tokens=1, echo=True)
    assert [c.text for c in reply.choices] == [
        "One, two, three, four",
        "Monday, Tuesday, Wednesday",
    ]


def test_completions_give_logprobs_in_their_own_shape(real):
    choice = real.complete("One, two, three,", temperature=0, max_tokens=3, logprobs=2).choices[0]
    assert choice.logprobs.tokens == [" four", ",", " five"]
    assert choice.logprobs.text_offset == [0, 5, 6]
    assert choice.logprobs.top_logprobs[0][" four"] == choice.logprobs.token_logprobs[0]


def test_a_completion_stream_ends_with_done(real):
    body = {"prompt": "One, two, three,", "temperature": 0, "max_tokens": 3, "stream": True}
    with urllib.request.urlopen(real.url + "/v1/completions", json.dumps(body).encode()) as reply:
        assert reply.headers["content-type"] == "text/event-stream"
        *events, done = (
            event.removeprefix("data: ") for event in reply.read().decode().strip().split("\n\n")
        )
    assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == " four, five"
    assert done == "[DONE]"


def test_the_model_is_listed(real):
    [model] = real.client.models.list()
    assert (model.id, model.max_model_len) == (REAL_MODEL + ":Q8_0", 8192)
    assert real.client.models.retrieve(model.id) == model
    assert real.send("/health") == (200, {"status": "ok"})


def test_each_request_has_a_log_line_under_its_id(real):
    reply = real.client.chat.completions.with_raw_response.create(
        model="any", messages=QUESTION, max_tokens=2
    )
    assert reply.headers["x-reprise-id"] == reply.headers["x-request-id"]
    line = real.await_log(
        reply.headers["x-reprise-id"] + r" prompt=(\d+) cached=(\d+) computed=(\d+) .*ttft="
    )
    assert int(line[1]) == int(line[2]) + int(line[3]) == reply.parse().usage.prompt_tokens


def test_idle_connections_keep_no_new_one_waiting(real):
    address = real.url.removeprefix("http://")
    connections = [http.client.HTTPConnection(address, timeout=60) for _ in range(200)]
    for connection in connections:
        connection.request("GET", "/health")
    assert {connection.getresponse().status for connection in connections} == {200}
