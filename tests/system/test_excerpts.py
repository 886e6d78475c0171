"""Whom a gateway with no keys of its own shows excerpts to."""

import urllib.request

import pytest
from harness import Server, user
from providers import hosted
from workloads import prose

ROUTES = "requests", "requests.csv"


def miss(gateway, key, word):
    client = gateway.client.with_options(api_key=key)
    for time in "09:41", "09:42":
        messages = [{"role": "system", "content": f"{word} {time} {prose(1500, 0)}"}, *user("Go")]
        reply = client.chat.completions.with_raw_response.create(model="gpt-4.1", messages=messages)
    return reply.headers["x-reprise-id"]


def seen(server, route, headers):
    request = urllib.request.Request(f"{server.url}/v1/cache/{route}", headers=headers)
    text = urllib.request.urlopen(request).read().decode()
    assert "timestamp" in text
    return {word for word in ("apples", "pears") if word in text}


@pytest.mark.parametrize(
    ("headers", "words"),
    [
        ({}, set()),
        ({"Authorization": "Bearer sk-c"}, set()),
        ({"Authorization": "Bearer sk-a"}, {"apples"}),
        ({"x-api-key": "sk-b"}, {"pears"}),
    ],
)
def test_they_go_only_to_the_providers_key_that_sent_them(tiny_file, folder, headers, words):
    with hosted() as provider, provider.gateway(folder=folder) as gateway:
        ids = miss(gateway, "sk-a", "apples"), miss(gateway, "sk-b", "pears")
        assert [seen(gateway, route, headers) for route in ROUTES] == [words] * 2
        assert set().union(*(seen(gateway, f"requests/{id}", headers) for id in ids)) == words
    with Server(tiny_file, folder=folder) as server:
        assert server.send("/v1/cache/requests", headers=headers)[1]["data"] == []
    assert all(b"sk-a" not in path.read_bytes() for path in folder.glob("ledger/*"))
