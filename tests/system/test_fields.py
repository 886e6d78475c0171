"""Every field of a request is honoured, harmless or refused by name."""

import re

import anthropic
import pytest
from harness import TINY_END, Server, template, user, write_tiny
from sdk_fields import APIS, cases, rules_of
from tools import closed

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"

# These change no reply in an API that lacks them.
IGNORED_ELSEWHERE = {
    *("cache_control", "diagnostics", "max_tool_calls", "prompt_cache_options"),
    *("prompt_cache_retention", "resumption", "stream_options"),
}


def read(server, shape, body):
    """The prompt's tokens, or the error's message."""
    status, reply = server.send("/tokenize", {"path": APIS[shape][0], "body": body})
    assert status in (200, 400, 404), (body, reply)
    return reply["tokens"] if status == 200 else reply["error"]["message"]


def in_group(shape, group):
    return [case for case in cases(shape) if case.group == group]


def names(outcome, path):
    return isinstance(outcome, str) and f"'{path}" in outcome


@pytest.mark.parametrize("shape", APIS)
def test_every_field_of_the_sdks_types_has_a_rule(shape):
    assert len(cases(shape)) > 15
    assert sorted({str(case) for case in in_group(shape, None)}) == []


@pytest.mark.parametrize("shape", APIS)
def test_a_refused_field_is_named_and_its_neutral_values_are_not(tiny, shape):
    wrong = []
    for case in in_group(shape, "refused"):
        neutral = [*case.allowed, *([value] for value in case.allowed)]
        values = [value for value in case.values if value not in neutral] or ["other"]
        if not names(read(tiny, shape, case.request(values[0])), case.path):
            wrong.append(f"{case} is let through")
        for value in case.allowed:
            if names(read(tiny, shape, case.request(value)), case.path):
                wrong.append(f"{case} is refused as {value}")
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize("shape", APIS)
def test_a_harmless_field_is_let_through_and_leaves_the_prompt_as_it_is(tiny, shape):
    wrong = []
    for case in in_group(shape, "harmless"):
        without, given = (read(tiny, shape, case.request(one)) for one in (None, case.values[0]))
        # Where an object cannot be left out, it is enough that it passes.
        if given != without and not (isinstance(without, str) and isinstance(given, list)):
            wrong.append((str(case), given if isinstance(given, str) else "differs"))
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize("shape", APIS)
def test_an_honoured_field_is_read_so_that_nonsense_in_it_is_named(tiny, shape):
    wrong = []
    for case in in_group(shape, "honoured"):
        outcome = read(tiny, shape, case.request(-2.5)) if "=" not in case.key else None
        if outcome is not None and not names(outcome, case.path):
            wrong.append((str(case), outcome if isinstance(outcome, str) else "unread"))
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize("shape", APIS)
def test_other_servers_fields_are_read_or_named_in_every_api(tiny, shape):
    base = APIS[shape][1]
    plain = read(tiny, shape, base)
    for key, (group, allowed) in rules_of("any request").items():
        outcome = read(tiny, shape, base | {key: -2.5})
        assert outcome == plain if group == "harmless" else names(outcome, key), key
        for value in allowed if group == "refused" else []:
            assert read(tiny, shape, base | {key: value}) == plain, key


@pytest.mark.parametrize("shape", APIS)
def test_a_field_of_another_api_is_named_or_read(tiny, shape):
    own = rules_of(shape)
    for other in APIS:
        for key, (group, _) in rules_of(other).items():
            if group in ("honoured", "nested") and key not in own:
                assert key in IGNORED_ELSEWHERE, (other, key)
    for key in rules_of("another api"):
        if own[key][0] == "refused":
            assert names(read(tiny, shape, APIS[shape][1] | {key: "x"}), key), key


CALLED = {
    "role": "assistant",
    "content": "So.",
    "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}],
}
FUNCTION = {"type": "function", "function": {"name": "f"}}


@pytest.mark.parametrize(
    ("shape", "fields", "path"),
    [
        ("chat", {"system": "Be brief."}, "system"),
        ("chat", {"stop_regex": "a+"}, "stop_regex"),
        ("chat", {"custom_logit_processor": "{}"}, "custom_logit_processor"),
        ("chat", {"tools": [{"name": "f", "input_schema": {}}]}, "tools[0].input_schema"),
        ("chat", {"tools": [FUNCTION | {"parameters": {}}]}, "tools[0].parameters"),
        ("chat", {"tools": [{"function": {"name": "f", "inputSchema": {}}}]}, "tools[0].function"),
        ("responses", {"input": [CALLED, *user("Go")]}, "input[0].tool_calls"),
        ("responses", {"tools": [{"type": "computer"}]}, "tools[0]"),
        ("messages", {"messages": [CALLED, *user("Go")]}, "messages[0].tool_calls"),
        ("messages", {"tools": [{"type": "computer_20251124", "name": "computer"}]}, "tools[0]"),
    ],
)
def test_what_would_not_reach_the_prompt_is_named(tiny, shape, fields, path):
    assert names(read(tiny, shape, APIS[shape][1] | fields), path)


def test_a_thread_is_refused_with_the_code_on_which_clients_send_the_history(tiny):
    for thread in {"type": "create"}, {"type": "continue", "previous_message_id": "msg_1"}:
        with pytest.raises(anthropic.BadRequestError) as caught:
            tiny.anthropic.beta.messages.create(
                model="any", messages=user("And then?"), max_tokens=1, thread=thread
            )
        assert caught.value.body["error"]["details"] == {"error_code": "thread_unsupported_request"}


def test_a_type_that_nobody_knows_is_refused_and_so_is_a_field_in_a_handle(tiny):
    body = {"input": [{"type": "teleport_call"}, *user("Go")]}
    assert tiny.send(RESPONSES, body)[1]["error"]["param"] == "input[0]"
    old = {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}
    error = tiny.send("/v1/caches", {"messages": [*user("Go"), old]})[1]["error"]
    assert error["param"] == "messages[1].function_call"


def complete(server, max_tokens=40, **fields):
    reply = server.complete("Go", max_tokens=max_tokens, extra_body={"seed": 1} | fields)
    return reply.choices[0].text, reply.choices[0].finish_reason, reply.usage.completion_tokens


LETTERS = {"logit_bias": {ord(letter): 100 for letter in "abcd"}}


def test_a_reply_ends_at_a_stop_token_or_n_predict_and_not_before_min_tokens(tiny):
    text = complete(tiny, **LETTERS)[0]
    last = max(set(text), key=text.index)
    stopped = complete(tiny, **LETTERS, stop_token_ids=[ord(last)])
    assert stopped[:2] == (text[: text.index(last)], "stop")
    assert complete(tiny, **LETTERS, n_predict=7) == (text[:7], "length", 7)
    assert complete(tiny, None, **LETTERS, n_predict=30)[2] == 30
    assert complete(tiny, **LETTERS, n_predict=-1)[0] == text
    eager = {"logit_bias": {TINY_END: 100}}
    assert complete(tiny, **eager)[1:] == ("stop", 1)
    assert complete(tiny, **eager, min_tokens=9)[1:] == ("stop", 10)
    error = tiny.send(CHAT, {"messages": user("Go"), "stop_token_ids": [999]})[1]["error"]
    assert error["param"] == "stop_token_ids"


def test_a_seed_of_minus_one_is_random(tiny):
    assert len({complete(tiny, **LETTERS, seed=-1) for _ in range(3)}) > 1


@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize("tokens", [[], ["<think>", "</think>"]], ids=len)
def test_reasoning_is_closed_at_its_budget_and_the_reply_goes_on(tmp_path, forced, tokens):
    model = write_tiny(tmp_path / "model.gguf", control_tokens=tokens)
    extra = LETTERS | ({"guided_choice": ["dab"]} if forced else {})
    with Server(model, *template("qwen3_5_think")) as server:
        thinking = {"type": "enabled", "budget_tokens": 12}
        thought, text = server.message(user("Go"), 50, thinking=thinking, extra_body=extra).content
        assert len(thought.thinking) == 12
        assert re.fullmatch("dab" if forced else "[a-d]{20,}", text.text)
        reply = server.chat(
            user("Go"), max_tokens=50, extra_body=extra | {"thinking_token_budget": 5}
        )
        assert len(reply.choices[0].message.reasoning_content) == 5


def test_a_system_message_is_cleared_by_the_next_user_message_and_sets_the_effort(tiny, tiny_file):
    note = {"role": "system", "content": "Only now.", "clear_at": "next_user_message"}
    turn = [*user("Go"), note]
    later = [{"role": "assistant", "content": "Done."}, *user("More")]
    assert "Only now." in tiny.prompt({"messages": turn}, MESSAGES)
    assert tiny.prompt({"messages": turn + later}, MESSAGES) == tiny.prompt(
        {"messages": turn[:1] + later}, MESSAGES
    )
    effort = {"role": "system", "output_config": {"effort": "high"}}
    body = {"messages": [*user("Go"), effort], "output_config": {"effort": "low"}}
    with Server(tiny_file, *template("gptoss")) as server:
        assert "Reasoning: high" in server.prompt(body, MESSAGES)


def test_older_reasoning_is_dropped_on_request(tiny_file, tmp_path):
    source = tmp_path / "template.jinja"
    source.write_text(
        "{% for m in messages %}{{ m.reasoning_content }} {{ m.content }}\n{% endfor %}"
    )
    messages, items = [], []
    for number in range(3):
        text = f"thought{number}"
        blocks = [{"type": "thinking", "thinking": text}, {"type": "text", "text": "Done."}]
        messages += [*user("Go"), {"role": "assistant", "content": blocks}]
        items += [*user("Go"), {"type": "reasoning", "summary": [{"text": text}]}]
    with Server(tiny_file, "--chat-template", source) as server:

        def kept(path, **body):
            return "".join(re.findall(r"thought(\d)", server.prompt(body, path)))

        for keep, expected in ("all", "012"), ({"type": "thinking_turns", "value": 2}, "12"):
            edits = {"edits": [{"type": "clear_thinking_20251015", "keep": keep}]}
            assert (
                kept(MESSAGES, messages=messages + user("Go"), context_management=edits) == expected
            )
        assert kept(RESPONSES, input=items) == "012"
        assert kept(RESPONSES, input=items, reasoning={"context": "current_turn"}) == "2"
        assert (
            kept(RESPONSES, input=items + user("Go"), reasoning={"context": "current_turn"}) == ""
        )


SHORT_STRINGS = {"seed": 1, "logit_bias": {ord('"'): 5, ord("]"): 5, ord("}"): 5, ord("\\"): -100}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("tool", "result", "shown"),
    [
        (
            "shell",
            {
                "output": [
                    {"stdout": "out", "stderr": "err", "outcome": {"type": "exit", "exit_code": 3}}
                ]
            },
            "out\nerr\nExit code: 3",
        ),
        ("local_shell", {"output": "listing"}, "listing"),
        ("apply_patch", {"status": "failed", "output": "No such file"}, "failed\nNo such file"),
    ],
)
def test_a_built_in_tool_is_called_in_its_own_item_and_its_output_is_shown(
    tiny, tool, result, shown, stream
):
    fields = {"tools": [{"type": tool}], "tool_choice": {"type": tool}}
    reply = tiny.respond(
        "Go",
        **(fields | {"tool_choice": "required"}),
        parallel_tool_calls=False,
        stream=stream,
        extra_body=SHORT_STRINGS,
    )
    (call,) = (list(reply)[-1].response if stream else reply).output
    assert call.type == f"{tool}_call"
    output = {"type": f"{tool}_call_output", "call_id": call.call_id} | result
    prompt = tiny.prompt(fields | {"input": [*user("Go"), call.model_dump(), output]}, RESPONSES)
    assert f'{{"name": "{tool}", "arguments": {{"' in prompt and shown in prompt


def test_anthropics_own_client_tools_examples_and_a_failed_status_are_shown(tiny):
    tools = [
        {"type": "bash_20250124", "name": "bash"},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"},
        {"type": "memory_20250818", "name": "memory"},
        {"name": "find", "input_schema": closed(), "input_examples": [{"word": "needle"}]},
    ]
    messages = [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "a", "name": "find", "input": {}}],
        },
        *user([{"type": "tool_result", "tool_use_id": "a", "status": "failed", "content": "Gone"}]),
    ]
    prompt = tiny.prompt({"messages": user("Go") + messages, "tools": tools}, MESSAGES)
    for words in "restart", "str_replace_based_edit_tool", "old_str", "needle", "Error:\nGone":
        assert words in prompt
    assert '"name": "memory"' in prompt and "new_path" in prompt
