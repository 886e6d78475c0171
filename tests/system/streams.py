"""The memory and threads of many open streams: streams.py [STREAMS]

They pass through a gateway from a slow upstream, and then wait at a server of a tiny model.
"""

import asyncio
import json
import os
import re
import resource
import sys
import tempfile
from pathlib import Path

from harness import Gateway, Server, user, write_tiny

EVENT = b'data: {"choices": [{"index": 0, "delta": {"content": "a"}}]}\n\n'


async def stream_slowly(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
    while not writer.is_closing():
        writer.write(EVENT)
        await asyncio.sleep(5)


def usage_of(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    memory, threads = (
        int(re.search(rf"{key}:\s*(\d+)", status)[1]) for key in ("VmRSS", "Threads")
    )
    return f"{memory * 1024 / 1e6:.0f} MB and {threads} threads"


async def measure(name, server, count):
    fields = {"messages": user("Hi"), "stream": True, "logit_bias": {ord("a"): 100}}
    body = json.dumps(fields).encode()
    request = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
    request += b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    port = int(server.url.rsplit(":", 1)[1])
    print(f"{name}, at rest: {usage_of(server)}")
    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(count)]
    await asyncio.sleep(1)
    print(f"{name}, {count} idle connections: {usage_of(server)}")
    for _, writer in connections:
        writer.write(request)
    for reader, _ in connections:
        assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
    await asyncio.sleep(6)
    print(f"{name}, {count} open streams: {usage_of(server)}")
    for _, writer in connections:
        writer.close()


async def main(count, folder):
    upstream = await asyncio.start_server(stream_slowly, "127.0.0.1", 0, backlog=count)
    with Gateway(f"http://127.0.0.1:{upstream.sockets[0].getsockname()[1]}") as gateway:
        await measure("gateway", gateway, count)
    with Server(write_tiny(folder / "tiny.gguf"), "--max-queue", count, "--threads", 1) as server:
        await measure("serve", server, count)


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"REPRISE_CACHE_DIR": cache, "REPRISE_GPU_LAYERS": "0"}
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 5000, Path(cache)))
