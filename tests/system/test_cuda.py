"""`--engine cuda` through the program, on the emulated GPU."""

import concurrent.futures
import json
import re

import openai
import pytest
from harness import ON_GPU, Server, failure, needs_cuda, report, write_tiny

pytestmark = needs_cuda
CUDA = ("--engine", "cuda")
# The self-test computes a whole context, up to some hundred tokens.
CONTEXT = 256


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("cuda") / "hybrid.gguf", "hybrid", CONTEXT)


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("cuda") / "dense.gguf", "dense", CONTEXT)


def scored(server, prompt, **fields):
    reply = server.complete(prompt, max_tokens=6, seed=1, logprobs=3, **fields)
    return reply.choices[0].logprobs, reply.usage.prompt_tokens_details.cached_tokens


def test_a_reply_is_the_same_cold_warm_beside_others_and_from_disk_with_experts_in_main_memory(
    hybrid, tmp_path
):
    prompt = "The same bits, wherever they come from. " * 2
    with Server(hybrid, *CUDA, env=ON_GPU, folder=tmp_path) as server:
        assert re.search(r"engine: cuda \(emulated GPU, f16 pages\)", server.log)
        assert "self-test: the GPU gives the same logits" in server.log
        cold, cached = scored(server, prompt)
        assert cached == 0
        with concurrent.futures.ThreadPoolExecutor() as pool:
            replies = list(pool.map(lambda text: scored(server, text), [prompt, "a", prompt + "b"]))
        assert replies[0] == (cold, len(prompt) - 1)
    with Server(hybrid, *CUDA, "--cpu-moe", env=ON_GPU, folder=tmp_path) as server:
        assert "of experts in main memory" in server.log
        assert "self-test" not in server.log
        again, cached = scored(server, prompt)
        assert again == cold
        assert cached >= 64
    with Server(hybrid, "--engine", "native", folder=tmp_path) as server:
        assert scored(server, prompt)[1] == 0


def test_a_schema_holds_and_decoding_steps_are_graphs(dense, tmp_path):
    trace = tmp_path / "trace"
    schema = {"type": "object", "properties": {"answer": {"enum": ["yes indeed", "not at all"]}}}
    schema |= {"required": ["answer"], "additionalProperties": False}
    env = ON_GPU | {"EMULATED_GPU_TRACE": str(trace)}
    with Server(dense, *CUDA, "--draft-tokens", 0, env=env) as server:
        trace.write_text("")
        reply = server.chat(
            [{"role": "user", "content": "Well?"}],
            seed=1,
            response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
        )
        launches = trace.read_text().split()
    assert json.loads(reply.choices[0].message.content)["answer"] in ("yes indeed", "not at all")
    # The prompt gives the first token, and a step is made a graph when it comes again.
    assert launches.count("graph") >= reply.usage.completion_tokens - 3 > 10


def test_after_a_fault_requests_fail_the_server_is_unhealthy_and_no_wrong_page_is_stored(
    dense, folder, tmp_path
):
    fault = tmp_path / "fault"
    prompts = ["Before the fault. " * 5, "During the fault. " * 5]
    with Server(dense, *CUDA, "--no-prefix-cache", env=ON_GPU, folder=folder) as server:
        expected = [scored(server, prompt)[0] for prompt in prompts]
    env = ON_GPU | {"EMULATED_GPU_FAULT": str(fault)}
    with Server(dense, *CUDA, env=env, folder=folder) as server:
        scored(server, prompts[0])
        assert server.send("/health")[0] == 200
        fault.touch()
        for prompt in reversed(prompts):
            with pytest.raises(openai.InternalServerError, match="illegal memory access"):
                scored(server, prompt)
        assert server.send("/v1/completions", {"prompt": "a", "stream": True})[0] == 503
        status, health = server.send("/health")
        assert status == 503
        assert "restart" in json.dumps(health)
    with Server(dense, *CUDA, env=ON_GPU, folder=folder) as server:
        assert [scored(server, prompt)[0] for prompt in prompts] == expected


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        ((), {"EMULATED_GPU_CAPABILITY": "75"}, "needs compute capability 8.0"),
        ((), {"EMULATED_GPU_BYTES": "2000000"}, "needs .* and only 1.9 MiB is free"),
        (("--kv-type", "q8_0"), {}, "only f16 pages"),
        ((), {"EMULATED_GPU_SKIPS": "look_up"}, "failed its self-test: .* from the CPU's"),
        ((), {"EMULATED_GPU_SKIPS": "multiply_8"}, "failed its self-test"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(dense, tmp_path, flags, env, message):
    with pytest.raises(AssertionError, match="reprise: .*" + message):
        Server(dense, *CUDA, *flags, env=ON_GPU | env, folder=tmp_path)


def test_without_a_gpu_the_engine_says_so(dense):
    with pytest.raises(AssertionError, match=r"reprise: .*(NVIDIA's driver|no CUDA-capable)"):
        Server(dense, *CUDA, env={"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize(
    ("layers", "env", "line"),
    [
        (99, {}, "engine: cuda"),
        (0, {}, "engine: native"),
        (1, {}, "not used: --gpu-layers"),
        (99, {"EMULATED_GPU_SKIPS": "look_up"}, "not used: .* failed its self-test"),
        (99, {"EMULATED_GPU_BYTES": "2000000"}, "not used: the model needs"),
    ],
)
def test_auto_takes_the_engine_only_if_it_fits_and_passes(dense, tmp_path, layers, env, line):
    with Server(dense, "-ngl", layers, env=ON_GPU | env, folder=tmp_path) as server:
        assert re.search(line, server.log)
        assert ("engine: cuda" in server.log) == (line == "engine: cuda")
        assert server.complete("Go", max_tokens=1).choices


def test_plan_sizes_a_gpu_that_is_not_there_and_the_one_that_is(hybrid):
    planned = report("plan", hybrid, *CUDA, "--memory", "1GiB")
    offloaded = report("plan", hybrid, *CUDA, "--memory", "1GiB", "--cpu-moe")
    assert offloaded["weight_bytes"] < planned["weight_bytes"]
    assert offloaded["gpu"]["host_bytes"] > planned["gpu"]["host_bytes"]
    needed = re.search(r"needs (.*?) of", failure("plan", hybrid, *CUDA, "--memory", "1MiB"))[1]
    assert report("plan", hybrid, *CUDA, "--memory", needed)["gpu"]["cache_bytes"] > 0

    here = report("plan", hybrid, *CUDA, env=ON_GPU)
    with Server(hybrid, *CUDA, env=ON_GPU) as server:
        tokens = int(re.search(r"cache: .*? for (\d+) tokens", server.log)[1])
    assert tokens == here["gpu"]["cache_bytes"] // (64 * here["kv_bytes_per_token"]) * 64
