import json
import subprocess
import sys

import agents
import pytest
from harness import report

ISOLATED = ["unshare", "--map-root-user", "--net"]


@pytest.mark.parametrize("name", agents.AGENTS)
def test_a_real_agent_completes_a_tool_loop_and_hits_the_cache(name, tmp_path):
    if sys.platform != "linux" or subprocess.run([*ISOLATED, "true"]).returncode != 0:
        pytest.skip("needs a network namespace, to keep the agent on loopback")
    command = [*ISOLATED, sys.executable, agents.__file__, name, tmp_path]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert result["status"] == 0 and "finished" in result["output"], result
    assert (tmp_path / "project/proof.txt").read_text() == "proof_42\n"
    (first, _), (_, cached) = result["steps"]
    assert cached >= first and "refused" not in result["log"]
    if not name.startswith("opencode"):
        folder = ".codex/sessions" if name == "codex" else ".pi/agent/sessions"
        explained = report("explain", tmp_path / "home" / folder)
        assert explained["count"] == 2 and explained["bad_lines"] == explained["causes"] == []
        for key in "input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens":
            assert sum(record[key] for record in explained["requests"]) == result["totals"][key]
