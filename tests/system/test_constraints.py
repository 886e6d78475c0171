"""Forced calls and schemas, on models that would never get them right by themselves."""

import json
import re

import jsonschema
import openai
import pydantic
import pytest
from harness import TINY_END, Server, template, user, write_tiny
from tools import WEATHER, closed, function, named

# A real template for each format, how its calls start, and the tokens that its model has for it.
FORMATS = {
    "qwen3": ("<tool_call>{", "<tool_call> </tool_call> <think> </think>"),
    "qwen3_5_think": ("<tool_call><function=", "<tool_call> </tool_call> <think> </think>"),
    "llama3_1": ("{", "<|start_header_id|> <|python_tag|>"),
    "mistral_medium_3_5": ("[TOOL_CALLS]NAME", "[TOOL_CALLS] [ARGS] [THINK] [/THINK]"),
    "gemma4": ("<|tool_call>call:", '<|tool_call> <tool_call|> <|"|> <|channel> <channel|>'),
    "gptoss": ("<|channel|>", "<|channel|> <|message|> <|start|> <|end|> <|constrain|> <|call|>"),
    "glm4moe": (
        "<tool_call>NAME",
        "<tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>",
    ),
    "glm4_7": (
        "<tool_call>NAME",
        "<tool_call> </tool_call> <arg_key> </arg_value> <think> </think>",
    ),
    "lfm2": ("<|tool_call_start|>[", "<|tool_call_start|> <|tool_call_end|>"),
    "gemma3": ("<tool_call>{", "<start_of_turn>"),
    "deepseek-ai-DeepSeek-V4": ("<\uff5cDSML", "\uff5cDSML\uff5c <think> </think>"),
    "Kimi-K2-Instruct": (
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_begin|> <|tool_calls_section_end|> <|tool_call_begin|>",
    ),
    "MiniMax-M3": ("]<]minimax[>[", "]<]minimax[>[ <tool_call> </tool_call>"),
}
RICH = closed(
    unit=WEATHER["properties"]["unit"],
    count={"type": "integer", "minimum": 3, "maximum": 40},
    code={"type": "string", "pattern": "^[0-9]{3}$"},
    note={"type": ["string", "null"], "maxLength": 5},
    places={"type": "array", "items": {"$ref": "#/$defs/place"}, "maxItems": 2},
    extra={"type": "boolean"},
) | {"$defs": {"place": WEATHER}}
RICH["required"].remove("extra")
TOOLS = [function("plan", RICH, strict=True), function("weather"), function("now", closed())]
SCHEMAS = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}


@pytest.fixture(
    scope="module", params=[(name, own) for name in FORMATS for own in (True, False)], ids=str
)
def server(request, tmp_path_factory):
    name, has_tokens = request.param
    tokens = FORMATS[name][1].split() if has_tokens else []
    model = write_tiny(tmp_path_factory.mktemp("tiny") / "model.gguf", control_tokens=tokens)
    with Server(model, *template(name)) as server:
        assert f"tool calls as {FORMATS[name][0]}" in server.log
        server.bias = {260 + index: 4 for index in range(len(tokens))} | {TINY_END: 3}
        # Without a token for it, noise never closes the reasoning that these templates open.
        server.variables = {} if has_tokens else {"enable_thinking": False}
        yield server


def ask(server, **fields):
    extra = {"chat_template_kwargs": server.variables}
    fields = {"logit_bias": server.bias, "max_tokens": 4000, "extra_body": extra} | fields
    return server.chat(user("Go"), **fields).choices


def test_a_forced_call_fits_its_schema(server):
    names = set()
    # In some formats noise does not stop calling, or seldom picks one of the names.
    for choice in ask(server, tools=TOOLS, tool_choice="required", n=48, seed=1):
        calls = choice.message.tool_calls
        if choice.finish_reason != "tool_calls":
            assert choice.finish_reason == "length" and len(calls) > 5
            calls.pop()
        assert not choice.message.content
        for call in calls:
            names.add(call.function.name)
            jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[call.function.name])
    assert names >= {"plan", "now"}
    for choice in ask(server, tools=TOOLS, tool_choice=named("weather"), n=4, seed=1):
        assert [call.function.name for call in choice.message.tool_calls] == ["weather"]


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/place", "$defs": {"place": WEATHER}},
        {"anyOf": [WEATHER]},
        {"type": "object", "required": ["x"], "additionalProperties": {"type": "boolean"}},
        closed(x={"type": "string", "pattern": "^(?!x)", "maxLength": 0}),
    ],
    ids=range(4),
)
def test_parameters_need_not_be_a_plain_list(server, schema):
    message = ask(server, tools=[function("f", schema)], tool_choice=named("f"), seed=1)[0].message
    jsonschema.validate(json.loads(message.tool_calls[0].function.arguments), schema)


def test_a_bare_string_can_end_in_a_tag_that_has_a_marker_inside(tmp_path):
    name = "deepseek-ai-DeepSeek-V4"
    model = write_tiny(tmp_path / "model.gguf", control_tokens=FORMATS[name][1].split())
    with Server(model, *template(name)) as server:
        server.bias, server.variables = {ord("<"): 20, ord("/"): 20, 260: 40, 262: 40}, {}
        tools = [function("f", closed(x={"type": "string"}))]
        [choice] = ask(server, tools=tools, tool_choice=named("f"), seed=1, temperature=2)
    assert choice.finish_reason == "tool_calls"
    assert set(json.loads(choice.message.tool_calls[0].function.arguments)["x"]) <= set("</")


PATCH = r"""start: "*** Begin" LF line+ "*** End" LF?  // As an agent's patch tool has it.
line: "+" /(.{0,3})/ LF -> added
    | "\"-\\" /[ab"]{1,2}/ LF
%import common.LF
"""


@pytest.mark.parametrize(
    ("syntax", "definition", "pattern"),
    [
        ("lark", PATCH, r'\*\*\* Begin\n(\+.{0,3}\n|"-\\[ab"]{1,2}\n)+\*\*\* End\n?'),
        ("lark", 'start: "(" start ")" | "\\"" DIGIT\n%import common.DIGIT', r'\(*"\d\)*'),
        ("regex", r'^\d{2}\n["\\]\s$', r'\d{2}\n["\\]\s'),
        ("regex", r'\A[[:upper:]][]"]{2}\x1b\z', r'[A-Z][]"]{2}\x1b'),
        ("lark", r'start: "\x41"', "A"),
    ],
    ids=["regular", "recursive", "regex", "sets", "hex"],
)
def test_a_custom_tools_text_fits_its_grammar(server, syntax, definition, pattern):
    format = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    tool = {"type": "custom", "custom": {"name": "edit", "format": format}}
    choice = {"type": "custom", "custom": {"name": "edit"}}
    for reply in ask(server, tools=[tool], tool_choice=choice, n=8, seed=1):
        assert re.fullmatch(pattern, reply.message.tool_calls[0].custom.input)


def test_text_fits_its_schema(server):
    format = {
        "type": "json_schema",
        "json_schema": {"name": "plan", "schema": RICH, "strict": True},
    }
    for choice in ask(server, response_format=format, n=8, seed=1):
        jsonschema.validate(json.loads(choice.message.content), RICH)


def test_a_strict_tool_leaves_the_choice_and_binds_the_call(server):
    for choice in ask(server, tools=TOOLS[:1], n=16, seed=1):
        assert choice.finish_reason in ("stop", "tool_calls")
        for call in choice.message.tool_calls or []:
            jsonschema.validate(json.loads(call.function.arguments), RICH)
    assert not any(
        choice.message.tool_calls for choice in ask(server, tools=TOOLS, tool_choice="none", n=8)
    )


@pytest.mark.parametrize("name", ["qwen3_5_think", "glm4_7", "gemma4"])
def test_a_free_string_ends_at_its_tag(real, name):
    tool = function("weather", closed(city={"type": "string"}))
    with Server(real.file, *template(name)) as server:
        example = server.chat(
            [*user("Weather in Oslo?"), said("Oslo"), RESULT, *user("Weather in Rome?")],
            tools=[tool],
            tool_choice=named("weather"),
            temperature=0,
            max_tokens=60,
            extra_body={"chat_template_kwargs": {"enable_thinking": False}},
        )
    assert json.loads(example.choices[0].message.tool_calls[0].function.arguments) == {
        "city": "Rome"
    }


RESULT = {"role": "tool", "tool_call_id": "a", "content": "Rain."}


def said(city):
    call = {"name": "weather", "arguments": json.dumps({"city": city})}
    return {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": call}]}


class Capital(pydantic.BaseModel):
    country: str
    city: str


def test_each_clients_parse_helper_gets_its_type_from_a_real_model(real):
    messages = user("What is the capital of France? Answer in JSON.")
    shared = {"model": "any", "extra_body": {"temperature": 0}}
    chat = real.client.chat.completions.parse(messages=messages, response_format=Capital, **shared)
    response = real.client.responses.parse(input=messages, text_format=Capital, **shared)
    message = real.anthropic.messages.parse(
        messages=messages, output_format=Capital, max_tokens=99, **shared
    )
    parsed = [chat.choices[0].message.parsed, response.output_parsed, message.parsed_output]
    assert parsed == parsed[:1] * 3 and parsed[0].city == "Paris"


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "nsatisfiable"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"type": "string", "pattern": "^(?!x).$"}, "look-ahead"),
        ({"enum": [1234567890123456789]}, "too large"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_with_the_cause(tiny, schema, cause):
    format = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema, "strict": True}}
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        tiny.chat(user("Go"), response_format=format)
    assert refusal.value.param == "response_format"


def test_a_schema_with_no_way_on_or_a_begun_reply_is_a_400(tiny):
    begun = {
        "messages": [*user("Go"), {"role": "assistant", "content": "{"}],
        "continue_final_message": True,
    }
    for schema, fields in ({"$ref": "#"}, {"messages": user("Go")}), (WEATHER, begun):
        format = {"type": "json_schema", "json_schema": {"schema": schema}}
        assert tiny.send("/v1/chat/completions", fields | {"response_format": format})[0] == 400


def test_a_choice_of_tools_that_cannot_be_met_is_refused(tiny):
    for fields in {"tools": TOOLS, "tool_choice": named("other")}, {"tool_choice": "required"}:
        with pytest.raises(openai.BadRequestError, match="tool_choice"):
            tiny.chat(user("Go"), **fields)


PLAIN = {"seed": 1, "temperature": 2, "n": 6, "max_tokens": 2000}


def texts(server, **fields):
    """Of a chat's choices and a completion's."""
    chat = server.chat(user("Go"), **PLAIN, extra_body=fields).choices
    raw = server.complete("Go", **PLAIN, extra_body=fields).choices
    assert {choice.finish_reason for choice in chat + raw} == {"stop"}
    return [choice.message.content for choice in chat] + [choice.text for choice in raw]


@pytest.mark.parametrize(
    "fields",
    [
        {"json_schema": WEATHER, "grammar": ""},
        {"guided_json": WEATHER},
        {"guided_json": json.dumps(WEATHER)},
        {"structured_outputs": {"json": WEATHER}},
        {"response_format": {"type": "json_object", "schema": WEATHER}},
    ],
    ids=range(5),
)
def test_other_servers_ways_to_give_a_schema_are_enforced(tiny, fields):
    for text in texts(tiny, **fields):
        jsonschema.validate(json.loads(text), WEATHER)


SUMS = r"""
# A rule may go on over lines.
root ::= sum "=" | ( "no"
                     "ne" )
sum  ::= term ([-+] term){0,2}
term ::= [1-9] [0-9]? | "(" sum ")" space
space ::= | " "
"""


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        (
            {"guided_choice": ['ã"/\\\n\x7f' + end for end in ("", "a", "ab", "b")]},
            'ã"/\\\\\n\x7f(|a|ab|b)',
        ),
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "yes|no"),
        ({"guided_regex": r"^\d{2}/\d\/[a-c]{1,3}$"}, "[0-9]{2}/[0-9]/[a-c]{1,3}"),
        ({"structured_outputs": {"regex": "x\n(y|é)"}}, "x\n(y|é)"),
        ({"grammar": 'root ::= [a-c]{2,4} "a" [^\\x00-x\\u007b-\\U0010FFFF]'}, "[a-c]{2,4}a[yz]"),
        ({"guided_grammar": r'root::="\"\\/\t." [\]^é-] ""'}, r'"\\/\t\.[\]^é-]'),
        ({"grammar": "root ::= <[97]> <[98-99]>{2,} [.]"}, r"a[bc]{2,}\."),
        ({"structured_outputs": {"grammar": SUMS}}, r"none|[-+() 0-9]+="),
    ],
    ids=range(8),
)
def test_text_fits_a_choice_a_regular_expression_or_a_grammar(tiny, fields, pattern):
    found = texts(tiny, **fields)
    assert len(set(found)) > 1
    for text in found:
        assert re.fullmatch(pattern, text) and text.count("(") == text.count(")")


JSON_GRAMMAR = r"""
root   ::= "{" blank (pair ("," blank pair)*)? "}"
pair   ::= text ":" blank value blank
value  ::= root | text | "-"? [0-9]+ | "[" blank (value ("," blank value)*)? "]"
text   ::= "\"" ([^"\\\x00-\x1f] | "\\" ["\\nt])* "\""
blank  ::= [ \n]{0,4}
"""
DOUBLING = 'root ::= r60\nr0 ::= "a"\n' + "".join(f"r{i + 1} ::= r{i} r{i}\n" for i in range(60))


def test_a_real_model_writes_freely_within_a_recursive_grammar(real):
    messages = user("Give France's capital and country as a JSON object.")
    reply = real.chat(messages, temperature=0, max_tokens=200, extra_body={"grammar": JSON_GRAMMAR})
    assert "Paris" in str(json.loads(reply.choices[0].message.content))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"grammar": 'start: "a"'}, "line 1: expected a rule"),
        ({"grammar": 'top ::= "a"'}, "no rule root"),
        ({"grammar": 'root ::= "a"\nb ::= "b'}, "line 2: a string"),
        ({"grammar": "root ::= missing"}, "no rule missing"),
        ({"grammar": 'root ::= "a"{x}'}, "expected a count"),
        ({"grammar": 'root ::= "a"{2'}, "line 1"),
        ({"grammar": "root ::= " + "(" * 100_000}, "nest"),
        (
            {"grammar": "root ::= r0\n" + "".join(f"r{i} ::= r{i + 1}\n" for i in range(9999))},
            "nest",
        ),
        ({"grammar": DOUBLING}, "written out"),
        ({"guided_regex": "a" * 300_000}, "longer than 262144"),
        ({"guided_regex": "(a"}, "unclosed"),
        ({"guided_regex": "(?!a)b"}, "look-ahead"),
        ({"guided_choice": []}, "at least one"),
        ({"guided_json": "{"}, "not JSON"),
        ({"guided_json": {"const": 10**30}}, "too large"),
        ({"guided_regex": "a", "json_schema": {}}, "only one"),
        ({"min_tokens": 5, "guided_regex": "a"}, "cannot go with"),
    ],
    ids=range(17),
)
def test_a_constraint_that_cannot_be_enforced_is_named_with_the_cause(tiny, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        tiny.chat(user("Go"), extra_body=fields)
    assert refusal.value.param == next(iter(fields))
