"""Keys, namespaces, and who is let in without a key."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import BUILD, Gateway, Server, cached, failure, wait_for
from mock_server import QuietHandler, serving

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

    with serve("team sk-s3cret") as server:
        assert [reused(server, "sk-s3cret"), reused(server, "a", cache_salt="s")] == [0, 0]
    with serve("team sk-new\nothers sk-s3cret") as server:
        assert [reused(server, key) for key in ("sk-s3cret", "a", "sk-new")] == [0, 0, 299]
        assert reused(server, "a", cache_salt="s") == 299
    assert b"s3cret" not in (folder / "pages-1/index.db").read_bytes()


def test_tenants_at_once_do_not_wait_for_each_others_prefix(tiny_file):
    with (
        Server(tiny_file, *(f"--api-key={key}" for key in "abcd")) as server,
        ThreadPoolExecutor(4) as pool,
    ):
        assert list(pool.map(lambda key: reused(server, key), "abcd")) == [0] * 4


def test_a_named_tenants_keys_share_its_cache(tiny_file, tmp_path):
    lines = ["team  sk-old\tsk-new  # since May", "", "# others", "solo sk-own", "team sk-third"]
    (tmp_path / "keys").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    with Server(tiny_file, "--keys-file", tmp_path / "keys", "--api-key", "team") as server:
        keys = "sk-old", "sk-new", "sk-third", "sk-own", "team"
        assert [reused(server, key) for key in keys] == [0, 299, 299, 0, 0]
        with pytest.raises(openai.AuthenticationError):
            reused(server, "May")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("s3cret\n", "line 1"),
        ("a sk-s3cret\nb sk-s3cret\n", "line 2"),
        ("# none yet\n", "no keys"),
        ("a k\rb s3cret", "CRLF"),
        ("a sk-a\nsupport team sk-s3cret", "line 2: word 1"),
        ("support team-2 sk-s3cret", "line 1: word 1"),
        ('"support team" sk-s3cret', "line 1: word 1"),
        ("support team # sk-s3cret", "line 1: word 1"),
        ("ci sk-s3cret until 2027-01-01", "line 1: word 2"),
        ("ci sk-s3cret - alice@example.com", "line 1: word 2"),
        ("Team 1\nci sk-s3cret", "line 1: word 1"),
        ("support team-2", "a key starts with sk-"),
        ("name api-key\nci sk-s3cret", "line 1: word 1"),
        ("ci ${K8S_S3_V2_API_KEY}", "line 1: word 1"),
        ("ci sk-${API_KEY}", "line 1: word 1"),
        ("ci sk-...", "line 1: word 1"),
        ("ci key=sk-s3cret0a1b2c3d4", "line 1: word 1"),
        ("ci sk-s3cret a1b2c3@example.com", "line 1: word 2"),
        ("ci sk-s3cret expires-2027-01-31", "line 1: word 2"),
        ("ci sk-s3cret 20270131T000000Z", "line 1: word 2"),
        ("ci sk-s3cret SearchTeamProduction2", "line 1: word 2"),
        ("ci sk-s3cret rotated-after-the-incident-in-january", "line 1: word 2"),
        ('ci: ["sk-s3cret"]', "line 1: word 1"),
        ("sk-s3cret sk-b", "line 1: its first word"),
        ("sk-s3cret support", "line 1: its first word"),
        ("ci=sk-s3cret, sk-b", "line 1: its first word"),
        ("- sk-s3cret\n- sk-b", "line 1: start a line"),
        ("//ci sk-s3cret", "line 1: start a line"),
        ("ci \u201csk-s3cret\u201d", "line 1"),
        ("ci sk-s3cret".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_keys_file_is_refused_without_showing_a_key(tiny_file, tmp_path, text, cause):
    (tmp_path / "keys").write_bytes(text if isinstance(text, bytes) else text.encode())
    message = failure("serve", tiny_file, "--port", 0, "--keys-file", tmp_path / "keys")
    assert cause in message and "s3cret" not in message


def status(server, key):
    return server.send("/v1/cache/summary", headers={"x-api-key": key})[0]


def test_keys_may_be_parted_and_quoted_as_people_type_them(tiny_file, tmp_path):
    random = "dGhpcyBpcyBhIGtleQ0K==", "7c9e6679-7425-40de-944b-e07fc1f90ae7", "41aa77c09d02be6f"
    lines = [
        "a sk-1, sk-2,sk-3;",
        "b: 'sk-4' \"sk-5\"",
        "c = sk-6",
        "d\u00a0sk-7",
        f"é {' '.join(random)} sk-8",
    ]
    (tmp_path / "keys").write_text("\n".join(lines))
    with Server(tiny_file, "--keys-file", tmp_path / "keys") as server:
        keys = *random, *(f"sk-{n}" for n in range(1, 9))
        assert {status(server, key) for key in keys} == {200}
        assert {status(server, key) for key in ("sk-1,", "=", "'sk-4'", "")} == {401}


def reload(server, keys, text):
    """The line that the server logs."""
    before = server.log.count("keys: ")
    keys.unlink() if text is None else keys.write_text(text)
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: server.log.count("keys: ") > before)
    return server.log.rsplit("keys: ", 1)[1]


@pytest.mark.parametrize("command", ["serve", "gateway"])
def test_sighup_reloads_the_keys_and_a_bad_file_changes_nothing(tiny, tiny_file, tmp_path, command):
    keys = tmp_path / "keys"
    keys.write_text("team sk-old")
    kind, target = (Server, tiny_file) if command == "serve" else (Gateway, tiny.url)
    with kind(target, "--keys-file", keys) as server:
        reload(server, keys, "team sk-new")
        assert [status(server, key) for key in ("sk-old", "sk-new")] == [401, 200]
        for text, cause in ("a b sk-old", "line 1"), ("", "no keys"), (None, "cannot read"):
            assert cause in reload(server, keys, text)
            assert [status(server, key) for key in ("sk-old", "sk-new")] == [401, 200]
        reload(server, keys, "# team sk-new")
        assert [status(server, key) for key in ("sk-new", "")] == [401, 401]


def test_a_revoked_keys_open_requests_end_and_no_others(tiny_file, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("a sk-a\nb sk-b")

    def generate(key, stream):
        client = server.client.with_options(api_key=key)
        fields = {"max_tokens": 16000, "extra_body": {"ignore_eos": True}}
        return client.completions.create(model="any", prompt=key, stream=stream, **fields)

    def running():
        return server.send("/get_load", headers={"x-api-key": "sk-b"})[1][0]["num_reqs"]

    with Server(tiny_file, "--keys-file", keys) as server, ThreadPoolExecutor(1) as pool:
        revoked, other = generate("sk-a", True), generate("sk-b", True)
        whole = pool.submit(generate, "sk-a", False)
        wait_for(lambda: running() == 3)
        reload(server, keys, "b sk-b")
        assert "revoked" in str(whole.exception()) and whole.exception().status_code == 401
        with pytest.raises(Exception, match=r"(?i)incomplete|connection"):
            list(revoked)
        wait_for(lambda: running() == 1)
        other.close()


def test_sighup_does_not_kill_a_server_that_is_loading(tmp_path):
    keys, asked, go_on = tmp_path / "keys", threading.Event(), threading.Event()
    keys.write_text("team sk-old")

    class SlowHub(QuietHandler):
        def do_GET(self):
            asked.set()
            go_on.wait(30)
            self.answer(404)

        do_HEAD = do_GET  # noqa: N815

    with serving(SlowHub) as hub:
        command = [BUILD / "reprise", "serve", "a/b:Q8_0", "--port", "0", "--keys-file", keys]
        env = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        with subprocess.Popen(command, env=env) as loading:
            assert asked.wait(30)
            loading.send_signal(signal.SIGHUP)
            go_on.set()
    assert loading.returncode == 1


def test_with_no_keys_file_sighup_stops_the_server_cleanly_unless_under_nohup(tiny_file):
    with Server(tiny_file) as server:
        server.process.send_signal(signal.SIGHUP)
        assert server.process.wait(30) == 0
    with Server(tiny_file, launcher=["nohup"], stdout=subprocess.DEVNULL) as server:
        server.process.send_signal(signal.SIGHUP)
        assert server.complete("a", max_tokens=20).usage.completion_tokens > 0


def test_a_closed_terminal_stops_a_server_that_has_a_keys_file(tiny_file, tmp_path):
    (tmp_path / "keys").write_text("team sk-a")
    command = [BUILD / "reprise", "serve", tiny_file, "--port=0", "--keys-file", tmp_path / "keys"]
    window, terminal = os.openpty()
    server = subprocess.Popen(command, stderr=terminal)
    try:
        with open(window, errors="replace") as screen:
            next(line for line in screen if "serving" in line)
            server.send_signal(signal.SIGHUP)
            assert "keys: 1" in next(screen)
        server.send_signal(signal.SIGHUP)
        assert server.wait(30) == 0
    finally:
        server.kill()
        os.close(terminal)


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
