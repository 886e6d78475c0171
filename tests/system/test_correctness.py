"""Tokens, prompts and logits beside transformers' and libllama's."""

import random
from pydoc_data.topics import topics

import families
import numpy as np
import pytest
import torch
from harness import REAL_MODEL, ROOT, Server, cached, logits, perplexity
from transformers import AutoModelForCausalLM, AutoTokenizer


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 10000.0} | settings}


TRAINED = {"original_max_position_embeddings": 512}
LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **TRAINED)
GRANITE = {
    "attention_multiplier": 0.2,
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.4,
    "logits_scaling": 1.5,
}
CASES = {
    "llama2": ("llama", "llama2", {}),
    "llama3": ("llama", "llama3", LLAMA3 | {"tie_word_embeddings": True}),
    "linear": (
        "llama",
        "llama3",
        rope("linear", factor=4.0) | {"attention_bias": True, "mlp_bias": True},
    ),
    "mistral": ("mistral", "mistral", {"sliding_window": 1024}),
    "nemo": ("mistral", "tekken", {"sliding_window": None, "head_dim": 48}),
    "smollm3": ("smollm3", "llama3", {}),
    "granite": ("granite", "llama3", GRANITE),
    "granitemoe": ("granitemoe", "llama3", GRANITE | {"num_local_experts": 8}),
    "qwen2": ("qwen2", "qwen", {}),
    "qwen2-yarn": ("qwen2", "qwen", rope("yarn", factor=4.0, **TRAINED)),
    "qwen3": ("qwen3", "qwen", {"head_dim": 128}),
    "qwen3-yarn": (
        "qwen3",
        "qwen",
        rope("yarn", factor=4.0, attention_factor=1.3, beta_fast=16.0, **TRAINED),
    ),
}


def long_text():
    """Runs of all lengths, over many of the tokenizer's windows."""
    draw = random.Random(0)
    units = ["a", "=", " ", "\n", "1234567", "東京", "🙂", " the", "HTTP", "It's so. "]
    return "".join(draw.choice(units) * draw.choice([1, 2, 3, 700]) for _ in range(200))[:100_000]


def expected_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize("case", CASES)
def test_an_imported_model_agrees_with_transformers(tmp_path, case):
    model_type, style, settings = CASES[case]
    model, tokenizer = families.save(tmp_path, model_type, style, **settings)
    with Server(tmp_path) as server:
        for text in families.TEXTS:
            if style == "tekken":  # libllama cuts a word at a combining mark. The docs say so.
                text = text.replace("\u0301", "")
            assert (
                server.tokenize(text)
                == tokenizer(text, add_special_tokens=not text.startswith("<s>")).input_ids
            )
        # Some regular expression engines overflow their stack on a long word.
        for character in "a =":
            assert server.tokenize(character * 200_000) == tokenizer(character * 200_000).input_ids
        assert server.tokenize(long_text()) == tokenizer(long_text()).input_ids
    tokens = np.random.default_rng(0).integers(0, len(tokenizer), 700).tolist()
    # These logits span about -5 to 5. We keep keys and values in 16 bits, transformers in 32.
    expected = expected_logits(model, tokens)
    for pages, tolerance in ("f16", 0.03), ("native", 0.05):
        differences = np.abs(logits(pages, server.file, tokens) - expected).max(axis=1)
        # Where two experts all but tie for a token, rounding picks either.
        assert np.percentile(differences, 99 if case.endswith("moe") else 100) < tolerance


TEMPLATE = """{{ bos_token }}
{%- set state = namespace(turns=0) %}
{% if tools is not none %}
  {% for tool in tools %}{{ tool | tojson }}{{ tool.function | tojson(indent=2) }}{% endfor %}
  {{ tools | tojson(separators=(',', ':'), sort_keys=true, ensure_ascii=true) }}
{% endif %}
{% for message in messages[::-1] %}
  {% if message.content == 'unseen' %}{% continue %}{% endif %}
  {% set state.turns = state.turns + 1 %}
  {% generation %}{{ message.content.split('<think>')[-1].strip() }}{% endgeneration %}
  {% if message.content.startswith(' ') %}{{ message['role'] | upper }}{% endif %}{{ eos_token }}
{% endfor %}
{{ state.turns }} {{ strftime_now('%Y') }} {{ mood | default('calm') }} {{ add_generation_prompt }}
"""


def test_a_template_renders_as_in_transformers(tmp_path):
    _, tokenizer = families.save(tmp_path, "llama", "llama3", TEMPLATE)
    schema = {"z": "<é> & '\n'", "a": [1, 2.0, 1e-7, 1e22, None, True, {}, []]}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    messages = [
        {"role": "system", "content": "unseen"},
        {"role": "user", "content": " hello "},
        {"role": "assistant", "content": "a<think>b"},
    ]
    expected = tokenizer.apply_chat_template(
        messages, tools=tools, add_generation_prompt=True, mood="glad"
    )
    with Server(tmp_path) as server:
        server.complete(expected["input_ids"], max_tokens=0)
        reply = server.chat(
            messages,
            tools=tools,
            max_tokens=1,
            extra_body={"chat_template_kwargs": {"mood": "glad"}, "add_generation_prompt": True},
        )
    assert cached(reply) + 1 == reply.usage.prompt_tokens == len(expected["input_ids"])


@pytest.fixture(scope="module")
def sample():
    """English prose that comes with Python."""
    return AutoTokenizer.from_pretrained(REAL_MODEL)(topics["objects"]).input_ids[:1024]


def test_the_real_tokenizer_agrees_with_transformers(real):
    tokenizer = AutoTokenizer.from_pretrained(REAL_MODEL)
    source = (ROOT / "src/runtime/scheduler.cpp").read_text()
    for text in [
        *families.TEXTS,
        source * 5,
        long_text(),
        "<|im_start|>user\nhi<|im_end|>\n",
        "nul \0 and \x04 bell \a",
    ]:
        assert real.tokenize(text) == tokenizer(text).input_ids


def test_the_real_model_agrees_with_transformers(sample):
    with Server(REAL_MODEL) as server:
        ours = {pages: logits(pages, server.file, sample) for pages in ("native", "f16")}
    theirs = expected_logits(
        AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32), sample
    )
    for pages, scores in ours.items():
        print("largest difference", pages, np.abs(scores - theirs).max())
        assert np.abs(scores - theirs).max() < 0.1


@pytest.mark.parametrize("quant", ["Q8_0", "Q4_0"])
def test_the_real_models_perplexity_is_within_one_percent_of_libllamas(sample, quant):
    with Server(f"{REAL_MODEL}:{quant}") as server:
        ours, theirs = (
            perplexity(logits(e, server.file, sample), sample) for e in ("native", "libllama")
        )
    print("perplexity", ours, theirs)
    assert ours == pytest.approx(theirs, rel=0.01)
    assert ours < 200


def test_the_type_of_pages_hardly_moves_the_real_models_perplexity(real, sample):
    f16, ours, q8 = (
        perplexity(logits(e, real.file, sample), sample) for e in ("f16", "native", "q8_0")
    )
    print("perplexity", f16, ours, q8)
    assert ours == pytest.approx(f16, rel=0.005)
    assert q8 != f16 and q8 == pytest.approx(f16, rel=0.01)
