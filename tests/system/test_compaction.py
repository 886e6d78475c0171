"""Long conversations, summarised once instead of cut."""

import openai
import pytest
from harness import TINY_END, Server, cached, new_cache_folder, run, user
from skills import extra
from tools import function, tool_round
from workloads import prose, system

ANSWER = {"role": "assistant", "content": "So it is."}


def turns(count):
    return [message for turn in range(count) for message in (*user(prose(60, turn)), ANSWER)]


def summaries(server):
    records = server.send("/v1/cache/requests?limit=1000")[1]["data"]
    return [record for record in records if "summary_for" in (record["layout"] or {})]


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_conversation_outgrows_its_context_and_stays_warm(tiny_files, kind):
    tools, history, prompts, hits = [function("weather")], system(40), 0, 0
    with Server(tiny_files[kind], "--ctx-size", 4096, "--compact-at", 3500) as server:
        for turn in range(40):
            history += tool_round(turn, prose(20, turn)) if turn % 2 else user(prose(40, turn))
            reply = server.chat(history, tools=tools, max_tokens=1)
            prompts, hits = prompts + reply.usage.prompt_tokens, hits + cached(reply)
            assert reply.usage.prompt_tokens <= 3500
            history += [ANSWER] * (turn % 2)
        assert hits > 0.85 * prompts
        assert server.record(reply)["layout"]["summarized_messages"] > 40
        made = summaries(server)
        assert 2 <= len(made) <= 6
        assert all(record["input_tokens"] < 500 for record in made)
        with pytest.raises(openai.BadRequestError, match="maximum context"):
            server.chat(history, tools=tools, **extra(compact_at=0))


def test_a_history_has_one_summary_after_a_restart_and_on_another_server(tiny_file, folder):
    body = {"messages": system(20) + turns(20) + user("Now?"), "reprise": {"compact_at": 2000}}
    prompts, written = set(), []
    for cache in folder, folder, new_cache_folder():
        with Server(tiny_file, folder=cache) as server:
            before = len(summaries(server))
            assert server.send("/v1/chat/completions", body | {"max_tokens": 1})[0] == 200
            written.append(len(summaries(server)) - before)
            prompts.add(tuple(server.send("/tokenize", body)[1]["tokens"]))
    assert len(prompts) == 1 and written[1] == 0 < written[0] == written[2]
    assert run("cache", "clear", "--turns", "--cache-dir", folder).returncode == 0
    with Server(tiny_file, folder=folder) as server:
        assert len(server.send("/tokenize", body)[1]["tokens"]) > 4000


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_block_replaces_what_came_before(tiny, stream):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 2000}}

    def ask(messages, **more):
        fields = {"model": "any", "system": "Rules", "messages": messages, "max_tokens": 3}
        fields["context_management"] = {"edits": [edit | more]}
        fields["extra_body"] = {"logit_bias": {ord("a"): 100}}
        if not stream:
            return tiny.anthropic.beta.messages.create(**fields)
        with tiny.anthropic.beta.messages.stream(**fields) as events:
            return events.get_final_message()

    history = turns(9) + user("Now?")
    history[0]["content"] += f" {stream}"
    first = ask(history)
    assert [block.type for block in first.content] == ["compaction", "text"]
    assert [step.type for step in first.usage.iterations] == ["compaction", "message"]
    rest = [{"role": "assistant", "content": first.content}, *user("And then?")]
    for messages in history + rest, rest:
        reply = ask(messages)
        assert [block.type for block in reply.content] == ["text"]
        assert reply.usage.cache_read_input_tokens >= tiny.record(first)["prompt_tokens"]

    paused = ask(history, pause_after_compaction=True)
    assert paused.stop_reason == "compaction"
    assert [block.content for block in paused.content] == [first.content[0].content]


def test_openais_item_replaces_what_came_before(tiny):
    history = turns(9) + user("Now?")
    fields = {"instructions": "Rules", "max_output_tokens": 3}
    fields["extra_body"] = {"logit_bias": {ord("a"): 100, TINY_END: -100}}
    managed = [{"type": "compaction", "compact_threshold": 2000}]
    first = tiny.respond(history, context_management=managed, **fields)
    assert [item.type for item in first.output] == ["compaction", "message"]
    for reply in (
        tiny.respond([*first.output, *user("And then?")], **fields),
        tiny.respond("And then?", previous_response_id=first.id, **fields),
    ):
        assert reply.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens

    compacted = tiny.client.responses.compact(model="any", input=history, instructions="Rules")
    assert compacted.usage.output_tokens > 0
    prompt = tiny.prompt({"input": [compacted.output[0].to_dict()]}, "/v1/responses")
    assert "<summary>" in prompt and history[0]["content"] not in prompt and "Now?" in prompt
    with pytest.raises(openai.BadRequestError, match="another server's"):
        tiny.respond([{"type": "compaction", "encrypted_content": "gAAAAB"}, *user("?")])
