"""Walks the official SDKs' request types beside src/protocol/field_rules.json."""

import collections.abc
import dataclasses
import functools
import json
import types
import typing

import pydantic
import typing_extensions
from anthropic.types import message_count_tokens_params, message_create_params
from anthropic.types.beta import message_count_tokens_params as beta_count_params
from anthropic.types.beta import message_create_params as beta_message_params
from harness import ROOT, user
from openai.types import completion_create_params
from openai.types.beta import response_create_params as beta_response_params
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import (
    input_token_count_params,
    response_compact_params,
    response_create_params,
)

RULES = json.loads((ROOT / "src/protocol/field_rules.json").read_text())
# By shape: the route, a small request, and the SDKs' types.
APIS = {
    "chat": (
        "/v1/chat/completions",
        {"messages": user("Hi")},
        [chat_params.CompletionCreateParamsStreaming],
    ),
    "completion": (
        "/v1/completions",
        {"prompt": "Hi"},
        [completion_create_params.CompletionCreateParamsStreaming],
    ),
    "responses": (
        "/v1/responses",
        {"input": user("Hi")},
        [
            response_create_params.ResponseCreateParamsStreaming,
            beta_response_params.ResponseCreateParamsStreaming,
            response_compact_params.ResponseCompactParams,
            input_token_count_params.InputTokenCountParams,
        ],
    ),
    "messages": (
        "/v1/messages",
        {"messages": user("Hi")},
        [
            message_create_params.MessageCreateParamsStreaming,
            beta_message_params.MessageCreateParamsStreaming,
            message_count_tokens_params.MessageCountTokensParams,
            beta_count_params.MessageCountTokensParams,
        ],
    ),
}
# Optional members without which the others are not read.
USUAL = {"schema": {}, "execution": "client"}


def rules_of(shape):
    """For each key, its group, and its inner shape or the values that are let through."""
    if isinstance(shape, str):
        return rules_of(RULES[shape])
    rules = {}
    for other in shape.get("also", []):
        rules |= rules_of(other)
    for group in "honoured", "opaque":
        rules |= dict.fromkeys(shape.get(group, []), (group, None))
    for keys in shape.get("harmless", {}).values():
        rules |= dict.fromkeys(keys, ("harmless", None))
    rules |= {key: ("nested", inner) for key, inner in shape.get("nested", {}).items()}
    for keys in shape.get("refused", {}).values():
        rules |= {key: ("refused", allowed) for key, allowed in keys.items()}
    return rules


def alternatives(hint, depth=0):
    """Each plain type that a value can have, and within how many lists."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        yield from alternatives(arguments[0], depth)
    elif origin in (typing.Union, types.UnionType):
        for argument in arguments:
            yield from alternatives(argument, depth)
    elif isinstance(hint, typing_extensions.TypeAliasType):
        yield from alternatives(hint.__value__, depth)
    elif origin not in (None, typing.Literal, dict, collections.abc.Mapping):
        yield from alternatives(arguments[0], depth + 1)
    elif hint is not types.NoneType:
        yield hint, depth


@functools.cache
def members(kind):
    """Those of an object's type, each with whether it is required. Otherwise None."""
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        return {
            field.alias or name: (field.annotation, field.is_required())
            for name, field in kind.model_fields.items()
        }
    if not typing_extensions.is_typeddict(kind):
        return None
    hints = typing.get_type_hints(kind, include_extras=True)
    return {key: (hint, typing.get_origin(hint) is typing.Required) for key, hint in hints.items()}


def listed(value, depth):
    return listed([value], depth - 1) if depth else value


def samples(hint):
    """Values of this type: each literal, and objects with their required members alone."""
    for kind, depth in alternatives(hint):
        if typing.get_origin(kind) is typing.Literal:
            values = typing.get_args(kind)
        elif members(kind) is not None:
            needed = {key: hint for key, (hint, required) in members(kind).items() if required}
            sample = {key: next(samples(hint)) for key, hint in needed.items()}
            values = [sample | {key: USUAL[key] for key in USUAL if key in members(kind)}]
        else:
            values = {str: ["x"], int: [2000], float: [0.5], bool: [True, False]}.get(kind, [{}])
        yield from (listed(value, depth) for value in values)


@dataclasses.dataclass
class Case:
    """A member or a type of an object, in a request that has nothing else of note."""

    path: str
    key: str
    # None if the rules do not list the key.
    group: str | None
    allowed: list
    # The values that the SDK allows there.
    values: list
    # Makes the request with this value there. None leaves it out.
    request: typing.Callable

    def __str__(self):
        return self.path if "=" not in self.key else f"{self.path}<{self.key}>"


def type_rule(rules, name):
    for key, rule in rules.items():
        if key == f"type={name}" or (key.endswith("*") and f"type={name}".startswith(key[:-1])):
            return rule
    return None, None


def walk(kind, rules, path, place, seen, base=None):
    """`place` makes a request around an object of this kind."""
    given = base or next(samples(kind))
    if given.get("role") == "function":  # The reader refuses the message for its role.
        yield Case(f"{path}.role", "role", "refused", [], ["function"], lambda _: place(given))
        return
    if not any(key.startswith("type=") for key in rules):
        yield from walk_members(kind, rules, path, place, seen, given)
        return
    for name in samples(members(kind)["type"][0]) if "type" in members(kind) else ["message"]:
        if name == "x":  # The SDK takes any string here.
            name = next(key for key in rules if key.startswith("type="))[5:]
        group, inner = type_rule(rules, name)
        typed = given | {"type": name}
        yield Case(path, f"type={name}", group, [], [typed], place)
        if group in ("honoured", "nested"):
            yield from walk_members(kind, rules | rules_of(inner or {}), path, place, seen, typed)


def walk_members(kind, rules, path, place, seen, given):
    identity = kind, path, given.get("type")
    if identity in seen:
        return
    seen.add(identity)
    for key, (hint, _) in members(kind).items():
        if key == "type":
            continue
        group, inner = rules.get(key, (None, None))
        here = f"{path}.{key}".lstrip(".")

        def request(value, key=key):
            return place(given | {key: value})

        objects = [(one, depth) for one, depth in alternatives(hint) if members(one)]
        if group == "honoured" and objects:
            group = None
        allowed = inner if group == "refused" else []
        yield Case(here, key, group, allowed, list(samples(hint)), request)
        for one, depth in objects if group == "nested" else []:

            def within(value, depth=depth, request=request):
                return request(listed(value, depth) if value is not None else [] if depth else None)

            yield from walk(one, rules_of(inner), here + "[0]" * depth, within, seen)


@functools.cache
def cases(shape):
    _, base, kinds = APIS[shape]

    # A last message keeps the conversation valid whatever stands before it.
    def place(body):
        lists = [key for key in ("messages", "input") if isinstance(body.get(key), list)]
        return body | {key: body[key] + user("Go") for key in lists}

    seen = set()
    return [case for kind in kinds for case in walk(kind, rules_of(shape), "", place, seen, base)]
