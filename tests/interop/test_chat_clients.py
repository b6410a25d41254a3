"""Each library, with its default settings, on Chat Completions. The programs are in `clients/`."""

import pytest
from story import assert_cut_answer_fails, assert_one_conversation, assert_three_turns
from vendor import REFUSAL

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
    assert_one_conversation(vendor, drive, program, mode, delivery)
    assert_three_turns(tap.exchanges(), "POST /v1/chat/completions", delivery)


def test_a_cut_answer_is_an_error(vendor, drive, program, mode, delivery):
    assert_cut_answer_fails(vendor, drive, program, mode, delivery)


def test_a_refusal_is_an_error_with_the_reason(drive, program, mode, delivery):
    assert REFUSAL in drive(program, mode, delivery, succeeds=False)
