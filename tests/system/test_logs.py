"""`explain` on the logs of other tools."""

import gzip
import json
import os
import pty
import subprocess
from dataclasses import replace

import log_formats
import pytest
from harness import BUILD, ROOT, failure, report, run, user
from log_formats import FORMATS, TRANSCRIPTS, Call, claude_code, conversation, lines, write

COUNTS = "input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens"


def each_of(formats):
    return pytest.mark.parametrize("format", formats, ids=lambda format: format.__name__)


def counts(result):
    return [tuple(record[key] for key in COUNTS) for record in result["requests"]]


def reasons(result):
    return [record["miss"] and record["miss"]["reason"] for record in result["requests"]]


def explain_lines(folder, records):
    (folder / "log.jsonl").write_text(lines(records))
    return report("explain", folder / "log.jsonl")


@each_of(FORMATS)
def test_a_format_gives_each_request_once_with_its_own_usage_and_the_miss(tmp_path, format):
    calls = conversation()
    result = report("explain", write(tmp_path / "log", format, calls))
    assert counts(result) == [(call.fresh, call.read, call.written, call.output) for call in calls]
    assert reasons(result) == [None, None, "unknown" if format in TRANSCRIPTS else "timestamp"]
    first, second, third = result["requests"]
    assert first["title"] == "Mend the parser." and third["earlier"] == second["id"]
    assert third["conversation"] == first["id"] and 1900 < third["miss"]["lost_tokens"] <= 2043
    share = 0.5 if "batch" in format.__name__ else 1
    assert second["cost"] == pytest.approx(share * (3 * 3 + 2000 * 0.3 + 40 * 3.75 + 9 * 15) / 1e6)
    assert result["bad_lines"] == [] and not result["estimated"]
    assert ("cannot be known" in " ".join(result["notes"])) == (format in TRANSCRIPTS)


@pytest.mark.parametrize("spell", [float, str, lambda count: f"{count}.0"])
def test_a_count_is_read_however_it_is_written(tmp_path, spell):
    call = conversation()[1]
    usage = {key: spell(count) for key, count in call.reply["usage"].items()}
    result = explain_lines(tmp_path, [{"request": call.body, "response": {"usage": usage}}])
    assert counts(result) == [(3, 2000, 40, 9)] and not result["estimated"]


def test_a_folder_is_read_in_the_order_of_time_and_a_resumed_session_counts_once(tmp_path):
    calls = conversation()
    (tmp_path / "deep/er").mkdir(parents=True)
    write(tmp_path / "deep/er/z.jsonl", claude_code, calls[:2])
    resumed = write(tmp_path / "a.jsonl", claude_code, [replace(c, session="t") for c in calls])
    other = write(tmp_path / "b.jsonl", log_formats.codex, conversation(first=10))
    subprocess.run([ROOT / ".env/build/bin/zstd", "--quiet", "--rm", other], check=True)
    resumed.with_suffix(".jsonl.gz").write_bytes(gzip.compress(resumed.read_bytes()))
    (tmp_path / "settings.json").write_text('{"theme": "dark"}')
    result = report("explain", tmp_path)
    assert reasons(result) == [None, None, "unknown"] * 2 and result["bad_lines"] == []
    assert len({record["conversation"] for record in result["requests"]}) == 2


def test_a_batch_takes_its_results_from_another_file_in_any_order(tmp_path):
    records = [[*log_formats.openai_batch(call)] for call in conversation()]
    (tmp_path / "input.jsonl").write_text(lines(request for request, _ in records))
    (tmp_path / "a_output.jsonl").write_text(lines(result for _, result in records[::-1]))
    assert [read for _, read, *_ in counts(report("explain", tmp_path))] == [0, 2000, 0]


@pytest.mark.parametrize(
    ("changes", "event", "reason", "words"),
    [
        ({"seconds": 400}, None, "expired", "the pause was 400 s"),
        ({"model": "claude-opus-4-5"}, None, "setting_changed", "cache of its own"),
        ({"written": 1500}, "compact_boundary", "compacted", ""),
        ({"read": 3000, "written": 6100}, None, "history_edited", "Only 3000 of the 9003"),
        ({"read": 3000, "written": 2000}, None, "history_truncated", "shrank"),
        ({}, None, "unknown", "reprise gateway"),
        ({"read": 9000, "written": 100, "seconds": 400}, "compact_boundary", None, None),
    ],
)
def test_what_a_transcripts_counts_pauses_and_events_show(tmp_path, changes, event, reason, words):
    first = Call(0, 0, "", user("Go"), 3, 0, 9000)
    second = replace(first, number=1, **{"seconds": 9, "written": 9100} | changes)
    between = [{"type": "system", "sessionId": "s", "subtype": event}]
    result = explain_lines(tmp_path, [*claude_code(first), *between, *claude_code(second)])
    assert reasons(result) == [None, reason]
    assert not reason or words in result["requests"][1]["miss"]["advice"]


def test_a_subagent_is_a_conversation_of_its_own_and_no_break(tmp_path):
    first, second, _ = conversation()
    own = {"isSidechain": True, "agentId": "a"}
    helper = [
        line | own for line in claude_code(Call(7, 5, "", user("Look"), 3, 0, 900, session="s0"))
    ]
    result = explain_lines(tmp_path, [*claude_code(first), *helper, *claude_code(second)])
    main, sub, later = result["requests"]
    assert reasons(result) == [None] * 3 and later["earlier"] == main["id"]
    assert (sub["parent"], sub["title"], sub["conversation"]) == (main["id"], "Look", sub["id"])


def test_claude_codes_own_calls_count_and_are_no_turns(tmp_path):
    first, second, _ = conversation()
    head = {"type": "attachment", "sessionId": "s0", "isSidechain": True, "timestamp": second.time}
    call = {"type": "model_call", "source": "compact"}
    halves = {"sent": {"model": second.model}}, {"came": {"usage": second.reply["usage"]}}
    (tmp_path / "s0").mkdir()
    (tmp_path / "s0/calls.jsonl.record").write_text(
        lines(head | {"uuid": str(n), "attachment": call | half} for n, half in enumerate(halves))
    )
    write(tmp_path / "s0.jsonl", claude_code, [first])
    result = report("explain", tmp_path)
    assert counts(result) == [(3, 0, 2000, 9), (3, 2000, 40, 9)]
    turn, own = result["requests"]
    assert (own["parent"], own["model"], own["miss"]) == (turn["id"], second.model, None)


@pytest.mark.parametrize(
    ("part", "reason"), [("tools", "tools_changed"), ("system", "text_changed")]
)
def test_claude_codes_record_of_its_tools_and_system_prompt_names_a_change(tmp_path, part, reason):
    def turn(call, name):
        head = {"sessionId": "s0", "shapeHash": name}
        yield head | {"type": "api-request-shape", "shape": {part: [{"name": name}]}}
        yield head | {"type": "api-request", "id": str(call.number)}
        yield from (line | {"requestRef": str(call.number)} for line in claude_code(call))

    # A fork repeats its origin's replies, without what was sent.
    first, second, third = conversation()
    (tmp_path / "origin.jsonl").write_text(lines([*turn(first, "old"), *turn(second, "old")]))
    fork = *claude_code(first), *claude_code(second), *turn(third, "new")
    (tmp_path / "fork.jsonl").write_text(lines(fork))
    assert reasons(report("explain", tmp_path)) == [None, None, reason]


def test_two_spans_of_one_call_count_once_and_keep_its_prompt(tmp_path):
    records = []
    for call in conversation():
        whole = log_formats.span_attributes(call) | {"gen_ai.response.id": call.reply["id"]}
        bare = {key: value for key, value in whole.items() if key != "gen_ai.input.messages"}
        for name, attributes in ("sdk", bare), ("instrument", whole):
            span = {"name": name, "spanId": name + str(call.number), "start_time": call.time}
            records.append(span | {"attributes": attributes})
    assert reasons(explain_lines(tmp_path, records)) == [None, None, "timestamp"]


@each_of([format for format in FORMATS if "batch" not in format.__name__])
def test_joined_logs_on_standard_input_give_each_request_once(tmp_path, format):
    text = write(tmp_path / "log", format, conversation()).read_text()
    before = write(tmp_path / "other", claude_code, conversation(first=10)).read_text()
    command = [BUILD / "reprise", "explain", "--json", "-"]
    for joined, requests in (text + text, 3), (before + text, 6):
        result = subprocess.run(command, input=joined.encode(), capture_output=True, check=True)
        assert len(json.loads(result.stdout)["requests"]) == requests


def test_a_full_hit_is_no_miss_whatever_has_changed(tmp_path):
    *calls, last = conversation()
    calls.append(replace(last, fresh=1, read=2082, written=0))
    assert (
        reasons(report("explain", write(tmp_path / "log", log_formats.pair, calls))) == [None] * 3
    )


def test_a_prompt_that_litellm_has_cut_short_is_counted_and_not_compared(tmp_path):
    cut = "Rules... (litellm_truncated skipped 9000 chars) ...end"
    result = report(
        "explain", write(tmp_path / "log", log_formats.litellm_spend, conversation(rules=cut))
    )
    assert result["cached_tokens"] == 2000 and result["causes"] == []
    assert "3 of the requests could be counted and not compared" in result["notes"][0]


def test_a_transcript_gets_no_bill_by_a_providers_rules_and_is_told_why(tmp_path):
    log = write(tmp_path / "log", claude_code, conversation())
    text = run("explain", log, "--provider", "anthropic").stdout
    assert "--provider prices only" in text and "as sent" not in text


@pytest.mark.parametrize(
    "data", [b"a,b\n1,2\n" * 5000, b'{"theme": "dark"}', bytes(range(256)) * 9]
)
def test_a_file_in_no_known_format_gets_one_line_with_the_known_ones(tmp_path, data):
    (tmp_path / "log").write_bytes(data)
    assert "Claude Code, Codex CLI and pi, LiteLLM" in failure("explain", tmp_path / "log")


def test_with_no_argument_it_offers_the_agents_transcripts(tmp_path):
    home = {"HOME": str(tmp_path)}
    assert "name a log" in failure("explain", env=home)
    for folder, format in (
        (".claude/projects/a", claude_code),
        (".pi/agent/sessions", log_formats.pi),
    ):
        (tmp_path / folder).mkdir(parents=True)
        write(tmp_path / folder / "1.jsonl", format, conversation())

    def answer(keys):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, keys)
        command = [BUILD / "reprise", "explain"]
        result = subprocess.run(command, stdin=terminal, capture_output=True, env=home, check=True)
        assert b".claude/projects  (1 file" in result.stderr and b".codex" not in result.stderr
        return result.stdout

    assert answer(b"\n").startswith(b"Requests   6\n") and answer(b"n\n") == b""


def test_no_excerpts_leaves_every_text_out_and_html_spares_the_log(tmp_path):
    log = write(tmp_path / "apples.json", log_formats.pair, conversation(task="Count the pears."))
    for flags, is_quoted in ([], True), (["--no-excerpts"], False):
        result = run("explain", log, "--html", tmp_path / "page.html", *flags)
        page = (tmp_path / "page.html").read_text()
        assert [word in page for word in ("apples", "pears", "09:41")] == [is_quoted] * 3
        assert ("09:41" in result.stdout) == is_quoted
    assert "named like a log" in failure("explain", "--html", log, tmp_path / "page.html")
    log = log.rename(tmp_path / "apples")
    assert "would overwrite" in failure("explain", log, "--html", log)
    assert len(json.loads(log.read_text())) == 3 and len([*tmp_path.iterdir()]) == 2


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        ("gpt-4o-mini-2024-07-18", 0.15),
        ("gpt-3.5-turbo-0125", 0.5),
        ("claude-3-haiku-20240307", 0.25),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", 3),
        ("anthropic/claude-opus-4-1", 15),
        ("gemini-2.5-flash", 0.3),
    ],
)
def test_models_in_common_use_have_a_price(tmp_path, model, dollars):
    call = Call(0, 0, "", user("Go"), 1000, 0, 0, output=0, model=model)
    assert explain_lines(tmp_path, log_formats.pair(call))["cost"] == pytest.approx(dollars / 1000)
