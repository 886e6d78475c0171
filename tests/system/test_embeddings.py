"""Real encoders, beside transformers."""

import math
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics

import numpy as np
import openai
import pytest
import torch
from harness import Server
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


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/v1/embeddings", {"input": []}, "at least one"),
        ("/v1/embeddings", {"input": [[1, 2]]}, "check_embedding_ctx_length"),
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


def test_a_long_text_loses_its_end_only_on_request(server):
    body = {"input": ["b " * 100_000, "b " * 510], "truncate": True}
    long, longest = server.send("/v1/embeddings", body)[1]["data"]
    assert long["embedding"] == longest["embedding"]
