"""OpenAI's Responses, through the official client."""

import json

import openai
import pytest
from harness import Server, report, template, user, write_tiny
from tools import flat, function

TOOL = flat(function("weather", strict=True))
QUESTION = "What is the capital of France?"


def streamed(server, input, **fields):
    with server.client.responses.stream(model="any", input=input, **fields) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    return events[-1].response, [event.type.removeprefix("response.") for event in events]


def test_text_is_the_same_whole_and_streamed(real):
    whole = real.respond(QUESTION, temperature=0)
    again, types = streamed(real, QUESTION, temperature=0)
    assert "Paris" in whole.output_text == again.output_text
    assert " ".join(dict.fromkeys(types)) == (
        "created in_progress output_item.added content_part.added output_text.delta "
        "output_text.done content_part.done output_item.done completed"
    )
    usage = again.usage
    assert usage.input_tokens_details.cached_tokens == usage.input_tokens - 1
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens
    cut, _ = streamed(real, QUESTION, max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_reasoning_and_a_call_are_items_that_can_be_sent_back_in_three_ways(tmp_path):
    model = write_tiny(tmp_path / "model.gguf", control_tokens=["</think>"])
    extra = {"seed": 1, "logit_bias": {260: 2} | dict.fromkeys(range(128, 256), -100)}
    forced = {"tool_choice": {"type": "function", "name": "weather"}, "extra_body": extra}
    with Server(model, *template("qwen3_thinking_2507")) as server:
        assert "function_call_arguments.delta" in streamed(server, "Go", tools=[TOOL], **forced)[1]
        first = server.respond("Go", tools=[TOOL], **forced)
        reasoning, call = first.output
        assert 0 < first.usage.output_tokens_details.reasoning_tokens < first.usage.output_tokens
        assert list(json.loads(call.arguments)) == ["unit", "city"]
        result = [{"type": "function_call_output", "call_id": call.call_id, "output": "Rain."}]
        items = [item.to_dict() for item in first.output]
        references = [{"type": "item_reference", "id": item.id} for item in first.output]
        (shown,) = {
            server.prompt(body | {"tools": [TOOL]}, "/v1/responses")
            for body in (
                {"input": user("Go") + items + result},
                {"input": user("Go") + references + result},
                {"input": result, "previous_response_id": first.id},
            )
        }
        assert reasoning.content[0].text[:5] in shown and "Rain." in shown


def test_namespaced_and_custom_tools_are_called_and_hosted_ones_left_out(tiny):
    tools = [
        {"type": "web_search"},
        {"type": "namespace", "name": "sky", "description": "About the sky.", "tools": [TOOL]},
        {"type": "custom", "name": "patch", "format": {"type": "text"}},
    ]
    shown = tiny.prompt({"input": "Go", "tools": tools}, "/v1/responses")
    assert "sky.weather" in shown and "About the sky." in shown and "web_search" not in shown
    call = tiny.respond(
        "Go", tools=tools[:2], tool_choice="required", parallel_tool_calls=False
    ).output[0]
    assert (call.namespace, call.name) == ("sky", "weather")
    extra = {"seed": 1, "logit_bias": {ord('"'): 3, ord("\\"): -100}}
    custom, types = streamed(
        tiny, "Go", tools=tools, tool_choice={"type": "custom", "name": "patch"}, extra_body=extra
    )
    assert custom.output[0].type == "custom_tool_call" and "custom_tool_call_input.done" in types
    items = [call.to_dict(), custom.output[0].to_dict() | {"input": "*** text"}]
    shown = tiny.prompt({"input": items}, "/v1/responses")
    assert '{"name": "sky.weather"' in shown and '"arguments": {"input": "*** text"}' in shown


def test_a_stored_response_outlasts_a_kill_and_is_its_tenants_alone(tiny_file, folder):
    flags = "--api-key", "none", "--api-key", "other"
    with Server(tiny_file, *flags, folder=folder) as server:
        first = server.respond("First.", instructions="Old rules.", max_output_tokens=3)
        second, _ = streamed(server, "Second.", previous_response_id=first.id, max_output_tokens=3)
        unstored = server.respond("Third.", store=False, max_output_tokens=1)
        server.kill()
    assert all(path.stat().st_mode & 0o077 == 0 for path in folder.glob("store/**/*"))
    with Server(tiny_file, *flags, folder=folder) as server:
        responses = server.client.responses
        assert responses.retrieve(first.id) == first
        count = responses.input_tokens.count(
            model="any", input="Next.", previous_response_id=second.id
        )
        assert count.input_tokens > second.usage.input_tokens
        stranger = server.client.with_options(api_key="other").responses
        for client, id in (stranger, first.id), (responses, unstored.id):
            with pytest.raises(openai.NotFoundError):
                client.retrieve(id)
            with pytest.raises(openai.NotFoundError):
                client.delete(id)
            with pytest.raises(openai.BadRequestError) as refusal:
                client.create(model="any", input="Next.", previous_response_id=id)
            assert refusal.value.code == "previous_response_not_found"
        responses.delete(first.id)
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(first.id)
        later = server.respond("Next.", previous_response_id=second.id, max_output_tokens=1)
        assert later.usage.input_tokens == count.input_tokens
        assert report("cache", "clear", "--cache-dir", folder)["responses_kept"] == 2
        assert (
            report("cache", "clear", "--cache-dir", folder, "--responses")["responses_removed"] == 2
        )
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(later.id)


def test_breakpoints_retention_and_prewarming(tiny):
    def written(input, **fields):
        return tiny.respond(
            input, max_output_tokens=1, **fields
        ).usage.input_tokens_details.cache_write_tokens

    part = {
        "type": "input_text",
        "text": "p" * 400,
        "prompt_cache_breakpoint": {"mode": "explicit"},
    }
    assert 400 <= written(user([part, {"type": "input_text", "text": "q" * 100}])) < 420
    assert written("r" * 400, prompt_cache_retention="24h") == 400
    assert written("s" * 400) == written("t" * 400, prompt_cache_options={"mode": "explicit"}) == 0
    warmed = tiny.respond("u" * 400, prompt_cache_options={"prewarm": True})
    assert (warmed.output, warmed.status) == ([], "completed")
    assert (
        tiny.respond("u" * 400, max_output_tokens=1).usage.input_tokens_details.cached_tokens > 400
    )


def test_a_context_overflow_has_openais_code(tiny):
    for stream in False, True:
        with pytest.raises(openai.BadRequestError) as refusal:
            tiny.respond("x" * 20000, stream=stream)
        assert refusal.value.code == "context_length_exceeded"
