"""Starting and stopping, and all that can be wrong with a model or a flag."""

import json
import random
import signal
import subprocess

import families
import openai
import pytest
from harness import ROOT, Server, failure, user


def refused(model, *flags):
    return failure("serve", model, "--port", 0, *flags)


def test_a_file_cut_anywhere_is_refused(tiny_file, tmp_path):
    data = tiny_file.read_bytes()
    cuts = [4, 20, len(data) - 40, *random.Random(0).sample(range(4, 6000), 15), len(data) // 2]
    for cut in cuts:
        (tmp_path / "cut.gguf").write_bytes(data[:cut])
        assert "truncated" in refused(tmp_path / "cut.gguf")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"GGUF", b"<htm", "not a GGUF file"),
        (b"llama", b"alien", "alien"),
        (b"blk.1.ffn_up", b"blk.1.ffn_no", "blk.1.ffn_up"),
        (b"tokenizer.ggml.tokens", b"tokenizer.ggml.others", "vocabulary"),
    ],
)
def test_an_unsupported_file_is_refused_with_the_cause(tiny_file, tmp_path, old, new, cause):
    (tmp_path / "odd.gguf").write_bytes(tiny_file.read_bytes().replace(old, new))
    assert cause in refused(tmp_path / "odd.gguf")


def test_a_path_without_a_model_is_refused(tmp_path):
    assert "no model at" in refused("models/missing.gguf")
    assert "no .gguf or .safetensors" in refused(tmp_path)


def test_a_damaged_folder_is_refused_and_imports_anew_once_mended(tmp_path):
    families.save(tmp_path, "llama", "llama3")
    with Server(tmp_path) as first, pytest.raises(openai.BadRequestError, match="no chat template"):
        first.chat(user("hi"))

    shard = next(tmp_path.glob("*.safetensors"))
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-100])
    assert "truncated" in refused(tmp_path)
    shard.write_bytes(whole)

    config = json.loads((tmp_path / "config.json").read_text())
    for key, value in [
        ("hidden_size", "wide"),
        ("vocab_size", 1e30),
        ("num_key_value_heads", 1.5),
        ("sliding_window", -1),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config | {key: value}))
        assert key in refused(tmp_path)
    edited = json.dumps(config | {"max_position_embeddings": 512}, indent=2).replace("\n", "\r\n")
    (tmp_path / "config.json").write_bytes(edited.encode("utf-8-sig"))
    with Server(tmp_path) as second:
        assert "context: 512 tokens" in second.log


def test_a_port_in_use_is_refused(tiny, tiny_file):
    assert "in use" in failure("serve", tiny_file, "--port", tiny.url.rsplit(":")[-1])


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--cache-ram", "lots"),
        ("--cache-ram", "1KB"),
        ("--cache-ram", "900TB"),
        ("--ctx-size", "99999"),
        ("--threads", "0"),
    ],
)
def test_a_wrong_flag_is_named(tiny_file, flag, value):
    assert flag in refused(tiny_file, flag, value)


def test_a_wrong_variable_is_named(tiny_file):
    assert "REPRISE_CACHE_RAM" in failure(
        "serve", tiny_file, "--port", 0, env={"REPRISE_CACHE_RAM": "512 megs"}
    )


def test_flags_are_also_variables(tiny_file):
    with Server(
        tiny_file, env={"REPRISE_CACHE_RAM": "2MiB", "REPRISE_NO_PREFIX_CACHE": "1"}
    ) as server:
        assert "cache: up to 2.0 MiB of RAM" in server.log
        assert "reuse is off" in server.log


def test_ctrl_c_ends_streams_with_an_error_and_exits_cleanly(tiny_file):
    with Server(tiny_file) as server:
        stream = server.chat(
            user("x"), n=64, max_tokens=16000, stream=True, extra_body={"ignore_eos": True}
        )
        server.process.send_signal(signal.SIGINT)
        with pytest.raises(openai.APIError, match="stopping"):
            list(stream)
        assert server.process.wait(60) == 0


def test_setup_without_conda_says_how_to_get_it(tmp_path):
    command = [ROOT / "scripts/setup", "environment.yml", tmp_path / "env"]
    result = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1 and "micro.mamba.pm" in result.stderr
