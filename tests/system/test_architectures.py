"""Each native architecture beside transformers, in F32 and after every layer."""

import subprocess

import numpy as np
import pytest
import torch
from converter import VOCABULARY, convert, random_model
from harness import BUILD

# More than a page, a window, a segment of attention, and the context that RoPE is scaled from.
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 600).tolist()
# Of the logits' spread. We keep keys and values in 16 bits, transformers in 32.
TOLERANCE = 2e-3


def rope(kind, **settings):
    return {"rope_type": kind, "rope_theta": 10000.0} | settings


TRAINED = {"original_max_position_embeddings": 128}
LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **TRAINED)
YARN = rope("yarn", factor=16.0, beta_fast=32.0, beta_slow=1.0, **TRAINED)
MISTRAL3 = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
LOCAL_EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 3}
QWEN35 = {
    "head_dim": 64,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": rope(
        "default", partial_rotary_factor=0.25, mrope_section=[3, 3, 2], mrope_interleaved=True
    ),
}
GRANITE = {
    "attention_multiplier": 0.2,
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.4,
    "logits_scaling": 1.5,
}
QWEN_EXPERTS = QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 64}
QWEN3NEXT = QWEN_EXPERTS | {"rope_parameters": rope("default", partial_rotary_factor=0.25)}
QWEN4 = QWEN_EXPERTS | {
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "output_gate_type": "sigmoid",
    "hc_lowrank": 32,
    "ple_layer_ids": [3],
    "ple_embed_dim": 64,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 500,
    "split_ngram_parts": 2,
    "indexer_n_heads": 8,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 128,
    "indexer_compress_ratio": 4,
}
GRANITE4 = GRANITE | {
    "layer_types": ["mamba", "mamba", "attention", "mamba"],
    "position_embedding_type": "nope",
    "mamba_n_heads": 2,
    "mamba_d_state": 32,
    "shared_intermediate_size": 96,
}
NEMOTRON = {
    "head_dim": 32,
    "ssm_state_size": 32,
    "time_step_min": 1e-12,  # transformers clamps steps to it, where Mamba2 only starts from it.
    "mamba_num_heads": 4,
    "mamba_head_dim": 32,
    "n_groups": 2,
    "layers_block_type": ["mamba", "attention", "moe", "mamba", "moe"],
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 64,
    "routed_scaling_factor": 2.5,
}
MLA = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 64,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 48,
    "v_head_dim": 32,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 1.8,
    "rope_parameters": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707},
}
LFM2 = {"layer_types": ["conv", "conv", "full_attention", "conv"]}
WINDOW = {"head_dim": 32, "sliding_window": 100}
GEMMA3 = WINDOW | {
    "num_hidden_layers": 7,  # Every sixth layer sees the whole context.
    "query_pre_attn_scalar": 32,
    "rope_parameters": {
        "sliding_attention": rope("default"),
        "full_attention": rope("linear", factor=8.0, rope_theta=1e6),
    },
}
GEMMA4 = WINDOW | {
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "global_head_dim": 64,
    "final_logit_softcapping": 5.0,
    "hidden_size_per_layer_input": 0,
}
GEMMA4_LARGE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3}
GEMMA4_E = GEMMA4 | {
    "num_hidden_layers": 7,
    "layer_types": ["sliding_attention"] + ["sliding_attention", "full_attention"] * 3,
    "num_kv_shared_layers": 4,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCABULARY,
}
CASES = {
    "llama": ("llama", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}),
    "smollm3": ("smollm3", {}),
    "mistral3": ("ministral3", {"head_dim": 32, "rope_parameters": MISTRAL3}),
    "qwen2": ("qwen2", {"rope_parameters": YARN}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3moe": ("qwen3_moe", EXPERTS | {"head_dim": 32, "norm_topk_prob": True}),
    "qwen35": ("qwen3_5_text", QWEN35),
    "qwen35moe": ("qwen3_5_moe_text", QWEN_EXPERTS),
    "qwen3next": ("qwen3_next", QWEN3NEXT),
    "qwen4exp": ("qwen4_exp_text", QWEN4),
    "granitehybrid": ("granitemoehybrid", GRANITE4 | LOCAL_EXPERTS),
    "nemotron_h_moe": ("nemotron_h", NEMOTRON),
    "nemotron_h_moe-latent": ("nemotron_h", NEMOTRON | {"moe_latent_size": 32}),
    "deepseek2-v2": ("deepseek_v2", MLA | {"q_lora_rank": None, "norm_topk_prob": False}),
    "deepseek2-v3": ("deepseek_v3", MLA | {"q_lora_rank": 48, "n_group": 4, "topk_group": 2}),
    "granite": ("granite", GRANITE),
    "granitemoe": ("granitemoe", GRANITE | LOCAL_EXPERTS),
    "lfm2": ("lfm2", LFM2 | {"block_auto_adjust_ff_dim": False}),
    "lfm2moe": ("lfm2_moe", LFM2 | EXPERTS | {"num_dense_layers": 1}),
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma4": ("gemma4_text", GEMMA4_LARGE),
    "gemma4-experts": (
        "gemma4_text",
        GEMMA4_LARGE | GEMMA4_EXPERTS | {"moe_intermediate_size": 32},
    ),
    "gemma4-e": ("gemma4_text", GEMMA4_E),
    "gpt-oss": (
        "gpt_oss",
        WINDOW | LOCAL_EXPERTS | {"rope_parameters": YARN | {"truncate": False}},
    ),
}
# For those with experts, the weights of a layer's router.
ROUTERS = {
    "qwen3moe": "mlp.gate.weight",
    "qwen35moe": "mlp.gate.weight",
    "qwen3next": "mlp.gate.weight",
    "qwen4exp": "mlp.gate.weight",
    "granitehybrid": "block_sparse_moe.router.weight",
    "nemotron_h_moe": "mixer.gate.weight",
    "nemotron_h_moe-latent": "mixer.gate.weight",
    "deepseek2-v2": "mlp.gate.weight",
    "deepseek2-v3": "mlp.gate.weight",
    "granitemoe": "block_sparse_moe.router.weight",
    "lfm2moe": "feed_forward.gate.weight",
    "gemma4-experts": "router.proj.weight",
    "gpt-oss": "mlp.router.weight",
}


def model_of(case):
    model_type, settings = CASES[case]
    return random_model(model_type, **settings)


def our_logits(engine, path, *layers):
    command = [BUILD / "reprise_logits", engine, path, *map(str, layers)]
    result = subprocess.run(command, input=" ".join(map(str, TOKENS)).encode(), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return np.frombuffer(result.stdout, np.float32).reshape(-1, VOCABULARY)


def their_logits(model, count):
    """The logits of the residual stream as the first `count` layers leave it."""
    layers, kept = model.model.layers, []
    with (
        layers[count - 1].register_forward_hook(lambda _, inputs, out: kept.append(out.clone())),
        layers[-1].register_forward_hook(lambda *_: kept[0]),
        torch.no_grad(),
    ):
        return model(torch.tensor([TOKENS])).logits[0].numpy()


def error(ours, theirs, case):
    differences = np.abs(ours - theirs).max(axis=1) / np.ptp(theirs)
    # Where two experts all but tie for a token, rounding picks either. That moves the token, and
    # the few that attend most to it.
    return np.percentile(differences, 90 if case in ROUTERS else 100)


def errors_by_layer(model, path, case):
    counts = range(1, len(model.model.layers) + 1)
    errors = [error(our_logits("f16", path, n), their_logits(model, n), case) for n in counts]
    print(case, *(f"{each:.1e}" for each in errors))
    return errors


@pytest.mark.parametrize("case", CASES)
def test_each_layer_agrees_with_transformers(tmp_path, case):
    model = model_of(case)
    assert max(errors_by_layer(model, convert(model, tmp_path), case)) < TOLERANCE


@pytest.mark.parametrize("case", ROUTERS)
def test_a_router_that_is_a_quarter_too_sharp_shows_in_its_layer(tmp_path, case):
    model = model_of(case)
    path = convert(model, tmp_path)
    # The same experts are chosen, and only their weights move.
    model.model.layers[2].get_parameter(ROUTERS[case]).data *= 1.25
    before, after = (
        error(our_logits("f16", path, n), their_logits(model, n), case) for n in (2, 3)
    )
    assert before < TOLERANCE < after


@pytest.mark.parametrize("case", ["qwen35", "qwen35moe", "qwen3next"])
def test_the_draft_head_agrees_with_a_layer_of_transformers(tmp_path, case):
    model = model_of(case)
    model_type, settings = CASES[case]
    one_layer = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
    head = random_model(model_type, **settings | one_layer).model
    del head.embed_tokens
    size = model.config.hidden_size
    head.fc = torch.nn.Linear(2 * size, size, bias=False)
    head.pre_fc_norm_embedding, head.pre_fc_norm_hidden = (type(head.norm)(size) for _ in range(2))
    for norm in (head.pre_fc_norm_embedding, head.pre_fc_norm_hidden):
        norm.weight.data.normal_(0.0, 0.2)
    with torch.no_grad():
        ids = torch.tensor([TOKENS])
        hidden = model.model(ids).last_hidden_state
        earlier = torch.nn.functional.pad(hidden, (0, 0, 1, -1))
        embedded = head.pre_fc_norm_embedding(model.model.embed_tokens(ids))
        joined = head.fc(torch.cat([embedded, head.pre_fc_norm_hidden(earlier)], -1))
        expected = model.lm_head(head(inputs_embeds=joined, use_cache=False).last_hidden_state)
    model.mtp = head
    path = convert(model, tmp_path)
    assert error(our_logits("head", path), expected[0, 1:].numpy(), case) < TOLERANCE


def test_weights_with_a_hadamard_transform_folded_in_run_rightly_on_libllama_alone(tmp_path):
    model = model_of("qwen3")
    expected = their_logits(model, 4)
    transform = torch.ones(1, 1)
    while len(transform) < model.config.hidden_size:
        transform = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / 2**0.5, transform)
    weight = model.model.layers[0].mlp.up_proj.weight
    weight.data = weight.data @ transform

    def add_keys(writer):
        writer.add_uint32("prism.hadamard.version", 1)
        writer.add_uint32("prism.hadamard.block_size", len(transform))
        writer.add_string("prism.hadamard.transform", "normalized-sylvester-walsh-hadamard")
        writer.add_string("prism.hadamard.axis", "input-last-dimension")
        writer.add_string("prism.hadamard.sign_mode", "identity")
        writer.add_array("prism.hadamard.weight_names", ["blk.0.ffn_up.weight"])

    path = convert(model, tmp_path, add_keys)
    with pytest.raises(AssertionError, match="Hadamard transform folded in need the llama engine"):
        our_logits("f16", path)
    assert error(our_logits("libllama", path), expected, "qwen3") < TOLERANCE
