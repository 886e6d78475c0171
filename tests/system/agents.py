"""agents.py NAME FOLDER: runs a real coding agent through one tool loop, and prints what happened.

It is started in a network namespace of its own, so only loopback is reachable.
"""

import fcntl
import http.server
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path

from harness import OUTSIDE, Server, template, write_tiny
from tools import closed

COMMAND = "echo proof_$((6 * 7)) | tee proof.txt"
CONTEXT = 131072
TASK = "Run the command."


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))


def opencode(url, home, package):
    options = {"baseURL": url + "/v1", "apiKey": "none"}
    provider = {
        "npm": package,
        "options": options,
        "models": {"local": {"limit": {"context": CONTEXT, "output": 8192}}},
    }
    settings = {"model": "reprise/local", "provider": {"reprise": provider}, "share": "disabled"}
    write(home / ".config/opencode/opencode.json", settings)
    switches = "AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"
    return ["opencode", "run", TASK], {f"OPENCODE_DISABLE_{name}": "1" for name in switches}


def codex(url, home):
    write(
        home / ".codex/config.toml",
        f"""
        model = "local"
        model_provider = "reprise"
        model_context_window = {CONTEXT}
        analytics.enabled = false
        model_providers.reprise = {{ name = "reprise", base_url = "{url}/v1" }}
        """,
    )
    return ["codex", "exec", "--skip-git-repo-check", "-s", "danger-full-access", TASK], {}


def pi(url, home, api):
    base = url if api == "anthropic-messages" else url + "/v1"
    provider = {
        "baseUrl": base,
        "api": api,
        "apiKey": "none",
        "models": [{"id": "local", "contextWindow": CONTEXT}],
    }
    write(home / ".pi/agent/models.json", {"providers": {"reprise": provider}})
    command = ["pi", "--provider", "reprise", "--model", "local", "-p", TASK]
    return command, {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}


AGENTS = {
    "opencode-chat": lambda url, home: opencode(url, home, "@ai-sdk/openai-compatible"),
    "opencode-messages": lambda url, home: opencode(url, home, "@ai-sdk/anthropic"),
    "codex": codex,
    "pi-chat": lambda url, home: pi(url, home, "openai-completions"),
    "pi-messages": lambda url, home: pi(url, home, "anthropic-messages"),
    "pi-responses": lambda url, home: pi(url, home, "openai-responses"),
}
SHELLS = {
    "bash": "command",
    "exec_command": "cmd",
    "Bash": "command",
    "run_shell_command": "command",
}


def steer(path, body):
    """A model with random weights cannot choose, so this leaves it one call, and then one word."""
    is_anthropic = path.startswith("/v1/messages")
    tools = [tool.get("function", tool) for tool in body.get("tools", [])]
    shell = next((tool for tool in tools if tool.get("name") in SHELLS), None)
    if shell:
        name = shell["name"]
        schema = closed(**{SHELLS[name]: {"const": COMMAND}, "description": {"const": "Test"}})
        shell["input_schema" if is_anthropic else "parameters"] = schema
    if shell and "proof_42" not in json.dumps(body):
        body["tool_choice"] = {"type": "tool" if is_anthropic else "function", "name": name}
    else:
        format = {"type": "json_schema", "schema": {"const": "finished"}}
        if path.startswith("/v1/responses"):
            body["text"] = {"format": format}
        else:
            body["output_format" if is_anthropic else "response_format"] = format
        body["tool_choice"] = {"type": "none"} if is_anthropic else "none"
    return shell is not None


def proxy(server, steps):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_step = steer(self.path, body)
            request = urllib.request.Request(server.url + self.path, json.dumps(body).encode())
            try:
                reply = urllib.request.urlopen(request)
            except urllib.error.HTTPError as error:
                reply = error
            if is_step:
                steps.append(reply.headers["x-reprise-id"])
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.headers["Content-Type"])
            self.end_headers()
            for line in reply:
                self.wfile.write(line)

        def log_message(self, *_):
            pass

    front = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=front.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{front.server_port}"


def run_agent(agent, folder):
    set_flags, up = 0x8914, 1
    fcntl.ioctl(socket.socket(), set_flags, struct.pack("16sH22x", b"lo", up))
    home, project = folder / "home", folder / "project"
    project.mkdir()
    steps = []
    with Server(
        write_tiny(folder / "model.gguf", context=CONTEXT), *template("qwen3_coder")
    ) as server:
        command, env = agent(proxy(server, steps), home)
        env |= {"HOME": str(home), "PATH": f"{OUTSIDE}/node_modules/.bin:{os.environ['PATH']}"}
        result = subprocess.run(
            command,
            cwd=project,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=400,
        )
        usage = [
            server.await_log(id + r" (?:prompt=(\d+) cached=(\d+)|refused)").groups("0")
            for id in steps
        ]
        return {
            "status": result.returncode,
            "output": result.stdout,
            "errors": result.stderr,
            "log": server.log,
            "totals": server.send("/v1/cache/summary")[1]["totals"],
            "steps": [[int(count) for count in step] for step in usage],
        }


if __name__ == "__main__":
    print(json.dumps(run_agent(AGENTS[sys.argv[1]], Path(sys.argv[2]))))
