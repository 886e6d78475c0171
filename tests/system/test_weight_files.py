"""Repacked weights in the cache folder. Whatever happens to them, the answer is the same."""

import os
import resource
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, cached, report, run

PROMPT = "The quick brown fox jumps over the lazy dog. " * 3
# A tiny model gets a file only with a budget.
BUDGET = "--cache-weights", "1GiB"


def answer(server):
    reply = server.complete(PROMPT, max_tokens=4, temperature=0, logprobs=5)
    return reply.choices[0].logprobs.top_logprobs


def files(folder):
    return sorted(folder.glob("weights/*"))


@pytest.fixture(scope="module")
def expected(tiny_file):
    with Server(tiny_file) as server:
        assert not files(server.folder)
        return answer(server)


def test_servers_repack_once_and_then_share_the_file(tiny_file, folder, expected):
    def start(_):
        with Server(tiny_file, *BUDGET, "--cache-disk", 0, folder=folder) as server:
            assert answer(server) == expected
            assert "mapped from a file of" in server.log
            return server.log.count("weights: repacking")

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(start, range(3))) == 1
    assert start(0) == 0
    assert len(files(folder)) == 1


def test_a_file_belongs_to_a_models_content_and_not_to_its_name(
    tiny_file, tmp_path, folder, expected
):
    model = tmp_path / "copy.gguf"
    shutil.copy(tiny_file, model)
    for path in tiny_file, model:
        with Server(path, *BUDGET, folder=folder) as server:
            assert answer(server) == expected
    assert len(files(folder)) == 1

    data = model.read_bytes()
    model.write_bytes(data[:20_000] + data[20_004:24_004] + data[24_000:])
    with Server(model) as private, Server(model, *BUDGET, folder=folder) as server:
        assert answer(server) == answer(private) != expected
    assert len(files(folder)) == 2


def test_a_running_server_outlives_its_file(tiny_file, folder, expected):
    with Server(tiny_file, *BUDGET, "--no-prefix-cache", folder=folder) as server:
        assert answer(server) == expected
        (file,) = files(folder)
        file.chmod(0o600)
        os.truncate(file, 100)
        assert answer(server) == expected
        assert "is damaged or has changed" in server.log
        shutil.rmtree(folder / "weights")
        assert answer(server) == expected


def test_a_full_disk_still_serves(tiny_file, folder, expected):
    def files_cannot_grow():
        resource.setrlimit(resource.RLIMIT_FSIZE, (33_000, 33_000))

    with Server(tiny_file, *BUDGET, folder=folder, preexec_fn=files_cannot_grow) as server:
        assert answer(server) == expected
        assert "warning weights: repacking into private memory, since cannot write" in server.log
    assert not files(folder)


@pytest.mark.parametrize("state", ["whole", "damaged", "missing"])
def test_a_read_only_folder_still_serves(tiny_file, folder, expected, state):
    with Server(tiny_file, *BUDGET, folder=folder):
        (file,) = files(folder)
    if state == "damaged":
        file.chmod(0o600)
        file.write_bytes(bytes(4096) + file.read_bytes()[4096:])
    if state == "missing":
        file.unlink()
    file.parent.chmod(0o500)
    # Root writes whatever the mode, unless it gives that right up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    try:
        with Server(tiny_file, *BUDGET, folder=folder, launcher=as_user) as server:
            assert answer(server) == expected
            assert ("private memory" in server.log) == (state != "whole")
    finally:
        file.parent.chmod(0o700)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--cache-weights", "1KiB"], "does not fit --cache-weights 1.0 KiB"),
        ([*BUDGET, "--cache-disk", "9000TB"], "to spare beside --cache-disk"),
    ],
)
def test_a_file_never_takes_the_room_of_pages(tiny_file, folder, flags, cause):
    with Server(tiny_file, folder=folder) as server:
        answer(server)
        server.await_disk()
    with Server(tiny_file, *flags, folder=folder) as server:
        assert cause in server.log
        assert cached(server.complete(PROMPT, max_tokens=1)) == len(PROMPT) - 1
    assert not files(folder)


def test_a_budget_of_zero_leaves_the_folder_alone(tiny_file, folder):
    with Server(tiny_file, *BUDGET, folder=folder):
        before = files(folder)
    with Server(tiny_file, "--cache-weights", 0, folder=folder) as server:
        assert "mapped" not in server.log and "warning" not in server.log
    assert files(folder) == before


def test_the_cache_commands_list_files_and_clear_idle_ones(tiny_files, folder):
    where = "--cache-dir", folder
    with Server(tiny_files["hybrid"], *BUDGET, folder=folder):
        (idle,) = files(folder)
    size = idle.stat().st_size
    with Server(tiny_files["dense"], *BUDGET, folder=folder):
        rows = report("cache", "ls", *where)["weights"]
        assert [(row["model"], row["in_use"]) for row in rows] == [
            ("hybrid", False),
            ("dense", True),
        ]
        assert "in use" in run("cache", "ls", *where).stdout
        total = sum(file.stat().st_size for file in files(folder))
        assert report("cache", "stats", *where)["weight_bytes"] == total
        assert "--weights removes" in run("cache", "clear", *where).stdout
        cleared = report("cache", "clear", "--weights", *where)
        assert cleared["weight_bytes_removed"] == size
        assert cleared["weight_bytes_kept"] == total - size
        assert not idle.exists()


def write_hollow_model(path, tensors):
    """A GGUF file whose tensors of F32 are a hole, each of 1 KiB for each of its rows."""

    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    settings = {"block_count": 1, "context_length": 4096, "embedding_length": 256}
    settings |= {"feed_forward_length": 256, "attention.head_count": 4}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings) + 2)
    header += text("general.architecture") + struct.pack("<I", 8) + text("llama")
    header += text("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", 6, 1e-5)
    for key, value in settings.items():
        header += text("llama." + key) + struct.pack("<II", 4, value)
    size = 0
    for name, rows in tensors.items():
        header += text(name) + struct.pack("<IQQIQ", 2, 256, rows, 0, size)
        size += 1024 * rows
    path.write_bytes(header)
    os.truncate(path, len(header) + 32 + size)
    return path


@pytest.mark.parametrize(
    ("rows", "memory", "disk"), [(1 << 10, 2 << 20, 0), (1 << 20, 1 << 30, 2 << 30)]
)
def test_a_plan_counts_a_mapped_table_on_the_disk_alone(tmp_path, rows, memory, disk):
    plan = report("plan", write_hollow_model(tmp_path / "m.gguf", {"token_embd.weight": rows}))
    assert (plan["weight_bytes"], plan["weight_file_bytes"]) == (memory, disk)
