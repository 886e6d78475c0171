"""Requests to Claude as other tools log them."""

import base64
import json
from dataclasses import dataclass
from datetime import UTC, datetime

from harness import user
from workloads import prose

MODEL = "claude-sonnet-4-5-20250929"
RULES = prose(1500, 0)
START = 1_798_000_000


@dataclass
class Call:
    number: int
    seconds: int
    system: str
    messages: list
    fresh: int
    read: int
    written: int
    output: int = 9
    model: str = MODEL
    session: str = "s"

    @property
    def total(self):
        return self.fresh + self.read + self.written

    @property
    def time(self):
        return datetime.fromtimestamp(START + self.seconds, UTC).isoformat()

    @property
    def body(self):
        return {"model": self.model, "system": self.system, "messages": self.messages}

    @property
    def chat(self):
        return [{"role": "system", "content": self.system}, *self.messages]

    @property
    def reply(self):
        usage = {
            "input_tokens": self.fresh,
            "cache_read_input_tokens": self.read,
            "cache_creation_input_tokens": self.written,
            "output_tokens": self.output,
        }
        head = {"id": f"msg_{self.number}", "type": "message", "role": "assistant"}
        return head | {"model": self.model, "content": [], "usage": usage}

    @property
    def chat_usage(self):
        details = {"cached_tokens": self.read, "cache_write_tokens": self.written}
        counts = {"prompt_tokens": self.total, "completion_tokens": self.output}
        return counts | {"prompt_tokens_details": details}


def conversation(first=0, task="Mend the parser.", rules=RULES):
    """Three requests, of which the last has another time on top."""
    messages, calls = user(task), []
    for turn, counts in enumerate([(3, 0, 2000), (3, 2000, 40), (3, 0, 2080)]):
        system = f"Current time: 09:4{turn // 2}\n{rules}"
        number = first + turn
        calls.append(Call(number, 10 * number, system, messages, *counts, session=f"s{first}"))
        messages = [*messages, {"role": "assistant", "content": "Done."}, *user("Go on.")]
    return calls


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def claude_code(call):
    head = {"sessionId": call.session, "timestamp": call.time, "isSidechain": False}
    yield head | {"type": "user", "message": call.messages[-1]}
    # A reply has a line for each block, and its output is counted in the last.
    for output in 1, call.output:
        reply = call.reply | {"usage": call.reply["usage"] | {"output_tokens": output}}
        yield head | {"type": "assistant", "requestId": f"req_{call.number}", "message": reply}
    yield {"type": "file-history-snapshot", "messageId": "1"}


def codex(call):
    def line(type, **payload):
        return {"timestamp": call.time, "type": type[0], "payload": payload | {"type": type[-1]}}

    if len(call.messages) == 1:
        yield line(["session_meta"], id=call.session, originator="codex_cli_rs")
    yield line(["turn_context"], model=call.model)
    yield line(["event_msg", "user_message"], message=call.messages[-1]["content"])
    usage = {
        "input_tokens": call.total,
        "cached_input_tokens": call.read,
        "cache_write_input_tokens": call.written,
        "output_tokens": call.output,
    }
    info = {"last_token_usage": usage, "total_token_usage": {"total_tokens": call.number}}
    for each in None, info, info:
        yield line(["event_msg", "token_count"], info=each)


def pi(call):
    if len(call.messages) == 1:
        yield {"type": "session", "id": call.session, "timestamp": call.time}
    head = {"type": "message", "parentId": None, "timestamp": call.time}
    yield head | {"id": f"u{call.number}", "message": call.messages[-1]}
    usage = {"input": call.fresh, "cacheRead": call.read, "cacheWrite": call.written}
    reply = {"role": "assistant", "model": call.model, "usage": usage | {"output": call.output}}
    yield head | {"id": f"a{call.number}", "message": reply | {"stopReason": "stop"}}


def litellm_spend(call):
    yield {
        "request_id": str(call.number),
        "call_type": "anthropic_messages",
        "model": call.model,
        "startTime": call.time,
        "prompt_tokens": call.total,
        "messages": {},
        "metadata": json.dumps({"usage_object": call.chat_usage}),
        "proxy_server_request": json.dumps(call.body),
    }


def litellm_callback(call):
    yield {
        "id": str(call.number),
        "call_type": "acompletion",
        "model": call.model,
        "startTime": START + call.seconds + 0.25,
        "messages": call.chat,
        "model_parameters": {"temperature": 0},
        "response": {"usage": call.chat_usage},
    }


def langfuse(call):
    head = {"traceId": "t", "startTime": call.time}
    yield head | {"id": f"s{call.number}", "type": "SPAN", "input": call.chat}
    usage = {"input": call.fresh, "output": call.output, "total": call.total + call.output}
    usage |= {"cache_read_input_tokens": call.read, "cache_creation_input_tokens": call.written}
    fields = {"model": call.model, "input": json.dumps(call.chat), "usageDetails": usage}
    yield head | {"id": f"g{call.number}", "type": "GENERATION"} | fields


def span_attributes(call):
    def parts(text):
        return [{"type": "text", "content": text}]

    messages = [{"role": m["role"], "parts": parts(m["content"])} for m in call.messages]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": call.model,
        "gen_ai.system_instructions": json.dumps(parts(call.system)),
        "gen_ai.input.messages": json.dumps(messages),
        "gen_ai.usage.input_tokens": call.total,
        "gen_ai.usage.cache_read.input_tokens": call.read,
        "gen_ai.usage.cache_creation.input_tokens": call.written,
        "gen_ai.usage.output_tokens": call.output,
    }


def otlp(call):
    def span(id, attributes):
        pairs = [
            {"key": key, "value": {"stringValue" if isinstance(v, str) else "intValue": str(v)}}
            for key, v in attributes.items()
        ]
        time = str((START + call.seconds) * 10**9)
        return {"spanId": id, "name": "chat", "startTimeUnixNano": time, "attributes": pairs}

    own = span_attributes(call)
    agent = span(f"a{call.number}", own | {"gen_ai.operation.name": "invoke_agent"})
    yield {"resourceSpans": [{"scopeSpans": [{"spans": [span(f"c{call.number}", own), agent]}]}]}


def console_span(call):
    head = {"name": "chat", "context": {"span_id": hex(call.number)}, "start_time": call.time}
    yield head | {"attributes": span_attributes(call)}


def har(call):
    def entry(method, url, **more):
        request = {"method": method, "url": "https://example.com" + url} | more
        return {"startedDateTime": call.time, "request": request, "response": {"status": 200}}

    yield entry("GET", "/favicon.ico")
    start = call.reply | {"usage": call.reply["usage"] | {"output_tokens": 1}}
    events = [
        {"type": "message_start", "message": start},
        {"type": "message_delta", "usage": {"output_tokens": call.output}},
    ]
    stream = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
    sent = entry("POST", "/v1/messages?beta=true", postData={"text": json.dumps(call.body)})
    text = base64.b64encode(stream.encode()).decode()
    sent["response"]["content"] = {"encoding": "base64", "text": text}
    yield sent


def anthropic_batch(call):
    id = {"custom_id": str(call.number)}
    yield id | {"result": {"type": "succeeded", "message": call.reply}}
    yield id | {"params": call.body}


def openai_batch(call):
    id = {"custom_id": str(call.number)}
    body = {"model": call.model, "messages": call.chat}
    yield id | {"method": "POST", "url": "/v1/chat/completions", "body": body}
    yield id | {"response": {"body": {"usage": call.chat_usage}}, "error": None}


def pair(call):
    yield {"request": call.body, "response": call.reply, "timestamp": call.time}


TRANSCRIPTS = claude_code, codex, pi
# Each format, and the text around its records where they are not lines.
FORMATS = {
    **dict.fromkeys([*TRANSCRIPTS, litellm_spend, litellm_callback, otlp, console_span]),
    **dict.fromkeys([anthropic_batch, openai_batch]),
    langfuse: ('{"data": [', '], "meta": {"page": 1}}'),
    har: ('{"log": {"version": "1.2", "pages": [], "entries": [', "]}}"),
    pair: ("[", "]"),
}


def write(path, format, calls):
    records = (record for call in calls for record in format(call))
    with path.open("w") as file:
        if not FORMATS[format]:
            indent = 4 if format is console_span else None
            file.writelines(json.dumps(record, indent=indent) + "\n" for record in records)
            return path
        before, after = FORMATS[format]
        file.write(before)
        file.writelines(", " * (n > 0) + json.dumps(each) for n, each in enumerate(records))
        file.write(after)
    return path
