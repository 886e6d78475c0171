"""overhead.py [TEMPLATE [FEATURE...]]: times each feature through each API, less the prefill.

The model has a real vocabulary and template, and one small layer of random weights, so that the
time is the server's own. A cell has the milliseconds of a first request, and then the median of
further ones that differ in their last words.
"""

import http.client
import json
import os
import pydoc_data.topics
import re
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import transformers

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from harness import REAL_MODEL, Server, template, user  # noqa: E402
from skills import write_skill  # noqa: E402
from tools import call, closed, flat, for_anthropic, function, named  # noqa: E402

TEXT = "".join(pydoc_data.topics.topics.values())
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
COUNTERS = {CHAT: "/input_tokens", MESSAGES: "/count_tokens", RESPONSES: "/input_tokens"}
SKILLS = 500
REPEATS = 7


@dataclass
class Ask:
    """A request, in no API's words."""

    system: str = "Be brief."
    rounds: int = 0
    tools: list = field(default_factory=list)
    forced: str = ""
    schema: dict | None = None
    stops: list = field(default_factory=list)
    fields: dict = field(default_factory=dict)
    tokens: int = 1
    counts: bool = False
    apis: tuple = (CHAT, MESSAGES, RESPONSES)

    def results(self):
        for number in range(self.rounds):
            yield f"id{number}", {"path": f"src/{number}.py"}, passage(number, 1720)

    def chat(self, turn):
        messages = [{"role": "system", "content": self.system}, *user("Go")]
        for id, arguments, result in self.results():
            messages.append({"role": "assistant", "tool_calls": [call(id, "tool_0", arguments)]})
            messages.append({"role": "tool", "tool_call_id": id, "content": result})
        schema = {"type": "json_schema", "json_schema": {"name": "s", "schema": self.schema}}
        return {
            "messages": messages + user(turn),
            "tools": self.tools,
            "tool_choice": self.forced and named(self.forced),
            "response_format": self.schema and schema,
            "stop": self.stops,
        }

    def messages(self, turn):
        turns = user("Go")
        for id, arguments, result in self.results():
            use = {"type": "tool_use", "id": id, "name": "tool_0", "input": arguments}
            turns += [{"role": "assistant", "content": [use]}]
            turns += user([{"type": "tool_result", "tool_use_id": id, "content": result}])
        schema = {"format": {"type": "json_schema", "schema": self.schema}}
        return {
            "system": self.system,
            "messages": turns + user(turn),
            "tools": list(map(for_anthropic, self.tools)),
            "tool_choice": self.forced and {"type": "tool", "name": self.forced},
            "output_config": self.schema and schema,
            "stop_sequences": self.stops,
            "cache_control": {"type": "ephemeral"},
        }

    def responses(self, turn):
        items = user("Go")
        for id, arguments, result in self.results():
            made = call(id, "tool_0", arguments)["function"]
            items.append({"type": "function_call", "call_id": id} | made)
            items.append({"type": "function_call_output", "call_id": id, "output": result})
        schema = {"format": {"type": "json_schema", "name": "s", "schema": self.schema}}
        return {
            "instructions": self.system,
            "input": items + user(turn),
            "tools": list(map(flat, self.tools)),
            "tool_choice": self.forced and {"type": "function", "name": self.forced},
            "text": self.schema and schema,
        }

    def body(self, api, turn):
        own = {CHAT: self.chat, MESSAGES: self.messages, RESPONSES: self.responses}[api](turn)
        given = {key: value for key, value in own.items() if value}
        return given | {"n_predict": self.tokens, "seed": 1, "store": False} | self.fields


def passage(number, length):
    at = number * length % (len(TEXT) - length)
    return TEXT[at : at + length]


def catalogue(count, length=300, **more):
    return [function(f"tool_{n}", description=passage(n, length), **more) for n in range(count)]


def form(count):
    return closed(**{f"field_{n}": {"type": "string", "maxLength": 12} for n in range(count)})


def reply(tokens, **fields):
    return Ask(tokens=tokens, fields={"ignore_eos": True} | fields)


def laid_out(**parts):
    return Ask(fields={"reprise": parts})


def only(ask, *apis):
    ask.apis = apis
    return ask


def with_handle(server, size):
    made = server.send("/v1/caches", {"system": TEXT[:size]})[1]
    return Ask(system="", fields={"reprise": {"cache": made["id"]}})


def continued(server, rounds):
    body = Ask(rounds=rounds, fields={"store": True}).body(RESPONSES, "And?")
    fields = {"store": True, "previous_response_id": server.send(RESPONSES, body)[1]["id"]}
    return Ask(fields=fields, apis=(RESPONSES,))


def features(server):
    """For each: a small and a large size, and the request of a size."""
    return {
        "tool results": (2, 200, lambda n: Ask(rounds=n, tools=catalogue(12, 1000))),
        "stored results": (
            2,
            200,
            lambda n: only(Ask(rounds=n, fields={"store": True}), RESPONSES),
        ),
        "continued results": (2, 200, lambda n: continued(server, n)),
        "counted results": (2, 200, lambda n: Ask(rounds=n, counts=True)),
        "compacted results": (
            20,
            200,
            lambda n: Ask(rounds=n, fields={"reprise": {"compact_at": 4000}}),
        ),
        "system bytes": (1000, 400_000, lambda n: Ask(system=TEXT[:n])),
        "stabilized bytes": (
            1000,
            400_000,
            lambda n: Ask(
                system=f"Today is Monday.\n{TEXT[:n]}", fields={"reprise": {"stabilize": True}}
            ),
        ),
        "handle bytes": (1000, 400_000, lambda n: with_handle(server, n)),
        "tools": (5, 500, lambda n: Ask(tools=catalogue(n))),
        "strict tools": (5, 500, lambda n: Ask(tools=catalogue(n, strict=True), tokens=16)),
        "forced among tools": (
            5,
            500,
            lambda n: Ask(tools=catalogue(n), forced="tool_3", tokens=16),
        ),
        "deferred tools": (
            20,
            5000,
            lambda n: Ask(
                tools=catalogue(n, defer_loading=True),
                fields={"reprise": {"tool_search": "message"}},
            ),
        ),
        "skills": (2, 200, lambda n: laid_out(skills=[f"skill-{k}" for k in range(n)])),
        "sources": (5, 2000, lambda n: laid_out(sources=[passage(k, 150) for k in range(n)])),
        "blended sources": (
            3,
            30,
            lambda n: laid_out(sources=[passage(k, 2000) for k in range(n)], reuse="blend"),
        ),
        "volatile values": (
            2,
            1000,
            lambda n: laid_out(volatile={f"key_{k}": k for k in range(n)}),
        ),
        "reply tokens": (16, 1024, reply),
        "streamed tokens": (16, 1024, lambda n: reply(n, stream=True)),
        "top-p tokens": (16, 1024, lambda n: reply(n, top_p=0.95)),
        "top-k tokens": (16, 1024, lambda n: reply(n, top_k=20, top_p=0.95, min_p=0.01)),
        "penalised tokens": (16, 1024, lambda n: reply(n, repeat_penalty=1.1, presence_penalty=1)),
        "scored tokens": (16, 1024, lambda n: only(reply(n, logprobs=True, top_logprobs=20), CHAT)),
        "choices of 16 tokens": (2, 64, lambda n: only(reply(16, n=n), CHAT)),
        "stops in 1,024 tokens": (
            1,
            64,
            lambda n: Ask(
                stops=[passage(k, 200) for k in range(n)],
                tokens=1024,
                fields={"ignore_eos": True},
                apis=(CHAT, MESSAGES),
            ),
        ),
        "schema's fields": (2, 200, lambda n: Ask(schema=form(n), tokens=1024)),
        "pattern's tokens": (
            16,
            1024,
            lambda n: Ask(tokens=n, fields={"guided_regex": "[a-z ]{9000}"}),
        ),
    }


def milliseconds(server, path, body):
    data = json.dumps(body).encode()
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    start = time.perf_counter()
    connection.request("POST", path, data)
    response = connection.getresponse()
    text = response.read()
    total = 1000 * (time.perf_counter() - start)
    assert response.status == 200, text
    if path in COUNTERS:
        line = server.await_log(response.headers["x-reprise-id"] + r" prompt=.* prefill=([\d.]+)")
        total -= float(line[1])
    time.sleep(0.1)  # The server prepares the next turn meanwhile.
    return total


def cell(server, ask, api):
    if api not in ask.apis:
        return ""
    path = api + COUNTERS[api] * ask.counts
    turns = (f"{number} And the loop in {api}?" for number in range(1 + REPEATS))
    first, *further = (milliseconds(server, path, ask.body(api, turn)) for turn in turns)
    return f"{first:.1f}, {statistics.median(further):.1f}"


def write_model(folder, chat_template):
    tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
    tags = re.findall(r"<\|\w+\|?>|<\w+\|>|\[/?[A-Z_]+\]", chat_template)
    tokenizer.add_tokens(sorted(set(tags)), special_tokens=True)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=262144,
    )
    transformers.set_seed(0)
    for part in tokenizer, transformers.LlamaForCausalLM(config):
        part.save_pretrained(folder)


def measure(folder, name="qwen3", *chosen):
    flags = template(name)
    write_model(folder / "model", flags[1].read_text())
    for number in range(SKILLS):
        write_skill(folder / "skills", f"skill-{number}", passage(number, 1000))
    print(f"{'':30}" + "".join(f"{api:>22}" for api in COUNTERS))
    for feature in chosen or features(None):
        skills = ["--skills", folder / "skills"] * (feature == "skills")
        with Server(folder / "model", *flags, *skills) as server:
            if skills:
                server.await_log("skills: warm", 300)
            *sizes, make = features(server)[feature]
            for size in sizes:
                ask = make(size)
                cells = "".join(f"{cell(server, ask, api):>22}" for api in COUNTERS)
                print(f"{size:>7} {feature:22}{cells}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REPRISE_CACHE_DIR"] = scratch
        measure(Path(scratch), *sys.argv[1:])
