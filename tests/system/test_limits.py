"""The limits of docs/limits.md: ten times the usual size is served, and too much is refused."""

import functools

import pytest
from harness import Server, user, write_tiny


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
