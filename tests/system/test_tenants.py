"""Keys, namespaces, and who is let in without a key."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import Server, cached, failure

PROMPT = "x" * 300


def reused(server, key, **fields):
    client = server.client.with_options(api_key=key)
    return cached(
        client.completions.create(model="any", prompt=PROMPT, max_tokens=1, extra_body=fields)
    )


@pytest.mark.parametrize("kind", ["dense", "window"])
def test_each_key_and_salt_has_its_own_cache(tiny_files, kind):
    with Server(tiny_files[kind], "--api-key", "a", "--api-key", "b") as server:
        assert [reused(server, key) for key in "aabb"] == [0, 299, 0, 299]
        assert [reused(server, key, cache_salt="s") for key in "aab"] == [0, 299, 0]
        assert reused(server, "a", prompt_cache_key="a new conversation") == 299


def test_namespaces_hold_on_disk_and_a_replaced_key_keeps_its_cache(tiny_file, folder, tmp_path):
    def serve(keys):
        (tmp_path / "keys").write_text(keys)
        return Server(tiny_file, "--keys-file", tmp_path / "keys", "--api-key", "a", folder=folder)

    with serve("team old-s3cret") as server:
        assert [reused(server, "old-s3cret"), reused(server, "a", cache_salt="s")] == [0, 0]
    with serve("team new\nothers old-s3cret") as server:
        assert [reused(server, key) for key in ("old-s3cret", "a", "new")] == [0, 0, 299]
        assert reused(server, "a", cache_salt="s") == 299
    assert b"s3cret" not in (folder / "pages-1/index.db").read_bytes()


def test_tenants_at_once_do_not_wait_for_each_others_prefix(tiny_file):
    with (
        Server(tiny_file, *(f"--api-key={key}" for key in "abcd")) as server,
        ThreadPoolExecutor(4) as pool,
    ):
        assert list(pool.map(lambda key: reused(server, key), "abcd")) == [0] * 4


def test_a_named_tenants_keys_share_its_cache(tiny_file, tmp_path):
    lines = ["team  old\tnew  # since May", "", "# others", "solo own", "team third"]
    (tmp_path / "keys").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    with Server(tiny_file, "--keys-file", tmp_path / "keys", "--api-key", "team") as server:
        assert [reused(server, key) for key in ("old", "new", "third", "own", "team")] == [
            0,
            299,
            299,
            0,
            0,
        ]
        with pytest.raises(openai.AuthenticationError):
            reused(server, "May")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("s3cret\n", "line 1"),
        ("a s3cret\nb s3cret\n", "line 2"),
        ("# none yet\n", "no keys"),
        ("a k\rb s3cret", "CRLF"),
    ],
)
def test_a_bad_keys_file_is_refused_without_showing_a_key(tiny_file, tmp_path, text, cause):
    (tmp_path / "keys").write_text(text)
    message = failure("serve", tiny_file, "--port", 0, "--keys-file", tmp_path / "keys")
    assert cause in message and "s3cret" not in message


def test_all_but_health_needs_a_key(tiny_file):
    with Server(tiny_file, env={"REPRISE_API_KEY": "s3cret"}) as server:
        assert server.send("/health")[0] == 200
        for headers in {}, {"Authorization": "Bearer wrong-s3cret"}, {"Authorization": "Bearer "}:
            assert server.send("/v1/models", headers=headers)[0] == 401
            assert (
                server.send("/tokenize", {"prompt": "a"}, headers)[1]["error"]["code"]
                == "invalid_api_key"
            )
        for headers in {"Authorization": "bearer s3cret"}, {"x-api-key": "s3cret"}:
            assert server.send("/v1/models", headers=headers)[0] == 200
        assert "s3cret" not in server.log


@pytest.mark.parametrize(
    "flags", [["--host", "0.0.0.0"], ["--host", "::"], ["--api-key", ""], ["--keys-file", ""]]
)
def test_the_server_does_not_open_up_by_accident(tiny_file, flags):
    assert "-key" in failure("serve", tiny_file, "--port", 0, *flags)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:3000", "Host": "localhost:8000"}, 403),
        ({"Host": "site.example:8000"}, 403),
        ({"Origin": "http://localhost:8000", "Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_with_no_key_a_page_of_another_origin_is_refused(tiny, headers, status):
    assert tiny.send("/v1/completions", {"prompt": "a", "max_tokens": 1}, headers)[0] == status
    assert tiny.send("/v1/models", headers=headers)[0] == status


def test_allow_no_key_answers_to_any_name_but_still_no_other_origin(tiny_file):
    with Server(tiny_file, "--allow-no-key") as server:
        assert server.send("/v1/models", headers={"Host": "box.example"})[0] == 200
        assert server.send("/v1/models", headers={"Origin": "https://site.example"})[0] == 403
