"""Stored data when the folder, the clock or the disk misbehaves."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Server, cached, fake_clock, user, wait_for

DAY = 86_400


def store_one_of_each(server):
    response = server.respond("One", max_output_tokens=1)
    handle = server.send("/v1/caches", {"system": "Rules"})[1]
    server.record(response)
    return [
        "/v1/responses/" + response.id,
        "/v1/caches/" + handle["id"],
        "/v1/cache/requests/" + response.id,
    ]


def statuses(server, paths):
    return [server.send(path)[0] for path in paths]


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_stores_reopen_when_their_folder_is_removed(tiny_file, folder, is_made_anew):
    with Server(tiny_file, folder=folder) as server:
        before = store_one_of_each(server)
        server.await_disk()
        shutil.rmtree(folder)
        if is_made_anew:
            with Server(tiny_file, folder=folder) as other:
                store_one_of_each(other)
        after = store_one_of_each(server)
        assert statuses(server, before) == [404] * 3
        server.kill()
    with Server(tiny_file, folder=folder) as server:
        assert statuses(server, after) == [200] * 3


@pytest.mark.parametrize("days", [31, 4000])
def test_a_clock_that_jumps_ahead_and_back_deletes_nothing(tiny_file, folder, tmp_path, days):
    clock = tmp_path / "clock"
    clock.write_text("0")
    with Server(tiny_file, env=fake_clock(clock), folder=folder) as server:
        paths = store_one_of_each(server)
        clock.write_text(str(days * DAY))
        assert statuses(server, paths[:2]) == [404, 404]
        for _ in range(17):
            store_one_of_each(server)
    with Server(tiny_file, env=fake_clock(clock), folder=folder) as server:
        store_one_of_each(server)
        clock.write_text("0")
        assert statuses(server, paths) == [200] * 3
        assert server.send("/v1/cache/summary")[1]["steps"][0]["requests"] == 2


def test_a_server_that_starts_on_a_full_disk_uses_it_once_it_is_freed(tiny_file, tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode != 0:
        pytest.skip("needs a mount namespace, for a small disk")
    script = 'mount -t tmpfs -o size=64m disk "$0" && { cat /dev/zero >"$0/ballast"; exec "$@"; }'
    launcher = "unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path
    flags = "--cache-dir", tmp_path / "cache", "--cache-ram", "1MiB"
    with Server(tiny_file, *flags, launcher=launcher) as server:
        disk = Path(f"/proc/{server.process.pid}/root{tmp_path}")
        assert server.respond("One", max_output_tokens=1).store is False
        (disk / "ballast").unlink()
        assert statuses(server, store_one_of_each(server)) == [200] * 3
        for text in "abc":
            server.chat(user(text * 1500), max_tokens=1)
        assert cached(server.chat(user("a" * 1500), max_tokens=1)) > 1500

        def is_in_the_ledger():
            reply = server.chat(user("Hi"), max_tokens=1)
            id = server.record(reply)["id"].encode()
            return any(id in path.read_bytes() for path in disk.glob("cache/ledger/*"))

        wait_for(is_in_the_ledger)
