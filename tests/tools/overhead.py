"""overhead.py [TEMPLATE]: times a short turn in a warm conversation, less the engine's time.

The model has a real vocabulary and template, and one small layer of random weights.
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
from pathlib import Path

import transformers

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from harness import REAL_MODEL, Server, template, user  # noqa: E402
from tools import call, flat, for_anthropic, function  # noqa: E402

TEXT = "".join(pydoc_data.topics.topics.values())
TOOLS = [function(f"tool_{number}", description=TEXT[:1000]) for number in range(12)]
ROUNDS = [
    (f"id{at}", {"path": f"src/{at}.py"}, TEXT[at : at + 1720]) for at in range(0, 344_000, 1720)
]
MARK = {"cache_control": {"type": "ephemeral"}}


def chat(turn):
    messages = user("Go")
    for id, arguments, result in ROUNDS:
        messages.append({"role": "assistant", "tool_calls": [call(id, "tool_0", arguments)]})
        messages.append({"role": "tool", "tool_call_id": id, "content": result})
    return {"messages": messages + user(turn), "tools": TOOLS}


def messages(turn):
    turns = user("Go")
    for id, arguments, result in ROUNDS:
        use = {"type": "tool_use", "id": id, "name": "tool_0", "input": arguments}
        turns += [{"role": "assistant", "content": [use]}]
        turns += user([{"type": "tool_result", "tool_use_id": id, "content": result}])
    return {"messages": turns + user(turn), "tools": list(map(for_anthropic, TOOLS))} | MARK


def responses(turn):
    items = user("Go")
    for id, arguments, result in ROUNDS:
        items.append(
            {"type": "function_call", "call_id": id} | call(id, "tool_0", arguments)["function"]
        )
        items.append({"type": "function_call_output", "call_id": id, "output": result})
    return {"input": items + user(turn), "tools": list(map(flat, TOOLS)), "store": False}


def overhead(server, path, body):
    data = json.dumps(body | {"n_predict": 1}).encode()
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    start = time.perf_counter()
    connection.request("POST", path, data)
    reply = connection.getresponse()
    text = reply.read()
    total = 1000 * (time.perf_counter() - start)
    assert reply.status == 200, text
    line = server.await_log(reply.headers["x-reprise-id"] + r" prompt=(\d+).* prefill=([\d.]+)")
    time.sleep(0.2)
    return total - float(line[2]), line[1]


with tempfile.TemporaryDirectory() as folder:
    os.environ["REPRISE_CACHE_DIR"] = folder
    tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
    flags = template(sys.argv[1] if sys.argv[1:] else "qwen3")
    tags = re.findall(r"<\|\w+\|?>|<\w+\|>|\[/?[A-Z_]+\]", flags[1].read_text())
    tokenizer.add_tokens(sorted(set(tags)), special_tokens=True)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=131072,
    )
    for part in tokenizer, transformers.LlamaForCausalLM(config):
        part.save_pretrained(folder + "/model")
    with Server(folder + "/model", *flags) as server:
        for path, body in (
            ("/v1/chat/completions", chat),
            ("/v1/messages", messages),
            ("/v1/responses", responses),
        ):
            runs = [overhead(server, path, body(f"{number} And {path}?")) for number in range(22)]
            median = statistics.median(ms for ms, _ in runs[1:])
            print(f"{path}: {median:.1f} ms at {runs[0][1]} tokens")
