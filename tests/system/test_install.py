"""What is installed: the program, the library, and what helps at a command line."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, Server, run

TOOLS = ROOT / ".env/build/bin"


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, errors="replace", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output(TOOLS / "cmake", "--install", BUILD, "--prefix", folder)
    # These stand in for the environment that `make install` makes there.
    for pattern in "*.so*", "*.dylib":
        for library in TOOLS.parent.glob(f"lib/{pattern}"):
            if not library.name.startswith(("libllama", "libmtmd", "libggml")):
                (folder / "lib" / library.name).symlink_to(library)
    return folder


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="tests Linux's loader")


def search_path(binary):
    dynamic = output(TOOLS / "readelf", "--dynamic", binary)
    return ":".join(re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic)).split(":")


@linux_only
def test_libraries_are_searched_neither_in_the_working_folder_nor_once_installed_in_the_clone(
    prefix,
):
    for built in BUILD / "reprise", BUILD / "libreprise.so":
        assert all(folder.startswith("/") for folder in search_path(built))
    for installed in prefix / "bin/reprise", prefix / "lib/libreprise.so":
        *own_llama, last = search_path(installed)
        assert last == "$ORIGIN/../lib"
        assert all(Path(folder, "libllama.so").exists() for folder in own_llama)
        assert not any(Path(folder).is_relative_to(ROOT) for folder in own_llama)
    for library in [*prefix.glob("lib/libllama.so"), *prefix.glob("lib/libggml*.so")]:
        assert search_path(library) == ["$ORIGIN"]
        # With a path in them, those of two checkouts would differ, and share no pages.
        assert "cuda" in library.name or bytes(ROOT) not in library.read_bytes()


@linux_only
def test_no_library_or_back_end_is_loaded_from_the_working_folder(prefix, tiny_files, tmp_path):
    def compile_library(source, library):
        output(TOOLS / "clang++", "-shared", "-fPIC", source, "-o", library)

    working = tmp_path / "clone"
    working.mkdir()
    (tmp_path / "planted.cpp").write_text('extern "C" void _exit(int); int run = (_exit(42), 0);')
    for name in "libz.so.1", "libggml-cpu-planted.so":
        compile_library(tmp_path / "planted.cpp", working / name)
    # The model's path is relative, so the working folder must be the user's again afterwards.
    shutil.copy(tiny_files["recurrent"], working / "m.gguf")
    output(prefix / "bin/reprise", "plan", "m.gguf", cwd=working)
    with Server("m.gguf", cwd=working) as server:
        server.complete("hello", max_tokens=1)


@pytest.mark.skipif("BUILD_DIR" in os.environ, reason="the example has no sanitizer")
def test_a_program_finds_and_links_the_installed_library(prefix, tiny_file, tmp_path):
    env = os.environ | {"PATH": f"{TOOLS}:{os.environ['PATH']}", "CXX": "clang++"}
    paths = f"-DCMAKE_PREFIX_PATH={prefix};{TOOLS.parent}"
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
        ("serve --engine ''", "auto native cuda llama"),
        ("serve --engine =", "auto native cuda llama"),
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
