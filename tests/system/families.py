"""Small transformers models with random weights, and tokenizers built like each family's."""

import json

import torch
import transformers
from harness import ROOT
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

TINY_SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PATTERNS = {
    "llama3": WORD_PATTERN.replace("DIGITS", r"\p{N}{1,3}"),
    "qwen": WORD_PATTERN.replace("DIGITS", r"\p{N}"),
    "tekken": rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}
SPECIAL = ["<unk>", "<s>", "</s>"]
TEXTS = [
    "Hello, world! It's 2026-12-30, and I'LL pay $1234567.89.",
    "  leading and trailing  ",
    "def f(x):\n\treturn x**2  # note\r\n\r\n\n    pass\n",
    "naïve café, cafe\u0301, 東京タワー, Привет, مرحبا, 👩‍👩‍👧 🙂",
    "<s>one</s> two</s>three<think> four",
    "getHTTPResponse_v2/path//to\\file.tar.gz",
    "=" * 300 + " " * 300 + "a" * 300,
    (ROOT / "LICENSE").read_text(),
]


def train(style):
    if style in PATTERNS:
        tokenizer = Tokenizer(models.BPE(ignore_merges=style != "qwen"))
        words = pre.Split(Regex(PATTERNS[style]), "isolated")
        tokenizer.pre_tokenizer = pre.Sequence(
            [words, pre.ByteLevel(add_prefix_space=False, use_regex=False)]
        )
        tokenizer.normalizer = normalizers.NFC() if style == "qwen" else None
        tokenizer.decoder = decoders.ByteLevel()
        options = {"special_tokens": SPECIAL, "initial_alphabet": pre.ByteLevel.alphabet()}
        tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=700, **options))
        return tokenizer

    # SentencePiece, with a token for each byte of the characters that it has not seen.
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre.Metaspace()
    learner.train_from_iterator(TEXTS[-1].split(), trainers.BpeTrainer(vocab_size=400))
    learned = json.loads(learner.to_str())["model"]
    pieces = SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)] + list(learned["vocab"])
    vocab = {piece: index for index, piece in enumerate(pieces)}
    merges = [tuple(merge) for merge in learned["merges"]]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    if style == "mistral":
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    return tokenizer


def save(folder, model_type, style, template=None, **settings):
    """Writes a model's folder, and returns the model and its tokenizer."""
    trained = train(style)
    if style != "qwen":
        trained.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 1)]
        )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=trained, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    tokenizer.add_tokens([transformers.AddedToken("<think>", normalized=False)])
    shape = TINY_SHAPE | {"vocab_size": len(tokenizer) + 7}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **shape | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    # Large enough that attention is sharp, so that a wrong position shows in the logits.
    for name, weight in model.named_parameters():
        weight.data.normal_(1.0 if "norm" in name else 0.0, 0.15)
    model.save_pretrained(folder, max_shard_size="400KB")
    tokenizer.save_pretrained(folder)
    return model, tokenizer
