"""The client's tools, and what else only AG-UI has."""

from dataclasses import replace

import pytest
from agent_server import AG_UI
from chat import GET_ORDER, ById, Replayed
from openai import InternalServerError
from scripted_model import Call, Thought

pytestmark = pytest.mark.on(AG_UI)
either_way = pytest.mark.parametrize("way", [ById, Replayed])
ORDER_A = ("get_order", {"order_id": "A1"})
ORDER_B = ("get_order", {"order_id": "B2"})


def on(*makers):
    return pytest.mark.on([spec for spec in AG_UI if spec.maker in makers])


def with_lasting_sessions(maker):
    """Every server, but this maker's with its sessions on disk. It cannot pass the test with them in memory."""
    return pytest.mark.on([replace(spec, path="/lasting") if spec.maker == maker else spec for spec in AG_UI])


@either_way
def test_a_tool_loop_has_parallel_calls_and_further_rounds(client, model, way):
    chat = way(client, instructions="Be brief.", tools=[GET_ORDER])
    model.will("Let me ", "look.", Call(*ORDER_A), Call(*ORDER_B))
    assert (chat.say("Where are they?"), chat.calls) == ("Let me look.", [ORDER_A, ORDER_B])
    assert model.tools() == {"get_order", "get_stock", "refund"}
    model.will(Call(*ORDER_B))
    assert (chat.give("on a ship", "not known yet"), chat.calls, chat.thread) == ("", [ORDER_B], "continued")
    model.will("Both come on Friday.")
    assert (chat.give("in a van"), chat.thread) == ("Both come on Friday.", "continued")
    results = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    assert len(results) == 3 and "in a van" in str(results[2]), results

    chat.tools = []
    model.will("Bye.")
    assert (chat.say("Thanks."), chat.thread, model.tools()) == ("Bye.", "continued", {"get_stock", "refund"})
    facts = ["Be brief.", "Where are they?", "Let me look.", "on a ship", "not known yet", "in a van", "on Friday."]
    model.assert_shown_once(*facts)


@either_way
def test_a_round_mixes_the_agents_tool_with_the_clients(client, model, server, way):
    chat = way(client, tools=[GET_ORDER])
    model.will("Let me look.", Call("get_stock", {"item": "kettle"}), Call(*ORDER_A))
    assert (chat.say("Where is it?"), chat.calls) == ("Let me look.", [ORDER_A])
    model.will("Friday.")
    assert (chat.give("on a ship"), chat.thread) == ("Friday.", "continued")
    model.assert_shown_once("Where is it?", "Let me look.", "on a ship", "17 of kettle")
    assert server.take_tools_run() == ["get_stock kettle"]


@with_lasting_sessions("strands")
def test_a_round_mixes_a_pause_with_the_clients_call(client, model, server):
    chat = ById(client, tools=[GET_ORDER])
    model.will(Call("refund", {"order_id": "A1"}), Call(*ORDER_B))
    model.will("Settled.")
    text = chat.say("Pay one back, and find the other.")
    for _ in range(2):
        text = chat.give("on a ship") if chat.calls else chat.say("yes")
    assert (text, chat.thread, server.take_tools_run()) == ("Settled.", "continued", ["refund A1"])
    model.assert_shown_once("on a ship", "paid back A1")


@on("pydantic-ai", "adk", "agent-framework", "strands", "agno")
def test_one_yes_gives_two_approvals(client, model, server):
    chat = ById(client)
    model.will(Call("refund", {"order_id": "A1"}), Call("refund", {"order_id": "B2"}))
    chat.say("Pay both back.")
    model.will("Settled.")
    assert (chat.say("yes"), sorted(server.take_tools_run())) == ("Settled.", ["refund A1", "refund B2"])
    assert [message["role"] for message in model.requests[-1]["messages"]].count("tool") == 2


# The Agent Framework runs neither call, and asks again.
@on("pydantic-ai", "adk", "strands", "agno")
def test_two_approvals_get_an_answer_each(client, model, server):
    chat = ById(client)
    model.will(Call("refund", {"order_id": "A1"}), Call("refund", {"order_id": "B2"}))
    question = chat.say("Pay both back.")
    model.will("Half settled.")
    assert chat.say("no\nyes" if question.index("A1") < question.index("B2") else "yes\nno") == "Half settled."
    assert (chat.thread, server.take_tools_run()) == ("continued", ["refund B2"])


@with_lasting_sessions("adk")
def test_an_answer_after_a_restart_is_heard_or_is_an_error_whose_retry_is(client, model, server):
    chat = ById(client)
    model.will(Call("refund", {"order_id": "A1"}))
    chat.say("Pay me back.")
    server.restart()
    model.will("Settled.")
    try:
        text = chat.say("yes")
    except InternalServerError:
        text = chat.say("yes")
    assert text == "Settled."
    model.assert_shown_once("Pay me back.", "paid back A1" if server.take_tools_run() else "\\nyes\\n")


def test_words_may_come_with_the_results(client, model):
    chat = ById(client, tools=[GET_ORDER])
    model.will(Call(*ORDER_A))
    chat.say("Where is it?")
    model.will("Friday.")
    result = {"type": "function_call_output", "call_id": chat.call_ids[0], "output": "on a ship"}
    assert chat.send([result, {"role": "user", "content": "Hurry!"}]) == "Friday."
    model.assert_shown_once("Where is it?", "on a ship", "Hurry!")


def test_a_wrong_call_is_corrected(client, model):
    closed = GET_ORDER["parameters"] | {"additionalProperties": False}
    chat = ById(client, tools=[GET_ORDER | {"parameters": closed, "strict": True}])
    model.will(Call("get_order", {"order_id": "A1", "speed": "high"}))
    model.will(Call(*ORDER_A))
    chat.say("Where is it?")
    assert chat.calls == [ORDER_A]
    model.will("Friday.")
    assert (chat.give("on a ship"), chat.thread) == ("Friday.", "continued")
    model.assert_shown_once("Where is it?", "Your last reply was not accepted", "on a ship")


@with_lasting_sessions("adk")
def test_a_restart_in_a_tool_loop_loses_nothing(client, model, server):
    chat = ById(client, tools=[GET_ORDER])
    model.will(Call(*ORDER_A))
    chat.say("Where is it?")
    server.restart()
    model.will("Friday.")
    assert chat.give("on a ship") == "Friday."
    model.assert_shown_once("Where is it?", "on a ship")


@on("pydantic-ai", "strands")
def test_reasoning_comes_through(client, model):
    chat = ById(client)
    for thread in ["new", "continued"]:
        model.will(Thought("Let me "), Thought("think."), "Yes.")
        assert (chat.say("Well?"), chat.thread) == ("Yes.", thread)
        assert [part.text for part in chat.response.output[0].summary] == ["Let me think."]


@on("langgraph", "agent-framework", "strands")
def test_usage_is_the_sum_over_the_run(client, model):
    model.will(Call("get_stock", {"item": "kettle"}))
    model.will("Some.")
    usage = client.responses.create(model="agent", input="Any kettles?").usage
    assert (usage.input_tokens, usage.output_tokens) == (22, 8)


@on("langgraph")
def test_an_answer_that_is_only_in_a_snapshot_comes_once(client, model):
    chat = ById(client)
    assert chat.say("When do you open?") == "At nine."
    model.will("At five.")
    assert chat.say("And close?") == "At five."
    model.assert_shown_once("When do you open?", "At nine.")
