"""The real Codex CLI with an MCP server of 40 tools. It always streams, and always sends `store: false`."""

import json
import sys
from pathlib import Path

import pytest
from story import (
    ANSWERS,
    FOLLOW_UP,
    PRINTED,
    QUESTION,
    RESULT,
    SUMMARY,
    assert_heard,
    assert_no_retry_repeats,
    assert_used,
)
from vendor import CUT, REFUSAL, call

LOOKUP = "mcp__shop__lookup_39"
MODES = ["replay+unstored", "websocket+previous_response_id+unstored"]


@pytest.fixture
def codex(bridge, run, tmp_path):
    def codex(mode, model, *words, **options):
        # Codex asks for a compaction item only of a provider with this name.
        name = "OpenAI" if "compaction_trigger" in mode else "bridge"
        (tmp_path / ".codex").mkdir(exist_ok=True)
        (tmp_path / ".codex/config.toml").write_text(f"""
            model_provider = "bridge"
            check_for_update_on_startup = false
            analytics.enabled = false
            features = {{ plugins = false, apps = false }}
            [model_providers.bridge]
            name = "{name}"
            base_url = "{bridge}"
            supports_websockets = {json.dumps("websocket" in mode)}
            stream_max_retries = 1
            [mcp_servers.shop]
            command = "{sys.executable}"
            args = ["{Path(__file__).with_name("shop_server.py")}"]
            required = true
        """)
        return run("codex", "exec", "--skip-git-repo-check", "--model", model, *words, **options)

    return codex


def lookup(message):
    if LOOKUP in [tool["name"] for tool in message["client_tools"]]:
        return [call(LOOKUP, order_id="A1024")]
    assert LOOKUP in message["client_tools"][-1]["description"]
    return [call("call_listed_tool", name=LOOKUP, arguments=json.dumps({"order_id": "A1024"}))]


# The model's name decides how Codex declares its tools.
SCRIPTS = {
    # Namespaces in `tools`, more than the vendor takes.
    "maiagent": [lookup],
    # A client-side `tool_search` that loads them.
    "gpt-5.5": [[call("tool_search", query="warehouse w39")], lookup],
    # `additional_tools`, with a custom tool that runs code.
    "gpt-6.2-sol": [[call("functions__exec", input=f'text(await tools.{LOOKUP}({{order_id: "A1024"}}))')]],
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("model", SCRIPTS)
def test_a_tool_loop_and_a_follow_up_stay_in_one_conversation(vendor, tap, codex, model, mode):
    vendor.script += [*SCRIPTS[model], *ANSWERS]
    assert codex(mode, model, QUESTION) + codex(mode, model, "resume", "--last", FOLLOW_UP) == PRINTED

    searches = [[]] * (len(SCRIPTS[model]) - 1)
    assert_heard(vendor.only_conversation(), [QUESTION], *searches, [RESULT], [FOLLOW_UP])
    assert_used(tap, mode)


@pytest.mark.parametrize("mode", ["unstored", "websocket", "compaction_trigger", "websocket+compaction_trigger"])
def test_a_compaction_opens_a_conversation_that_has_the_summary(vendor, tap, codex, drive, mode):
    vendor.script += [lookup, ANSWERS[0], [SUMMARY], ANSWERS[1]]
    printed = codex(mode, "maiagent", QUESTION)
    # This thread is far too short for Codex to compact it unasked.
    drive("codex_compact.py")
    assert printed + codex(mode, "maiagent", "resume", "--last", FOLLOW_UP) == PRINTED

    before, after = vendor.conversations.values()
    assert_heard(before, [QUESTION], [RESULT], [])
    # Codex keeps the user's own messages beside the summary.
    assert_heard(after, [QUESTION, SUMMARY, FOLLOW_UP])
    assert_used(tap, mode)


@pytest.mark.parametrize("mode", ["unstored", "websocket", "compaction_trigger"])
def test_it_compacts_by_itself_when_the_estimated_usage_fills_its_window(vendor, tap, codex, mode):
    # About 300,000 tokens. Codex assumes a window of 272,000 for a model that it does not know.
    long_answer = ["The parcel left the warehouse on time. " * 1000] * 37
    vendor.script += [long_answer, [SUMMARY], ANSWERS[1]]
    codex(mode, "maiagent", QUESTION)
    assert codex(mode, "maiagent", "resume", "--last", FOLLOW_UP) == "Within seven days.\n"

    before, after = vendor.conversations.values()
    assert_heard(before, [QUESTION], [])
    assert_heard(after, [QUESTION, SUMMARY, FOLLOW_UP])
    assert "left the warehouse" not in after[0]["content"]
    assert_used(tap, mode)


@pytest.mark.parametrize("mode", MODES)
def test_a_cut_answer_is_an_error(vendor, codex, mode):
    vendor.otherwise = ["It arrives ", CUT]
    assert "ended before its end marker" in codex(mode, "maiagent", QUESTION, succeeds=False)
    assert_no_retry_repeats(vendor)


@pytest.mark.parametrize("mode", MODES)
def test_a_refusal_is_an_error_with_the_reason(codex, mode):
    assert REFUSAL in codex(mode, "maiagent", QUESTION, succeeds=False)
