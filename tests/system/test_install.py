"""What is installed: the program, the library, and what helps at a command line."""

import os
import re
import shlex
import subprocess

import pytest
from harness import BUILD, LLAMA_TOOLS, ROOT, run


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, errors="replace", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output(LLAMA_TOOLS / "cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.mark.skipif("BUILD_DIR" in os.environ, reason="the example has no sanitizer")
def test_a_program_finds_and_links_the_installed_library(prefix, tiny_file, tmp_path):
    env = os.environ | {"PATH": f"{LLAMA_TOOLS}:{os.environ['PATH']}", "CXX": "clang++"}
    paths = f"-DCMAKE_PREFIX_PATH={prefix};{LLAMA_TOOLS.parent}"
    output("cmake", "-GNinja", "-S", ROOT / "examples/embed", "-B", tmp_path, paths, env=env)
    output("cmake", "--build", tmp_path, env=env)
    printed = output(tmp_path / "embed", tiny_file, "a" * 100, "a" * 90 + "b")
    assert re.findall(r"\[(\d+) of (\d+) tokens cached", printed) == [("0", "100"), ("90", "91")]
    assert not [f for f in prefix.glob("lib/cmake/*/*") if str(ROOT) in f.read_text()]


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("se", "serve"),
        ("cache ''", "ls stats clear"),
        ("serve model.gguf --cache-d", "--cache-dir --cache-disk"),
        ("serve --engine ''", "auto native llama"),
        ("serve --engine =", "auto native llama"),
        ("serve --engine = n", "native"),
        ("serve --verbose --kv", "--kv-type"),
        ("bench peer m --peer ''", ""),
        ("explain lo", ""),
    ],
)
def test_bash_completes_commands_flags_and_values(prefix, line, offers):
    script = f"""source {prefix}/share/bash-completion/completions/reprise
        COMP_WORDS=(reprise {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _reprise; echo "${{COMPREPLY[@]}}" """
    env = os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    assert output("bash", "-c", script, env=env).strip() == offers


def offered(*words):
    return [line.split("\t")[0] for line in run("__complete", *words).stdout.splitlines()]


def commands(*path):
    yield path
    for name in offered(*path, ""):
        yield from commands(*path, name)


def test_each_command_has_examples_whose_flags_exist():
    for path in commands():
        examples = run(*path, "--help").stdout.split("EXAMPLES:\n")[1].strip().splitlines()
        assert examples, path
        for _, *words in map(shlex.split, examples):
            assert tuple(words[: len(path)]) == path
            flags = {word for word in words if word.startswith("--")}
            assert flags <= set(offered(*words[: 2 if words[0] in ("bench", "cache") else 1], "--"))
