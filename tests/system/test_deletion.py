"""What is left of a response or a handle once it is deleted, and whose text the tree shows."""

import json
import shutil
import struct

import pytest
from fleet import Valkey, worker
from harness import Gateway, Server, cached, fake_clock, report, user, wait_for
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


def is_gone(server):
    return SECRET not in shown(server) and files_with_secret(server.folder) == []


def delete(server, id):
    route = "/v1/responses/" if id.startswith("resp_") else "/v1/caches/"
    return server.send(route + id, method="DELETE")[0]


def begin(server, input, **fields):
    """The stream and the id of a response that has begun its reply, and goes on for long."""
    extra = {"ignore_eos": True, **fields.pop("extra_body", {})}
    stream = server.respond(input, stream=True, extra_body=extra, **fields)
    id = next(stream).response.id
    next(event for event in stream if event.type.endswith(".delta"))
    return stream, id


def cancel(server, stream, id):
    stream.close()
    server.await_log(id.removeprefix("resp_") + ".*end=cancelled")
    files = server.folder / "store/store.db", server.folder / "store/store.db-wal"
    wait_for(lambda: any(file.exists() and id.encode() in file.read_bytes() for file in files))


def valkey_has_secret(valkey, folder):
    valkey.ask("CONFIG", "SET", "rdbcompression", "no")
    valkey.ask("SAVE")
    return files_with_secret(folder) != []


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


def test_a_response_that_ends_up_unstored_keeps_no_deleted_text(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        first = server.respond(secret_text(), **ONE)
        cancel(server, *begin(server, "On", previous_response_id=first.id))
        server.respond("Or", previous_response_id=first.id, store=False, **ONE)
        assert delete(server, first.id) == 200 and is_gone(server)

        cancel(server, *begin(server, secret_text()))
        retry = server.respond(secret_text(), **ONE)
        assert read(retry) == retry.usage.input_tokens - 1
        assert delete(server, retry.id) == 200 and is_gone(server)

        first = server.respond(secret_text(), **ONE)
        running = begin(server, "On", previous_response_id=first.id)
        assert delete(server, first.id) == 200
        cancel(server, *running)
        assert is_gone(server)


def test_a_cancelled_response_and_a_compaction_are_deleted_by_their_ids(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        stream, id = begin(server, secret_text())
        cancel(server, stream, id)
        assert server.send("/v1/responses/" + id)[0] == 404
        assert SECRET not in json.dumps(server.send("/v1/cache/tree")[1])
        assert [delete(server, id), delete(server, id)] == [200, 404] and is_gone(server)

        history = [*user(secret_text()), {"role": "assistant", "content": "Yes"}, *user("On")]
        compaction = server.send("/v1/responses/compact", {"input": history})[1]
        server.await_disk()
        assert files_with_secret(folder)
        assert delete(server, compaction["id"]) == 200 and is_gone(server)


def test_what_a_killed_server_was_answering_keeps_no_deleted_text(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        first = server.respond(secret_text(), **ONE)
        stream, _ = begin(server, prose(200, 3), previous_response_id=first.id)
        pages = report("cache", "stats", "--cache-dir", folder)["pages"]
        wait_for(lambda: report("cache", "stats", "--cache-dir", folder)["pages"] > pages + 4)
        server.kill()
        stream.close()
    with Server(tiny_file, folder=folder) as server:
        assert delete(server, first.id) == 200
        wait_for(lambda: is_gone(server))


def test_a_deletion_leaves_another_tenants_cancelled_work(tiny_file, folder):
    keys = "--api-key", "none", "--api-key", "other"
    with Server(tiny_file, *keys, folder=folder) as server:
        other = {"x-api-key": "other"}
        stream, id = begin(server, secret_text())
        cancel(server, stream, id)
        own = server.send("/v1/responses", {"input": secret_text(), **ONE}, other)[1]["id"]
        statuses = [
            server.send("/v1/responses/" + one, None, other, "DELETE")[0] for one in (id, own)
        ]
        retry = server.respond(secret_text(), **ONE)
        assert statuses == [404, 200] and read(retry) == retry.usage.input_tokens - 1


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_no_request_that_named_a_handle_keeps_its_text(tiny_files, folder, kind):
    def ask(word):
        return server.chat(
            [{"role": "system", "content": f"{word} 09:41 {RULES}"}, *user("Go")], max_tokens=1
        )

    with Server(tiny_files[kind], folder=folder) as server:
        ask("marlin")
        handle = server.send("/v1/caches", {"system": f"{SECRET} 09:41 {RULES}"})[1]["id"]
        named = {"extra_body": {"reprise": {"cache": handle}}}
        server.chat(user(prose(100, 3)), max_tokens=1, store=False, **named)
        response = server.respond(prose(100, 4), **ONE, **named)
        server.chat(user("Go"), max_tokens=1, **named)
        ask("herring")
        assert SECRET in json.dumps(server.send("/v1/cache/requests")[1])
        assert prose(100, 3)[:20] not in shown(server)
        running = begin(server, "Go", **named)
        assert delete(server, handle) == 200 and SECRET not in shown(server)
        cancel(server, *running)
        ask("trout")
        assert is_gone(server) and server.client.responses.retrieve(response.id)


def test_an_expired_handle_is_not_shown_and_can_still_be_erased(tiny_file, folder, tmp_path):
    clock = tmp_path / "clock"
    clock.write_text("0")
    with Server(tiny_file, folder=folder, env=fake_clock(clock)) as server:
        handle = server.send("/v1/caches", {"system": secret_text()})[1]["id"]
        server.chat(user("Go"), max_tokens=1, extra_body={"reprise": {"cache": handle}})
        assert SECRET in shown(server)
        clock.write_text("7200")
        assert SECRET not in shown(server) and files_with_secret(folder)
        assert delete(server, handle) == 404 and is_gone(server)


def test_the_tree_shows_nothing_of_what_went_with_the_folder(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        server.respond(secret_text(), **ONE)
        server.send("/v1/caches", {"system": secret_text(3)})
        server.await_disk()
        assert SECRET in shown(server)
        shutil.rmtree(folder)
        assert SECRET not in shown(server)


def test_what_a_server_cannot_reach_is_erased_by_the_next_that_can(tiny_file, folder):
    with Server(tiny_file, folder=folder) as server:
        server.respond("Go", instructions=f"marlin 09:41 {RULES}", **ONE)
        response = server.respond("Go", instructions=f"{SECRET} 09:41 {RULES}", **ONE)
    assert {path.name for path in files_with_secret(folder)} >= {"index.db", "ledger.db"}
    with Server(tiny_file, "--cache-disk", 0, "--ledger-size", 0, folder=folder) as server:
        assert delete(server, response.id) == 200
    with Server(tiny_file, folder=folder) as server:
        assert is_gone(server)


def test_no_record_quotes_a_request_that_was_not_to_be_stored(tiny_file, folder):
    def miss_of(word, **fields):
        reply = server.respond("Go", instructions=f"{word} 09:41 {RULES}", **ONE, **fields)
        return server.record(reply)["miss"]

    with Server(tiny_file, "--cache-disk", 0, folder=folder) as server:
        miss_of("marlin")
        assert miss_of(SECRET, store=False)["path"] == "instructions"
        assert "herring" in miss_of("herring")["now"] and is_gone(server)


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
    model = tiny_files[kind]
    with Valkey("--dir", tmp_path) as valkey, worker(model, valkey) as one:
        with worker(model, valkey) as other:
            first = one.respond(secret_text(), instructions=RULES, **ONE)
            second = other.respond("And?", instructions=RULES, previous_response_id=first.id, **ONE)
            one.chat([{"role": "system", "content": RULES}, *user("Hello")], max_tokens=1)
            valkey.await_writes()
            assert SECRET in shown(one) and valkey_has_secret(valkey, tmp_path)
            other.client.responses.delete(first.id)
            one.client.responses.delete(second.id)
            assert SECRET not in shown(one) + shown(other)
            wait_for(lambda: not valkey_has_secret(valkey, tmp_path))
            assert files_with_secret(one.folder) + files_with_secret(other.folder) == []
        with worker(model, valkey) as third:
            reply = third.chat([{"role": "system", "content": RULES}, *user("Hello")], max_tokens=1)
            assert cached(reply) == reply.usage.prompt_tokens - 1


def test_a_snapshot_of_valkey_brings_nothing_back(tiny_file, tmp_path):
    with Valkey("--dir", tmp_path) as valkey, worker(tiny_file, valkey) as one:
        response = one.respond(secret_text(), **ONE)
        valkey.await_writes()
        assert valkey_has_secret(valkey, tmp_path) and delete(one, response.id) == 200
        valkey.kill()
        valkey.start()
        wait_for(lambda: not valkey_has_secret(valkey, tmp_path))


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


def test_a_gateway_quotes_no_request_that_was_not_to_be_stored(tiny_file, folder):
    with Server(tiny_file) as server, Gateway(server.url, folder=folder) as gateway:
        for word in "marlin", SECRET, "herring":
            gateway.respond("Go", instructions=f"{word} 09:41 {RULES}", store=word != SECRET, **ONE)
        assert "herring" in json.dumps(gateway.send("/v1/cache/requests")[1])
        assert files_with_secret(folder) == []
