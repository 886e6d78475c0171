"""Speculative decoding as a client meets it: the same replies, from each source of drafts."""

import re

import pytest
from harness import ON_GPU, REAL_MODEL, Server, failure, needs_cuda, user, wait_for

STORY = {"input": "Tell a story about a lighthouse.", "max_output_tokens": 60, "temperature": 0}


def right_drafts(server, send):
    """What `send` gives, and how many of its draft tokens were right."""

    def lines():
        return re.findall(r".* computed=.*", server.log)

    before = len(lines())
    reply = send()
    guessed = re.search(r" guessed=(\d+)", wait_for(lambda: lines()[before:])[0])
    return reply, int(guessed[1]) if guessed else 0


def test_a_reply_is_drafted_from_an_earlier_one_of_its_salt_until_that_is_deleted(real):
    def tell(salt):
        return right_drafts(real, lambda: real.respond(**STORY, extra_body={"cache_salt": salt}))

    first, unaided = tell("one")
    second, aided = tell("one")
    assert second.output_text == first.output_text
    assert unaided < 20 and aided > 40
    assert tell("two")[1] < 20
    for reply in first, second:
        real.client.responses.delete(reply.id)
    assert tell("one")[1] < 20


def test_what_a_schema_forces_is_drafted(real):
    names = ["quixotic_zebra_count", "unforeseen_marmalade_index", "vermilion_gazebo_width"]
    schema = {
        "type": "object",
        "properties": {name: {"type": "boolean"} for name in names},
        "required": names,
        "additionalProperties": False,
    }
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema, "strict": True}}
    reply, right = right_drafts(
        real, lambda: real.chat(user("Say something."), response_format=form, temperature=0)
    )
    assert all(name in reply.choices[0].message.content for name in names)
    assert right >= 8


def test_a_draft_model_changes_no_reply(real):
    def tell(server):
        return server.chat(user("Describe a harbour."), max_tokens=60, seed=3, logprobs=True)

    with Server(REAL_MODEL + ":Q8_0", "--draft-model", REAL_MODEL + ":Q4_0") as server:
        reply, right = right_drafts(server, lambda: tell(server))
    assert reply.choices == tell(real).choices
    assert right > 0


@needs_cuda
@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_draft_model_runs_beside_the_model_on_a_gpu(tiny_files, kind):
    def tell(*flags):
        with Server(tiny_files[kind], "--engine", "cuda", *flags, env=ON_GPU) as server:
            reply = server.complete("Once", max_tokens=12, seed=3, logprobs=1)
            assert "draft model has failed" not in server.log
            return reply.choices

    assert tell("--draft-model", tiny_files[kind]) == tell("--draft-tokens", 0)


def test_a_draft_model_that_cannot_help_is_refused(real, tiny_file):
    def refusal(model, *flags):
        return failure("serve", model, "--port", 0, "--draft-model", tiny_file, *flags)

    assert "of the same family" in refusal(real.file)
    assert "--draft-tokens above 0" in refusal(tiny_file, "--draft-tokens", 0)
