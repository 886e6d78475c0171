"""Handles and responses in a fleet whose Valkey is away, refuses writes or loses its data."""

from contextlib import ExitStack, contextmanager

import pytest
from fleet import worker
from harness import Server, free_port, report, wait_for


def make(server):
    """The paths of a new handle and a new response."""
    return [
        "/v1/caches/" + server.send("/v1/caches", {"system": "Rules"})[1]["id"],
        "/v1/responses/" + server.respond("One", max_output_tokens=1).id,
    ]


def statuses(server, paths, method=None):
    return [server.send(path, method=method)[0] for path in paths]


def settles_on(expected, server, paths, method=None):
    """Until then, it may only ask the client to try again."""

    def is_settled(path):
        status = server.send(path, method=method)[0]
        assert status in (expected, 503)
        return status == expected

    return all(wait_for(lambda path=path: is_settled(path)) for path in paths)


@contextmanager
def refusing(valkey, how):
    if how == "stalled":
        with valkey.stalled():
            yield
    elif how == "READONLY":
        valkey.ask("REPLICAOF", "127.0.0.1", str(free_port()))
        yield
        valkey.ask("REPLICAOF", "NO", "ONE")
    else:
        valkey.ask("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1")
        yield
        valkey.ask("CONFIG", "SET", "maxmemory", "0")


@pytest.mark.parametrize("how", ["READONLY", "OOM", "stalled"])
def test_a_deletion_that_valkey_does_not_take_fails_and_one_that_it_takes_holds(valkey, pair, how):
    one, other = pair
    paths = make(one)
    assert statuses(other, paths) == [200, 200]
    with refusing(valkey, how):
        assert statuses(one, paths, "DELETE") == [503, 503]
        assert statuses(one, paths) + statuses(other, paths) == [200] * 4
    assert settles_on(200, one, paths, "DELETE")
    assert statuses(one, paths) + statuses(other, paths) == [404] * 4


@pytest.mark.parametrize("how", ["READONLY", "OOM", "stalled"])
def test_what_others_cannot_see_yet_gives_them_503(valkey, pair, how):
    one, other = pair
    with refusing(valkey, how):
        paths = make(one)
        assert statuses(one, paths) + statuses(other, paths) == [200, 200, 503, 503]
        body = {"input": "On", "previous_response_id": paths[1].rsplit("/")[-1]}
        assert other.send("/v1/responses", body)[0] == 503
    assert settles_on(200, other, paths)
    assert settles_on(404, other, ["/v1/responses/resp_0"])


@pytest.mark.parametrize("how", ["restart", "FLUSHALL"])
def test_an_empty_valkey_gets_back_what_lives_and_nothing_deleted(
    tiny_file, valkey, pair, folder, how
):
    one, other = pair
    flags = "--cache-remote", valkey.url
    kept, gone = make(one), make(one)
    with Server(tiny_file, *flags, folder=folder) as absent:
        assert statuses(absent, gone) + statuses(other, gone) == [200] * 4
    assert statuses(one, gone, "DELETE") == [200, 200]
    if how == "restart":
        valkey.kill()
        valkey.start()
    else:
        valkey.ask("FLUSHALL")
    with Server(tiny_file, *flags, folder=folder) as returned:
        for server in returned, other, one:
            assert settles_on(404, server, gone) and settles_on(200, server, kept)
    with worker(tiny_file, valkey) as new:
        assert settles_on(404, new, gone) and settles_on(200, new, kept)
        assert len(new.send("/v1/caches")[1]["data"]) == 1


def test_a_worker_that_starts_without_valkey_vouches_for_no_copy(tiny_file, valkey, pair, folder):
    flags = "--cache-remote", valkey.url
    with Server(tiny_file, *flags, folder=folder) as absent:
        paths = make(absent)
    assert statuses(pair[0], paths, "DELETE") == [200, 200]
    with ExitStack() as outage:
        outage.enter_context(valkey.stalled())
        with Server(tiny_file, *flags, folder=folder) as returned:
            assert statuses(returned, paths + make(returned)) == [503, 503, 200, 200]
            outage.close()
            assert settles_on(404, returned, paths)


def test_clearing_a_workers_folder_deletes_for_the_whole_fleet(pair):
    one, other = pair
    paths = make(one)
    assert statuses(other, paths) == [200, 200]
    report("cache", "clear", "--handles", "--responses", "--cache-dir", one.folder)
    assert statuses(one, paths) + statuses(other, paths) == [404] * 4


def test_a_lifetime_that_was_extended_during_an_outage_holds(valkey, pair):
    one, other = pair
    path = make(one)[0]
    assert other.send(path)[0] == 200
    valkey.kill()
    extended = one.send(path, {"ttl": "9h"})[1]
    valkey.start()
    wait_for(lambda: other.send(path)[1] == extended)
    assert one.send(path)[1] == extended
