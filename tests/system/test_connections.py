"""HTTP on the wire, and a server that runs out of threads."""

import http.client
import json
import re
import resource
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import Gateway, answers, wait_for

PROMPT = b'{"prompt": "abc"}'


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rsplit(":", 1)[1])), 30)


def head(line, *headers):
    return "\r\n".join([line, "Host: localhost", *headers, "", ""]).encode()


def reply_from(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.load(reply)


def until_closed(server, request):
    with connect(server) as connection:
        connection.sendall(request)
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def test_a_body_follows_its_100_continue_and_a_refused_one_is_not_asked_for(tiny):
    def ask(size):
        return head("POST /tokenize HTTP/1.1", "Expect: 100-continue", f"Content-Length: {size}")

    with connect(tiny) as connection:
        connection.sendall(ask(len(PROMPT)))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(PROMPT)
        assert reply_from(connection) == tiny.send("/tokenize", PROMPT)
        connection.sendall(ask(1 << 40))
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_chunked_body_is_read_up_to_the_limit(tiny):
    def send(*chunks):
        with connect(tiny) as connection:
            connection.sendall(head("POST /tokenize HTTP/1.1", "Transfer-Encoding: chunked"))
            for chunk in *chunks, b"":
                connection.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            return reply_from(connection)

    assert send(PROMPT[:5], PROMPT[5:], b" " * (1 << 20)) == tiny.send("/tokenize", PROMPT)
    assert send(*[b" " * (1 << 20)] * 40)[0] == 413


def test_pipelined_requests_are_answered_in_order_and_head_gets_no_body(tiny):
    lines = "HEAD /", "HEAD /health", "POST /tokenize", "GET /nowhere"
    requests = b"".join(head(line + " HTTP/1.1") for line in lines)
    replies = until_closed(tiny, requests + head("GET /health HTTP/1.1", "Connection: close"))
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200", b"200", b"400", b"404", b"200"]
    assert replies.count(b"\r\n\r\nHTTP/1.1") == 2


def test_an_empty_line_between_requests_is_passed_over(tiny):
    first = head("POST /tokenize HTTP/1.1", f"Content-Length: {len(PROMPT)}") + PROMPT
    replies = until_closed(
        tiny, first + b"\r\n" + head("GET /health HTTP/1.1", "Connection: close")
    )
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200", b"200"]


def test_a_stream_in_http_1_0_has_no_chunks_and_ends_with_its_connection(tiny):
    body = b'{"prompt": "a", "max_tokens": 2, "stream": true}'
    request = head("POST /v1/completions HTTP/1.0", f"Content-Length: {len(body)}") + body
    events = until_closed(tiny, request).split(b"\r\n\r\n")[1]
    assert b"\r\n" not in events and events.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize(
    "headers",
    [
        ["no colon"],
        ["Content-Length: -1"],
        ["Content-Length: 1", "Content-Length: 2"],
        ["Content-Length: 5", "Transfer-Encoding: chunked"],
        ["Transfer-Encoding: gzip"],
        [f"x-{i}: {'a' * 8000}" for i in range(9)],
    ],
    ids=lambda headers: " ".join(headers)[:40],
)
def test_an_unreadable_request_gets_its_apis_error_and_ends_its_connection(tiny, headers):
    request = head("POST /v1/messages HTTP/1.1", *headers) + head("GET /health HTTP/1.1")
    reply, body = until_closed(tiny, request).split(b"\r\n\r\n")
    assert reply.startswith(b"HTTP/1.1 400") and json.loads(body)["type"] == "error"


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_connections_that_idle_or_still_send_have_no_thread(tiny):
    threads = Path(f"/proc/{tiny.process.pid}/task")
    before = len(list(threads.iterdir()))
    request = head("POST /tokenize HTTP/1.1", f"Content-Length: {len(PROMPT)}") + PROMPT
    with ExitStack() as held:
        for sent in [0, 10, -1] * 100:
            last = held.enter_context(connect(tiny))
            last.sendall(request[:sent])
        last.sendall(request[-1:])
        assert reply_from(last)[0] == 200
        assert len(list(threads.iterdir())) <= before + 1


def exhaust(server, stack):
    """Leaves room for a few threads' stacks, and sends requests that wait until one is dropped."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    limit = (int(re.search(r"VmSize:\s*(\d+)", status)[1]) << 10) + (64 << 20)
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    for _ in range(100):
        last = stack.enter_context(connect(server))
        last.sendall(head("GET /v1/models HTTP/1.1"))
    assert last.recv(1) == b""


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process with prlimit")
def test_a_connection_with_no_thread_is_refused_and_the_server_goes_on(tiny):
    with ExitStack() as until_stopped, Gateway(tiny.url) as server:
        with tiny.paused(), ExitStack() as waiting:
            exhaust(server, waiting)
        assert "no thread can be started" in server.log
        wait_for(lambda: answers(server.url + "/health"))
        assert server.complete("a", max_tokens=1).usage.completion_tokens == 1
        until_stopped.enter_context(tiny.paused())
        exhaust(server, until_stopped)
