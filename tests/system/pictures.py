"""Drawn images, and the parts that carry them in each API."""

import base64
import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def noise(seed, size=(96, 64)):
    """Smooth, so that ways of scaling it agree."""
    cells = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def disc(colour, size=(640, 480)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).circle((size[0] / 2, size[1] / 2), min(size) / 3, colour)
    return image


def screenshot(title, size=(1280, 720)):
    image = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, size[0], 40), "#335")
    draw.text((80, size[1] / 3), title, "black", ImageFont.load_default(size[1] / 6))
    return image


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def part(image, api="chat"):
    """`image` is a picture or a file's bytes."""
    data = base64.b64encode(image if isinstance(image, bytes) else saved(image)).decode()
    url = "data:image/png;base64," + data
    source = {"type": "base64", "media_type": "image/png", "data": data}
    return {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "responses": {"type": "input_image", "image_url": url, "detail": "auto"},
        "messages": {"type": "image", "source": source},
    }[api]


def text(words, api="chat"):
    return {"type": "input_text" if api == "responses" else "text", "text": words}
