"""DSPy writes each replayed reply anew from its fields, so a thread lasts while the model keeps to DSPy's layout."""

import json

import pytest
from hearing import (
    ANSWERS,
    CLIENTS,
    NEWS_OF_EACH_STEP,
    OUTCOMES,
    QUESTIONS,
    TASKS,
    WITH_AND_WITHOUT_A_CHAT_ID,
    assert_heard,
    printed_answers,
    steps,
)
from vendor import call

pytestmark = [pytest.mark.parametrize("program", ["dspy"]), WITH_AND_WITHOUT_A_CHAT_ID]


@pytest.fixture
def ask(run):
    return lambda module, questions: printed_answers(run(CLIENTS / "dspy_modules.py", module, *questions))


def fields(gap="\n", **values):
    """A reply in the layout that DSPy asks for. It puts each tag on a line of its own."""
    return "\n\n".join(f"<{name}>{gap}{value}{gap}</{name}>" for name, value in values.items())


def test_predict_keeps_its_thread(vendor, ask):
    vendor.script = [[fields(answer=answer)] for answer in ANSWERS]
    assert ask("Predict", QUESTIONS) == ANSWERS
    assert_heard(vendor.conversations.values(), QUESTIONS, [4])


def test_predict_rebuilds_after_a_reply_that_it_lays_out_differently(vendor, ask):
    vendor.script = [[fields(gap="", answer=answer)] for answer in ANSWERS]
    assert ask("Predict", QUESTIONS) == ANSWERS
    assert_heard(vendor.conversations.values(), QUESTIONS, [1, 1, 1, 1])


def test_react_rebuilds_when_it_replays_calls_that_were_text_as_function_calls(vendor, ask):
    def calling(name, **arguments):
        calls = json.dumps({"tool_calls": [{"name": name, "args": arguments}]})
        return [fields(next_thought="One more step.", tool_calls=calls)]

    vendor.script = steps(
        lambda order: calling("get_order", order_id=order), lambda text: calling("submit", answer=text)
    )
    assert ask("ReAct", TASKS) == OUTCOMES
    assert_heard(vendor.conversations.values(), NEWS_OF_EACH_STEP, [1, 1, 1, 1, 1])


def test_react_with_function_calling_keeps_its_thread(vendor, ask):
    thought = fields(next_thought="One more step.")
    vendor.script = steps(
        lambda order: [thought, call("get_order", order_id=order)],
        lambda outcome: [thought, call("submit", answer=outcome)],
    )
    assert ask("native", TASKS) == OUTCOMES
    assert_heard(vendor.conversations.values(), NEWS_OF_EACH_STEP, [5])
