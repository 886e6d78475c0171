"""embeddings.py LLAMA_SERVER: texts a second beside llama-server and sentence-transformers."""

import json
import random
import statistics
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from converter import modules
from harness import Server
from huggingface_hub import snapshot_download
from peers import own_cache_folder, peer
from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = [word for word in " ".join(topics.values()).split() if word.isalpha()]
# The words of a text, the texts of a request, the requests, and how many are sent at once.
CASES = {"short": (12, 128, 8, 1), "long": (200, 32, 4, 1), "single": (12, 1, 400, 8)}


def converted(folder):
    conversion, gguf = modules()
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    path = Path(folder) / "model.gguf"
    conversion.get_model_class("BertModel")(source, gguf.LlamaFileType.MOSTLY_Q8_0, path).write()
    return path


def post(url, texts):
    body = json.dumps({"input": texts, "encoding_format": "base64"}).encode()
    assert len(json.load(urllib.request.urlopen(url + "/v1/embeddings", body))["data"]) == len(
        texts
    )


def rate(embed, words, texts, requests, clients):
    batches = [
        [" ".join(random.choices(WORDS, k=words)) for _ in range(texts)] for _ in range(requests)
    ]
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(embed, batches))
    return texts * requests / (time.perf_counter() - start)


def main(program):
    random.seed(0)
    library = SentenceTransformer(MODEL, device="cpu")
    flags = "--embeddings", "-np", 16, "-c", 8192, "-ub", 512
    with (
        own_cache_folder(),
        tempfile.TemporaryDirectory() as folder,
        Server(MODEL) as server,
        peer(program, converted(folder), *flags) as url,
    ):
        ways = {
            "reprise": partial(post, server.url),
            "llama-server": partial(post, url),
            "sentence-transformers": library.encode,
        }
        for name, case in CASES.items():
            rounds = [[rate(embed, *case) for embed in ways.values()] for _ in range(3)]
            rates = map(statistics.median, zip(*rounds, strict=True))
            print(name, {way: round(value) for way, value in zip(ways, rates, strict=True)})


if __name__ == "__main__":
    main(*sys.argv[1:])
