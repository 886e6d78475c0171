"""Small Qwen3.5 and Gemma 4 models with vision towers and random weights. A byte is a token."""

from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from converter import SHAPE, VOCABULARY, convert, convert_tower, randomized
from test_architectures import GEMMA4_LARGE, QWEN35

START_TURN, END_TURN, START_IMAGE, END_IMAGE, IMAGE = range(VOCABULARY, VOCABULARY + 5)
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for p in m.content %}{{ p.text if p.type == 'text' else '<|pad|>' }}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}<|im_start|>assistant:"
)
TEXT = SHAPE | {"vocab_size": VOCABULARY + 5, "max_position_embeddings": 16384}
# Both libmtmd and transformers leave an image of this size as it is, in either model.
SIZE = (480, 336)


@dataclass
class VisionModel:
    path: Path
    model: torch.nn.Module
    processor: transformers.ImageProcessingMixin

    def logits(self, parts, reply):
        """For each token of the `reply` to a user's message of texts and pictures."""
        pictures = [part for part in parts if not isinstance(part, str)]
        inputs = dict(self.processor(pictures, return_tensors="pt"))
        if "image_grid_thw" in inputs:
            counts = (inputs["image_grid_thw"].prod(1) // 4).tolist()
        else:
            counts = [int(count) for count in inputs.pop("num_soft_tokens_per_image")]
        tokens = [START_TURN, *b"user\n"]
        for part in parts:
            is_text = isinstance(part, str)
            tokens += (
                part.encode() if is_text else [START_IMAGE, *[IMAGE] * counts.pop(0), END_IMAGE]
            )
        tokens += [END_TURN, *b"\n", START_TURN, *b"assistant:", *reply[:-1]]
        ids = torch.tensor([tokens])
        with torch.no_grad():
            output = self.model(ids, mm_token_type_ids=(ids == IMAGE).int(), **inputs)
        return output.logits[0, -len(reply) :].numpy()


def qwen():
    tower = {"depth": 2, "hidden_size": 64, "intermediate_size": 96, "num_heads": 2}
    config = transformers.Qwen3_5Config(
        text_config=TEXT | QWEN35,
        vision_config=tower | {"out_hidden_size": 64, "num_position_embeddings": 64},
        image_token_id=IMAGE,
        vision_start_token_id=START_IMAGE,
        vision_end_token_id=END_IMAGE,
    )
    size = {"shortest_edge": 8 * 32 * 32, "longest_edge": 4096 * 32 * 32}
    processor = transformers.Qwen2VLImageProcessor(
        patch_size=16, size=size, image_mean=[0.5] * 3, image_std=[0.5] * 3
    )
    return config, processor, ["<|vision_start|>", "<|vision_end|>"]


def gemma():
    tower = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 96, "head_dim": 32}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.Gemma4Config(
        text_config=TEXT | GEMMA4_LARGE | {"use_bidirectional_attention": "vision"},
        vision_config=tower | heads | {"standardize": True, "position_embedding_size": 1024},
        image_token_id=IMAGE,
    )
    return config, transformers.Gemma4ImageProcessor(max_soft_tokens=70), ["<|image>", "<image|>"]


def write(family, folder):
    config, processor, marks = {"qwen35": qwen, "gemma4": gemma}[family]()
    model = randomized(transformers.AutoModelForImageTextToText, config)

    def add_keys(writer):
        writer.add_chat_template(TEMPLATE)
        writer.add_bos_token_id(START_TURN)
        writer.add_eos_token_id(END_TURN)
        writer.add_add_bos_token(False)

    path = convert(model, folder, add_keys, ["<|im_start|>", "<|im_end|>", *marks, "<|pad|>"])
    processor.save_pretrained(folder)
    convert_tower(model, folder)
    return VisionModel(path, model, processor)
