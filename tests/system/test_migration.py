"""What release 0.1 stored.

`release-0.1/` has the cache folder and the keys in Valkey that a worker of that release wrote for
the key "none", and its replies. Its calendar was a century ahead, so nothing there has expired.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from fleet import Valkey, worker
from harness import Server, report, user, wait_for
from skills import extra, write_skill

RELEASE = Path(__file__).parent / "release-0.1"
OLD = json.loads((RELEASE / "replies.json").read_text())
FIRST, DELETED, LAST = OLD["responses"]
KEY = {"x-api-key": "none"}


@pytest.fixture
def flags(tmp_path):
    write_skill(tmp_path, "pdf")
    return "--skills", tmp_path, "--api-key", "none"


@pytest.fixture
def old_folder(folder):
    return shutil.copytree(RELEASE / "cache", folder, dirs_exist_ok=True)


@pytest.fixture
def old_valkey():
    with Valkey() as valkey:
        for line in (RELEASE / "valkey.jsonl").read_text().splitlines():
            valkey.ask(*json.loads(line))
        yield valkey


def get(server, path, method=None):
    return server.send(path, headers=KEY, method=method)


def shown(server, body, path):
    tokens = server.send("/tokenize", {"path": path, "body": body}, KEY)[1]["tokens"]
    return bytes(token for token in tokens if token < 256).decode()


def assert_all_is_there(server):
    handle = OLD["handle"]
    assert handle in get(server, "/v1/caches")[1]["data"]
    assert get(server, "/v1/caches/" + OLD["deleted_handle"])[0] == 404
    reply = server.chat(user("Hi"), max_tokens=1, **extra(cache=handle["id"]))
    assert reply.usage.prompt_tokens > handle["tokens"]

    for response in FIRST, LAST:
        assert get(server, "/v1/responses/" + response["id"]) == (200, response)
    assert get(server, "/v1/responses/" + DELETED["id"])[0] == 404
    prompt = shown(server, {"input": "?", "previous_response_id": LAST["id"]}, "/v1/responses")
    assert 0 < prompt.index("Turn 0") < prompt.index("Turn 1") < prompt.index("Turn 2")

    messages = [*user("Go"), {"role": "assistant", "content": ""}, *user("On")]
    assert "Skill pdf is loaded" in shown(server, {"messages": messages}, "/v1/chat/completions")
    record = get(server, "/v1/cache/requests/" + OLD["record"]["id"])[1]
    assert OLD["record"].items() <= record.items()


def test_its_folder_opens_whole_and_its_files_then_go(tiny_file, old_folder, flags):
    for _ in range(2):
        with Server(tiny_file, *flags, folder=old_folder) as server:
            assert_all_is_there(server)
            assert "warning" not in server.log
    left = {path.name for path in old_folder.iterdir()}
    assert not left & {"handles", "responses", "turns", "unsent-1"}


def test_a_migration_that_is_repeated_brings_nothing_deleted_back(tiny_file, old_folder, flags):
    paths = "/v1/caches/" + OLD["handle"]["id"], "/v1/responses/" + FIRST["id"]
    with Server(tiny_file, *flags, folder=old_folder) as server:
        assert [get(server, path, "DELETE")[0] for path in paths] == [200, 200]
    for name in "handles", "responses":
        shutil.copytree(RELEASE / "cache" / name, old_folder / name)
    with Server(tiny_file, *flags, folder=old_folder) as server:
        assert [get(server, path)[0] for path in paths] == [404, 404]
        assert get(server, "/v1/responses/" + LAST["id"]) == (200, LAST)


def test_a_damaged_file_stays_and_the_others_are_migrated(old_folder):
    next(old_folder.glob("handles/*/*.handle")).write_text("damaged")
    with closing(sqlite3.connect(old_folder / "turns/turns.db")) as turns, turns:
        turns.execute("UPDATE turns SET value = '{'")
    stats = report("cache", "stats", "--cache-dir", old_folder)
    assert (stats["handles"], stats["responses"], stats["turns"]) == (1, 2, 0)
    assert (old_folder / "turns/turns.db").exists() and not (old_folder / "handles").exists()


def test_its_pages_go_since_no_deletion_could_find_them(tiny_file, folder):
    def pages():
        return report("cache", "stats", "--cache-dir", folder)["pages"]

    with Server(tiny_file, folder=folder) as server:
        server.chat(user("word " * 50), max_tokens=1)
    with closing(sqlite3.connect(folder / "pages-1/index.db")) as index:
        index.executescript(
            "DROP INDEX deletable; ALTER TABLE entries DROP COLUMN owner; PRAGMA user_version = 0"
        )
    assert pages() > 0
    with Server(tiny_file, folder=folder):
        wait_for(lambda: pages() == 0)


def test_its_keys_in_valkey_open_whole_on_a_new_worker(tiny_file, old_valkey, flags):
    with worker(tiny_file, old_valkey, *flags) as one:
        assert_all_is_there(one)
        assert get(one, "/v1/responses/" + FIRST["id"], "DELETE")[0] == 200
    with worker(tiny_file, old_valkey, *flags) as other:
        assert get(other, "/v1/responses/" + FIRST["id"])[0] == 404
        body = {"input": "?", "previous_response_id": LAST["id"]}
        assert "Turn 0" in shown(other, body, "/v1/responses")


def test_a_deletion_that_it_had_yet_to_send_is_sent(tiny_file, old_folder, old_valkey, flags):
    path = "/v1/caches/" + OLD["unsent_handle"]
    with worker(tiny_file, old_valkey, *flags) as other:
        assert get(other, path)[0] == 200
        with Server(tiny_file, "--cache-remote", old_valkey.url, *flags, folder=old_folder) as one:
            assert [get(server, path)[0] for server in (one, other)] == [404, 404]


def test_a_deletion_reaches_its_keys_in_valkey_whoever_makes_it(
    tiny_file, old_folder, old_valkey, flags
):
    def keys(response):
        return old_valkey.ask(
            "KEYS", "reprise:1:re*" + response["id"].removeprefix("resp_")
        ).split()

    (record,) = old_valkey.ask("KEYS", "reprise:1:record:*").split()
    old_valkey.ask(
        "COPY", record, record.replace(OLD["record"]["id"], LAST["id"].removeprefix("resp_"))
    )
    assert len(keys(LAST)) == 2
    with Server(tiny_file, "--cache-remote", old_valkey.url, *flags, folder=old_folder):
        report("cache", "clear", "--responses", "--cache-dir", old_folder)
        wait_for(lambda: keys(LAST) == [])
