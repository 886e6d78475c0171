"""Skills, sources and volatile values, laid out by the server."""

import os
import random

import openai
import pytest
from harness import REAL_MODEL, Server, cached, failure, template, user
from skills import SPELLS_Z, Z_WORDS, extra, skill_body, write_skill
from tools import named
from workloads import prose, system

NAMES = ["forms", "pdf", "sql"]
LOADS = SPELLS_Z | {"tool_choice": named("load_skill")}


@pytest.fixture(scope="module")
def skills(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills")
    for name in NAMES:
        for word in Z_WORDS:
            (write_skill(folder, name) / word).write_text("A further file.")
    return folder


@pytest.fixture(scope="module")
def server(tiny_file, skills):
    with Server(tiny_file, "--skills", skills) as server:
        server.await_log("skills: warm")
        yield server


def sources(*numbers):
    return [{"id": f"doc-{number}", "text": prose(40, number)} for number in numbers]


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_even_a_first_request_finds_its_skill_computed(tiny_files, skills, kind):
    with Server(tiny_files[kind], "--skills", skills) as server:
        server.await_log("skills: warm")
        for name in NAMES:
            body = {"messages": system(5) + user("Go"), "reprise": {"skills": [name]}}
            reply = server.chat(body["messages"], max_tokens=1, **extra(skills=[name]))
            assert skill_body(name).encode() in bytes(
                token % 256
                for token in server.send("/tokenize", body)[1]["tokens"][: cached(reply)]
            )
            assert server.record(reply)["layout"] == {"router": 3, "skills": [name]}


def test_a_real_tokenizer_finds_each_of_many_skills_computed_up_to_the_system_prompt(tmp_path):
    for number in range(20):
        write_skill(tmp_path, f"skill-{number}", f"Rule {number}.")
    with Server(REAL_MODEL + ":Q8_0", "--skills", tmp_path) as server:
        server.await_log("skills: warm")
        for name in "skill-0", "skill-13", "skill-9":
            bodies = [
                {"messages": [{"role": "system", "content": text}, *user("Go")]}
                for text in ("Be brief.", "42")
            ]
            tokens = [
                server.send("/tokenize", body | {"reprise": {"skills": [name]}})[1]["tokens"]
                for body in bodies
            ]
            reply = server.chat(bodies[0]["messages"], max_tokens=1, **extra(skills=[name]))
            assert cached(reply) == len(os.path.commonprefix(tokens))


def test_a_list_of_skills_that_is_too_long_for_the_context_is_tried_once(tiny_file, tmp_path):
    for number in range(100):
        write_skill(tmp_path, f"skill-{number}", "A rule.")
    with Server(tiny_file, "--skills", tmp_path, "--ctx-size", 2000) as server:
        server.await_log("skills: warm, idle=0, but for 100 ")
        assert server.log.count("cannot be used") == 1


def test_each_api_has_the_same_layout(server):
    field = {"skills": ["sql", "PDF"], "sources": sources(2, 1, 2), "volatile": {"now": "9:41"}}
    bodies = {
        "/v1/chat/completions": {"messages": system(3) + user("Why?")},
        "/v1/messages": {"system": prose(3, 0), "messages": user("Why?")},
        "/v1/responses": {"instructions": prose(3, 0), "input": "Why?"},
    }
    (prompt,) = {server.prompt(body | {"reprise": field}, path) for path, body in bodies.items()}
    order = ["- forms: Handles forms.", skill_body("pdf"), skill_body("sql"), "doc-1", "doc-2"]
    places = [prompt.index(text) for text in [*order, "Why?", "now: 9:41"]]
    assert places == sorted(places) and prompt.count("doc-2") == 1
    assert "Handles" not in server.prompt({"messages": user("?"), "reprise": {"skills": False}})


def test_ten_turns_of_retrieval_compute_only_new_tokens(tiny):
    messages, earlier = system(50), 0
    for turn in range(10):
        messages += [
            user(f"Question {turn}")[0] | {"reprise": {"sources": sources(turn, turn + 1)}}
        ]
        for message in messages[1::2]:
            random.Random(turn).shuffle(message["reprise"]["sources"])
        reply = tiny.chat(messages, max_tokens=1, **extra(volatile={"now": f"9:{turn:02}"}))
        assert cached(reply) >= earlier - len("\n\n<context>\nnow: 9:00\n</context>") - 15
        assert tiny.record(reply)["miss"] is None
        earlier = reply.usage.prompt_tokens
        messages.append({"role": "assistant", "content": "So."})
    layout = tiny.record(reply)["layout"]
    assert (len(layout["sources"]), layout["repeated_sources"]) == (11, 9)


@pytest.mark.parametrize("flags", [(), template("qwen3")], ids=["plain", "qwen3"])
def test_what_the_model_loads_is_appended_and_outlasts_a_restart(tiny_file, skills, folder, flags):
    with Server(tiny_file, "--skills", skills, *flags, folder=folder) as server:
        first = server.chat(user("Go"), **LOADS)
        (name,) = server.record(first)["layout"]["skills"]
        assert first.choices[0].finish_reason == "stop" and not first.choices[0].message.tool_calls
    messages = [*user("Go"), {"role": "assistant", "content": ""}, *user("And now?")]
    with Server(tiny_file, "--skills", skills, *flags, folder=folder) as server:
        prompt = server.prompt({"messages": messages})
        assert prompt.index("Go") < prompt.index(skill_body(name)) < prompt.index("And now?")
        reply = server.chat(messages, max_tokens=1)
        assert cached(reply) >= first.usage.prompt_tokens
        assert server.record(reply)["layout"]["restored_turns"] == 1
        assert skill_body(name) not in server.prompt({"messages": messages, "cache_salt": "other"})


def test_the_model_reads_a_skills_file_in_a_stream(server):
    fields = LOADS | {"logit_bias": LOADS["logit_bias"] | {ord(","): 40}}
    chunks = list(server.chat(user("Read"), stream=True, **fields))
    assert [c.choices[0].finish_reason for c in chunks if c.choices[0].finish_reason] == ["stop"]
    assert not any(chunk.choices[0].delta.tool_calls for chunk in chunks)
    messages = [*user("Read"), {"role": "assistant", "content": ""}, *user("?")]
    assert "A further file." in server.prompt({"messages": messages})


def test_edits_are_noticed_and_a_broken_skill_leaves_the_others(tiny_file, tmp_path):
    write_skill(tmp_path, "pdf", "Old rules")
    broken = write_skill(tmp_path, "sql") / "SKILL.md"
    broken.write_text("---\nname: sql\ndescription: Use when: asked\n---\n")
    body = {"messages": user("?"), "reprise": {"skills": ["pdf"]}}
    with Server(tiny_file, "--skills", tmp_path) as server:
        assert f"{broken}:3: the front matter is not YAML" in server.log
        assert "Old rules" in server.prompt(body)
        write_skill(tmp_path, "pdf", "New rules")
        write_skill(tmp_path, "sql")
        assert "New rules" in server.prompt(body) and "- sql:" in server.prompt(body)
    assert "nowhere" in failure("serve", tiny_file, "--skills", tmp_path / "nowhere")


@pytest.mark.parametrize(
    "field, param, words",
    [
        ({"skills": ["pdf", "doc"]}, "reprise.skills[1]", "the known ones are forms, pdf, sql"),
        ({"skill": ["pdf"]}, "reprise.skill", "the keys here are skills, sources"),
        ({"sources": [{"id": "a"}]}, "reprise.sources[0].text", "a string"),
        ({"sources": ["a"] * 10_001}, "reprise.sources", "10000"),
        ({"sources": [{"text": "a", "link": "b"}]}, "reprise.sources[0].link", "are id, text"),
        ({"source_order": "score"}, "reprise.source_order", "id or given"),
        ({"compact_at": 10}, "reprise.compact_at", "512"),
    ],
)
def test_a_wrong_field_is_named(server, field, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as raised:
        server.chat(user("?"), **extra(**field))
    assert raised.value.param == param


def test_stabilize_moves_the_time_and_keeps_a_policys_date(tiny, tiny_file):
    def messages(minute):
        text = f"Current time: 2026-12-30 23:{minute}\nIn force from 2026-01-01.\n{prose(900, 1)}"
        return [{"role": "system", "content": text}, *user("May I?")]

    with Server(tiny_file, "--stabilize") as stabilizing:
        shares = []
        for server in tiny, stabilizing:
            _, reply = (server.chat(messages(minute), max_tokens=1) for minute in (48, 59))
            shares.append(cached(reply) / reply.usage.prompt_tokens)
        assert shares[0] < 0.01 and shares[1] > 0.95
        record = stabilizing.record(reply)
        assert record["layout"] == {"moved": ["Current time: 2026-12-30 23:59"]}
        assert record["miss"] is None
        body = {"messages": messages(59)}
        prompt = stabilizing.prompt(body)
        assert prompt.index("2026-01-01") < prompt.index("May I?") < prompt.index("23:59")
        assert tiny.prompt(body | {"reprise": {"stabilize": True}}) == prompt
        assert stabilizing.prompt(body | {"reprise": {"stabilize": False}}) == tiny.prompt(body)
