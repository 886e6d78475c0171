import json

import openai
import pytest
from harness import user

CHAT = "/v1/chat/completions"


def refusal(server, path, body, status=400):
    code, reply = server.send(path, body)
    assert code == status, reply
    assert set(reply["error"]) == {"message", "type", "param", "code"}
    assert reply["error"]["type"] == "invalid_request_error"
    assert len(reply["error"]["message"]) < 500
    return reply["error"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty input"),
        (b'{"messages": [', "unexpected end of input"),
        (b"{'messages': []}", "at byte 2"),
        (b"{}\0junk", "NUL"),
        (b"[]", "must be a JSON object"),
        (b'{"messages": [{"role": "user", "content": "\xff"}]}', "UTF-8"),
        (b'{"temperature": 1e999}', "overflow"),
        (b"[" * 1_000_000 + b"]" * 1_000_000, "nesting"),
        (b"[" + b"0," * 3_000_000 + b"0]", "values"),
    ],
    ids=range(9),
)
def test_a_body_that_is_no_json_object_is_refused_with_the_cause(tiny, body, cause):
    assert cause in refusal(tiny, CHAT, body)["message"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": "hello"}, "messages"),
        ({"messages": [None]}, "messages[0]"),
        ({"messages": [{"role": "king", "content": ""}]}, "messages[0].role"),
        ({"messages": user(7)}, "messages[0].content"),
        ({"messages": user([{"type": "text"}])}, "messages[0].content[0].text"),
        ({"messages": user([{"type": "image_url"}])}, "messages[0].content[0]"),
        ({"model": 3}, "model"),
        ({"max_tokens": -2}, "max_tokens"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"max_tokens": "9"}, "max_tokens"),
        ({"temperature": 2.5}, "temperature"),
        ({"top_p": True}, "top_p"),
        ({"n": 0}, "n"),
        ({"n": 10**30}, "n"),
        ({"seed": "x"}, "seed"),
        ({"stream": "yes"}, "stream"),
        ({"stream_options": []}, "stream_options"),
        ({"stop": [1]}, "stop[0]"),
        ({"logit_bias": {"word": 1}}, "logit_bias"),
        ({"logit_bias": {"999999": 1}}, "logit_bias"),
        ({"logit_bias": {"1": 101}}, "logit_bias.1"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"top_logprobs": 3}, "top_logprobs"),
        ({"tools": [{"type": "function"}]}, "tools[0].function.name"),
    ],
)
def test_a_wrong_field_is_named(tiny, fields, param):
    error = refusal(tiny, CHAT, {"messages": user("hi")} | fields)
    assert error["param"] == param and f"'{param}'" in error["message"]


@pytest.mark.parametrize("prompt", [None, "", [], [[]], [260], [-1], [1, "a"], {"a": 1}])
def test_a_wrong_raw_prompt_is_named(tiny, prompt):
    assert refusal(tiny, "/v1/completions", {"prompt": prompt})["param"].startswith("prompt")


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_over_the_context_is_refused_and_not_cut(tiny, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        tiny.complete("a" * 20000, stream=stream)
    assert caught.value.code == "context_length_exceeded"
    assert "16384" in caught.value.message and "20000" in caught.value.message


def test_a_huge_prompt_is_refused(tiny):
    assert "32.0 MiB" in refusal(tiny, CHAT, {"messages": user("a" * 50_000_000)}, 413)["message"]
    assert "bytes of text" in refusal(tiny, CHAT, {"messages": user("a" * 20_000_000)})["message"]


def test_an_object_with_very_many_keys_is_read(tiny):
    body = {"messages": user("hi"), "max_tokens": 1, "metadata": dict.fromkeys(range(500_000))}
    assert tiny.send(CHAT, body)[0] == 200


def test_a_byte_order_mark_nulls_and_unknown_fields_change_nothing(tiny):
    plain = {"messages": user("hi"), "max_tokens": 5, "seed": 1}
    noisy = plain | {"stop": None, "tools": None, "max_completion_tokens": 5.0, "store": False}
    replies = [tiny.send(CHAT, body)[1] for body in (plain, json.dumps(noisy).encode("utf-8-sig"))]
    assert replies[0]["choices"] == replies[1]["choices"]


def test_a_wrong_route_suggests_the_right_one(tiny):
    assert "POST /v1/chat/completions" in refusal(tiny, "/chat/completions", None, 404)["message"]
    assert "POST /v1/chat/completions" in refusal(tiny, CHAT, None, 404)["message"]
