import copy
import gzip
import itertools
import json
import os
import random
from pathlib import Path

import changes
import pytest
from harness import Server, failure, report, run, user
from tools import flat, for_anthropic, function, tool_round
from workloads import prose

TOOLS = [function(f"tool_{number}", description=prose(40, number)) for number in range(6)]
RULES = "\n".join(prose(15, line) for line in range(60))


def made_up_recording(path):
    """Three sessions of an agent, the last in another project."""
    for task, project in ("Fix the bug.", "one"), ("Add a test.", "one"), ("Fix the bug.", "two"):
        system = f"{RULES}\nProject: {project}"
        items = user(task if project == "one" else "Explain the code.")
        for step in range(6):
            if path == "/v1/messages":
                yield (
                    path,
                    {
                        "model": "m",
                        "system": system,
                        "messages": items,
                        "tools": list(map(for_anthropic, TOOLS)),
                    },
                )
            else:
                tools = TOOLS if "chat" in path else list(map(flat, TOOLS))
                name = "messages" if "chat" in path else "input"
                yield (
                    path,
                    {
                        "model": "m",
                        name: [{"role": "system", "content": system}, *items],
                        "tools": tools,
                    },
                )
            id, arguments, result = f"id{step}", {"file": f"{step}.py"}, prose(50, step)
            if path == "/v1/messages":
                use = {"type": "tool_use", "id": id, "name": "tool_1", "input": arguments}
                more = [
                    {"role": "assistant", "content": [use]},
                    *user([{"type": "tool_result", "tool_use_id": id, "content": result}]),
                ]
            elif "chat" in path:
                more = tool_round(step, result, reasoning_content="Look further.")
            else:
                more = [
                    {
                        "type": "function_call",
                        "call_id": id,
                        "name": "tool_1",
                        "arguments": json.dumps(arguments),
                    },
                    {"type": "function_call_output", "call_id": id, "output": result},
                ]
            items = items + more


def recordings():
    """RECORDINGS may name a folder of real ones, as *.jsonl.gz."""
    if folder := os.environ.get("RECORDINGS"):
        logs = (
            map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
            for path in sorted(Path(folder).glob("*.jsonl.gz"))
        )
        return [[(line["path"], line["body"]) for line in log] for log in logs]
    return [
        list(made_up_recording(path))
        for path in ("/v1/chat/completions", "/v1/messages", "/v1/responses")
    ]


def write_log(folder, requests):
    path = folder / "log.jsonl"
    lines = (
        line if isinstance(line, dict) else {"path": line[0], "body": line[1]} for line in requests
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def misses(folder, requests):
    return [record["miss"] for record in report("explain", write_log(folder, requests))["requests"]]


def test_an_agent_that_only_appends_raises_no_alarm(tmp_path):
    for recording in recordings():
        assert misses(tmp_path, recording) == [None] * len(recording)


def test_seeded_changes_get_their_reason_and_place(tmp_path):
    steps = [
        (recording, at)
        for recording in recordings()
        for at in range(1, len(recording))
        if recording[at - 1][1].get("tools") == recording[at][1].get("tools") is not None
        and len(changes.rounds(recording[at][1])) == len(changes.rounds(recording[at - 1][1])) + 1
    ]
    wrong, made = [], 0
    for seed, change in zip(range(520), itertools.cycle(changes.CHANGES)):
        draw = random.Random(seed)
        recording, at = draw.choice(steps)
        (path, earlier), (_, body) = map(copy.deepcopy, recording[at - 1 : at + 1])
        if not (expected := change(earlier, body, draw)):
            continue
        made += 1
        miss = misses(tmp_path, [*recording[: at - 1], (path, earlier), (path, body)])[-1]
        reason, place, offset = expected
        if not (
            miss
            and miss["reason"] == reason
            and miss["path"].startswith(place)
            and offset in (None, miss["offset"])
        ):
            wrong.append((seed, expected, miss and list(miss.values())[:5]))
    print(f"{made - len(wrong)} of {made} right", *wrong, sep="\n")
    assert made >= 400 and len(wrong) <= 0.02 * made


def policy(time, question, last=False):
    stamp = f"Current time: {time}\n"
    system = {"role": "system", "content": RULES if last else stamp + RULES}
    return {
        "model": "gpt-4.1-mini-2025-04-14",
        "messages": [system, *user(question + (stamp if last else ""))],
    }


BROKEN = [policy(f"23:5{minute}", f"Question {minute}?") for minute in range(5)]


def test_the_report_ranks_causes_with_their_cost_and_can_fail_a_job(tmp_path):
    other = [
        {"model": "gpt-4.1-mini", "messages": user(f"Run {id}\n" + prose(200, 9))}
        for id in ("9f3a1c77", "0be412dd")
    ]
    log = write_log(tmp_path, other + BROKEN)
    result = report("explain", log)
    assert [(cause["reason"], cause["requests"]) for cause in result["causes"]] == [
        ("timestamp", 4),
        ("identifier", 1),
    ]
    record = result["requests"][-1]
    assert record["estimated"] and "every turn" in record["miss"]["advice"]
    assert record["lost_cost"] == pytest.approx(record["miss"]["lost_tokens"] * 0.3e-6)
    assert "1. timestamp in messages[0].content: 4 requests" in run("explain", log).stdout
    assert "below --min-hit-ratio" in failure("explain", log, "--min-hit-ratio", 0.5)
    mended = write_log(
        tmp_path, [policy(f"23:5{minute}", "Why?", last=True) for minute in range(5)]
    )
    assert run("explain", mended, "--min-hit-ratio", 0.75).returncode == 0


def test_an_unknown_price_is_unknown_until_a_file_gives_it(tmp_path):
    log = write_log(tmp_path, [body | {"model": "Mine"} for body in BROKEN])
    assert report("explain", log)["cost"] is None and "unknown" in run("explain", log).stdout
    prices = tmp_path / "prices.json"
    prices.write_text('\ufeff{"mine": {"input": 2, "cache_read": 0, "output": 1}}')
    result = report("explain", log, "--prices", prices)
    assert result["cost"] == pytest.approx(
        (result["prompt_tokens"] - result["cached_tokens"]) * 2e-6
    )
    prices.write_text('{"mine": {"input": 2, "cache_read": 0, "output": 1, "cache_wrote": 3}}')
    assert "cache_wrote" in failure("explain", log, "--prices", prices)


def test_a_logged_reply_gives_the_real_counts(tmp_path):
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 900,
        "cache_creation_input_tokens": 90,
        "output_tokens": 5,
    }
    body = {
        "model": "claude-opus-5-5",
        "messages": user([{"type": "image", "source": {"data": "AAAA"}}]),
    }
    line = {"body": body, "time": "2026-12-30T10:00:00+02:00", "response": {"usage": usage}}
    (record,) = report("explain", write_log(tmp_path, [line]))["requests"]
    assert (record["prompt_tokens"], record["cached_tokens"], record["estimated"]) == (
        1000,
        900,
        False,
    )
    assert record["cost"] == pytest.approx((10 * 4 + 900 * 0.2 + 90 * 5 + 5 * 20) / 1e6)
    assert record["time"] == "2026-12-30T08:00:00.000Z"


def test_a_log_reads_the_same_however_it_is_saved_and_a_bad_line_is_only_named(tmp_path):
    def found(data, name="log.jsonl"):
        (tmp_path / name).write_bytes(data)
        result = report("explain", tmp_path / name)
        return [(record["cached_tokens"], record["miss"]) for record in result["requests"]], result[
            "bad_lines"
        ]

    lines = [json.dumps(body).encode() for body in BROKEN]
    clean, _ = found(b"\n".join(lines))
    assert found(b"\xef\xbb\xbf\r\n" + b"\r\n\r\n".join(lines) + b"\r\n \r\n") == (clean, [])
    assert found(gzip.compress(b"\n".join(lines)), "log.gz") == (clean, [])
    bad = [
        b'{"messages": [',
        b"[]",
        b'{"messages": [{"role": 3}]}',
        b"\xff",
        b'{"path": "/v1/models", "body": {}}',
    ]
    records, refused = found(b"\n".join(lines[:2] + bad + lines[2:]))
    assert records == clean and [line["line"] for line in refused] == [3, 4, 5, 6, 7]
    assert "line 5 is left out" in run("explain", tmp_path / "log.jsonl").stderr


def chat(*turns, system=RULES):
    roles = itertools.cycle(["user", "assistant"])
    messages = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]
    return {"messages": [{"role": "system", "content": system}, *messages]}


def test_other_conversations_with_like_turns_raise_no_alarm(tmp_path):
    chats = [
        [
            "Hi",
            "Hello!",
            trouble,
            "What is your order number?",
            f"It is {number}",
            "Done.",
            "Thanks",
        ]
        for number, trouble in enumerate(["A refund", "It is late", "It is late", "A refund"])
    ]
    requests = [chat(*turns[:length]) for length in (1, 3, 5, 7) for turns in chats]
    requests += [chat(f"Where is order id {id}? " + prose(25, 0)) for id in (88123, 99341)]
    requests += [chat("Write a summary of our previous conversation.")]
    assert misses(tmp_path, requests) == [None] * len(requests)


def test_windows_and_summaries_in_their_other_forms(tmp_path):
    turns = [prose(30, turn) for turn in range(9)]
    for later, reason in (
        (chat(*turns[:2], *turns[4:]), "history_truncated"),
        (chat("[earlier messages truncated]", *turns[3:]), "history_truncated"),
        (chat(*turns[4:], system=RULES + "\nSummary of the conversation: fine."), "compacted"),
    ):
        assert misses(tmp_path, [chat(*turns[:7]), later])[1]["reason"] == reason


@pytest.mark.parametrize(
    ("marker", "tokens", "pause", "reason"),
    [
        (None, 5000, 9, "no_marker"),
        ({}, 500, 9, "too_short"),
        ({}, 5000, 400, "expired"),
        ({"ttl": "1h"}, 5000, 400, "upstream"),
    ],
)
def test_an_unchanged_prefix_that_a_provider_did_not_reuse(tmp_path, marker, tokens, pause, reason):
    body = {"system": RULES, "messages": user("Go"), "cache_control": marker}
    response = {"usage": {"input_tokens": tokens, "cache_read_input_tokens": 0}}
    lines = [{"body": body, "time": 1e9 + time, "response": response} for time in (0, pause)]
    assert [miss and miss["reason"] for miss in misses(tmp_path, lines)] == [None, reason]


def test_a_gzipped_log_that_was_cut_off_is_read_as_far_as_it_goes(tmp_path):
    lines = (json.dumps(chat(prose(200, number))) + "\n" for number in range(20))
    (tmp_path / "cut.gz").write_bytes(gzip.compress("".join(lines).encode())[:-100])
    result = report("explain", tmp_path / "cut.gz")
    assert len(result["requests"]) == 19 and "end of file" in result["bad_lines"][-1]["error"]


def test_a_servers_own_log_has_no_miss_for_another_name_of_its_model(tiny_file, tmp_path):
    log, history = tmp_path / "log.jsonl", user(prose(300, 0))
    with Server(tiny_file, "--record", log) as server:
        for name in "a", "b":
            server.client.chat.completions.create(model=name, messages=history, max_tokens=1)
            history += [{"role": "assistant", "content": "Yes."}, *user("Go on.")]
    explained = report("explain", log)
    assert len(explained["requests"]) == 2 and explained["causes"] == []
