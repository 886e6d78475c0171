"""The limits of docs/limits.md: ten times the usual size is served, and too much is refused."""

import contextlib
import functools
import json
import resource
import socket

import pytest
from harness import TINY_END, Server, answers, cached, failure, run, user, wait_for, write_tiny
from skills import write_skill


def tools(count):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    return [
        {"type": "function", "function": {"name": f"tool_{i}", "parameters": schema}}
        for i in range(count)
    ]


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 0)


def own(**fields):
    return {"reprise": fields}


# How to make a request of some size, ten times the usual size, one past the limit, and the words
# that name it.
CASES = {
    "body": (lambda n: {"padding": "a" * n}, 10 << 20, 32 << 20, "32.0 MiB"),
    "values": (lambda n: {"padding": [0] * n}, 200_000, 2_000_000, "2000000"),
    "nesting": (lambda n: {"padding": nested(n)}, 90, 101, "100"),
    "text": (lambda n: {"messages": user("word " * (n // 5))}, 1_500_000, 32_000_100, "bytes of"),
    "messages": (lambda n: {"messages": user("a") * n}, 5000, 100_001, "100000"),
    "tools": (lambda n: {"tools": tools(n)}, 1000, 10_001, "10000"),
    "sources": (lambda n: own(sources=list(map(str, range(n)))), 200, 10_001, "10000"),
    "volatile": (lambda n: own(volatile={f"v{i}": i for i in range(n)}), 50, 1001, "1000"),
    "matches": (lambda n: own(tool_matches=n), 50, 101, "100"),
    "alternatives": (lambda n: {"logprobs": True, "top_logprobs": n}, 20, 21, "20"),
    "choices": (lambda n: {"n": n}, 80, 129, "128"),
    "stops": (lambda n: {"stop": [f"stop {i}" for i in range(n)]}, 40, 65, "64"),
    "stop length": (lambda n: {"stop": "a" * n}, 200, 1025, "1024"),
}


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    model = write_tiny(tmp_path_factory.mktemp("roomy") / "tiny.gguf", context=2_000_000)
    with Server(model, "--ctx-size", 2_000_000) as server:
        yield server


@pytest.mark.parametrize("case", CASES)
def test_ten_times_the_usual_is_read_and_more_than_the_limit_is_refused(roomy, case):
    make, plenty, too_much, words = CASES[case]
    # The long ones are made into a prompt, which would take minutes to compute.
    path = "/tokenize" if case in ("text", "messages", "tools") else "/v1/chat/completions"
    base = {"messages": user("hi"), "max_tokens": 1}
    status, reply = roomy.send(path, base | make(plenty))
    assert status == 200 and reply.get("count", plenty) >= plenty, reply
    status, reply = roomy.send(path, base | make(too_much))
    assert status in (400, 413) and words in reply["error"]["message"], reply


def test_a_long_header_and_path_are_read_and_longer_ones_refused(tiny):
    assert tiny.send("/health?" + "a" * 4000, headers={"authorization": "a" * 4000})[0] == 200
    for path, headers in ("/health?" + "a" * 8200, {}), ("/health", {"x-note": "a" * 8200}):
        status, reply = tiny.send(path, headers=headers)
        assert status in (400, 414) and "8 KiB" in reply["error"]["message"], reply


def test_connections_past_the_limit_are_closed_and_the_others_served(tiny_file):
    def is_served(connection):
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return connection.recv(12) == b"HTTP/1.1 200"
        return False

    def as_in_a_login_shell():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 4096))

    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    with Server(tiny_file, preexec_fn=as_in_a_login_shell) as server:
        address = "127.0.0.1", int(server.url.rsplit(":", 1)[1])
        with contextlib.ExitStack() as held:
            served = [
                is_served(held.enter_context(socket.create_connection(address, 30)))
                for _ in range(1030)
            ]
        assert served == [True] * 1024 + [False] * 6
        wait_for(lambda: answers(server.url + "/health"))


def test_a_tenant_has_a_thousand_handles_and_no_more(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        for _ in range(999):
            assert server.send("/v1/caches", {"system": "Rules."})[0] == 200
        status, last = server.send("/v1/caches", {"system": "Other rules."})
        assert status == 200 and len(server.send("/v1/caches")[1]["data"]) == 1000
        reply = server.chat(user("hi"), max_tokens=1, extra_body=own(cache=last["id"]))
        assert cached(reply) == last["tokens"]
        status, refusal = server.send("/v1/caches", {"system": "More rules."})
        assert status == 400 and "1000" in refusal["error"]["message"]


def test_a_chain_of_300_stored_responses_is_continued(tiny):
    fields = {"max_output_tokens": 1, "extra_body": {"logit_bias": {ord("b"): 100}}}
    reply = tiny.respond("a", **fields)
    for _ in range(300):
        before = reply.usage.input_tokens
        reply = tiny.respond("a", previous_response_id=reply.id, **fields)
        assert reply.usage.input_tokens > reply.usage.input_tokens_details.cached_tokens >= before


def test_hundreds_of_skills_and_a_large_one_are_laid_out_and_a_larger_is_named(tmp_path):
    skills, request = tmp_path / "skills", tmp_path / "request.json"
    names = [f"skill-{i}" for i in range(500)]
    for name in names:
        write_skill(skills, name, "Do it well.")
    write_skill(skills, "large", "word " * 100_000)
    request.write_text(json.dumps({"messages": user("hi")} | own(skills=[*names, "large"])))
    laid_out = run("compose", request, "--skills", skills).stdout
    assert laid_out.count("Do it well.") == 500 and laid_out.count("word") >= 100_000
    write_skill(skills, "large", "word " * 210_000)
    result = run("compose", request, "--skills", skills)
    assert result.returncode != 0 and "1.0 MiB" in result.stderr and "large" in result.stderr


def test_a_log_with_a_huge_line_is_explained_without_it(tmp_path):
    log = tmp_path / "log.jsonl"
    with open(log, "w") as file:
        for size in 10 << 20, 129 << 20, 10 << 20:
            print(json.dumps({"model": "any", "messages": user("word " * (size // 5))}), file=file)
    result = run("explain", log, "--json")
    log.unlink()
    assert [record["id"] for record in json.loads(result.stdout)["requests"]] == ["1", "3"]
    assert "128" in result.stdout + result.stderr


def test_a_trace_of_long_prompts_is_run_and_an_absurd_one_refused(tmp_path):
    trace = tmp_path / "trace.jsonl"
    trace.write_text(json.dumps({"requests": [{"hash_runs": [[0, 20_000]]}] * 4}))
    assert "75.00%" in run("bench", "trace", trace, "--capacity-blocks", 30_000).stdout
    trace.write_text(json.dumps({"requests": [{"hash_runs": [[0, 2**20 + 1]]}]}))
    assert "blocks" in failure("bench", "trace", trace, "--capacity-blocks", 30_000)


def test_the_log_probabilities_of_one_request_are_bounded(tiny):
    fields = {"prompt": "Go", "n": 128, "logprobs": 20, "logit_bias": {TINY_END: 100}}
    status, reply = tiny.send("/v1/completions", fields | {"max_tokens": 1489})
    assert status == 400 and "at most 1488" in reply["error"]["message"]
    for most in 1488, 10**9:
        assert tiny.send("/v1/completions", fields | {"max_tokens": most})[0] == 200
