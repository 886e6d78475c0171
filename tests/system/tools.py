"""Tools and conversations that several tests send."""

import json


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


WEATHER = closed(
    unit={"type": "string", "enum": ["celsius", "kelvin"]},
    city={"type": "string", "enum": ["Rome", "São Paulo"]},
)


def function(name, parameters=WEATHER, **more):
    fields = {"name": name, "description": f"Does {name}.", "parameters": parameters}
    return {"type": "function", "function": fields | more}


def flat(tool):
    """For Responses."""
    return {"type": "function"} | tool["function"]


def for_anthropic(tool):
    fields = dict(tool["function"])
    fields["input_schema"] = fields.pop("parameters")
    return fields


def named(name):
    return {"type": "function", "function": {"name": name}}


def call(id, name, arguments):
    return {
        "id": id,
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }


def tool_round(number, result="done", calls=1, **assistant):
    ids = [f"call_{number}_{index}" for index in range(calls)]
    made = [call(id, "weather", {"unit": "kelvin", "city": id}) for id in ids]
    return [
        {"role": "assistant", "content": "", "tool_calls": made} | assistant,
        *({"role": "tool", "tool_call_id": id, "content": f"{result} {id}"} for id in ids),
    ]
