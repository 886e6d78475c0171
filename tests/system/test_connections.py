"""A server that runs out of threads."""

import re
import resource
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import Server, answers, wait_for


def exhaust(server, stack):
    """Leaves room for a few threads' stacks, and opens idle connections until one is closed."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    limit = (int(re.search(r"VmSize:\s*(\d+)", status)[1]) << 10) + (64 << 20)
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    address = "127.0.0.1", int(server.url.rsplit(":", 1)[1])
    *_, last = (stack.enter_context(socket.create_connection(address, 30)) for _ in range(100))
    assert last.recv(1) == b""


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process with prlimit")
def test_a_connection_with_no_thread_is_refused_and_the_server_goes_on(tiny_file):
    with ExitStack() as until_stopped, Server(tiny_file) as server:
        with ExitStack() as idle:
            exhaust(server, idle)
        assert "no thread can be started" in server.log
        wait_for(lambda: answers(server.url + "/health"))
        assert server.complete("a", max_tokens=1).usage.completion_tokens == 1
        exhaust(server, until_stopped)
