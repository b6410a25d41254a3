"""What every client is made to do: a tool loop, then a follow-up question."""

import json
import re

from vendor import CUT, call

QUESTION, RESULT, FOLLOW_UP = "Where is order A1024?", "A1024 has shipped", "Can I return it?"
ANSWERS = [["It arrives ", "on Friday."], ["Within ", "seven days."]]
PRINTED = "It arrives on Friday.\nWithin seven days.\n"
ASK = ["Let me ", "check.", call("get_order", order_id="A1024")]
SUMMARY = "The parcel is due this week."


def assert_heard(messages, *expected):
    """Each message has its own words and no other's, and none quotes an earlier answer."""
    known = "|".join(map(re.escape, [QUESTION, RESULT, FOLLOW_UP, SUMMARY, *map("".join, ANSWERS)]))
    assert [re.findall(known, message["content"]) for message in messages] == list(expected)


def assert_no_retry_repeats(vendor):
    """Some clients retry a failed turn whatever they are told. Each try then needs a conversation of its own."""
    for messages in vendor.conversations.values():
        assert_heard(messages, [QUESTION])


def assert_one_conversation(vendor, drive, program, mode, delivery):
    """Runs a program through the story, which must stay in one conversation."""
    answers = [[json.dumps({"text": "".join(pieces)})] for pieces in ANSWERS] if mode == "parse" else ANSWERS
    vendor.script += [ASK, *answers]
    assert drive(program, mode, delivery) == PRINTED

    messages = vendor.only_conversation()
    assert_heard(messages, [QUESTION], [RESULT], [FOLLOW_UP])
    assert [message["content"].count("Be brief.") for message in messages] == [1, 0, 0]
    assert [[tool["name"] for tool in message["client_tools"]] for message in messages] == [["get_order"]] * 3


def assert_three_turns(exchanges, route, delivery):
    assert [exchange.route for exchange in exchanges] == [route] * 3
    assert {bool(exchange.sent[0].get("stream")) for exchange in exchanges} == {delivery == "streamed"}


def assert_cut_answer_fails(vendor, drive, *case):
    vendor.otherwise = ["It arrives ", CUT]
    assert "ended before its end marker" in drive(*case, succeeds=False)
    assert_no_retry_repeats(vendor)


def assert_used(tap, mode):
    """A client that quietly falls back to replay or to HTTP would otherwise pass in every mode."""
    body, exchange = tap.turn(FOLLOW_UP)
    routes = [one.route for one in tap.exchanges()]
    signs = {
        "replay": QUESTION in str(body["input"]) and not body.get("previous_response_id"),
        "unstored": body.get("store") is False,
        "previous_response_id": body.get("previous_response_id"),
        "conversation": body.get("conversation"),
        "session": QUESTION in str(body["input"]),
        "conversation_session": any(route.startswith("GET") and route.endswith("/items") for route in routes),
        "websocket": exchange.status == 101,
        "background": body.get("background"),
        "compact": "POST /v1/responses/compact" in routes,
        "compaction_trigger": "'compaction_trigger'" in str([one.sent for one in tap.exchanges()]),
    }
    assert [part for part in mode.split("+") if not signs[part]] == []
