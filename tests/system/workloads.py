"""Traffic that prompt caches get wrong. Each workload returns the requests that it sent."""

import random
from concurrent.futures import ThreadPoolExecutor
from os.path import commonprefix

from harness import user

WORDS = "the a cache page token agent reads writes file test build runs fails and then with of"


def prose(words, seed):
    return " ".join(random.Random(seed).choices(WORDS.split(), k=words))


def system(words, seed=0):
    return [{"role": "system", "content": prose(words, seed)}]


def ask(server, sent, history, question):
    """Adds a question and its answer to a conversation."""
    history += user(question)
    sent.append(list(history))
    reply = server.chat(history, temperature=0, max_tokens=6)
    history.append({"role": "assistant", "content": reply.choices[0].message.content})


def interleaved(server, words):
    sent = []
    histories = [system(words) for _ in range(12)]
    for turn in range(3):
        for number, history in enumerate(histories):
            ask(
                server, sent, history, f"{number}: " + prose(words // 12, (turn + 1) * 100 + number)
            )
    return sent


def burst(server, words):
    sent = []
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda n: ask(server, sent, system(words), f"{n}: " + prose(20, n)), range(8))
        )
    return sent


def skills_in_turn(server, words):
    """The shared part ends in mid-message, where no boundary marks it."""
    sent = []
    for turn in range(18):
        skill = f"{turn % 6}: " + prose(words + 7 * (turn % 6), turn % 6)
        ask(server, sent, [], f"{skill} {turn}: " + prose(10, turn))
    return sent


def edit_and_return(server, words):
    sent = []
    history = system(words)
    for turn in range(6):
        ask(server, sent, history, prose(words // 6, turn + 1))
    branch = history[:5] + user(history[5]["content"][:-60] + "changed") + history[6:]
    ask(server, sent, branch, "What now?")
    ask(server, sent, history, "Back to where we were.")
    return sent


def least_possible(prompts):
    """Each prompt's tokens beyond the longest prefix of an earlier one, and at least one."""
    shared = [
        max((len(commonprefix([p, q])) for q in prompts[:i]), default=0)
        for i, p in enumerate(prompts)
    ]
    return sum(max(len(prompt) - count, 1) for prompt, count in zip(prompts, shared, strict=True))
