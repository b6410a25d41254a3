"""What holds on every server of either protocol. The checks are on what the agent's model was really shown."""

import pytest
from agent_server import A2A, AG_UI, STANDARD_INTERRUPTS
from chat import ById, Replayed
from openai import APIStatusError
from pydantic import BaseModel
from scripted_model import REFUSE, STALL, Call

pytestmark = pytest.mark.on(AG_UI + A2A)
either_way = pytest.mark.parametrize("way", [ById, Replayed])
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@either_way
def test_a_chat_shows_the_instructions_and_each_message_once(client, model, way):
    chat = way(client, instructions="Speak like a sailor.")
    facts = ["Speak like a sailor."]
    for number in range(5):
        model.will("Answer ", f"{number}.")
        assert chat.say(f"Question {number}?") == f"Answer {number}."
        assert chat.thread == ("continued" if number else "new")
        model.assert_shown_once(*facts, f"Question {number}?")
        facts += [f"Question {number}?", f"Answer {number}."]


def test_new_instructions_reach_the_model_in_the_same_thread(client, model):
    chat = ById(client, instructions="Speak like a sailor.")
    model.will("Ahoy.")
    chat.say("Hello.")
    chat.instructions = "Speak like a judge."
    model.will("Order.")
    chat.say("Again.")
    assert chat.thread == "continued"
    model.assert_shown_once("Speak like a judge.", "in place of any that it gave earlier:\\n```\\nSpeak like a judge.")


def test_an_edit_withdraws_the_old_words(client, model):
    chat = Replayed(client, instructions="Be brief.")
    for question, answer in [("Hello.", "Welcome aboard."), ("My pin is 1234.", "Noted down.")]:
        model.will(answer)
        chat.say(question)
    del chat.messages[2:]
    for question, answer, thread in [("I have no pin.", "Never mind.", "rebuilt"), ("Thanks.", "Bye.", "continued")]:
        model.will(answer)
        assert (chat.say(question), chat.thread) == (answer, thread)
        model.assert_shown_once("Be brief.", "Hello.", "Welcome aboard.", "I have no pin.")
        model.assert_not_shown("pin is 1234", "Noted down.")


@either_way
def test_the_agents_own_tool_runs_once_and_stays_its_own(client, model, server, way):
    chat = way(client)
    model.will(Call("get_stock", {"item": "kettle"}))
    model.will("We have ", "some.")
    assert (chat.say("Any kettles?"), chat.calls) == ("We have some.", [])
    model.will("Bye.")
    assert (chat.say("Thanks."), chat.thread) == ("Bye.", "continued")
    model.assert_shown_once("Any kettles?", "17 of kettle", "We have some.")
    assert server.take_tools_run() == ["get_stock kettle"]


def test_an_image_reaches_the_model(client, model):
    chat = ById(client)
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
    model.will("A dot.")
    assert chat.say([{"type": "input_text", "text": "What is it?"}, image]) == "A dot."
    model.assert_shown_once("What is it?", PNG)
    model.will("Red.")
    assert (chat.say("Which colour?"), chat.thread) == ("Red.", "continued")
    model.assert_shown_once("What is it?", "A dot.", "Which colour?")


def test_structured_output_is_corrected_in_the_same_thread(client, model):
    class Delivery(BaseModel):
        days: int

    model.will("Three days.")
    model.will('{"days":', " 3}")
    assert client.responses.parse(model="agent", input="How long?", text_format=Delivery).output_parsed.days == 3
    model.assert_shown_once("How long?", "Three days.", "Your last reply was not accepted")


def test_a_failure_is_an_error_and_its_retry_says_nothing_twice(client, model):
    chat = ById(client)
    model.will("Welcome aboard.")
    chat.say("Hello.")
    model.will(REFUSE)
    with pytest.raises(APIStatusError) as failure:
        client.responses.create(model="agent", previous_response_id=chat.last_id, input="Go on.")
    assert (failure.value.status_code, failure.value.code) == (502, "vendor_error")
    model.will("Going.")
    assert chat.say("Go on.") == "Going."
    model.assert_shown_once("Hello.", "Welcome aboard.", "Go on.")


def test_a_stop_ends_the_run_and_the_chat_goes_on_without_it(client, model, spec):
    chat = ById(client)
    model.will("Welcome aboard.")
    chat.say("Hello.")
    model.will("Once upon", STALL)
    job = client.responses.create(model="agent", previous_response_id=chat.last_id, input="A story.", background=True)
    assert model.stalled.wait(60)
    assert client.responses.cancel(job.id).status == "cancelled"
    # AG-UI has no way to cancel but to disconnect, which these two ignore.
    if (spec.kind, spec.maker) not in [("ag-ui", "langgraph"), ("ag-ui", "adk")]:
        assert model.abandoned.wait(30)
    model.will("Roses.")
    assert (chat.say("A poem."), chat.thread) == ("Roses.", "rebuilt")
    model.assert_shown_once("Hello.", "Welcome aboard.", "A poem.")
    model.assert_not_shown("A story.", "Once upon")


@pytest.mark.on(AG_UI + STANDARD_INTERRUPTS + A2A)
@pytest.mark.parametrize(("way", "answer", "ran"), [(ById, "yes", ["refund A1"]), (Replayed, "no", [])])
def test_a_pause_is_a_question_and_its_answer_decides(client, model, server, way, answer, ran):
    chat = way(client)
    model.will(Call("refund", {"order_id": "A1"}))
    question = chat.say("Pay me back.")
    assert "refund" in question and "A1" in question, question
    assert (chat.calls, server.take_tools_run()) == ([], [])
    model.will("Settled.")
    assert (chat.say(answer), chat.thread, server.take_tools_run()) == ("Settled.", "continued", ran)
    model.will("Bye.")
    assert (chat.say("Thanks."), chat.thread, server.take_tools_run()) == ("Bye.", "continued", [])
    model.assert_shown_once("Pay me back.", "Settled.", "Thanks.", *["paid back A1" for _ in ran])
