"""Agents for the terminal, on their defaults. Each reads a file with a tool of its own, and is then started again
with a follow-up question."""

import json
from functools import partial

import pytest
from hearing import SOURCES
from story import ANSWERS, FOLLOW_UP, QUESTION, RESULT, assert_heard
from vendor import call

FILE = "order.txt"


@pytest.fixture
def write(tmp_path):
    """Writes settings under the home directory. JSON is also YAML."""

    def write(path, settings):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(json.dumps(settings))

    return write


def is_side_request(message):
    """A title is asked for without tools. Qwen Code also asks for notes for its memory."""
    return not message.get("client_tools") or "memory extraction subagent" in message["content"]


@pytest.fixture
def script(vendor, project):
    """Scripts the replies to the chat. Returns a function that gives its conversations."""
    (project / FILE).write_text(RESULT)

    def script(*replies):
        remaining = iter(replies)
        vendor.otherwise = lambda message: ["Order status"] if is_side_request(message) else next(remaining)
        return lambda: [messages for messages in vendor.conversations.values() if not is_side_request(messages[0])]

    return script


@pytest.fixture
def converse(script, run):
    """Runs `command` with the first question, and again with `resume` and the second. Returns the conversations."""

    def converse(read_file, command, resume, between=lambda: None):
        conversations = script(["Let me check.", read_file], [*ANSWERS[0], SOURCES], ANSWERS[1])
        assert "".join(ANSWERS[0]) in run(*command, QUESTION)
        between()
        assert "".join(ANSWERS[1]) in run(*command, resume, FOLLOW_UP)
        return conversations()

    return converse


def assert_continued(conversations):
    [messages] = conversations
    assert_heard(messages, [QUESTION], [RESULT], [FOLLOW_UP])


@pytest.mark.parametrize("program", ["opencode"])
@pytest.mark.parametrize("package", ["@ai-sdk/openai-compatible", "@ai-sdk/openai", "@ai-sdk/anthropic"])
def test_opencode_keeps_its_conversation_when_its_instructions_change(bridge, project, write, converse, package):
    provider = {"npm": package, "options": {"baseURL": bridge, "apiKey": "unused"}, "models": {"maiagent": {}}}
    write(".config/opencode/opencode.json", {"provider": {"bridge": provider}, "model": "bridge/maiagent"})
    add_rule = partial((project / "AGENTS.md").write_text, "Answer like a clerk.")
    conversations = converse(call("read", filePath=FILE), ["opencode", "run"], "--continue", add_rule)
    assert_continued(conversations)
    assert "Answer like a clerk." in conversations[0][2]["content"]


@pytest.mark.parametrize("program", ["pi"])
@pytest.mark.parametrize("api", ["openai-completions", "openai-responses", "anthropic-messages"])
def test_pi(bridge, write, converse, api):
    url = bridge.removesuffix("/v1") if api == "anthropic-messages" else bridge
    provider = {"baseUrl": url, "api": api, "apiKey": "unused", "models": [{"id": "maiagent"}]}
    write(".pi/agent/models.json", {"providers": {"bridge": provider}})
    assert_continued(converse(call("read", path=FILE), ["pi", "--model", "bridge/maiagent", "--print"], "--continue"))


@pytest.mark.parametrize("program", ["qwen-code"])
@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_qwen_code_rebuilds_when_it_resumes_without_its_reminder_of_the_date(project, converse, api):
    command = ["qwen", "--auth-type", api, "--model", "maiagent"]
    first, resumed = converse(call("read_file", file_path=str(project / FILE)), command, "--continue")
    assert_heard(first, [QUESTION], [RESULT])
    assert_heard(resumed, [QUESTION, RESULT, "".join(ANSWERS[0]), FOLLOW_UP])


@pytest.mark.parametrize("program", ["continue"])
@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_continue(bridge, write, converse, provider):
    model = {"name": "Bridge", "provider": provider, "model": "maiagent", "apiBase": bridge, "apiKey": "unused"}
    write(".continue/config.yaml", {"name": "Bridge", "version": "1.0.0", "schema": "v1", "models": [model]})
    assert_continued(converse(call("Read", filepath=FILE), ["cn", "--print"], "--resume"))


@pytest.mark.parametrize("program", ["cline"])
def test_cline_does_one_task(bridge, project, script, run):
    answer = "It has shipped, and it arrives on Friday."
    read_file = call("read_files", files=[{"path": str(project / FILE)}])
    conversations = script([read_file], [call("submit_and_exit", summary=answer, verified=True)])
    account = ["--baseurl", bridge, "--apikey", "unused", "--modelid", "maiagent"]
    run("cline", "auth", "--provider", "openai-compatible", *account)
    assert answer in run("cline", QUESTION)
    [messages] = conversations()
    assert_heard(messages, [QUESTION], [RESULT])


@pytest.mark.parametrize("program", ["llm"])
@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_llm(bridge, write, converse, responses):
    model = {"model_id": "maiagent", "model_name": "maiagent", "api_base": bridge, "supports_tools": True}
    write(".config/io.datasette.llm/extra-openai-models.yaml", [model | {"responses": responses}])
    function = "def read(path: str) -> str: return open(path).read()"
    assert_continued(
        converse(call("read", path=FILE), ["llm", "--model", "maiagent", "--functions", function], "--continue")
    )


@pytest.mark.parametrize("program", ["shell-gpt"])
def test_shell_gpt(bridge, vendor, run):
    vendor.script = list(ANSWERS)
    for question, answer in zip([QUESTION, FOLLOW_UP], ANSWERS, strict=True):
        assert "".join(answer) in run("sgpt", "--model", "maiagent", "--chat", "shop", question, API_BASE_URL=bridge)
    assert_heard(vendor.only_conversation(), [QUESTION], [FOLLOW_UP])


@pytest.mark.parametrize("program", ["gptme"])
def test_gptme_reports_each_output_in_a_system_message(script, run):
    read_file = [f"Let me check.\n\n```shell\ncat {FILE}\n```\n"]
    conversations = script(read_file, read_file, *ANSWERS, ["```complete\n```\n"])
    printed = run("gptme", "--model", "local/maiagent", "--non-interactive", QUESTION, "-", FOLLOW_UP)
    assert "".join(ANSWERS[1]) in printed
    [messages] = conversations()
    assert_heard(messages[:4], [QUESTION], [RESULT], [RESULT], [FOLLOW_UP])
