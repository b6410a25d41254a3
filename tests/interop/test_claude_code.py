"""The real Claude Code, headless. It always streams, and resumes a session from its own file."""

import json

import pytest
from conftest import TOOLS
from manual import blocks
from story import ANSWERS, FOLLOW_UP, PRINTED, QUESTION, RESULT, SUMMARY, assert_heard
from vendor import call

QUIET = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1", "DISABLE_TELEMETRY": "1"}


@pytest.fixture
def claude_path(offline):
    """The package's install script is not run, so the program is taken from the package for this platform."""
    [folder] = [path for path in TOOLS.glob("node_modules/@anthropic-ai/claude-code-*") if "musl" not in path.name]
    return f"{folder}:{offline['PATH']}"


@pytest.fixture
def claude(run, claude_path):
    return lambda *words: run("claude", "--model", "plain", "--print", *words, PATH=claude_path, **QUIET)


@pytest.fixture
def read_order(tmp_path):
    (tmp_path / "order.txt").write_text(RESULT)
    return ["Let me check.", call("Read", file_path=str(tmp_path / "order.txt"))]


def test_a_tool_loop_and_a_follow_up_stay_in_one_conversation_until_a_compaction(vendor, claude, read_order):
    vendor.script += [read_order, *ANSWERS]
    assert claude(QUESTION) + claude("--continue", FOLLOW_UP) == PRINTED
    messages = vendor.only_conversation()
    assert_heard(messages, [QUESTION], [RESULT], [FOLLOW_UP])
    assert "x-anthropic-billing-header" not in json.dumps(messages)

    vendor.script += [[f"<summary>{SUMMARY}</summary>"], ["You are welcome."]]
    claude("--continue", "/compact")
    assert claude("--continue", "Thanks!") == "You are welcome.\n"
    before, after = vendor.conversations.values()
    assert_heard(before, [QUESTION], [RESULT], [FOLLOW_UP], [])
    assert SUMMARY in after[0]["content"] and RESULT not in after[0]["content"]


def test_the_commands_in_the_manual_get_an_answer(vendor, bridge, run, claude_path):
    [commands] = blocks("docs/clients.md", "sh")
    commands = commands.replace("http://127.0.0.1:8080", bridge.removesuffix("/v1"))
    vendor.script.append(["Hello."])
    unset = {"ANTHROPIC_BASE_URL": None, "ANTHROPIC_API_KEY": None}
    assert run("bash", "-c", commands, PATH=claude_path, **unset, **QUIET) == "Hello.\n"
