"""Explanations and `--optimize`, on providers that follow their documented rules."""

import copy
import gzip
import json
import os
from pathlib import Path

import pytest
from google import genai
from harness import report, run, user
from providers import BLOCK_FIELDS, blocks_of, hosted
from tools import for_anthropic, function
from workloads import prose

MESSAGES, CHAT = "/v1/messages", "/v1/chat/completions"
CLAUDE = {"model": "claude-sonnet-5-5", "max_tokens": 9}
MARK = {"type": "ephemeral"}
RULES = prose(2000, 1)
TOOLS = [for_anthropic(function(name, description=prose(300, name))) for name in "cab"]


@pytest.fixture
def provider():
    with hosted() as provider:
        yield provider


def agent(steps, seed=0, system=RULES, calls=1):
    """An agent's requests, with no marker."""
    messages = user(f"Task {seed}")
    for step in range(steps):
        text = system(step) if callable(system) else system
        yield CLAUDE | {"system": text, "tools": TOOLS, "messages": copy.deepcopy(messages)}
        for id in (f"{seed}-{step}-{call}" for call in range(calls)):
            used = {"type": "tool_use", "id": id, "name": "a", "input": {}}
            thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
            result = {"type": "tool_result", "tool_use_id": id, "content": prose(100, id)}
            messages += [{"role": "assistant", "content": [thought, used]}, *user([result])]


def costs(bodies, pauses=(), path=MESSAGES, **prices):
    """What the provider bills for them as they are, and with --optimize."""
    bills = []
    for flags in (), ("--optimize",):
        with hosted() as provider, provider.gateway(*flags) as gateway:
            for number, body in enumerate(bodies):
                provider.wait(pauses[number % len(pauses)] if pauses else 1)
                status, reply = gateway.send(path, body | {"stream": False})
                assert status == 200, reply
            bills.append(provider.cost(**prices))
    return bills


@pytest.mark.parametrize(
    "fields, pause, reason, words",
    [
        ({"cache_control": MARK}, 240, None, ""),
        ({"cache_control": MARK}, 360, "expired", "lasted 300 s, and the pause was 360 s"),
        ({"cache_control": MARK | {"ttl": "1h"}}, 360, None, ""),
        ({"cache_control": MARK | {"ttl": "1h"}}, 3660, "expired", "the pause was 3660 s"),
        ({}, 1, "no_marker", "--optimize"),
        ({"cache_control": MARK, "system": prose(300, 1)}, 1, "too_short", "minimum is 512"),
        ({"cache_control": MARK}, "lost", "upstream", "workspace"),
    ],
)
def test_a_miss_is_put_down_to_the_right_rule(provider, fields, pause, reason, words):
    first = CLAUDE | {"system": RULES, "messages": user("One")} | fields
    turn = [{"role": "assistant", "content": "Done."}, *user("Two")]
    with provider.gateway() as gateway:
        gateway.send(MESSAGES, first)
        provider.entries.clear() if pause == "lost" else provider.wait(pause)
        gateway.send(MESSAGES, first | {"messages": first["messages"] + turn})
        record = gateway.last_record()
    miss = record["miss"] or {"reason": None, "advice": ""}
    assert miss["reason"] == reason and words in miss["advice"]
    assert (record["lost_cost"] > 0) == bool(reason)
    if reason != "upstream":
        assert record["upstream"]["expected_cached_tokens"] == record["cached_tokens"]


def test_a_marker_beyond_the_look_back_and_another_account_are_told_apart(provider):
    first, second = (body | {"cache_control": MARK} for body in agent(2, calls=8))
    with provider.gateway() as gateway:
        for body in first, second:
            gateway.send(MESSAGES, body)
        assert "within 20 blocks" in gateway.last_record()["miss"]["advice"]
        provider.entries.clear()
        gateway.send(MESSAGES, second, {"x-api-key": "another"})
        assert gateway.last_record()["miss"] is None


@pytest.mark.parametrize(
    "ask, model",
    [("chat", "gpt-4.1-mini"), ("respond", "gpt-6.2-sol"), ("message", "claude-sonnet-5-5")],
)
def test_a_stream_counts_and_costs_as_a_whole_reply_does(provider, ask, model):
    fields = {"extra_body": {"model": model, "cache_control": MARK}}
    with provider.gateway("--optimize") as gateway:
        records = []
        for stream in False, False, True:
            reply = getattr(gateway, ask)(user(RULES), stream=stream, **fields)
            assert all(getattr(event, "choices", True) for event in reply)
            records.append(gateway.last_record())
    fresh, read, *_ = provider.usages[-1]
    for record in records[1:]:
        counts = record["input_tokens"], record["cached_tokens"], record["output_tokens"]
        assert counts == (fresh, read, 7) and read > 0 and record["miss"] is None
    assert records[1]["cost"] == records[2]["cost"] < records[0]["cost"] / 2


def test_geminis_implicit_and_explicit_caches_are_read(provider):
    long, model = prose(5000, 1), "gemini-4-carbon"
    with provider.gateway() as gateway:
        client = genai.Client(api_key="key", http_options={"base_url": gateway.url})
        for minute, reason in (10, None), (10, None), (11, "timestamp"):
            config = {"system_instruction": f"It is 9:{minute}. {long}"}
            list(client.models.generate_content_stream(model=model, contents="?", config=config))
            record = gateway.last_record()
            assert (record["miss"] or {}).get("reason") == reason
            assert record["cached_tokens"] == provider.usages[-1][1]
        assert record["miss"]["path"] == "systemInstruction.parts[0].text"
        assert (record["model"], record["output_tokens"]) == (model, 7)

        cache = client.caches.create(model=model, config={"contents": long, "ttl": "300s"})
        written = gateway.last_record()["cache_write_tokens"]
        config = {"cached_content": cache.name}
        client.models.generate_content(model=model, contents="Why?", config=config)
        assert gateway.last_record()["cached_tokens"] == written > 5000
        provider.wait(301)
        with pytest.raises(genai.errors.ClientError):
            client.models.generate_content(model=model, contents="Why?", config=config)
        assert gateway.last_record()["miss"]["reason"] == "expired"


@pytest.mark.parametrize(
    "bodies, pauses, most",
    [
        (agent(12), (), 0.25),
        (agent(12, calls=8), (), 0.3),
        ([body for seed in range(4) for body in agent(3, seed)], (), 0.25),
        (agent(12), (600,), 0.45),
        (agent(12), (4000,), 1.03),
        (agent(12, system=lambda step: f"It is 9:{step:02}. {RULES}"), (), 0.9),
        ([CLAUDE | {"messages": user(prose(2000, seed))} for seed in range(9)], (), 1),
        ([CLAUDE | {"system": RULES, "messages": user(prose(900, s))} for s in range(9)], (), 0.6),
    ],
    ids=["agent", "many-calls", "tasks", "pauses", "hours", "timestamp", "one-offs", "documents"],
)
def test_optimize_pays(bodies, pauses, most):
    as_sent, optimized = costs(list(bodies), pauses)
    print(f"{optimized / as_sent:.3f}")
    assert optimized <= most * as_sent


def test_optimize_keeps_a_stable_start_of_tools_and_stops_marking_what_never_returns():
    def request(tools, seed):
        return CLAUDE | {"tools": tools, "messages": user(prose(9, seed)), "system": prose(9, seed)}

    def own(seed):
        return for_anthropic(function(f"_user{seed}", description=prose(20, seed)))

    marked = [*TOOLS[:-1], TOOLS[-1] | {"cache_control": MARK}]
    as_sent, optimized = costs([request([*marked, own(seed)], seed) for seed in range(20)])
    assert optimized < 1.03 * as_sent
    as_sent, optimized = costs([request([*TOOLS, own(seed)], seed) for seed in range(20)])
    assert optimized < 0.4 * as_sent
    shuffled = [request(TOOLS[seed % 3 :] + TOOLS[: seed % 3], seed) for seed in range(20)]
    as_sent, optimized = costs(shuffled)
    assert optimized < 0.2 * as_sent
    alone = [request([own(seed) | {"description": prose(900, seed)}], seed) for seed in range(20)]
    as_sent, optimized = costs(alone)
    assert optimized < 1.06 * as_sent


def test_a_clients_markers_stay_and_ours_keep_within_the_limits(provider):
    """The provider refuses a fifth marker, and a long lifetime after a short one."""
    long = {"cache_control": MARK | {"ttl": "1h"}}
    with provider.gateway("--optimize") as gateway:
        for number, body in enumerate(agent(12)):
            provider.wait(600)
            body["tools"] = [tool | long for tool in TOOLS[: number % 3]] + TOOLS[number % 3 :]
            own = long if number % 2 else {"cache_control": MARK}
            body["system"] = [{"type": "text", "text": RULES} | own]
            assert (
                gateway.send(MESSAGES, body | ({"cache_control": MARK} if number > 8 else {}))[0]
                == 200
            )
            sent = provider.bodies[-1]
            assert "".join(tool["name"] for tool in sent["tools"]) == (
                "cab" if number % 3 else "abc"
            )
            for ours, theirs in zip(blocks_of(sent), blocks_of(body), strict=True):
                assert theirs.get("cache_control") in (None, ours.get("cache_control"))


def test_a_marker_goes_on_the_last_block_only_if_that_takes_one(provider):
    """The provider refuses any other, by the types of its SDK."""
    texts = {"text": {"text": "So."}, "thinking": {"signature": "c2ln"}}
    ends = [
        ({"role": "assistant", "content": [{"type": kind} | texts.get(kind, {"id": "a"})]}, kind)
        for kind in (*BLOCK_FIELDS, "from_the_future")
    ]
    ends += [
        ({"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}, None),
        ({"role": "system", "content": "Be brief.", "clear_at": "never"}, "text"),
        ({"role": "system", "output_config": {"effort": "low"}}, None),
    ]
    assert len(BLOCK_FIELDS) > 20
    with provider.gateway("--optimize") as gateway:
        for seed, (last, kind) in enumerate(ends):
            body = CLAUDE | {"tools": TOOLS, "messages": [*user(prose(50, seed)), last]}
            for _ in range(2):
                assert gateway.send(MESSAGES, body)[0] == 200, last
            *_, before, end = blocks_of(provider.bodies[-1])
            takes_one = "cache_control" in BLOCK_FIELDS.get(kind, ())
            assert "cache_control" in (end if takes_one else before), last


def test_an_output_that_must_be_a_string_gets_no_breakpoint(provider):
    patched = {"type": "apply_patch_call_output", "call_id": "a", "output": "Patched."}
    with provider.gateway("--optimize") as gateway:
        for seed in range(3):
            body = {"model": "gpt-6.2-sol", "input": [*user(RULES), patched, *user(prose(9, seed))]}
            assert gateway.send("/v1/responses", body)[0] == 200
    first, second, _ = blocks_of(provider.bodies[-1])
    assert "prompt_cache_breakpoint" in first and second["text"] == "Patched."


def test_openai_gets_a_stable_key_and_a_breakpoint_after_what_tasks_share(provider):
    def task(seed):
        messages = [{"role": "system", "content": RULES}, *user(prose(50, seed))]
        return {"model": "gpt-6.2-sol", "messages": messages}

    as_sent, optimized = costs([*map(task, range(8))], path=CHAT)
    assert optimized < 0.4 * as_sent
    for key in None, None, "mine":
        with provider.gateway("--optimize") as gateway:
            gateway.send(CHAT, task(0) | {"prompt_cache_key": key})
    first, second, own = (body["prompt_cache_key"] for body in provider.bodies)
    assert first == second != own == "mine"


def test_explain_prices_a_log_as_the_provider_would(tmp_path):
    bodies, log = list(agent(12)), tmp_path / "log.jsonl"
    lines = [{"body": body, "time": 1e9 + 600 * number} for number, body in enumerate(bodies)]
    log.write_text("\n".join(map(json.dumps, lines)))
    priced = report("explain", log, "--provider", "anthropic")
    as_sent, optimized = costs(bodies, (600,))
    ours = [priced["provider"][way]["cost"] for way in ("as_sent", "optimized")]
    assert ours == pytest.approx([2e-6 * as_sent, 2e-6 * optimized], rel=0.1)
    assert priced["cost"] == ours[0] and priced["causes"][0]["reason"] == "no_marker"
    assert "with --optimize" in run("explain", log, "--provider", "OpenAI").stdout


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(inner) for key, inner in value.items() if key != "cache_control"}
    return [*map(unmarked, value)] if isinstance(value, list) else value


@pytest.mark.skipif("RECORDINGS" not in os.environ, reason="needs a folder of real logs")
def test_no_recording_costs_more():
    for log in sorted(Path(os.environ["RECORDINGS"]).glob("*.jsonl.gz")):
        lines = [json.loads(line) for line in gzip.decompress(log.read_bytes()).splitlines()]
        path, sent = lines[0]["path"], [line["body"] for line in lines]
        if path.startswith(MESSAGES):
            ways = {"as sent": [b | CLAUDE for b in sent]}
            ways["without markers"] = unmarked(ways["as sent"])
        else:
            models = "gpt-4.1-mini", "gpt-6.2-sol"
            ways = {model: [unmarked(b) | {"model": model} for b in sent] for model in models}
        for way, bodies in ways.items():
            as_sent, optimized = costs(bodies, path=path, read=0.25 if "4.1" in way else 0.05)
            print(f"{log.name}, {way}: {optimized / as_sent:.3f}")
            assert optimized <= (0.3 if way == "without markers" else 1) * as_sent
