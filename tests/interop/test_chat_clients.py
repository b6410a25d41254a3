"""Each library, with its default settings, on Chat Completions. The programs are in `clients/`."""

import json

import pytest
from story import ANSWERS, ASK, FOLLOW_UP, PRINTED, QUESTION, RESULT, assert_heard, assert_no_retry_repeats
from vendor import CUT, REFUSAL

SDKS = ["chat_openai_sdk.py", "chat-openai-sdk.mjs"]
SDK_METHODS = [("create", "plain"), ("create", "streamed"), ("stream", "streamed"), ("parse", "plain")]
LIBRARIES = [
    ("chat_langchain.py", "chat"),
    ("llama_index_agent.py", "chat"),
    ("chat_litellm.py", "chat"),
    ("chat-ai-sdk.mjs", "openai"),
    ("chat-ai-sdk.mjs", "compatible"),
]
CASES = [(sdk, method, delivery) for sdk in SDKS for method, delivery in SDK_METHODS]
CASES += [(program, mode, delivery) for program, mode in LIBRARIES for delivery in ["plain", "streamed"]]

pytestmark = pytest.mark.parametrize(("program", "mode", "delivery"), CASES)


def test_a_tool_loop_and_a_follow_up_stay_in_one_conversation(vendor, tap, drive, program, mode, delivery):
    answers = ANSWERS
    if mode == "parse":
        answers = [[json.dumps({"text": "".join(pieces)})] for pieces in ANSWERS]
    vendor.script += [ASK, *answers]
    assert drive(program, mode, delivery) == PRINTED

    messages = vendor.only_conversation()
    assert_heard(messages, [QUESTION], [RESULT], [FOLLOW_UP])
    assert [message["content"].count("Be brief.") for message in messages] == [1, 0, 0]
    assert [[tool["name"] for tool in message["client_tools"]] for message in messages] == [["get_order"]] * 3

    exchanges = tap.exchanges()
    assert [exchange.route for exchange in exchanges] == ["POST /v1/chat/completions"] * 3
    assert {bool(exchange.sent[0].get("stream")) for exchange in exchanges} == {delivery == "streamed"}


def test_a_cut_answer_is_an_error(vendor, drive, program, mode, delivery):
    vendor.otherwise = ["It arrives ", CUT]
    assert "ended before its end marker" in drive(program, mode, delivery, succeeds=False)
    assert_no_retry_repeats(vendor)


def test_a_refusal_is_an_error_with_the_reason(drive, program, mode, delivery):
    assert REFUSAL in drive(program, mode, delivery, succeeds=False)
