"""What the documents show, run with only the ports and placeholders changed."""

import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from chat_vendor import ANSWER, ChatVendor
from manual import FENCE, PAGES, ROOT, SHELLS, USER_PAGES, anchors, blocks, commands, relative_links, shown_commands
from program import BINARY, serving
from terminal import Terminal
from vendor import CHATBOT

ADDRESS = "http://127.0.0.1:8080"
MAIAGENT_ANSWER = "MaiAgent answers."
CLIENT_SNIPPETS = [
    pytest.param(language, code, id=section.partition("\n")[0].strip("# "))
    for page in ["README.md", "docs/clients.md"]
    for section in PAGES[page].split("\n## ")
    for language, code in FENCE.findall(section)
    if language in ["python", "js"]
]
[CODEX_SETTINGS] = blocks("docs/clients.md", "toml")
# For a page that shows only a part of a file.
SOME_MODEL = """
[backends.some]
kind = "chat"
base_url = "http://127.0.0.1:8000/v1"
[models.support]
backend = "some"
target = "some"
"""
CONFIGURATIONS = [
    pytest.param(block, id=page) for page in USER_PAGES for block in blocks(page, "toml") if block != CODEX_SETTINGS
]


@pytest.fixture
def bridge(tap):
    with serving("demo") as address:
        yield tap.lead_to(address)


@pytest.fixture
def terminal(vendor, offline, tmp_path, monkeypatch):
    monkeypatch.setattr("vendor.NAMES", {CHATBOT: "support"})
    vendor.otherwise = [MAIAGENT_ANSWER]
    return Terminal(tmp_path, offline | {"MAIAGENT_BASE_URL": vendor.url})


@pytest.fixture
def configure(terminal):
    """Saves a block as bridge.toml, with every vendor on loopback."""
    with ChatVendor() as chat:

        def configure(block):
            if "[models" not in block:
                block += SOME_MODEL
            assert block.count("kind = ") == block.count("base_url = "), "a backend would call its real vendor"
            (terminal.directory / "bridge.toml").write_text(re.sub(r'https?://[^/"]+', chat.url, block))

        yield configure
        chat.shutdown()


@pytest.fixture
def save(bridge, tmp_path):
    def save(snippet, name):
        assert ADDRESS in snippet
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(snippet.replace(ADDRESS, bridge.removesuffix("/v1")))
        return path

    return save


@pytest.fixture
def run_snippet(run, save):
    def run_snippet(language, snippet):
        program, name = {"python": (sys.executable, "snippet.py"), "js": ("node", "snippet.mjs")}[language]
        # The snippet alone must lead to the bridge.
        unset = dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"])
        return run(program, save(snippet, name), **unset)

    return run_snippet


@pytest.mark.parametrize(("language", "snippet"), CLIENT_SNIPPETS)
def test_a_client_snippet_prints_the_demos_answer(run_snippet, language, snippet):
    assert "scripted" in run_snippet(language, snippet)


def test_the_tool_loop_prints_what_its_page_shows(run_snippet):
    [snippet] = blocks("docs/tools.md", "python")
    assert [run_snippet("python", snippet)] == blocks("docs/tools.md", "text")


def test_the_codex_snippet_gets_an_answer_over_a_socket(run, save, tap):
    save(CODEX_SETTINGS, ".codex/config.toml")
    quiet = ["analytics.enabled", "check_for_update_on_startup", "features.plugins", "features.apps"]
    flags = [f"--config={setting}=false" for setting in quiet]
    assert "scripted" in run("codex", "exec", "--skip-git-repo-check", *flags, "Hello", BRIDGE_API_KEY="unused")
    assert tap.turn("Hello")[1].status == 101


def test_the_page_names_the_pinned_versions():
    node = json.loads(Path(__file__).with_name("package.json").read_text())["dependencies"]
    pins = [node[name] for name in ["openai", "ai", "@ai-sdk/openai", "@ai-sdk/openai-compatible", "@openai/codex"]]
    pins += map(version, ["openai", "openai-agents", "langchain", "langchain-openai", "pydantic-ai-slim"])
    pins += map(version, ["litellm", "llama-index-core", "llama-index-llms-openai-like"])
    pins += [node["@anthropic-ai/sdk"], node["@anthropic-ai/claude-code"]]
    pins += map(version, ["anthropic", "langchain-anthropic"])
    assert [pin for pin in pins if pin not in PAGES["docs/contributing/testing.md"]] == []


@pytest.mark.parametrize("page", [page for page in USER_PAGES if shown_commands(page)])
def test_the_commands_of_a_page_work_in_order(page, terminal, configure):
    for kind, block in FENCE.findall(PAGES[page]):
        if kind == "toml" and block != CODEX_SETTINGS:
            configure(block)
        for command in commands(block) if kind in SHELLS else []:
            follow(terminal, configure, command)


def follow(terminal, configure, command):
    match command.split():
        case ["docker", *_]:
            pass  # tests/package builds and runs the image.
        case ["sha256sum", *_]:
            make_archive(terminal.directory)
            assert terminal.run(command).endswith(".tar.gz: OK\n")
        case ["tar", *_]:
            terminal.run(command)
        case ["responses-bridge-*/responses-bridge", "demo", "--once"]:
            assert "scripted" in terminal.run(command)
        case ["responses-bridge", "init"]:
            terminal.run(command)
            assert CHATBOT in (terminal.directory / "bridge.toml").read_text()
        case ["pip" | "python", *_] | [_, _, "--config", "examples/agent/bridge.toml" | "a2a.toml", *_]:
            pass  # tests/agents/test_recipes.py runs these against real agents.
        case ["claude", *_]:
            pass  # test_claude_code.py runs this.
        case ["export", *_]:
            terminal.export(command)
        case ["responses-bridge", "demo"]:
            assert "scripted" in terminal.serve(command)
        case ["redis-server", *_]:
            assert "Redis has no replica" in terminal.check_on_redis(command)
        case ["responses-bridge", "serve", "--config", "shop.toml" | "clinic.toml" as name, *_]:
            configure(SOME_MODEL)
            (terminal.directory / "bridge.toml").rename(terminal.directory / name)
            assert terminal.serve(command) == ANSWER
        case ["responses-bridge", "serve", *_]:
            file = terminal.directory / "bridge.toml"
            is_maiagent = not file.exists() or 'kind = "maiagent"' in file.read_text()
            assert terminal.serve(command) == (MAIAGENT_ANSWER if is_maiagent else ANSWER)
        case ["responses-bridge", "check", "--live"]:
            assert "is in Agent mode" in terminal.run(command)
        case ["responses-bridge", "schema", ">", name]:
            terminal.run(command)
            assert "backends" in json.loads((terminal.directory / name).read_text())["properties"]
        case ["source", "<(responses-bridge", "completions", "bash)"]:
            press_tab = """
                COMP_WORDS=(responses-bridge se) COMP_CWORD=1
                $(complete -p responses-bridge | grep -oP -- '-F \\K\\S+') responses-bridge se responses-bridge
                echo "${COMPREPLY[@]}"
            """
            assert terminal.run(command + press_tab) == "serve\n"
        case _:
            pytest.fail(f"no test runs `{command}`; add a case for it here")


def make_archive(directory):
    """The archive gets a script that runs the binary, since a debug build is slow to compress."""
    script = directory / "bin/packed"
    script.write_text(f'#!/bin/sh\nexec "{BINARY}" "$@"\n')
    script.chmod(0o755)
    subprocess.run([sys.executable, ROOT / "release/archive.py", "--binary", script, "--output", directory], check=True)


@pytest.mark.parametrize("block", CONFIGURATIONS)
def test_a_shown_configuration_is_valid(block, terminal, configure):
    configure(block)
    for variable in re.findall(r'env = "(\w+)"', block):
        terminal.export(f"export {variable}=key-in-{variable}")
    assert "is valid" in terminal.run("responses-bridge check --config bridge.toml")


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        is_ours = target.exists() and target.resolve().is_relative_to(ROOT.resolve())
        return is_ours and (not anchor or anchor in anchors(target.read_text()))

    assert [link for link in relative_links(PAGES[page]) if not resolves(link)] == []


def test_every_page_that_the_code_names_exists():
    search = ["git", "grep", "--only-matching", "-h", "-E", r"docs/[a-z0-9/-]+\.md"]
    named = subprocess.check_output(search, cwd=ROOT, text=True).split()
    assert set(named) - set(PAGES) == set()
