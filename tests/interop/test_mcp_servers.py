"""The tools of real MCP servers all fit MaiAgent, and each can be called."""

import json
import subprocess

import pytest
from vendor import call

SERVERS = {"files": ["mcp-server-filesystem", "."], "browser": ["playwright-mcp"], "notion": ["notion-mcp-server"]}


def list_tools(command, environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, cwd=environment["HOME"], **pipes) as server:
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        for message in [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/list"},
        ]:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        reply = next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == 2)
        server.kill()
    return [
        {
            "type": "function",
            "name": tool["name"],
            "description": tool.get("description"),
            "parameters": tool["inputSchema"],
        }
        for tool in reply["result"]["tools"]
    ]


@pytest.fixture
def servers(offline):
    return {name: list_tools(command, offline) for name, command in SERVERS.items()}


def marked(schema):
    """Arguments that show where each top-level key ends up."""
    return {key: f"value {position}" for position, key in enumerate(schema.get("properties", {}))}


def call_as_offered(message, name, declared):
    """Calls a tool the way a model would, from what the vendor was given, and checks that its schema arrived."""
    offered = {tool["name"]: tool for tool in message["client_tools"]}
    if name not in offered:
        listed = map(json.loads, offered["call_listed_tool"]["description"].splitlines()[1:])
        assert next(tool["parameters"] for tool in listed if tool["name"] == name) == declared
        return call("call_listed_tool", name=name, arguments=json.dumps(marked(declared)))
    if "Put all arguments in" in offered[name]["description"]:
        assert json.loads(offered[name]["description"].splitlines()[-1]) == declared
        return call(name, arguments=json.dumps(marked(declared)))
    return call(name, **marked(offered[name]["input_schema"]))


def test_each_tool_fits_on_its_own(vendor, client, servers):
    for tool in (tool for tools in servers.values() for tool in tools):
        vendor.script += [lambda message, tool=tool: [call_as_offered(message, tool["name"], tool["parameters"])]]
        [asked] = client.responses.create(model="plain", input="x", tools=[tool]).output
        assert (asked.name, json.loads(asked.arguments)) == (tool["name"], marked(tool["parameters"]))


def test_all_tools_fit_together(vendor, client, servers):
    every = [(server, tool) for server, tools in servers.items() for tool in tools]
    assert len(every) > 50
    vendor.script += [
        lambda message: [
            call_as_offered(message, f"{server}__{tool['name']}", tool["parameters"]) for server, tool in every
        ]
    ]
    namespaces = [
        {"type": "namespace", "name": name, "description": name, "tools": tools} for name, tools in servers.items()
    ]
    calls = client.responses.create(model="plain", input="x", tools=namespaces).output
    assert [(asked.namespace, asked.name, json.loads(asked.arguments)) for asked in calls] == [
        (server, tool["name"], marked(tool["parameters"])) for server, tool in every
    ]
