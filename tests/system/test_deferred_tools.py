"""Tools that stay out of the prompt until they are found, in each API's spelling."""

import json

import pytest
from harness import Server, cached, template, user
from skills import SPELLS_Z, Z_WORDS, extra
from tools import call, flat, for_anthropic, function, named

CORE = function("read")
LATE = [
    function("forecast", description="Tells the weather. " + " ".join(Z_WORDS)),
    function("refund", description="Pays an order back."),
]
DEFER = {"defer_loading": True}
CHAT_TOOLS = [CORE, *(tool | DEFER for tool in LATE)]
REPLY = {"role": "assistant", "content": ""}
# Fields that these APIs' clients do not know.
SAMPLING = {"extra_body": SPELLS_Z}


@pytest.fixture(scope="module", params=[(), template("qwen3")], ids=["plain", "qwen3"])
def server(request, tiny_file):
    with Server(tiny_file, *request.param) as server:
        yield server


def test_a_users_message_retrieves_tools_that_stay_and_can_be_called(server):
    fields = {"tools": CHAT_TOOLS, **extra(tool_search="message")}
    messages = user("How is the weather?")
    first = server.chat(messages, tool_choice=named("forecast"), **fields)
    (made,) = first.choices[0].message.tool_calls
    assert made.function.name == "forecast"
    messages += [
        REPLY | {"tool_calls": [call("1", "forecast", json.loads(made.function.arguments))]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
        *user("Then I want a refund."),
    ]
    second = server.chat(messages, max_tokens=1, **fields)
    assert cached(second) >= first.usage.prompt_tokens
    record = server.record(second)
    assert record["layout"] == {"deferred_tools": 2, "tools": ["forecast", "refund"]}
    assert record["miss"] is None
    prompt = server.prompt({"messages": messages, "tools": CHAT_TOOLS} | fields["extra_body"])
    order = ["Does read.", "Tells the weather.", "How is", "Rain", "Pays an order", "Then I want"]
    assert sorted(order, key=prompt.index) == order


def test_a_chat_clients_search_is_stored_and_put_back(server):
    assert "Tells the" not in server.prompt({"messages": user("Find"), "tools": CHAT_TOOLS})
    first = server.chat(
        user("Find"), tools=CHAT_TOOLS, tool_choice=named("search_tools"), **SPELLS_Z
    )
    assert not first.choices[0].message.tool_calls
    messages = [*user("Find"), REPLY, *user("Call it")]
    reply = server.chat(messages, tools=CHAT_TOOLS, max_tokens=1)
    assert cached(reply) >= first.usage.prompt_tokens
    assert server.record(reply)["layout"]["tools"] == ["forecast"]


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_search_is_shown_and_comes_back(server, stream):
    search = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    tools = [search, for_anthropic(CORE), *(for_anthropic(tool) | DEFER for tool in LATE)]
    messages = user(f"Find {stream}")
    fields = {"tools": tools, "tool_choice": {"type": "tool", "name": search["name"]}} | SAMPLING
    if stream:
        with server.anthropic.messages.stream(
            model="any", messages=messages, max_tokens=200, **fields
        ) as events:
            first = events.get_final_message()
    else:
        first = server.message(messages, 200, **fields)
    asked, found = first.content
    assert (asked.type, found.tool_use_id) == ("server_tool_use", asked.id)
    assert [tool.tool_name for tool in found.content.tool_references] == ["forecast"]
    messages += [{"role": "assistant", "content": first.content}, *user("Call it")]
    reply = server.message(messages, tools=tools)
    assert reply.usage.cache_read_input_tokens >= server.record(first)["prompt_tokens"]
    assert server.record(reply)["layout"]["tools"] == ["forecast"]


def test_a_clients_own_search_gives_references(server):
    result = {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": [{"type": "tool_reference", "tool_name": "refund"}],
    }
    used = {"type": "tool_use", "id": "1", "name": "read", "input": {}}
    body = {
        "tools": [for_anthropic(CORE), *(for_anthropic(tool) | DEFER for tool in LATE)],
        "messages": [*user("Find"), REPLY | {"content": [used]}, *user([result])],
    }
    prompt = server.prompt(body, "/v1/messages")
    assert prompt.rindex("Find") < prompt.index("Pays an order") and "Tells the" not in prompt


def test_openais_search_runs_on_the_server_or_the_client(server):
    tools = [flat(CORE), *(flat(tool) | DEFER for tool in LATE), {"type": "tool_search"}]
    choice = {"type": "function", "name": "tool_search"}
    first = server.respond("Look", tools=tools, tool_choice=choice, **SAMPLING)
    assert [item.type for item in first.output] == ["tool_search_call", "tool_search_output"]
    assert [tool.name for tool in first.output[1].tools] == ["forecast"]
    reply = server.respond("On", tools=tools, previous_response_id=first.id, max_output_tokens=1)
    assert reply.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens

    clients = {"execution": "client", "call_id": "1"}
    items = [
        *user("Find"),
        {"type": "tool_search_call", "arguments": {"query": "money"}} | clients,
        {"type": "tool_search_output", "tools": [flat(LATE[1])]} | clients,
    ]
    tools = [flat(CORE), {"type": "tool_search", "execution": "client", "parameters": {}}]
    prompt = server.prompt({"input": items, "tools": tools}, "/v1/responses")
    assert prompt.index("money") < prompt.index("Pays an order")
    choice = {"type": "function", "name": "refund"}
    (made,) = server.respond(items, tools=tools, tool_choice=choice).output
    assert made.name == "refund" and "city" in json.loads(made.arguments)
