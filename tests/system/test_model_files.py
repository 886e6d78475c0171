"""Model files that are written over, and what a file recommends."""

import os
import subprocess
import sys

import families
import numpy as np
import pytest
from harness import BUILD, LLAMA_TOOLS, Server, cached, user
from tools import function

PROMPT = "The quick brown fox jumps over the lazy dog. " * 5


def answer(server):
    reply = server.complete(PROMPT, max_tokens=4, temperature=0, logprobs=1)
    return reply.choices[0].logprobs.token_logprobs, cached(reply)


def write_other_weights(path, start=20_000):
    """As `cp -p` or rsync leave a model of the same shape: with the same size and time."""
    before = path.stat()
    data = path.read_bytes()
    path.write_bytes(data[:start] + (np.frombuffer(data[start:], np.uint16) ^ 0x8000).tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def later(tmp_path):
    """A clock by which new files are old enough for their digests to be noted."""
    if sys.platform != "linux":
        pytest.skip("the fake clock needs LD_PRELOAD")
    (tmp_path / "clock").write_text("60")
    preload = BUILD / "tests/libreprise_fake_clock.so"
    return {"LD_PRELOAD": str(preload), "FAKE_CLOCK_FILE": str(tmp_path / "clock")}


@pytest.mark.parametrize("engine", ["native", "llama"])
def test_a_server_keeps_its_weights_whatever_happens_to_their_files(tiny_file, tmp_path, engine):
    split = LLAMA_TOOLS / "llama-gguf-split", "--split-max-tensors", "9", tiny_file, tmp_path / "m"
    subprocess.run(split, check=True, capture_output=True)
    with Server(tmp_path, "--engine", engine, "--no-prefix-cache") as server:
        expected = answer(server)
        for part in tmp_path.iterdir():
            write_other_weights(part)
        assert answer(server) == expected
        for part in tmp_path.iterdir():
            os.truncate(part, 0)
        assert answer(server) == expected


def test_pages_are_those_of_a_files_content_and_not_of_its_size_and_time(
    tiny_file, tmp_path, folder, later
):
    def ask():
        with Server(model, folder=folder, env=later) as server:
            return answer(server)

    model = tmp_path / "m.gguf"
    model.write_bytes(tiny_file.read_bytes())
    first, _ = ask()
    assert any((folder / "digests").iterdir())
    write_other_weights(model)
    other, reused = ask()
    assert other != first and reused == 0
    write_other_weights(model)
    assert ask() == (first, len(PROMPT) - 1)


def test_safetensors_of_the_same_size_and_time_are_imported_anew(tmp_path, later):
    def ask():
        with Server(tmp_path / "model", env=later) as server:
            return server.file, answer(server)[0]

    families.save(tmp_path / "model", "llama", "llama3")
    shard = max((tmp_path / "model").glob("*.safetensors"), key=lambda file: file.stat().st_size)
    first = ask()
    write_other_weights(shard)
    assert ask()[1] != first[1]
    write_other_weights(shard)
    assert ask() == first


def test_the_repetition_penalty_of_an_imported_model_is_the_default(tmp_path):
    families.save(tmp_path, "llama", "llama3")
    (tmp_path / "generation_config.json").write_text('{"repetition_penalty": 5.0}')
    with Server(tmp_path) as server:
        default, same, without = (
            server.complete(PROMPT, max_tokens=60, temperature=0, extra_body=fields).choices[0].text
            for fields in ({}, {"repetition_penalty": 5}, {"repetition_penalty": 1})
        )
    assert default == same != without


@pytest.mark.parametrize("as_files", [True, False])
def test_a_conversation_with_tools_gets_the_template_for_tools(tmp_path, as_files):
    turns = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    templates = {"default": turns, "tool_use": "Tools: {{ tools | tojson }}\n" + turns}
    _, tokenizer = families.save(tmp_path / "saved", "llama", "llama3")
    tokenizer.chat_template = templates
    tokenizer.save_pretrained(tmp_path / "saved", save_jinja_files=as_files)
    assert (tmp_path / "saved/chat_template.jinja").exists() == as_files
    with Server(tmp_path / "saved") as server:
        for tools in None, [function("weather")]:
            text = tokenizer.apply_chat_template(user("Hi"), tools=tools, tokenize=False)
            shown = server.send("/tokenize", {"messages": user("Hi"), "tools": tools})[1]["tokens"]
            assert shown == tokenizer(text).input_ids
            assert text.startswith("Tools") == bool(tools)
