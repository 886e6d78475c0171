"""Measures what docs/performance.md shows: performance.py PEER_FOLDER [options] [SECTION...]

PEER_FOLDER has llama-server and llama-quantize. Reports and plots go to build/performance.
"""

import argparse
import functools
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from harness import BUILD, REAL_MODEL, ROOT, TEMPLATES, Server  # noqa: E402

OUT = BUILD / "performance"
SMALL = REAL_MODEL + ":Q8_0"
CONTEXT = 32768
TYPES = ["F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_0", "Q4_K_M", "Q4_0"]
CUTS = {"qwen35-35b-a3b": 5, "qwen35-9b": 5, "gemma4-26b-a4b": 7, "gpt-oss-20b": 3}
CUTS |= {"nemotron3-30b-a3b": 8, "glm47-flash": 3, "qwen38-flash-next": 5}
RETRIEVERS = {
    "HuggingFaceTB/SmolLM2-360M-Instruct": 7900,
    "ibm-granite/granite-3.1-1b-a400m-instruct": 12_000,
}
PYTEST = [sys.executable, "-m", "pytest", "-rP", "-k"]


def record(name, *command, **env):
    print(f"\n== {name}", flush=True)
    result = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, cwd=ROOT, env=os.environ | env
    )
    (OUT / f"{name}.txt").write_text(result.stdout)
    print(result.stdout, flush=True)
    result.check_returncode()


def bench(name, *words):
    record(name, BUILD / "reprise", "bench", *words)


def write_real(path):
    """SmolLM2-135M, with a longer context than it was trained for."""
    with Server(REAL_MODEL + ":F16") as server:
        shutil.copy(server.file, path)
    key = b"llama.context_length"
    with open(path, "r+b") as file:
        file.seek(file.read(1 << 16).index(key) + len(key) + 4)  # Past the value's type.
        file.write(struct.pack("<I", CONTEXT))


@functools.cache
def model(shape, kind="Q8_0"):
    path = OUT / f"{shape}-{kind}.gguf"
    if path.exists():
        return path
    part = path.with_suffix(".part")
    if kind != "F16":
        command = [options.peer / "llama-quantize", model(shape, "F16"), part, kind]
        subprocess.run(command, check=True, capture_output=True)
    elif shape == "135M":
        write_real(part)
    else:
        subprocess.run([BUILD / "reprise_tiny_model", "qwen3-0.6b", part, str(CONTEXT)], check=True)
    return part.rename(path)


def beside_peer(name, kind, *words):
    bench(name, kind, *words, "--peer", options.peer / "llama-server")


def depth():
    for shape in options.shapes:
        flags = ["--depth", 8192, "--rounds", options.rounds]
        beside_peer(f"depth-{shape}", "peer", model(shape), *flags)


def small_pages():
    flags = ["--depth", 16384, "--rounds", 1, "--kv-type", "q8_0"]
    for shape, layers in ("qwen3-0.6b", 7), ("qwen3-8b", 2):
        beside_peer(f"small-pages-{shape}", "peer", shape, "--layers", layers, *flags)


def shared():
    for shape in options.shapes:
        flags = ["--depth", 8192, "--rounds", options.rounds, "--streams", 8, "--shared"]
        flags += [f"--peer-flags=-fa {flash} -kvu" for flash in ("on", "off")]
        beside_peer(f"shared-{shape}", "peer", model(shape), *flags)


def types():
    for shape in options.shapes:
        for kind in TYPES:
            flags = ["--depth", 128, "--rounds", options.rounds]
            beside_peer(f"types-{shape}-{kind}", "peer", model(shape, kind), *flags)


def true_shapes():
    peers = ["--peer", options.peer / "llama-server", "--peer-name", "llama-server"]
    # Checkpoints only slow a peer's cold prefill.
    cold = [*peers, "--peer-flags=-fa on --ctx-checkpoints 0"]
    if options.ik:
        # It decodes fastest with its weights repacked, and mostly prefills fastest without.
        cold += ["--peer", options.ik, "--peer-name", "ik_llama.cpp"]
        cold += [f"--peer-flags={flags} --ctx-checkpoints 0" for flags in ("-rtr", "-ub 2048")]
    for shape, layers in CUTS.items():
        for kind, depths in ("Q4_K", "512,4096,16384"), ("IQ4_XS", "512,4096"):
            flags = ["--layers", layers, "--depth", depths, "--rounds", f"{options.rounds},1"]
            bench(f"{shape}-{kind}", "peer", f"{shape}:{kind}", *flags, *cold)
        flags = ["--layers", layers, "--agents", 4, "--turn-tokens", 256]
        bench(f"agents-{shape}", "agents", shape, *flags, *peers, "--peer-flags=-fa on")


def agents():
    runs = [("135M", options.log)] + [(shape, options.short_log) for shape in options.shapes]
    for shape, log in filter(all, runs):
        name = f"{log.name.split('.')[0]}-{shape}"
        words = [model(shape), log, "--chat-template", TEMPLATES / "qwen3.jinja"]
        words.append("--peer-flags=-fa on")  # Without it, the peer takes twice as long.
        beside_peer(f"agent-{name}", "agents", *words)
        beside_peer(f"agents-{name}", "agents", *words, "--agents", 4, "--restart")


def drafts():
    for tokens in 0, 4000:
        bench(f"drafts-{tokens}", "drafts", SMALL, "--depth", tokens)
    larger = SMALL.replace("135M", "1.7B")
    bench("drafts-larger", "drafts", larger)
    bench("drafts-model", "drafts", larger, "--draft-model", SMALL)
    if options.short_log:
        script = Path(__file__).with_name("edits.py")
        record("drafts-edits", sys.executable, script, larger, options.short_log)


def retrieval():
    for name, tokens in RETRIEVERS.items():
        script = Path(__file__).with_name("retrieval.py")
        record(f"retrieval-{name.split('/')[1]}", sys.executable, script, name + ":Q8_0", tokens)


def gpu():
    record("gpu", ROOT / "scripts/test-gpu", "speed", "agents")


def llama():
    words = ["--engine", "llama", "--peer-flags=-fa on"]
    for i, work in enumerate(["1024", "256 --streams 4", "512 --after 20"]):
        beside_peer(f"llama-{i}", "peer", SMALL, *words, "--depth", *work.split())


def layouts():
    for work in "skills", "stabilize", "tools --turns 24", "compaction --turns 48":
        bench(work.split()[0], *work.split(), SMALL)
    with Server(SMALL) as server:
        bench("layouts", "layouts", "--url", server.url)


def disk():
    bench("disk", "disk", SMALL, "--rounds", 20)
    record("tiers", sys.executable, Path(__file__).with_name("tiers.py"))


def blend():
    larger = SMALL.replace("135M", "360M")
    bench("blend", "blend", larger, "--shares", "0,10,20,50,100", "--plot", OUT / "blend.svg")


def semantic():
    for file in options.pairs:
        name = "semantic-" + file.name.split("_")[0].split(".")[0]
        bench(name, "semantic", file, "--plot", OUT / f"{name}.svg")


def eviction():
    for file in options.trace:
        for blocks in 2000, 5000, 20000:
            bench(f"{file.stem}-{blocks}", "trace", file, "--capacity-blocks", blocks)


def overheads():
    tools = Path(__file__).parent
    record("overhead", sys.executable, tools / "overhead.py", "qwen3")
    record("gateway", sys.executable, tools / "gateway_load.py")
    record("gateway-optimize", sys.executable, tools / "gateway_load.py", "--optimize")


def stores():
    record("stores", sys.executable, Path(__file__).with_name("large_stores.py"))


def soak():
    record("soak", sys.executable, ROOT / "tests/system/soak.py")


def counts():
    tests = "computed_twice least_possible 200_steps optimize_pays no_recording four_workers"
    tests += " seeded_changes perplexity real_model_agrees"
    record("counts", *PYTEST, " or ".join(tests.split()), ALL_WAYS="1")


SECTIONS = [types, depth, small_pages, shared, true_shapes, agents, drafts, llama, layouts, disk]
SECTIONS += [blend, semantic, eviction, overheads, stores, soak, counts, retrieval, gpu]


def absolute(path):
    return Path(path).absolute()


parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("peer", type=absolute)
parser.add_argument("sections", nargs="*", choices=[section.__name__ for section in SECTIONS])
parser.add_argument("--shapes", type=lambda text: text.split(","), default="135M,0.6B")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--ik", type=absolute, help="ik_llama.cpp's llama-server, as a second peer")
parser.add_argument("--log", type=absolute, help="an agent's Chat Completions requests")
parser.add_argument("--short-log", type=absolute, help="such requests under 32 KB, for all shapes")
parser.add_argument("--pairs", type=absolute, action="append", default=[], help="labelled pairs")
parser.add_argument("--trace", type=absolute, action="append", default=[], help="block hashes")
options = parser.parse_intermixed_args()
OUT.mkdir(exist_ok=True)
os.environ.setdefault("REPRISE_CACHE_DIR", str(OUT))
data = {agents: options.log or options.short_log, semantic: options.pairs, eviction: options.trace}
data[gpu] = shutil.which("nvidia-smi")
for section in SECTIONS:
    if options.sections and section.__name__ not in options.sections:
        continue
    if not data.get(section, True):
        print(f"\n== {section.__name__} is left out, for lack of its data or device; see --help")
        continue
    section()
