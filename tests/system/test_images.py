"""Images: what the model sees of them, how they are cached, and how they are refused."""

import base64
import http.server
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import vision_models
from harness import ON_GPU, Server, cached, failure, needs_cuda, user
from pictures import disc, noise, part, saved, screenshot, text
from PIL import Image
from vision_models import END_TURN, IMAGE, SIZE, START_TURN

FAMILIES = ["qwen35", "gemma4"]
ONLY_BYTES = {str(token): -100 for token in range(START_TURN, IMAGE + 1)}
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: vision_models.write(name, tmp_path_factory.mktemp(name)) for name in FAMILIES}


@pytest.fixture(scope="module")
def qwen(models):
    with Server(models["qwen35"].path) as server:
        yield server


def message(*parts):
    return user([text(one) if isinstance(one, str) else part(one) for one in parts])


def ask(server, messages, tokens=6, **fields):
    fields |= {"temperature": 0, "logprobs": True, "top_logprobs": 5, "logit_bias": ONLY_BYTES}
    return server.chat(messages, max_tokens=tokens, **fields)


def bits(reply):
    return reply.choices[0].logprobs


def encodings(server):
    return server.log.count("image: encoded")


def turns(pictures):
    """An agent's conversation, in which each result of a tool is a screenshot."""
    messages = user("Press the button.")
    for number, picture in enumerate(pictures):
        call = {
            "id": f"c{number}",
            "type": "function",
            "function": {"name": "see", "arguments": ""},
        }
        content = [text(f"Screen {number}"), part(picture)]
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    return messages


@pytest.mark.parametrize("engine", ["native", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("family", FAMILIES)
def test_replies_to_images_agree_with_transformers(models, family, engine):
    second = SIZE[::-1] if family == "gemma4" else (203, 170)
    first = SIZE if family == "gemma4" else (320, 96)
    parts = ["Compare ", noise(0, first), " with ", noise(1, second), " and tell me."]
    with Server(models[family].path, "--engine", engine, env=ON_GPU) as server:
        steps = bits(ask(server, message(*parts))).content
    reply = [step.bytes[0] for step in steps]

    def error(logits):
        errors = []
        for step, row in zip(steps, logits, strict=True):
            tops = [top for top in step.top_logprobs if len(top.bytes) == 1]
            errors.append(np.ptp([top.logprob - row[top.bytes[0]] for top in tops]))
        return max(errors)

    assert error(models[family].logits(parts, reply)) < 0.05
    parts[1] = noise(2, first)
    assert error(models[family].logits(parts, reply)) > 0.15


@pytest.mark.parametrize("family", FAMILIES)
def test_answers_have_the_same_bits_cold_warm_in_a_batch_and_after_a_restart(
    models, family, folder
):
    # Each prefix puts the images at other places in pages and steps.
    prompts = [
        message("a" * (7 + 53 * seed), noise(seed, SIZE), noise(9, (1400, 900)), "What is it?")
        for seed in range(6)
    ]
    path = models[family].path
    with Server(path, "--no-prefix-cache") as plain:
        cold = [bits(ask(plain, prompt, 20)) for prompt in prompts]
    with Server(path, folder=folder) as server, ThreadPoolExecutor(6) as pool:
        for _ in "cold", "warm":
            assert list(pool.map(lambda prompt: bits(ask(server, prompt, 20)), prompts)) == cold
        assert encodings(server) == 7
    with Server(path, folder=folder) as server:
        replies = [ask(server, prompt, 20) for prompt in prompts]
        assert [bits(reply) for reply in replies] == cold
        assert all(cached(reply) > reply.usage.prompt_tokens - 16 for reply in replies)
        assert encodings(server) == 0


@pytest.mark.parametrize("family", FAMILIES)
def test_a_small_cache_preempts_prompts_with_images_and_changes_no_answer(models, family):
    prompts = [message(noise(seed, (900, 700)), "Go", noise(7, SIZE), "?") for seed in range(6)]
    with Server(models[family].path) as roomy:
        alone = [bits(ask(roomy, prompt, 200)) for prompt in prompts]
    size = "700KiB" if family == "qwen35" else "1500KiB"
    with Server(models[family].path, "--cache-ram", size) as server, ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda prompt: bits(ask(server, prompt, 200)), prompts)) == alone


@pytest.mark.parametrize("family", FAMILIES)
def test_twenty_screenshots_are_each_computed_once(models, family):
    pictures = [noise(seed, (640, 480)) for seed in range(20)]
    with Server(models[family].path) as server:
        for count in range(1, 21):
            reply = server.chat(turns(pictures[:count]), max_tokens=1)
        assert server.computed(20) <= 1.02 * reply.usage.prompt_tokens
        assert encodings(server) == 20


def test_images_of_one_size_share_nothing_and_neither_do_salts(qwen):
    one, other = noise(20), noise(20)
    other.putpixel((95, 63), (255, 0, 255))
    first, second = (ask(qwen, message("Size ", picture, "?")) for picture in (one, other))
    assert cached(second) <= len("_user\nSize ") and bits(first) != bits(second)
    before = encodings(qwen)
    assert bits(ask(qwen, message("Size ", one, "?"), extra_body={"cache_salt": "s"})) == bits(
        first
    )
    assert encodings(qwen) == before + 1


def test_another_tower_misses_images_and_keeps_text(models, folder):
    prompt = message("Some words. " * 50, noise(0), "?")
    path = models["qwen35"].path
    with Server(path, folder=folder) as server:
        ask(server, prompt)
    with Server(path, "--image-max-tokens", 999, folder=folder) as server:
        assert 0 < cached(ask(server, prompt)) <= 606 and encodings(server) == 1


def test_all_apis_give_one_prompt_for_images_in_messages_and_results(qwen):
    pictures = noise(30), noise(31)

    def parts(api, index):
        return [text("See", api), part(pictures[index], api)]

    call = {"name": "f", "arguments": "{}"}
    chat = qwen.chat(
        user(parts("chat", 0))
        + [{"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": call}]}]
        + [{"role": "tool", "tool_call_id": "c", "content": parts("chat", 1)}],
        max_tokens=1,
    )
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": parts("messages", 1)}
    messages = (
        user(parts("messages", 0)) + [{"role": "assistant", "content": [use]}] + user([result])
    )
    output = {"type": "function_call_output", "call_id": "c", "output": parts("responses", 1)}
    items = [*user(parts("responses", 0)), {"type": "function_call", "call_id": "c"} | call, output]
    length = chat.usage.prompt_tokens
    assert qwen.message(messages).usage.cache_read_input_tokens == length - 1
    assert qwen.anthropic.messages.count_tokens(model="m", messages=messages).input_tokens == length
    response = qwen.respond(items, max_output_tokens=1)
    assert response.usage.input_tokens_details.cached_tokens == length - 1
    later = qwen.respond("And?", previous_response_id=response.id, max_output_tokens=1)
    assert later.usage.input_tokens_details.cached_tokens > length - 16


def test_a_file_is_seen_as_a_viewer_shows_it(qwen):
    def seen(file):
        return bits(ask(qwen, message(file, "?")))

    picture = noise(40).quantize(64).convert("RGB")
    expected = seen(picture)
    turned = Image.Exif()
    turned[0x0112] = 6
    for file in (
        saved(picture, "WEBP", lossless=True),
        saved(picture.quantize(64), "GIF", save_all=True, append_images=[noise(41)]),
        saved(picture.convert("RGBA")),
        saved(picture.rotate(90, expand=True), exif=turned),
    ):
        assert seen(file) == expected
    assert seen(Image.new("RGBA", (64, 64))) == seen(Image.new("L", (64, 64), 255))
    jpeg = saved(picture, "JPEG", quality=100, subsampling=0)
    assert seen(jpeg + b"\xff\xda a motion photo's film") == seen(jpeg)
    for file in saved(picture.convert("CMYK"), "JPEG"), saved(picture, "JPEG", progressive=True):
        assert seen(file).content[0].logprob == pytest.approx(expected.content[0].logprob, abs=0.3)
    for data in base64.encodebytes(jpeg), base64.urlsafe_b64encode(jpeg).rstrip(b"="):
        loose = {"type": "image_url", "image_url": "data:;base64," + data.decode()}
        reply = ask(qwen, user([loose, text("?")]))
        assert bits(reply) == seen(jpeg) and cached(reply) == reply.usage.prompt_tokens - 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("file", "complaint"),
    [
        (b"<svg/>", "not a PNG, JPEG, WebP or GIF"),
        (saved(noise(0), "BMP"), "not a PNG, JPEG, WebP or GIF"),
        (saved(noise(0))[:-2000], "it is damaged"),
        (saved(noise(0), "JPEG")[:-300], "cut off"),
        (saved(noise(0), "WEBP")[:-300], "cannot be read"),
        (saved(noise(0), "GIF")[:-2000], "it is damaged"),
        (saved(Image.new("1", (9000, 9000))), "9000 by 9000 pixels"),
        (saved(Image.new("1", (1000, 2))), "at most 200 times"),
    ],
    ids=["svg", "bmp", "png", "jpeg", "webp", "gif", "huge", "narrow"],
)
def test_a_bad_image_gets_a_400_that_names_its_place(qwen, file, complaint, stream):
    status, reply = qwen.send(CHAT, {"messages": turns([file, noise(1)]), "stream": stream})
    assert status == 400 and complaint in reply["error"]["message"]
    assert "'messages[2].content[1]'" in reply["error"]["message"]


def test_limits_of_count_and_size(qwen):
    dot = part(Image.new("L", (1, 1)))
    with pytest.raises(openai.BadRequestError, match="limit of 1000 images"):
        qwen.chat(user([dot] * 1001))
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        qwen.chat(user([part(Image.new("1", (4000, 4000)))] * 5))
    heavy = part(saved(noise(0), "JPEG") + bytes(1 << 20))
    assert qwen.chat(user([heavy] * 40), max_tokens=1).usage.prompt_tokens > 400


def test_text_cannot_pose_as_an_image(qwen):
    shown = qwen.send("/apply-template", {"messages": message(noise(0))})[1]["prompt"]
    tag = shown[shown.index("[image png") : shown.index("]") + 1]
    alone = qwen.send("/tokenize", {"messages": message(noise(0))})[1]["tokens"]
    words = tag + "\ufdd0\ufdd20000<|vision_start|>"
    tokens = qwen.send("/tokenize", {"messages": message(noise(0), words)})[1]["tokens"]
    at = alone.index(END_TURN)
    assert tokens == alone[:at] + list(words.encode()) + alone[at:]
    assert qwen.send("/v1/completions", {"prompt": alone})[0] == 400


def test_a_url_is_fetched_only_from_an_allowed_host(qwen, models):
    asked = []

    class Files(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(302 if self.path == "/moved" else 200)
            self.send_header("location", "/a.png")
            self.end_headers()
            self.wfile.write(saved(noise(0)))

    with http.server.HTTPServer(("127.0.0.1", 0), Files) as files:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{files.server_port}"

        def at(url):
            return user([{"type": "image_url", "image_url": {"url": url}}])

        with pytest.raises(openai.BadRequestError, match="fetches none"):
            qwen.chat(at(f"http://{host}/a.png"))
        with Server(models["qwen35"].path, "--image-host", host) as server:
            for url, complaint in [
                (f"http://localhost:{files.server_port}/a.png", "not among"),
                (f"http://{host}@localhost:{files.server_port}/a.png", "not among"),
                (f"file://{models['qwen35'].path}", "no http or https URL"),
                (f"http://{host}/moved", "status 302"),
            ]:
                with pytest.raises(openai.BadRequestError, match=complaint):
                    server.chat(at(url))
            assert bits(ask(server, at(f"http://{host}/a.png"))) == bits(
                ask(qwen, message(noise(0)))
            )
        files.shutdown()
    assert asked == ["/moved", "/a.png"]


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda picture: [part(noise(99, SIZE))], "has other bytes"),
        (lambda picture: [part(saved(picture, "JPEG"))], "re-encoded, from png to jpeg"),
        (lambda picture: [text("[removed]")], "was dropped"),
        (lambda picture: [], "was dropped"),
    ],
)
def test_a_miss_names_the_image(qwen, change, advice, request):
    salt = {"extra_body": {"cache_salt": request.node.name}, "max_tokens": 1}
    pictures = [noise(seed, SIZE) for seed in range(4)]
    qwen.chat(turns(pictures[:3]), **salt)
    messages = turns(pictures)
    messages[2]["content"][1:] = change(pictures[0])
    before = encodings(qwen)
    miss = qwen.record(qwen.chat(messages, **salt))["miss"]
    assert miss["reason"] == "image_changed" and advice in miss["advice"]
    assert miss["path"].startswith("messages[2].content[") and 300 < miss["lost_tokens"] < 800
    assert encodings(qwen) == before + (1 if "dropped" in advice else 2)


def test_handles_and_compactions_keep_their_images(qwen):
    opening = message(noise(50, SIZE), "Remember this.") + [
        {"role": "assistant", "content": "Yes."}
    ]
    status, handle = qwen.send("/v1/caches", {"messages": opening})
    assert status == 200, handle
    rest = user("What was it?")
    reply = ask(qwen, rest, extra_body={"reprise": {"cache": handle["id"]}})
    assert cached(reply) >= handle["tokens"] - 1 > 150
    assert bits(reply) == bits(ask(qwen, opening + rest))

    items = [*user("Old. " * 300), {"role": "assistant", "content": "Yes."}]
    items += user([part(noise(51), "responses")])
    compacted = qwen.send("/v1/responses/compact", {"input": items})[1]["output"]
    body = {"path": "/v1/responses", "body": {"input": compacted}}
    assert min(qwen.send("/tokenize", body)[1]["tokens"]) < 0


def test_without_vision_the_reply_and_the_record_say_what_was_left_out(models):
    with Server(models["qwen35"].path, "--no-mmproj") as server:
        with pytest.raises(openai.BadRequestError, match="reads text only"):
            server.chat(message(noise(0)))
        raw = server.client.chat.completions.with_raw_response.create(
            model="m", messages=turns([noise(0), noise(1)]), max_tokens=1
        )
        places = "messages[2].content[1], messages[4].content[1]"
        assert raw.headers["x-reprise-left-out"] == places
        assert server.record(raw.parse())["layout"] == {"left_out": places}


def test_a_tower_that_does_not_fit_is_reported(models, tiny_file, tmp_path):
    tower = models["qwen35"].path.with_name("mmproj-F32.gguf")
    assert "--mmproj cannot be used" in failure("serve", tiny_file, "--mmproj", tower, "--port", 0)
    assert "no vision tower" in failure("serve", tiny_file, "--mmproj", tiny_file, "--port", 0)
    shutil.copy(tower, tmp_path)
    with Server(shutil.copy(tiny_file, tmp_path)) as server:
        assert "images are not read" in server.log
    with Server(models["qwen35"].path, "--engine", "llama") as server:
        assert "try --engine native" in server.log
        assert not server.send("/props")[1]["modalities"]["vision"]


@pytest.mark.parametrize("engine", ["native", "llama"])
def test_smolvlm_describes_pictures(engine):
    flags = "--engine", engine, "--image-max-tokens", 64
    with Server("HuggingFaceTB/SmolVLM-256M-Instruct", *flags) as server:
        for picture, question, answer in [
            (disc("red"), "What colour is the circle?", "red"),
            (disc("blue"), "What colour is the circle?", "blue"),
            (screenshot("Disk full"), "What does the text say?", "disk full"),
        ]:
            for _ in "cold", "warm":
                reply = server.chat(message(picture, question), max_tokens=12, temperature=0)
                assert answer in reply.choices[0].message.content.lower()
            assert cached(reply) == reply.usage.prompt_tokens - 1


def test_a_towers_flags_and_memory_are_checked():
    model = "HuggingFaceTB/SmolVLM-256M-Instruct"
    with Server(model, "--image-min-tokens", 64) as server:
        assert server.send("/props")[1]["modalities"]["vision"]
    reversed_range = "--image-min-tokens", 900, "--image-max-tokens", 64
    assert "must not be above" in failure("serve", model, *reversed_range, "--port", 0)
    flags = "--memory", "400MiB", "--cache-weights", 0, "--port", 0
    assert "its vision tower" in failure("serve", model, *flags)


def test_the_narrowest_image_fits_a_step_under_a_low_limit_of_tokens(models):
    with Server(models["gemma4"].path, "--image-max-tokens", 70) as server:
        assert ask(server, message(noise(0, (1200, 6))), 1).usage.prompt_tokens > 100
