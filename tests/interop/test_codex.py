"""The real Codex CLI with an MCP server of 40 tools. The model's name decides how Codex declares them."""

import json
import sys
from pathlib import Path

import pytest
from vendor import call

LOOKUP = "mcp__shop__lookup_39"


@pytest.fixture
def codex(bridge, run, tmp_path):
    home = tmp_path / "codex"
    home.mkdir()
    (home / "config.toml").write_text(f"""
        model_provider = "bridge"
        check_for_update_on_startup = false
        analytics.enabled = false
        features = {{ plugins = false, apps = false }}
        [model_providers.bridge]
        name = "bridge"
        base_url = "{bridge}"
        [mcp_servers.shop]
        command = "{sys.executable}"
        args = ["{Path(__file__).with_name("shop_server.py")}"]
        required = true
    """)
    return lambda model, *words: run(
        "codex", "exec", "--skip-git-repo-check", "--model", model, *words, CODEX_HOME=str(home)
    )


def lookup(message):
    if LOOKUP in [tool["name"] for tool in message["client_tools"]]:
        return [call(LOOKUP, order_id="A1024")]
    assert LOOKUP in message["client_tools"][-1]["description"]
    return [call("call_listed_tool", name=LOOKUP, arguments=json.dumps({"order_id": "A1024"}))]


SCRIPTS = {
    # Namespaces in `tools`, more than the vendor takes.
    "maiagent": [lookup],
    # A client-side `tool_search` that loads them.
    "gpt-5.5": [[call("tool_search", query="warehouse w39")], lookup],
    # `additional_tools`, with a custom tool that runs code.
    "gpt-6.2-sol": [[call("functions__exec", input=f'text(await tools.{LOOKUP}({{order_id: "A1024"}}))')]],
}


@pytest.mark.parametrize("model", SCRIPTS)
def test_a_tool_loop_and_a_follow_up_stay_in_one_conversation(vendor, codex, model):
    vendor.script += [*SCRIPTS[model], ["It arrives ", "on Friday."], ["You are welcome."]]
    assert codex(model, "Where is order A1024?") == "It arrives on Friday.\n"
    assert codex(model, "resume", "--last", "Thank you.") == "You are welcome.\n"

    contents = [message["content"] for message in vendor.only_conversation()]
    assert "lookup_39 found A1024" in contents[-2]
    for once in ["Where is order A1024?", "lookup_39 found A1024", "Thank you."]:
        assert sum(content.count(once) for content in contents) == 1
