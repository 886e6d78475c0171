"""The dashboard, in Chromium."""

import csv
import io
import json
import shutil

import pytest
from harness import Server, user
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
            request.url.startswith(("http://127.0.0.1", "blob:")) or errors.append(request)
        ),
    )
    yield page
    page.close()
    assert errors == []


def miss(server, top=""):
    for time in "23:58", "23:59":
        reply = server.chat(
            [{"role": "system", "content": f"{top} {time} {prose(300, 0)}"}, *user("Go")],
            max_tokens=2,
        )
    return reply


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
        expect(page.locator("#requests tbody tr")).to_have_count(2)
        expect(page.locator("#causes")).to_contain_text(f"${record['lost_cost']:.2f}")
        for _ in range(12):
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
        expect(page.locator("#requests tbody tr")).to_have_count(1)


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
        with page.expect_download() as download:
            page.get_by_role("button", name="Export CSV").click()
        rows = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))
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
        expect(page.locator("#requests tbody tr")).to_have_count(2)
        expect(page.locator("#tenants")).to_be_hidden()
        page.get_by_role("button", name="Forget key").click()
        enter("boss")
        expect(page.locator("#tenants tbody tr")).to_have_count(1)
        expect(page.locator("#requests tbody tr")).to_have_count(0)


def test_it_pages_fits_a_phone_and_follows_the_theme(tiny_file, page):
    def background():
        return page.evaluate("getComputedStyle(document.documentElement).backgroundColor")

    with Server(tiny_file) as server:
        for number in range(60):
            server.complete(f"{number} " + "x" * 200, max_tokens=1)
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(server.url)
        expect(page.locator("#requests tbody tr")).to_have_count(50)
        expect(page.locator("#tiles")).to_contain_text("unknown")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.get_by_role("button", name="Older").click()
        expect(page.locator("#requests tbody tr")).to_have_count(10)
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
