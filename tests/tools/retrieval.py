"""retrieval.py MODEL TOKENS: how well each type of page lets a model find facts in a long prompt.

Forty codes are hidden evenly in Python's language reference. The model is asked for each, and
scored by its greedy answer and by the probability that it gives the right one.
"""

import os
import random
import statistics
import sys
from pathlib import Path
from pydoc_data.topics import topics

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from harness import BUILD, Server  # noqa: E402

COLOURS = ["red", "green", "blue", "black", "white"]
THINGS = ["door", "safe", "gate", "desk", "boat", "truck", "tower", "bridge"]


def sentence(name):
    return f"The secret code of the {name} is"


def haystack(server, tokens, codes):
    text = "\n".join(topics.values())
    text = text[: 20_000 * (tokens - 20 * len(codes)) // len(server.tokenize(text[:20_000]))]
    while len(server.tokenize(text)) > tokens - 20 * len(codes):
        text = text[:-500]
    lines = text.splitlines()
    for index, (name, code) in enumerate(codes.items()):
        lines[index * len(lines) // len(codes)] += f"\n\n{sentence(name)} {code}.\n"
    return "\n".join(lines)


def ask(server, text, name, code):
    """Whether the answer is right, and the log-probability of the right one."""
    prompt = server.tokenize(f"{text}\n\nAs was said above: {sentence(name)}")
    right, total = True, 0.0
    for token in server.tokenize(f" {code}"):
        fields = {"max_tokens": 1, "temperature": 0, "logprobs": 1, "logit_bias": {token: 100}}
        scores = server.complete(prompt, **fields).choices[0].logprobs
        total += scores.token_logprobs[0]
        right &= scores.token_logprobs[0] >= max(scores.top_logprobs[0].values())
        prompt.append(token)
    return right, total


def measure(model, tokens):
    chance = random.Random(0)
    names = [f"{colour} {thing}" for colour in COLOURS for thing in THINGS]
    codes = {name: chance.randrange(10_000, 100_000) for name in chance.sample(names, len(names))}
    first = None
    for kind in "i16", "f16", "q8_0":
        with Server(model, "--kv-type", kind, "--cache-disk", 0) as server:
            text = haystack(server, tokens, codes)
            rights, scores = zip(*(ask(server, text, *each) for each in codes.items()), strict=True)
        first = first or scores
        moved = statistics.mean(abs(a - b) for a, b in zip(scores, first, strict=True))
        print(
            f"{kind:5} {sum(rights)} of {len(codes)} right, mean log-probability "
            f"{statistics.mean(scores):.3f}, {moved:.3f} from i16's",
            flush=True,
        )


if __name__ == "__main__":
    os.environ.setdefault("REPRISE_CACHE_DIR", str(BUILD / "performance"))
    Path(os.environ["REPRISE_CACHE_DIR"]).mkdir(exist_ok=True)
    measure(sys.argv[1], int(sys.argv[2]))
