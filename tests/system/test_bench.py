import gzip
import json
import subprocess
import sys

import pytest
from harness import (
    BUILD,
    LLAMA_TOOLS,
    Server,
    answers,
    failure,
    report,
    run,
    user,
    wait_for,
    write_tiny,
)
from mock_server import QuietHandler, serving

SKILL_FIRST = ["stable_skill_first_cache_aware", "stable_skill_first_deterministic_sources"]
SKILL_LATER = ["dynamic_first_cache_hostile", "dynamic_prefix_control"]


def layouts(url, *flags):
    return report("bench", "layouts", "--url", url, *flags)["layouts"]


def test_only_the_layouts_with_the_skill_first_hit_on_a_second_run_too(tiny):
    for _ in range(2):
        rows = layouts(tiny.url, "--skill-tokens", 1500, "--cached-price", 0.2)
        assert [rows[name]["warm_hits"] for name in SKILL_FIRST + SKILL_LATER] == [10, 10, 0, 0]
    row = rows[SKILL_FIRST[0]]
    fresh = row["prompt_tokens"] - row["cached_tokens"]
    assert row["cost"] == pytest.approx(
        (fresh * 0.4 + row["cached_tokens"] * 0.2 + row["output_tokens"] * 1.6) / 1e6
    )
    assert rows[SKILL_FIRST[1]]["cached_tokens"] > row["cached_tokens"]


class Provider(QuietHandler):
    """States no context, has one of 4,096 tokens of four bytes, and reports `server.details`."""

    def do_GET(self):
        self.answer(200, b'{"data": [{"id": "hosted"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tokens = len(body["messages"][0]["content"]) // 4
        if self.headers["Authorization"] != "Bearer key":
            return self.answer(401, b"who are you?")
        if tokens > 4096:
            return self.answer(400, b"too long")
        usage = {"prompt_tokens": tokens, "completion_tokens": 1} | self.server.details
        chunk = {"choices": [{"delta": {"content": "x"}}], "usage": usage}
        return self.answer(200, f"data: {json.dumps(chunk)}\r\n\r\ndata: [DONE]\r\n\r\n".encode())


def test_the_skill_shrinks_to_a_context_that_the_server_does_not_state():
    with serving(Provider) as provider:
        provider.details = {}
        row = layouts(provider.url + "/v1/", "--api-key", "key")[SKILL_FIRST[0]]
        table = run("bench", "layouts", "--url", provider.url, "--api-key", "key").stdout
        assert "401" in failure("bench", "layouts", "--url", provider.url)
    assert 3000 < row["prompt_tokens"] / row["warm_requests"] <= 4096
    assert "reports no cached tokens" in table and "0/10" in table


def test_a_cold_request_that_hits_voids_the_run():
    with serving(Provider) as provider:
        provider.details = {"prompt_tokens_details": {"cached_tokens": 2000}}
        result = run("bench", "layouts", "--url", provider.url, "--api-key", "key")
    assert result.returncode == 1 and "cold request hit" in result.stderr


def test_the_peer_benchmark_reports_ratios_to_the_peers_best(tiny_file):
    flags = ["--peer", LLAMA_TOOLS / "llama-server", "--depth", 32, "--rounds", 1, "--streams", 2]
    result = report("bench", "peer", tiny_file, *flags)
    ours, *peers = result["tokens_per_second"].values()
    assert result["ratio"]["decode"] == pytest.approx(
        ours["decode"] / max(p["decode"] for p in peers)
    )


def test_streams_on_one_prefix_are_set_beside_the_machines_limits(tiny_file):
    flags = ["--peer", LLAMA_TOOLS / "llama-server", "--peer-flags=-fa on -kvu", "--rounds", 1]
    result = report("bench", "peer", tiny_file, *flags, "--depth", 32, "--streams", 3, "--shared")
    assert list(result["tokens_per_second"]) == ["reprise", "llama-server -fa on -kvu"]
    # Two layers of seven matrices and two norms, the output, and 96 positions of attention.
    work = 2 * 128 * (128 + 64 + 64 + 128 + 3 * 256 + 2) + 260 * 128 + 96 * 2 * 2 * 2 * 64
    speed = result["tokens_per_second"]["reprise"]["decode"]
    peak = result["machine"]["multiply_adds_per_second"]
    assert result["shares"]["decode_of_peak"] == pytest.approx(speed * work / peak)


def test_smaller_pages_are_asked_of_our_server_and_counted_in_its_share(tiny_file):
    def step_bytes(kv_type):
        result = report("bench", "peer", tiny_file, *flags, "--depth", 32, "--kv-type", kv_type)
        share, limits = result["shares"]["decode_of_bandwidth"], result["machine"]
        return share * limits["bytes_per_second"] / result["tokens_per_second"]["reprise"]["decode"]

    flags = ["--peer", LLAMA_TOOLS / "llama-server", "--peer-flags=-fa on", "--rounds", 1]
    # 96 positions of two layers' keys and values, in 34 bytes for 32 where f16 takes 64.
    assert step_bytes("f16") - step_bytes("q8_0") == pytest.approx(96 * 2 * 2 * 2 * (64 - 34))
    refusal = failure("bench", "peer", tiny_file, *flags, "--engine", "llama", "--kv-type", "i16")
    assert "i16 is for the native engine" in refusal


def test_shares_count_a_windows_positions_and_no_prefill_past_the_last_state(tmp_path, hosted):
    def work(result):
        speeds, peak = result["tokens_per_second"]["reprise"], result["machine"]
        peak = peak["integer_multiply_adds_per_second"]
        return [result["shares"][f"{key}_of_integer_peak"] * peak / speeds[key] for key in speeds]

    file = write_tiny(tmp_path / "window.gguf", "window")
    flags = ["--peer", hosted.url, "--depth", "512,1024", "--rounds", 1]
    shallow, deep = map(work, report("bench", "peer", file, *flags))
    # Five layers see 512 positions, at 256 multiply-adds each. The sixth and last sees all.
    assert deep[0] - shallow[0] == pytest.approx(5 * 256 * (384 - 256))
    assert deep[1] - shallow[1] == pytest.approx(256 * 512)


def test_columns_line_up_beside_a_peer_with_many_flags(tiny_file, tmp_path):
    (log := tmp_path / "log").write_text(json.dumps({"messages": user("go")}))
    peer = ["--peer", LLAMA_TOOLS / "llama-server", "--peer-flags=-fa on -ctk q8_0 -ctv q8_0"]
    for work in ["peer", tiny_file, "--depth", 32, "--rounds", 1], ["agents", tiny_file, log]:
        rows = run("bench", *work, *peer).stdout.split("\n\n")[0].splitlines()
        assert len(rows) >= 3 and len(set(map(len, rows))) == 1, rows


@pytest.mark.parametrize("shape", ["qwen3-0.6b:iq4_xs", "Qwen3-0.6B:BF16"])
def test_a_shape_stands_in_for_a_model_and_leaves_no_file(shape, tmp_path):
    flags = ["--peer", LLAMA_TOOLS / "llama-server", "--peer-flags=-fa on", "--cache-dir", tmp_path]
    flags += ["--layers", 1, "--prefix-tokens", 40, "--turns", 1, "--turn-tokens", 10]
    ours, peer = report("bench", "agents", shape, *flags, "--max-tokens", 2)["servers"].values()
    # A word is a token, and the template adds a few.
    assert 50 < ours["prompt_tokens"] == peer["prompt_tokens"] < 75
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ("qwen35-9b", 4),
        ("gemma4-26b-a4b", 1),
        ("gpt-oss-20b", 1),
        ("nemotron3-30b-a3b", 2),
        ("glm47-flash", 2),
        ("qwen38-flash-next", 1),
    ],
)
def test_each_familys_shape_runs_on_our_own_engine(shape, layers, folder):
    file = folder / "shape.gguf"
    assert run("bench", "shape", shape, file, "--layers", layers).returncode == 0
    with Server(file, "--engine", "native", env={"REPRISE_CACHE_WEIGHTS": "0"}) as server:
        reply = server.complete("hello there", max_tokens=1, logprobs=1, temperature=0)
    assert -10 < reply.choices[0].logprobs.token_logprobs[0] < 0


def test_a_shape_that_cannot_be_made_is_refused_with_the_choices(tiny_file, tmp_path):
    file = tmp_path / "shape.gguf"
    assert "qwen35-9b" in failure("bench", "shape", "qwen9", file)
    assert "iq4_xs" in failure("bench", "shape", "qwen35-9b:Q4_K_M", file)
    assert "only 32 layers" in failure("bench", "shape", "qwen35-9b", file, "--layers", 33)
    assert "exists already" in failure("bench", "shape", "qwen35-9b", tiny_file)
    assert "cuts a shape" in failure("bench", "disk", tiny_file, "--layers", 1)
    assert not list(tmp_path.iterdir())


class HostedPeer(QuietHandler):
    """Has only OpenAI's routes. Its usage is that of the request, updated with `server.usage`."""

    def do_GET(self):
        self.answer(200, b'{"data": [{"id": "first"}, {"id": "second"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        usage = {"prompt_tokens": len(body.get("prompt", "x" * 100))}
        usage |= {"completion_tokens": body["max_tokens"]} | self.server.usage
        chunk = {"choices": [{"delta": {"content": "reply"}}], "usage": usage}
        self.answer(200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())


@pytest.fixture
def hosted():
    with serving(HostedPeer) as server:
        server.seen, server.usage = [], {}
        yield server


@pytest.mark.parametrize("order", [[], ["--one-at-a-time"]])
def test_each_peer_has_its_own_flags_and_a_ratio_at_each_depth(tiny_file, hosted, order):
    flags = ["--peer-flags=-fa on", "--peer", LLAMA_TOOLS / "llama-server", "--peer-name", "cpp"]
    flags += ["--peer-flags=-fa off", "--peer", hosted.url, "--peer-model", "second"]
    flags += ["--peer-api-key", "key", "--depth", "16,48", "--rounds", "2,1", *order]
    shallow, deep = report("bench", "peer", tiny_file, *flags)
    assert (shallow["depth"], deep["depth"]) == (16, 48)
    speeds = {name: row["decode"] for name, row in deep["tokens_per_second"].items()}
    assert list(speeds) == ["reprise", "cpp -fa on", "cpp -fa off", hosted.url]
    best = {"cpp": max(speeds["cpp -fa on"], speeds["cpp -fa off"]), hosted.url: speeds[hosted.url]}
    assert {name: row["decode"] for name, row in deep["peer_ratios"].items()} == pytest.approx(
        {name: speeds["reprise"] / speed for name, speed in best.items()}
    )
    assert [len(body["prompt"]) for _, _, body in hosted.seen[1:]] == [16, 16, 48]
    assert {(path, key, body["model"]) for path, key, body in hosted.seen} == {
        ("/v1/completions", "Bearer key", "second")
    }


def test_a_url_gets_new_prompts_in_each_run_and_never_our_key(tiny_file, hosted):
    flags = ["--peer", hosted.url, "--depth", 16, "--rounds", 1]
    for _ in range(2):
        report("bench", "peer", tiny_file, *flags, env={"REPRISE_API_KEY": "ours"})
    assert len({tuple(body["prompt"][:16]) for _, _, body in hosted.seen}) == 4
    assert {key for _, key, _ in hosted.seen} == {None}


@pytest.mark.parametrize("work", [["peer", "--depth", 100], ["agents", "--prefix-tokens", 100]])
@pytest.mark.parametrize(
    ("usage", "cause"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 64}}, "64 of a cold prompt's 100"),
        ({"completion_tokens": 3}, "other work than was asked"),
    ],
)
def test_a_peer_that_does_less_work_voids_the_run(tiny_file, hosted, work, usage, cause):
    hosted.usage = usage
    result = run("bench", *work, tiny_file, "--peer", hosted.url)
    assert result.returncode == 1 and cause in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--peer-flags=-fa on"], "is for a program"),
        (["--restart"], "cannot restart"),
        (["--peer-name", "reprise"], "two servers"),
        (["--peer", "localhost:1"], "no URL with http://"),
        (["--peer", __file__, "--peer-model", "m"], "are for a URL"),
    ],
)
def test_flags_that_do_not_suit_a_peer_are_refused(tiny_file, hosted, flags, cause):
    assert cause in failure("bench", "agents", tiny_file, "--peer", hosted.url, *flags)


def test_made_up_agents_share_a_prefix_and_go_on_from_their_replies(tiny_file, hosted):
    flags = ["--peer", hosted.url, "--agents", 2, "--prefix-tokens", 300, "--turn-tokens", 20]
    ours = report("bench", "agents", tiny_file, *flags, "--max-tokens", 8)["servers"]["reprise"]
    assert ours["output_tokens"] == 2 * 3 * 8
    assert ours["computed_tokens"] < 2 * 300 < ours["prompt_tokens"] / 3
    one, other = (body["messages"] for *_, body in hosted.seen[1:] if len(body["messages"]) == 6)
    assert one[0] == other[0] and one[1] != other[1]
    assert [len(message["content"]) for message in one] == [300, 20, 5, 20, 5, 20]


def test_with_no_peer_our_server_is_timed_alone_and_goes_back_to_a_conversation(tiny_file):
    alone = report("bench", "peer", tiny_file, "--depth", 32, "--rounds", 1)
    assert list(alone["tokens_per_second"]) == ["reprise"]
    assert "no --peer" in failure("bench", "peer", tiny_file, "--peer-name", "other")
    flags = ["--prefix-tokens", 100, "--turn-tokens", 20, "--max-tokens", 8, "--back", 400]
    back = report("bench", "agents", tiny_file, *flags)["servers"]["reprise"]["back"]
    assert back["tier"] == "ram" and back["computed_tokens"] < 400
    cold = report("bench", "agents", tiny_file, *flags, "--serve-flags=--no-prefix-cache")
    assert cold["servers"]["reprise"]["back"]["computed_tokens"] > 400


def test_a_peer_that_cannot_start_is_named_with_the_cause(tiny_file):
    refusal = failure("bench", "peer", tiny_file, "--peer", tiny_file)
    assert str(tiny_file) in refusal and "Permission denied" in refusal


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_a_benchmark_that_is_killed_leaves_no_server_running(tiny_file, tmp_path):
    peer, words = tmp_path / "peer", tmp_path / "words"
    peer.write_text(f'#!/bin/sh\necho "$@" >{words}\nexec {LLAMA_TOOLS}/llama-server "$@"\n')
    peer.chmod(0o755)
    flags = ["--peer", peer, "--peer-flags=-fa on", "--rounds", "100", "--cache-dir", tmp_path]
    with subprocess.Popen([BUILD / "reprise", "bench", "peer", tiny_file, *flags]) as bench:
        port = wait_for(lambda: words.exists() and words.read_text().split())[-1]
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
        bench.kill()
    assert wait_for(lambda: not answers(f"http://127.0.0.1:{port}/health"))


def test_agents_share_their_system_prompt_and_only_the_peer_loses_it_in_a_restart(
    tiny_file, tmp_path
):
    system = [{"role": "system", "content": "rule " * 200}]
    lines = [json.dumps({"messages": system + user("go " * n)}) for n in (1, 2, 3, 4)]
    (tmp_path / "log").write_text("\n".join(lines))
    flags = ["--peer", LLAMA_TOOLS / "llama-server", "--peer-flags=-fa on", "--ctx-size", 2048]
    result = report(
        "bench", "agents", tiny_file, tmp_path / "log", *flags, "--agents", 2, "--restart"
    )
    ours, peer = result["servers"].values()
    assert ours["output_tokens"] == peer["output_tokens"] == 8 * 64
    assert ours["computed_tokens"] < 2000 < peer["computed_tokens"]


def test_the_draft_benchmark_times_each_task_both_ways(tiny_file):
    tasks = report("bench", "drafts", tiny_file, "--rounds", 1)["tasks"]
    assert list(tasks) == ["edit", "rewrite", "tests", "prose"]
    assert all(t["ratio"] == pytest.approx(t["guessing"] / t["plain"]) for t in tasks.values())


@pytest.mark.parametrize("packed", [False, True])
def test_a_replay_reports_what_was_computed_beside_the_least_possible(tiny_file, tmp_path, packed):
    lines = [
        {"prompt": "a" * 100, "max_tokens": 32000},
        {"path": "/v1/completions", "body": {"prompt": "a" * 60 + "b" * 10}, "time": 3},
        {"path": "/v1/nowhere", "body": {}},
        {"messages": user("hello")},
        {"prompt": "a" * 100},
    ]
    data = "\r\n\r\n".join(map(json.dumps, lines)).encode("utf-8-sig")
    (tmp_path / "log").write_bytes(gzip.compress(data) if packed else data)
    with Server(tiny_file) as server:
        result = report("bench", "replay", tmp_path / "log", "--url", server.url)
        table = run("bench", "replay", tmp_path / "log", "--url", server.url).stdout
    assert [r["computed_tokens"] for r in result["requests"]] == [100, 10, 24, 1]
    assert result["least_tokens"] == result["computed_tokens"] == 135
    assert [r["line"] for r in result["refused"]] == [5]
    assert "Line 5 was refused" in table


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"prompt": "a"}\n{"prompt": ', "line 2"),
        (b'{"path": "@elsewhere/", "body": {}}', "start with /"),
        (gzip.compress(b'{"prompt": "a"}\n' * 9)[:-9], "unexpected end"),
        (b"\n", "no requests"),
    ],
)
def test_a_bad_log_is_refused_with_the_cause(tiny, tmp_path, data, cause):
    (tmp_path / "log").write_bytes(data)
    assert cause in failure("bench", "replay", tmp_path / "log", "--url", tiny.url)


def test_trace_reads_requests_with_hash_ids_as_users_save_them(tmp_path):
    prompts = [[1, 2, 3], [7, 2], [1, 2, 4], [7, 2]]
    lines = [json.dumps({"hash_ids": ids, "input_length": 512 * len(ids)}) for ids in prompts]
    (tmp_path / "trace.gz").write_bytes(gzip.compress("\r\n\r\n".join(lines).encode("utf-8-sig")))

    def ratio(capacity, policy):
        flags = ["--capacity-blocks", capacity, "--policy", policy]
        return report("bench", "trace", tmp_path / "trace.gz", *flags)["hit_ratio"]

    assert [ratio(100, policy) for policy in ("default", "LRU", "optimal")] == [0.4] * 3
    assert [ratio(3, policy) for policy in ("lru", "optimal")] == [0.1, 0.3]


def test_trace_interleaves_conversations_whose_ids_are_their_own(tmp_path):
    subagent = {"t": 1, "requests": [{"t": 0, "hash_runs": [[1, 2], [9, 2]]}]}
    steps = [{"t": 0, "hash_runs": [[1, 4]]}, subagent]
    (tmp_path / "trace").write_text(2 * (json.dumps({"requests": steps}) + "\n"))
    ratios = [
        report("bench", "trace", tmp_path / "trace", "--capacity-blocks", 4, "--conversations", n)
        for n in (1, 2)
    ]
    assert [each["hit_ratios"]["lru"] for each in ratios] == [0.25, 0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"input": "text"}', "line 1"),
        ('{"hash_ids": ["a"]}', "whole number"),
        ('{"requests": [{"hash_runs": [[1, 99999999999]]}]}', "limits"),
        ("", "no prompts"),
    ],
)
def test_trace_names_what_is_wrong_with_a_file(tmp_path, line, cause):
    (tmp_path / "trace").write_text(line)
    assert cause in failure("bench", "trace", tmp_path / "trace", "--capacity-blocks", 5)


def test_disk_times_a_restart_and_leaves_no_pages(tiny_file, folder):
    times = report("bench", "disk", tiny_file, "--depth", 500, "--rounds", 1, "--cache-dir", folder)
    assert set(times["ttft_ms"]) == {"cold", "cold_without_disk", "restored"}
    assert not list(folder.glob("*/pages-1"))
