"""Random transformers models, as llama.cpp's own converter writes them to GGUF."""

import copy
import importlib
import json
import sys

import torch
import transformers
from families import TINY_SHAPE
from harness import ROOT
from transformers.convert_slow_tokenizer import bytes_to_unicode

SOURCE = ROOT / ".env/build/src/llama.cpp"
VOCABULARY = 256
SHAPE = TINY_SHAPE | {"vocab_size": VOCABULARY}


def random_model(model_type, **settings):
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(SHAPE | settings))
    model = randomized(transformers.AutoModelForCausalLM, config)
    model.given_layer_types = list(settings.get("layer_types", ()))
    return model


def randomized(kind, config):
    """Everything that the model stores is random, so that nothing can be left out unnoticed."""
    torch.manual_seed(0)
    model = kind.from_config(config).eval()
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if name.endswith("A_log"):
            tensor.normal_(-3.0, 1.5)  # Some heads remember for hundreds of tokens.
        elif name.endswith("sinks"):
            tensor.normal_(4.0, 1.0)  # A sink competes with hundreds of keys.
        elif tensor.dim() > 1 and not name.endswith("bias"):
            tensor.normal_(0.0, 0.4 if "conv1d" in name or "conv.conv" in name else 0.15)
        else:
            # Around its initial value, since some norms multiply by w and others by 1 + w.
            tensor.add_(0.2 * torch.randn_like(tensor))
            if config.model_type.startswith("gemma4") and name.endswith("q_norm.weight"):
                tensor.mul_(0.2)  # Nothing else scales its scores down.
    return model


def modules():
    if str(SOURCE) not in sys.path:
        sys.path += [str(SOURCE), str(SOURCE / "gguf-py")]
    return map(importlib.import_module, ("conversion", "gguf"))


def convert(model, folder, add_keys=lambda writer: None, controls=()):
    """Returns the path of the model in F32. With `controls`, its tokens are the bytes and then
    those. Otherwise it has no tokenizer."""
    conversion, gguf = modules()
    model.save_pretrained(folder)
    tokens = [str(token) for token in range(VOCABULARY)]
    if controls:
        tokens = [bytes_to_unicode()[byte] for byte in range(VOCABULARY)] + list(controls)
    # Gemma's embeddings are cut to the tokens that are listed here.
    listing = {"model": {"vocab": tokens}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(listing))

    path = folder / "model.gguf"
    kind = conversion.get_model_class(type(model).__name__)
    kind.no_mtp = not hasattr(model, "mtp")  # transformers itself builds no such head.
    hparams = kind.load_hparams(folder, False)
    # transformers renames some types of layers, and the converter knows the published names.
    if layer_types := getattr(model, "given_layer_types", None):
        hparams["layer_types"] = layer_types
    converter = kind(folder, gguf.LlamaFileType.ALL_F32, path, eager=True, hparams=hparams)
    converter = getattr(converter, "impl", converter)  # Mistral's hands its work on.

    # The converter knows real tokenizers by their checksums, and refuses others.
    def set_vocab():
        writer = converter.gguf_writer
        writer.add_tokenizer_model("gpt2" if controls else "none")
        writer.add_vocab_size(len(tokens))
        writer.add_token_list(tokens)
        if controls:
            writer.add_tokenizer_pre("gpt-2")
            writer.add_token_merges(["\u0100 \u0100"])
            writer.add_token_types([1] * VOCABULARY + [3] * len(controls))
        add_keys(writer)

    converter.set_vocab = set_vocab
    converter.write()
    return path


def convert_tower(model, folder):
    """After `convert`, writes the vision tower beside the model."""
    conversion, gguf = modules()
    kind = conversion.get_model_class(type(model).__name__, mmproj=True)
    kind(folder, gguf.LlamaFileType.ALL_F32, folder / "mmproj-F32.gguf", eager=True).write()
