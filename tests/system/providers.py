"""Hosted providers as their documents describe them: caches, usage, streams and some refusals.

A token is four bytes of JSON. A model's replies are scripted: each is a list of texts and calls.
"""

import json
import re
import tempfile
from collections import deque
from contextlib import contextmanager
from itertools import accumulate, count
from os.path import commonprefix
from pathlib import Path
from typing import get_args

from anthropic.types.beta import BetaContentBlockParam
from harness import Gateway, fake_clock
from mock_server import QuietHandler, serving
from typing_extensions import get_type_hints, is_typeddict

SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43200}
MARKERS = "cache_control", "prompt_cache_breakpoint"
# The fields of each type of block in Anthropic's SDK.
BLOCK_FIELDS = {
    get_args(fields["type"])[0]: fields
    for fields in map(get_type_hints, filter(is_typeddict, get_args(BetaContentBlockParam)))
}
LISTED_OUTPUTS = "function_call_output", "custom_tool_call_output", "shell_call_output"
# A signature that is valid anywhere, for a conversation that is written ahead.
ANY_SIGNATURE = "c2ln"
# In a script for Messages: a reply that starts with no thinking, and redacted thinking.
NO_THINKING, REDACTED = "<no thinking>", "<redacted>"


class Refusal(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Refusal(complaint)


def parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def plain(block):
    block = {key: value for key, value in block.items() if key not in (*MARKERS, "id")}
    return block["text"] if "text" in block else json.dumps(block)


def blocks_of(body):
    blocks = [tool for tool in body.get("tools", []) if not tool.get("defer_loading")]
    blocks += parts(body.get("system") or body.get("instructions"))
    for item in parts(body.get("messages") or body.get("input")):
        own = parts(item.get("content") or item.get("output")) + item.get("tool_calls", [])
        blocks += own or [item]
    return blocks


def signature(block):
    kind = block.get("type")
    return {"thinking": block.get("signature"), "redacted_thinking": block.get("data")}.get(kind)


def signatures(body):
    return [*filter(None, map(signature, blocks_of(body)))]


def bound_form(block):
    ignored = "cache_control", "parsed_output"
    return json.dumps({k: v for k, v in sorted(block.items()) if k not in ignored and v})


def bound_prefixes(body):
    """Each thinking block's signature and all that it is bound to, and then the same for a reply.

    By Anthropic's guide to preserved thinking, that is the system prompt, the tools and the earlier
    messages. It is not markers, the order of tools, or a deferred tool.
    """
    tools = sorted(bound_form(t) for t in body.get("tools", []) if not t.get("defer_loading"))
    system = [bound_form(b) for b in parts(body.get("system")) if "billing-header" not in b["text"]]
    if any("billing-header" in block["text"] for block in parts(body.get("system"))[1:]):
        system = [*map(bound_form, body["system"])]
    prefix = (*tools, *system)
    for message in body["messages"]:
        for block in parts(message.get("content")):
            if signature(block):
                yield signature(block), prefix
            else:
                prefix += (message["role"], bound_form(block))
    yield None, prefix


class Provider:
    def __init__(self):
        self.script = deque()
        self.bodies = []
        self.usages = []  # Plain, read, written for a short time and for a long one.
        self.entries = {}
        self.bindings = {}  # For a signature, its prefix and the signature before it.
        self.threads = {}
        self.now = 0
        self.ids = count()
        self._clock = tempfile.NamedTemporaryFile("w")  # noqa: SIM115

    def wait(self, seconds):
        self.now += seconds
        Path(self._clock.name).write_text(str(self.now))

    def gateway(self, *flags, **options):
        return Gateway(self.url, *flags, env=fake_clock(self._clock.name), **options)

    def cost(self, read=0.05, write=1.25, long_write=2):
        """In plain tokens."""
        return sum(p + r * read + w * write + lw * long_write for p, r, w, lw in self.usages)

    def by_markers(self, root, blocks, markers, minimum, look_back):
        """`markers` has a lifetime for some blocks' numbers."""
        texts = [*map(plain, blocks)]
        tokens = [size // 4 for size in accumulate(map(len, texts))]
        keys = [*accumulate(texts, lambda key, text: hash((key, text)), initial=root)][1:]
        kinds = [block.get("type") for block in blocks]
        joins = [a == b in ("tool_use", "tool_result") for a, b in zip([0, *kinds], kinds)]  # noqa: B905
        positions = [*accumulate(not join for join in joins)]
        hits = [
            at
            for at, key in enumerate(keys)
            if self.entries.get(key, (-1,))[0] >= self.now
            and any(at <= m and positions[m] - positions[at] < look_back for m in markers)
        ]
        read = tokens[hits[-1]] if hits else 0
        kept = {at: seconds for at, seconds in markers.items() if tokens[at] >= minimum}
        for at in hits[-1:]:
            kept[at] = max(kept.get(at, 0), self.entries[keys[at]][1])
        for at, seconds in kept.items():
            self.entries[keys[at]] = self.now + seconds, seconds
        end, long_end = (
            max([read] + [tokens[at] for at, seconds in kept.items() if seconds >= least])
            for least in (0, 3600)
        )
        self.usages.append((tokens[-1] - end, read, end - long_end, long_end - read))
        return self.usages[-1]

    def by_prefix(self, root, text, minimum, step, seconds):
        known = self.entries.setdefault(root, {})
        live = [old for old, time in known.items() if self.now - time <= seconds]
        read = max((len(commonprefix([text, old])) for old in live), default=0) // 4
        read = read // step * step if read >= minimum else 0
        known[text] = self.now
        self.usages.append((len(text) // 4 - read, read, 0, 0))
        return self.usages[-1]

    def said(self):
        reply = self.script.popleft() if self.script else ["Done."]
        require(reply != "refuse", "as scripted")
        return [one if isinstance(one, str) else (f"id{next(self.ids)}", *one) for one in reply]

    def check_thinking(self, body):
        """Thinking may be removed from the start or the end, and not from between."""
        previous = None
        for signed, prefix in bound_prefixes(body):
            if signed in (None, ANY_SIGNATURE) or not re.search(r"-5-[1-9]", body["model"]):
                continue
            bound, follows = self.bindings[signed]
            is_valid = bound == prefix and previous in (None, follows)
            require(is_valid, "The block is bound to a different conversation.")
            previous = signed

    def think(self, body, content, kind):
        begun = body | {"messages": [*body["messages"], {"role": "assistant", "content": content}]}
        *_, (_, prefix) = bound_prefixes(begun)
        signed = f"{ANY_SIGNATURE}/{len(self.bindings)}="
        self.bindings[signed] = prefix, [None, *signatures(begun)][-1]
        if kind == "redacted":
            return {"type": "redacted_thinking", "data": signed}
        return {"type": "thinking", "thinking": "Hm.", "signature": signed}

    def whole_thread(self, body):
        if body.get("thread", {}).get("type") != "continue":
            return body
        require(not {"system", "tools"} & set(body), "a continuation has no system or tools")
        held = self.threads[body["thread"]["previous_message_id"]]
        return held | body | {"messages": held["messages"] + body["messages"]}

    def count_tokens(self, body):
        if "messages" in body:
            self.check_thinking(body)
        return {"input_tokens": len(json.dumps(body))}, []

    def messages(self, body):
        body = self.whole_thread(body)
        self.check_thinking(body)
        blocks = blocks_of(body)
        marked = {at: b["cache_control"] for at, b in enumerate(blocks) if "cache_control" in b}
        require(len(marked) + ("cache_control" in body) <= 4, "too many markers")
        if "cache_control" in body:
            marked[len(blocks) - 1] = body["cache_control"]
        markers = {at: SECONDS[marker.get("ttl", "5m")] for at, marker in marked.items()}
        require([*markers.values()] == sorted(markers.values(), reverse=True), "1h after 5m")
        require(all(block.get("text", "x").strip() for block in blocks), "empty text")
        require(all(b["signature"] for b in blocks if b.get("type") == "thinking"), "unsigned")
        calls = []
        for message in body["messages"]:
            content = parts(message.get("content"))
            require("cache_control" not in message, "a marker on a message")
            for block in (block for block in content if "cache_control" in block):
                require("cache_control" in BLOCK_FIELDS.get(block["type"], ()), "takes no marker")
                require(message.get("clear_at", "never") == "never", "a marker that is cleared")
            results = [block.get("tool_use_id") for block in content]
            require(set(results[: len(calls)]) == set(calls), "calls without their results")
            require(not any(results[len(calls) :]), "results without their calls")
            calls = [block["id"] for block in content if block["type"] == "tool_use"]
        fresh, read, short, long = self.by_markers(body["model"], blocks, markers, 512, 20)
        usage = {
            "input_tokens": fresh,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": short + long,
            "cache_creation": {
                "ephemeral_5m_input_tokens": short,
                "ephemeral_1h_input_tokens": long,
            },
            "output_tokens": 7,
        }
        content = []
        said = self.said()
        if "thinking" in body and NO_THINKING not in said:
            content.append(self.think(body, content, "signed"))
        for one in (one for one in said if one != NO_THINKING):
            if one == REDACTED:
                content.append(self.think(body, content, "redacted"))
            elif isinstance(one, str):
                content.append({"type": "text", "text": one})
            else:
                content.append({"type": "tool_use", "id": one[0], "name": one[1], "input": one[2]})
        stop = {"stop_reason": "tool_use" if content and "input" in content[-1] else "end_turn"}
        head = {"id": f"msg_{len(self.bodies)}", "type": "message", "role": "assistant"}
        head["model"] = body["model"]
        if "thread" in body:
            reply = {"role": "assistant", "content": content}
            self.threads[head["id"]] = body | {"messages": [*body["messages"], reply]}
        first = head | {"content": [], "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": first}]
        for index, block in enumerate(content):
            empty = {k: "" for k in ("text", "thinking", "signature") if k in block}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in empty]
            if "input" in block:
                empty, text = {"input": {}}, json.dumps(block["input"])
                deltas = [{"type": "input_json_delta", "partial_json": t} for t in halves(text)]
            at = {"index": index}
            events.append({"type": "content_block_start", "content_block": block | empty} | at)
            events += [{"type": "content_block_delta", "delta": delta} | at for delta in deltas]
            events.append({"type": "content_block_stop"} | at)
        events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 7}})
        return head | stop | {"content": content, "usage": usage}, [
            *events,
            {"type": "message_stop"},
        ]

    def openai_counts(self, body):
        blocks, root = blocks_of(body), (body["model"], body.get("prompt_cache_key"))
        require(not any("cache_control" in block for block in blocks), "unknown cache_control")
        if body["model"].startswith("gpt-6"):
            marked = {at: b[MARKERS[1]] for at, b in enumerate(blocks) if MARKERS[1] in b}
            markers = {at: SECONDS[m.get("ttl", "30m")] for at, m in [*marked.items()][-3:]}
            counts = self.by_markers(root, blocks, {len(blocks) - 1: 1800} | markers, 1024, 10**6)
        else:
            counts = self.by_prefix(root, "".join(map(plain, blocks)), 1024, 128, 300)
        details = {"cached_tokens": counts[1], "cache_write_tokens": sum(counts[2:])}
        return sum(counts), details

    def chat(self, body):
        listed = {tool["function"]["name"] for tool in body.get("tools", [])}
        require("defer_loading" not in json.dumps(body.get("tools")), "unknown defer_loading")
        total, details = self.openai_counts(body)
        usage = {"prompt_tokens": total, "completion_tokens": 7, "total_tokens": total + 7}
        usage["prompt_tokens_details"] = details
        said = self.said()
        text = "".join(one for one in said if isinstance(one, str))
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
            for id, name, a in (one for one in said if not isinstance(one, str))
        ]
        require({call["function"]["name"] for call in calls} <= listed, "an unlisted tool")
        finish = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        message = {"role": "assistant", "content": text or None}
        message |= {"tool_calls": calls} if calls else {}
        head = {"id": f"chatcmpl-{next(self.ids)}", "created": 1, "model": body["model"]}
        deltas = [{"role": "assistant"}, *({"content": half} for half in halves(text))]
        for index, call in enumerate(calls):
            first, second = halves(call["function"]["arguments"])
            opened = call | {"function": call["function"] | {"arguments": first}}
            for piece in opened, {"function": {"arguments": second}}:
                deltas.append({"tool_calls": [piece | {"index": index}]})
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [finish | {"delta": {}}]})
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        whole = {"object": "chat.completion", "choices": [finish | {"message": message}]}
        events = [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]
        return head | whole | {"usage": usage}, [*events, "[DONE]"]

    def responses(self, body):
        for item in (item for item in parts(body["input"]) if isinstance(item.get("output"), list)):
            require(item["type"] in LISTED_OUTPUTS, "an output that must be a string")
        total, details = self.openai_counts(body)
        usage = {"input_tokens": total, "input_tokens_details": details, "output_tokens": 7}
        usage |= {"output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": total + 7}
        output = [
            {
                "type": "reasoning",
                "id": f"rs{next(self.ids)}",
                "summary": [],
                "encrypted_content": "c2ln",
            }
        ]
        for one in self.said():
            if isinstance(one, str):
                part = {"type": "output_text", "text": one, "annotations": []}
                output.append({"type": "message", "role": "assistant", "content": [part]})
            else:
                fields = {"call_id": one[0], "name": one[1], "arguments": json.dumps(one[2])}
                output.append({"type": "function_call"} | fields)
            output[-1] |= {"id": f"item{next(self.ids)}", "status": "completed"}
        head = {"id": f"resp_{len(self.bodies)}", "object": "response", "created_at": 1}
        head["model"] = body["model"]
        head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        whole = head | {"status": "completed", "output": output, "usage": usage}
        events = [{"type": "response.created", "response": head | {"output": []}}]
        for index, item in enumerate(output):
            for stage in "added", "done":
                kind = {"type": f"response.output_item.{stage}"}
                events.append(kind | {"output_index": index, "item": item})
        events.append({"type": "response.completed", "response": whole})
        return whole, [event | {"sequence_number": n} for n, event in enumerate(events)]

    def gemini(self, body):
        require(not {"cachedContent", "systemInstruction"} <= set(body), "a second system prompt")
        text = json.dumps([body.get("systemInstruction"), body["contents"]])
        if name := body.get("cachedContent"):
            read, until = self.entries[name]
            if until < self.now:
                raise PermissionError("CachedContent not found (or permission denied)")
            fresh = len(text) // 4
        else:
            fresh, read, *_ = self.by_prefix("gemini", text, 4096, 1, 86400)
        usage = {"promptTokenCount": fresh + read, "candidatesTokenCount": 5}
        usage |= {"thoughtsTokenCount": 2} | ({"cachedContentTokenCount": read} if read else {})
        content = {"role": "model", "parts": [{"text": text} for text in self.said()]}
        whole = {"candidates": [{"content": content, "finishReason": "STOP"}]}
        return whole | {"usageMetadata": usage}, [whole | {"usageMetadata": usage}]

    def cached_contents(self, body):
        name, tokens = f"cachedContents/{next(self.ids)}", len(json.dumps(body["contents"])) // 4
        self.entries[name] = tokens, self.now + float(body["ttl"][:-1])
        return {"name": name, "usageMetadata": {"totalTokenCount": tokens}}, []


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def event_bytes(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


ROUTES = {
    "/count_tokens$": Provider.count_tokens,
    "/v1/messages$": Provider.messages,
    "/v1/chat/completions": Provider.chat,
    "/v1/responses": Provider.responses,
    "[gG]enerateContent": Provider.gemini,
    "/cachedContents": Provider.cached_contents,
}


class Handler(QuietHandler):
    def do_POST(self):
        provider = self.server.provider
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        provider.bodies.append(body := json.loads(raw))
        (route,) = [
            route for path, route in ROUTES.items() if re.search(path, self.path.split("?")[0])
        ]
        kind = {"Content-Type": "application/json"}
        try:
            require(b'"reprise"' not in raw, "unknown field")
            whole, events = route(provider, body)
        except (Refusal, PermissionError) as error:
            status = 400 if isinstance(error, Refusal) else 403
            fields = {"code": status, "message": str(error)}
            return self.answer(status, json.dumps({"error": fields}).encode(), kind)
        if not body.get("stream") and ":stream" not in self.path:
            return self.answer(200, json.dumps(whole).encode(), kind)
        self.answer(200, b"".join(map(event_bytes, events)), {"Content-Type": "text/event-stream"})


@contextmanager
def hosted():
    with serving(Handler) as server:
        server.provider = Provider()
        server.provider.url = server.url
        yield server.provider
