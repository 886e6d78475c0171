"""Signed thinking and threads through a gateway that lays prompts out.

The provider refuses thinking whose prefix has changed. So each request that is answered was valid,
and the tests check that no more was dropped than had to be.
"""

import json
import random
import shutil

import anthropic
import pytest
from harness import user
from providers import NO_THINKING, REDACTED, hosted, parts, signature, signatures
from skills import skill_body, write_skill
from tools import for_anthropic, function
from workloads import prose

RULES = prose(800, 1)
READ = "read", {"unit": "kelvin"}
STREAMS = pytest.mark.parametrize("stream", [False, True])


def load(name, **more):
    return "load_skill", {"name": name, **more}


@pytest.fixture
def provider():
    with hosted() as provider:
        yield provider


class Agent:
    """Sends each reply back as it came. Its system prompt has the time if it has a `clock`."""

    def __init__(self, provider, stream=False, clock=False, model="claude-sonnet-5-5"):
        self.provider, self.stream, self.clock, self.model = provider, stream, clock, model
        self.history, self.tools = [], [for_anthropic(function(name)) for name in ("read", "edit")]

    def fields(self, **reprise):
        minute = len(self.provider.bodies)
        system = f"Current time: {9 + minute // 60}:{minute % 60:02}\n" * self.clock + RULES
        fields = {"model": self.model, "thinking": {"type": "adaptive"}, "system": system}
        fields |= {"tools": self.tools, "messages": self.history}
        return fields | ({"extra_body": {"reprise": reprise}} if reprise else {})

    def ask(self, gateway, text=None, *replies, **reprise):
        self.history += user(text) if text else []
        self.provider.script += replies
        fields = self.fields(**reprise) | {"max_tokens": 99}
        if self.stream:
            with gateway.anthropic.messages.stream(**fields) as events:
                reply = events.get_final_message()
        else:
            reply = gateway.anthropic.messages.create(**fields)
        content = [block.to_dict(exclude_none=True) for block in reply.content]
        self.before = signatures({"messages": self.history})
        self.history.append({"role": "assistant", "content": content})
        calls = [block["id"] for block in content if block["type"] == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": id, "content": "ok"} for id in calls]
        self.history += user(results) if results else []

    @property
    def sent(self):
        return json.dumps(self.provider.bodies[-1])

    def dropped(self):
        """Of the thinking in the last request, how much did not go up."""
        return len(set(self.before) - set(signatures(self.provider.bodies[-1])))


def test_the_provider_refuses_thinking_after_an_edit_and_the_gateway_does_not_hide_that(provider):
    agent = Agent(provider)
    with provider.gateway("--compact-at", 99999) as gateway:
        agent.ask(gateway, "One")
        agent.history[0]["content"] = "Another"
        with pytest.raises(anthropic.BadRequestError, match="different conversation"):
            agent.ask(gateway, "Two")


@STREAMS
def test_each_time_goes_up_again_where_it_stood_even_after_a_restart(provider, folder, stream):
    agent = Agent(provider, stream, clock=True)
    for _ in range(2):
        with provider.gateway("--stabilize", "--optimize", folder=folder) as gateway:
            agent.ask(gateway, prose(200, len(agent.history)), ["So.", REDACTED, READ])
            agent.ask(gateway)
            assert agent.dropped() == 0 and gateway.last_record()["miss"] is None
            gateway.anthropic.messages.count_tokens(**agent.fields())
    assert provider.usages[-1][1] > sum(provider.usages[-2]) - 30
    inputs = provider.bodies[-2]["messages"][::2]
    assert [parts(m["content"])[-1]["text"].count("Current time") for m in inputs] == [1] * 4


def test_values_are_not_repeated_and_go_up_again_once_the_client_sends_none(provider):
    agent = Agent(provider)
    with provider.gateway() as gateway:
        for day in "Monday", "Monday", "Tuesday":
            agent.ask(gateway, "Hi", volatile={"day": day})
        agent.ask(gateway, "And now?")
    assert agent.dropped() == 0 and agent.sent.count("Monday") == agent.sent.count("Tuesday") == 1


def test_a_retry_and_another_conversation_with_the_same_words_each_keep_their_own_time(provider):
    agents = [Agent(provider, clock=True) for _ in range(2)]
    with provider.gateway("--stabilize") as gateway:
        for agent in agents * 3:
            agent.ask(gateway, "Go on")
            assert agent.dropped() == 0


@pytest.mark.parametrize(
    "model, reply", [("claude-opus-5", []), ("claude-opus-5-5", [NO_THINKING])]
)
def test_values_pass_as_before_where_no_thinking_is_bound_to_them(provider, model, reply):
    agent = Agent(provider, clock=True, model=model)
    with provider.gateway("--stabilize") as gateway:
        for _ in range(3):
            agent.ask(gateway, "Hi", [*reply, "So."])
    assert agent.dropped() == 0 and agent.sent.count("Current time") == 1


@STREAMS
def test_a_conversation_keeps_the_skills_that_it_has_seen(provider, folder, tmp_path, stream):
    for name in "pdf", "sql", "old", "doc":
        write_skill(tmp_path, name)
    agent, flags = Agent(provider, stream, clock=True), ("--skills", tmp_path, "--stabilize")
    with provider.gateway(*flags, folder=folder) as gateway:
        agent.ask(gateway, "Go", [load("pdf")], [load("doc"), READ])
    for name in "pdf", "sql", "new":
        write_skill(tmp_path, name, f"Edited {name}.")
    for name in "old", "doc":
        shutil.rmtree(tmp_path / name)
    with provider.gateway(*flags, folder=folder) as gateway:
        agent.ask(gateway, None, [load("sql"), load("old"), load("doc", file="README.md")])
        agent.ask(gateway, "On")
        assert agent.dropped() == 0 and agent.sent.count("has been removed") == 2
        assert all(text in agent.sent for text in (skill_body("pdf"), "Edited sql."))
        Agent(provider).ask(gateway, "Go on", [load("pdf")])
        assert "Edited pdf." in agent.sent and "Handles new." in agent.sent
        agent.ask(gateway, "Now this one", skills=["new"])
        assert "Edited new." in agent.sent and agent.dropped() == len(agent.before)


@STREAMS
def test_a_compaction_drops_the_thinking_before_it_and_no_later_thinking(provider, stream):
    agent, newer = Agent(provider, stream, clock=True), []
    with provider.gateway("--compact-at", 3000, "--stabilize", "--optimize") as gateway:
        for turn in range(30):
            requests = len(provider.bodies)
            agent.ask(gateway, prose(100, turn), ["Summary.", READ], [READ])
            provider.script.clear()
            if len(provider.bodies) > requests + 1:
                assert signatures(provider.bodies[-2]), "the summary is written with its thinking"
                assert gateway.last_record()["layout"]["dropped_thinking"] > 0
                newer = []
            assert signatures(provider.bodies[-1]) == newer
            newer.append(signatures({"messages": agent.history})[-1])
    assert len(provider.bodies) >= 32 and "<summary>" in agent.sent


def test_a_paused_turn_goes_on_with_its_thinking_and_its_tools(provider, tmp_path):
    agent = Agent(provider, clock=True)
    with provider.gateway("--stabilize", "--skills", write_skill(tmp_path, "pdf")) as gateway:
        agent.ask(gateway, "Search", ["Searching."])
        agent.ask(gateway, None, [load("pdf")])
        agent.ask(gateway, "And?")
    assert agent.dropped() == 0 and len(agent.before) == 3 and skill_body("pdf") in agent.sent


def test_system_messages_among_the_turns_cost_no_thinking(provider):
    agent = Agent(provider, clock=True)
    reminder = {"content": "Be brief.", "clear_at": "next_user_message"}
    with provider.gateway("--stabilize", "--optimize") as gateway:
        for fields in reminder, {"output_config": {"effort": "low"}}, reminder:
            agent.history += [*user("Hi"), {"role": "system"} | fields]
            agent.ask(gateway)
    assert agent.dropped() == 0 and agent.sent.count("Current time") == 3


def test_new_sources_at_the_top_cost_the_thinking_once_and_a_messages_own_cost_none(provider):
    agent = Agent(provider)
    with provider.gateway() as gateway:
        for sources, dropped in ("AB", 0), ("BA", 0), ("AC", 2), ("AC", 2):
            agent.ask(gateway, "Hi", sources=[*sources])
            assert agent.dropped() == dropped
        agent = Agent(provider)
        for text in None, "A", "B":
            agent.history += [*user("Hi")]
            agent.history[-1] |= {"reprise": {"sources": [text]}} if text else {}
            agent.ask(gateway)
            assert agent.dropped() == 0


def test_a_gateway_that_has_lost_its_store_drops_the_old_thinking_once(provider):
    agent = Agent(provider, clock=True)
    for dropped in 0, 2:
        with provider.gateway("--stabilize") as gateway:
            for _ in range(2):
                agent.ask(gateway, "Hi")
                assert agent.dropped() == dropped


def test_deferred_tools_the_order_of_tools_and_a_billing_header_cost_no_thinking(
    provider, tmp_path
):
    class Coder(Agent):
        def fields(self):
            header = f"x-anthropic-billing-header: cch={len(self.history)}"
            return super().fields() | {"system": parts(header) + parts(RULES)}

    agent = Coder(provider)
    with provider.gateway("--optimize", "--skills", write_skill(tmp_path, "pdf")) as gateway:
        for name in "abc":
            agent.ask(gateway, "Hi")
            agent.tools.reverse()
            agent.tools.append(for_anthropic(function(name)) | {"defer_loading": True})
    assert agent.dropped() == 0


@pytest.mark.parametrize("seed", range(4))
def test_no_conversation_is_refused_whatever_happens_to_it(provider, tmp_path, seed):
    choose = random.Random(seed)
    write_skill(tmp_path, "pdf")
    agent, sources = Agent(provider, stream=seed % 2, clock=True), ["A"]
    flags = "--stabilize", "--optimize", "--compact-at", 3000, "--skills", tmp_path
    with provider.gateway(*flags) as gateway:
        for turn in range(40):
            event = choose.randrange(12)
            asked = [at for at, m in enumerate(agent.history) if m["role"] == "assistant"]
            if event == 0:
                write_skill(tmp_path, choose.choice(["pdf", "sql"]), f"Version {turn}.")
            elif event == 1:
                sources = [choose.choice("AB")]
            elif event == 2 and asked:
                del agent.history[choose.choice(asked[-3:]) :]
            elif event == 3:
                for message in agent.history[: choose.choice([0, *asked])]:
                    message["content"] = [b for b in parts(message["content"]) if not signature(b)]
            replies = [
                [*choose.sample([NO_THINKING, REDACTED, READ, load("pdf")], choose.randrange(3))]
                for _ in range(3)
            ]
            replies = [
                [f"Said {turn}.", *sorted(r, key=lambda x: type(x) is tuple)] for r in replies
            ]
            agent.ask(gateway, prose(150, turn), *replies, sources=sources)
            provider.script.clear()
    assert sum(len(signatures(body)) > 1 for body in provider.bodies) > 5


@STREAMS
def test_a_threads_continuation_gets_no_system_prompt_and_no_tools(provider, tmp_path, stream):
    agent = Agent(provider, clock=True)
    field = {"reprise": {"skills": ["pdf"], "sources": ["A"], "volatile": {"day": 1}}}
    flags = "--skills", write_skill(tmp_path, "pdf"), "--stabilize", "--optimize"

    def send(messages, thread, more):
        body = agent.fields() | {"messages": messages, "thread": thread, "max_tokens": 9} | more
        if thread["type"] == "continue":
            del body["system"], body["tools"]
        known = {key: body.pop(key) for key in ("model", "messages", "max_tokens")}
        provider.script.append([READ])
        if not stream:
            return gateway.anthropic.messages.create(**known, extra_body=body)
        with gateway.anthropic.messages.stream(**known, extra_body=body) as events:
            return events.get_final_message()

    with provider.gateway(*flags, "--compact-at", 512) as gateway:
        for more in {}, field:
            history, thread = user("Go"), {"type": "create"}
            for _ in range(3):
                reply = send(history[-1:], thread, more)
                result = {"type": "tool_result", "tool_use_id": reply.content[-1].id}
                history += [{"role": "assistant", "content": reply.content}, *user([result])]
                thread = {"type": "continue", "previous_message_id": reply.id}
            assert "cache_control" in agent.sent and (skill_body("pdf") in agent.sent) == bool(more)
            assert "load_skill" not in json.dumps(provider.bodies)
            # A client whose thread has expired sends all of it again.
            send(
                history,
                {"type": "create"},
                more | {"reprise": field["reprise"] | {"compact_at": 0}},
            )
