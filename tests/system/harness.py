"""Starts the built server and talks to it as a user would."""

import contextlib
import json
import os
import platform
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import anthropic
import numpy as np
import openai
import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build"))
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The tiny dense model has 2 layers with a KV head of 64 dimensions, for 16-bit keys and values.
# On x86 each has a scale.
TINY_TOKEN_BYTES = 2 * 2 * (64 * 2 + 4 * (platform.machine() == "x86_64"))
TINY_PIECES = [bytes([byte]) for byte in range(256)]
TINY_PIECES += [b"<|im_start|>", b"<|im_end|>", b"</tool_response>", b"~~"]
TINY_END = 257
KINDS = {
    "dense": "llama",
    "window": "gemma3",
    "hybrid": "qwen35moe",
    "convolution": "lfm2",
    "recurrent": "mamba",
}
needs_cuda = pytest.mark.skipif(sys.platform != "linux", reason="the cuda engine needs Linux")
ON_GPU = {"LD_LIBRARY_PATH": str(BUILD / "emulator")}
OUTSIDE = ROOT / ".env/outside"
TEMPLATES = OUTSIDE / "python/trl/chat_templates"
MORE_TEMPLATES = ROOT / ".env/build/src/llama.cpp/models/templates"
LLAMA_TOOLS = ROOT / ".env/check/bin"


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


def write_tiny(path, kind="dense", context=16384, control_tokens=()):
    command = [BUILD / "reprise_tiny_model", KINDS[kind], path, str(context), *control_tokens]
    subprocess.run(command, check=True)
    return path


def template(name):
    """The flags for a real model's template."""
    path = TEMPLATES / f"{name}.jinja"
    return "--chat-template", path if path.exists() else MORE_TEMPLATES / path.name


def logits(engine, model, tokens):
    text = " ".join(map(str, tokens)).encode()
    raw = subprocess.run(
        [BUILD / "reprise_logits", engine, model], input=text, stdout=subprocess.PIPE, check=True
    )
    return np.frombuffer(raw.stdout, np.float32).reshape(len(tokens), -1)


def perplexity(scores, tokens):
    scores = scores[:-1].astype(np.float64)
    chosen = scores[np.arange(len(scores)), tokens[1:]]
    return np.exp(np.mean(np.logaddexp.reduce(scores, axis=1) - chosen))


def wait_for(find, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return found


def fake_clock(file):
    """The environment in which the calendar is ahead by the seconds that `file` holds."""
    if sys.platform != "linux":
        pytest.skip("the fake clock needs LD_PRELOAD")
    return {
        "LD_PRELOAD": str(BUILD / "tests/libreprise_fake_clock.so"),
        "FAKE_CLOCK_FILE": str(file),
    }


def user(text):
    return [{"role": "user", "content": text}]


def cached(reply):
    return reply.usage.prompt_tokens_details.cached_tokens


def new_cache_folder():
    """A folder with no pages or handles, which shares the imported models and self-tests."""
    shared = Path(os.environ["REPRISE_CACHE_DIR"])
    folder = Path(tempfile.mkdtemp(dir=shared))
    for name in "models", "self-tests":
        (shared / name).mkdir(exist_ok=True)
        (folder / name).symlink_to(shared / name)
    return folder


def bytes_on_disk(folder):
    """What the pages take, in blocks of files and folders."""
    total = 0
    for parent, folders, files in os.walk(folder / "pages-1"):
        for name in folders + files:
            with contextlib.suppress(FileNotFoundError):
                total += os.stat(os.path.join(parent, name)).st_blocks * 512
    return total


class Server:
    COMMAND = ("serve",)

    def __init__(self, model, *flags, env=None, folder=None, launcher=(), **options):
        self._log = tempfile.NamedTemporaryFile("w")  # noqa: SIM115
        self._owns_folder = folder is None
        self.killed = False
        self.folder = folder or new_cache_folder()
        env = os.environ | {"REPRISE_CACHE_DIR": str(self.folder)} | (env or {})
        command = [*launcher, BUILD / "reprise", *self.COMMAND, model, "--port", "0"]
        command += map(str, flags)
        self.process = subprocess.Popen(command, stderr=self._log, env=env, **options)
        self.url = self.await_log(r"(?:serving|forwarding) .* at (http://[^/\s]+)\s*[/\n]", 600)[1]
        if model_line := re.search(r"model: (.*)", self.log):
            self.file = Path(model_line[1]).resolve()
        strict = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
        self.client = openai.OpenAI(base_url=self.url + "/v1", **strict)
        self.anthropic = anthropic.Anthropic(base_url=self.url, **strict)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGINT)
        status = self.process.wait(60)
        log = self.log
        self._log.close()
        if self._owns_folder:
            shutil.rmtree(self.folder)
        assert status == (-signal.SIGKILL if self.killed else 0), log

    def kill(self):
        self.killed = True
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        yield
        self.process.send_signal(signal.SIGCONT)
        time.sleep(0.003)

    def await_disk(self):
        """Waits until the pages' folder has stopped changing."""

        def files():
            index = self.folder / "pages-1/index.db"
            return bytes_on_disk(self.folder), index.exists() and index.stat().st_mtime_ns

        def is_still():
            before = files()
            time.sleep(0.25)
            return files() == before

        wait_for(is_still)

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def await_log(self, pattern, seconds=30):
        def find():
            alive = self.process.poll() is None
            found = re.search(pattern, self.log)
            assert found or alive, self.log
            return found

        return wait_for(find, seconds)

    def computed(self, requests):
        """The prompt tokens computed in all, once so many requests have ended."""
        wait_for(lambda: self.log.count(" computed=") >= requests)
        return sum(map(int, re.findall(r" computed=(\d+)", self.log)))

    def chat(self, messages, **fields):
        return self.client.chat.completions.create(model="any", messages=messages, **fields)

    def complete(self, prompt, **fields):
        return self.client.completions.create(model="any", prompt=prompt, **fields)

    def message(self, messages, max_tokens=1, **fields):
        return self.anthropic.messages.create(
            model="any", messages=messages, max_tokens=max_tokens, **fields
        )

    def respond(self, input, **fields):
        return self.client.responses.create(model="any", input=input, **fields)

    def record(self, reply, key=None):
        return self.send(f"/v1/cache/requests/{reply.id}", headers=key and {"x-api-key": key})[1]

    def prompt(self, body, path="/v1/chat/completions"):
        """What a tiny model is shown."""
        status, reply = self.send("/tokenize", {"path": path, "body": body})
        assert status == 200, reply
        pieces = (TINY_PIECES[token : token + 1] or [b"<?>"] for token in reply["tokens"])
        return b"".join(piece for (piece,) in pieces).decode()

    def send(self, path, body=None, headers=None, method=None):
        """The status and JSON of a reply to any bytes."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(
                urllib.request.Request(self.url + path, data, headers or {}, method=method)
            ) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def tokenize(self, text):
        return self.send("/tokenize", {"prompt": text})[1]["tokens"]


class Gateway(Server):
    COMMAND = ("gateway", "--upstream")

    def send(self, path, body=None, headers=None, method=None):
        """Records are read as by the link in the log, unless there are other headers."""
        link = re.search(r"#key=(\w+)", self.log)
        if link and headers is None and path.startswith("/v1/cache/"):
            headers = {"x-api-key": link[1]}
        return super().send(path, body, headers, method)

    def last_record(self):
        return self.send("/v1/cache/requests?limit=1")[1]["data"][0]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    try:
        return urllib.request.urlopen(url, timeout=5).status == 200
    except OSError:
        return False
