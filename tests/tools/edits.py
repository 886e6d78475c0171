"""edits.py MODEL LOG: times an agent's edits with drafts and without.

The log's last Chat request goes on: the agent reads a function of Python's library, is asked to
rename a variable, and is made to call `write`. The prompt is cached before it is timed.
"""

import fnmatch
import gzip
import inspect
import json
import os
import sys
import textwrap
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from harness import BUILD, Server, user  # noqa: E402
from tools import call, named  # noqa: E402

RENAMINGS = [
    (textwrap.indent, "prefix", "margin"),
    (textwrap.shorten, "width", "columns"),
    (fnmatch.filter, "result", "kept"),
    (fnmatch.fnmatch, "pat", "pattern"),
    (inspect.cleandoc, "lines", "rows"),
    (inspect.getblock, "tokens", "parts"),
]


def edit(recorded, function, old, new, is_numbered):
    lines = inspect.getsourcelines(function)[0]
    file = "".join(f"{at}: " * is_numbered + line for at, line in enumerate(lines, 1))
    path = f"src/{function.__name__}.py"
    turns = [
        {"role": "assistant", "tool_calls": [call("last", "read", {"path": path})]},
        {"role": "tool", "tool_call_id": "last", "content": file},
        *user(f"In {path} rename `{old}` to `{new}`, and write the whole file again."),
    ]
    fields = {"tool_choice": named("write"), "temperature": 0, "max_tokens": 160}
    return {"messages": recorded["messages"] + turns, "tools": recorded["tools"]} | fields


def timed(server, body):
    server.chat(**body | {"max_tokens": 0})
    start = time.perf_counter()
    reply = server.chat(**body)
    return time.perf_counter() - start, reply.choices[0].message.tool_calls[0].function.arguments


def measure(model, log):
    with (gzip.open if log.endswith(".gz") else open)(log) as file:
        recorded = json.loads(list(file)[-1])["body"]
    bodies = [edit(recorded, *each, at % 2) for at, each in enumerate(RENAMINGS)]
    runs = []
    for flags in ["--draft-tokens", 0], []:
        with Server(model, "--cache-disk", 0, *flags) as server:
            runs.append([timed(server, body) for body in bodies])
    for (function, *_), plain, drafted in zip(RENAMINGS, *runs, strict=True):
        assert plain[1] == drafted[1]
        print(f"{function.__name__:10}{plain[0]:7.2f} s{drafted[0]:7.2f} s  {plain[1][:80]}")
    plain, drafted = (sum(seconds for seconds, _ in run) for run in runs)
    print(f"Drafts are {plain / drafted:.2f} times as fast.")


if __name__ == "__main__":
    os.environ.setdefault("REPRISE_CACHE_DIR", str(BUILD / "performance"))
    Path(os.environ["REPRISE_CACHE_DIR"]).mkdir(exist_ok=True)
    measure(*sys.argv[1:])
