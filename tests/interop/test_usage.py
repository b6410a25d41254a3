"""Estimated token counts on the Responses API, and the compaction that depends on them."""

import pytest
from llama_index.core.llms import ChatMessage
from llama_index.llms.openai_like import OpenAILikeResponses
from story import ANSWERS, ASK, FOLLOW_UP, QUESTION, RESULT, SUMMARY, assert_heard

ARRIVAL, RETURNS = map("".join, ANSWERS)
COMPACTING = {"model": "plain", "context_management": [{"type": "compaction", "compact_threshold": 1000}]}
# About 2,000 tokens.
LONG_QUESTION = QUESTION + " It is a birthday present for my sister." * 220


def test_usage_is_there_and_says_that_it_is_an_estimate(vendor, client):
    vendor.script += [ANSWERS[0]]
    reply = client.responses.with_raw_response.create(model="plain", input=QUESTION)
    usage = reply.parse().usage
    assert usage.input_tokens > 0
    assert usage.output_tokens > 0
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens
    assert usage.estimated is True
    assert reply.headers["x-bridge-usage"] == "estimated"


def test_llama_index_reads_the_usage(vendor, bridge):
    vendor.script += [ANSWERS[0]]
    llm = OpenAILikeResponses(model="plain", api_base=bridge, api_key="unused")
    reply = llm.chat([ChatMessage(QUESTION)])
    assert reply.message.content == ARRIVAL
    assert reply.additional_kwargs["usage"].total_tokens > 0


def test_a_count_asks_no_vendor_and_equals_the_usage_of_the_turn(vendor, client):
    request = {"model": "agent", "instructions": "Be brief.", "input": QUESTION}
    count = client.responses.input_tokens.count(**request)
    assert vendor.conversations == {}

    vendor.script += [ANSWERS[0]]
    assert client.responses.create(**request).usage.input_tokens == count.input_tokens


def test_a_count_includes_the_history_behind_an_id(vendor, client):
    vendor.script += [ANSWERS[0]]
    first = client.responses.create(model="plain", input=LONG_QUESTION)
    count = client.responses.input_tokens.count(model="plain", previous_response_id=first.id, input=FOLLOW_UP)
    assert count.input_tokens > first.usage.total_tokens


def plain(client, **request):
    return client.responses.create(**COMPACTING, **request)


def streamed(client, **request):
    with client.responses.stream(**COMPACTING, **request) as stream:
        return stream.get_final_response()


def test_a_history_below_the_threshold_is_not_compacted(vendor, client):
    vendor.script += [ANSWERS[0]]
    assert [item.type for item in plain(client, input=QUESTION).output] == ["message"]


@pytest.mark.parametrize("ask", [plain, streamed])
@pytest.mark.parametrize("way", ["replay", "previous_response_id"])
def test_past_the_threshold_the_next_turn_has_only_the_summary(vendor, client, ask, way):
    vendor.script += [ANSWERS[0], [SUMMARY], ANSWERS[1]]
    question = {"role": "user", "content": LONG_QUESTION}
    first = ask(client, input=[question])
    assert [item.type for item in first.output] == ["message", "compaction"]
    assert first.output_text == ARRIVAL

    follow_up = {"role": "user", "content": FOLLOW_UP}
    if way == "replay":
        second = ask(client, input=[question, *first.output, follow_up])
    else:
        second = ask(client, input=[follow_up], previous_response_id=first.id)
    assert [item.type for item in second.output] == ["message"]
    assert second.output_text == RETURNS
    assert second.usage.input_tokens < first.usage.input_tokens / 10

    before, after = vendor.conversations.values()
    assert_heard(before, [QUESTION], [])
    assert_heard(after, [SUMMARY, FOLLOW_UP])


@pytest.mark.parametrize("delivery", ["plain", "streamed"])
def test_pydantic_ai_compacts_at_its_token_threshold(vendor, drive, delivery):
    long_answer = [*ANSWERS[0], " The parcel left the warehouse on time." * 220]
    vendor.script += [ASK, long_answer, [SUMMARY], ANSWERS[1]]
    assert drive("pydantic_agent.py", "context_management", delivery).endswith(f"{RETURNS}\n")

    before, after = vendor.conversations.values()
    assert_heard(before, [QUESTION], [RESULT], [])
    assert_heard(after, [SUMMARY, FOLLOW_UP])
