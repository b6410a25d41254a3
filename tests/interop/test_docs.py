"""The snippets in the documents, run against `responses-bridge demo` with only the port changed."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from story import RESULT

ROOT = Path(__file__).parents[2]
PAGE, README = (ROOT / "docs/clients.md").read_text(), (ROOT / "README.md").read_text()
ADDRESS = "http://127.0.0.1:8080/v1"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SECTIONS = {section.partition("\n")[0]: FENCE.findall(section) for section in PAGE.split("\n## ")[1:]}


@pytest.fixture
def bridge(tap):
    command = [os.environ["BRIDGE_BINARY"], "demo", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, env={}, stdout=subprocess.PIPE, text=True) as process:
        try:
            serving = next(line for line in process.stdout if line.startswith("Still serving"))
            yield tap.lead_to(re.search(r"127\.0\.0\.1:\d+", serving)[0])
        finally:
            process.kill()


@pytest.fixture
def save(bridge, tmp_path):
    def save(snippet, name):
        assert ADDRESS in snippet
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(snippet.replace(ADDRESS, bridge))
        return path

    return save


@pytest.fixture
def run_snippet(run, save):
    def run_snippet(language, snippet):
        program, name = {"python": (sys.executable, "snippet.py"), "js": ("node", "snippet.mjs")}[language]
        # The snippet alone must lead to the bridge.
        return run(program, save(snippet, name), OPENAI_BASE_URL=None, OPENAI_API_KEY=None)

    return run_snippet


@pytest.mark.parametrize("title", [title for title in SECTIONS if title != "Codex"])
def test_a_library_snippet_finishes_its_tool_loop(run_snippet, title):
    [snippet] = SECTIONS[title]
    assert f"Here is what I found: {RESULT}" in run_snippet(*snippet)


def test_the_codex_snippet_gets_an_answer_over_a_socket(run, save, tap):
    [(_, snippet)] = SECTIONS["Codex"]
    save(snippet, ".codex/config.toml")
    quiet = ["analytics.enabled", "check_for_update_on_startup", "features.plugins", "features.apps"]
    flags = [f"--config={setting}=false" for setting in quiet]
    assert "scripted" in run("codex", "exec", "--skip-git-repo-check", *flags, "Hello", BRIDGE_API_KEY="unused")
    assert tap.turn("Hello")[1].status == 101


@pytest.mark.parametrize(
    "snippet", [code for kind, code in FENCE.findall(README) if kind == "python"], ids=lambda _: "python"
)
def test_the_readme_snippet_prints_an_answer(run_snippet, snippet):
    assert "scripted" in run_snippet("python", snippet)


def test_the_page_names_the_pinned_versions():
    node = json.loads(Path(__file__).with_name("package.json").read_text())["dependencies"]
    pins = [node[name] for name in ["openai", "ai", "@ai-sdk/openai", "@openai/codex"]]
    pins += map(version, ["openai", "openai-agents", "langchain", "langchain-openai", "pydantic-ai-slim"])
    assert [pin for pin in pins if pin not in PAGE] == []
