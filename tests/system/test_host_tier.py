"""Host RAM behind pages in an emulated GPU's memory."""

import pytest
from harness import ON_GPU, Server, cached, needs_cuda, report, wait_for
from test_misses import metric
from workloads import prose

pytestmark = needs_cuda
PAGE = 64


def on_gpu(model, pool_pages, host_pages, *flags, **options):
    """A server whose two memories hold so many pages, and a checkpoint for every two."""
    plan = report("plan", model, "--kv-type", "f16")
    page = PAGE * plan["kv_bytes_per_token"]
    size = page * (1 + -(-plan["checkpoint_bytes"] // page) / 2)
    sizes = "--cache-vram", int(pool_pages * size), "--cache-ram", int(host_pages * size)
    return Server(model, "--engine", "cuda", *sizes, *flags, env=ON_GPU, **options)


def push_out(server):
    """Takes all of the GPU's memory with another prompt."""
    context = server.send("/server_info")[1]["context_length"]
    server.complete(prose(context, 9)[: context - 2], max_tokens=1)


def scores(reply):
    return reply.choices[0].logprobs


@pytest.mark.parametrize(("kind", "host_pages"), [("dense", 40), ("dense", 7), ("hybrid", 40)])
def test_a_prompt_that_has_left_the_gpu_comes_back_from_host_ram_with_the_same_bits(
    tiny_files, kind, host_pages
):
    prompt = prose(100, 1)[:150]
    with on_gpu(tiny_files[kind], 4, host_pages, "--cache-disk", 0) as server:
        assert " of GPU memory, " in server.log and "ram: up to " in server.log
        replies = [server.complete(prompt, max_tokens=2, logprobs=5, seed=1) for _ in range(2)]
        push_out(server)
        replies.append(server.complete(prompt, max_tokens=2, logprobs=5, seed=1))
        assert [server.record(reply)["tier"] for reply in replies] == [None, "vram", "ram"]
        assert cached(replies[2]) == cached(replies[1]) > 2 * PAGE
        assert scores(replies[0]) == scores(replies[1]) == scores(replies[2])
        restored = metric(server, "none", "reprise_prompt_tokens_total", tier="ram")
        assert f" ram={restored:.0f} " in server.log
        assert metric(server, "none", "reprise_tier_used_bytes", tier="ram") > 0
        assert metric(server, "none", "reprise_evictions_total", tier="vram") > 0


def test_the_disk_gets_pages_through_host_ram_and_a_deletion_reaches_all_three(tiny_file, folder):
    def tiers(server):
        return [span["tiers"] for span in server.send("/v1/cache/tree")[1]["spans"]]

    with on_gpu(tiny_file, 4, 40, folder=folder) as server:
        response = server.respond(prose(100, 1)[:100], max_output_tokens=16)
        wait_for(lambda: tiers(server)[0] == ["vram", "ram", "disk"])
        server.client.responses.delete(response.id)
        wait_for(lambda: tiers(server) == [])
        cold = server.complete("b" * 150, max_tokens=1, logprobs=5, seed=1)
        wait_for(lambda: tiers(server) == [["vram", "ram", "disk"]])
        server.await_disk()
    with on_gpu(tiny_file, 4, 0, folder=folder) as server:
        warm = server.complete("b" * 150, max_tokens=1, logprobs=5, seed=1)
        assert server.record(warm)["tier"] == "disk" and scores(warm) == scores(cold)


def test_the_cuda_engines_flags_are_warned_of_with_another_engine(tiny_file):
    with Server(tiny_file, "--cache-vram", "1GiB", "--gpu-memory", "2GiB", "--cpu-moe") as server:
        for flag in "--cache-vram", "--gpu-memory", "--cpu-moe":
            assert f"{flag} has no effect" in server.log
