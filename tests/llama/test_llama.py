"""The wire formats against a server that we did not write. The model is too weak to be judged on its answers."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import openai
import pytest

TOOLS = Path(os.environ["LLAMA_TOOLS"])
KINDS = ["chat", "responses"]
ORDER = {
    "type": "object",
    "properties": {"order_id": {"type": "string", "enum": ["A1024"]}},
    "required": ["order_id"],
    "additionalProperties": False,
}
GET_ORDER = {"type": "function", "name": "get_order", "description": "Look up an order.", "parameters": ORDER}
# A worked example, without which this model seldom calls anything.
PRIMED = [
    {"role": "user", "content": "Look up order A1024."},
    {"type": "function_call", "call_id": "c0", "name": "get_order", "arguments": '{"order_id": "A1024"}'},
    {"type": "function_call_output", "call_id": "c0", "output": "packed"},
    {"role": "assistant", "content": "It is packed."},
    {"role": "user", "content": "Look up order A1024."},
]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    template = Path(__file__).with_name("template.jinja")
    command = [TOOLS / "server/bin/llama-server", "--model", TOOLS / "model.gguf", "--ctx-size", "2048", "--offline"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--parallel", "1", "--chat-template-file", template]
    path = tmp_path_factory.mktemp("llama") / "bridge.toml"
    path.write_text(
        "".join(
            f"""
        [backends.{kind}]
        kind = "{kind}"
        base_url = "http://127.0.0.1:{port}/v1"
        [models.{kind}]
        backend = "{kind}"
        target = "smol"
        {kind} = {{ temperature = 0 }}
    """
            for kind in KINDS
        )
    )
    with subprocess.Popen(command) as server:
        while not is_ready(port):
            assert server.poll() is None
            time.sleep(0.2)
        yield path
        server.kill()


def is_ready(port):
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
    except OSError:
        return False


@pytest.fixture(params=["plain", "streamed"])
def ask(request, config):
    command = [
        os.environ["BRIDGE_BINARY"],
        "serve",
        "--config",
        config,
        "--listen",
        "127.0.0.1:0",
        "--store",
        "memory:",
    ]
    with subprocess.Popen(command, env={}, stderr=subprocess.PIPE) as bridge:
        address = json.loads(bridge.stderr.readline())["address"]
        client = openai.OpenAI(base_url=f"http://{address}/v1", api_key="unused")

        def ask(model, **body):
            body = {"model": model, "max_output_tokens": 80, **body}
            if request.param == "plain":
                return client.responses.create(**body)
            return list(client.responses.create(stream=True, **body))[-1].response

        yield ask
        bridge.kill()


def test_check_finds_the_model(config):
    assert (
        subprocess.run(
            [os.environ["BRIDGE_BINARY"], "check", "--live", "--config", config], env={}, check=False
        ).returncode
        == 0
    )


@pytest.mark.parametrize("kind", KINDS)
def test_text_usage_and_a_follow_up(ask, kind):
    first = ask(kind, instructions="Answer in one sentence.", input="What is the capital of France?")
    assert (first.status, "Paris" in first.output_text) == ("completed", True)
    second = ask(kind, instructions="Answer in one sentence.", previous_response_id=first.id, input="And of Italy?")
    assert second.usage.input_tokens > first.usage.total_tokens


@pytest.mark.parametrize("second", KINDS)
@pytest.mark.parametrize("first", KINDS)
def test_a_call_and_its_output_even_across_kinds(ask, first, second):
    asked = ask(first, input=PRIMED, tools=[GET_ORDER], tool_choice="required", parallel_tool_calls=False)
    [call] = asked.output
    assert (call.name, json.loads(call.arguments)) == ("get_order", {"order_id": "A1024"})
    output = {"type": "function_call_output", "call_id": call.call_id, "output": "shipped"}
    answer = ask(second, previous_response_id=asked.id, input=[output], tool_choice="none")
    assert answer.output_text and answer.usage.input_tokens > asked.usage.input_tokens / 2


def test_a_schema_is_kept_or_the_turn_fails(ask):
    text = {"format": {"type": "json_schema", "name": "order", "strict": True, "schema": ORDER}}
    assert json.loads(ask("chat", input="Name the order.", text=text).output_text) == {"order_id": "A1024"}
    # llama.cpp's Responses route ignores the format, and this model cannot follow a correction.
    with pytest.raises(openai.APIError, match="still wrong after 2 corrections"):
        ask("responses", input="Name the order.", text=text)


@pytest.mark.parametrize("kind", KINDS)
def test_the_token_limit_gives_an_incomplete_response(ask, kind):
    cut = ask(kind, input="Tell a long story.", max_output_tokens=4)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


@pytest.mark.parametrize("kind", KINDS)
def test_too_much_input_is_context_length_exceeded(ask, kind):
    with pytest.raises(openai.BadRequestError) as refused:
        ask(kind, input="word " * 5000)
    assert refused.value.code == "context_length_exceeded"
