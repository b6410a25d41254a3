"""Each library, with its default settings, on Anthropic's Messages API. The programs are in `clients/`."""

import json

import anthropic
import pytest
from story import ANSWERS, ASK, FOLLOW_UP, PRINTED, QUESTION, RESULT, assert_heard, assert_no_retry_repeats
from vendor import CUT, REFUSAL

SDKS = ["anthropic_sdk.py", "anthropic-sdk.mjs"]
CASES = [(sdk, *case) for sdk in SDKS for case in [("create", "plain"), ("stream", "streamed")]]
CASES += [("anthropic_langchain.py", "chat", delivery) for delivery in ["plain", "streamed"]]
HELPERS = [("anthropic_sdk.py", "parse", "plain"), ("anthropic_sdk.py", "tool_runner", "streamed")]


@pytest.mark.parametrize(("program", "mode", "delivery"), CASES + HELPERS)
def test_a_tool_loop_and_a_follow_up_stay_in_one_conversation(vendor, tap, drive, program, mode, delivery):
    answers = ANSWERS
    if mode == "parse":
        answers = [[json.dumps({"text": "".join(pieces)})] for pieces in ANSWERS]
    vendor.script += [ASK, *answers]
    assert drive(program, mode, delivery) == PRINTED

    messages = vendor.only_conversation()
    assert_heard(messages, [QUESTION], [RESULT], [FOLLOW_UP])
    assert [message["content"].count("Be brief.") for message in messages] == [1, 0, 0]
    # The tool runner first asks for a thread, and goes on without one when that is refused.
    exchanges = [exchange for exchange in tap.exchanges() if "thread" not in exchange.sent[0]]
    assert [exchange.route for exchange in exchanges] == ["POST /v1/messages"] * 3
    assert {bool(exchange.sent[0].get("stream")) for exchange in exchanges} == {delivery == "streamed"}


@pytest.mark.parametrize(("program", "mode", "delivery"), CASES)
def test_a_cut_answer_is_an_error(vendor, drive, program, mode, delivery):
    vendor.otherwise = ["It arrives ", CUT]
    assert "ended before its end marker" in drive(program, mode, delivery, succeeds=False)
    assert_no_retry_repeats(vendor)


def test_the_sdk_lists_models_counts_tokens_and_reads_errors(vendor, bridge):
    request = {"model": "plain", "messages": [{"role": "user", "content": QUESTION}]}
    with anthropic.Anthropic(base_url=bridge.removesuffix("/v1"), api_key="unused") as client:
        assert [model.id for model in client.models.list(limit=1)] == ["plain", "agent"]
        assert client.models.retrieve("agent").display_name == "agent"

        vendor.script.append(["One END two"])
        with client.messages.stream(**request, max_tokens=99, stop_sequences=["END"]) as stream:
            message = stream.get_final_message()
        assert (message.content[0].text, message.stop_sequence) == ("One ", "END")
        assert message.usage.input_tokens == client.messages.count_tokens(**request).input_tokens > 0

        with pytest.raises(anthropic.BadRequestError, match=REFUSAL) as refusal:
            client.messages.create(**request, max_tokens=99)
        assert refusal.value.request_id.startswith("req_")
