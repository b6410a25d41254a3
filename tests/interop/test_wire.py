"""Shapes that no client program asks for, and the proof that the tap's schema check can fail."""

import json

import pytest
from jsonschema import ValidationError
from openai.types.responses import Response
from vendor import CUT, call

from schema import check_exchange

NAMED = {"type": "function", "name": "get_order"}
ASK = [call("get_order", order_id="A1024")]


@pytest.mark.parametrize(
    ("options", "reply"),
    [
        ({"instructions": "Be brief.", "temperature": 0.2, "metadata": {"k": "v"}}, ["Hel", "lo", *ASK, *ASK]),
        ({"store": False}, []),
        ({}, ["Seven days.", {"citations": [{"filename": "returns.pdf"}]}]),
        ({"tool_choice": NAMED}, ASK),
        ({"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [NAMED]}}, ASK),
        ({"text": {"format": {"type": "json_object"}}}, ["{}"]),
        ({"text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}}}, ["{}"]),
        ({}, ["Hel", CUT]),
    ],
)
def test_every_event_and_body_is_valid(vendor, client, options, reply):
    create = client.responses.with_raw_response.create
    vendor.script += [reply]
    lines = create(model="agent", input="x", stream=True, **options).http_response.read().decode().splitlines()
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
    assert events[-1]["type"] == ("response.failed" if CUT in reply else "response.completed")

    if CUT not in reply:
        vendor.script += [reply]
        body = create(model="agent", input="x", **options).http_response.json()
        # The two specifications disagree on an echoed `schema`: one allows only null, and the other only an object.
        if body["text"]["format"]["type"] != "json_schema":
            Response.model_validate(body)


def plain(client):
    client.responses.create(model="plain", input="x")


def streamed(client):
    list(client.responses.create(model="plain", input="x", stream=True))


def over_a_socket(client):
    with client.responses.connect() as socket:
        socket.response.create(model="plain", input="x")
        next(event for event in socket if event.type == "response.completed")


@pytest.mark.parametrize(("ask", "count"), [(plain, 1), (streamed, 9), (over_a_socket, 9)])
def test_the_check_fails_when_any_body_or_event_is_damaged(vendor, tap, client, ask, count):
    vendor.script += [["Hello"]]
    ask(client)
    [exchange] = tap.exchanges()
    assert len(exchange.received) == count
    check_exchange(exchange)

    for position in range(count):
        [exchange] = tap.exchanges()
        del exchange.received[position]["created_at" if ask is plain else "sequence_number"]
        with pytest.raises(ValidationError, match="is a required property"):
            check_exchange(exchange)


def test_the_check_reaches_the_parts_of_an_item(vendor, tap, client):
    vendor.script += [["Hello"]]
    streamed(client)
    [exchange] = tap.exchanges()
    exchange.received[-1]["response"]["output"][0]["content"][0]["text"] = None
    with pytest.raises(ValidationError):
        check_exchange(exchange)
