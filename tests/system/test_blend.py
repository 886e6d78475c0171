"""Sources in a new order, through the APIs."""

import pytest
from harness import Gateway, Server, cached, report, user

SOURCES = [
    " ".join(f"Fact {n} of {name} is {n * 7}." for n in range(12)) for name in ("Ash", "Elm")
]
SCORED = {"temperature": 0, "max_tokens": 2, "logprobs": True, "top_logprobs": 5}


def field(sources, salt, **more):
    own = {"sources": sources, "source_order": "given"} | more
    return {"extra_body": {"cache_salt": salt, "reprise": own}}


def ask(server, sources, salt, **more):
    return server.chat(user("Which?"), **SCORED, **field(sources, salt, **more))


def test_a_blended_reply_is_marked_and_an_exact_request_gets_none_of_it(tiny):
    ask(tiny, SOURCES, "marks")
    blended = ask(tiny, SOURCES[::-1], "marks", reuse="blend")
    mark = blended.reprise["reuse"]
    assert mark == tiny.record(blended)["reuse"]
    assert mark["approximate"] and mark["moved_tokens"] > 400
    assert mark["recomputed_tokens"] == round(0.2 * mark["moved_tokens"])
    assert cached(blended) > 0.6 * blended.usage.prompt_tokens

    rough = ask(tiny, SOURCES[::-1], "marks", reuse="blend", recompute=0)
    whole = ask(tiny, SOURCES[::-1], "marks", reuse="blend", recompute=1)
    exact = ask(tiny, SOURCES[::-1], "marks")
    assert whole.reprise["reuse"]["moved_tokens"] == mark["moved_tokens"]
    assert not whole.reprise["reuse"]["approximate"]
    assert cached(exact) < 40 and tiny.record(exact)["reuse"] is None
    assert exact.choices == whole.choices == ask(tiny, SOURCES[::-1], "cold").choices
    assert exact.choices != rough.choices


def test_every_api_marks_a_stream(tiny):
    ask(tiny, SOURCES, "streams")
    moved = {"stream": True} | field(SOURCES[::-1], "streams", reuse="blend")
    marks = [
        list(tiny.chat(user("A?"), max_tokens=1, **moved))[-1].reprise,
        list(tiny.message(user("B?"), **moved))[-2].reprise,
        list(tiny.respond("C?", max_output_tokens=1, **moved))[-1].response.reprise,
    ]
    raw = {"extra_body": {"cache_salt": "streams", "reprise": {"reuse": "blend"}}}
    marks.append(
        list(tiny.complete(f"See {SOURCES[1]}?", max_tokens=0, stream=True, **raw))[-1].reprise
    )
    assert [mark["reuse"]["approximate"] for mark in marks] == [True] * 4


def test_a_request_that_is_computed_exactly_says_why(tiny, tiny_file):
    assert (
        ask(tiny, SOURCES, "new", reuse="blend").reprise["reuse"]["reason"]
        == "no text in RAM has moved"
    )
    with Server(tiny_file, "--engine", "llama") as server:
        ask(server, SOURCES, "")
        assert server.record(ask(server, SOURCES[::-1], "", reuse="blend"))["reuse"] == {
            "kind": "blend",
            "approximate": False,
            "reason": "the engine cannot blend",
        }


def test_a_gateway_passes_the_wish_on_and_records_what_came_of_it(tiny):
    with Gateway(tiny.url) as gateway:
        ask(gateway, SOURCES, "far")
        reply = ask(gateway, SOURCES[::-1], "far", reuse="blend")
        assert gateway.last_record()["reuse"] == reply.reprise["reuse"]
        assert reply.reprise["reuse"]["approximate"]


@pytest.mark.parametrize(
    ("own", "param"),
    [
        ({"reuse": "mix"}, "reprise.reuse"),
        ({"reuse": "blend", "recompute": 15}, "reprise.recompute"),
        ({"recompute": 0.5}, "reprise.recompute"),
        ({"semantic": "no"}, "reprise.semantic"),
    ],
)
def test_a_wrong_value_is_named(tiny, own, param):
    status, reply = tiny.send("/v1/chat/completions", {"messages": user("Hi"), "reprise": own})
    assert (status, reply["error"]["param"]) == (400, param)


def test_the_benchmark_finds_no_divergence_when_all_is_recomputed(tiny_file, tmp_path):
    flags = "--rounds", 1, "--questions", 3, "--shares", "0,100", "--plot", tmp_path / "plot.svg"
    none, whole, exact = report("bench", "blend", tiny_file, *flags)["shares"]
    assert none["divergence"] > 0
    assert (whole["divergence"], whole["same_reply"], exact["share"]) == (0, 100, None)
    assert "100%" in (tmp_path / "plot.svg").read_text()
