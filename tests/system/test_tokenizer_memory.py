"""The memory that reading a long prompt takes."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import Server, user, write_tiny


def memory(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's /proc")
@pytest.mark.parametrize("unit", ["a", "~", " ", "a word "])
def test_a_request_takes_at_most_25_times_its_size(tmp_path, unit):
    size, clients = 2_000_000, 2
    body = {"messages": user(unit * (size // len(unit)))}
    env = {"ASAN_OPTIONS": "quarantine_size_mb=0"}  # The sanitizer would keep what is freed.
    with Server(write_tiny(tmp_path / "m.gguf", context=131_072), env=env) as server:
        before = memory(server, "VmRSS")
        with ThreadPoolExecutor(clients) as pool:
            replies = pool.map(server.send, ["/v1/chat/completions"] * clients, [body] * clients)
        assert all(
            "tokens, which leaves no room" in reply["error"]["message"] for _, reply in replies
        )
        assert memory(server, "VmHWM") - before < 25 * size * clients
