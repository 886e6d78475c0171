"""convert_prices.py DATA: prints genai-prices' list, its data.py, in the format of --prices."""

import ast
import datetime
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Those who sell their own models. Of two that have one name, the first counts.
MAKERS = (
    "anthropic",
    "openai",
    "google",
    "x-ai",
    "deepseek",
    "mistral",
    "moonshotai",
    "zai",
    "minimax",
    "cohere",
    "perplexity",
)
# These have another price at each host, and none on one's own server.
OPEN_MODELS = re.compile("gpt-oss|gemma|llama|-maas")
RATES = {
    "input": "input_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_long": "cache_write_1h_mtok",
    "output": "output_mtok",
}


def value_of(node: ast.expr) -> Any:
    """Reads the file without running it. A call with keywords becomes a dict."""
    if isinstance(node, ast.List):
        return [value_of(item) for item in node.elts]
    if not isinstance(node, ast.Call):
        return ast.literal_eval(node)
    name = ast.unparse(node.func)
    if name == "Decimal":
        return float(value_of(node.args[0]))
    if name == "datetime.date":
        return datetime.date(*map(value_of, node.args))
    return {key.arg: value_of(key.value) for key in node.keywords if key.arg != "tzinfo"}


def names_in(clause: dict[str, Any]) -> Iterator[str]:
    for inner in clause.get("or_", []):
        yield from names_in(inner)
    yield from (clause[key] for key in ("equals", "starts_with", "contains") if key in clause)


def current(prices: Any) -> Any:
    """The last that has begun. A price for certain hours is the peak's."""
    if isinstance(prices, dict):
        return prices
    today = datetime.date.today()
    starts = [(each.get("constraint") or {}).get("start_date", today) for each in prices]
    begun = [each for each, start in zip(prices, starts, strict=True) if start <= today]
    return (begun or prices[:1])[-1]["prices"]


def convert(maker: str, rates: dict[str, Any]) -> dict[str, Any]:
    price: dict[str, Any] = {}
    for ours, theirs in RATES.items():
        rate = rates.get(theirs)
        if isinstance(rate, dict):
            price[ours] = rate["base"]
            if ours in ("input", "output") and rate["tiers"] and rate["base"]:
                tier = rate["tiers"][0]
                factor = round(tier["price"] / rate["base"], 6)
                price.setdefault("long", {}).update({"above": tier["start"], ours: factor})
        elif rate is not None:
            price[ours] = rate
    # The list lacks OpenAI's price for 12 hours, which is twice that of its usual write.
    if maker == "openai" and "cache_write" in price:
        price.setdefault("cache_write_long", 2 * price["cache_write"])
    return {"cache_read": price.get("input")} | price


def main(data: Path) -> None:
    (providers,) = (
        {provider["id"]: provider["models"] for provider in value_of(node.value)}
        for node in ast.parse(data.read_text("utf-8")).body
        if isinstance(node, ast.AnnAssign) and node.value
    )
    table: dict[str, Any] = {}
    for maker in MAKERS:
        priced = [
            (model, convert(maker, current(model.get("prices") or {})))
            for model in providers[maker]
        ]
        # A model's own name goes before another's alias.
        named = [(model["id"], price) for model, price in priced]
        named += [(name, price) for model, price in priced for name in names_in(model["match"])]
        for name, price in named:
            if {"input", "output"} <= price.keys() and not OPEN_MODELS.search(name):
                table.setdefault(name.lower().replace(".", "-").strip("-"), price)
    json.dump(table, sys.stdout, separators=(",", ":"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
