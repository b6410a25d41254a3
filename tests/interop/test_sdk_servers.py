"""What servers on the official MCP SDKs do beyond the simplest call, and what OpenAI's SDK does by default."""

import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from conftest import TOOLS
from openai import ConflictError, OpenAI
from order_server import OrderServer
from program import serving
from vendor import CHATBOT, KEY, call

CLIENTS = Path(__file__).with_name("clients")
CONFIGURATION = """
[backends.mai]
kind = "maiagent"
base_url = "{vendor}"
api_key_env = "MAIAGENT_API_KEY"

[mcp_servers.desk]
url = "http://127.0.0.1:{port}/mcp"

[models.support]
backend = "mai"
target = "{chatbot}"
mcp_servers = ["desk"]
"""


@pytest.fixture
def client_of(vendor, offline, tmp_path):
    """Starts a server and a bridge for it, and returns a client."""
    (tmp_path / "node_modules").symlink_to(TOOLS / "node_modules")
    commands = {
        "python": [sys.executable, CLIENTS / "desk_server.py"],
        "typescript": ["node", shutil.copy(CLIENTS / "desk-server.mjs", tmp_path)],
    }
    with ExitStack() as stack:

        def client_of(sdk):
            server = OrderServer(commands[sdk], offline)
            server.start()
            stack.callback(server.stop)
            config = tmp_path / "bridge.toml"
            config.write_text(CONFIGURATION.format(vendor=vendor.url, port=server.port, chatbot=CHATBOT))
            address = stack.enter_context(
                serving("serve", "--config", config, "--store", "memory:", MAIAGENT_API_KEY=KEY)
            )
            return stack.enter_context(OpenAI(base_url=f"http://{address}/v1", api_key="unused"))

        yield client_of


def result_of(client, vendor, made, **options):
    vendor.script += [[made], ["Done."]]
    item = client.responses.create(model="support", input="Go.", **options).output[0]
    assert item.error is None
    return item.output


def test_behind_a_redirect_each_user_gets_marked_arguments_and_long_numbers_through(client_of, vendor):
    client = client_of("python")
    for user, region in [("ann", "eu-west"), ("bob", "台北")]:
        made = call("find", region=region, serial=123456789012345678901)
        assert result_of(client, vendor, made, user=user) == f"{region} has 123456789012345678901"


def test_a_destructive_tool_waits_for_approval(client_of, vendor):
    vendor.script += [[call("wipe")]]
    [item] = client_of("python").responses.create(model="support", input="Go.").output
    assert item.type == "mcp_approval_request"


def test_an_sdk_that_times_out_and_retries_makes_one_call(client_of, vendor):
    client = client_of("python")
    assert result_of(client, vendor, call("count_refunds")) == "0"
    vendor.script += [[call("refund")]] * 3
    with pytest.raises(ConflictError, match="has called a tool"):
        client.with_options(timeout=1.5).responses.create(model="support", input="Refund it.")
    vendor.script.clear()
    assert result_of(client, vendor, call("count_refunds")) == "1"


def test_two_chats_have_two_baskets(client_of, vendor):
    client = client_of("typescript")
    for chat, item, basket in [("a", "tea", "tea"), ("b", "jam", "jam"), ("a", "milk", "tea milk")]:
        assert result_of(client, vendor, call("add", item=item), extra_headers={"x-bridge-chat": chat}) == basket


@pytest.mark.parametrize("wait", [20, 800], ids=["answered_before_the_poll", "answered_after_it"])
def test_a_stream_that_closes_for_polling_is_resumed(client_of, vendor, wait):
    assert result_of(client_of("typescript"), vendor, call("report", wait=wait)) == "the report"
