"""Each library, with its default settings, on Anthropic's Messages API. The programs are in `clients/`."""

import anthropic
import pytest
from story import QUESTION, assert_cut_answer_fails, assert_one_conversation, assert_three_turns
from vendor import REFUSAL

SDKS = ["anthropic_sdk.py", "anthropic-sdk.mjs"]
CASES = [(sdk, *case) for sdk in SDKS for case in [("create", "plain"), ("stream", "streamed")]]
CASES += [("anthropic_langchain.py", "chat", delivery) for delivery in ["plain", "streamed"]]
HELPERS = [("anthropic_sdk.py", "parse", "plain"), ("anthropic_sdk.py", "tool_runner", "streamed")]


@pytest.mark.parametrize(("program", "mode", "delivery"), CASES + HELPERS)
def test_a_tool_loop_and_a_follow_up_stay_in_one_conversation(vendor, tap, drive, program, mode, delivery):
    assert_one_conversation(vendor, drive, program, mode, delivery)
    # The tool runner first asks for a thread, and goes on without one when that is refused.
    exchanges = [exchange for exchange in tap.exchanges() if "thread" not in exchange.sent[0]]
    assert_three_turns(exchanges, "POST /v1/messages", delivery)


@pytest.mark.parametrize(("program", "mode", "delivery"), CASES)
def test_a_cut_answer_is_an_error(vendor, drive, program, mode, delivery):
    assert_cut_answer_fails(vendor, drive, program, mode, delivery)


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
