"""A real mixture of experts, by its name."""

import json
from pydoc_data.topics import topics

import pytest
from harness import Server, cached, logits, perplexity, user

WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


@pytest.fixture(scope="module")
def granite():
    with Server("ibm-granite/granite-3.1-1b-a400m-instruct:Q8_0") as server:
        assert "engine: native" in server.log
        yield server


def test_it_calls_a_tool_unforced_and_answers_from_the_result(granite):
    options = {"tools": [{"type": "function", "function": WEATHER}], "temperature": 0}
    messages = user("What is the weather in Oslo right now?")
    first = granite.chat(messages, max_tokens=80, **options)
    [call] = first.choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Oslo"}

    result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": -7}'}
    second = granite.chat([*messages, first.choices[0].message, result], max_tokens=80, **options)
    assert "-7" in second.choices[0].message.content
    assert cached(second) >= first.usage.prompt_tokens


def test_its_perplexity_is_within_one_percent_of_libllamas(granite):
    tokens = granite.tokenize(topics["objects"])[:512]
    ours, theirs = (
        perplexity(logits(engine, granite.file, tokens), tokens)
        for engine in ("native", "libllama")
    )
    print("perplexity", ours, theirs)
    assert ours == pytest.approx(theirs, rel=0.01)
    assert ours < 50
