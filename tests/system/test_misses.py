"""What the server says of each request."""

import json
import urllib.request

import pytest
from harness import TINY_TOKEN_BYTES, Server, cached, template, user, write_tiny
from prometheus_client.parser import text_string_to_metric_families
from test_explain import made_up_recording
from tools import function, named, tool_round
from workloads import prose, system

RULES = prose(400, 1)
TOOLS = [function(name) for name in ("alarm", "clock", "weather")]


def rules(text):
    return [{"role": "system", "content": text}]


def history(rounds=3, **assistant):
    return [
        message
        for step in range(rounds)
        for message in tool_round(step, prose(60, step), **assistant)
    ]


@pytest.fixture
def ask(tiny, request):
    """Sends messages in a namespace of the test's own, and gives their miss."""

    def send(messages, **fields):
        salt = {"cache_salt": request.node.name} | fields.pop("extra", {})
        return tiny.record(tiny.chat(messages, **{"max_tokens": 1} | fields, extra_body=salt))[
            "miss"
        ]

    return send


def test_a_timestamp_on_top_is_named_on_the_second_request_and_its_advice_gives_hits(real):
    policy = prose(300, 2)
    real.chat(rules(f"Now: 2026-12-30 23:58\n{policy}") + user("May I?"), max_tokens=1)
    reply = real.chat(rules(f"Now: 2026-12-31 00:03\n{policy}") + user("Must I?"), max_tokens=1)
    record = real.record(reply)
    miss = record["miss"]
    assert (miss["reason"], miss["path"], miss["offset"]) == (
        "timestamp",
        "messages[0].content",
        14,
    )
    assert "23:58" in miss["was"] and "00:03" in miss["now"] and len(miss["now"]) < 120
    assert (record["prompt_tokens"], record["cached_tokens"], record["tier"]) == (
        reply.usage.prompt_tokens,
        cached(reply),
        "ram",
    )
    assert (
        0.9 * record["prompt_tokens"]
        < miss["lost_tokens"]
        < record["prompt_tokens"] - cached(reply)
    )
    real.await_log(record["id"] + r" .* miss=timestamp at=messages\[0\].content:14 lost=")
    for time in "00:04", "00:05":
        reply = real.chat(rules(policy) + user(f"May I?\nNow: {time}"), max_tokens=1)
    assert cached(reply) > 0.95 * reply.usage.prompt_tokens and real.record(reply)["miss"] is None


def test_a_new_question_a_repeat_a_rewind_and_new_tool_order_are_no_misses(ask):
    whole = rules(RULES) + user("One?") + history()
    for messages in (
        whole[:2],
        whole,
        whole,
        whole[:4],
        rules(RULES) + user("Two?"),
        whole[:4] + user("Else?"),
    ):
        assert ask(messages, tools=TOOLS) is None
    assert ask(whole + user("More"), tools=TOOLS[::-1]) is None


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_an_agent_that_only_appends_raises_no_alarm(tiny_files, kind):
    with Server(tiny_files[kind], *template("qwen3")) as server:
        for path, body in made_up_recording("/v1/chat/completions"):
            server.send(path, body | {"max_tokens": 4})
        assert server.send("/v1/cache/requests?reason=any")[1]["data"] == []


def test_an_id_late_in_the_system_prompt_is_said_to_change_on_every_turn(ask):
    for turn in range(3):
        miss = ask(
            rules(RULES + json.dumps({"message_id": 41 + turn})) + user("Go") + history(turn)
        )
    assert (miss["reason"], miss["offset"]) == ("identifier", len(RULES) + 16)
    assert "every turn" in miss["advice"]


def test_a_reminder_that_moves_is_quoted(ask):
    reminder = "<reminder>You are in plan mode.</reminder>"
    ask(rules(RULES) + user("Go" + reminder) + history(8))
    miss = ask(rules(RULES) + user("Go") + history(8) + user("And?" + reminder))
    assert (miss["reason"], miss["path"], miss["offset"]) == (
        "history_edited",
        "messages[1].content",
        2,
    )
    assert "plan mode" in miss["advice"] and "messages[18]" in miss["advice"]


def test_an_added_tool_is_named_and_its_removal_hits_again(ask):
    messages = rules(RULES) + user("Go")
    ask(messages + history(1), tools=TOOLS)
    miss = ask(messages + history(2), tools=[*TOOLS, function("browse")])
    assert (miss["reason"], miss["path"]) == ("tools_changed", "tools[3]") and "browse" in miss[
        "advice"
    ]
    assert ask(messages + history(3), tools=TOOLS) is None


def test_our_own_call_sent_back_changed(tiny):
    def echo(salt, change):
        fields = {"tools": TOOLS, "extra_body": {"cache_salt": salt}}
        made = (
            tiny.chat(user("Go"), tool_choice=named("weather"), **fields)
            .choices[0]
            .message.to_dict()
        )
        call = made["tool_calls"][0]
        call["function"]["arguments"] = change(json.loads(call["function"]["arguments"]))
        result = {"role": "tool", "tool_call_id": call["id"], "content": "Rain."}
        miss = tiny.record(tiny.chat([*user("Go"), made, result], max_tokens=1, **fields))["miss"]
        return miss and (miss["reason"], miss["path"])

    path = "messages[1].tool_calls[0].function.arguments"
    assert echo("a", lambda arguments: json.dumps(arguments, indent=2)) is None
    assert echo("b", lambda arguments: json.dumps(arguments, sort_keys=True)) == ("reordered", path)
    assert echo("c", lambda arguments: json.dumps(arguments | {"city": "Oslo"})) == (
        "history_edited",
        path,
    )


def test_a_template_that_drops_reasoning_or_reads_a_setting_is_named(tiny_file):
    with Server(tiny_file, *template("qwen3_8")) as server:
        messages = rules(RULES) + user("Go") + history(reasoning_content="Think it over.")
        drop = {"extra_body": {"chat_template_kwargs": {"preserve_thinking": False}}}
        server.chat(messages, max_tokens=0, **drop)
        miss = server.record(server.chat(messages + user("Next"), max_tokens=0, **drop))["miss"]
        assert miss["reason"] == "template" and miss["path"] == "messages[2].reasoning_content"
        assert "Think it over." in miss["was"] and miss["lost_tokens"] > 900
        miss = server.record(
            server.chat(messages + user("Next"), max_tokens=0, reasoning_effort="low", **drop)
        )["miss"]
        assert (miss["reason"], miss["path"], miss["now"]) == (
            "setting_changed",
            "reasoning_effort",
            '"low"',
        )


def test_reasoning_that_the_template_would_have_dropped_is_not_the_clients_fault(tiny_file):
    with Server(tiny_file, *template("qwen3")) as server:
        server.chat(user("Go") + history(reasoning_content="Hm."), max_tokens=0)
        reply = server.chat(user("Go") + history() + user("Next"), max_tokens=0)
        assert server.record(reply)["miss"]["reason"] == "template"


def test_eviction_and_a_missing_checkpoint_are_the_servers(tiny_files):
    flags = "--cache-ram", 4000 * TINY_TOKEN_BYTES, "--cache-disk", 0
    with Server(tiny_files["dense"], *flags) as server:
        for seed in 1, 2, 1:
            reply = server.chat(system(700, seed) + user("Go"), max_tokens=1)
        miss = server.record(reply)["miss"]
        assert (miss["reason"], miss["path"]) == ("evicted", "messages[0].content")
        assert miss["lost_tokens"] == reply.usage.prompt_tokens - 1 - cached(reply)
        assert miss["offset"] == cached(reply) - len("<system\n")
    with Server(tiny_files["hybrid"]) as server:
        server.complete("Go", max_tokens=400, logit_bias={ord("k"): 100})
        miss = server.record(server.complete("Go" + "k" * 300 + "?", max_tokens=1))["miss"]
        assert (miss["reason"], miss["path"]) == ("no_checkpoint", "prompt")


def test_each_providers_own_diagnostics(tiny):
    def message(earlier, text):
        return tiny.message(user("Go"), system=text, diagnostics={"previous_message_id": earlier})

    first = message(None, "A" + RULES)
    assert first.diagnostics is None and message(first.id, "A" + RULES).diagnostics is None
    reason = message(first.id, "B" + RULES).diagnostics.cache_miss_reason
    assert reason.type == "system_changed" and reason.cache_missed_input_tokens > len(RULES)
    assert (
        message("msg_none", "A").diagnostics.cache_miss_reason.type == "previous_message_not_found"
    )

    def respond(earlier, **fields):
        return tiny.respond(
            RULES,
            max_output_tokens=1,
            prompt_cache_options={"comparison_response_id": earlier},
            **fields,
        )

    first = respond("resp_none")
    assert first.prompt_cache_diagnostics.type == "comparison_response_not_found"
    assert respond(first.id).prompt_cache_diagnostics.type == "cache_hit"
    assert (
        respond(first.id, tools=[{"type": "function", "name": "f"}]).prompt_cache_diagnostics.reason
        == "tools_changed"
    )


def get(server, path, key):
    return (
        urllib.request.urlopen(
            urllib.request.Request(server.url + path, headers={"x-api-key": key})
        )
        .read()
        .decode()
    )


def metric(server, key, name, **labels):
    samples = (
        sample
        for family in text_string_to_metric_families(get(server, "/metrics", key))
        for sample in family.samples
    )
    return next(
        sample.value for sample in samples if (sample.name, sample.labels) == (name, labels)
    )


def test_a_tenant_sees_only_its_own_and_the_admin_all_totals_also_after_a_kill(tiny_file, folder):
    flags = "--api-key", "none", "--api-key", "second", "--admin-key", "boss"
    secret = "sk-" + "k3y" * 12
    with Server(tiny_file, *flags, folder=folder) as server:
        for day in 1, 2:
            reply = server.chat(
                rules(f"{secret} 2026-12-0{day} private {RULES}") + user("Go"), max_tokens=1
            )
        body = {"messages": rules(f"2026-12-03 public {RULES}") + user("Go"), "max_tokens": 1}
        theirs = server.client.with_options(api_key="second").chat.completions.create(
            model="any", **body
        )
        assert server.record(theirs, "second")["miss"] is None
        record = server.record(reply, "none")
        assert record["miss"]["reason"] == "timestamp" and record["client"].startswith(
            "OpenAI/Python"
        )
        for key in "second", "boss":
            assert server.record(reply, key)["error"]["code"] == "record_not_found"
            for path in "requests", "requests.csv", "tree", "summary":
                assert (
                    "private" not in (text := get(server, "/v1/cache/" + path, key))
                    and reply.id[9:] not in text
                )
        assert "private" in get(server, "/v1/cache/tree", "none")
        misses = [
            metric(server, key, "reprise_misses_total", reason="timestamp")
            for key in ("none", "second", "boss")
        ]
        assert misses == [1, 0, 1]
        assert metric(server, "none", "reprise_prompt_tokens_total", tier="ram") == cached(reply)
        assert metric(server, "boss", "reprise_time_to_first_token_seconds_count") == 3
        assert server.send("/metrics")[0] == server.send("/v1/cache/summary")[0] == 401
        server.kill()
    stored = b"".join(path.read_bytes() for path in folder.glob("ledger/*"))
    assert (
        b"private" in stored and b"k3yk3y" not in stored and RULES[100:200].encode() not in stored
    )
    with Server(tiny_file, *flags, folder=folder) as server:
        assert server.record(reply, "none") == record
        own, all = (
            json.loads(get(server, "/v1/cache/summary?range=day", key))
            for key in ("second", "boss")
        )
        assert (
            own["totals"]["requests"] == 1
            and own["totals"]["cost"] is None
            and "tenants" not in own
        )
        assert sorted(tenant["requests"] for tenant in all["tenants"]) == [1, 2]


def test_the_tree_has_forks_sizes_and_tiers(tmp_path, folder):
    model = write_tiny(tmp_path / "model.gguf")

    def spans(server):
        server.await_disk()
        return [
            (span["depth"], span["tokens"], span["tiers"], span["text"].rstrip(".")[-1])
            for span in server.send("/v1/cache/tree")[1]["spans"]
        ]

    with Server(model, folder=folder) as server:
        for end in "a" * 128, "b" * 64:
            server.complete("x" * 640 + end, max_tokens=1)
    with Server(model, folder=folder) as server:
        server.complete("x" * 640 + "b" * 64, max_tokens=1)
        assert spans(server) == [
            (0, 640, ["ram", "disk"], "x"),
            (1, 128, ["disk"], "a"),
            (1, 64, ["ram", "disk"], "b"),
        ]
