"""Several models in one server."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import Server, bytes_on_disk, cached, failure, user, wait_for
from workloads import prose

FIELDS = {"max_tokens": 20, "temperature": 0, "extra_body": {"ignore_eos": True}}


def ask(server, model, messages, **fields):
    return server.client.chat.completions.create(model=model, messages=messages, **FIELDS | fields)


def loaded(server):
    return [model["id"] for model in server.send("/v1/models")[1]["data"] if model["loaded"]]


@pytest.fixture
def two(tiny_files):
    return f"a,first={tiny_files['dense']}", f"b={tiny_files['hybrid']}"


def test_each_name_gets_its_model_which_is_loaded_when_it_is_asked_for(two, tiny):
    with Server(*two) as server:
        assert loaded(server) == ["a", "first"]
        replies = [ask(server, name, user("Go")) for name in ("first", "b")]
        assert [reply.model for reply in replies] == ["a", "b"]
        assert loaded(server) == ["a", "first", "b"]
        texts = [reply.choices[0].message.content for reply in replies]
        assert texts[0] == ask(tiny, "b", user("Go")).choices[0].message.content != texts[1]
        assert server.send("/v1/completions", {"prompt": "Go"})[1]["model"] == "a"
        assert server.send("/props?model=b")[1]["model_alias"] == "b"
        assert server.record(replies[1])["model"] == "b"
        for call in (
            lambda: ask(server, "c", user("Go")),
            lambda: server.client.models.retrieve("c"),
        ):
            with pytest.raises(openai.NotFoundError, match="this server has a, first, b"):
                call()


@pytest.mark.parametrize(
    ("kind", "limit"),
    [("hybrid", ("--models-max", 1)), ("dense", ("--memory", "100MiB", "--cache-ram", "99MiB"))],
)
def test_a_model_that_was_swapped_out_returns_warm(tiny_files, kind, limit):
    with Server(f"a={tiny_files['dense']}", f"b={tiny_files[kind]}", *limit) as server:
        first = {name: ask(server, name, user(prose(1500, 0))) for name in "ab"}
        for name in "ab":
            again = ask(server, name, user(prose(1500, 0)))
            assert cached(again) >= again.usage.prompt_tokens - 64
            assert again.choices[0].message == first[name].choices[0].message
        assert loaded(server) == ["b"] and server.log.count("unloaded") == 3


@pytest.mark.parametrize("flags", [(), ("--models-max", 1)])
def test_replies_at_the_same_time_are_whole_and_the_same(two, flags):
    def text(name):
        chunks = ask(server, name, user("Go"), stream=True, max_tokens=200)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    with Server(*two, *flags) as server, ThreadPoolExecutor(6) as pool:
        alone = [text("a"), text("b")]
        assert list(pool.map(text, "ab" * 15)) == alone * 15


def test_a_model_that_cannot_be_loaded_disturbs_no_other(tiny_file, tmp_path):
    late = tmp_path / "late.gguf"
    late.write_bytes(b"no model")
    with Server(late, "gone=none.gguf", tiny_file, "--models-max", 1) as server:
        for name in "late", "gone":
            with pytest.raises(openai.InternalServerError, match=f"{name} cannot be loaded"):
                ask(server, name, user("Go"))
        assert loaded(server) == ["dense"] and server.send("/health")[0] == 200
        shutil.copy(tiny_file, late)
        assert ask(server, "late", user("Go")).model == "late"


def test_deleting_a_response_erases_the_pages_of_a_model_that_is_out(two):
    with Server(*two, "--models-max", 1) as server:
        reply = server.client.responses.create(model="a", input=prose(1500, 0), max_output_tokens=1)
        ask(server, "b", user("Go"))
        before = bytes_on_disk(server.folder)
        server.client.responses.delete(reply.id)
        wait_for(lambda: bytes_on_disk(server.folder) < before - 1_000_000)


def test_names_must_differ(tiny_file):
    assert "two models are called dense" in failure("serve", tiny_file, tiny_file, "--port", 0)
    flags = "--served-model-name", "x", "--port", 0
    assert "is for one model" in failure("serve", tiny_file, f"b={tiny_file}", *flags)


def test_an_alias_is_a_further_name_and_listing_handles_unloads_nothing(two, tiny_files):
    aliases = "--alias", "small=b", "--alias", f"large={tiny_files['dense']}"
    with Server(*two, *aliases, "--models-max", 1) as server:
        assert [ask(server, name, user("Go")).model for name in ("large", "small")] == ["a", "b"]
        assert server.send("/v1/caches")[0] == 200 and loaded(server) == ["b", "small"]
    for alias in "small", "small=c":
        assert "must be NAME=MODEL" in failure("serve", *two, "--alias", alias, "--port", 0)
