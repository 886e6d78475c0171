"""Real models' templates, beside Jinja2 as transformers sets it up."""

import copy
import json
import os
import random

import jinja2
import pytest
from harness import TEMPLATES, Server, cached, failure, template, user
from tools import closed, function, tool_round
from transformers.utils.chat_template_utils import render_jinja_template

FAMILIES = ("qwen", "llama3", "mistral", "gemma", "gptoss", "glm", "lfm2", "smollm2")
NAMES = sorted(
    path.stem
    for path in TEMPLATES.glob("*.jinja")
    if path.stem.startswith(FAMILIES) and "training" not in path.stem
)
TEXT = ' It\'s "naïve" <b>&\\ 東京 🙂\n\ttabbed\n'
ARGUMENTS = {"z": TEXT, "on": True, "none": None, "x": 1e-7, "n": 3, "o": {"k": [1.0, False, TEXT]}}
SCHEMA = closed(
    z={"type": "string", "description": TEXT, "enum": ["b", "a'"], "default": "b"},
    on={"type": "boolean", "default": False},
    none={"type": ["string", "null"], "nullable": True},
    x={"anyOf": [{"type": "number", "minimum": 0.5}, {"type": "null"}], "default": None},
    n={"type": "array", "items": closed(k={"type": "integer", "maximum": 2**53})},
    o={"oneOf": [{"type": "string"}, closed(k={"type": "array", "items": {"type": "string"}})]},
)
TOOLS = [function("edit", SCHEMA), function("weather")]
SYSTEM = [{"role": "system", "content": "Rules." + TEXT}]
ANSWER = [{"role": "assistant", "content": "Answer." + TEXT, "reasoning_content": "Why." + TEXT}]


def loop(calls, **assistant):
    ids = [f"call{number + 1:05}" for number in range(calls)]
    made = {"name": "edit", "arguments": ARGUMENTS}
    return [
        {"role": "assistant", "content": "", **assistant}
        | {"tool_calls": [{"id": id, "type": "function", "function": made} for id in ids]},
        *({"role": "tool", "name": "edit", "tool_call_id": id, "content": id + TEXT} for id in ids),
    ]


# Each with words that a template has to show, or we would write them in ourselves.
CONVERSATIONS = [
    (user(TEXT), None, {}, []),
    (SYSTEM + user(TEXT) + ANSWER + user("Next"), None, {}, ["Rules."]),
    (SYSTEM + user(TEXT), None, {"enable_thinking": False}, ["Rules."]),
    (SYSTEM + user(TEXT), TOOLS, {"enable_thinking": True, "reasoning_effort": "low"}, ["weather"]),
    (SYSTEM + user(TEXT) + loop(1, reasoning_content="Why."), TOOLS, {}, ["weather", "1e-07"]),
    (
        user("Do") + loop(1, content="Sure.") + ANSWER + user("Next"),
        TOOLS,
        {},
        ["weather", "1e-07"],
    ),
    (user("Do") + loop(2), TOOLS, {}, ["weather", "1e-07", "call00002"]),
]


# The numbers of the conversations that a template refuses or shows only in part. We reshape these,
# so they cannot equal Jinja2's.
WITHOUT_TOOLS = "gemma3 llama3 llama3_1_v2 mistral mistral_v2 qwen2 qwen2_5_vl qwen2_base smollm2"
RESHAPED = (
    dict.fromkeys(WITHOUT_TOOLS.split(), (3, 4, 5, 6))
    | dict.fromkeys(["gemma", "mistral_v3"], (1, 2, 3, 4, 5, 6))
    | dict.fromkeys(["lfm2", "lfm2_v3"], (4, 5, 6))
    | dict.fromkeys(["gptoss", "llama3_1", "llama3_2"], (6,))
    | dict.fromkeys(["mistral_medium_3_5", "mistral_medium_3_5_v2"], (3,))
)


def is_whole(text, messages, words):
    calls = sum(len(message.get("tool_calls", [])) for message in messages)
    return all(word in text for word in words) and text.count("1e-07") == calls


def reference(source, messages, tools, variables):
    for message in (messages := copy.deepcopy(messages)):
        if "reasoning_content" in message and "reasoning_content" not in source:
            message["reasoning"] = message["thinking"] = message["reasoning_content"]
    tokens = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
    return render_jinja_template(
        [messages], tools, chat_template=source, add_generation_prompt=True, **tokens, **variables
    )[0][0]


def on_the_wire(messages):
    for message in (messages := copy.deepcopy(messages)):
        for call in message.get("tool_calls", []):
            call["function"] = {"name": "edit", "arguments": json.dumps(ARGUMENTS)}
    return messages


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith(("gemma4", "gptoss"))])
def test_searches_that_are_cut_short_find_the_same(tiny_file, name):
    source = (TEMPLATES / f"{name}.jinja").read_text()
    turns = [loop(1, reasoning_content="Why."), loop(1, content="Sure."), ANSWER + user("Next")]
    choose = random.Random(1)
    with Server(tiny_file, *template(name)) as server:
        for _ in range(8):
            messages = user("Do") + sum(choose.choices(turns, k=6), [])
            calls = 0
            for message in (messages := json.loads(json.dumps(messages))):
                for call in message.get("tool_calls", []):
                    call["id"] = f"call{(calls := calls + 1):05}"
                if message["role"] == "tool":
                    message["tool_call_id"] = f"call{calls:05}"
            shown = server.prompt({"messages": on_the_wire(messages), "tools": TOOLS})
            assert shown == reference(source, messages, TOOLS, {})


def test_the_templates_are_at_hand():
    assert all(any(name.startswith(family) for name in NAMES) for family in FAMILIES)
    assert set(RESHAPED) <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_rendering_equals_jinja2s_and_an_agents_conversation_is_shown_whole(tiny_file, name):
    source = (TEMPLATES / f"{name}.jinja").read_text()
    with Server(tiny_file, *template(name)) as server:
        for number, (messages, tools, variables, words) in enumerate(CONVERSATIONS):
            body = {"messages": on_the_wire(messages), "tools": tools}
            try:
                expected = reference(source, messages, tools, variables)
            except jinja2.TemplateError:
                expected = ""
            if number in RESHAPED.get(name, ()):
                assert not is_whole(expected, messages, words), number
                assert is_whole(server.prompt(body), messages, words), number
            else:
                assert server.prompt(body | {"chat_template_kwargs": variables}) == expected, number
                assert is_whole(expected, messages, words), number

        def system(text):
            return [{"role": "system", "content": text}]

        messages = system("one_") + system("two_") + user("three_") + user("four_")
        messages += tool_round(1, "five_", 2, content="Sure.", reasoning_content="Hm.")
        messages[-2:] = reversed(messages[-2:])
        messages += system("six_") + tool_round(2, "seven_") + user("eight_")
        messages[-3]["tool_calls"][0]["function"]["arguments"] = '{"broken'
        bare = {"type": "function", "function": {"name": "bare_"}}
        odd = function("odd", closed(a={"type": "integer", "enum": [1, 2], "default": 1}))
        shown = server.prompt({"messages": messages, "tools": [*TOOLS, bare, odd]})
        order = ["one_", "two_", "three_", "four_", "five_ call_1_0", "five_ call_1_1", "six_"]
        places = [shown.index(word) for word in [*order, "broken", "seven_", "eight_"]]
        assert places == sorted(places)
        assert "bare_" in shown and shown.count("call_1_1") == 2


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "gptoss", "mistral_large_4", "gemma3"])
def test_a_system_message_after_each_result_costs_no_earlier_token(tiny_file, name):
    messages = [{"role": "system", "content": "Rules. " * 50}, *user("Go")]
    with Server(tiny_file, *template(name)) as server:
        for number in range(5):
            before = server.prompt({"messages": messages, "tools": [function("weather")]})
            server.chat(messages, tools=[function("weather")], max_tokens=0)
            messages += tool_round(number, reasoning_content="Hm.")
            messages += [{"role": "system", "content": "Remember."}]
            after = server.prompt({"messages": messages, "tools": [function("weather")]})
            assert len(os.path.commonprefix([before, after])) >= len(before)
            assert after.count("Hm.") == (0 if name == "gemma3" else number + 1)


def test_a_template_prints_the_date_that_it_is_given(tiny_file, folder):
    def ask(date):
        with Server(
            tiny_file, *template("gptoss"), "--template-date", date, folder=folder
        ) as server:
            shown = server.prompt({"messages": user("Hi")})
            return shown.index(date), len(shown), cached(server.chat(user("Hi"), max_tokens=1))

    place, length, _ = ask("2030-01-01")
    assert ask("2030-01-01")[2] == length - 1
    assert ask("2030-01-02")[2] == place + len("2030-01-0")
    assert "must be a date" in failure("serve", tiny_file, "--template-date", "2030-02-30")


def test_a_template_file_may_be_saved_as_editors_do(tiny_file, tmp_path):
    source = (TEMPLATES / "qwen3.jinja").read_text()
    path = tmp_path / "own.jinja"
    shown = set()
    for text in source, "\ufeff" + source.replace("\n", "\r\n") + "\r\n":
        path.write_bytes(text.encode())
        with Server(tiny_file, "--chat-template", path) as server:
            shown.add(server.prompt({"messages": user("Hi"), "tools": TOOLS}))
    assert len(shown) == 1
    for text, cause in ("{% for m in messages %}", "does not compile"), ("", "is not a Jinja"):
        path.write_text(text)
        assert cause in failure("serve", tiny_file, "--port", 0, "--chat-template", path)
