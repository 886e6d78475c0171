"""What agents send, whichever API it comes through."""

import json
import random
import urllib.request

import pytest
from harness import Server, cached, template, user, write_tiny
from tools import WEATHER, call, flat, for_anthropic, function, named, tool_round
from workloads import prose, system

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
TOOLS = [function("weather"), function("alarm")]
ARGUMENTS = {"unit": "kelvin", "city": "Rome"}
IMAGES = {
    CHAT: {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    MESSAGES: {"type": "image", "source": {"type": "base64", "data": "AAAA"}},
    RESPONSES: {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
}


def conversation(path, result="Rain.", question="Go"):
    """One tool round."""
    if path == CHAT:
        reply = {
            "content": "Sure.",
            "reasoning_content": "Hm.",
            "tool_calls": [call("a", "weather", ARGUMENTS)],
        }
        messages = [
            {"role": "assistant"} | reply,
            {"role": "tool", "tool_call_id": "a", "content": result},
        ]
        return {
            "messages": [{"role": "system", "content": "Rules."}, *user(question), *messages],
            "tools": TOOLS,
        }
    if path == MESSAGES:
        blocks = [
            {"type": "thinking", "thinking": "Hm.", "signature": "any"},
            {"type": "text", "text": "Sure."},
            {"type": "tool_use", "id": "b", "name": "weather", "input": ARGUMENTS},
        ]
        marked = {
            "type": "tool_result",
            "tool_use_id": "b",
            "content": result,
            "cache_control": {"type": "ephemeral"},
        }
        messages = [*user(question), {"role": "assistant", "content": blocks}, *user([marked])]
        return {
            "system": "Rules.",
            "messages": messages,
            "tools": [for_anthropic(tool) for tool in TOOLS],
        }
    items = [
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": "Hm."}],
        },
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Sure."}],
        },
        {
            "type": "function_call",
            "call_id": "c",
            "name": "weather",
            "arguments": json.dumps(ARGUMENTS, indent=2),
        },
        {"type": "function_call_output", "call_id": "c", "output": result},
    ]
    return {
        "instructions": "Rules.",
        "input": user(question) + items,
        "tools": [flat(tool) | {"strict": False} for tool in TOOLS],
    }


def test_one_conversation_is_one_prompt_through_every_api(tiny_file):
    with Server(tiny_file, *template("qwen3")) as server:
        (shown,) = {server.prompt(conversation(path), path) for path in IMAGES}
        assert (
            'Hm.\n</think>\n\nSure.\n<tool_call>\n{"name": "weather", "arguments": {"unit"' in shown
        )
        limits = {CHAT: "max_tokens", MESSAGES: "max_tokens", RESPONSES: "max_output_tokens"}
        chat, messages, responses = (
            server.send(path, conversation(path) | {limits[path]: 1})[1]["usage"] for path in IMAGES
        )
        total = chat["prompt_tokens"]
        assert (messages["cache_read_input_tokens"], messages["input_tokens"]) == (total - 1, 1)
        assert (
            responses["input_tokens_details"]["cached_tokens"]
            == responses["input_tokens"] - 1
            == total - 1
        )


def test_the_order_of_tools_does_not_matter(tiny):
    tools = [function(f"tool_{number}") for number in range(10)]
    orders = (random.Random(seed).sample(tools, 10) for seed in range(5))
    assert len({tiny.prompt({"messages": user("Go"), "tools": order}) for order in orders}) == 1


@pytest.mark.parametrize("path", IMAGES)
def test_an_image_is_refused_in_the_newest_message_and_a_note_elsewhere(tiny, path):
    image = [IMAGES[path]]
    key = "input" if path == RESPONSES else "messages"
    status, reply = tiny.send(path, {key: user(image)})
    assert status == 400 and "text only" in reply["error"]["message"]
    for body in conversation(path, result=image), conversation(path, question=image):
        assert "[This image is left out" in tiny.prompt(body, path)
    after_result = conversation(path)
    after_result[key] += user(image)
    assert "[This image is left out" in tiny.prompt(after_result, path)


def test_the_chat_clients_stream_helper_gathers_parallel_calls(tiny):
    fields = {"model": "any", "messages": user("Go"), "tools": [function("weather", strict=True)]}
    fields |= {"tool_choice": "required", "logit_bias": {ord("\n"): 1}}
    for seed in range(50):
        fields["seed"] = seed
        whole = tiny.client.chat.completions.create(**fields).choices[0]
        if len(whole.message.tool_calls) > 1:
            break
    with tiny.client.chat.completions.stream(**fields) as stream:
        choice = stream.get_final_completion().choices[0]
    arguments = [json.loads(call.function.arguments) for call in whole.message.tool_calls]
    assert [call.function.parsed_arguments for call in choice.message.tool_calls] == arguments
    assert len({call.id for call in choice.message.tool_calls}) == len(arguments) > 1
    assert all(list(one) == WEATHER["required"] for one in arguments)
    single = tiny.client.chat.completions.create(**fields, parallel_tool_calls=False).choices[0]
    assert (len(single.message.tool_calls), single.finish_reason) == (1, "tool_calls")
    cut = tiny.client.chat.completions.create(**fields, max_tokens=30).choices[0]
    assert (cut.message.content, cut.message.tool_calls, cut.finish_reason) == ("", None, "length")


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_reply_that_renders_differently_is_computed_while_idle(tiny_files, kind):
    messages = system(200) + user("Go")
    for number in range(3):
        messages += tool_round(number, prose(100, number), reasoning_content=prose(50, number))
    with Server(tiny_files[kind], *template("qwen3")) as server:
        reply = server.chat(messages, tools=TOOLS, max_tokens=20, seed=1).choices[0].message
        # A new question drops all reasoning before it.
        assert int(server.await_log(r" idle=(\d+)")[1]) > 1500
        later = server.chat([*messages, reply, *user("Next")], tools=TOOLS, max_tokens=1)
        assert later.usage.prompt_tokens - cached(later) == len("Next") + 3 + len("assistant\n")


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_conversation_of_200_steps_reads_99_percent_from_the_cache(tmp_path, kind):
    messages = system(1000) + user("Go")
    read = sent = 0
    with Server(write_tiny(tmp_path / "model.gguf", kind, 65536), *template("qwen2_5")) as server:
        for step in range(200):
            if step % 10 == 0:
                reply = server.chat(messages, tools=TOOLS, tool_choice=named("weather"), seed=step)
                made = reply.choices[0].message
                messages += [
                    made.to_dict(),
                    {"role": "tool", "tool_call_id": made.tool_calls[0].id, "content": "ok"},
                ]
            else:
                reply = server.chat(messages, tools=TOOLS, max_tokens=2, seed=step)
                messages += [reply.choices[0].message.to_dict(), *user("On")]
            read += cached(reply)
            sent += reply.usage.prompt_tokens
    print(f"{kind}: {read / sent:.4f} of prompt tokens from the cache")
    assert read >= 0.99 * sent


@pytest.mark.parametrize(
    ("path", "sign"),
    [
        (CHAT, b": keep-alive"),
        (MESSAGES, b"event: ping"),
        (RESPONSES, b"event: response.in_progress"),
    ],
)
def test_a_stream_shows_signs_of_life_during_a_long_prefill(tmp_path, path, sign):
    key = "input" if path == RESPONSES else "messages"
    body = json.dumps({key: user("x" * 900_000), "stream": True}).encode()
    model = write_tiny(tmp_path / "model.gguf", context=1 << 20)
    with (
        Server(model, "--cache-disk", 0) as server,
        urllib.request.urlopen(server.url + path, body, 60) as stream,
    ):
        assert any(line.startswith(sign) for line in stream)
