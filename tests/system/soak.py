"""Many clients at once, in small budgets. Any further flags are the server's.

By default they chat, stall and hang up. With --agents, their prompts total ten times --cache-ram.
"""

import argparse
import collections
import contextlib
import functools
import http.client
import json
import os
import random
import re
import shutil
import socket
import tempfile
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pictures
from harness import Server, new_cache_folder, report, wait_for, write_tiny

TENANTS = ["sk-one", "sk-two", "sk-three", "sk-four"]
APIS = ["/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/completions"]
WORDS = ["read", "the", "file", "and", "fix", "its", "test", "then", "run", "all", "again", "now"]
# A reply that takes this long has hung.
PATIENCE = 300
# An agent's first prompt has at least so many tokens, which no other agent shares.
AGENT_TOKENS = 320


def words(seed, count):
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def illustrated(api, turn):
    """The turn with a picture, which depends on its text alone. Some pictures recur."""
    dice = random.Random(random.Random(turn).randrange(300))
    image = pictures.noise(dice.randrange(1000), (dice.randint(9, 200), dice.randint(9, 200)))
    file = pictures.saved(image, dice.choice(["PNG", "JPEG", "WEBP", "GIF"]))
    name = {"/v1/messages": "messages", "/v1/responses": "responses"}.get(api, "chat")
    return [pictures.part(file, name), pictures.text(turn, name)]


def request_for(api, system, turns, seed, most, images=False):
    messages = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]
    for message in messages[::4] if images else []:
        message["content"] = illustrated(api, message["content"])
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


def client(server, deadline, number, images):
    """Yields what became of each request, and its text if all of that came."""
    url, dice = server.url, random.Random(number)
    while time.monotonic() < deadline:
        api = dice.choice(APIS)
        key, system, turns = dice.choice(TENANTS[:3]), words(dice.randrange(4), 150), []
        for _ in range(dice.randint(1, 8)):
            turns.append(words(dice.random(), dice.randint(3, 40)))
            body = request_for(
                api, system, turns, dice.randrange(1000), dice.randint(16, 48), images
            )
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
            yield [way], (api, body, key, text)
            turns.append(text or "Done.")
            if time.monotonic() > deadline:
                break


def agent(server, deadline, number, images):
    """Does tasks of a few turns on its own long prompt. Any status but 200 is a failure."""
    dice = random.Random(number)
    api, key = dice.choice(APIS), TENANTS[number % len(TENANTS)]

    def tokens_in(text):
        return len(server.send("/tokenize", {"prompt": text}, {"x-api-key": key})[1]["tokens"])

    system = f"{number}"
    while tokens_in(system) < AGENT_TOKENS:
        system += " " + words(dice.random(), 20)
    turns = []
    while time.monotonic() < deadline:
        turns = [*(turns if len(turns) < 6 else []), words(dice.random(), 5)]
        body = request_for(api, system, turns, dice.randrange(1000), dice.randint(50, 100), images)
        text = send(server.url, api, body, key)
        yield ["whole", key], (api, body, key, text)
        turns.append(text or "Done.")


def tally(role, server, deadline, images, number):
    """The counts of a client's requests, and a sample of its answers."""
    dice, counts, answers = random.Random(number), collections.Counter(), []
    try:
        for ways, answer in role(server, deadline, number, images):
            if server.killed:
                break
            counts.update(ways)
            if answer[-1] is not None and (len(answers) < 2 or dice.random() < 0.02):
                answers.append(answer)
    except urllib.error.HTTPError as error:
        raise AssertionError(error.read()) from error
    except (OSError, ValueError, http.client.HTTPException):
        if not server.killed:
            raise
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


def is_idle(server):
    return server.send("/get_load", headers={"x-api-key": TENANTS[0]})[1][0]["num_reqs"] == 0


def soak(model, seconds, clients, *flags, agents=False, images=False, kills=0):
    """Fails at a wrong answer, an error or a hang. After each kill, the clients start over."""
    keys = [word for key in TENANTS for word in ("--api-key", key)]
    token_bytes = report("plan", model)["kv_bytes_per_token"]
    ram, disk, queue = 16_384, 65_536, clients // 2
    if agents:
        ram = max(clients * AGENT_TOKENS // 10, 2048)  # One conversation has to fit.
        disk, queue = clients * AGENT_TOKENS * 4, 4 * clients
    small = ["--cache-ram", ram * token_bytes, "--cache-disk", disk * token_bytes]
    small += ["--ledger-size", "1MiB", "--max-queue", queue]
    memory, counts, answers = [], collections.Counter(), []
    folder, span = new_cache_folder(), seconds / (kills + 1)
    for left in range(kills, -1, -1):
        server = Server(model, *keys, *small, *flags, folder=folder)
        with server, ThreadPoolExecutor(clients) as pool:
            if span >= 60 and not agents:
                fill_text_caches(server.url)
            deadline = time.monotonic() + span * (2 if left else 1)
            play = functools.partial(tally, agent if agents else client, server, deadline, images)
            results = pool.map(play, range(clients))
            for _ in range(10):
                time.sleep(span / 10)
                with contextlib.suppress(FileNotFoundError):
                    memory.append(usage_of(server.process))
            if left:
                server.kill()
            for own_counts, own_answers in results:
                counts += own_counts
                answers += own_answers
            if not left:
                wait_for(functools.partial(is_idle, server))
            counts.update(re.findall(r" (disk|preempted|guessed)=", server.log))
            assert "end=failed" not in server.log and " error " not in server.log, server.log
    shutil.rmtree(folder)
    answers = random.Random(0).sample(answers, min(len(answers), 100 if agents else 500))
    with Server(model, *keys, "--no-prefix-cache", "--draft-tokens", 0, *flags) as cold:
        for api, body, key, text in answers:
            assert send(cold.url, api, body, key) == text, body
    return {"requests": counts, "same_as_cold": len(answers), "memory_mib": memory[-10:]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("seconds", type=int, nargs="?", default=1800)
    parser.add_argument("clients", type=int, nargs="?", default=64)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--agents", action="store_true")
    parser.add_argument("--images", action="store_true", help="the model needs a vision tower")
    parser.add_argument("--kills", type=int, default=0, help="of the server, under load")
    given, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REPRISE_CACHE_DIR"] = scratch
        model = given.model or write_tiny(Path(scratch) / "tiny.gguf")
        ways = {"agents": given.agents, "images": given.images, "kills": given.kills}
        print(json.dumps(soak(model, given.seconds, given.clients, *flags, **ways)))
