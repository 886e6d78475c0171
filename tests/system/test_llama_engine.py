"""The choice of engine, and serving through libllama."""

import re
import struct
import subprocess
from pathlib import Path

import pytest
from harness import (
    BUILD,
    KINDS,
    LLAMA_TOOLS,
    Server,
    cached,
    failure,
    report,
    user,
    write_tiny,
)
from workloads import prose


@pytest.mark.parametrize(
    ("kind", "flags", "choice"),
    [
        ("dense", [], "native .* because it runs this model"),
        ("dense", ["--kv-type", "Q8_0"], "native .* because it runs this model"),
        ("dense", ["--kv-type", "q8_0", "--engine", "llama"], "llama .* because --engine"),
        ("dense", ["--engine", "llama"], "llama .* because --engine says so"),
        ("hybrid", [], "native .* because it runs this model"),
        ("hybrid", ["--engine", "llama"], "llama .* because --engine says so"),
        ("window", [], "native .* because it runs this model"),
        ("window", ["--engine", "llama"], "llama .* because --engine says so"),
        ("recurrent", [], "llama .* because the architecture mamba needs"),
    ],
)
def test_start_up_says_which_engine_and_why(tiny_files, kind, flags, choice):
    with Server(tiny_files[kind], *flags) as server:
        assert re.search("engine: " + choice, server.log)
        server.chat(user("x" * 100), max_tokens=1)
        reply = server.chat(user("x" * 100), max_tokens=1)
    assert cached(reply) == reply.usage.prompt_tokens - 1


def test_an_engine_that_cannot_do_what_is_asked_says_so(tiny_files):
    native = ["--port", 0, "--engine", "native"]
    assert "llama engine" in failure("serve", tiny_files["recurrent"], *native)


def test_a_model_that_libllama_cannot_cut_into_pages_is_served_without_reuse(tmp_path):
    model = tmp_path / "model.gguf"
    subprocess.run([BUILD / "reprise_tiny_model", "qwen4exp", model, "1024"], check=True)
    with Server(model, "--engine", "llama") as server:
        assert "no prompt is reused" in server.log
        first, _, again = (
            server.complete("x" * 200, max_tokens=8, n=n, temperature=0) for n in (1, 3, 1)
        )
    assert again.choices == first.choices and cached(again) == 0


def test_the_real_model_says_the_same_on_both_engines(real):
    question = user("What is the capital of France?")
    with Server(real.file, "--engine", "llama", "--ctx-size", 1024) as llama:
        for server in real, llama, llama:
            reply = server.chat(question, temperature=0, stop=".")
            assert reply.choices[0].message.content == "The capital of France is Paris"
    assert cached(reply) == reply.usage.prompt_tokens - 1


def test_the_self_test_runs_the_first_time_a_file_is_used(tiny_files, tmp_path):
    def is_tested():
        with Server(tmp_path / "model.gguf") as server:
            return "self-test: a restored sequence gives the same logits" in server.log

    write_tiny(tmp_path / "model.gguf", "recurrent", context=1001)
    assert [is_tested(), is_tested()] == [True, False]
    write_tiny(tmp_path / "model.gguf", "recurrent", context=1002)
    assert is_tested()


def test_pages_are_reused_only_under_the_settings_that_made_them(tiny_file, folder):
    def is_reused(threads=1, **env):
        flags = "--engine", "llama", "--kv-type", "q8_0", "--ctx-size", 512, "--threads", threads
        with Server(tiny_file, *flags, folder=folder, env=env) as server:
            return cached(server.complete("x" * 200, max_tokens=1)) > 0

    assert not is_reused()
    for name in "LLAMA_ATTN_ROT_DISABLE", "GGML_CPU_DISABLE_FUSION":
        assert not is_reused(**{name: "1"})
    assert not is_reused(MKL_CBWR="COMPATIBLE")
    assert not is_reused(threads=2)
    assert is_reused(LLAMA_ARG_PORT="1", LLAMA_CACHE="/elsewhere")


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_split_model_is_served_from_any_part_or_its_folder(tiny_files, tmp_path, kind):
    split = [
        LLAMA_TOOLS / "llama-gguf-split",
        "--split-max-tensors",
        "9",
        tiny_files[kind],
        tmp_path / "m",
    ]
    subprocess.run(split, check=True, capture_output=True)
    parts = sorted(tmp_path.iterdir())
    replies = []
    for model in tiny_files[kind], parts[1], tmp_path:
        with Server(model) as server:
            replies.append(server.complete("hello", seed=1).choices)
    assert replies[0] == replies[1] == replies[2]
    assert (
        report("plan", tmp_path)["weight_bytes"] == report("plan", tiny_files[kind])["weight_bytes"]
    )
    parts[-1].unlink()
    assert parts[-1].name in failure("serve", parts[0], "--port", 0)


@pytest.mark.parametrize(
    ("kind", "engine"),
    [("window", "native"), ("window", "llama"), ("hybrid", "native"), ("recurrent", "llama")],
)
def test_a_stopped_reply_and_a_changed_last_sentence_resume_nearby(tiny_files, kind, engine):
    history = [{"role": "system", "content": prose(400, 0)}, *user("First question.")]
    with Server(tiny_files[kind], "--engine", engine) as server:
        first = server.chat(history, max_tokens=30, extra_body={"ignore_eos": True})
        instead = server.chat([*history, *user("Never mind.")], max_tokens=1)
        changed = server.chat([history[0], *user("Other question.")], max_tokens=1)
    assert cached(instead) == first.usage.prompt_tokens - len("_assistant\n")
    assert cached(changed) >= len(history[0]["content"])


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024


@pytest.mark.parametrize("kind", ["dense", "window", "hybrid"])
def test_a_conversation_larger_than_the_cache_is_served_and_partly_reused(tiny_files, kind):
    plan = report("plan", tiny_files[kind])
    size = 1000 * plan["kv_bytes_per_token"] + plan["checkpoint_bytes"]
    with Server(tiny_files[kind], "--engine", "llama", "--cache-ram", size * 5 // 4) as server:
        prompt = prose(600, 0)
        assert (
            server.complete(
                prompt, max_tokens=5, extra_body={"ignore_eos": True}
            ).usage.completion_tokens
            == 5
        )
        assert 700 < cached(server.complete(prompt + " more", max_tokens=1)) < len(prompt) - 500


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's /proc")
@pytest.mark.parametrize("engine", ["native", "llama"])
def test_checkpoints_stay_within_the_cache(tiny_files, engine):
    def peak(*flags):
        flags = "--engine", engine, "--ctx-size", 4096, *flags
        env = {"ASAN_OPTIONS": "quarantine_size_mb=0"}  # The sanitizer would keep what is freed.
        with Server(tiny_files["window"], *flags, env=env) as server:
            for turn in range(6):
                server.complete(prose(400 + 50 * turn, turn % 2), max_tokens=1)
            return peak_memory(server)

    budget = 8 << 20
    # Unbounded, these prompts leave over 30 MiB of checkpoints.
    most = peak("--no-prefix-cache") + budget + (4 << 20)
    assert peak("--cache-ram", budget, "--cache-disk", 0) < most


@pytest.mark.parametrize("kind", KINDS)
def test_the_plan_is_what_the_server_allocates(tiny_files, kind):
    flags = "--ctx-size", 4096, "--memory", "100MB", "--kv-type", "f16"
    plan = report("plan", tiny_files[kind], *flags)
    assert (
        plan["conversations"] == (100_000_000 - plan["weight_bytes"]) // plan["conversation_bytes"]
    )
    with Server(tiny_files[kind], "--engine", "llama", "--ctx-size", 4096, "--verbose") as server:
        log = server.log.split("self-test")[0].rsplit("constructing llama_context", 1)[1]
    # libllama logs each cache that it has really allocated.
    caches = re.findall(r"size = +([\d.]+) MiB \( *(\d+) cells", log)
    # The native engine, which the plan is for, keeps a window in whole pages.
    window = 512 + 64 if kind == "window" else 1
    planned = [
        size for size in (plan["kv_bytes_per_token"], plan["checkpoint_bytes"] / window) if size
    ]
    for (mebibytes, cells), size in zip(caches, planned, strict=True):
        assert float(mebibytes) == pytest.approx(int(cells) * size / 2**20, abs=0.01)


@pytest.mark.parametrize("flags", [[], ["--kv-type", "i16"], ["--kv-type", "q8_0"]])
def test_a_plan_has_the_size_of_the_native_engines_pages(tiny_file, flags):
    size = report("plan", tiny_file, *flags)["kv_bytes_per_token"]
    with Server(tiny_file, "--cache-ram", 6400 * size, *flags) as server:
        assert "for 6400 tokens" in server.log


def test_a_planned_conversation_with_a_window_is_what_the_server_needs(tiny_files):
    flags = "--ctx-size", 2048
    size = report("plan", tiny_files["window"], *flags)["conversation_bytes"]
    assert "too small" in failure("serve", tiny_files["window"], *flags, "--cache-ram", size - 1)
    with Server(tiny_files["window"], *flags, "--cache-ram", size) as server:
        assert server.complete("x" * 2000, max_tokens=2).usage.completion_tokens > 0


@pytest.mark.parametrize("command", ["plan", "serve"])
def test_pages_in_i16_are_refused_where_libllama_is_needed(tiny_files, command):
    assert "native engine" in failure(command, tiny_files["recurrent"], "--kv-type", "i16")


@pytest.mark.parametrize("command", [["plan"], ["serve", "--port", 0]])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("full_attention_interval", 0),
        ("expert_count", 0),
        ("expert_used_count", 9),
        ("ssm.inner_size", 257),
        ("rope.dimension_count", 17),
    ],
)
def test_an_invalid_setting_is_named_and_not_left_to_libllama(
    tiny_files, tmp_path, command, key, value
):
    name = f"qwen35moe.{key}"
    data = bytearray(tiny_files["hybrid"].read_bytes())
    after_its_type = data.index(name.encode()) + len(name) + 4
    struct.pack_into("<I", data, after_its_type, value)
    (tmp_path / "m.gguf").write_bytes(data)
    assert failure(*command, tmp_path / "m.gguf").endswith(f"has no usable {name}")


def test_a_file_that_neither_engine_runs_gets_both_their_reasons(tiny_files, tmp_path):
    data = tiny_files["hybrid"].read_bytes()
    (tmp_path / "m.gguf").write_bytes(data.replace(b"blk.0.ssm_norm", b"blk.0.ssm_nxrm"))
    message = failure("serve", tmp_path / "m.gguf", "--port", 0)
    assert "libllama" in message and message.endswith("lacks the tensor blk.0.ssm_norm.weight")


def test_an_assertion_of_libllamas_ends_the_start_with_a_message(tmp_path):
    model = tmp_path / "m.gguf"
    subprocess.run([BUILD / "reprise_tiny_model", "mistral3", model], check=True)
    model.write_bytes(
        model.read_bytes().replace(b"\x04" + bytes(7) + b"yarn", b"\x04" + bytes(7) + b"yawn")
    )
    assert "libllama cannot run this model" in failure("serve", model, "--port", 0)
