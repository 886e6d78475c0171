"""The dashboard, in Chromium."""

import csv
import io
import json
import shutil
import time
import urllib.request
from dataclasses import replace

import log_formats
import pytest
from harness import Server, run, user
from mock_server import QuietHandler, serving
from playwright.sync_api import expect, sync_playwright
from providers import hosted
from workloads import prose

HOSTILE = '=1+1<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("http://127.0.0.1", "blob:", "file:")) or errors.append(request)
        ),
    )
    yield page
    page.close()
    assert errors == []


def miss(server, top=""):
    for now in "23:58", "23:59":
        reply = server.chat(
            [{"role": "system", "content": f"{top} {now} {prose(300, 0)}"}, *user("Go")],
            max_tokens=2,
        )
    return reply


def export(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    return list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))


def expect_rows(page, count):
    expect(page.locator("#requests tbody tr")).to_have_count(count)


def scrolls_sideways(page):
    return page.evaluate("""[document.documentElement, ...document.querySelectorAll(".scroll")]
        .some((part) => part.scrollWidth > part.clientWidth)""")


def test_a_page_from_an_allowed_origin_can_call_the_api(tiny_file, tiny, page):
    call = """async (url) => (await fetch(url + "/v1/completions", {
        method: "POST",
        headers: {"Authorization": "Bearer k", "Content-Type": "application/json", "X-Sdk": "1"},
        body: JSON.stringify({prompt: "Go", max_tokens: 1}),
    })).headers.get("x-reprise-id")"""
    page.goto(tiny.url + "/health")
    with Server(tiny_file, "--api-key", "k", "--cors-origin", tiny.url) as server:
        assert len(page.evaluate(call, server.url)) == 24


def test_it_starts_empty_follows_requests_and_shows_a_miss_by_keyboard(tiny_file, tmp_path, page):
    (tmp_path / "prices.json").write_text(
        json.dumps({"*": {"input": 1000, "cache_read": 100, "output": 0}})
    )
    with Server(tiny_file, "--prices", tmp_path / "prices.json") as server:
        page.goto(server.url)
        expect(page.locator("#no-requests")).to_contain_text("No requests yet")
        record = server.record(miss(server))
        expect_rows(page, 2)
        expect(page.locator("#causes")).to_contain_text(f"${record['lost_cost']:.2f}")
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.id") == "open-" + record["id"]:
                break
        page.keyboard.press("Enter")
        expect(page.locator("#detail mark")).to_have_text(["8", "9"])
        expect(page.locator("#detail")).to_contain_text(
            f"{record['miss']['lost_tokens']:,} computed again"
        )
        page.keyboard.press("Escape")
        expect(page.locator("#open-" + record["id"])).to_be_focused()
        page.get_by_role("button", name="timestamp").click()
        expect_rows(page, 1)


def test_markup_stays_text_as_a_formula_does_in_the_export(tiny_file, page):
    with Server(tiny_file) as server:
        reply = miss(server, HOSTILE[:30])
        server.chat(user(HOSTILE), max_tokens=1, extra_headers={"User-Agent": "@SUM(1)<b>"})
        page.goto(server.url)
        page.locator("#open-" + server.record(reply)["id"]).click()
        expect(page.locator("#detail")).to_contain_text(HOSTILE[:30])
        expect(page.locator("#tree")).to_contain_text(HOSTILE)
        expect(page.locator("#requests")).to_contain_text("@SUM(1)<b>")
        assert page.locator("img, b").count() == 0
        rows = export(page)
        assert rows[0]["client"] == "'@SUM(1)<b>" and rows[0]["cost"] == ""
        assert rows[1]["was"].startswith("'" + HOSTILE[:30]) and len(rows) == 3


def test_it_asks_for_a_key_and_shows_each_its_own(tiny_file, page):
    def enter(key):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")

    with Server(tiny_file, "--api-key", "none", "--admin-key", "boss") as server:
        miss(server)
        page.goto(server.url)
        enter("wrong é")
        expect(page.get_by_role("alert")).to_contain_text("not one of")
        enter("none")
        expect_rows(page, 2)
        expect(page.locator("#tenants")).to_be_hidden()
        page.get_by_role("button", name="Forget key").click()
        enter("boss")
        expect(page.locator("#tenants tbody td").first).to_have_text("--api-key no. 1")
        expect_rows(page, 0)


def test_it_pages_fits_a_phone_and_follows_the_theme(tiny_file, page):
    def background():
        return page.evaluate("getComputedStyle(document.documentElement).backgroundColor")

    with Server(tiny_file) as server:
        for number in range(60):
            server.complete(f"{number} " + "x" * 200, max_tokens=1)
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(server.url)
        expect_rows(page, 50)
        expect(page.locator("#tiles")).to_contain_text("unknown")
        assert not scrolls_sideways(page)
        page.get_by_role("button", name="Older").click()
        expect_rows(page, 10)
        light = background()
        page.emulate_media(color_scheme="dark")
        assert background() != light
        page.get_by_role("button", name="Theme").click()
        assert background() == light


def test_at_a_gateway_it_shows_what_was_expected_and_names_the_fix_for_unknown_usage(page):
    with hosted() as provider, provider.gateway() as gateway:
        for pause in 0, 400:
            provider.wait(pause)
            gateway.chat(user(prose(2000, 1)), extra_body={"model": "gpt-4.1-mini"})
        list(gateway.chat(user("Hi"), stream=True))
        page.goto(gateway.url)
        expect(page.locator("#unreported")).to_contain_text("stream_options.include_usage")
        expect(page.locator("#requests tbody tr").first).to_contain_text("unknown")
        expect(page.locator("#tree-card")).to_be_hidden()
        for row, words in (0, "no usage"), (1, "the pause was 400 s"):
            page.locator("#requests tbody button").nth(row).click()
            expect(page.locator("#detail")).to_contain_text(words)
        expect(page.locator("#detail")).to_contain_text("By openai's rules")


def test_at_a_gateway_excerpts_need_the_providers_key_or_the_link_in_the_log(page):
    def open_the_miss():
        page.locator("#requests tbody tr button").first.click()
        expect(page.locator("#detail")).to_contain_text("timestamp")

    with hosted() as provider, provider.gateway() as gateway:
        miss(gateway)
        page.goto(gateway.url)
        open_the_miss()
        expect(page.locator("#detail")).not_to_contain_text("23:5")
        page.get_by_role("button", name="Enter a key").click()
        page.get_by_label("API key").fill("none")
        page.keyboard.press("Enter")
        open_the_miss()
        expect(page.locator("#detail mark")).to_have_text(["8", "9"])

        page.evaluate("sessionStorage.clear()")
        page.goto("about:blank")
        page.goto(gateway.await_log(r"http\S+#key=\w+")[0])
        open_the_miss()
        expect(page.locator("#detail mark")).to_have_text(["8", "9"])
        assert "key" not in page.url


def test_a_slow_server_is_late_and_a_failing_one_gets_a_plain_notice(tiny_file, page):
    class Proxy(QuietHandler):
        is_broken = False

        def do_GET(self):
            if Proxy.is_broken:
                return self.answer(502, b"<h1>Bad Gateway</h1>")
            time.sleep(2.3 * self.path.startswith("/v1"))
            reply = urllib.request.urlopen(server.url + self.path)
            self.answer(200, reply.read(), {"Content-Type": reply.headers["Content-Type"]})

    with Server(tiny_file) as server, serving(Proxy) as proxy:
        miss(server)
        page.goto(proxy.url)
        expect(page.locator("#requests tbody tr")).to_have_count(2, timeout=20_000)
        Proxy.is_broken = True
        expect(page.locator("#status")).to_contain_text("the server answered 502", timeout=20_000)
        page.goto(server.url)
        expect_rows(page, 2)
    expect(page.locator("#status")).to_contain_text("does not answer. These figures are from")
    expect(page.locator("main.stale")).to_be_visible()


def test_pages_stay_right_under_double_clicks_and_the_url_keeps_the_view(tiny_file, page):
    def send(numbers, client):
        for number in numbers:
            server.complete(str(number), max_tokens=1, extra_headers={"User-Agent": client})

    with Server(tiny_file) as server:
        send(range(50), "one")
        page.goto(server.url)
        older, newer = (page.get_by_role("button", name=name) for name in ("Older", "Newer"))
        expect_rows(page, 50)
        expect(older).to_be_disabled()
        send(range(7), "two")
        older.dblclick()
        expect_rows(page, 7)
        page.reload()
        expect_rows(page, 7)
        newer.dblclick()
        expect_rows(page, 50)
        expect(newer).to_be_disabled()
        expect(older).to_be_enabled()
        page.get_by_label("Client").select_option("two")
        expect_rows(page, 7)
        page.reload()
        expect(page.get_by_label("Client")).to_have_value("two")
        expect(page.locator("#tiles .figure").last).to_have_text("7")
        assert len(export(page)) == 7


def test_the_tiles_the_table_and_the_export_obey_the_range(page):
    with hosted() as provider, provider.gateway() as gateway:
        for pause, model in (0, "gpt-4o"), (7200, "gpt-4.1"):
            provider.wait(pause)
            gateway.chat(user("Hi"), extra_body={"model": model})
        page.goto(gateway.url)
        for span, models in ("hour", ["gpt-4.1"]), ("day", ["gpt-4.1", "gpt-4o"]):
            page.get_by_label("Last").select_option(span)
            expect(page.locator("#requests tbody tr")).to_contain_text(models)
            expect_rows(page, len(models))
            expect(page.locator("#tiles .figure").last).to_have_text(str(len(models)))
            assert [row["model"] for row in export(page)] == models


def test_the_tree_has_a_total_and_whole_roots_and_a_loss_has_a_colour_of_its_own(tiny_file, page):
    def colour(selector):
        return page.locator(selector).first.evaluate("(e) => getComputedStyle(e).backgroundColor")

    with Server(tiny_file) as server:
        miss(server, "You are")
        page.goto(server.url)
        tree = server.send("/v1/cache/tree")[1]
        assert tree["tokens"] == sum(span["tokens"] for span in tree["spans"]) > 0
        expect(page.locator("#tree-total")).to_contain_text(f"{tree['tokens']:,} tokens")
        expect(page.locator("#tree li").first).to_contain_text("You are 23:5")
        assert colour("#causes .bar span") == colour("#requests .lost") != colour("#tiers .cached")


def test_an_outcome_and_the_lack_of_a_comparison_are_said(page):
    with hosted() as provider, provider.gateway() as gateway:
        gateway.chat(user(prose(20, 0)))
        provider.script.append("refuse")
        assert (
            gateway.send("/v1/chat/completions", {"model": "m", "messages": user("Ho")})[0] == 400
        )
        page.goto(gateway.url)
        expect(page.locator("#requests tbody tr").first).to_contain_text("failed")
        for row, words in (0, "The request failed"), (1, "Not compared"):
            page.locator("#requests tbody button").nth(row).click()
            expect(page.locator("#detail")).to_contain_text(words)
            expect(page.locator("#detail")).not_to_contain_text("No miss")


def test_one_click_leads_to_the_worst_conversation_and_its_cause(tiny_file, page):
    with Server(tiny_file) as server:
        history, ids = user("Mend the parser"), []
        for now in "09:41", "09:41", "09:42":
            system = {"role": "system", "content": f"Now: {now} {prose(300, 0)}"}
            ids.append(server.record(server.chat([system, *history], max_tokens=0))["id"])
            history += [{"role": "assistant", "content": "Done."}, *user("Go on.")]
        server.chat(user("Write a poem"), max_tokens=1)
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(server.url)
        expect(page.locator("#conversations a")).to_have_text(["Mend the parser", "Write a poem"])
        page.locator("#conversations a").first.click()
        expect(page.locator(".timeline .turn")).to_have_count(3)
        expect(page.locator(".timeline .break")).to_have_count(1)
        expect(page.locator("#detail")).to_contain_text("timestamp in messages[0].content")
        expect_rows(page, 3)
        assert not scrolls_sideways(page)
        page.get_by_role("link", name="should have continued").click()
        expect(page.locator("#detail h2")).to_contain_text(ids[1])
        page.get_by_role("searchbox").fill("POEM")
        expect(page.locator("#conversations a")).to_have_text(["Write a poem"])
        expect_rows(page, 1)


def test_a_logs_page_works_from_its_file_with_pauses_and_subagents(tmp_path, page):
    first, second, third = log_formats.conversation(task="</script><b>Mend")
    helper = replace(first, number=7, seconds=5, messages=user("=Look around"))
    records = [
        *log_formats.claude_code(first),
        *(line | {"isSidechain": True, "agentId": "a"} for line in log_formats.claude_code(helper)),
        *log_formats.claude_code(second),
        *log_formats.claude_code(replace(third, seconds=610)),
    ]
    (tmp_path / "log.jsonl").write_text(log_formats.lines(records))
    assert run("explain", tmp_path / "log.jsonl", "--html", tmp_path / "a.html").returncode == 0
    page.goto((tmp_path / "a.html").as_uri())
    expect_rows(page, 4)
    expect(page.locator("#unreported")).to_contain_text("cannot be known")
    assert [row["title"] for row in export(page)] == ["", "", "'=Look around", "</script><b>Mend"]
    page.get_by_role("link", name="</script><b>Mend").first.click()
    expect(page.locator(".timeline .pause")).to_have_text("10.0 min")
    expect(page.locator("#events li")).to_contain_text(["Subagent: =Look", "Turn 3: expired"])
    page.get_by_label("Reason").select_option("expired")
    page.reload()
    expect_rows(page, 1)
