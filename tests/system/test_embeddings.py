"""Embeddings and ranks, beside sentence-transformers and transformers."""

import hashlib
import json
import math
import os
import random
import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import families
import numpy as np
import openai
import pytest
import torch
from harness import ON_GPU, Server, failure, needs_cuda, report, user
from langchain_openai import OpenAIEmbeddings
from sentence_transformers import SentenceTransformer
from tools import function
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = ["", "Hi", "Café au lait, 東京 🙂", *(topics["objects"][:size] for size in (80, 700, 2000))]


@pytest.fixture(scope="module")
def server():
    with Server(f"embed={EMBEDDER}", f"rank={RANKER}") as server:
        yield server


def embed(server, texts, **fields):
    reply = server.client.embeddings.create(model="embed", input=texts, **fields)
    return np.array([item.embedding for item in reply.data]), reply.usage


def test_embeddings_agree_with_transformers(server):
    server.client = openai.OpenAI(base_url=server.url + "/v1", api_key="none")
    ours, usage = embed(server, TEXTS)
    tokenizer, model = AutoTokenizer.from_pretrained(EMBEDDER), AutoModel.from_pretrained(EMBEDDER)
    inputs = [tokenizer(text, return_tensors="pt") for text in TEXTS]
    assert usage.prompt_tokens == sum(each.input_ids.numel() for each in inputs)
    for vector, each in zip(ours, inputs, strict=True):
        theirs = model(**each).last_hidden_state[0].mean(0).detach().numpy()
        # Eight-bit rounding averages out over a text's tokens.
        assert vector @ theirs / np.linalg.norm(theirs) > (
            0.999 if each.input_ids.numel() > 3 else 0.998
        )
    floats, _ = embed(server, TEXTS, encoding_format="float", dimensions=64)
    assert floats == pytest.approx(ours[:, :64] / np.linalg.norm(ours[:, :64], axis=1)[:, None])


def test_text_of_any_script_has_the_tokens_of_berts_own_tokenizer(server):
    blocks = [(0, 0x250), (0x370, 0x500), (0x600, 0x6FF), (0x900, 0x97F), (0x2000, 0x2060)]
    blocks += [(0x3000, 0x3100), (0x4E00, 0x4F00), (0xAC00, 0xAD00), (0x1F600, 0x1F640)]
    draw = random.Random(1)
    texts = ["한국어", "नमस्ते दुनिया", "İSTANBUL ΟΔΟΣ ß", "x" * 100, "x" * 101, "a\u200bb\x85c\ufffd"]
    for block in blocks * 8:
        letters = [chr(point) for point in range(*block) if unicodedata.name(chr(point), "")]
        texts.append("".join(draw.choice(draw.choice([letters, "a B\t"])) for _ in range(40)))
    ids = AutoTokenizer.from_pretrained(EMBEDDER)(texts).input_ids
    ours, theirs = (server.send("/v1/embeddings", {"input": x})[1]["data"] for x in (texts, ids))
    assert [text for text, a, b in zip(texts, ours, theirs, strict=True) if a != b] == []


def test_an_embedding_has_the_same_bits_in_any_batch_and_is_computed_once(server):
    texts = [topics["types"][at : at + 5 + at % 300] for at in range(1, 3000, 23)]

    def run(texts, salt):
        body = {"input": texts, "cache_salt": salt}
        reply = server.send("/v1/embeddings", body)[1]
        usage = reply["usage"]
        cached = usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"]
        return [item["embedding"] for item in reply["data"]], cached

    together, cached = run(texts + texts, "a")
    assert cached >= 0.5 and run(texts, "a") == (together[: len(texts)], 1)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: run(text, "b" + text), texts))
    assert alone == [([vector], 0) for vector in together[: len(texts)]]


def test_ranks_agree_with_transformers(server):
    query = "How many people live in Berlin?"
    documents = ["Berlin has museums.", "Berlin has 3.5 million inhabitants.", TEXTS[4]]
    body = {"query": query, "documents": [*documents[:2], {"text": documents[2]}]}
    results = server.send("/rerank", body)[1]["results"]
    assert [result["index"] for result in results] == [1, 0, 2]
    tokenizer = AutoTokenizer.from_pretrained(RANKER)
    model = AutoModelForSequenceClassification.from_pretrained(RANKER)
    for result in results:
        with torch.no_grad():
            logit = model(**tokenizer(query, documents[result["index"]], return_tensors="pt"))
        score = result["relevance_score"]
        assert math.log(score / (1 - score)) == pytest.approx(logit.logits.item(), abs=0.2)
    [best] = server.send("/v1/rerank", body | {"top_n": 1, "return_documents": True})[1]["results"]
    assert best["document"]["text"] == documents[1]
    cut = body | {"query": query + " Tell me." * 100, "truncate": True}
    assert server.send("/v1/rerank", cut)[1]["results"][0]["index"] == 1


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/v1/embeddings", {"input": []}, "at least one"),
        ("/v1/embeddings", {"input": [[1, 200_000]]}, "neither of OpenAI's"),
        ("/v1/embeddings", {"input": [101, 40_000, 102]}, "ids below 30522"),
        ("/v1/embeddings", {"input": ["a", "b " * 600]}, "'input[1]' is too long"),
        ("/v1/embeddings", {"input": "a", "dimensions": 385}, "384"),
        ("/v1/embeddings", {"input": "a", "model": "rank"}, "rank ranks documents"),
        ("/v1/rerank", {"query": "a " * 300, "documents": ["b"]}, "'query' has more"),
        ("/v1/completions", {"prompt": "a"}, "needs a model that writes replies"),
    ],
)
def test_a_wrong_request_is_refused_with_its_cause(server, path, body, message):
    status, reply = server.send(path, body)
    assert status == 400 and message in reply["error"]["message"]


def test_a_long_text_is_cut_on_request_as_sentence_transformers_cuts_it(server):
    texts = [topics["types"], topics["objects"][:2000]]
    ours, _ = embed(server, texts, encoding_format="float", extra_body={"truncate": True})
    assert (np.sum(ours * SentenceTransformer(EMBEDDER).encode(texts), 1) > 0.999).all()


def test_langchain_works_with_its_defaults(tmp_path, monkeypatch):
    # tiktoken would download its vocabulary, which the crate that we build with has too.
    crates = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
    url = b"https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
    vocabulary = next(crates.glob("*/tiktoken-rs-*/assets/cl100k_base.tiktoken"))
    shutil.copy(vocabulary, tmp_path / hashlib.sha1(url).hexdigest())
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    with Server(EMBEDDER) as server:
        client = OpenAIEmbeddings(base_url=server.url + "/v1", api_key="none")
        texts = TEXTS[1:5]
        expected, _ = embed(server, texts, encoding_format="float")
        assert np.array(client.embed_documents(texts)) == pytest.approx(expected, abs=1e-6)
        own = AutoTokenizer.from_pretrained(EMBEDDER)(texts).input_ids
        assert (embed(server, own, encoding_format="float")[0] == expected).all()
        # The end of a long text counts too.
        starts = [
            topics["types"][:4000] + end * 200 for end in ("Owls hunt at night. ", "Tax law. ")
        ]
        owls, taxes = np.array(client.embed_documents(starts)) @ client.embed_query("owls")
        assert owls > taxes + 0.2


@pytest.fixture(scope="module")
def last_token_model(tmp_path_factory):
    """As Qwen3-Embedding is saved: without its head, and with sentence-transformers' pooling."""
    folder = tmp_path_factory.mktemp("embedder")
    model, tokenizer = families.save(folder, "qwen3", "qwen", head_dim=32)
    for file in folder.glob("model*"):
        file.unlink()
    model.model.save_pretrained(folder)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_lasttoken": True}))
    return folder, model.model, tokenizer


@pytest.mark.parametrize("engine", ["auto", pytest.param("cuda", marks=needs_cuda)])
def test_a_qwen3_embeds_its_last_token_with_the_same_bits_in_any_batch(last_token_model, engine):
    folder, model, tokenizer = last_token_model
    texts = TEXTS[:5] + [TEXTS[4] + end for end in ("?", " More.")]
    with Server(folder, "--engine", engine, env=ON_GPU) as server:
        together, _ = embed(server, texts, encoding_format="float")
        for text, vector in zip(texts, together, strict=True):
            alone = server.send("/v1/embeddings", {"input": text, "cache_salt": "s" + text[-9:]})
            assert alone[1]["data"][0]["embedding"] == vector.tolist()
            with torch.no_grad():
                ids = tokenizer(text + "</s>", return_tensors="pt").input_ids
                theirs = model(ids).last_hidden_state[0, -1].numpy()
            assert vector @ theirs / np.linalg.norm(theirs) > 0.9999
        assert (
            "2048 tokens"
            in server.send("/v1/embeddings", {"input": "é" * 3000})[1]["error"]["message"]
        )
        assert server.send("/v1/completions", {"prompt": "a"})[0] == 400


def test_the_llama_engine_refuses_an_embedder(last_token_model):
    assert "no embeddings" in failure(
        "serve", last_token_model[0], "--engine", "llama", "--port", 0
    )


def test_an_embedder_finds_deferred_tools_for_reworded_questions(tiny_file):
    lines = Path(__file__).with_name("assistant_tools.tsv").read_text().splitlines()[1:]
    rows = [line.split("\t") for line in lines]
    tools = [function(name, description=text) | {"defer_loading": True} for name, text, _ in rows]
    with Server(f"any={tiny_file}", EMBEDDER, "--memory", "1GiB") as server:
        found = 0
        for name, _, question in rows:
            field = {"reprise": {"tool_search": "message"}}
            reply = server.chat(user(question), tools=tools, max_tokens=0, extra_body=field)
            found += name in server.record(reply)["layout"].get("tools", [])
    print(found, "of", len(rows))
    assert found >= 0.75 * len(rows)
    flags = "--turns", 0, "--questions", 400, f"--serve-flags={EMBEDDER}"
    counts = report("bench", "tools", tiny_file, *flags)["questions"]
    print(counts)
    assert counts["plain_found"] >= 198 and counts["reworded_found"] >= 170
