"""Stored responses, conversations, background turns, compaction and idempotency keys, through both OpenAI SDKs."""

import json

import pytest
from story import ANSWERS, FOLLOW_UP, QUESTION, SUMMARY, assert_heard
from vendor import PAUSE, STALL

ARRIVAL, RETURNS = map("".join, ANSWERS)
SLOW = [ANSWERS[0][0], PAUSE, ANSWERS[0][1]]


@pytest.fixture(params=["stored.py", "stored.mjs"])
def seen(request, drive):
    return lambda scene: json.loads(drive(request.param, scene))


def test_a_response_is_retrieved_as_it_was_created(vendor, seen):
    vendor.script += [ANSWERS[0]]
    assert seen("retrieve") == {"same": True, "streamed": ARRIVAL}


def test_a_deleted_response_is_gone(vendor, seen):
    vendor.script += [ANSWERS[0]]
    assert seen("delete") == {"retrieve": 404, "delete": 404, "continue": 400}


def test_input_items_come_in_pages(vendor, tap, seen):
    vendor.script += ANSWERS
    history = [QUESTION, ARRIVAL, FOLLOW_UP]
    assert seen("input_items") == {"ascending": history, "default": history[::-1]}
    pages = [one.received[0] for one in tap.exchanges() if one.route.endswith("/input_items")]
    assert sorted(len(page["data"]) for page in pages) == [1, 1, 1, 1, 2]


def test_a_conversation_is_updated_and_deleted(seen):
    metadata = [{"desk": "7"}, {"desk": "8"}]
    assert seen("conversation") == {"metadata": metadata, "deleted": True, "retrieve": 404, "continue": 404}


def test_the_vendor_sees_a_conversation_as_it_was_edited(vendor, seen):
    vendor.script += ANSWERS
    deleted, added = "My name is Ada.", "I live in Tainan."
    assert seen("conversation_items") == {
        "before": [deleted, QUESTION, ARRIVAL, added],
        "after": [QUESTION, ARRIVAL, added, FOLLOW_UP, RETURNS],
        "added": [added],
        "deleted": 404,
    }
    [first], [rebuilt] = vendor.conversations.values()
    assert_heard([first, rebuilt], [QUESTION], [QUESTION, ARRIVAL, FOLLOW_UP])
    assert (deleted in first["content"], added in first["content"]) == (True, False)
    assert (deleted in rebuilt["content"], added in rebuilt["content"]) == (False, True)


def test_a_background_response_is_polled(vendor, seen):
    vendor.script += [SLOW]
    assert seen("poll") == {"running": True, "status": "completed", "text": ARRIVAL}


def test_a_cancel_ends_the_vendor_call(vendor, seen):
    vendor.script += [["It arrives ", STALL]]
    assert seen("cancel") == ["cancelled"] * 3
    assert vendor.hung_up.wait(5)


def test_a_background_stream_outlives_its_client_and_resumes(vendor, seen):
    vendor.script += [SLOW]
    resumed = seen("resume")
    numbers = list(range(len(resumed["numbers"])))
    assert resumed == {"numbers": numbers, "deltas": ANSWERS[0], "last": "response.completed"}
    assert_heard(vendor.only_conversation(), [QUESTION])


def test_a_response_is_compacted_by_its_id(vendor, seen):
    vendor.script += [ANSWERS[0], [SUMMARY], ANSWERS[1]]
    assert seen("compact") == {"types": ["message", "compaction"], "text": RETURNS}
    before, after = vendor.conversations.values()
    assert_heard(before, [QUESTION], [])
    assert_heard(after, [QUESTION, SUMMARY, FOLLOW_UP])


def test_one_idempotency_key_is_one_vendor_turn(vendor, seen):
    vendor.script += [SLOW]
    assert seen("idempotency") == {"ids": 1, "texts": [ARRIVAL] * 3, "other": 409}
    assert_heard(vendor.only_conversation(), [QUESTION])


def test_models_are_listed_and_retrieved(seen):
    assert seen("models") == {"listed": ["agent", "plain"], "one": "agent"}
