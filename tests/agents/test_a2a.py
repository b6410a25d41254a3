"""What only A2A has."""

import pytest
from agent_server import A2A
from chat import GET_ORDER, ById, Replayed
from openai import BadRequestError
from scripted_model import WrittenCall

pytestmark = pytest.mark.on(A2A)


def test_a_lost_context_is_rebuilt(client, model, server):
    chat = ById(client, instructions="Be brief.")
    model.will("Welcome aboard.")
    chat.say("Hello.")
    server.restart()
    model.will("Going.")
    assert (chat.say("Go on."), chat.thread) == ("Going.", "rebuilt")
    model.assert_shown_once("Be brief.", "Hello.", "Welcome aboard.", "Go on.")


def test_tools_are_refused_with_the_ways_out(client, model):
    with pytest.raises(BadRequestError, match="prompt.*drop"):
        ById(client, tools=[GET_ORDER]).say("Where is it?")
    assert model.requests == []


@pytest.mark.parametrize("way", [ById, Replayed])
def test_a_tool_loop_works_by_prompt(client, model, way):
    chat = way(client, tools=[GET_ORDER], model="prompted")
    calls = [("get_order", {"order_id": "A1"}), ("get_order", {"order_id": "B2"})]
    model.will("Let me look.", *[WrittenCall(*call) for call in calls])
    assert (chat.say("Where are they?"), chat.calls) == ("Let me look.", calls)
    model.will("Friday.")
    assert (chat.give("on a ship", "in a van"), chat.thread) == ("Friday.", "continued")
    model.assert_shown_once("Where are they?", "Let me look.", "on a ship", "in a van")
