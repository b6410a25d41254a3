"""smolagents adds a description of the step's calls to each reply that it replays, so every step is a rebuild."""

import pytest
from hearing import (
    CLIENTS,
    NEWS_OF_EACH_STEP,
    OUTCOMES,
    TASKS,
    WITH_AND_WITHOUT_A_CHAT_ID,
    assert_heard,
    printed_answers,
    steps,
)
from vendor import call

pytestmark = [pytest.mark.parametrize("program", ["smolagents"]), WITH_AND_WITHOUT_A_CHAT_ID]


@pytest.fixture
def work(run):
    return lambda agent: printed_answers(run(CLIENTS / "smolagents_agents.py", agent, *TASKS))


@pytest.mark.parametrize("ending", ["</code>", ""], ids=["cut_at_stop", "not_cut"])
def test_code_agent(vendor, work, ending):
    vendor.script = steps(
        lambda order: [f'Thought: I will look it up.\n<code>\nprint(get_order("{order}"))\n{ending}'],
        lambda outcome: [f'Thought: I know enough.\n<code>\nfinal_answer("{outcome}")\n{ending}'],
    )
    assert work("CodeAgent") == OUTCOMES
    assert_heard(vendor.conversations.values(), NEWS_OF_EACH_STEP, [1, 1, 1, 1, 1])


def test_tool_calling_agent(vendor, work):
    vendor.script = steps(
        lambda order: ["Let me check.", call("get_order", order_id=order)],
        lambda outcome: [call("final_answer", answer=outcome)],
    )
    assert work("ToolCallingAgent") == OUTCOMES
    assert_heard(vendor.conversations.values(), NEWS_OF_EACH_STEP, [1, 1, 1, 1, 1])
