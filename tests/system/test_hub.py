"""Downloads, from a mock of the hub that redirects to a mock of its file store."""

import hashlib
import json
import os

import families
import huggingface_hub
import pytest
from harness import Server, failure, report, run
from mock_server import QuietHandler, serving


class Hub(QuietHandler):
    def do_GET(self):
        hub = self.server
        hub.tokens.add(self.headers["Authorization"])
        hub.calls += 1
        if failure := hub.fails(self):
            return self.answer(*failure)
        if self.path == f"/api/models/owner/repo/revision/{hub.revision}":
            listing = {"sha": hub.commit, "siblings": [{"rfilename": name} for name in hub.files]}
            return self.answer(200, json.dumps(listing).encode())
        name = self.path.removeprefix(f"/owner/repo/resolve/{hub.commit}/")
        if name not in hub.files:
            return self.answer(404)
        headers = {
            "Location": f"{hub.store.url}/{name}",
            "X-Linked-Etag": f'"{hashlib.sha256(hub.files[name]).hexdigest()}"',
            "X-Linked-Size": len(hub.files[name]),
        }
        return self.answer(302, headers=headers)

    do_HEAD = do_GET


class Store(QuietHandler):
    def do_GET(self):
        store = self.server
        store.tokens.add(self.headers["Authorization"])
        if failure := store.fails(self):
            return self.answer(*failure)
        wanted = self.headers.get("Range", "bytes=0-") if store.takes_ranges else "bytes=0-"
        first, last = wanted.removeprefix("bytes=").split("-")
        start = int(first)
        data = store.change(store.files[self.path[1:]])[start : int(last) + 1 if last else None]
        sent = None
        if self.command == "GET":
            store.downloads.append((self.path[1:], start))
            sent = store.cuts.pop(0) if store.cuts else None
        self.answer(206 if start else 200, data, {"ETag": '"of-the-store"'}, sent)

    do_HEAD = do_GET


@pytest.fixture
def hub(tiny_file, tmp_path):
    with serving(Hub) as hub, serving(Store) as store:
        hub.store, hub.tokens, store.tokens = store, set(), set()
        hub.commit, hub.revision, hub.calls = "c" * 40, "main", 0
        hub.fails = store.fails = lambda _: None
        store.downloads, store.cuts, store.takes_ranges, store.change = [], [], True, bytes
        model = tiny_file.read_bytes()
        hub.files = store.files = {
            "m-BF16.gguf": b"other",
            "m-F16.gguf": model,
            "m-Q8_0.gguf": model,
        }
        hub.env = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_CACHE": "",
            "HF_TOKEN": "secret",
        }
        yield hub


def start(hub, name="owner/repo", **env):
    with Server(name, env=hub.env | env) as server:
        return server


def busy(status=503):
    return status, b"", {"Retry-After": 0}


def last_error(hub, name="owner/repo", **env):
    result = run("serve", name, "--port", 0, env=hub.env | env)
    assert result.returncode == 1, result
    return result.stderr.splitlines()[-1]


def test_a_download_lands_where_the_hubs_own_client_finds_it(hub, tmp_path):
    file = start(hub, "owner/repo:f16").file
    found = huggingface_hub.try_to_load_from_cache("owner/repo", "m-F16.gguf", tmp_path / "hf/hub")
    assert os.path.realpath(found) == str(file)
    assert hub.store.downloads == [("m-F16.gguf", 0)]
    assert (hub.tokens, hub.store.tokens) == ({"Bearer secret"}, {None})


def test_a_name_may_be_a_url_and_have_a_revision(hub, tmp_path):
    assert start(hub, "hf.co/owner/repo:F16").file == start(hub, "owner/repo:F16").file
    hub.commit, hub.revision = "d" * 40, "refs%2Fpr%2F1"
    file = start(hub, "https://huggingface.co/owner/repo@refs/pr/1").file
    found = huggingface_hub.try_to_load_from_cache(
        "owner/repo", "m-Q8_0.gguf", tmp_path / "hf/hub", "refs/pr/1"
    )
    assert os.path.realpath(found) == str(file)
    assert start(hub, REPRISE_REVISION="refs/pr/1", HF_HUB_OFFLINE="1").file == file
    assert "owner/repo@gone" in last_error(hub, "owner/repo@gone")
    assert "no branch" in last_error(hub, "owner/repo@../x")


def test_a_cached_model_starts_without_the_hub(hub):
    assert "HF_HUB_OFFLINE" in failure(
        "serve", "owner/repo", "--port", 0, env=hub.env | {"HF_HUB_OFFLINE": "1"}
    )
    file = start(hub).file
    assert start(hub).file == start(hub, HF_HUB_OFFLINE="true").file == file
    assert start(hub, HF_ENDPOINT=hub.url + "/gone").file == file
    assert hub.store.downloads == [("m-Q8_0.gguf", 0)]


def test_a_draft_model_is_not_taken_for_the_model(hub):
    model = hub.files["m-Q8_0.gguf"]
    hub.files.clear()
    hub.files |= {"eagle3-m-Q8_0.gguf": b"a", "MTP/m-Q8_0-MTP.gguf": b"b", "m-MXFP4.gguf": model}
    start(hub)
    assert hub.store.downloads == [("m-MXFP4.gguf", 0)]


def test_without_the_hub_a_name_means_what_it_meant_or_nothing(hub, tiny_files):
    del hub.files["m-Q8_0.gguf"], hub.files["m-BF16.gguf"]
    hub.files["m-IQ1_S.gguf"] = tiny_files["hybrid"].read_bytes()
    smallest = start(hub, "owner/repo:IQ1_S").file
    hub.fails = lambda _: busy()
    for env in {}, {"HF_HUB_OFFLINE": "1"}:
        assert "m-IQ1_S.gguf" in last_error(hub, **env)

    hub.fails = lambda _: None
    usual = start(hub).file
    # The main branch moves on, in the cache too, to a commit of which it has only the other file.
    hub.commit = "d" * 40
    start(hub, "owner/repo:IQ1_S")
    hub.fails = lambda _: busy()
    assert start(hub).file == usual != smallest == start(hub, "owner/repo:iq1_s").file


def test_what_the_hubs_own_client_has_downloaded_serves_offline(hub, tmp_path):
    repository = tmp_path / "hf/hub/models--owner--repo"
    for name, content in (
        ("refs/main", b"abc"),
        ("snapshots/abc/m-F16.gguf", hub.files["m-F16.gguf"]),
    ):
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_bytes(content)
    start(hub, "owner/repo:F16", HF_HUB_OFFLINE="1")
    (repository / "snapshots/abc/m-Q8_0-00001-of-00002.gguf").touch()
    assert "00002-of-00002" in last_error(hub, TRANSFORMERS_OFFLINE="1")
    assert hub.calls == 0


def test_the_hubs_own_client_finds_nothing_amiss_in_the_cache(hub, tmp_path):
    start(hub)
    cache = huggingface_hub.scan_cache_dir(tmp_path / "hf/hub")
    assert (len(cache.repos), cache.warnings) == (1, [])


@pytest.mark.parametrize("status", [429, 500, 503])
def test_each_call_that_fails_once_is_made_again(hub, status):
    seen = set()

    def fail_once(call):
        key = call.server, call.command, call.path
        is_new = key not in seen
        seen.add(key)
        return is_new and busy(status)

    hub.fails = hub.store.fails = fail_once
    assert start(hub).file.read_bytes() == hub.files["m-Q8_0.gguf"]
    assert len(seen) == 5


def test_a_retry_waits_for_the_rate_limit_and_the_sixth_failure_is_the_last(hub):
    failures = [(429, b"", {"RateLimit": '"api";r=0;t=0', "Retry-After": 100}), *[busy()] * 9]
    hub.fails = lambda _: failures.pop(0)
    log = run("serve", "owner/repo", "--port", 0, env=hub.env).stderr.splitlines()
    assert log[0].endswith("429; trying again in 1 s") and "503" in log[-1]
    assert hub.calls == 6


def test_the_cached_model_serves_when_a_newer_one_cannot_be_downloaded(hub, tiny_files):
    file = start(hub).file
    hub.commit, hub.files["m-Q8_0.gguf"] = "d" * 40, tiny_files["hybrid"].read_bytes()
    for method in "HEAD", "GET":
        hub.store.fails = lambda call, method=method: call.command == method and busy(429)
        assert start(hub).file == file
    hub.store.fails = lambda _: None
    assert start(hub).file != file


@pytest.mark.parametrize(
    ("env", "sent"),
    [
        ({"HF_TOKEN": ""}, "Bearer saved"),
        ({"HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "older"}, "Bearer older"),
        ({"HF_TOKEN": "", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "True"}, None),
    ],
)
def test_a_token_is_sent_when_the_hubs_own_client_would_send_it(hub, tmp_path, env, sent):
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/token").write_text("saved\n")
    start(hub, **env)
    assert hub.tokens == {sent}


def test_variables_in_the_caches_path_are_expanded(hub, tmp_path):
    for path in "$PLACE/cache", "${PLACE}/cache", "~/cache":
        file = start(hub, HF_HUB_CACHE=path, PLACE=str(tmp_path), HOME=str(tmp_path)).file
        assert file.is_relative_to(tmp_path / "cache")


def test_a_download_resumes_within_a_run_and_in_the_next(hub):
    hub.store.cuts = [1000, 2000, 0, 0, 0]
    assert "resume" in failure("serve", "owner/repo", "--port", 0, env=hub.env)
    assert start(hub).file.read_bytes() == hub.files["m-Q8_0.gguf"]
    assert [offset for _, offset in hub.store.downloads] == [0, 1000, 3000, 3000, 3000, 3000]


def test_a_store_without_ranges_starts_again(hub):
    hub.store.cuts, hub.store.takes_ranges = [1000], False
    assert start(hub).file.read_bytes() == hub.files["m-Q8_0.gguf"]


def test_a_damaged_download_is_not_kept(hub):
    hub.store.change = lambda data: data[:-1] + b"?"
    assert "damaged" in failure("serve", "owner/repo", "--port", 0, env=hub.env)
    hub.store.change = bytes
    assert start(hub).file.read_bytes() == hub.files["m-Q8_0.gguf"]


def test_a_wrong_name_or_quant_says_what_to_do(hub):
    assert "HF_TOKEN" in failure("serve", "owner/other", "--port", 0, env=hub.env)
    assert "m-F16.gguf" in failure("serve", "owner/repo:Q2_K", "--port", 0, env=hub.env)


def test_safetensors_are_imported_once(hub, tmp_path):
    families.save(tmp_path / "model", "qwen3", "qwen")
    hub.files.clear()
    hub.files |= {file.name: file.read_bytes() for file in (tmp_path / "model").iterdir()}
    file = start(hub, "owner/repo:Q8_0").file
    written = file.stat().st_mtime_ns
    assert start(hub, "owner/repo:q8_0").file.stat().st_mtime_ns == written
    whole = file.read_bytes()
    file.write_bytes(whole[:5000])
    assert start(hub, "owner/repo:q8_0").file.read_bytes() == whole


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "gpt2"}, "a gpt2 model"),
        ({"model_type": "llama", "hidden_act": "relu"}, "the activation relu"),
        ({"model_type": "llama", "quantization_config": {}}, "already quantised"),
    ],
)
def test_a_refused_import_says_what_would_work_before_weights_are_downloaded(hub, config, cause):
    hub.files.clear()
    hub.files |= {"config.json": json.dumps(config).encode(), "model.safetensors": b"large"}
    message = failure("serve", "owner/repo", "--port", 0, env=hub.env)
    assert cause in message and "NAME-GGUF:Q4_K_M" in message and "convert_hf_to_gguf.py" in message
    assert hub.store.downloads == [("config.json", 0)]


def test_a_plan_reads_only_the_header_of_a_gguf_file(hub, tiny_files, tmp_path):
    model = tiny_files["window"].read_bytes()
    hub.files["m-Q8_0.gguf"] = model[:20_000]
    flags = "--kv-type", "f16"
    plan = report("plan", "owner/repo", *flags, env=hub.env)
    assert plan | {"model": ""} == report("plan", tiny_files["window"], *flags) | {"model": ""}
    assert (plan["kv_bytes_per_token"], plan["checkpoint_bytes"]) == (256, (512 + 64) * 5 * 256)
    assert not (tmp_path / "hf").exists()


def test_a_70b_model_is_planned_from_its_configuration(hub):
    config = {
        "model_type": "llama",
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_hidden_layers": 80,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
        "max_position_embeddings": 131072,
    }
    hub.files.clear()
    hub.files |= {"config.json": json.dumps(config).encode(), "model.safetensors": b"large"}
    flags = "--memory", "80GB", "--ctx-size", 32768, "--kv-type", "i16"
    plan = report("plan", "owner/repo:Q4_0", *flags, env=hub.env)
    assert (plan["kv_bytes_per_token"], plan["conversations"]) == (325 * 1024, 3)
    assert plan["weight_bytes"] == pytest.approx(40.7e9, rel=0.01)
    assert hub.store.downloads == [("config.json", 0)]
