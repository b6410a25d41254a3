"""Instructor forces a call, and asks again with the error if its own validation fails."""

import pytest
from hearing import CLIENTS
from story import QUESTION, assert_heard
from vendor import call


@pytest.mark.parametrize("program", ["instructor"])
@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_second_try_continues_the_conversation(vendor, run, provider):
    vendor.script = [[call("Order", order_id=order_id, item_count=2)] for order_id in ["a1024", "A1024"]]
    assert run(CLIENTS / "instructor_order.py", provider, QUESTION) == "order_id='A1024' item_count=2\n"
    messages = vendor.only_conversation()
    assert_heard(messages, [QUESTION], [])
    assert "write the id in capitals" in messages[1]["content"]
