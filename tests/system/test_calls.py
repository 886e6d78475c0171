"""Calls as clients get them: in pieces, cut off, and from templates that need help."""

import json

import openai
import pytest
from harness import Server, template, user, write_tiny
from tools import closed, flat, for_anthropic, function, named, tool_round

TEXT = "".join(f'print("line {number}")\n' for number in range(40))
WRITE = function("write", closed(text={"type": "string", "enum": [TEXT]}))
WHOLE = json.dumps({"text": TEXT}, separators=(",", ":"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("calls") / "model.gguf", "dense", 8192)


@pytest.fixture(scope="module", params=["Qwen3-Coder", "Qwen-Qwen2.5-7B-Instruct"])
def server(request, model):
    with Server(model, *template(request.param)) as server:
        yield server


def check_pieces(pieces, limit):
    text = "".join(pieces)
    assert len(pieces) > 3
    assert (text == WHOLE) if limit > 1000 else ("line 9" in text and WHOLE.startswith(text))
    return text


@pytest.mark.parametrize(("limit", "reason"), [(2000, "tool_calls"), (400, "length")])
def test_chat_streams_arguments_and_ends_a_cut_off_call_as_a_call(server, limit, reason):
    fields = {"tools": [WRITE], "tool_choice": named("write"), "max_tokens": limit, "seed": 1}
    choices = [chunk.choices[0] for chunk in server.chat(user("Go"), stream=True, **fields)]
    calls = [call for choice in choices for call in choice.delta.tool_calls or []]
    text = check_pieces([call.function.arguments for call in calls], limit)
    assert [call.function.name for call in calls if call.id] == ["write"]
    assert choices[-1].finish_reason == reason
    assert not any(choice.delta.content for choice in choices)
    whole = server.chat(user("Go"), **fields).choices[0]
    assert (whole.message.tool_calls[0].function.arguments, whole.finish_reason) == (text, reason)


@pytest.mark.parametrize(("limit", "reason"), [(2000, "tool_use"), (400, "max_tokens")])
def test_messages_streams_arguments_in_one_block(server, limit, reason):
    fields = {"tools": [for_anthropic(WRITE)], "tool_choice": {"type": "tool", "name": "write"}}
    events = list(server.message(user("Go"), limit, stream=True, **fields))
    check_pieces([e.delta.partial_json for e in events if e.type == "content_block_delta"], limit)
    assert [e.content_block.name for e in events if e.type == "content_block_start"] == ["write"]
    assert events[-2].delta.stop_reason == reason
    whole = server.message(user("Go"), limit, **fields).content[0]
    assert whole.input == ({"text": TEXT} if limit > 1000 else {})


@pytest.mark.parametrize(("limit", "status"), [(2000, "completed"), (400, "incomplete")])
def test_responses_streams_arguments_in_one_item(server, limit, status):
    fields = {"tools": [flat(WRITE)], "tool_choice": {"type": "function", "name": "write"}}
    events = list(server.respond("Go", stream=True, max_output_tokens=limit, **fields))
    text = check_pieces([e.delta for e in events if e.type.endswith("arguments.delta")], limit)
    [item] = events[-1].response.output
    assert (item.arguments, item.status, events[-1].response.status) == (text, status, status)


def test_a_call_that_is_cut_off_early_or_is_custom_is_no_text(server):
    format = {"type": "grammar", "syntax": "regex", "definition": '(a"\\n){300}'}
    fields = {"tools": [{"type": "custom", "name": "patch", "format": format}]}
    fields |= {"tool_choice": "required", "extra_body": {"seed": 1}}
    [item] = server.respond("Go", max_output_tokens=300, **fields).output
    assert (item.type, item.status) == ("custom_tool_call", "incomplete")
    assert len(item.input) > 50 and ('a"\n' * 300).startswith(item.input)
    assert server.respond("Go", max_output_tokens=16, **fields).output_text == ""


@pytest.mark.parametrize("definition", ["start: none", "start: /(/", "start: %json {}", 'a: "b"'])
def test_a_wrong_grammar_names_its_tool(server, definition):
    format = {"type": "grammar", "syntax": "lark", "definition": definition}
    tools = [flat(WRITE), {"type": "custom", "name": "x_bad", "format": format}]
    with pytest.raises(openai.BadRequestError, match="in the tool x_bad"):
        server.respond("Go", tools=tools)


def test_a_loose_tool_does_not_fail_a_strict_one(server):
    loose = function("loose", {"type": "object", "properties": {"a": {"$ref": "#/$defs/none"}}})
    assert server.chat(user("Go"), tools=[loose, function("f", strict=True)], max_tokens=1).choices


def test_half_an_emoji_and_a_thinking_part_are_read(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    messages = [*user("a\ud83d b"), {"role": "assistant", "content": [thought]}, *user("Go")]
    assert "a\ufffd b" in server.prompt({"messages": messages})


@pytest.mark.parametrize(
    "name", ["IFM-K2-Horizon", "Kimi-K2-Thinking", "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"]
)
def test_a_tool_loop_renders_on_a_demanding_template(model, name):
    tool = function("weather", closed(days={"type": ["array", "null"], "items": {}}))
    with Server(model, *template(name)) as server:
        prompt = server.prompt({"messages": user("Go") + tool_round(1, "sunny"), "tools": [tool]})
    assert "kelvin" in prompt and "sunny" in prompt


def test_calls_that_cannot_be_read_back_are_not_claimed(model, tmp_path):
    (tmp_path / "lossy.jinja").write_text(
        "{{ tools | tojson }}{% for m in messages %}{{ m.content }}"
        "{% for c in m.tool_calls or [] %}<do>{{ c.function.name }}</do>{% endfor %}{% endfor %}"
    )
    with Server(model, "--chat-template", tmp_path / "lossy.jinja") as server:
        assert "replies: no tool calls" in server.log
        assert server.chat(user("Go"), max_tokens=1).choices
        with pytest.raises(openai.BadRequestError, match="cannot be read back"):
            server.chat(user("Go"), tools=[WRITE], max_tokens=1)


def test_a_template_that_renders_no_chat_is_reported(model):
    with Server(model, *template("google-translategemma-4b-it")) as server:
        assert "renders no chat" in server.log
