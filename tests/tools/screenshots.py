"""screenshots.py LLAMA_SERVER [FLAG...]: times an agent that sends a screenshot in each turn.

Both servers run SmolVLM-256M from the same files, and get the flags.
"""

import json
import re
import statistics
import sys
import time
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from harness import Server, user
from peers import own_cache_folder, peer
from pictures import part, screenshot, text

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TURNS = 20


def conversation(name, turns):
    messages = []
    for turn in range(turns):
        messages += user([part(screenshot(f"{name} {turn}")), text("What is on the screen?")])
        messages.append({"role": "assistant", "content": "A title."})
    return json.dumps({"messages": messages[:-1], "max_tokens": 1}).encode()


def measure(name, url):
    def seconds(body):
        request = urllib.request.Request(url + "/v1/chat/completions", body)
        start = time.perf_counter()
        usage = json.load(urllib.request.urlopen(request))["usage"]
        computed = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
        return time.perf_counter() - start, computed, usage["prompt_tokens"]

    turns = [seconds(conversation("Page", turn + 1)) for turn in range(TURNS)]
    repeat, cold = seconds(conversation("Page", TURNS)), seconds(conversation("Form", TURNS))
    warm = statistics.median(turn[0] for turn in turns[-5:])
    computed = sum(turn[1] for turn in turns)
    print(f"{name}: {computed} computed for {turns[-1][2]} tokens;", end=" ")
    print(f"warm turn {warm:.2f} s, repeat {1000 * repeat[0]:.0f} ms, cold {cold[0]:.1f} s")


def main(program, *flags):
    with own_cache_folder():
        with Server(MODEL, *flags) as server:
            measure("reprise", server.url)
            tower = Path(re.search(r"vision: (.*), of", server.log)[1]).resolve()
        with peer(program, server.file, "--mmproj", tower, "-c", 8192, "-np", 1, *flags) as url:
            measure("llama-server", url)


if __name__ == "__main__":
    main(*sys.argv[1:])
