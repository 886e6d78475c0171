"""What a record says of requests that end badly, come after a restart, or only look like misses."""

import csv
import http.client
import io
import json
import subprocess
import urllib.request

import pytest
from harness import BUILD, Gateway, Server, report, user, wait_for
from mock_server import QuietHandler, serving
from providers import event_bytes, hosted
from test_explain import misses
from tools import function
from workloads import prose

RULES = prose(300, 1)


def stamped(top, question="Go"):
    return [{"role": "system", "content": f"{top}\n{RULES}"}, *user(question)]


def ask(server, messages, **fields):
    return server.record(server.chat(messages, max_tokens=1, **fields))


def listed(server, route, query=""):
    status, body = server.send(f"/v1/cache/{route}?{query}")
    assert status == 200, body
    return body.get("data", body)


def exported(server, query=""):
    url = f"{server.url}/v1/cache/requests.csv?{query}"
    text = urllib.request.urlopen(urllib.request.Request(url, headers={"x-api-key": "none"})).read()
    return [*csv.DictReader(io.StringIO(text.decode("utf-8-sig")))]


def test_a_server_and_the_gateway_before_it_each_show_their_own(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server, Gateway(server.url, folder=folder) as gateway:
        gateway.client.chat.completions.create(model="gpt-4.1", messages=user("Go"), max_tokens=1)
        wait_for(lambda: listed(server, "requests"))
        totals = [listed(each, "summary")["totals"] for each in (server, gateway)]
        assert [(each["requests"], each["cost"] is None) for each in totals] == [
            (1, True),
            (1, False),
        ]
        assert [len(exported(each)) for each in (server, gateway)] == [1, 1]


def test_a_prefill_shows_while_it_runs_and_counts_what_was_computed_once_cancelled(tmp_path):
    model = tmp_path / "slow.gguf"
    subprocess.run(
        [BUILD / "reprise", "bench", "shape", "qwen3-0.6b", model, "--layers", "2"], check=True
    )
    (tmp_path / "prices.json").write_text('{"*": {"input": 1, "cache_read": 0, "output": 0}}')
    with Server(model, "--prices", tmp_path / "prices.json", "--threads", 1) as server:
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
        connection.request("POST", "/v1/completions", json.dumps({"prompt": [300] * 21_000}))
        (running,) = wait_for(
            lambda: [r for r in listed(server, "live")["requests"] if r["processed_tokens"]]
        )
        assert (running["state"], running["prompt_tokens"]) == ("prefill", 21_000)
        connection.close()
        (record,) = wait_for(lambda: listed(server, "requests", "outcome=cancelled"))
        assert running["processed_tokens"] <= record["prompt_tokens"] == server.computed(1) < 21_000
        assert record["uncomputed_tokens"] == 21_000 - record["prompt_tokens"]
        assert record["cost"] == pytest.approx(record["prompt_tokens"] / 1e6)
        assert exported(server)[0]["outcome"] == "cancelled"
        live = listed(server, "live")
        assert live["requests"] == [] and [tier["tier"] for tier in live["tiers"]] == [
            "ram",
            "disk",
        ]
        assert 0 < live["tiers"][0]["used_bytes"] < live["tiers"][0]["capacity_bytes"]


def answering(status, body, kind="application/json"):
    class Handler(QuietHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(status, body, {"Content-Type": kind})

    return serving(Handler)


def relay(gateway, **fields):
    body = {"model": "claude-sonnet-4-5", "messages": user(RULES), "max_tokens": 9} | fields
    connection = http.client.HTTPConnection(gateway.url.removeprefix("http://"))
    connection.request("POST", "/v1/messages", json.dumps(body))
    connection.getresponse().read()
    return gateway.last_record()


def test_a_request_that_the_upstream_refuses_has_failed_and_costs_nothing():
    with (
        answering(429, b'{"error": {"message": "Slow down"}}') as upstream,
        Gateway(upstream.url) as gateway,
    ):
        record = relay(gateway)
        assert (record["outcome"], record["compared"]) == ("failed", False)
        assert not record["cost"] and not record["prompt_tokens"]
        assert exported(gateway)[0]["outcome"] == "failed"


def test_a_stream_that_ends_in_an_error_has_failed_with_what_it_used():
    usage = {"input_tokens": 400, "cache_read_input_tokens": 0, "output_tokens": 1}
    events = {"type": "message_start", "message": {"usage": usage}}, {"type": "error", "error": {}}
    stream = b"".join(map(event_bytes, events))
    with answering(200, stream, "text/event-stream") as upstream, Gateway(upstream.url) as gateway:
        record = relay(gateway, stream=True)
        assert (record["outcome"], record["prompt_tokens"]) == ("failed", 400)


def test_a_compaction_among_the_iterations_is_in_the_cost():
    own = {"input_tokens": 2000, "cache_read_input_tokens": 0, "output_tokens": 100}
    compaction = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3000}
    reply = {"usage": own | {"iterations": [compaction, own | {"type": "message"}]}}
    with answering(200, json.dumps(reply).encode()) as upstream, Gateway(upstream.url) as gateway:
        assert relay(gateway)["cost"] == pytest.approx((182_000 * 3 + 3100 * 15) / 1e6)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_miss_is_found_after_a_restart(tiny_file, folder, is_killed):
    with Server(tiny_file, folder=folder) as server:
        first = ask(server, stamped("Now: 09:41"))
        assert not first["compared"]
        if is_killed:
            server.kill()
    with Server(tiny_file, folder=folder) as server:
        record = ask(server, stamped("Now: 09:42"))
        assert (record["miss"]["reason"], record["earlier"]) == ("timestamp", first["id"])
        assert "09:41" in record["miss"]["was"] and record["compared"]


def stored(folder):
    return b"".join(
        path.read_bytes() for name in ("history", "ledger") for path in folder.glob(name + "/*")
    )


def test_what_is_deleted_or_not_stored_is_not_kept_for_diagnosis(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        gone = server.respond("Count the apples.", max_output_tokens=1)
        server.respond("Count the pears.", max_output_tokens=1, store=False)
        server.respond("Count the plums.", max_output_tokens=1)
    assert [word in stored(folder) for word in (b"apples", b"pears")] == [True, False]
    with Server(tiny_file, folder=folder) as server:
        server.client.responses.delete(gone.id)
        wait_for(lambda: b"apples" not in stored(folder))
    assert [word in stored(folder) for word in (b"apples", b"plums")] == [False, True]
    report("cache", "clear", "--cache-dir", folder)
    assert [*folder.glob("history/*")] == []


@pytest.mark.parametrize("flag", ["--cache-disk", "--ledger-size"])
def test_no_history_is_stored_without_pages_or_a_ledger_on_disk(tiny_file, folder, flag):
    with Server(tiny_file, flag, 0, folder=folder) as server:
        ask(server, stamped("Now: 09:41"))
    assert [*folder.glob("history/*")] == []


def test_a_damaged_history_costs_only_the_comparison(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        ask(server, stamped("Now: 09:41"))
    (file,) = folder.glob("history/*")
    file.write_bytes(file.read_bytes()[:-9])
    with Server(tiny_file, folder=folder) as server:
        record = ask(server, stamped("Now: 09:42"))
        assert (record["miss"], record["compared"]) == (None, False)


def test_following_the_advice_is_a_one_time_cost(tiny_file):
    with Server(tiny_file) as server:
        for time in "09:41", "09:42":
            ask(server, stamped(f"Current time: {time}"))
        fixed = [
            ask(server, [{"role": "system", "content": RULES}, *user(f"Go\nCurrent time: {time}")])
            for time in ("09:43", "09:44")
        ]
        assert (
            fixed[0]["miss"]["reason"] == "fix_applied" and "one-time" in fixed[0]["miss"]["advice"]
        )
        assert fixed[1]["miss"] is None


def test_unrelated_prompts_with_the_same_padding_are_no_miss(tiny_file, tmp_path):
    prompts = [user("Name a fruit. " + "..." * 250), user("What is 9 squared? " + "..." * 2000)]
    with Server(tiny_file) as server:
        assert [ask(server, prompt)["miss"] for prompt in prompts] == [None, None]
    assert misses(tmp_path, [{"messages": prompt} for prompt in prompts]) == [None, None]


def test_a_loss_never_passes_either_prompt(tiny_file, tmp_path):
    prompts = [
        stamped("Now: 09:41"),
        stamped("Now: 09:42" + f"\n{RULES}" * 4),
        stamped("Now: 09:43"),
    ]
    (log := tmp_path / "log.jsonl").write_text(
        "\n".join(json.dumps({"messages": p}) for p in prompts)
    )
    with Server(tiny_file) as server:
        for records in (
            [ask(server, prompt) for prompt in prompts],
            report("explain", log)["requests"],
        ):
            assert all(
                0 < each["miss"]["lost_tokens"] <= records[0]["prompt_tokens"]
                for each in records[1:]
            )


@pytest.mark.parametrize(
    ("was", "now", "is_time"),
    [
        ("Today we read John 3:16", "Today we read John 3:17", False),
        ("The balance is 1798675080", "The balance is 1798675999", False),
        ("You help April", "You help June", False),
        ("Updated 3:16", "Updated 3:17", True),
        ("Unix time 1798675080", "Unix time 1798675999", True),
        ("Today is April 3", "Today is June 3", True),
    ],
)
def test_only_a_time_is_taken_for_one(tmp_path, was, now, is_time):
    _, miss = misses(tmp_path, [{"messages": stamped(top)} for top in (was, now)])
    assert (miss["reason"] == "timestamp") == is_time


@pytest.mark.parametrize(("dropped", "is_subagent"), [("weather", False), ("task", True)])
def test_fewer_tools_make_a_subagent_only_without_the_one_that_starts_agents(
    tiny_file, dropped, is_subagent
):
    tools = [function(name, description=prose(60, 3)) for name in ("alarm", "clock", dropped)]
    with Server(tiny_file) as server:
        first = ask(server, stamped("", "Plan the week."), tools=tools)
        second = ask(server, stamped("", "Find the key."), tools=tools[:2])
        assert second["parent"] == (first["id"] if is_subagent else None)
        assert (second["miss"] is None) == is_subagent


def test_the_sums_the_list_and_the_export_obey_each_filter():
    with hosted() as provider, provider.gateway() as gateway:

        def send(model, client, messages):
            reply = gateway.client.chat.completions.create(
                model=model, messages=messages, extra_headers={"User-Agent": client}
            )
            return gateway.last_record() | {"reply": reply.id}

        old = send("gpt-4o", "a", user("An old one"))
        provider.wait(7200)
        first = send("gpt-4.1", "a", stamped("Now: 09:41", "Mend 100% of it"))
        turn = [{"role": "assistant", "content": "Done."}, *user("More")]
        missed = send("gpt-4.1", "a", stamped("Now: 09:42", "Mend 100% of it") + turn)
        other = send("gpt-4o", "b", user("Mend 1000 things"))
        for query, expected in {
            "range=hour": [other, missed, first],
            "model=gpt-4o": [other, old],
            "client=b": [other],
            "reason=timestamp": [missed],
            "outcome=failed": [],
            "model=gpt-4o&client=a": [old],
            "conversation=" + first["id"]: [missed, first],
            "search=" + missed["id"]: [missed],
            "search=100+it": [missed, first],
            "search=mend+100%25": [missed, first],
        }.items():
            query = query if "range" in query else "range=day&" + query
            ids = [record["id"] for record in expected]
            assert [record["id"] for record in listed(gateway, "requests", query)] == ids, query
            assert [row["id"] for row in exported(gateway, query)] == ids, query
            assert listed(gateway, "summary", query)["totals"]["requests"] == len(ids), query
        worst, *rest = listed(gateway, "conversations", "range=day")
        assert (worst["title"], worst["requests"], worst["reason"]) == (
            "Mend 100% of it",
            2,
            "timestamp",
        )
        assert [each["id"] for each in rest] == [other["id"], old["id"]]
        assert gateway.send("/v1/cache/requests?outcome=fine")[1]["error"]["param"] == "outcome"
