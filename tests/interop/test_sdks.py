"""The examples, and the helpers of the official OpenAI SDKs."""

import json
from pathlib import Path

import openai
import pytest
from pydantic import BaseModel
from vendor import CUT, call

ROOT = Path(__file__).parents[2]
EXAMPLES = {"python": ROOT / "examples/python/tool_loop.py", "node": ROOT / "examples/node/tool-loop.mjs"}
STREAM = {"plain": [], "streamed": ["--stream"]}


@pytest.mark.parametrize("way", ["previous_response_id", "conversation", "replay"])
@pytest.mark.parametrize("mode", STREAM)
@pytest.mark.parametrize("sdk", EXAMPLES)
def test_the_example_runs_two_tool_rounds_in_one_conversation(vendor, run, sdk, mode, way):
    vendor.script += [
        ["Let me ", "check.", call("get_order", order_id="A1024"), call("get_order", order_id="A1025")],
        [call("get_order", order_id="A1026")],
        ["It arrives ", "on Friday."],
    ]
    printed = run(EXAMPLES[sdk], *STREAM[mode], "--continue-by", way)

    calls = "".join(f'[get_order {{"order_id":"A{n}"}}]\n' for n in (1024, 1025, 1026))
    assert printed == f"Let me check.{calls}It arrives on Friday.\n"
    messages = vendor.only_conversation()
    assert messages[0]["content"] == "When will order A1024 arrive?"
    assert [message["content"].count("Execution result for tool get_order") for message in messages] == [0, 2, 1]
    assert [message["content"].count("shipped") for message in messages] == [0, 2, 1]
    assert [[tool["name"] for tool in message["client_tools"]] for message in messages] == [["get_order"]] * 3


@pytest.mark.parametrize("mode", STREAM)
@pytest.mark.parametrize("sdk", EXAMPLES)
def test_a_cut_answer_raises_with_our_message_and_is_not_retried(vendor, run, sdk, mode):
    vendor.script += [["It arrives ", CUT]]
    assert "ended before its end marker" in run(EXAMPLES[sdk], *STREAM[mode], succeeds=False)


def test_a_loop_that_never_sends_tools_runs_on_a_model_that_owns_them(vendor, client):
    vendor.script += [[call("get_order", order_id="A1024")], ["Friday."]]
    first = client.responses.create(model="agent", input="Where is A1024?")
    [asked] = first.output
    assert json.loads(asked.arguments) == {"order_id": "A1024"}
    outputs = [{"type": "function_call_output", "call_id": asked.call_id, "output": "shipped"}]
    assert (
        client.responses.create(model="agent", conversation=first.conversation.id, input=outputs).output_text
        == "Friday."
    )
    assert [len(message["client_tools"]) for message in vendor.only_conversation()] == [1, 1]


class Address(BaseModel):
    zip_code: str


class Delivery(BaseModel):
    order_id: str
    shipTo: Address | None


DELIVERY = Delivery(order_id="A1024", shipTo=Address(zip_code="100"))


def test_parse_returns_a_typed_object_after_a_correction(vendor, client):
    vendor.script += [["On Friday."], [f"```json\n{DELIVERY.model_dump_json()}\n```"]]
    assert client.responses.parse(model="plain", input="When?", text_format=Delivery).output_parsed == DELIVERY
    assert len(vendor.only_conversation()) == 2


def test_parse_returns_typed_arguments(vendor, client):
    vendor.script += [[call("Delivery", order_id="A1024", ship_to={"zip_code": "100"})]]
    tools = [openai.pydantic_function_tool(Delivery)]
    assert client.responses.parse(model="plain", input="Ship it.", tools=tools).output[0].parsed_arguments == DELIVERY


def test_the_node_sdk_parses_with_zod_and_streams_citations(vendor, drive):
    answer = {"eta_days": 3, "contact": "a.b@example.com"}
    vendor.script += [[json.dumps({**answer, "contact": "a..b@example.com"})], [json.dumps(answer)]]
    vendor.script += [["Seven days.", {"citations": [{"filename": "returns.pdf"}]}]]
    parsed, annotations = map(json.loads, drive("parse-and-cite.mjs").splitlines())
    assert parsed == answer
    assert [annotation["title"] for annotation in annotations] == ["returns.pdf"]


def test_the_python_sdk_reads_citations_and_lists_models(vendor, client):
    vendor.script += [["Seven days.", {"citations": [{"filename": "returns.pdf", "file": "https://files.invalid/r"}]}]]
    with client.responses.stream(model="plain", input="Returns?") as stream:
        [annotation] = stream.get_final_response().output[0].content[0].annotations
    assert (annotation.type, annotation.title, annotation.url) == (
        "url_citation",
        "returns.pdf",
        "https://files.invalid/r",
    )
    assert [model.id for model in client.models.list()] == ["plain", "agent"]
