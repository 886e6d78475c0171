"""Numbers keep their digits, from the model to the client and back into the prompt."""

import json
import urllib.request
from decimal import Decimal

import pytest
from harness import Gateway, Server, template, user
from tools import closed, flat, for_anthropic, function

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
NUMBERS = ["577777777777777777777777", "0.12345678901234567891", "-" + "9" * 400]
ARGUMENTS = '{{"a": {}, "b": {}, "c": [{}]}}'.format(*NUMBERS)
TOOL = function("pay", closed(a={"type": "integer"}, b={"type": "number"}, c={"type": "array"}))


def post(server, path, body):
    """The reply's text. The string "ARGUMENTS" in `body` stands for that object."""
    text = json.dumps(body).replace('"ARGUMENTS"', ARGUMENTS)
    with urllib.request.urlopen(server.url + path, text.encode()) as reply:
        return reply.read().decode()


def shown(server, path, body):
    tokens = json.loads(post(server, "/tokenize", {"path": path, "body": body}))["tokens"]
    return bytes(token for token in tokens if token < 256).decode()


def history(path):
    if path == CHAT:
        call = {"id": "a", "function": {"name": "pay", "arguments": ARGUMENTS}}
        result = {"role": "tool", "tool_call_id": "a", "content": "ok"}
        return {"messages": [*user("Go"), {"role": "assistant", "tool_calls": [call]}, result]}
    if path == MESSAGES:
        call = {"type": "tool_use", "id": "a", "name": "pay", "input": "ARGUMENTS"}
        result = user([{"type": "tool_result", "tool_use_id": "a", "content": "ok"}])
        return {"messages": [*user("Go"), {"role": "assistant", "content": [call]}, *result]}
    call = {"type": "function_call", "call_id": "a", "name": "pay", "arguments": ARGUMENTS}
    result = {"type": "function_call_output", "call_id": "a", "output": "ok"}
    return {"input": [*user("Go"), call, result]}


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "gemma4", "glm4_7", "lfm2", "gemma3"])
def test_a_call_in_the_history_reaches_the_prompt_as_it_would_with_short_numbers(tiny_file, name):
    with Server(tiny_file, *template(name)) as server:
        for path in CHAT, MESSAGES, RESPONSES:
            body = json.dumps(history(path)).replace('"ARGUMENTS"', ARGUMENTS)
            pairs = list(zip(NUMBERS, ["111", "0.222", "-333"], strict=True))
            for long, short in pairs:
                body = body.replace(long, short)
            expected = shown(server, path, json.loads(body))
            for long, short in pairs:
                assert short in expected
                expected = expected.replace(short, long)
            assert shown(server, path, history(path)) == expected


def test_a_template_takes_long_numbers_for_numbers(tiny_file, tmp_path):
    source = tmp_path / "template.jinja"
    source.write_text(
        "{{ messages[0].content }}{% if n %}{{ n }} {{ n.a ~ '' }} "
        "{{ n.b | string }} {{ n.c | tojson }}"
        "{% for x in [n.a, n.b] %} {{ [x is number, x is integer, x is float, x is string, "
        "x is iterable, x is sequence, x is mapping] | map('int') | join }}{% endfor %}{% endif %}"
    )
    with Server(tiny_file, "--chat-template", source) as server:
        body = {"messages": user(">"), "chat_template_kwargs": {"n": "ARGUMENTS"}}
        python = ARGUMENTS.replace('"', "'")
        expected = ">{} {} {} [{}] 1100000 1010000".format(python, *NUMBERS)
        assert shown(server, CHAT, body) == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_a_generated_call_reaches_the_client_with_its_digits(tiny, path, stream):
    said = f'<tool_call>\n{{"name": "pay", "arguments": {ARGUMENTS}}}\n</tool_call>'
    tool = {CHAT: TOOL, MESSAGES: for_anthropic(TOOL), RESPONSES: flat(TOOL)}[path]
    key = "input" if path == RESPONSES else "messages"
    body = {key: user("Go"), "tools": [tool], "stream": stream}
    # With this bias the model takes the text that it is given, and makes no call of its own.
    body |= {"guided_choice": [said], "temperature": 0, "logit_bias": {ord("5"): 100}}
    reply = post(tiny, path, body).replace("\\", "")
    assert ARGUMENTS.replace(" ", "") in reply and "<tool_call>" not in reply


def test_a_setting_with_many_digits_is_a_number(tiny):
    body = b'{"prompt": "Go", "temperature": 0.69999999999999996, "max_tokens": 1}'
    assert tiny.send("/v1/completions", body)[0] == 200


def test_a_schema_reaches_the_prompt_and_a_handle_with_its_digits(tiny):
    body = {"messages": user("Go"), "tools": [function("pay", {"default": "ARGUMENTS"})]}
    handle = json.loads(post(tiny, "/v1/caches", body))["id"]
    for request in body, {"reprise": {"cache": handle}}:
        assert all(number in shown(tiny, CHAT, request) for number in NUMBERS)


def test_a_stored_response_keeps_its_digits(tiny):
    search = {"type": "tool_search_call", "execution": "client", "arguments": "ARGUMENTS"}
    tool = flat(function("pay", {"default": "ARGUMENTS"}))
    body = {"input": [*user("Go"), search, *user("On")], "tools": [tool], "max_output_tokens": 1}
    id = json.loads(post(tiny, RESPONSES, body))["id"]
    with urllib.request.urlopen(f"{tiny.url}{RESPONSES}/{id}") as reply:
        assert ARGUMENTS.replace(" ", "") in reply.read().decode()
    assert ARGUMENTS in shown(tiny, RESPONSES, {"input": "More", "previous_response_id": id})


def test_a_gateway_that_rewrites_a_request_keeps_its_digits(tiny_file, tmp_path):
    record = tmp_path / "requests.jsonl"
    body = history(MESSAGES) | {
        "model": "claude-opus-5-5",
        "system": "Rules. " * 900,
        "max_tokens": 1,
    }
    with (
        Server(tiny_file, "--record", record) as server,
        Gateway(server.url, "--optimize") as gateway,
    ):
        post(gateway, MESSAGES, body)
    sent = json.loads(record.read_text(), parse_float=Decimal)["body"]
    assert "cache_control" in str(sent)
    assert sent["messages"][1]["content"][0]["input"] == json.loads(ARGUMENTS, parse_float=Decimal)
