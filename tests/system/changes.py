"""Changes that break a cache, made to a request of any of the three APIs.

Each changes `body`, which follows `earlier`, and returns the reason and the place: a path, and an
offset or None. It returns None where it does not apply.
"""

import datetime
import json
import os
import uuid

TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d", "%a %b %d %Y", "%A, %B %d, %Y", "%d %B %Y", "%d.%m.%Y %H:%M",
    "%m/%d/%Y", "%I:%M %p", "%H:%M:%S", "%s", "%Y%m%d", "%Y年%m月%d日", "%a, %d %b %Y %H:%M:%S GMT",
]  # fmt: skip


def key(body):
    return "input" if "input" in body else "messages"


def texts(value, path=""):
    """The holder, key and path of each string that the model reads."""
    items = enumerate(value) if isinstance(value, list) else value.items()
    for name, inner in items:
        here = f"{path}[{name}]" if isinstance(name, int) else f"{path}.{name}".lstrip(".")
        if (
            isinstance(inner, str)
            and name in ("system", "content", "text", "output")
            and inner.strip()
        ):
            yield value, name, here
        elif (
            isinstance(inner, list | dict)
            and name not in ("tools", "tool_calls", "metadata")
            and (name != "input" or not path)
        ):
            yield from texts(inner, here)


def system_text(body):
    places = list(texts(body))
    return next((place for place in places if place[2].startswith("system")), places[0])


def edit(body, place, random, text, same_as=None):
    """Puts a line into a text, and returns where."""
    holder, name, _ = place
    starts = [0] + [at + 1 for at, character in enumerate(holder[name]) if character == "\n"]
    at = random.choice(starts[:-1] or starts) if same_as is None else same_as
    holder[name] = holder[name][:at] + text + "\n" + holder[name][at:]
    return at


def differing(earlier, body, random, was, now, reason):
    at = edit(earlier, system_text(earlier), random, was)
    edit(body, system_text(body), random, now, at)
    return reason, system_text(body)[2], at + len(os.path.commonprefix([was, now]))


def timestamp(earlier, body, random):
    start = datetime.datetime(2026, 1, 1) + datetime.timedelta(seconds=random.randrange(10**8))
    end = start + datetime.timedelta(
        days=random.choice([1, 30, 400]), seconds=random.randrange(61, 9999)
    )
    line = random.choice(["Now: {}", "Today is {}.", "<time>{}</time>", '{{"at": "{}"}}'])
    spelling = random.choice(TIME_FORMATS)
    was, now = (line.format(time.strftime(spelling)) for time in (start, end))
    return differing(earlier, body, random, was, now, "timestamp")


def identifier(earlier, body, random):
    number = random.randrange(100)
    make = random.choice([
        lambda step: f"Trace {uuid.UUID(int=random.getrandbits(128))}",
        lambda step: f"[{random.getrandbits(64):016x}]",
        lambda step: json.dumps({"message_id": number + step}),
        lambda step: f"Session: {''.join(random.choices('abcdefghjkmnpQRSTUV23456789', k=21))}4",
        lambda step: f"run-{number + step}",
    ])  # fmt: skip
    return differing(earlier, body, random, make(0), make(1), "identifier")


def whitespace(earlier, body, random):
    holder, name, path = system_text(body)
    was = holder[name]
    at = random.choice([at for at, character in enumerate(was) if character in " \n"])
    holder[name] = random.choice([was.replace("\n", "\r\n"), was[:at] + " " + was[at:], was + "\n"])
    return "whitespace", path, len(os.path.commonprefix([was, holder[name]]))


def documents(earlier, body, random):
    words = system_text(body)[0][system_text(body)[1]].split()
    texts = [f"<doc id={at}>{' '.join(random.choices(words, k=30))}</doc>" for at in range(4)]
    return differing(
        earlier, body, random, "\n".join(texts), "\n".join(texts[1:] + texts[:1]), "reordered"
    )


def wording(earlier, body, random):
    was, now = random.choice(
        [
            ("Be brief.", "Be thorough."),
            ("Tier: gold", "Tier: silver"),
            ("At most 3 files.", "At most 5 files."),
        ]
    )
    return differing(earlier, body, random, was, now, "text_changed")


def own_tools(body):
    return [
        at
        for at, tool in enumerate(body["tools"])
        if "name" in tool.get("function", tool) and "tools" not in tool
    ]


def tool_order(earlier, body, random):
    first, second = sorted(random.sample(own_tools(body), 2))
    tools = body["tools"]
    tools[first], tools[second] = tools[second], tools[first]
    return "reordered", f"tools[{first}]", None


def key_order(earlier, body, random):
    at = random.choice(own_tools(body))
    fields = body["tools"][at].get("function", body["tools"][at])
    name = "parameters" if "parameters" in fields else "input_schema"
    fields[name] = dict(reversed(fields[name].items()))
    return "reordered", f"tools[{at}]", None


def tool_added(earlier, body, random):
    tool = json.loads(json.dumps(body["tools"][own_tools(body)[0]]))
    tool.get("function", tool)["name"] = "found_later"
    body["tools"].insert(at := random.randrange(len(body["tools"]) + 1), tool)
    return "tools_changed", f"tools[{at}]", None


def tool_removed(earlier, body, random):
    del body["tools"][random.choice(own_tools(body))]
    return "tools_changed", "tools", None


def setting(earlier, body, random):
    body["model"] = "another"
    return "setting_changed", "model", None


def rounds(body):
    """Where each of the model's turns starts."""

    def is_reply(item):
        return item.get("role") == "assistant" or item.get("type") in ("reasoning", "function_call")

    items = body[key(body)]
    return [at for at, item in enumerate(items) if is_reply(item) and not is_reply(items[at - 1])]


def history_edited(earlier, body, random):
    if not rounds(earlier):
        return None
    old = {path for _, _, path in texts(earlier)}
    start = rounds(earlier)[0] - 1
    later = [
        place
        for place in texts(body)
        if place[2] in old and "[" in place[2] and "system" not in place[2]
    ]
    holder, name, path = random.choice(
        [place for place in later if int(place[2].split("[")[1].split("]")[0]) >= start]
    )
    was = holder[name]
    holder[name] = random.choice(
        ["(Old output removed.)", "Note. " + was, was.rstrip() + ", or so"]
    )
    return "history_edited", path, len(os.path.commonprefix([was, holder[name]]))


def window(earlier, body, random):
    if len(starts := rounds(earlier)) < 2:
        return None
    del body[key(body)][starts[0] : random.choice(starts[1:])]
    return "history_truncated", f"{key(body)}[{starts[0]}]", None


def compaction(earlier, body, random):
    if len(starts := rounds(earlier)) < 2:
        return None
    text, end = random.choice(
        [
            ("We read some files, and all is well.", starts[-1]),
            ("Summary of the conversation: fine.", None),
        ]
    )
    body[key(body)][starts[0] - 1 : end] = [{"role": "user", "content": text}]
    return "compacted", f"{key(body)}[{starts[0] - 1}]", None


CHANGES = [
    timestamp, identifier, whitespace, documents, wording, tool_order, key_order, tool_added,
    tool_removed, setting, history_edited, window, compaction,
]  # fmt: skip
