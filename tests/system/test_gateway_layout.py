"""Skills, sources, deferred tools, compaction and `--stabilize` in front of a provider."""

import json

import anthropic
import openai
import pytest
from harness import user
from providers import blocks_of, hosted, plain
from skills import skill_body, write_skill
from tools import flat, for_anthropic, function
from workloads import prose

RULES = prose(1500, 1)
LOAD = "load_skill", {"name": "pdf"}
READ = "read", {"unit": "kelvin"}


@pytest.fixture
def provider():
    with hosted() as provider:
        yield provider


class Client:
    """Keeps a conversation as an agent does, with each API's official client."""

    def __init__(self, api, stream=False):
        self.api, self.stream, self.history = api, stream, []

    def ask(self, gateway, text=None, rules=RULES, tools=(), **reprise):
        """The reply's text and calls. The calls get their results."""
        self.history += user(text) if text else []
        fields = {"extra_body": {"reprise": reprise}} if reprise else {}
        return getattr(self, self.api)(gateway, rules, [function("read"), *tools], fields)

    def make(self, route, final, **fields):
        if not self.stream:
            return route.create(**fields)
        with route.stream(**fields) as events:
            return getattr(events, final)()

    def chat(self, gateway, rules, tools, fields):
        messages = [{"role": "system", "content": rules}, *self.history]
        fields |= {"model": "gpt-6.2-sol", "messages": messages, "tools": tools}
        reply = self.make(gateway.client.chat.completions, "get_final_completion", **fields)
        message = reply.choices[0].message
        calls = message.tool_calls or []
        assert message.role == "assistant"
        assert reply.choices[0].finish_reason == ("tool_calls" if calls else "stop")
        made = [{"id": c.id, "type": "function", "function": c.function.to_dict()} for c in calls]
        for call in made:
            call["function"].pop("parsed_arguments", None)
        self.history.append({"role": "assistant", "content": message.content, "tool_calls": made})
        self.history += [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in calls]
        return message.content, [(c.function.name, json.loads(c.function.arguments)) for c in calls]

    def messages(self, gateway, rules, tools, fields):
        fields |= {"model": "claude-sonnet-5-5", "max_tokens": 99, "thinking": {"type": "adaptive"}}
        fields |= {"system": rules, "messages": self.history, "tools": [*map(for_anthropic, tools)]}
        reply = self.make(gateway.anthropic.messages, "get_final_message", **fields)
        calls = [block for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        self.history.append({"role": "assistant", "content": reply.content})
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": "ok"} for c in calls]
        self.history += user(results) if results else []
        text = "\n\n".join(block.text for block in reply.content if block.type == "text")
        return text or None, [(call.name, call.input) for call in calls]

    def responses(self, gateway, rules, tools, fields):
        fields |= {"model": "gpt-6.2-sol", "instructions": rules, "store": False}
        fields |= {"input": self.history, "tools": [*map(flat, tools)]}
        reply = self.make(gateway.client.responses, "get_final_response", **fields)
        calls = [item for item in reply.output if item.type == "function_call"]
        self.history += reply.output
        kind = {"type": "function_call_output", "output": "ok"}
        self.history += [kind | {"call_id": call.call_id} for call in calls]
        text = "\n\n".join(item.content[0].text for item in reply.output if item.type == "message")
        return text or None, [(call.name, json.loads(call.arguments)) for call in calls]


APIS = pytest.mark.parametrize("api", ["chat", "messages", "responses"])


def texts(body):
    return [*map(plain, blocks_of(body))]


def only_grows(bodies):
    return all(texts(b)[: len(texts(a))] == texts(a) for a, b in zip(bodies, bodies[1:]))  # noqa: B905


@APIS
@pytest.mark.parametrize("stream", [False, True])
def test_a_skill_is_loaded_unseen_and_put_back_after_a_restart(
    provider, folder, tmp_path, api, stream
):
    for name in "pdf", "sql":
        write_skill(tmp_path, name)
    client, flags = Client(api, stream), ("--skills", tmp_path, "--optimize")
    provider.script += [
        ["Let me see.", LOAD],
        ["Now.", READ],
        [("load_skill", {"name": "sql"}), READ],
    ]
    with provider.gateway(*flags, folder=folder) as gateway:
        assert client.ask(gateway, "Read it.") == ("Let me see.\n\nNow.", [READ])
        assert gateway.last_record()["layout"]["round_of"]
    with provider.gateway(*flags, folder=folder) as gateway:
        assert client.ask(gateway) == (None, [READ])
        assert client.ask(gateway) == ("Done.", [])
        assert gateway.last_record()["miss"] is None
    prompt = "".join(texts(provider.bodies[-1]))
    assert (
        prompt.index("Read it.") < prompt.index(skill_body("pdf")) < prompt.index(skill_body("sql"))
    )
    assert only_grows(provider.bodies) and all(read > 0 for _, read, *_ in provider.usages[1:])
    assert api == "chat" or json.dumps(provider.bodies[-1]).count("c2ln") == 3


@APIS
@pytest.mark.parametrize("stream", [False, True])
def test_rounds_end_and_a_later_ones_refusal_reaches_the_client(provider, tmp_path, api, stream):
    write_skill(tmp_path, "pdf")
    with provider.gateway("--skills", tmp_path) as gateway:
        provider.script += [[LOAD]] * 9
        assert Client(api, stream).ask(gateway, "Go") == (None, [])
        assert len(provider.bodies) == 9 and "none" in str(provider.bodies[-1]["tool_choice"])
        provider.script += [[LOAD], "refuse"]
        with pytest.raises((openai.APIError, anthropic.APIError), match="as scripted"):
            Client(api, stream).ask(gateway, "Again")
        with pytest.raises((openai.APIError, anthropic.APIError), match="known ones are pdf"):
            Client(api).ask(gateway, "?", skills=["doc"])


@pytest.mark.parametrize("stream", [False, True])
def test_rounds_share_the_limit_of_tokens_and_a_spent_one_cuts_the_reply_off(
    provider, tmp_path, stream
):
    """Each round of the provider takes 7 tokens."""

    def limits_sent(route, key, **fields):
        provider.bodies.clear()
        provider.script.clear()
        provider.script += [[LOAD]] * 9
        reply = route.create(model="m", stream=stream, **fields, **{key: 20})
        return [*reply] if stream else [reply], [body[key] for body in provider.bodies]

    with provider.gateway("--skills", write_skill(tmp_path, "pdf")) as gateway:
        chat, go = gateway.client.chat.completions, user("Go")
        counted = {"stream_options": {"include_usage": True}} if stream else {}
        chunks, limits = limits_sent(chat, "max_completion_tokens", messages=go, **counted)
        assert limits == [20, 13, 6]
        assert [chunk for chunk in chunks if chunk.choices][-1].choices[0].finish_reason == "length"
        # A stream with no usage has its tokens estimated.
        _, limits = limits_sent(chat, "max_tokens", messages=go)
        assert limits == sorted(set(limits), reverse=True) and 2 <= len(limits) <= 4

        thinking = {"type": "enabled", "budget_tokens": 9}
        events, limits = limits_sent(
            gateway.anthropic.messages, "max_tokens", messages=go, thinking=thinking
        )
        assert limits == [20, 13, 10]
        assert (events[-2].delta if stream else events[0]).stop_reason == "max_tokens"

        events, limits = limits_sent(gateway.client.responses, "max_output_tokens", input="Go")
        assert limits == [20, 16, 16]
        assert not stream or events[-1].type == "response.incomplete"
        response = events[-1].response if stream else events[0]
        assert response.incomplete_details.reason == "max_output_tokens"


@APIS
def test_the_time_moves_behind_a_marker_and_sources_keep_their_order(provider, api):
    client = Client(api)
    with provider.gateway("--stabilize", "--optimize") as gateway:
        for turn in range(4):
            rules = f"Current time: 9:{turn:02}\n{RULES}"
            client.ask(gateway, prose(300, turn), rules, sources=["B", "A"][:: (-1) ** turn])
            assert gateway.last_record()["miss"] is None
    *_, last = texts(provider.bodies[-1])
    # In Messages, signed thinking follows each earlier time.
    earlier = "".join(texts(provider.bodies[-1])[:-1]).count("9:0")
    assert "9:03" in last and earlier == (3 if api == "messages" else 0)
    assert provider.usages[-1][1] > sum(provider.usages[-2]) - 30


@APIS
def test_an_example_that_repeats_the_time_stays_whole(provider, api):
    example = "```\nCurrent time: 9:00\n```\n"
    with provider.gateway("--stabilize") as gateway:
        Client(api).ask(gateway, "Hi.", f"{example}Current time: 9:00\n{example}{RULES}")
    assert example + example + RULES[:50] in "".join(texts(provider.bodies[-1]))


@pytest.mark.parametrize("stream", [False, True])
def test_a_deferred_tool_is_found_and_called_with_no_change_to_the_list(provider, stream):
    tools = [function(name) | {"defer_loading": True} for name in ("refund", "track")]
    called = "call_found_tool", {"name": "refund", "arguments": {"id": 7}}
    provider.script += [[("search_tools", {"query": "a refund"})], [called], [called]]
    client = Client("chat", stream)
    with provider.gateway("--optimize") as gateway:
        for text in "Pay it back.", None:
            assert client.ask(gateway, text, tools=tools) == (None, [("refund", {"id": 7})])
        client.ask(gateway, tools=tools)
    assert only_grows(provider.bodies)
    prompt = "".join(texts(provider.bodies[-1]))
    assert "Does refund." in prompt and "track" not in prompt


@APIS
def test_a_long_conversation_is_summarised_by_the_provider_once(provider, api):
    client = Client(api)
    with provider.gateway("--compact-at", 4000, "--optimize") as gateway:
        for turn in range(12):
            provider.script += [["Summary or text.", READ]] * 2
            client.ask(gateway, prose(300, turn))
            provider.script.clear()
        records = gateway.send("/v1/cache/requests")[1]["data"]
    summaries = [record for record in records if "summary_for" in (record["layout"] or {})]
    assert 1 <= len(summaries) <= 3 and all(record["cached_tokens"] > 1500 for record in summaries)
    assert max(record["prompt_tokens"] for record in records) < 4500
    prompt = "".join(texts(provider.bodies[-1]))
    assert RULES in prompt and "<summary>" in prompt and prose(300, 0) not in prompt


def test_a_summary_that_fails_loses_nothing(provider):
    client = Client("chat")
    for turn in range(9):
        client.history += [*user(prose(300, turn)), {"role": "assistant", "content": "So."}]
    with provider.gateway("--compact-at", 3000) as gateway:
        for script, words in ("refuse", "as scripted"), ([READ], "no summary"):
            provider.script.append(script)
            with pytest.raises(openai.APIError, match=words):
                client.ask(gateway, "Now?")
    assert len(provider.bodies) == 2


def test_gemini_gets_its_text_laid_out(provider, tmp_path):
    write_skill(tmp_path, "pdf")
    contents = [
        {"role": role, "parts": [{"text": prose(200, turn)}]}
        for turn, role in enumerate(["user", "model"] * 4 + ["user"])
    ]
    field = {"skills": ["pdf"], "volatile": {"now": "9:41"}, "compact_at": 2000}
    with provider.gateway("--skills", tmp_path) as gateway:
        path = "/v1beta/models/gemini-4-carbon:generateContent"
        assert gateway.send(path, {"contents": contents, "reprise": field})[0] == 200
    sent = provider.bodies[-1]
    assert skill_body("pdf") in sent["systemInstruction"]["parts"][0]["text"]
    assert "<summary>" in sent["contents"][0]["parts"][0]["text"] and "tools" not in sent
    assert "now: 9:41" in sent["contents"][-1]["parts"][-1]["text"]


def test_geminis_cached_content_gets_no_system_prompt_and_a_count_is_laid_out(provider, tmp_path):
    provider.entries["cachedContents/1"] = 5000, 300
    body = {"contents": [{"parts": [{"text": "?"}]}], "cachedContent": "cachedContents/1"}
    with provider.gateway("--skills", write_skill(tmp_path, "pdf")) as gateway:
        field = {"reprise": {"skills": ["pdf"]}}
        for more in {}, field:
            assert gateway.send("/v1beta/models/m:generateContent", body | more)[0] == 200
        gateway.anthropic.messages.count_tokens(model="m", messages=user("?"), extra_body=field)
    assert all(skill_body("pdf") in json.dumps(sent) for sent in provider.bodies[1:])


@pytest.mark.parametrize("stream", [False, True])
def test_a_stored_response_goes_on_from_its_last_round_with_our_results(provider, tmp_path, stream):
    provider.script += [[("load_skill", {"name": "doc"})], [LOAD, READ]]
    with provider.gateway("--skills", write_skill(tmp_path, "pdf")) as gateway:
        fields = {"model": "m", "input": "Go", "tools": [flat(function("read"))]}
        first = Client("", stream).make(gateway.client.responses, "get_final_response", **fields)
        result = {
            "type": "function_call_output",
            "call_id": first.output[-1].call_id,
            "output": "ok",
        }
        gateway.respond([result], previous_response_id=first.id)
    sent = provider.bodies[-1]
    assert sent["previous_response_id"] == "resp_2" and sent["input"][1] == result
    assert skill_body("pdf") in sent["input"][0]["output"]


def test_another_providers_key_gets_none_of_the_unseen_rounds(provider, tmp_path):
    provider.script.append([LOAD])
    later = [*user("Go"), {"role": "assistant", "content": "Done."}, *user("On")]
    with provider.gateway("--skills", write_skill(tmp_path, "pdf")) as gateway:
        for messages, key in (user("Go"), "a"), (later, "a"), (later, "b"):
            gateway.chat(messages, extra_headers={"Authorization": f"Bearer {key}"})
    assert [skill_body("pdf") in json.dumps(sent) for sent in provider.bodies[2:]] == [True, False]
