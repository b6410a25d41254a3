"""Unmodified clients get the tools of real MCP servers, which the bridge runs."""

import asyncio
import shutil
from pathlib import Path

import pytest
from agents import Agent, HostedMCPTool, OpenAIResponsesModel, Runner
from conftest import TOOLS
from openai import AsyncOpenAI
from order_server import EXAMPLE, PYTHON_SERVER, OrderServer
from program import serving
from vendor import CHATBOT, KEY, call

SHIPPED = "A1024 has shipped, and arrives on Friday."


@pytest.fixture(params=["python", "typescript"])
def orders(request, offline, tmp_path):
    """The Python SDK speaks the stateless revision, and the TypeScript SDK one with sessions."""
    (tmp_path / "node_modules").symlink_to(TOOLS / "node_modules")
    script = shutil.copy(Path(__file__).with_name("clients") / "orders-server.mjs", tmp_path)
    commands = {"python": PYTHON_SERVER, "typescript": ["node", script]}
    server = OrderServer(commands[request.param], offline)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def bridge(orders, vendor, tap, tmp_path):
    text = (EXAMPLE / "bridge.toml").read_text()
    text = text.replace("https://api.maiagent.ai", vendor.url).replace(":9000", f":{orders.port}")
    config = tmp_path / "bridge.toml"
    config.write_text(text.replace("0b6f3c1e-0000-4000-8000-000000000001", CHATBOT))
    assert vendor.url in text
    with serving("serve", "--config", config, "--store", "memory:", MAIAGENT_API_KEY=KEY) as address:
        yield tap.lead_to(address)


def repeat_result(message):
    return [message["content"].splitlines()[2]]


def test_a_bare_chat_completion_gets_the_status_also_after_a_restart(client, vendor, orders):
    for _ in range(2):
        vendor.script += [[call("get_order", order_id="A1024")], repeat_result]
        chat = client.chat.completions.create(model="support", messages=[{"role": "user", "content": "And A1024?"}])
        assert (chat.choices[0].message.content, chat.choices[0].finish_reason) == (SHIPPED, "stop")
        orders.stop()
        orders.start()


def test_the_stream_helper_sees_the_listing_and_the_call(client, vendor):
    vendor.script += [[call("get_order", order_id="A1024"), call("get_order", order_id=5)], repeat_result]
    tool = {"type": "mcp", "server_label": "orders", "require_approval": "never"}
    with client.responses.stream(model="support", input="And A1024?", tools=[tool]) as stream:
        kinds = {event.type for event in stream}
        response = stream.get_final_response()
    listing, good, bad, _ = response.output
    assert [(tool.name, tool.annotations["read_only"]) for tool in listing.tools] == [
        ("get_order", True),
        ("refund", False),
    ]
    assert (good.output, bad.status, response.output_text) == (SHIPPED, "failed", SHIPPED)
    assert {"response.mcp_call.completed", "response.mcp_call.failed"} <= kinds
    assert len(vendor.only_conversation()) == 2


def test_the_agents_sdk_gives_one_approval_and_refuses_another(bridge, vendor):
    def decide(request):
        return {"approve": True} if "A1024" in request.data.arguments else {"approve": False, "reason": "Too early."}

    async def ask():
        config = {"type": "mcp", "server_label": "orders", "require_approval": {"never": {"tool_names": ["get_order"]}}}
        async with AsyncOpenAI(base_url=bridge, api_key="unused") as client:
            tool = HostedMCPTool(tool_config=config, on_approval_request=decide)
            agent = Agent(name="Support", model=OpenAIResponsesModel("support", client), tools=[tool])
            return (await Runner.run(agent, "Refund A1024 and B2048.")).final_output

    vendor.script += [[call("refund", order_id="A1024")], [call("refund", order_id="B2048")]]
    vendor.script += [[call("get_order", order_id="B2048")], repeat_result]
    assert asyncio.run(ask()) == "B2048 is being packed."
    _, approved, refused, _ = [message["content"] for message in vendor.only_conversation()]
    assert "A1024 has been refunded." in approved and "Too early." in refused
