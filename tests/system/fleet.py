"""A real Valkey, and SGLang's real router."""

import signal
import subprocess
from contextlib import contextmanager

import openai
from harness import ROOT, Server, answers, free_port, wait_for

TOOLS = ROOT / ".env/fleet/bin"
PASSWORD = "p@ss word"


class Valkey:
    def __init__(self, *flags):
        self.port, self.flags = free_port(), flags
        self.url = f"valkey://:p%40ss%20word@127.0.0.1:{self.port}/2"
        self.start()

    def start(self):
        flags = ["--port", str(self.port), "--bind", "127.0.0.1", "--requirepass", PASSWORD]
        flags += ["--save", "", "--maxmemory-policy", "volatile-ttl", *self.flags]
        self.process = subprocess.Popen(
            [TOOLS / "valkey-server", *flags], stdout=subprocess.DEVNULL
        )
        wait_for(lambda: self.ask("PING") == "PONG")

    def ask(self, *words):
        command = [TOOLS / "valkey-cli", "-p", str(self.port), "-a", PASSWORD, "-n", "2", *words]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def await_writes(self):
        """Until two looks in a row find the same."""
        looks = [None]
        wait_for(lambda: looks.append(self.ask("DBSIZE")) or looks[-5:] == [looks[-1]] * 5)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def stalled(self):
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def worker(model, valkey, *flags):
    remote = ("--cache-remote", valkey.url) if valkey else ()
    return Server(model, *remote, "--cache-disk", 0, "--threads", 1, *flags)


class Router:
    def __init__(self, workers, policy="cache_aware"):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        flags = f"--host 127.0.0.1 --port {port} --policy {policy} --balance-abs-threshold 8"
        flags += f" --prometheus-host 127.0.0.1 --prometheus-port {free_port()} --log-level error"
        flags += " --disable-circuit-breaker --health-check-interval-secs 1"
        flags += " --health-failure-threshold 2 --retry-max-retries 12"
        command = [TOOLS / "python", "-m", "sglang_router.launch_router", *flags.split()]
        self.process = subprocess.Popen([*command, "--worker-urls", *(w.url for w in workers)])
        wait_for(lambda: answers(self.url + "/readiness"), 120)
        wait_for(lambda: self.send("/readiness")[1]["healthy_workers"] == len(workers))
        self.client = openai.OpenAI(base_url=self.url + "/v1", api_key="none", max_retries=0)

    send, chat, respond = Server.send, Server.chat, Server.respond

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
