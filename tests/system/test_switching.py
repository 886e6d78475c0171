"""What people who come from llama-server, vLLM or Ollama bring along."""

import json
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from harness import (
    BUILD,
    ON_GPU,
    Server,
    cached,
    failure,
    logits,
    needs_cuda,
    template,
    user,
    write_tiny,
)
from workloads import prose

FIM = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]


def events_of(server, path, body):
    request = json.dumps(body | {"stream": True}).encode()
    with urllib.request.urlopen(server.url + path, request) as reply:
        return [json.loads(line[6:]) for line in reply if line.startswith(b"data: {")]


def shown(server, messages, **fields):
    return server.send("/apply-template", {"messages": messages} | fields)[1]["prompt"]


@pytest.mark.parametrize(
    ("flags", "context"),
    [
        ("-c 2K -a mine -ngl 0 -t 1 --jinja -fa on -np 4 -ctk f16 -ctv f16 -m", 2048),
        ("-fa --alias=mine -c 0 --model", 16384),
        ("--max_model_len 2.5k --served-model-name mine --enable-prefix-caching -tp 1", 2500),
    ],
)
def test_their_command_lines_work(tiny_file, flags, context):
    class Theirs(Server):
        COMMAND = ("serve", *flags.split())

    with Theirs(tiny_file) as server:
        [model] = server.send("/models")[1]["data"]
        assert (model["id"], model["max_model_len"]) == ("mine", context)
        assert server.chat(user("Go"), max_tokens=1).model == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gpu-memory-utilization 0.9", "--gpu-memory"),
        ("--tensor-parallel-size 2", "--engine llama"),
        ("-hx", "'-hx' is no command or flag"),
        ("-c", "needs a value"),
        ("-c 32q", "--ctx-size"),
        ("--temp 9", "--temperature"),
        ("--reasoning maybe", "on, off or auto"),
        ("--chat-template-kwargs [1]", "an object"),
        ("--cors-origin localhost:5173", "no origin"),
        ("--cors-origin *", "any web page"),
        ("--revision v1", "local"),
    ],
)
def test_a_flag_that_cannot_be_followed_says_what_to_do(tiny_file, flags, message):
    assert message in failure("serve", tiny_file, "--port", 0, *flags.split())


def test_defaults_hold_in_every_api_until_a_request_says_otherwise(tiny_file):
    with Server(tiny_file, "--temp", ".5", "--seed", 3, "-n", 20) as server:

        def text(**fields):
            return server.complete("Go", extra_body={"ignore_eos": True} | fields).choices[0].text

        assert text() == text(temperature=0.5, seed=3, max_tokens=20) == text(max_tokens=-1)
        assert len({text(), text(seed=4), text(seed=-1), text(temperature=2)}) == 4
        for path, body, key in [
            ("/chat/completions", {"messages": user("Go")}, "completion_tokens"),
            ("/messages", {"messages": user("Go")}, "output_tokens"),
            ("/responses", {"input": "Go"}, "output_tokens"),
        ]:
            assert server.send(path, body | {"ignore_eos": True})[1]["usage"][key] == 20
        settings = server.send("/props")[1]["default_generation_settings"]
        assert (settings["params"]["temperature"], settings["n_ctx"]) == (0.5, 16384)


@pytest.mark.parametrize(
    "flags",
    [
        ["--reasoning", "off"],
        ["--reasoning-effort", "none"],
        ["--chat-template-kwargs", '{"enable_thinking": false}'],
    ],
)
def test_reasoning_can_be_off_by_default(tiny_file, flags):
    with Server(tiny_file, *template("qwen3"), *flags) as server:
        assert shown(server, user("Go")).endswith("</think>\n\n")
        for wish in {"reasoning_effort": "low"}, {"chat_template_kwargs": {"enable_thinking": 1}}:
            assert shown(server, user("Go"), **wish).endswith("assistant\n")


def test_only_named_origins_may_call(tiny_file, tiny):
    def ask(server, origin, method="GET", **headers):
        request = urllib.request.Request(
            server.url + "/v1/models", headers={"Origin": origin} | headers, method=method
        )
        try:
            reply = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            reply = error
        return reply.status, reply.headers["access-control-allow-origin"]

    app = "http://localhost:5173"
    assert ask(tiny, app) == ask(tiny, app, "OPTIONS") == (403, None)
    with Server(tiny_file, "--cors-origin", app + "/") as server:
        assert (ask(server, app), ask(server, app + "1")) == ((200, app), (403, None))
    with Server(tiny_file, "--cors-origin", "*", "--api-key", "k") as server:
        assert (ask(server, app, "OPTIONS"), ask(server, app)) == ((204, app), (401, app))


def test_tokens_and_templates_can_be_looked_at(tiny):
    text = shown(tiny, user("Grüß"))
    assert text == tiny.prompt({"messages": user("Grüß")})
    assert tiny.send("/v1/detokenize", {"tokens": tiny.tokenize(text)})[1]["content"] == text
    counted = tiny.send("/chat/completions/input_tokens", {"messages": user("Grüß")})[1]
    assert counted["input_tokens"] == len(tiny.tokenize(text))
    assert tiny.send("/detokenize", {"tokens": [99999]})[0] == 400
    pieces = tiny.send("/tokenize", {"content": "aü", "with_pieces": True})[1]["tokens"]
    assert [token["piece"] for token in pieces] == ["a", [195], [188]]


def test_a_last_message_of_the_assistants_is_continued_where_that_can_be_meant(tiny):
    begun = {"role": "assistant", "content": "Well"}
    assert shown(tiny, [*user("Go"), begun]).endswith("assistant\nWell")
    for last, fields in [
        (begun, {"add_generation_prompt": True}),
        (begun, {"continue_final_message": False}),
        (begun, {"response_format": {"type": "json_object"}}),
        (begun | {"name": "critic"}, {}),
    ]:
        assert shown(tiny, [*user("Go"), last], **fields).endswith("<|im_start|>assistant\n")


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think"])
def test_a_reply_that_is_begun_keeps_its_reasoning(tiny_file, name):
    with Server(tiny_file, *template(name)) as server:
        begun = [*user("Go"), {"role": "assistant", "content": "<think>\nHm"}]
        assert shown(server, begun).endswith("assistant\n<think>\nHm")
        reply = server.chat(begun, max_tokens=1, logit_bias={97: 100}).choices[0].message
        assert (reply.reasoning_content, reply.content) == ("a", "")
        begun[-1] |= {"content": "It is", "reasoning_content": "Why"}
        text = shown(server, begun)
        assert text.endswith("Why</think>It is") and text.count("<think>") == 1


def test_the_official_client_joins_a_stream_with_progress(tiny):
    fields = {"max_tokens": 1, "extra_body": {"return_progress": True}}
    with tiny.client.chat.completions.stream(
        model="any", messages=user(prose(900, 2)), **fields
    ) as stream:
        stream.until_done()
        assert stream.current_completion_snapshot.choices[0].message.role == "assistant"


def test_a_source_shows_its_title_and_url(tiny):
    source = {"id": 1, "text": "Body", "title": 'A "b"', "url": "https://a.example/"}
    prompt = shown(tiny, user("Go"), reprise={"sources": [source]})
    assert '<source id="1" title="A \\"b\\"" url="https://a.example/">\nBody' in prompt


@pytest.mark.parametrize(
    ("kind", "engine"),
    [
        ("dense", "native"),
        ("hybrid", "native"),
        ("window", "llama"),
        pytest.param("dense", "cuda", marks=needs_cuda),
    ],
)
def test_echo_scores_the_prompt_whatever_is_cached(tiny_files, kind, engine):
    prompts = [list(prose(size, 0).encode()[:size]) for size in (150, 64, 65, 2)]
    rows = logits("native", tiny_files[kind], prompts[0]).astype(np.float64)
    rows -= np.logaddexp.reduce(rows, axis=1, keepdims=True)
    expected = rows[np.arange(149), prompts[0][1:]]
    with Server(tiny_files[kind], "--engine", engine, env=ON_GPU) as server:
        for more in 0, 2:
            body = {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": more}
            reply = server.send("/v1/completions", body | {"ignore_eos": True})[1]
            assert "no logits" in reply["reprise"]["reuse"]["reason"]
            for prompt, choice in zip(prompts, reply["choices"], strict=True):
                scores = choice["logprobs"]
                assert len(scores["tokens"]) == len(prompt) + more
                assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
                assert scores["token_logprobs"][1 : len(prompt)] == pytest.approx(
                    expected[: len(prompt) - 1], abs=1e-4 if engine == "native" else 0.3
                )
        assert cached(server.complete(prompts[0] + [1], max_tokens=1)) >= 128


def test_the_middle_is_filled_in(tmp_path, tiny):
    with pytest.raises(openai.BadRequestError, match="filling in the middle"):
        tiny.complete("a", suffix="b")
    with Server(write_tiny(tmp_path / "fim.gguf", control_tokens=FIM)) as server:

        def tokens(path, body):
            return server.send("/tokenize", {"path": path, "body": body})[1]["tokens"]

        expected = [260, *b"a<|fim_middle|>", 261, *b"b", 262]
        assert tokens("/v1/completions", {"prompt": "a<|fim_middle|>", "suffix": "b"}) == expected
        body = {"input_prefix": "a", "prompt": "<|fim_middle|>", "input_suffix": "b"}
        assert tokens("/infill", body) == expected
        body["input_extra"] = [{"filename": "f", "text": "x"}]
        extra = [263, *b"project\n", 264, *b"f\nx", 264, *b"file\n"]
        assert tokens("/infill", body) == extra + expected
        body |= {"n_predict": 3, "ignore_eos": True, "samplers": ["top_k", "infill"], "n_indent": 4}
        reply = server.send("/infill", body)[1]
        assert (reply["tokens_predicted"], reply["stop_type"]) == (3, "limit")


def test_a_bias_may_be_a_list_of_pairs(tiny):
    body = {"prompt": "Go", "n_predict": 2, "logit_bias": [[97, 100], [98, False]]}
    assert tiny.send("/completion", body)[1]["content"] == "aa"


def test_llama_servers_own_completion_is_the_same_whole_and_streamed(tiny):
    body = {"prompt": "Go", "n_predict": 30, "seed": 1, "ignore_eos": True}
    whole = tiny.send("/completion", body)[1]
    events = events_of(tiny, "/completion", body)
    assert "".join(event["content"] for event in events) == whole["content"]
    assert [event["stop"] for event in events[-2:]] == [False, True]
    assert events[-1]["timings"]["predicted_n"] == whole["timings"]["predicted_n"] == 30


@pytest.mark.parametrize("path", ["/chat/completions", "/completions", "/completion", "/responses"])
def test_a_stream_shows_the_prefill_to_those_who_ask(tiny, path):
    text = path + prose(3000, 1)
    body = {
        "/chat/completions": {"messages": user(text)},
        "/responses": {"input": text},
    }.get(path, {"prompt": text}) | {"n_predict": 1}

    def progress(**fields):
        events = events_of(tiny, path, body | fields)
        return [event["prompt_progress"] for event in events if "prompt_progress" in event]

    cold = progress(return_progress=True)
    counts = [step["processed"] for step in cold]
    assert counts == sorted(set(counts)) and counts[-1] == cold[-1]["total"] > 3000
    assert progress(return_progress=True)[0]["cache"] == counts[-1] - 1
    assert progress() == []


def test_a_long_prefill_shows_in_the_log_and_among_the_live_requests(tmp_path):
    model = tmp_path / "slow.gguf"
    subprocess.run(
        [BUILD / "reprise", "bench", "shape", "qwen3-0.6b", model, "--layers", "8"], check=True
    )
    with ThreadPoolExecutor() as pool, Server(model, "--threads", 1, "--cache-disk", 0) as server:
        pool.submit(server.send, "/completion", {"prompt": [300] * 30_000})
        done = int(server.await_log(r"progress=(\d+)/30000 at \d+tok/s", 120)[1])
        [prefill] = server.send("/v1/cache/live")[1]["requests"]
        assert done <= prefill["processed_tokens"] < prefill["prompt_tokens"] == 30_000
