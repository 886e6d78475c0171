"""Starts the built server and talks to it as a user would."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import openai

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build"))
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = {"dense": "llama", "window": "gemma3", "hybrid": "lfm2", "recurrent": "mamba"}
LLAMA_TOOLS = ROOT / ".env/build/bin"


def run(*arguments, env=None):
    command = [BUILD / "reprise", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=600, env=os.environ | (env or {})
    )


def failure(*arguments, env=None):
    """The one line with which a command fails."""
    result = run(*arguments, env=env)
    lines = [line for line in result.stderr.splitlines() if "[#" not in line]
    assert result.returncode in (1, 2), result
    assert len(lines) == 1 and lines[0].startswith("reprise: "), result.stderr
    return lines[0]


def report(*arguments, env=None):
    result = run(*arguments, "--json", env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def logits(engine, model, tokens):
    text = " ".join(map(str, tokens)).encode()
    raw = subprocess.run(
        [BUILD / "reprise_logits", engine, model], input=text, stdout=subprocess.PIPE, check=True
    )
    return np.frombuffer(raw.stdout, np.float32).reshape(len(tokens), -1)


def wait_for(find, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return found


def user(text):
    return [{"role": "user", "content": text}]


def cached(reply):
    return reply.usage.prompt_tokens_details.cached_tokens


class Server:
    def __init__(self, model, *flags, env=None):
        self._log = tempfile.NamedTemporaryFile("w")  # noqa: SIM115
        command = [BUILD / "reprise", "serve", model, "--port", "0", *map(str, flags)]
        self.process = subprocess.Popen(command, stderr=self._log, env=os.environ | (env or {}))
        self.url = self.await_log(r"serving .* at (\S+)/v1")[1]
        self.file = Path(self.await_log(r"model: (.*)")[1])
        self.client = openai.OpenAI(
            base_url=self.url + "/v1",
            api_key="none",
            max_retries=0,
            _strict_response_validation=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGINT)
        status = self.process.wait(60)
        log = self.log
        self._log.close()
        assert status == 0, log

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def await_log(self, pattern):
        def find():
            alive = self.process.poll() is None
            found = re.search(pattern, self.log)
            assert found or alive, self.log
            return found

        return wait_for(find)

    def computed(self, requests):
        """The prompt tokens computed in all, once so many requests have ended."""
        wait_for(lambda: self.log.count(" computed=") >= requests)
        return sum(map(int, re.findall(r" computed=(\d+)", self.log)))

    def chat(self, messages, **fields):
        return self.client.chat.completions.create(model="any", messages=messages, **fields)

    def complete(self, prompt, **fields):
        return self.client.completions.create(model="any", prompt=prompt, **fields)

    def send(self, path, body=None, headers=None):
        """The status and JSON of a reply to any bytes."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(
                urllib.request.Request(self.url + path, data, headers or {})
            ) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def tokenize(self, text):
        return self.send("/tokenize", {"prompt": text})[1]["tokens"]
