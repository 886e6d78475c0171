"""`reprise compose`, `reprise lint`, the scenarios and the guide."""

import json
import re
import subprocess
import sys

import pytest
from harness import BUILD, REAL_MODEL, ROOT, Server, failure, report, run, user, write_tiny
from skills import skill_body, write_skill
from tools import flat, for_anthropic, function
from workloads import prose

RULES = "Today is 2026-12-30.\nBe brief."
TOOLS = [function("write"), function("read")]
HISTORY = [
    user("Why?")[0] | {"reprise": {"sources": ["Late", "Early"]}},
    {"role": "assistant", "content": "So."},
    user("And?")[0] | {"reprise": {"skills": ["sql"]}},
]
BODIES = {
    "/v1/chat/completions": {
        "messages": [{"role": "system", "content": RULES}, *HISTORY],
        "tools": TOOLS,
    },
    "/v1/messages": {"system": RULES, "messages": HISTORY, "tools": [*map(for_anthropic, TOOLS)]},
    "/v1/responses": {"instructions": RULES, "input": HISTORY, "tools": [*map(flat, TOOLS)]},
}


@pytest.mark.parametrize("path", BODIES)
def test_a_composed_request_gives_the_prompt_that_the_server_would_lay_out(tiny, tmp_path, path):
    for name in "pdf", "sql":
        write_skill(tmp_path / "skills", name)
    field = {"skills": ["pdf"], "sources": ["Early"], "volatile": {"user": 7}, "skill_tool": False}
    body = BODIES[path] | {"reprise": field, "vendor_field": {"z": 1, "a": 2}}
    (tmp_path / "request.json").write_text(json.dumps(body), encoding="utf-8-sig")
    flags = "--skills", tmp_path / "skills", "--stabilize"
    printed = run("compose", tmp_path / "request.json", *flags).stdout
    assert '"reprise"' not in printed and printed.index('"read"') < printed.index('"write"')
    assert list(json.loads(printed)["vendor_field"]) == ["z", "a"]
    with Server(tiny.file, *flags) as server:
        prompt = server.prompt(body, path)
    assert tiny.prompt(json.loads(printed), path) == prompt and skill_body("sql") in prompt
    assert "there is no Skill 'pdf'" in failure("compose", tmp_path / "request.json")


def test_lint_fails_until_each_finding_is_moved_or_accepted(tmp_path):
    stable = prose(200, 1)
    skill = write_skill(tmp_path, "pdf", f"Generated 2026-12-30\n{stable}") / "SKILL.md"
    template = tmp_path / "system.j2"
    template.write_text(f"Rules\r\nYou may {{{{ permissions }}}}\r\n{stable}\r\n{{{{ now }}}}\r\n")
    result = run("lint", tmp_path)
    assert result.returncode == 1
    assert re.findall(r"(.*): (\w+): .* about (\d+)\d\d tokens", result.stdout) == [
        (f"{skill}:5", "time", "2"),
        (f"{template}:2", "placeholder", "2"),
    ]
    write_skill(tmp_path, "pdf", f"{stable}\nGenerated 2026-12-30")
    for accepted in "system.j2:2", "permissions":
        assert report("lint", tmp_path, "--accept", accepted)["findings"][0]["accepted"]
    skill.write_text("# No front matter")
    assert f"{skill}:1: broken" in run("lint", tmp_path).stdout
    assert "there is no" in failure("lint", tmp_path / "missing")


def test_the_guides_examples_run(tmp_path):
    """A block that follows a file's name is that file, and one of text is what was just printed."""
    guide = (ROOT / "docs/prompts.md").read_text()
    blocks = re.findall(r"(?:`([^`\s]+)`:\n\n)?```(\w+)\n(.*?)```", guide, re.DOTALL)
    for name, _, text in blocks:
        if name:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
    with Server(REAL_MODEL + ":Q8_0", "--skills", tmp_path / "skills") as server:
        server.await_log("skills: warm")
        script = "".join(text for name, kind, text in blocks if kind == "python" and not name)
        script = script.replace("http://127.0.0.1:8000", server.url)
        subprocess.run([sys.executable, "-c", script], check=True)
    printed = None
    for name, kind, text in blocks:
        if kind == "sh":
            command = ["bash", "-c", f'PATH="{BUILD}:$PATH"\n{text}']
            printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
        elif kind == "text" and not name:
            assert printed == text
    assert printed and "assert" in script


def test_each_scenario_beats_the_naive_way(tmp_path):
    model = write_tiny(tmp_path / "model.gguf")

    def bench(*arguments):
        result = report("bench", arguments[0], model, *arguments[1:])
        naive, *_, ours = result["ways"].values()
        assert ours["computed_tokens"] < naive["computed_tokens"] and ours["ttft_ms"] > 0
        return result, [way["cached_tokens"] / way["prompt_tokens"] for way in (naive, ours)]

    assert bench("skills", "--skills", 3, "--skill-tokens", 600)[0]["cold_requests"] == 0
    assert bench("compaction", "--turns", 40, "--ctx-size", 6000)[0]["saving"] > 2
    _, (as_sent, stabilized) = bench("stabilize", "--rounds", 2)
    assert as_sent < 0.01 and stabilized > 0.95
    result, _ = bench("tools", "--turns", 4, "--questions", 4)
    assert result["questions"]["plain_found"] == result["questions"]["plain"] > 0
