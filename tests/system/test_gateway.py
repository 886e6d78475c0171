"""The gateway as a proxy: what passes, what fails, and what is never kept."""

import gzip
import http.client
import json
import queue
import random
import select
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from harness import (
    LLAMA_TOOLS,
    Gateway,
    Server,
    answers,
    cached,
    failure,
    free_port,
    report,
    user,
    wait_for,
)
from mock_server import QuietHandler, serving
from providers import event_bytes
from workloads import system

CHAT = "/v1/chat/completions"
USAGE = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 4}}
CHUNK = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
CHUNK["choices"] = [{"index": 0, "delta": {"content": "a"}}]
BODY = json.dumps({"messages": user("Hi")}).encode()


class Scripted(QuietHandler):
    """Notes each request, and leaves the reply to `server.reply`."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.seen.append((self.command, self.path, self.headers, self.body))
        self.server.reply(self)

    do_GET = do_HEAD = do_PUT = do_PATCH = do_DELETE = do_POST

    def begin_stream(self, *pieces, chunked=True):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header(
            *(("Transfer-Encoding", "chunked") if chunked else ("Connection", "close"))
        )
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece) if chunked else piece)

    def await_hang_up(self):
        self.close_connection = True
        return bool(select.select([self.connection], [], [], 30)[0])


@pytest.fixture
def upstream():
    with serving(Scripted) as server:
        server.seen = []
        server.reply = lambda self: self.answer(200, json.dumps({"usage": USAGE}).encode())
        yield server


@pytest.fixture
def gateway(upstream):
    with Gateway(upstream.url + "/base/") as gateway:
        yield gateway


def begin(server, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
    connection.request(method, path, body, headers or {})
    return connection


def fetch(*arguments):
    reply = begin(*arguments).getresponse()
    reply.body = reply.read()
    return reply


@pytest.mark.parametrize(
    "method, path, body, more",
    [
        ("POST", CHAT + "?a=%2F+b", b' {"messages":\r\n[1.0, "reprise"]} ', {}),
        ("POST", "/v1/messages", b"{broken", {"anthropic-beta": "a,b"}),
        (
            "POST",
            "/v1/files",
            b"--x\r\n\0\xff",
            {"Content-Type": "multipart/form-data; boundary=x"},
        ),
        ("POST", "/v1/responses", b"(\xb5/\xfd", {"Content-Encoding": "zstd"}),
        ("PUT", "/a%20b//c", b"x" * (40 << 20), {}),
        ("PATCH", "/v1beta/cachedContents/1", b"{}", {}),
        ("DELETE", "/v1/caches/1", None, {}),
        ("GET", "/v1/models", None, {"Range": "bytes=0-1"}),
        ("HEAD", "/v1/models", None, {}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_request_and_its_reply_pass_untouched(upstream, gateway, method, path, body, more):
    theirs = {"Content-Type": "a/b", "Retry-After": "7", "x-request-id": "up", "Location": "/%41"}
    upstream.reply = lambda self: self.answer(429, b"\xffslow down", theirs)
    sent = {"Authorization": "Bearer k", "Cookie": "a=%3B%0A", "Accept-Encoding": "gzip"} | more
    reply = fetch(gateway, method, path, body, sent)
    ((seen_method, seen_path, headers, seen_body),) = upstream.seen
    assert (seen_method, seen_path, seen_body) == (method, "/base" + path, body or b"")
    del headers["Host"], headers["Content-Length"]
    assert dict(headers) == {name.lower(): value for name, value in sent.items()}
    assert (reply.status, reply.body) == (429, b"" if method == "HEAD" else b"\xffslow down")
    assert {name: reply.headers[name] for name in theirs} == theirs
    assert reply.headers["Content-Length"] == "10" and reply.headers["x-reprise-id"]


def test_a_stream_passes_event_by_event_and_byte_for_byte(upstream, gateway):
    first, rest = b': hi\r\n\r\ndata: {"a":\r\ndata: 1}\r\n\r\n', event_bytes({"usage": USAGE})
    rest += b"data: [DONE]\n\nno event"
    has_come = threading.Event()

    def reply(self):
        self.begin_stream(first[:9], first[9:])
        assert has_come.wait(30)
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(rest), rest))

    upstream.reply = reply
    stream = begin(gateway, "POST", CHAT, BODY).getresponse()
    assert stream.read(len(first)) == first
    has_come.set()
    assert stream.read() == rest
    record = gateway.send("/v1/cache/requests/" + stream.headers["x-reprise-id"])[1]
    assert (record["prompt_tokens"], record["cached_tokens"]) == (9, 4)


@pytest.mark.parametrize(
    "body", [b'{"cache_salt": 5}', b'{"cache_salt": "b"}', b'{"cache_salt": "a", "x": NaN}']
)
def test_a_salt_that_might_be_lost_is_refused(upstream, gateway, body):
    assert fetch(gateway, "POST", CHAT, body, {"x-request-id-cache-salt": "a"}).status == 400
    assert not upstream.seen


def test_a_compressed_reply_passes_and_is_read(upstream, gateway):
    packed = gzip.compress(json.dumps({"usage": USAGE}).encode())
    upstream.reply = lambda self: self.answer(200, packed, {"Content-Encoding": "gzip"})
    assert fetch(gateway, "POST", CHAT, BODY, {"Accept-Encoding": "br, gzip"}).body == packed
    assert upstream.seen[0][2]["Accept-Encoding"] == "gzip"
    assert gateway.last_record()["cached_tokens"] == 4


def test_unreported_usage_is_unknown_and_its_fix_is_named(upstream, gateway):
    for usage, prompt, fix in (None, None, "include_usage"), ({"prompt_tokens": 9}, 9, "vLLM"):
        text = json.dumps({"usage": usage}).encode()
        upstream.reply = lambda self, text=text: self.answer(200, text)
        fetch(gateway, "POST", CHAT, BODY)
        record = gateway.last_record()
        assert (record["prompt_tokens"], record["cached_tokens"]) == (prompt, None)
        assert record["cost"] is None and fix in record["upstream"]["advice"]
    summary = gateway.send("/v1/cache/summary")[1]
    assert (summary["totals"]["unreported_requests"], summary["totals"]["input_tokens"]) == (2, 0)
    assert "vLLM" in summary["usage_advice"]


def test_a_missing_count_is_zero_only_for_a_model_that_has_reported_one(upstream, gateway):
    def recorded(model, usage):
        upstream.reply = lambda self: self.answer(200, json.dumps({"usage": usage}).encode())
        fetch(gateway, "POST", CHAT, json.dumps({"model": model, "messages": user("Hi")}).encode())
        return gateway.last_record()["cached_tokens"]

    assert recorded("one", USAGE) == 4
    assert recorded("another", {"prompt_tokens": 9}) is None
    assert recorded("one", {"prompt_tokens": 9}) == 0


def test_an_upstream_that_refuses_or_stalls_gives_each_apis_error(upstream):
    with Gateway(f"http://127.0.0.1:{free_port()}") as gateway:
        with pytest.raises(anthropic.InternalServerError, match="connect") as raised:
            gateway.message(user("Hi"))
        assert raised.value.status_code == 502
        status, body = gateway.send("/v1beta/models/m:generateContent", {"contents": []})
        assert (status, body["error"]["status"]) == (502, "UNAVAILABLE")
        assert gateway.send("/health")[0] == 200
    upstream.reply = Scripted.await_hang_up
    with Gateway(upstream.url, "--upstream-timeout", 1) as gateway:
        status, body = gateway.send(CHAT, BODY)
        assert (status, body["error"]["code"]) == (504, "upstream_timeout")
        assert gateway.last_record()["upstream"]["status"] is None


@pytest.mark.parametrize("how", ["dies", "closes", "stalls"])
def test_a_stream_that_breaks_ends_with_an_error_that_clients_raise(upstream, how):
    def reply(self):
        self.begin_stream(b": open\n\n", b'data: {"half', chunked=how != "closes")
        self.close_connection = how != "stalls" or self.await_hang_up()

    upstream.reply = reply
    with Gateway(upstream.url, "--upstream-timeout", 1) as gateway:
        for ask in gateway.chat, gateway.respond, gateway.message:
            with pytest.raises((openai.APIError, anthropic.APIError), match="upstream has failed"):
                list(ask(user("Hi"), stream=True))
        assert len(upstream.seen) == 3


def test_stopping_ends_an_open_request_with_an_error(upstream):
    upstream.reply = Scripted.await_hang_up
    with ThreadPoolExecutor() as pool:
        with Gateway(upstream.url) as gateway:
            waiting = pool.submit(gateway.send, CHAT, BODY)
            wait_for(lambda: upstream.seen)
        status, body = waiting.result()
    assert (status, body["error"]["message"]) == (503, "the server is stopping")


def test_nothing_is_sent_twice_and_no_cut_reply_passes_for_whole(upstream, gateway):
    assert fetch(gateway, "POST", CHAT, BODY).status == 200
    upstream.reply = lambda self: setattr(self, "close_connection", True)
    assert fetch(gateway, "POST", CHAT, BODY).status == 502
    assert len(upstream.seen) == 2

    def reply(self):
        self.answer(200, b"x" * int(self.body), sent=5)
        self.close_connection = True

    upstream.reply = reply
    assert fetch(gateway, "POST", "/file", b"10").status == 502
    with pytest.raises(http.client.IncompleteRead):
        fetch(gateway, "POST", "/file", b"10000000")


def test_a_client_that_does_not_read_holds_up_no_other_and_loses_nothing(upstream, gateway):
    large = random.Random(0).randbytes(40 << 20)
    upstream.reply = lambda self: self.answer(200, large if "large" in self.path else b"small")
    unread = begin(gateway, "GET", "/large").getresponse()
    assert all(fetch(gateway, "GET", "/small").body == b"small" for _ in range(20))
    assert unread.read() == large


def test_an_upstreams_connection_is_not_used_again_after_events(upstream, gateway):
    ports = []

    def reply(self):
        ports.append(self.client_address[1])
        self.begin_stream(b"data: [DONE]\n\n", b"")

    upstream.reply = reply
    for _ in range(3):
        assert fetch(gateway, "POST", CHAT, BODY).body == b"data: [DONE]\n\n"
    assert len(set(ports)) == 3


@pytest.mark.parametrize("begun", [False, True])
def test_a_client_that_leaves_cancels_the_upstreams_request(upstream, gateway, begun):
    hung_up = queue.Queue()

    def reply(self):
        if begun:
            self.begin_stream(event_bytes(CHUNK))
        hung_up.put(self.await_hang_up())

    upstream.reply = reply
    connection = begin(gateway, "POST", CHAT, BODY)
    wait_for(lambda: upstream.seen)
    connection.close()
    assert hung_up.get(timeout=60)
    gateway.await_log("end=cancelled")


def test_a_providers_key_goes_there_only_and_ours_does_not(upstream, folder, tmp_path):
    log = tmp_path / "log.jsonl"
    flags = "--api-key", "ours", "--api-key", "other", "--record", log, "--optimize"
    with Gateway(upstream.url, *flags, folder=folder) as gateway:
        keys = {"Authorization": "Bearer SECRET", "x-api-key": "SECRET", "x-goog-api-key": "SECRET"}
        refused = fetch(gateway, "POST", CHAT, BODY, {"Authorization": "Bearer ours"})
        assert refused.status == 401 and b"x-reprise-key" in refused.body and not upstream.seen
        reply = fetch(gateway, "POST", CHAT + "?key=SECRET", BODY, keys | {"x-reprise-key": "ours"})
        assert "ours" not in str(upstream.seen) and str(upstream.seen[0][2]).count("SECRET") == 3
        path = "/v1/cache/requests/" + reply.headers["x-reprise-id"]
        statuses = [gateway.send(path, None, {"x-reprise-key": k})[0] for k in ("ours", "other")]
        assert statuses == [200, 404] and "SECRET" not in gateway.log
    stored = [file for file in [log, *folder.rglob("*")] if file.is_file()]
    assert not any(b"SECRET" in file.read_bytes() for file in stored)
    assert report("explain", log)["cached_tokens"] == 4 and log.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("url", ["api.example", "ftp://127.0.0.1", "http://a:SECRET@127.0.0.1"])
def test_an_unusable_upstream_is_refused(url):
    message = failure("gateway", "--upstream", url, "--port", 0)
    assert "--upstream" in message and "SECRET" not in message


def test_sigterm_lets_open_streams_finish(upstream, gateway):
    may_end = threading.Event()

    def reply(self):
        self.begin_stream(event_bytes(CHUNK))
        may_end.wait(30)
        self.wfile.write(b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n")

    upstream.reply = reply
    with ThreadPoolExecutor(100) as pool:
        streams = [*pool.map(lambda _: gateway.chat(user("Hi"), stream=True), range(100))]
    gateway.process.send_signal(signal.SIGTERM)
    gateway.await_log("finishing 100 open")
    assert gateway.send("/health")[0] == 503
    may_end.set()
    assert all(len(list(stream)) == 1 for stream in streams)
    assert gateway.process.wait(30) == 0


@pytest.fixture(scope="module")
def llama_server(tiny_file):
    port = free_port()
    command = [LLAMA_TOOLS / "llama-server", "-m", tiny_file, "--port", str(port), "-ngl", "0"]
    with subprocess.Popen([*command, "-c", "8192"], stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
        yield f"http://127.0.0.1:{port}"
        process.kill()


def test_a_deletion_erases_its_senders_excerpts_whatever_the_upstream_answers(tiny_file):
    def delete(word, key):
        path = f"/v1/responses/{ids[word]}"
        return gateway.send(path, headers={"Authorization": f"Bearer {key}"}, method="DELETE")[0]

    def is_shown(word):
        return word in json.dumps(gateway.send("/v1/cache/requests")[1])

    with Server(tiny_file) as server, Gateway(server.url) as gateway:
        ids, rules = {}, system(300)[0]["content"]
        for word in "marlin", "herring", "trout", "perch":
            text = f"{word} 09:41 {rules}"
            ids[word] = gateway.respond("Go", instructions=text, max_output_tokens=1).id
        key = gateway.client.api_key
        server.client.responses.delete(ids["herring"])
        assert delete("herring", "another") == 404 and is_shown("herring")
        assert delete("herring", key) == 404 and not is_shown("herring")
        server.kill()
        assert is_shown("perch")
        assert delete("perch", key) == 502 and not is_shown("perch")


@pytest.mark.parametrize("provider", ["reprise", "llama-server"])
def test_a_real_servers_hits_and_misses_are_read(tiny, llama_server, provider, tmp_path):
    fields = {"max_tokens": 2, "logit_bias": {ord("a"): 100}}

    def messages(minute, question):
        rules = f"Current time: 10:{minute}\n{system(400)[0]['content']}"
        return [{"role": "system", "content": rules}, *user(question)]

    url, log = tiny.url if provider == "reprise" else llama_server, tmp_path / "log.jsonl"
    with Gateway(url, "--optimize", "--record", log) as gateway:
        gateway.chat(messages(10, "One"), **fields)
        reply = gateway.chat(messages(10, "Two"), **fields)
        record = gateway.last_record()
        assert record["cached_tokens"] == cached(reply) > 1000 and record["miss"] is None
        assert record["upstream"]["provider"] == provider
        assert all(
            chunk.choices for chunk in gateway.chat(messages(11, "3"), stream=True, **fields)
        )
        record = gateway.last_record()
        assert record["miss"]["reason"] == "timestamp" and record["output_tokens"] == 2
        for minute in 12, 13:
            stable = {"reprise": {"stabilize": True}}
            reply = gateway.chat(messages(minute, "Four"), extra_body=stable, **fields)
        assert cached(reply) > 0.95 * reply.usage.prompt_tokens
        assert gateway.last_record()["miss"] is None
    assert len(report("bench", "replay", log, "--url", tiny.url)["requests"]) == 5
