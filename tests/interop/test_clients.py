"""Each library, unmodified, on the Responses API, in each way that it can keep state. The programs are in `clients/`."""

import pytest
from story import (
    ANSWERS,
    ASK,
    FOLLOW_UP,
    PRINTED,
    QUESTION,
    RESULT,
    SUMMARY,
    assert_heard,
    assert_no_retry_repeats,
    assert_used,
)
from vendor import CUT, REFUSAL

COMMON = ["replay", "replay+unstored", "previous_response_id", "conversation"]
SOCKET = ["websocket+previous_response_id", "websocket+previous_response_id+unstored"]
BACKGROUND = "background+previous_response_id"
SESSIONS = ["session", "conversation_session", "websocket+replay", "session+unstored"]
MODES = {
    "openai_sdk.py": [*COMMON, *SOCKET, BACKGROUND, "compact"],
    "openai-sdk.mjs": [*COMMON, *SOCKET, BACKGROUND, "compact"],
    "agents_sdk.py": [*COMMON, *SOCKET, *SESSIONS, "compact", "compact+unstored"],
    "langchain_agent.py": [*COMMON[:3], "session"],
    "llama_index_agent.py": ["replay+unstored"],
    "pydantic_agent.py": [*COMMON, *SOCKET, BACKGROUND, "compact"],
    "ai-sdk.mjs": [*COMMON, "compaction_trigger", "compaction_trigger+unstored"],
}


def cases(wanted):
    # The SDKs' own sockets have no plain form.
    return [
        (program, mode, delivery)
        for program, modes in MODES.items()
        for mode in filter(wanted, modes)
        for delivery in ["plain", "streamed"]
        if not (program.startswith("openai") and mode in SOCKET and delivery == "plain")
    ]


@pytest.mark.parametrize(("program", "mode", "delivery"), cases(lambda mode: "compact" not in mode))
def test_a_tool_loop_and_a_follow_up_stay_in_one_conversation(vendor, tap, drive, program, mode, delivery):
    vendor.script += [ASK, *ANSWERS]
    assert drive(program, mode, delivery) == PRINTED

    messages = vendor.only_conversation()
    assert_heard(messages, [QUESTION], [RESULT], [FOLLOW_UP])
    assert [message["content"].count("Be brief.") for message in messages] == [1, 0, 0]
    assert [[tool["name"] for tool in message["client_tools"]] for message in messages] == [["get_order"]] * 3
    assert_used(tap, mode)
    body, exchange = tap.turn(FOLLOW_UP)
    assert exchange.status == 101 or bool(body.get("stream")) == (delivery == "streamed")


@pytest.mark.parametrize(("program", "mode", "delivery"), cases(lambda mode: "compact" in mode))
def test_a_compaction_opens_a_conversation_from_the_summary(vendor, tap, drive, program, mode, delivery):
    vendor.script += [ASK, ANSWERS[0], [SUMMARY], ANSWERS[1]]
    assert drive(program, mode, delivery) == PRINTED

    before, after = vendor.conversations.values()
    assert_heard(before, [QUESTION], [RESULT], [])
    # The route returns the user's messages before the summary. Pydantic AI keeps only the summary.
    keeps_question = mode.split("+")[0] == "compact" and program != "pydantic_agent.py"
    assert_heard(after, [QUESTION, SUMMARY, FOLLOW_UP] if keeps_question else [SUMMARY, FOLLOW_UP])
    assert after[0]["content"].count("Be brief.") == 1
    assert_used(tap, mode)


@pytest.mark.parametrize(("program", "mode", "delivery"), cases(lambda mode: mode in ["replay", SOCKET[0], BACKGROUND]))
def test_a_cut_answer_is_an_error(vendor, drive, program, mode, delivery):
    vendor.otherwise = ["It arrives ", CUT]
    assert "ended before its end marker" in drive(program, mode, delivery, succeeds=False)
    assert_no_retry_repeats(vendor)


@pytest.mark.parametrize(("program", "mode", "delivery"), cases(lambda mode: mode in ["replay", SOCKET[0]]))
def test_a_refusal_is_an_error_with_the_reason(drive, program, mode, delivery):
    assert REFUSAL in drive(program, mode, delivery, succeeds=False)
