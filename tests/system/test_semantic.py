"""The answer cache, with the real embedder and verifier."""

import json
import sqlite3

import pytest
from google import genai
from harness import ROOT, Gateway, Server, failure, report, user
from providers import hosted
from skills import write_skill

ASKED = "How do I reset my password?"
REWORDED = "How can I reset my password?"
QUESTIONS = ROOT / "tests/semantic_cache/questions.tsv"  # Model-labelled.
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]


@pytest.fixture(scope="module")
def provider():
    with hosted() as mock:
        yield mock


@pytest.fixture(scope="module")
def shared_gateway(provider):
    with provider.gateway("--semantic-cache") as server:
        yield server


@pytest.fixture
def gateway(shared_gateway, provider):
    shared_gateway.client.delete("/cache/answers", cast_to=object)
    provider.bodies.clear()
    provider.script.clear()
    return shared_gateway


def verdict(server, messages, key="none", model="gpt-4.1-mini", **fields):
    chat = server.client.with_options(api_key=key).chat.completions.with_raw_response
    messages = user(messages) if isinstance(messages, str) else messages
    return chat.create(model=model, messages=messages, **fields).headers["x-reprise-semantic"]


def by_chat(server, text, stream):
    reply = server.chat(user(text), stream=stream)
    if not stream:
        return reply.choices[0].message.content, reply.model_extra.get("reprise")
    chunks = list(reply)
    said = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    return said, chunks[-1].model_extra.get("reprise")


def by_messages(server, text, stream):
    reply = server.message(user(text), 60, stream=stream)
    if not stream:
        return reply.content[0].text, reply.model_extra.get("reprise")
    events = list(reply)
    said = "".join(event.delta.text for event in events if event.type == "content_block_delta")
    return said, events[-2].model_extra.get("reprise")


def by_responses(server, text, stream):
    reply = server.respond(text, store=False, stream=stream)
    reply = list(reply)[-1].response if stream else reply
    return reply.output_text, reply.model_extra.get("reprise")


def by_gemini(server, text, stream):
    client = genai.Client(api_key="key", http_options={"base_url": server.url})
    asked = {"model": "gemini-3-flash", "contents": text}
    if stream:
        (reply,) = client.models.generate_content_stream(**asked)
    else:
        reply = client.models.generate_content(**asked)
    return reply.text, server.last_record()["reuse"]


@pytest.mark.parametrize("ask", [by_chat, by_messages, by_responses, by_gemini])
@pytest.mark.parametrize("first_streams", [False, True])
def test_a_rewording_gets_the_stored_answer_whole_or_streamed(
    gateway, provider, ask, first_streams
):
    question = f"{ASKED} It is for site {int(first_streams)}."
    provider.script.append(["Use the link."])
    assert ask(gateway, question, first_streams) == ("Use the link.", None)
    for stream in False, True:
        said, mark = ask(gateway, question.replace(ASKED, REWORDED), stream)
        assert said == "Use the link."
        assert mark.get("reuse", mark)["kind"] == "semantic"
    assert len(provider.bodies) == 1


def test_an_answer_that_took_a_skill_is_stored_with_the_text_of_all_rounds(provider, tmp_path):
    with provider.gateway("--semantic-cache", "--skills", write_skill(tmp_path, "pdf")) as gateway:
        for site, ask in enumerate([by_chat, by_messages, by_responses] * 2):
            provider.bodies.clear()
            provider.script += [["Let me see.", ("load_skill", {"name": "pdf"})], ["Use it."]]
            question = f"{ASKED} It is for site {site}."
            ask(gateway, question, site < 3)
            assert ask(gateway, question, False)[0] == "Let me see.\n\nUse it."
            assert len(provider.bodies) == 2


def test_a_hit_has_a_record_with_what_it_saved(gateway):
    import torch
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["Is the café open on Sundays [SEP]?", "Is the café open on a Sunday [SEP]?"]
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    inputs = [tokenizer(text, return_tensors="pt", split_special_tokens=True) for text in texts]
    cosine = torch.cosine_similarity(*(model(**one).last_hidden_state.mean(1) for one in inputs))

    verdict(gateway, texts[0])
    first = gateway.last_record()
    assert verdict(gateway, texts[1]) == "hit"
    record = gateway.last_record()
    assert record["reuse"] == {
        "kind": "semantic",
        "approximate": True,
        "answer": first["id"],
        "similarity": pytest.approx(cosine.item(), abs=0.003),
    }
    assert (record["tier"], record["prompt_tokens"], record["cost"]) == ("answers", 0, 0)
    assert record["saved_cost"] == pytest.approx(first["cost"])


def test_all_but_the_question_must_be_the_same(gateway):
    verdict(gateway, ASKED)
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    for other in (
        {"model": "gpt-4.1"},
        {"temperature": 0.5},
        {"max_tokens": 50},
        {"user": "someone"},
        {"key": "another"},
        {"extra_headers": {"OpenAI-Project": "another"}},
        {"extra_body": {"cache_salt": "another"}},
        {"extra_body": {"reprise": {"sources": ["A source."]}}},
        {"extra_body": {"reprise": {"reuse": "blend"}}},
        {"messages": [{"role": "system", "content": "Be brief."}, *user(ASKED)]},
        {"messages": user([picture, {"type": "text", "text": ASKED}])},
    ):
        assert verdict(gateway, **{"messages": ASKED} | other) == "miss; reason=new", other
    assert verdict(gateway, ASKED, extra_body={"reprise": {"semantic": True}}) == "hit"


def test_every_step_of_an_agent_reaches_the_model(gateway, provider):
    turns = [*user(ASKED), {"role": "assistant", "content": "Done."}, *user(ASKED)]
    for _ in range(2):
        assert verdict(gateway, ASKED, tools=TOOLS) == "skip; reason=tools"
        assert verdict(gateway, turns) == "skip; reason=turns"
        assert verdict(gateway, ASKED, n=2) == "skip; reason=settings"
        for declining in (
            {"extra_body": {"reprise": {"semantic": False}}},
            {"extra_body": {"reprise": {"reuse": "exact"}}},
            {"extra_headers": {"x-request-id-reprise": '{"semantic":false}'}},
        ):
            assert verdict(gateway, ASKED, **declining) == "skip; reason=declined"
        gateway.respond(ASKED)
    assert verdict(gateway, ASKED) == "miss; reason=new"
    assert len(provider.bodies) == 15
    with pytest.raises(Exception, match=r"reprise\.semantic"):
        verdict(gateway, ASKED, extra_body={"reprise": {"semantic": "false"}})


def test_a_near_question_that_missed_does_not_spoil_later_hits(gateway):
    for question in "What is a black hole?", "What is a black hole exactly?":
        verdict(gateway, question)
    assert verdict(gateway, "what's a black hole") == "hit"


def test_a_reply_that_is_approximate_already_is_not_stored(gateway):
    with Gateway(gateway.url, "--semantic-cache") as outer:
        verdict(gateway, ASKED)
        for stream in False, True, False:
            verdict(outer, REWORDED, stream=stream)
        assert report("cache", "stats", "--cache-dir", outer.folder)["answers"] == 0


def test_a_miss_says_what_differs_and_both_questions_then_hit(gateway, provider):
    provider.script.extend([["South."], ["North."]])
    verdict(gateway, "How do I fly from Paris to Rome?")
    assert verdict(gateway, "How do I fly from Rome to Paris?") == "miss; reason=order"
    for cities, answer in ("Paris to Rome", "South."), ("Rome to Paris", "North."):
        asked = {"model": "gpt-4.1-mini", "messages": user(f"How can I fly from {cities}?")}
        assert gateway.client.chat.completions.create(**asked).choices[0].message.content == answer


def test_a_question_too_long_to_embed_matches_only_itself(gateway):
    story = "It was a long day at the office. " * 100
    verdict(gateway, story + ASKED)
    assert verdict(gateway, story + REWORDED) == "miss; reason=long"
    assert verdict(gateway, story + ASKED + "\n") == "hit"


def test_an_error_is_not_stored_and_an_answer_expires_or_is_deleted(gateway, provider):
    provider.script.append("refuse")
    with pytest.raises(Exception, match="as scripted"):
        verdict(gateway, ASKED)
    assert verdict(gateway, ASKED) == "miss; reason=new"
    provider.wait(86_400)
    assert verdict(gateway, REWORDED) == "miss; reason=new"
    path = "/v1/cache/answers/" + gateway.last_record()["id"]
    assert gateway.send(path, headers={"Authorization": "Bearer other"}, method="DELETE")[0] == 404
    mine = {"Authorization": "Bearer none"}
    assert gateway.send(path, headers=mine, method="DELETE") == (200, {"deleted": 1})
    assert verdict(gateway, REWORDED) == "miss; reason=new"


def test_a_local_model_is_not_run_for_a_hit_which_outlasts_a_restart(real, folder):
    flags = real.file, "--semantic-cache", "--api-key", "none", "--api-key", "other"
    question = "What is the capital of France?"
    short = {"temperature": 0, "max_output_tokens": 60, "instructions": "Answer in one sentence."}
    with Server(*flags, folder=folder) as server:
        for _ in range(2):
            assert verdict(server, question, max_tokens=1) == "miss; reason=new"
        first = server.respond(question, **short)
    with Server(*flags, folder=folder) as server:
        hit = server.respond("What's the capital of France?", **short)
        assert (hit.output_text, hit.usage.total_tokens) == (first.output_text, 0)
        assert server.record(hit, "none")["reuse"]["answer"] == first.id.removeprefix("resp_")
        assert " computed=" not in server.log
        assert server.respond("Why?", previous_response_id=hit.id, max_output_tokens=1).output
        other = server.client.with_options(api_key="other").responses
        assert "reprise" not in other.create(model="any", input=question, **short).model_extra
    with sqlite3.connect(folder / "answers/answers.db") as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
    assert report("cache", "clear", "--cache-dir", folder)["answers_removed"] == 2
    assert report("cache", "stats", "--cache-dir", folder)["answers"] == 0


def test_no_question_with_another_meaning_hits(tmp_path):
    result = report("bench", "semantic", QUESTIONS, "--plot", tmp_path / "plot.svg")
    assert (result["pairs"], result["wrong"]) == (len(QUESTIONS.read_text().splitlines()) - 1, [])
    assert result["hits"] >= 25
    assert result["curve"][1]["plain"]["wrong_hits"] > 30
    assert "threshold alone" in (tmp_path / "plot.svg").read_text()


def test_the_benchmark_counts_a_hit_on_another_pair_as_wrong(tmp_path):
    pairs = [(ASKED, REWORDED), ("Why is the sky blue?", REWORDED), ("Who am I?", "Where is Peru?")]
    file = tmp_path / "pairs.json"
    text = json.dumps([{"origin": a, "similar": b} for a, b in pairs], indent=1)
    file.write_text("\ufeff" + text, newline="\r\n")
    result = report("bench", "semantic", file, "--entries", 20)
    assert (result["hits"], result["wrong_hits"]) == (2, 1)
    file.write_text("label\tsentence1\tsentence2\nmaybe\ta\tb\n")
    assert "pairs.json:2: its label is not 0 or 1" in failure("bench", "semantic", file)
