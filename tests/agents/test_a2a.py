"""What only A2A has."""

import pytest
from agent_server import A2A
from chat import GET_ORDER, ById
from openai import BadRequestError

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
