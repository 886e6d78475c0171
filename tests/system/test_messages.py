"""Anthropic's Messages, through the official client."""

import anthropic
import pytest
from harness import TINY_END, TINY_TOKEN_BYTES, Server, template, user, write_tiny
from tools import for_anthropic, function
from workloads import prose

MARK = {"cache_control": {"type": "ephemeral"}}
GREEDY = {"extra_body": {"temperature": 0}}
TOOL = for_anthropic(function("weather"))


def block(text, **more):
    return {"type": "text", "text": text} | more


def counts(reply):
    usage = reply.usage
    return usage.cache_read_input_tokens, usage.cache_creation_input_tokens, usage.input_tokens


def streamed(server, messages, max_tokens=1, **fields):
    with server.anthropic.messages.stream(
        model="any", messages=messages, max_tokens=max_tokens, **fields
    ) as stream:
        return stream.get_final_message()


def test_text_is_the_same_whole_and_streamed_and_says_why_it_ends(real):
    question = user("What is the capital of France?")
    whole = real.message(question, 200, **GREEDY)
    assert "Paris" in whole.content[0].text and whole.stop_reason == "end_turn"
    again = streamed(real, question, 200, **GREEDY)
    assert (again.content[0].text, again.stop_reason) == (whole.content[0].text, "end_turn")
    stopped = streamed(real, question, 200, stop_sequences=["Paris"], **GREEDY)
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "Paris")
    assert real.message(question, 2).stop_reason == "max_tokens"
    assert real.message(question, 0).content == []


def test_a_last_assistant_message_is_continued(real):
    start = {"role": "assistant", "content": "The capital of Italy is"}
    assert real.message([*user("Name a capital."), start], 1, **GREEDY).content[0].text == " Rome"


@pytest.mark.parametrize("send", [Server.message, streamed])
def test_a_marked_prefix_is_written_and_then_read_and_the_counts_add_up(tiny_file, send):
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    system = [block("x" * 500, **hour), block("y" * 300, **MARK), block("Today is Monday.")]
    with Server(tiny_file) as server:
        count = server.anthropic.messages.count_tokens(
            model="any", system=system, messages=user("a")
        )
        header = 1 + len("system\n")
        first = send(server, user("a"), system=system)
        assert counts(first) == (0, header + 801, count.input_tokens - header - 801)
        assert first.usage.cache_creation.ephemeral_1h_input_tokens == header + 500
        read, written, rest = counts(send(server, user("b"), system=system))
        assert read > header + 801 and written == 0 and read + rest == count.input_tokens
        end = 2 + 1 + len("assistant\n")
        assert counts(send(server, user("c" * 50), system=system, **MARK)) == (read, 50, end)


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_marker_is_a_checkpoint_and_keeps_its_prefix_through_a_flood(tiny_files, kind):
    def read_after_flood(seed, **marker):
        def ask(day):
            return server.message(
                user("a"), system=[block(prose(900, seed)[:1990], **marker), block(day)]
            )

        ask("Monday")
        for number in range(6):
            server.complete(f"{number}{seed}" + "z" * 5000, max_tokens=1)
        return ask("Friday").usage.cache_read_input_tokens

    flags = "--cache-ram", 12000 * TINY_TOKEN_BYTES, "--cache-disk", 0
    with Server(tiny_files[kind], *flags) as server:
        assert read_after_flood(1) < 1990 < read_after_flood(2, **MARK)


def test_thinking_and_a_call_stream_as_blocks_and_go_back_into_the_prompt(tmp_path):
    model = write_tiny(tmp_path / "model.gguf", control_tokens=["</think>"])
    extra = {"seed": 1, "logit_bias": {260: 2} | dict.fromkeys(range(128, 256), -100)}
    fields = {
        "tools": [TOOL],
        "tool_choice": {"type": "tool", "name": "weather"},
        "extra_body": extra,
    }
    with Server(model, *template("qwen3_thinking_2507")) as server:
        whole, again = (
            server.message(user("Go"), 2000, **fields),
            streamed(server, user("Go"), 2000, **fields),
        )
        thinking, call = again.content
        assert thinking.thinking == whole.content[0].thinking != "" and thinking.signature
        assert call.input == whole.content[1].input and list(call.input) == ["unit", "city"]
        assert again.stop_reason == whole.stop_reason == "tool_use"
        result = {"type": "tool_result", "tool_use_id": whole.content[1].id, "content": "Rain."}
        history = [*user("Go"), {"role": "assistant", "content": whole.content}, *user([result])]
        later = server.message(history, tools=[TOOL])
        assert sum(counts(later)) > sum(counts(whole)) + len(thinking.thinking) + 60


def test_thinking_can_be_turned_off(tiny_file):
    with Server(tiny_file, *template("qwen3")) as server:
        body = {"messages": user("Hi"), "thinking": {"type": "disabled"}}
        assert server.prompt(body, "/v1/messages").endswith("</think>\n\n")
        assert server.prompt({"messages": user("Hi"), "reasoning_effort": "none"}).endswith(
            "</think>\n\n"
        )


def test_only_a_leading_billing_header_is_dropped(tiny):
    def shown(number):
        line = f"x-anthropic-billing-header: cc_version=2.1.{number}; cch={number};"
        result = {
            "type": "tool_result",
            "tool_use_id": "a",
            "content": "x-anthropic-billing-header: q",
        }
        body = {"system": [block(line), block("Rules.")], "messages": user([result])}
        return tiny.prompt(body, "/v1/messages")

    assert shown(1) == shown(2)
    assert "system\nRules.<" in shown(1) and "x-anthropic-billing-header: q" in shown(1)


def test_errors_have_anthropics_shape_and_words(tiny_file):
    def refusal(kind, *arguments, **fields):
        with pytest.raises(kind) as caught:
            server.message(*arguments, **fields)
        assert caught.value.body["type"] == "error"
        assert caught.value.body["request_id"] == caught.value.request_id
        return caught.value.body["error"]

    with Server(tiny_file, "--ctx-size", 1000, "--api-key", "none") as server:
        long = user("x" * 2000)
        size = server.anthropic.messages.count_tokens(model="any", messages=long).input_tokens
        assert refusal(anthropic.BadRequestError, long) == {
            "type": "invalid_request_error",
            "message": f"prompt is too long: {size} tokens > 999 maximum",
        }
        assert (
            "messages[0].content[0].text"
            in refusal(anthropic.BadRequestError, user([{"type": "text"}]))["message"]
        )
        with pytest.raises(anthropic.AuthenticationError) as caught:
            server.anthropic.with_options(api_key="wrong").models.list()
        assert caught.value.body["error"]["type"] == "authentication_error"
        endless = server.message(user("x" * 900), 500, extra_body={"logit_bias": {TINY_END: -100}})
        assert endless.stop_reason == "model_context_window_exceeded"
        assert server.anthropic.models.list().data[0].max_input_tokens == 999
