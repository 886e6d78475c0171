"""Many clients at once, in small budgets: soak.py [--agents] [SECONDS [CLIENTS [MODEL [FLAG...]]]]

By default they chat, stall and hang up. With --agents, their prompts total ten times --cache-ram.
"""

import collections
import contextlib
import functools
import json
import os
import random
import re
import socket
import sys
import tempfile
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Server, report, wait_for, write_tiny

TENANTS = ["sk-one", "sk-two", "sk-three", "sk-four"]
APIS = ["/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/completions"]
WORDS = ["read", "the", "file", "and", "fix", "its", "test", "then", "run", "all", "again", "now"]
# A reply that takes this long has hung.
PATIENCE = 300
# An agent's first prompt has at least so many tokens, which no other agent shares.
AGENT_TOKENS = 320


def words(seed, count):
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def request_for(api, system, turns, seed, most):
    messages = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]
    if api == "/v1/messages":
        body = {"system": system, "messages": messages, "max_tokens": most}
    elif api == "/v1/responses":
        body = {"instructions": system, "input": messages, "max_output_tokens": most}
    elif api == "/v1/completions":
        body = {"prompt": "\n".join([system, *turns]), "max_tokens": most}
    else:
        body = {"messages": [{"role": "system", "content": system}, *messages], "max_tokens": most}
    return body | {"model": "any", "seed": seed, "stream": True}


def text_of(event):
    assert "error" not in event or event["error"] is None, event
    if event.get("type") == "response.output_text.delta":
        return event["delta"]
    if event.get("type") == "content_block_delta":
        return event["delta"].get("text", "")
    choice = (event.get("choices") or [{}])[0]
    return choice.get("text") or choice.get("delta", {}).get("content") or ""


def send(url, api, body, key, lines=None, pause=0.0):
    """A reply's text, or None if it was left after so many lines."""
    request = urllib.request.Request(url + api, json.dumps(body).encode(), {"x-api-key": key})
    text = ""
    with urllib.request.urlopen(request, timeout=PATIENCE) as reply:
        for number, line in enumerate(reply):
            if number == lines:
                return None
            if line.startswith(b"data: {"):
                text += text_of(json.loads(line[6:]))
                time.sleep(pause)
    return text


def hang_up(url, api, body, key, after):
    """Leaves before reading anything, often while the request waits or is prefilled."""
    data = json.dumps(body).encode()
    head = f"POST {api} HTTP/1.1\r\nHost: localhost\r\nx-api-key: {key}\r\n"
    with socket.create_connection(("127.0.0.1", int(url.rsplit(":", 1)[1]))) as connection:
        connection.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        time.sleep(after)


def client(server, deadline, number):
    url, dice = server.url, random.Random(number)
    counts, answers = collections.Counter(), []
    while time.monotonic() < deadline:
        api = dice.choice(APIS)
        key, system, turns = dice.choice(TENANTS[:3]), words(dice.randrange(4), 150), []
        for _ in range(dice.randint(1, 8)):
            turns.append(words(dice.random(), dice.randint(3, 40)))
            body = request_for(api, system, turns, dice.randrange(1000), dice.randint(16, 48))
            way = dice.choices(["whole", "slow", "cancelled", "hung up"], [14, 2, 2, 1])[0]
            text = None
            try:
                if way == "hung up":
                    hang_up(url, api, body, key, dice.random() / 5)
                else:
                    lines = dice.randrange(12) if way == "cancelled" else None
                    text = send(url, api, body, key, lines, 0.05 if way == "slow" else 0)
            except urllib.error.HTTPError as error:
                assert error.code == 429, error.read()
                way = "refused"
                time.sleep(dice.random() * int(error.headers["Retry-After"]))
            counts[way] += 1
            if text is not None and (len(answers) < 2 or dice.random() < 0.02):
                answers.append((api, body, key, text))
            turns.append(text or "Done.")
            if time.monotonic() > deadline:
                break
    return counts, answers


def agent(server, deadline, number):
    """Does tasks of a few turns on its own long prompt. Any status but 200 is a failure."""
    dice = random.Random(number)
    counts, answers = collections.Counter(), []
    api, key = dice.choice(APIS), TENANTS[number % len(TENANTS)]

    def tokens_in(text):
        return len(server.send("/tokenize", {"prompt": text}, {"x-api-key": key})[1]["tokens"])

    system = f"{number}"
    while tokens_in(system) < AGENT_TOKENS:
        system += " " + words(dice.random(), 20)
    turns = []
    while time.monotonic() < deadline:
        turns = [*(turns if len(turns) < 6 else []), words(dice.random(), 5)]
        body = request_for(api, system, turns, dice.randrange(1000), dice.randint(50, 100))
        text = send(server.url, api, body, key)
        counts.update(["whole", key])
        if len(answers) < 1 or dice.random() < 0.02:
            answers.append((api, body, key, text))
        turns.append(text or "Done.")
    return counts, answers


def fill_text_caches(url):
    """The server remembers 64 MiB of recent text twice over. Growth after this is a leak."""
    start = words(0, 3000)[:12_000]
    for number in range(1500):
        body = request_for("/v1/messages", f"{start} {number}", ["Go"], 0, 1)
        send(url, "/v1/messages", body, TENANTS[0])


def usage_of(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1024


def soak(model, seconds, clients, *flags, agents=False):
    """Fails at a wrong answer, an error or a hang."""
    keys = [word for key in TENANTS for word in ("--api-key", key)]
    token_bytes = report("plan", model)["kv_bytes_per_token"]
    ram, disk, queue = 16_384, 65_536, clients // 2
    if agents:
        ram, disk, queue = clients * AGENT_TOKENS // 10, clients * AGENT_TOKENS * 4, 4 * clients
    small = ["--cache-ram", ram * token_bytes, "--cache-disk", disk * token_bytes]
    small += ["--ledger-size", "1MiB", "--max-queue", queue]
    memory, counts, answers = [], collections.Counter(), []
    with Server(model, *keys, *small, *flags) as server, ThreadPoolExecutor(clients) as pool:
        if seconds >= 60 and not agents:
            fill_text_caches(server.url)
        deadline = time.monotonic() + seconds
        play = functools.partial(agent if agents else client, server, deadline)
        results = pool.map(play, range(clients))
        for _ in range(10):
            time.sleep(seconds / 10)
            with contextlib.suppress(FileNotFoundError):
                memory.append(usage_of(server.process))
        for own_counts, own_answers in results:
            counts += own_counts
            answers += own_answers
        load = functools.partial(server.send, "/get_load", headers={"x-api-key": TENANTS[0]})
        wait_for(lambda: load()[1][0]["num_reqs"] == 0)
        counts.update(re.findall(r" (disk|preempted|guessed)=", server.log))
        assert "end=failed" not in server.log and " error " not in server.log
    answers = random.Random(0).sample(answers, min(len(answers), 100 if agents else 500))
    with Server(model, *keys, "--no-prefix-cache", "--draft-tokens", 0, *flags) as cold:
        for api, body, key, text in answers:
            assert send(cold.url, api, body, key) == text, body
    return {"requests": counts, "same_as_cold": len(answers), "memory_mib": memory}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REPRISE_CACHE_DIR"] = scratch
        agents = sys.argv[1:2] == ["--agents"]
        given = sys.argv[1 + agents :]
        given += ([600, 128] if agents else [1800, 64])[len(given) :]
        chosen = given[2] if len(given) > 2 else write_tiny(Path(scratch) / "tiny.gguf")
        print(json.dumps(soak(chosen, int(given[0]), int(given[1]), *given[3:], agents=agents)))
