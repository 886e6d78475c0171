"""What a gateway adds to a request of 100 KB, and its memory with 500 open streams. For Linux.

Usage: gateway_load.py [FLAG...], with flags for the gateway.
"""

import contextlib
import json
import multiprocessing
import os
import re
import resource
import selectors
import socket
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from harness import Gateway
from workloads import prose

USAGE = b'{"usage": {"input_tokens": 25000, "cache_read_input_tokens": 0}}'
WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(USAGE), USAGE)
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
EVENT = b'data: {"type": "content_block_delta", "delta": {"text": "word"}}\n\n'
TURNS = [prose(195, turn) for turn in range(99)]


def upstream(listener):
    """Answers at once. A stream gets ten events a second, and never ends."""
    ready, received, streams, ticked = selectors.DefaultSelector(), {}, [], 0
    ready.register(listener, selectors.EVENT_READ)
    while True:
        for key, _ in ready.select(0.1):
            if (peer := key.fileobj) is listener:
                peer = listener.accept()[0]
                received[peer] = bytearray()
                ready.register(peer, selectors.EVENT_READ)
            elif not (data := peer.recv(1 << 20)):
                ready.unregister(peer)
            else:
                received[peer] += data
                head, _, body = received[peer].partition(b"\r\n\r\n")
                if body and len(body) == int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
                    received[peer].clear()
                    streams += [peer] * (b"?stream" in head)
                    peer.sendall(STREAM if b"?stream" in head else WHOLE)
        if time.monotonic() > ticked + 0.1:
            ticked = time.monotonic()
            for peer in streams:
                peer.sendall(EVENT)


def request(number, query=""):
    """Each is a conversation of its own, of 99 messages."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(TURNS)]
    messages[0]["content"] += str(number)
    body = json.dumps({"model": "claude-sonnet-5-5", "messages": messages}).encode()
    head = f"POST /v1/messages{query} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    return head.encode() + b"\r\n\r\n" + body


def connect(url):
    peer = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return peer


def milliseconds(peer, data, end=USAGE):
    start, reply = time.perf_counter(), b""
    peer.sendall(data)
    while end not in reply:
        reply += peer.recv(1 << 16)
    return 1000 * (time.perf_counter() - start)


def main():
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    with contextlib.ExitStack() as stack:
        os.environ["REPRISE_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = multiprocessing.Process(target=upstream, args=(listener,), daemon=True)
        process.start()
        gateway = stack.enter_context(Gateway(url, *sys.argv[1:]))
        stack.callback(process.kill)
        direct, through, times = connect(url), connect(gateway.url), []
        for number in range(2000):
            data = request(number)
            times.append([milliseconds(peer, data) for peer in (direct, through)])
        print(f"{len(data)} bytes a request")
        for share in 50, 99:
            alone, behind = np.percentile(times, share, axis=0)
            print(f"p{share}: {alone:.2f} ms directly, {behind:.2f} through the gateway")
        streams = [connect(gateway.url) for _ in range(500)]
        for number, peer in enumerate(streams):
            milliseconds(peer, request(number, "?stream"), EVENT)
        time.sleep(3)
        status = Path(f"/proc/{gateway.process.pid}/status").read_text()
        peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
        print(f"{len(streams)} open streams: at most {peak:.0f} MB")


if __name__ == "__main__":
    main()
