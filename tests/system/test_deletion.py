"""What is left of a response or a handle once it is deleted, and whose text the tree shows."""

import json
import struct

import pytest
from fleet import Valkey, worker
from harness import Gateway, Server, cached, report, user, wait_for
from skills import SPELLS_Z, skill_body, write_skill
from workloads import prose

SECRET = "swordfish"
RULES = prose(200, 1)
ONE = {"max_output_tokens": 1}


def secret_text(seed=2):
    return f"{SECRET} {prose(60, seed)} " * 3


def shown(server):
    """All text that the server shows."""
    return json.dumps([server.send("/v1/cache/" + route)[1] for route in ("tree", "requests")])


def files_with_secret(folder):
    spellings = SECRET.encode(), struct.pack(f"<{len(SECRET)}i", *SECRET.encode())
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if any(text in path.read_bytes() for text in spellings)]


def read(response):
    return response.usage.input_tokens_details.cached_tokens


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_deleted_response_is_in_no_file_and_the_prompt_that_it_shared_stays(
    tiny_files, folder, kind
):
    with Server(tiny_files[kind], folder=folder) as server:
        server.respond("Hello", instructions=RULES, **ONE)
        response = server.respond(secret_text(), instructions=RULES, **ONE)
        server.await_disk()
        assert SECRET in shown(server) and files_with_secret(folder)
        server.client.responses.delete(response.id)
        assert SECRET not in shown(server) and files_with_secret(folder) == []
        server.kill()
    with Server(tiny_files[kind], folder=folder) as server:
        assert SECRET not in shown(server)
        again = server.respond(secret_text(), instructions=RULES, **ONE)
        assert len(RULES) - 64 <= read(again) < len(RULES) + 64


def test_its_text_goes_with_the_last_response_that_has_it(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        first, twin = (server.respond(secret_text(), **ONE) for _ in range(2))
        second = server.respond("And?", previous_response_id=first.id, **ONE)
        for response in first, twin:
            server.client.responses.delete(response.id)
        third = server.respond("Then?", previous_response_id=second.id, **ONE)
        assert read(third) >= first.usage.input_tokens and SECRET in shown(server)
        for response in third, second:
            server.client.responses.delete(response.id)
        assert server.send("/v1/cache/tree")[1]["spans"] == [] == files_with_secret(folder)


def test_no_record_quotes_it_whether_made_before_or_after(tiny_file, folder):
    def ask(word):
        return server.respond("Go", instructions=f"{word} 09:41 {RULES}", **ONE)

    with Server(tiny_file, folder=folder) as server:
        ask("marlin")
        deleted = [ask(SECRET)]
        compared = ask("herring")
        assert SECRET in server.record(deleted[0])["miss"]["now"]
        assert SECRET in server.record(compared)["miss"]["was"]
        deleted.append(ask(SECRET + "es"))
        for response in deleted:
            server.client.responses.delete(response.id)
        ask("trout")
        assert "herring" in server.record(compared)["miss"]["now"]
        assert SECRET not in shown(server) and files_with_secret(folder) == []


def test_a_deleted_handle_goes_too_and_so_does_what_a_command_clears(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        handle = server.send("/v1/caches", {"system": secret_text()})[1]
        assert SECRET in shown(server)
        server.send("/v1/caches/" + handle["id"], method="DELETE")
        assert SECRET not in shown(server) and files_with_secret(folder) == []
        server.respond(secret_text(), **ONE)
        report("cache", "clear", "--responses", "--cache-dir", folder)
        assert SECRET not in shown(server)


def test_its_unseen_rounds_go_unless_another_request_has_used_them(tiny_file, folder, tmp_path):
    def load(question):
        forced = {"type": "function", "name": "load_skill"}
        response = server.respond(question, tool_choice=forced, extra_body=SPELLS_Z)
        return response, [*user(question), {"role": "assistant", "content": ""}, *user("On")]

    write_skill(tmp_path, "pdf")
    with Server(tiny_file, "--skills", tmp_path, folder=folder) as server:
        (alone, its_history), (shared, used_history) = load("One"), load("Two")
        assert skill_body("pdf") in server.prompt({"messages": its_history})
        server.chat(used_history, max_tokens=1)
        for response in alone, shared:
            server.client.responses.delete(response.id)
        assert skill_body("pdf") not in server.prompt({"messages": its_history})
        assert skill_body("pdf") in server.prompt({"messages": used_history})


def test_the_tree_shows_no_text_that_came_with_a_salt_or_was_not_to_be_stored(tiny_file, folder):
    def texts():
        spans = server.send("/v1/cache/tree")[1]["spans"]
        assert (
            sum(span["tokens"] for span in spans if span["text_withheld"])
            > 4 * len(secret_text()) / 2
        )
        return "".join(span["text"] for span in spans)

    with Server(tiny_file, folder=folder) as server:
        server.respond(secret_text(2), store=False, **ONE)
        server.chat(user(secret_text(3)), store=False, max_tokens=1)
        server.chat(user(secret_text(4)), max_tokens=1, extra_body={"cache_salt": "s"})
        server.send("/v1/caches", {"system": secret_text(5), "cache_salt": "s"})
        stored = server.respond(secret_text(2), **ONE)
        server.client.responses.delete(stored.id)
        server.chat(user("In the open"), max_tokens=1)
        assert "In the open" in texts() and SECRET not in texts()
    with Server(tiny_file, folder=folder) as server:
        assert "In the open" in texts() and SECRET not in texts()
        assert read(server.respond(secret_text(2), store=False, **ONE)) > len(secret_text()) - 128


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_in_a_fleet_it_goes_from_every_worker_and_from_valkey(tiny_files, kind, tmp_path):
    def valkey_has_secret():
        valkey.ask("CONFIG", "SET", "rdbcompression", "no")
        valkey.ask("SAVE")
        return files_with_secret(tmp_path) != []

    model = tiny_files[kind]
    with Valkey("--dir", tmp_path) as valkey, worker(model, valkey) as one:
        with worker(model, valkey) as other:
            first = one.respond(secret_text(), instructions=RULES, **ONE)
            second = other.respond("And?", instructions=RULES, previous_response_id=first.id, **ONE)
            one.chat([{"role": "system", "content": RULES}, *user("Hello")], max_tokens=1)
            valkey.await_writes()
            assert SECRET in shown(one) and valkey_has_secret()
            other.client.responses.delete(first.id)
            one.client.responses.delete(second.id)
            assert SECRET not in shown(one) + shown(other)
            wait_for(lambda: not valkey_has_secret())
            assert files_with_secret(one.folder) + files_with_secret(other.folder) == []
        with worker(model, valkey) as third:
            reply = third.chat([{"role": "system", "content": RULES}, *user("Hello")], max_tokens=1)
            assert cached(reply) == reply.usage.prompt_tokens - 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_gateway_forgets_what_its_upstream_has_deleted(tiny_file, folder, stream):
    def ask(word):
        reply = gateway.respond("Go", instructions=f"{word} 09:41 {RULES}", stream=stream, **ONE)
        return list(reply)[-1].response if stream else reply

    with Server(tiny_file) as server, Gateway(server.url, folder=folder) as gateway:
        deleted = [ask(word) for word in ("marlin", SECRET, "herring", SECRET + "es")][1::2]
        assert SECRET in json.dumps(gateway.send("/v1/cache/requests")[1])
        for response in deleted:
            gateway.client.responses.delete(response.id)
        ask("trout")
        assert "herring" in json.dumps(gateway.send("/v1/cache/requests")[1])
        assert files_with_secret(folder) == []


@pytest.mark.parametrize("stream", [False, True])
def test_a_gateways_unseen_rounds_go_with_their_response(tiny_file, folder, tmp_path, stream):
    def stored():
        turns = report("cache", "stats", "--cache-dir", folder)["turns"]
        return turns, report("cache", "stats", "--cache-dir", server.folder)["responses"]

    write_skill(tmp_path, "pdf")
    with (
        Server(tiny_file) as server,
        Gateway(server.url, "--skills", tmp_path, folder=folder) as gateway,
    ):
        forced = {"type": "function", "name": "load_skill"}
        reply = gateway.respond("One", tool_choice=forced, stream=stream, extra_body=SPELLS_Z)
        response = list(reply)[-1].response if stream else reply
        assert stored()[0] > 0 and stored()[1] == 2
        gateway.client.responses.delete(response.id)
        assert stored() == (0, 0)
